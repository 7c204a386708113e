"""Linking of pipelines to the networks of an ONNX bundle.

Each TFLite subgraph and each network becomes a local function. tf2onnx converts only straight-line code here, since it
loses tensors in nested control flow.
"""

import copy
from collections.abc import Iterable, Sequence
from functools import cache
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema
from flatbuffers import flexbuffers

from tfedge.lazy_imports import import_extra
from tfedge.runtime.onnx_files import OUTPUT_SUFFIX, pack_bundle, unpack_bundle
from tfedge.runtime.tflite_file import serialize_model
from tfedge.runtime.tflite_merge import merge_models
from tfexport.onnx import OPSET, convert_tflite
from tfexport.pipeline import PLACEHOLDER_OP, UnlinkedPipelines

_DOMAIN = "tfhand"
# The first version with local functions.
_IR_VERSION = 8
_DTYPES = {schema.TensorType.FLOAT32: "float32", schema.TensorType.INT32: "int32", schema.TensorType.UINT8: "uint8"}


def link_onnx(networks: bytes, pipelines: UnlinkedPipelines) -> bytes:
    """Return the bundle `networks` with a graph for each of `pipelines`, which has all that it calls inside it."""
    onnx, converter = _import_onnx(), _get_converter(pipelines.content)
    graphs = {name: graph for name, graph in unpack_bundle(networks).items() if name not in pipelines.names}

    def add_callees(nodes: Iterable[Any], functions: dict[str, Any]) -> dict[str, Any]:
        for node in nodes:
            add_callees((inner for attribute in node.attribute for inner in attribute.g.node), functions)
            if node.domain == _DOMAIN and (name := node.op_type) not in functions:
                function = _wrap_network(name, graphs[name]) if name in graphs else converter.get_function(name)
                add_callees(function.node, functions)[name] = function
        return functions

    linked = {}
    for name in pipelines.names:
        graph = converter.build_main_graph(name)
        functions = list(add_callees(graph.node, {}).values())
        model = onnx.helper.make_model(graph, functions=functions, opset_imports=_get_opsets(), ir_version=_IR_VERSION)
        linked[name] = model.SerializeToString()
    return pack_bundle(graphs | linked)


