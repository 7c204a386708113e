"""Post-training quantization of selected ops of a float model."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_quantizer import qtyping, quantizer
from ai_edge_quantizer.utils import tfl_interpreter_utils

from tfedge.runtime.tflite_file import serialize_model
from tfexport.convert import Signature, suppress_converter_output

# The fraction of examples whose extreme value may be clipped, in exchange for a finer quantization step.
_CLIPPED_FRACTION = 0.03


def to_int8(content: bytes, signatures: Mapping[str, Signature], scope: str) -> bytes:
    """Quantize weights and activations to int8 in the ops of `content` that match `scope`. I/O stays float32."""
    with suppress_converter_output():
        model_quantizer = quantizer.Quantizer(_repack_buffers(content, deduplicate=False))
        model_quantizer.add_static_config(scope, qtyping.TFLOperationName.ALL_SUPPORTED, 8, 8)
        for io_op in (qtyping.TFLOperationName.INPUT, qtyping.TFLOperationName.OUTPUT):
            model_quantizer.update_quantization_recipe(".*", io_op, algorithm_key="no_quantize")
        return _repack_buffers(
            bytes(model_quantizer.quantize(_calibrate_ranges(content, signatures)).quantized_model), deduplicate=True
        )


def to_float16(content: bytes, scope: str) -> bytes:
    """Cast weights to float16 in the ops of `content` that match `scope`. Other constants keep their precision."""
    float16_config = qtyping.OpQuantizationConfig(
        weight_tensor_config=qtyping.TensorQuantizationConfig(num_bits=16, dtype=qtyping.TensorDataType.FLOAT),
        compute_precision=qtyping.ComputePrecision.FLOAT,
        explicit_dequantize=True,
    )
    with suppress_converter_output():
        model_quantizer = quantizer.Quantizer(_repack_buffers(content, deduplicate=False))
        model_quantizer.update_quantization_recipe(
            scope, qtyping.TFLOperationName.ALL_SUPPORTED, float16_config, "float_casting"
        )
        return _repack_buffers(bytes(model_quantizer.quantize().quantized_model), deduplicate=True)


def _repack_buffers(content: bytes, deduplicate: bool) -> bytes:
    """Return `content` with every constant inside the flatbuffer. If `deduplicate`, equal constants share a buffer.

    The quantizer needs separate buffers: it overwrites a bias that two signatures share, though their scales differ. It
    also leaves large constants outside the flatbuffer, which older runtimes do not support.
    """
    model = schema.ModelT.InitFromPackedBuf(content, 0)
    buffers, buffer_indices = [schema.BufferT()], {b"": 0}
    for owner in (*(tensor for graph in model.subgraphs for tensor in graph.tensors), *(model.metadata or ())):
        buffer = model.buffers[owner.buffer]
        data = content[buffer.offset : buffer.offset + buffer.size] if buffer.data is None else buffer.data.tobytes()
        if not deduplicate or data not in buffer_indices:
            buffer_indices[data] = len(buffers)
            buffers.append(schema.BufferT(np.frombuffer(data, np.uint8) if data else None))
        owner.buffer = buffer_indices[data]
    model.buffers = buffers
    return serialize_model(model)


def _calibrate_ranges(content: bytes, signatures: Mapping[str, Signature]) -> dict[str, Any]:
    """Return each tensor's range over the examples. The quantizer's own calibration averages, and clips far more."""
    # It keeps every tensor, also under XNNPACK, which is over ten times as fast for `points` as the built-in kernels.
    interpreter = tfl_interpreter_utils.create_tfl_interpreter(content, num_threads=1)
    ranges: dict[str, Any] = {}
    for name, signature in signatures.items():
        runner = interpreter.get_signature_runner(name)
        subgraph = tfl_interpreter_utils.get_signature_main_subgraph_index(interpreter, name)
        tensors = [tensor for tensor in interpreter.get_tensor_details(subgraph) if tensor["dtype"] == np.float32]
        tensors = [tensor for tensor in tensors if tensor["name"] and tensor["shape"].all()]
        extremes = []
        for example in signature.iter_examples():
            runner(**example)
            values = (interpreter.get_tensor(tensor["index"], subgraph) for tensor in tensors)
            extremes.append([(value.min(), value.max()) for value in values])
        for tensor, (lows, highs) in zip(tensors, np.transpose(extremes, (1, 2, 0)), strict=True):
            shape = (1,) * len(tensor["shape"])
            ranges[tensor["name"]] = {
                "min": np.quantile(lows, _CLIPPED_FRACTION).reshape(shape),
                "max": np.quantile(highs, 1 - _CLIPPED_FRACTION).reshape(shape),
            }
    return ranges
