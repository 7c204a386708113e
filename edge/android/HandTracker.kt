package tfhand

import java.nio.ByteOrder

/** [joints] has x, y and z of each joint in camera millimeters, and [pixels] has its column and row. */
class Hand(val side: String, val score: Float, val joints: FloatArray, val pixels: FloatArray)

/** Tracks the nearest hand. [camera] is fx, fy, cx and cy. DEPTH16 [hasConfidence] bits, unlike ARCore's depth. */
class HandTracker(private val runner: SignatureRunner, val camera: FloatArray, val hasConfidence: Boolean) {
    private var state = allocateTensor(4)
    private var lastTimeS = 0.0

    /** Returns the hand in [depth], which has 16-bit millimeters and was captured at [timeS] seconds, or null. */
    fun track(depth: Plane, timeS: Double): Hand? {
        val samples = depth.buffer.duplicate().order(ByteOrder.LITTLE_ENDIAN)
        val depthMm = FloatArray(depth.width * depth.height) {
            val sample = samples.getShort(it / depth.width * depth.rowStride + it % depth.width * 2).toInt() and 0xFFFF
            (if (!hasConfidence) sample else if (sample shr 13 == 1) 0 else sample and 0x1FFF).toFloat()
        }
        val inputs = mapOf("depth" to packFloats(depthMm), "size" to packInts(depth.width, depth.height, depth.width))
        state.putFloat(0, (timeS - lastTimeS).toFloat())
        val outputs = runner.run("track", inputs + mapOf("camera" to packFloats(camera), "state" to state))
        state = outputs.getValue("state").also { lastTimeS = timeS }
        val side = mapOf(1f to "right", -1f to "left")[outputs.getFloat("side")] ?: return null
        return Hand(side, outputs.getFloat("score"), outputs.getFloats("joints"), outputs.getFloats("pixels"))
    }
}
