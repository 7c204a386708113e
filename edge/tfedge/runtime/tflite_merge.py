"""Merging of signatures from several TFLite files."""

from collections.abc import Collection, Iterable
from typing import Any

from tfedge.runtime.tflite_file import serialize_model

# The options of IF and WHILE that hold the index of a subgraph.
_SUBGRAPH_FIELDS = ("thenSubgraphIndex", "elseSubgraphIndex", "condSubgraphIndex", "bodySubgraphIndex")


def merge_signatures(parts: Iterable[tuple[bytes, Collection[str]]]) -> bytes:
    """Merge the named signatures of each (content, names) in `parts` unchanged, so each keeps its own quantization."""
    from ai_edge_litert import schema_py_generated as schema

    return serialize_model(merge_models((schema.ModelT.InitFromPackedBuf(data, 0), names) for data, names in parts))


def merge_models(parts: Iterable[tuple[Any, Collection[str]]]) -> Any:
    """Do as `merge_signatures` for objects of the schema's `ModelT`, which are consumed.

    The result has only the subgraphs and op codes that the signatures use, and stores equal constants once.
    """
    from ai_edge_litert import schema_py_generated as schema

    merged = schema.ModelT(version=3, operatorCodes=[], subgraphs=[], buffers=[schema.BufferT()], signatureDefs=[])
    buffer_indices: dict[bytes | None, int] = {None: 0}
    opcode_indices: dict[tuple[Any, ...], int] = {}

    def add_subgraph(model: Any, index: int, subgraph_indices: dict[int, int]) -> int:
        if index in subgraph_indices:
            return subgraph_indices[index]
        graph, subgraph_indices[index] = model.subgraphs[index], len(merged.subgraphs)
        merged.subgraphs.append(graph)
        for tensor in graph.tensors:
            buffer = model.buffers[tensor.buffer]
            data = None if buffer.data is None else buffer.data.tobytes()
            tensor.buffer = _add_unique(merged.buffers, buffer, buffer_indices, data)
        for op in graph.operators:
            code = model.operatorCodes[op.opcodeIndex]
            op.opcodeIndex = _add_unique(merged.operatorCodes, code, opcode_indices, tuple(vars(code).values()))
            for field in (field for field in _SUBGRAPH_FIELDS if hasattr(op.builtinOptions, field)):
                callee_index = add_subgraph(model, getattr(op.builtinOptions, field), subgraph_indices)
                setattr(op.builtinOptions, field, callee_index)
        return subgraph_indices[index]

    for model, names in parts:
        subgraph_indices: dict[int, int] = {}
        for signature in (entry for entry in model.signatureDefs if entry.signatureKey.decode() in names):
            signature.subgraphIndex = add_subgraph(model, signature.subgraphIndex, subgraph_indices)
            merged.signatureDefs.append(signature)
    return merged


def _add_unique(items: list[Any], item: Any, indices: dict[Any, int], key: Any) -> int:
    """Append `item` to `items` unless `indices` has its `key`, and return its index."""
    if key not in indices:
        indices[key] = len(items)
        items.append(item)
    return indices[key]