class _PipelineConverter:
    """Converts the signatures and subgraphs of the unlinked TFLite model `content` to functions, each at most once."""

    def __init__(self, content: bytes) -> None:
        self._model, self._functions = schema.ModelT.InitFromPackedBuf(content, 0), dict[str, Any]()
        self._signatures = {entry.signatureKey.decode(): entry for entry in self._model.signatureDefs}

    def build_main_graph(self, name: str) -> Any:
        """Return a graph with the inputs and outputs of the signature `name`, which calls its function."""
        helper, signature = _import_onnx().helper, self._signatures[name]
        tensors = self._model.subgraphs[signature.subgraphIndex].tensors

        def describe_tensor(entry: Any) -> Any:
            tensor = tensors[entry.tensorIndex]
            dtype = helper.np_dtype_to_tensor_dtype(np.dtype(_DTYPES[tensor.type]))
            return helper.make_tensor_value_info(entry.name.decode(), dtype, tensor.shape.tolist())

        inputs, outputs = (
            list(map(describe_tensor, _sort_by_name(part))) for part in (signature.inputs, signature.outputs)
        )
        # A graph cannot have an input and an output of one name.
        for output in outputs:
            output.name += OUTPUT_SUFFIX * any(output.name == value.name for value in inputs)
        call = _make_call(name, [value.name for value in inputs], [value.name for value in outputs])
        return helper.make_graph([call], name, inputs, outputs)

    def get_function(self, name: str) -> Any:
        """Return the function `name`: a signature, or `subgraph_I`, `if_I_J` or `while_I_J` with subgraph indices."""
        if name not in self._functions:
            if name in self._signatures:
                parts = self._wrap_signature(self._signatures[name])
            else:
                kind, *indices = name.split("_")
                builders: Any = {"subgraph": self._convert_subgraph, "if": self._build_if, "while": self._build_while}
                parts = builders[kind](*map(int, indices))
            self._functions[name] = _import_onnx().helper.make_function(_DOMAIN, name, *parts, _get_opsets())
        return self._functions[name]

    def _wrap_signature(self, signature: Any) -> tuple[list[str], list[str], list[Any]]:
        graph = self._model.subgraphs[signature.subgraphIndex]
        call = _make_call(
            f"subgraph_{signature.subgraphIndex}", _make_names("in", graph.inputs), _make_names("out", graph.outputs)
        )
        inputs, outputs = (
            [entry.tensorIndex for entry in _sort_by_name(part)] for part in (signature.inputs, signature.outputs)
        )
        return _make_names("in", inputs), _make_names("out", outputs), [call]

    def _build_if(self, then_index: int, else_index: int) -> tuple[list[str], list[str], list[Any]]:
        graph = self._model.subgraphs[then_index]
        inputs, outputs, branches = (
            _make_names("in", range(len(graph.inputs))),
            _make_names("out", range(len(graph.outputs))),
            {},
        )
        for key, index in (("then_branch", then_index), ("else_branch", else_index)):
            results = _make_names(key, range(len(outputs)))
            branches[key] = _make_graph([_make_call(f"subgraph_{index}", inputs, results)], [], results)
        return (
            ["condition", *inputs],
            outputs,
            [_import_onnx().helper.make_node("If", ["condition"], outputs, **branches)],
        )

    def _build_while(self, condition_index: int, body_index: int) -> tuple[list[str], list[str], list[Any]]:
        onnx = _import_onnx()
        indices, condition = range(len(self._model.subgraphs[body_index].inputs)), f"subgraph_{condition_index}"
        inputs, outputs, current, following = (
            _make_names(prefix, indices) for prefix in ("in", "out", "current", "next")
        )
        steps = [
            _make_call(f"subgraph_{body_index}", current, following),
            _make_call(condition, following, ["continues"]),
        ]
        body = _make_graph(steps, ["iteration", "is_running", *current], ["continues", *following])
        for value, dtype in zip(body.input, (onnx.TensorProto.INT64, onnx.TensorProto.BOOL), strict=False):
            value.type.CopyFrom(onnx.helper.make_tensor_type_proto(dtype, ()))
        loop = onnx.helper.make_node("Loop", ["", "starts", *inputs], outputs, body=body)
        return inputs, outputs, [_make_call(condition, inputs, ["starts"]), loop]

    def _convert_subgraph(self, index: int) -> tuple[list[str], list[str], list[Any]]:
        helper, graph = _import_onnx().helper, copy.deepcopy(self._model.subgraphs[index])
        for tensor, name in zip(graph.tensors, _make_names("tensor", range(len(graph.tensors))), strict=True):
            tensor.name = name
            # TFLite needs no buffer for an empty constant, such as a scalar's shape, but tf2onnx does.
            if tensor.shape is not None and 0 in tensor.shape:
                tensor.buffer = len(self._model.buffers)
                self._model.buffers.append(schema.BufferT(np.zeros(0, np.uint8)))
        inputs, results = _make_names("tensor", graph.inputs), _make_names("tensor", graph.outputs)
        graph.outputs = sorted(set(graph.outputs) - set(graph.inputs))
        nodes = _get_nodes(convert_tflite(self._isolate_subgraph(graph), optimize=False).graph) if graph.outputs else []
        for node in (node for node in nodes if node.op_type.endswith(PLACEHOLDER_OP)):
            node.domain, node.op_type = _DOMAIN, helper.get_node_attr_value(node, "token").decode()
            del node.attribute[:]
        # A subgraph may return an input, or one tensor twice.
        outputs = _make_names("out", range(len(results)))
        nodes += [
            helper.make_node("Identity", [result], [output]) for result, output in zip(results, outputs, strict=True)
        ]
        return inputs, outputs, nodes

    def _isolate_subgraph(self, graph: Any) -> bytes:
        """Return a model of `graph` alone, with a placeholder in place of each IF and WHILE."""
        custom = schema.BuiltinOperator.CUSTOM
        codes = [*self._model.operatorCodes, schema.OperatorCodeT(custom, PLACEHOLDER_OP, builtinCode=custom)]
        for position, op in enumerate(graph.operators):
            if isinstance(options := op.builtinOptions, schema.IfOptionsT):
                callee = f"if_{options.thenSubgraphIndex}_{options.elseSubgraphIndex}"
            elif isinstance(options, schema.WhileOptionsT):
                callee = f"while_{options.condSubgraphIndex}_{options.bodySubgraphIndex}"
            else:
                continue
            attributes = np.frombuffer(flexbuffers.Dumps({"token": callee}), np.uint8)
            graph.operators[position] = schema.OperatorT(
                len(codes) - 1, op.inputs, op.outputs, customOptions=attributes
            )
        model = schema.ModelT(3, codes, [graph], None, self._model.buffers)
        model.signatureDefs = [schema.SignatureDefT(signatureKey=b"main")]
        return serialize_model(merge_models([(model, ["main"])]))


_get_converter = cache(_PipelineConverter)


def _wrap_network(name: str, content: bytes) -> Any:
    """Return the network `content` as a function, with its inputs and outputs sorted by name as in a placeholder."""
    onnx = _import_onnx()
    graph = onnx.load_from_string(content).graph
    inputs, outputs = (sorted(tensor.name for tensor in tensors) for tensors in (graph.input, graph.output))
    return onnx.helper.make_function(_DOMAIN, name, inputs, outputs, _get_nodes(graph), _get_opsets())


def _get_nodes(graph: Any) -> list[Any]:
    """Return the nodes of `graph`, after one for each initializer, since a function cannot have those."""
    make_node = _import_onnx().helper.make_node
    return [*(make_node("Constant", [], [tensor.name], value=tensor) for tensor in graph.initializer), *graph.node]


def _make_graph(nodes: list[Any], inputs: Sequence[str], outputs: Sequence[str]) -> Any:
    helper = _import_onnx().helper
    values = (list(map(helper.make_empty_tensor_value_info, names)) for names in (inputs, outputs))
    return helper.make_graph(nodes, "block", *values)


def _make_call(function: str, inputs: Sequence[str], outputs: Sequence[str]) -> Any:
    return _import_onnx().helper.make_node(function, inputs, outputs, domain=_DOMAIN)


def _make_names(prefix: str, indices: Iterable[int]) -> list[str]:
    return [f"{prefix}_{index}" for index in indices]


def _sort_by_name(entries: Iterable[Any]) -> list[Any]:
    return sorted(entries, key=lambda entry: entry.name)


def _get_opsets() -> list[Any]:
    return [_import_onnx().helper.make_opsetid(*opset) for opset in (("", OPSET), (_DOMAIN, 1))]


def _import_onnx() -> Any:
    return import_extra("onnx", "onnx", "ONNX export")
