package tfhand

import java.nio.*
import org.json.JSONObject

typealias Tensors = Map<String, ByteBuffer>

fun interface SignatureRunner {
    /** Runs the signature [key], and returns new heap buffers. A short or absent input is padded with zeros. */
    fun run(key: String, inputs: Tensors): Tensors
}

/** A plane of a camera's image. [rowStride] is in bytes. */
class Plane(val buffer: ByteBuffer, val width: Int, val height: Int, val rowStride: Int) {
    init { require(buffer.limit() >= rowStride * (height - 1) + width) { "buffer is too short for ${width}x$height" } }
}

/** The [content] of a `.tflite` file, which is a FlatBuffer. The numbers are field slots of TFLite's schema. */
class ModelFile(val content: ByteArray) {
    private val buffer = ByteBuffer.wrap(content).order(ByteOrder.LITTLE_ENDIAN)
    val metadata = JSONObject(readText(listTables(12)[readInt(listTables(16).first { readText(it) == "tfhand" }, 6)]))

    /** Returns a copy with only the network [signature], since a delegate is applied to every subgraph of a file. */
    fun extractSignature(signature: String): ByteArray {
        val definition = listTables(18).first { readText(it, 8) == signature }
        val copy = ByteBuffer.wrap(content.clone()).order(ByteOrder.LITTLE_ENDIAN)
        for ((slot, table) in listOf(8 to listTables(8)[readInt(definition, 12)], 18 to definition)) {
            val vector = follow(findField(follow(0), slot)!!)
            copy.putInt(vector, 1).putInt(vector + 4, table - vector - 4)
        }
        return copy.apply { findField(definition, 12)?.let { putInt(it, 0) } }.array()
    }

    private fun follow(offset: Int) = offset + buffer.getInt(offset)
    private fun findField(table: Int, slot: Int) = (table - buffer.getInt(table)).let { vtable ->
        if (slot < buffer.getShort(vtable)) (table + buffer.getShort(vtable + slot)).takeIf { it != table } else null
    }
    private fun readInt(table: Int, slot: Int) = findField(table, slot)?.let(buffer::getInt) ?: 0
    private fun readText(table: Int, slot: Int = 4) =
        follow(findField(table, slot)!!).let { String(content, it + 4, buffer.getInt(it)) }
    private fun listTables(slot: Int) =
        follow(findField(follow(0), slot)!!).let { start -> List(buffer.getInt(start)) { follow(start + 4 + 4 * it) } }
}

internal fun allocateTensor(byteCount: Int) = ByteBuffer.allocate(byteCount).order(ByteOrder.nativeOrder())
internal fun packInts(vararg values: Int) = allocateTensor(4 * values.size).apply { asIntBuffer().put(values) }
internal fun packFloats(values: FloatArray) = allocateTensor(4 * values.size).apply { asFloatBuffer().put(values) }
internal fun Tensors.getInt(name: String) = getValue(name).getInt(0)
internal fun Tensors.getFloat(name: String) = getValue(name).getFloat(0)
internal fun Tensors.getFloats(name: String) = getValue(name).asFloatBuffer().run { FloatArray(limit()).also(::get) }
