"""Conversion of Keras functions to ONNX, through TFLite."""

import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from tfedge.lazy_imports import import_extra
from tfedge.runtime.onnx_files import pack_bundle
from tfedge.runtime.tflite_file import serialize_model
from tfexport.convert import Signature, convert_signatures, suppress_converter_output

OPSET = 17


def import_tf2onnx() -> Any:
    """Return tf2onnx, or raise `InputError` with the command that installs it."""
    return import_extra("tf2onnx", "onnx", "ONNX export")


def to_onnx(signatures: Mapping[str, Signature]) -> bytes:
    """Convert `signatures` to a bundle with one float32 graph each."""
    return pack_bundle({name: _convert_signature(name, signature) for name, signature in signatures.items()})


def _convert_signature(name: str, signature: Signature) -> bytes:
    content = convert_signatures({name: signature})
    model, names = convert_tflite(content), _get_signature_names(content)
    for node in model.graph.node:
        for tensor_names in (node.input, node.output):
            tensor_names[:] = [names.get(tensor, tensor) for tensor in tensor_names]
    for value_info in (*model.graph.input, *model.graph.output):
        value_info.name = names[value_info.name]
    return model.SerializeToString()


def convert_tflite(content: bytes, optimize: bool = True) -> Any:
    """Convert a TFLite model with one subgraph to a `ModelProto` that has its tensor names.

    To `optimize` takes most of the time, and matters only to convolutions, whose transposes it removes.
    """
    tf2onnx = import_tf2onnx()
    with tempfile.TemporaryDirectory() as directory, suppress_converter_output():
        path = Path(directory) / "model.tflite"
        path.write_bytes(_insert_explicit_reshapes(content))
        graph = tf2onnx.tfonnx.process_tf_graph(None, tflite_path=str(path), opset=OPSET, continue_on_error=True)
        return (tf2onnx.optimizer.optimize_graph(graph) if optimize else graph).make_model("tfhand")


def _get_signature_names(content: bytes) -> dict[str, str]:
    """Map the tensor name of each input and output of the only signature in `content` to its name in the signature."""
    model = schema.ModelT.InitFromPackedBuf(content, 0)
    (signature,) = model.signatureDefs
    tensors = model.subgraphs[signature.subgraphIndex].tensors
    return {
        tensors[entry.tensorIndex].name.decode(): entry.name.decode() for entry in signature.inputs + signature.outputs
    }


def _insert_explicit_reshapes(content: bytes) -> bytes:
    """Insert a RESHAPE before each FULLY_CONNECTED that flattens its input, since tf2onnx drops the biases of those."""
    model = schema.ModelT.InitFromPackedBuf(content, 0)
    graph, reshape = model.subgraphs[0], schema.BuiltinOperator.RESHAPE
    model.operatorCodes.append(schema.OperatorCodeT(deprecatedBuiltinCode=reshape, builtinCode=reshape))

    def add_tensor(shape: list[int], tensor_type: int, values: np.ndarray | None = None) -> int:
        model.buffers.append(schema.BufferT(None if values is None else values.view(np.uint8)))
        graph.tensors.append(schema.TensorT(shape, tensor_type, len(model.buffers) - 1, f"flat_{len(graph.tensors)}"))
        return len(graph.tensors) - 1

    for op in list(graph.operators):
        flattens = isinstance(op.builtinOptions, schema.FullyConnectedOptionsT) and not op.builtinOptions.keepNumDims
        if flattens and len((source := graph.tensors[op.inputs[0]]).shape) != 2:
            shape = [int(graph.tensors[op.outputs[0]].shape[0]), int(graph.tensors[op.inputs[1]].shape[1])]
            target = add_tensor([2], schema.TensorType.INT32, np.array(shape, np.int32))
            flat = add_tensor(shape, source.type)
            reshape_op = schema.OperatorT(len(model.operatorCodes) - 1, [op.inputs[0], target], [flat])
            graph.operators.insert(graph.operators.index(op), reshape_op)
            op.inputs = [flat, *op.inputs[1:]]
    return serialize_model(model)
