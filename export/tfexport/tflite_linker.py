"""Linking of pipelines to the networks of a TFLite model."""

import copy
from collections import Counter
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema
from flatbuffers import flexbuffers

from tfedge.runtime.tflite_file import serialize_model
from tfedge.runtime.tflite_merge import merge_models
from tfexport.pipeline import PLACEHOLDER_OP, UnlinkedPipelines


def link_tflite(networks: bytes, pipelines: UnlinkedPipelines) -> bytes:
    """Return the signatures of `networks` with those of `pipelines`, which replace any of the same names.

    A callee with one call site is inlined. One with several becomes a subgraph that an IF op runs, since TFLite has no
    call op. Either way it is a copy that shares the weights: control flow frees its subgraph's memory after each run,
    which would break a host that calls the network too.
    """
    parts = [schema.ModelT.InitFromPackedBuf(content, 0) for content in (networks, pipelines.content)]
    network_names, pipeline_names = ([entry.signatureKey.decode() for entry in part.signatureDefs] for part in parts)
    network_names = [name for name in network_names if name not in pipeline_names]
    for graph in parts[1].subgraphs:
        _remove_tensor_names(graph)
    model = merge_models(zip(parts, (network_names, pipeline_names), strict=True))
    signatures = {entry.signatureKey.decode(): entry for entry in model.signatureDefs}
    call_counts = Counter(name for graph in model.subgraphs for _, name in _find_calls(model, graph))
    shared_indices: dict[str, int] = {}

    def link_subgraph(graph: Any) -> None:
        for op, name in _find_calls(model, graph):
            signature = signatures[name]
            link_subgraph(model.subgraphs[signature.subgraphIndex])
            if call_counts[name] == 1:
                _inline_call(graph, op, _copy_callee(model, signature))
                continue
            if name not in shared_indices:
                shared_indices[name] = len(model.subgraphs)
                model.subgraphs.append(_copy_callee(model, signature))
            _replace_with_if(model, graph, op, shared_indices[name])

    for graph in list(model.subgraphs):
        link_subgraph(graph)
    model = merge_models([(model, [*network_names, *pipelines.names])])
    if custom_ops := [code.customCode for code in model.operatorCodes if code.customCode]:
        raise ValueError(f"the pipelines {list(pipelines.names)} have ops that are not built in: {custom_ops}")
    return serialize_model(model)


def _find_calls(model: Any, graph: Any) -> list[tuple[Any, str]]:
    """Return each placeholder op in the subgraph `graph`, with the name of its callee."""
    return [
        (op, flexbuffers.Loads(bytes(op.customOptions))["token"])
        for op in graph.operators
        if model.operatorCodes[op.opcodeIndex].customCode == PLACEHOLDER_OP.encode()
    ]


def _copy_callee(model: Any, signature: Any) -> Any:
    """Return a copy of the subgraph of `signature`, with inputs and outputs sorted by name as in a placeholder."""
    graph = copy.deepcopy(model.subgraphs[signature.subgraphIndex])
    graph.inputs, graph.outputs = (
        [entry.tensorIndex for entry in sorted(entries, key=lambda entry: entry.name)]
        for entries in (signature.inputs, signature.outputs)
    )
    _remove_tensor_names(graph)
    return graph


def _remove_tensor_names(graph: Any) -> None:
    """Remove the names, which are most of a subgraph's size apart from its weights. Signatures have their own."""
    for tensor in graph.tensors:
        tensor.name = None


def _check_call(graph: Any, op: Any, callee: Any) -> None:
    """Give the outputs of the placeholder `op` their shapes, after checking its arguments against `callee`."""
    actual, expected = (
        [(tensors[index].type, tensors[index].shape.tolist()) for index in indices]
        for tensors, indices in ((graph.tensors, op.inputs), (callee.tensors, callee.inputs))
    )
    if actual != expected or len(op.outputs) != len(callee.outputs):
        raise ValueError(
            f"a call to {callee.name} has the inputs {actual} and {len(op.outputs)} outputs; "
            f"expected {expected} and {len(callee.outputs)}"
        )
    for index, callee_index in zip(op.outputs, callee.outputs, strict=True):
        tensor = graph.tensors[index]
        tensor.shape, tensor.shapeSignature, tensor.hasRank = callee.tensors[callee_index].shape, None, True


def _inline_call(graph: Any, op: Any, callee: Any) -> None:
    _check_call(graph, op, callee)
    offset = len(graph.tensors)
    indices = dict(zip([-1, *callee.inputs, *callee.outputs], [-1, *op.inputs, *op.outputs], strict=True))
    graph.tensors += callee.tensors
    for callee_op in callee.operators:
        callee_op.inputs, callee_op.outputs = (
            [indices.get(index, offset + index) for index in tensors]
            for tensors in (callee_op.inputs, callee_op.outputs)
        )
    position = graph.operators.index(op)
    graph.operators[position : position + 1] = callee.operators


def _replace_with_if(model: Any, graph: Any, op: Any, callee_index: int) -> None:
    _check_call(graph, op, model.subgraphs[callee_index])
    model.buffers.append(schema.BufferT(np.ones(1, np.uint8)))
    graph.tensors.append(schema.TensorT(np.zeros(0, np.int32), schema.TensorType.BOOL, len(model.buffers) - 1))
    code = schema.BuiltinOperator.IF
    model.operatorCodes.append(schema.OperatorCodeT(deprecatedBuiltinCode=code, builtinCode=code))
    graph.operators[graph.operators.index(op)] = schema.OperatorT(
        len(model.operatorCodes) - 1,
        [len(graph.tensors) - 1, *op.inputs],
        op.outputs,
        schema.BuiltinOptions.IfOptions,
        schema.IfOptionsT(callee_index, callee_index),
    )
