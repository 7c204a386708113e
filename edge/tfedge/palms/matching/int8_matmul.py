"""Int8 matrix multiplication through LiteRT, since NumPy has no fast kernel for it."""

import numpy as np

from tfedge.runtime.runner import TfliteRunner
from tfedge.runtime.tflite_file import serialize_model

INT8_LEVELS = 127


class Int8Matmul:
    """Multiplies batches of `batch_size` int8 vectors by the constant int8 matrix `weights` (rows, columns).

    Both inputs have the quantization scale `scale`. The int8 output has the scale 1 / `INT8_LEVELS`.
    """

    def __init__(self, weights: np.ndarray, scale: float, batch_size: int = 1) -> None:
        self._runner = TfliteRunner(_build_matmul_model(weights, scale, batch_size))

    def __call__(self, vectors: np.ndarray) -> np.ndarray:
        """Return the dot products (batch_size, rows) of `vectors` (batch_size, columns) with the weights."""
        return self._runner("score", vectors=vectors)["products"]


def _build_matmul_model(weights: np.ndarray, scale: float, batch_size: int) -> bytes:
    from ai_edge_litert import schema_py_generated as schema

    def build_tensor(shape: tuple[int, ...], tensor_scale: float, buffer_index: int = 0) -> object:
        quantization = schema.QuantizationParametersT(scale=[tensor_scale], zeroPoint=[0])
        return schema.TensorT(list(shape), schema.TensorType.INT8, buffer_index, "", quantization)

    row_count, column_count = weights.shape
    opcode = schema.BuiltinOperator.FULLY_CONNECTED
    options = schema.BuiltinOptions.FullyConnectedOptions, schema.FullyConnectedOptionsT(keepNumDims=True)
    graph = schema.SubGraphT(
        tensors=[
            build_tensor((1, batch_size, column_count), scale),
            build_tensor(weights.shape, scale, 1),
            build_tensor((1, batch_size, row_count), 1 / INT8_LEVELS),
        ],
        inputs=[0],
        outputs=[2],
        operators=[schema.OperatorT(0, [0, 1, -1], [2], *options)],
    )
    signature_tensors = [schema.TensorMapT("vectors", 0)], [schema.TensorMapT("products", 2)]
    model = schema.ModelT(
        version=3,
        operatorCodes=[schema.OperatorCodeT(deprecatedBuiltinCode=opcode, version=6, builtinCode=opcode)],
        subgraphs=[graph],
        buffers=[schema.BufferT(), schema.BufferT(weights.ravel().view(np.uint8))],
        signatureDefs=[schema.SignatureDefT(*signature_tensors, "score")],
    )
    return serialize_model(model)
