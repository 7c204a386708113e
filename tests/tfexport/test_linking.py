import numpy as np
import pytest
import tensorflow as tf

from tfedge import InputError
from tfedge.runtime.loader import load_runner
from tfedge.runtime.model_file import ModelFile
from tfedge.runtime.tflite_merge import merge_signatures
from tfexport.convert import Signature
from tfexport.exporter import ExportTarget
from tfexport.pipeline import Pipeline, call_signature, convert_pipelines

pytestmark = pytest.mark.slow
SHAPE = (1, 3)
EXAMPLES = {"x": np.ones(SHAPE), "bias": np.ones(SHAPE)}
NETWORKS = {
    "affine": Signature(lambda inputs: {"y": 2 * inputs["x"] + inputs["bias"], "a": -inputs["x"]}, EXAMPLES),
    "square": Signature(lambda inputs: {"y": inputs["x"] ** 2}, {"x": EXAMPLES["x"]}),
}


def apply_affine(x):
    outputs = call_signature("affine", {"y": SHAPE, "a": SHAPE}, x=x, bias=tf.ones(SHAPE))
    return {"y": outputs["y"]}


def iterate(data):
    x = call_signature("square", {"y": SHAPE}, x=tf.cast(data, tf.float32))["y"]
    while tf.reduce_max(x) < 100:
        if tf.reduce_max(x) < 20:
            x = call_signature("step", {"y": SHAPE}, x=x)["y"]
        else:
            x = call_signature("step", {"y": SHAPE}, x=x + 1)["y"]
    return {"data": x}


@pytest.fixture(scope="module")
def pipelines():
    return convert_pipelines(
        {"iterate": Pipeline(iterate, {"data": tf.TensorSpec(SHAPE, tf.uint8)})},
        {"step": Pipeline(apply_affine, {"x": tf.TensorSpec(SHAPE)})},
    )


@pytest.mark.parametrize("suffix", [".tflite", ".onnx"])
def test_pipeline_calls_networks_and_subroutines_in_control_flow(tmp_path, pipelines, suffix):
    target = ExportTarget.from_path(tmp_path / f"model{suffix}", "float32", False)
    target.write_model(target.build_runner(NETWORKS), {"kind": "hand"}, pipelines)
    file = ModelFile.read(target.path)
    run = load_runner(file.content, pipelines=file.pipelines)

    assert file.pipelines == ["iterate"]
    assert set(run.get_shapes()) == {"affine", "square", "iterate"}
    for _ in range(2):
        assert run("iterate", data=np.uint8([1, 2, 3]))["data"].tolist() == [37, 85, 165]
        assert run("affine", x=np.float32([1, 2, 3]), bias=np.zeros(3, np.float32))["y"].tolist() == [2, 4, 6]
    if file.is_onnx:
        with pytest.raises(InputError, match="is one part of a model"):
            ModelFile.read(tmp_path / "model.iterate.onnx")
    else:
        extracted = load_runner(merge_signatures([(file.content, ["iterate"])]))
        assert extracted("iterate", data=np.uint8([1, 2, 3]))["data"].tolist() == [37, 85, 165]


def test_call_with_a_wrong_shape_is_refused(tmp_path, pipelines):
    target = ExportTarget.from_path(tmp_path / "model.tflite", "float32", False)
    wide = Signature(NETWORKS["square"].function, {"x": np.ones((1, 4))})
    with pytest.raises(ValueError, match=r"expected .*\[1, 4\]"):
        target.write_model(target.build_runner({**NETWORKS, "square": wide}), {"kind": "hand"}, pipelines)
