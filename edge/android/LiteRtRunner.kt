// UNCOMPILED against Android's LiteRT, and never run on a phone: the tests substitute the classes that it imports.
package tfhand

import java.nio.*
import org.tensorflow.lite.Interpreter
import org.tensorflow.lite.gpu.*

/** Runs `embed` on the GPU if the phone can, and all else on the CPU. Create, use and close it on one thread. */
class LiteRtRunner(model: ModelFile) : SignatureRunner, AutoCloseable {
    private val cpu = Interpreter(copyToDirect(model.content), Interpreter.Options())
    private val frames = HashMap<String, ByteBuffer>() // Reused, as they have megabytes and need no zero padding.
    private var delegate: GpuDelegate? = null
    private val gpu = runCatching { // It throws on a phone without OpenCL, and for a file without `embed`.
        val content = copyToDirect(model.extractSignature("embed"))
        delegate = GpuDelegate(GpuDelegateFactory.Options().setPrecisionLossAllowed(false))
        Interpreter(content, Interpreter.Options().addDelegate(delegate!!))
    }.getOrNull()

    override fun run(key: String, inputs: Tensors): Tensors = with(gpu?.takeIf { key == "embed" } ?: cpu) {
        val buffers = getSignatureInputs(key).associateWith { name ->
            fun allocate() = allocateDirect(getInputTensorFromSignature(name, key).numBytes())
            val buffer = if (name == "pixels" || name == "depth") frames.getOrPut(name, ::allocate) else allocate()
            val input = inputs[name]?.duplicate()?.apply { rewind() } ?: return@associateWith buffer
            require(input.limit() <= buffer.limit()) { "$name is over the model's limit of ${buffer.limit()} bytes" }
            buffer.apply { put(input).rewind() }
        }
        getSignatureOutputs(key).associateWith { allocateTensor(getOutputTensorFromSignature(it, key).numBytes()) }
            .also { outputs -> runSignature(buffers, outputs, key) }.onEach { it.value.rewind() }
    }

    override fun close() = listOfNotNull(gpu, cpu).forEach { it.close() }.also { delegate?.close() }
    private fun allocateDirect(byteCount: Int) = ByteBuffer.allocateDirect(byteCount).order(ByteOrder.nativeOrder())
    private fun copyToDirect(content: ByteArray) = allocateDirect(content.size).apply { put(content).rewind() }
}
