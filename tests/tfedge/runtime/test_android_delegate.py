"""The networks against the rules of Android's classic GPU delegate, which cannot run here.

The rules are those of `CheckGpuDelegateCompatibility`, in TensorFlow's lite/tools/versioning/gpu_compatibility.cc.
"""

from types import SimpleNamespace

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema

from helpers import BUNDLED_HAND_MODEL, FORMAT1_DIRECTORY
from tfedge.shipped import get_bundled_model_path
from tfexport.convert import convert_signatures
from tfpalm.models import networks
from tfpalm.models.tmbnet import build_feature_map_network
from tfpalm.settings import PalmConfig
from tfpalm.signatures import CompressionConfig, build_embed_signature
from tfpalm.training.pipelines import select_pipeline

UNARY_OPS = "ABS COS ELU EXP FLOOR LOG LOGISTIC NEG RSQRT SIN SQRT SQUARE TANH RELU RELU6 SOFTMAX QUANTIZE DEQUANTIZE"
CONSTANT_OPERAND_OPS = (
    "RESHAPE TRANSPOSE MEAN SUM REDUCE_MAX RESIZE_BILINEAR SPACE_TO_DEPTH MAX_POOL_2D AVERAGE_POOL_2D"
)
SINGLE_VARIABLE_OPS = {
    *UNARY_OPS.split(),
    *CONSTANT_OPERAND_OPS.split(),
    "CONV_2D",
    "DEPTHWISE_CONV_2D",
    "FULLY_CONNECTED",
    "STRIDED_SLICE",
}
BINARY_OPS = {"ADD", "SUB", "MUL", "DIV", "MAXIMUM", "MINIMUM", "SQUARED_DIFFERENCE"}
SUPPORTED_OPS = {*SINGLE_VARIABLE_OPS, *BINARY_OPS, "BATCH_MATMUL", "CONCATENATION", "SPLIT", "SPLIT_V"}
OP_NAMES = {code: name for name, code in vars(schema.BuiltinOperator).items() if name.isupper()}


def find_unsupported_ops(path, *keys):
    """Return the unsupported ops of the signatures `keys`, or else of all."""
    model, names = schema.ModelT.InitFromPackedBuf(path.read_bytes(), 0), set()
    for signature in (entry for entry in model.signatureDefs if not keys or entry.signatureKey.decode() in keys):
        graph = model.subgraphs[signature.subgraphIndex]
        for op in graph.operators:
            name, options = OP_NAMES[model.operatorCodes[op.opcodeIndex].builtinCode], op.builtinOptions
            inputs, output = [graph.tensors[i] for i in op.inputs if i >= 0], graph.tensors[op.outputs[0]]
            is_variable = [model.buffers[tensor.buffer].data is None for tensor in inputs]
            is_supported = name in SUPPORTED_OPS and len(output.shape) <= 4 and output.shape[0] == 1
            if name in SINGLE_VARIABLE_OPS:
                is_supported &= is_variable[0] and not any(is_variable[1:])
            if name in BINARY_OPS:
                is_supported &= any(np.array_equal(tensor.shape, output.shape) for tensor in inputs)
            if name == "STRIDED_SLICE":
                is_supported &= len(inputs[0].shape) >= 3
                is_supported &= not (options.ellipsisMask or options.newAxisMask or options.shrinkAxisMask)
            if not is_supported:
                names.add(name)
    return names


def test_delegate_supports_every_op_of_bundled_model():
    assert find_unsupported_ops(BUNDLED_HAND_MODEL, "pose", "detect", "points") == set()


def test_delegate_supports_every_op_of_bundled_palm_embed():
    assert find_unsupported_ops(get_bundled_model_path("palm"), "embed") == set()


@pytest.mark.slow
@pytest.mark.parametrize("head", ["code", "embedding"])
def test_delegate_supports_every_op_of_tmbnet_embed_at_each_size(head, tmp_path):
    """In float32. Quantization adds only QUANTIZE and DEQUANTIZE, which the bundled file has."""
    signatures = {}
    for size in (120, 160, 224):
        settings = PalmConfig(size=size, head=head)
        pipeline = select_pipeline(settings)
        network = build_feature_map_network() if head == "code" else networks.build_network(settings, 3)
        if head == "embedding":
            projection = [np.ones((network.output_shape[1], 8)), np.zeros(8)]
            network = networks.build_inference_model(network, projection)
        images = np.random.default_rng(0).normal(size=(1, *2 * [120 if head == "code" else size], 1))
        model = SimpleNamespace(network=network, pipeline=pipeline, examples={"seen": images})
        signatures[f"embed_{size}"] = build_embed_signature(model, CompressionConfig())
    (tmp_path / "m.tflite").write_bytes(convert_signatures(signatures))
    assert find_unsupported_ops(tmp_path / "m.tflite") == set()


def test_delegate_rejects_point_cloud_model_ops():
    assert {"TOPK_V2", "GATHER", "ARG_MAX"} <= find_unsupported_ops(FORMAT1_DIRECTORY / "hand.tflite")
