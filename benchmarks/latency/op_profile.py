"""Per-op latency of a model, and its total latency relative to the compute roofline.

LiteRT's Python API has no profiler, so each op is timed as a single-op model, on its inputs from the full model.
"""

import copy
import timeit
import warnings
from collections import Counter, defaultdict
from functools import partial
from typing import Annotated

import typer
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter

from benchmarks.common.timing import (
    FORMAT1_PALM_MODEL,
    build_untrained_hand_model,
    convert_network,
    create_inference_job,
    measure_interleaved_ms,
    print_table,
)
from tfedge.cli.inspection import open_model
from tfedge.lazy_imports import load_training_libraries
from tfedge.output_redirection import suppress_stderr
from tfedge.runtime.tflite_file import serialize_model
from tfexport.cost import count_macs, count_op_macs

OP_NAMES = {code: name for name, code in vars(schema.BuiltinOperator).items() if name.isupper()}
MODELS = {
    "shipped": lambda: (*open_model("shipped"), "pose"),
    "detector": lambda: (*open_model("shipped"), "detect"),
    "paper-runs": lambda: (*vars(build_untrained_hand_model("paper", search="runs")).values(), "pose"),
    "paper-exact": lambda: (*vars(build_untrained_hand_model("paper")).values(), "pose"),
    "palm-code": lambda: (*open_model("shipped-palm"), "embed"),
    "palm-landmarks": lambda: (*open_model("shipped-palm"), "landmarks"),
    "tmbnet": lambda: (*open_model(FORMAT1_PALM_MODEL), "embed"),
}


def time_single_op(model, graph, op, get_tensor):
    """Return the latency of `op` in milliseconds, and whether XNNPACK runs it."""
    tensor_indices = list(dict.fromkeys(i for i in (*op.inputs, *op.outputs) if i >= 0))
    tensors, op = [copy.copy(graph.tensors[i]) for i in tensor_indices], copy.copy(op)
    buffers = [schema.BufferT(), *(model.buffers[tensor.buffer] for tensor in tensors)]
    for index, tensor in enumerate(tensors):
        tensor.buffer = index + 1
    op.inputs, op.outputs = (
        [tensor_indices.index(i) if i >= 0 else -1 for i in indices] for indices in (op.inputs, op.outputs)
    )
    inputs = sorted({i for i in op.inputs if i >= 0 and buffers[i + 1].data is None})
    single_op_model = schema.ModelT(
        3, model.operatorCodes, [schema.SubGraphT(tensors, inputs, op.outputs, [op])], None, buffers
    )
    interpreter = Interpreter(model_content=serialize_model(single_op_model), num_threads=1)
    interpreter.allocate_tensors()
    for i in inputs:
        interpreter.set_tensor(i, get_tensor(tensor_indices[i]))
    ms = 100 * min(timeit.repeat(interpreter.invoke, number=10, repeat=5))
    return ms, any(step["op_name"] == "DELEGATE" for step in interpreter._get_ops_details())


def profile_ops(content, signature, inputs):
    """Return the count, milliseconds and MACs of the ops, keyed by (name, input dtype, is delegated to XNNPACK)."""
    model = schema.ModelT.InitFromPackedBuf(content, 0)
    index = next(entry.subgraphIndex for entry in model.signatureDefs if entry.signatureKey.decode() == signature)
    interpreter = Interpreter(model_content=content, experimental_preserve_all_tensors=True)
    interpreter.get_signature_runner(signature)(**{name: value[None] for name, value in inputs.items()})
    graph, op_stats = model.subgraphs[index], defaultdict(Counter)
    timings = [
        time_single_op(model, graph, op, partial(interpreter.get_tensor, subgraph_index=index))
        for op in graph.operators
    ]
    for op, (ms, delegated) in zip(graph.operators, timings, strict=True):
        is_int8 = graph.tensors[op.inputs[0]].type == schema.TensorType.INT8
        op_key = OP_NAMES[model.operatorCodes[op.opcodeIndex].builtinCode], "int8" if is_int8 else "float32", delegated
        # The fastest op's time is almost entirely Python call overhead, so it is subtracted.
        op_stats[op_key].update(count=1, ms=ms - min(timings)[0], macs=count_op_macs(model, graph, op))
    return op_stats


def measure_peak_rates():
    """Return the MACs per millisecond that LiteRT reaches on a large matrix product, by precision."""
    import keras

    product = keras.Sequential(
        [keras.Input((32, 32, 512)), *(keras.layers.Conv2D(512, 1, activation="relu") for _ in range(4))]
    )
    files = {precision: convert_network(product, precision) for precision in ("int8", "float32")}
    times = measure_interleaved_ms({precision: create_inference_job(content) for precision, content in files.items()})
    return {precision: count_macs(content) / times[precision] for precision, content in files.items()}


def main(models: Annotated[list[str] | None, typer.Argument(help=f"Default: {', '.join(MODELS)}.")] = None):
    load_training_libraries()
    warnings.filterwarnings("ignore", ".*preserve_all_tensors")
    peaks, summary = measure_peak_rates(), []
    for name in models or MODELS:
        runner, metadata, signature = MODELS[name]()
        inputs = metadata.build_sample_inputs()[signature]
        with suppress_stderr():
            op_stats = profile_ops(runner.content, signature, inputs)
        ranked = sorted(op_stats.items(), key=lambda item: -item[1]["ms"])[:10]
        rows = [[op, dtype, "yes" if delegated else "no", c["count"], c["ms"]] for (op, dtype, delegated), c in ranked]
        print_table([f"{name}: op", "input", "XNNPACK", "count", "ms, each timed alone"], rows)

        ms = measure_interleaved_ms({name: partial(runner, signature, **inputs)})[name]
        roofline_ms = sum(counts["macs"] / peaks[dtype] for (_, dtype, _), counts in op_stats.items())
        total = sum(counts["ms"] for counts in op_stats.values())
        groups = [
            [op_key for op_key in op_stats if op_stats[op_key]["macs"]],
            [op_key for op_key in op_stats if not op_key[2]],
            [op_key for op_key in op_stats if op_key[0].endswith("QUANTIZE")],
            [op_key for op_key in op_stats if op_key[0] == "CONCATENATION"],
        ]
        fractions = [f"{sum(op_stats[op_key]['ms'] for op_key in group) / total:.0%}" for group in groups]
        summary.append([name, ms, roofline_ms, f"{ms / roofline_ms:.1f}x", *fractions])
    peak_texts = (f"{precision} peaks at {rate / 1e6:.0f} G MACs per second" for precision, rate in peaks.items())
    print(", ".join(peak_texts), "\n")
    group_names = ["products", "outside XNNPACK", "quantize, dequantize", "concatenation"]
    print_table(["Model", "ms", "roofline, ms", "over the roofline", *group_names], summary)


if __name__ == "__main__":
    typer.run(main)
