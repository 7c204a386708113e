// Reads a JSON array of calls from standard input, makes them with edge/android's classes, and prints each result.
import java.io.File
import java.nio.ByteBuffer
import org.json.JSONArray
import org.json.JSONObject
import org.tensorflow.lite.Interpreter
import tfhand.HandTracker
import tfhand.LiteRtRunner
import tfhand.ModelFile
import tfhand.PalmRecognizer
import tfhand.Plane

private fun readPlane(call: JSONObject): Plane {
    val content = File(call.getString("path")).readBytes()
    // `put` leaves the buffer at its end, as does an app that has read the plane.
    val buffer = ByteBuffer.allocateDirect(content.size).put(content)
    return Plane(buffer, call.getInt("width"), call.getInt("height"), call.getInt("row_stride"))
}

private fun toJson(vararg fields: Pair<String, Any?>) =
    JSONObject(fields.associate { (key, value) -> key to (value ?: JSONObject.NULL) })

fun main(arguments: Array<String>) {
    val model = ModelFile(File(arguments[0]).readBytes())
    lateinit var runner: LiteRtRunner
    lateinit var recognizer: PalmRecognizer
    lateinit var tracker: HandTracker

    fun dispatch(call: JSONObject): JSONObject = when (val method = call.getString("method")) {
        "open" -> {
            Interpreter.hasOpenCl = call.getBoolean("has_opencl")
            runner = LiteRtRunner(model)
            toJson("kind" to model.metadata.getString("kind"))
        }
        "close" -> toJson("delegated" to JSONArray(Interpreter.delegatedSignatures)).also { runner.close() }
        "create_recognizer" -> toJson().also { recognizer = PalmRecognizer(runner, model.metadata) }
        "enroll" -> toJson("code" to recognizer.enroll(call.getString("name"), readPlane(call)))
        "identify" -> recognizer.identify(readPlane(call), call.opt("claim") as? String)
            .run { toJson("name" to name, "code" to code, "score" to score, "threshold" to threshold) }
        "create_tracker" -> {
            val camera = FloatArray(4) { call.getJSONArray("camera").getDouble(it).toFloat() }
            toJson().also { tracker = HandTracker(runner, camera, call.getBoolean("has_confidence")) }
        }
        "track" -> tracker.track(readPlane(call), call.getDouble("time_s")).let { hand ->
            toJson("side" to hand?.side, "joints" to hand?.let { JSONArray(it.joints.toList()) })
        }
        else -> error("unknown method $method")
    }

    val calls = JSONArray(System.`in`.reader().readText())
    for (index in 0 until calls.length()) {
        val result = try {
            dispatch(calls.getJSONObject(index))
        } catch (error: IllegalArgumentException) {
            toJson("error" to error.message)
        }
        println(result)
    }
}
