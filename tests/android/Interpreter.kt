// A substitute for Android's classes, with their rules for buffers, over the C API of the real LiteRT library.
package org.tensorflow.lite

import java.lang.foreign.Arena
import java.lang.foreign.FunctionDescriptor
import java.lang.foreign.Linker
import java.lang.foreign.MemorySegment
import java.lang.foreign.SymbolLookup
import java.lang.foreign.ValueLayout.ADDRESS
import java.lang.foreign.ValueLayout.JAVA_INT
import java.lang.foreign.ValueLayout.JAVA_LONG
import java.lang.invoke.MethodHandle
import java.nio.ByteBuffer
import java.nio.ByteOrder

private const val CPU_ACCELERATOR = 1L
private const val READ_WRITE_LOCK = 2L
private const val TENSOR_TYPE_BYTES = 128L

private val arena = Arena.global()
private val library = SymbolLookup.libraryLookup(System.getProperty("litert.library"), arena)
private val functions = HashMap<String, MethodHandle>()

/** Calls a function of the C API. On x86-64 and Arm64, a pointer or an integer is passed as a 64-bit register. */
private fun call(name: String, vararg arguments: Long) {
    val function = functions.getOrPut(name) {
        val descriptor = FunctionDescriptor.of(JAVA_INT, *Array(arguments.size) { JAVA_LONG })
        Linker.nativeLinker().downcallHandle(library.findOrThrow("LiteRt$name"), descriptor)
    }
    val status = function.invokeWithArguments(arguments.toList())
    check(status == 0) { "LiteRt$name returned $status" }
}

/** Calls a function whose last parameter receives its result. */
private fun query(name: String, vararg arguments: Long) =
    arena.allocate(JAVA_LONG).also { call(name, *arguments, it.address()) }.get(JAVA_LONG, 0)

private fun queryText(name: String, vararg arguments: Long) =
    MemorySegment.ofAddress(query(name, *arguments)).reinterpret(Long.MAX_VALUE).getString(0)

interface Delegate : AutoCloseable

class Tensor(internal val handle: Long) {
    fun numBytes() = query("GetTensorBufferPackedSize", handle).toInt()

    internal fun withMemory(action: (ByteBuffer) -> Unit) {
        val address = arena.allocate(ADDRESS).also { call("LockTensorBuffer", handle, it.address(), READ_WRITE_LOCK) }
        action(address.get(ADDRESS, 0).reinterpret(numBytes().toLong()).asByteBuffer())
        call("UnlockTensorBuffer", handle)
    }
}

class Interpreter(private val content: ByteBuffer, private val options: Options) : AutoCloseable {
    class Options {
        internal var hasDelegate = false

        fun addDelegate(delegate: Delegate) = apply { hasDelegate = true }
    }

    init {
        require(content.isDirect && content.order() == ByteOrder.nativeOrder())
        require(!options.hasDelegate || hasOpenCl) { "Internal error: Failed to apply delegate" }
    }

    private val environment = query("CreateEnvironment", 0, 0)
    private val address = MemorySegment.ofBuffer(content).address()
    private val model = query("CreateModelFromBuffer", environment, address, content.capacity().toLong())
    private val settings = query("CreateOptions").also { call("SetOptionsHardwareAccelerators", it, CPU_ACCELERATOR) }
    private val compiledModel = query("CreateCompiledModel", environment, model, settings)
    private val signatureKeys = (0 until query("GetNumModelSignatures", model))
        .map { queryText("GetSignatureKey", query("GetModelSignature", model, it)) }
    private val tensors = HashMap<Pair<String, String>, Map<String, Tensor>>()

    init {
        // Android applies a delegate to every subgraph, so one that it does not support would prevent its use.
        require(!options.hasDelegate || query("GetNumModelSubgraphs", model) == 1L)
    }

    fun getSignatureInputs(key: String) = getTensors(key, "Input").keys.toTypedArray()

    fun getSignatureOutputs(key: String) = getTensors(key, "Output").keys.toTypedArray()

    fun getInputTensorFromSignature(name: String, key: String) = getTensors(key, "Input").getValue(name)

    fun getOutputTensorFromSignature(name: String, key: String) = getTensors(key, "Output").getValue(name)

    fun runSignature(inputs: Map<String, Any>, outputs: Map<String, Any>, key: String) {
        for ((name, tensor) in getTensors(key, "Input")) {
            val input = inputs.getValue(name) as ByteBuffer
            require(input.capacity() == tensor.numBytes() && input.position() == 0) { "$key: the size of $name" }
            tensor.withMemory { it.put(input.duplicate()) }
        }
        val handleArrays = listOf("Input", "Output").flatMap { direction ->
            val handles = getTensors(key, direction).values.map { it.handle }.toLongArray()
            listOf(handles.size.toLong(), arena.allocateFrom(JAVA_LONG, *handles).address())
        }
        call("RunCompiledModel", compiledModel, signatureKeys.indexOf(key).toLong(), *handleArrays.toLongArray())
        for ((name, output) in outputs) getOutputTensorFromSignature(name, key).withMemory((output as ByteBuffer)::put)
        if (options.hasDelegate) delegatedSignatures += key
    }

    override fun close() {}

    private fun getTensors(key: String, direction: String) = tensors.getOrPut(key to direction) {
        val keyIndex = signatureKeys.indexOf(key).toLong()
        val signature = query("GetModelSignature", model, keyIndex)
        (0 until query("GetNumSignature${direction}s", signature)).associate { index ->
            val type = arena.allocate(TENSOR_TYPE_BYTES, 8).address()
            call("GetRankedTensorType", query("GetSignature${direction}TensorByIndex", signature, index), type)
            val requirements = query("GetCompiledModel${direction}BufferRequirements", compiledModel, keyIndex, index)
            val handle = query("CreateManagedTensorBufferFromRequirements", environment, type, requirements)
            queryText("GetSignature${direction}Name", signature, index) to Tensor(handle)
        }
    }

    companion object {
        /** Whether a delegate can be applied. Its signatures still run on the CPU. */
        var hasOpenCl = false
        val delegatedSignatures = mutableSetOf<String>()
    }
}
