"""Multiply-accumulate (MAC) counts of TFLite models."""

import math
from typing import Any

from ai_edge_litert import schema_py_generated as schema

_OP = schema.BuiltinOperator


def count_macs(content: bytes) -> int:
    """Return the MACs per example of the convolutions and matrix products in the first signature of `content`."""
    model = schema.ModelT.InitFromPackedBuf(content, 0)
    graph = model.subgraphs[model.signatureDefs[0].subgraphIndex]
    return sum(count_op_macs(model, graph, op) for op in graph.operators)


def count_op_macs(model: Any, graph: Any, op: Any) -> int:
    """Return the MACs of `op` in `graph` of `model`, all in the TFLite schema's object API."""
    code = model.operatorCodes[op.opcodeIndex].builtinCode
    if code not in (_OP.CONV_2D, _OP.FULLY_CONNECTED, _OP.DEPTHWISE_CONV_2D, _OP.BATCH_MATMUL):
        return 0
    left, right, output = (graph.tensors[i].shape.tolist() for i in (*op.inputs[:2], op.outputs[0]))
    if code == _OP.BATCH_MATMUL:
        macs_per_output = left[-2 if op.builtinOptions.adjX else -1]
    else:
        macs_per_output = math.prod(right[1:3] if code == _OP.DEPTHWISE_CONV_2D else right[1:])
    return macs_per_output * math.prod(output)
