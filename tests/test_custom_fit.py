"""Export of models trained with a custom `fit` call. test_docs.py also runs the manual's two examples."""

import os
import subprocess

import keras
import numpy as np
import pytest

import tfhand
import tfpalm
from helpers import BIN, TINY_HAND_OVERRIDES, get_scan_path, parse_json_lines, run_command, run_python
from tfedge import HandTracker, InputError, PalmModel, PalmRecognizer
from tfedge.cli.inspection import inspect_model
from tffit.optimizers import Adam
from tffit.precision import use_dtype_policy

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("custom-fit")]


def test_jax_float16_keras_file_exports_with_custom_skeleton(tmp_path):
    code = """
import sys
sys.modules["tensorflow"] = None
import helpers, keras, tfhand, tfpalm
keras.config.set_dtype_policy("mixed_float16")
skeleton = {"names": ["a", "b"], "parents": [-1, 0]}
model = tfhand.HandFoldingNet.from_preset("lite", skeleton, **helpers.TINY_HAND_OVERRIDES)
model.confidence_head.logits.bias.assign([0, -20])  # as if it had no training example with the wrong handedness
model.save(sys.argv[1])
tfpalm.load_network("shipped")
try:
    tfhand.export
except ValueError as error:
    print(error)
"""
    stdout = run_python(code, tmp_path / "m.keras", KERAS_BACKEND="jax", JAX_DISABLE_MOST_OPTIMIZATIONS="1").stdout
    assert "save your model as a .keras file" in stdout
    argv = BIN / "tfhand", "export", tmp_path / "m.keras", "--out", tmp_path / "m.tflite", "--precision", "float32"
    subprocess.run(argv, env={**os.environ, "KERAS_BACKEND": "jax"}, check=True)
    model_info = inspect_model(tmp_path / "m.tflite")
    assert not model_info["tells_side"]
    assert model_info["skeleton"]["names"] == ("a", "b") and model_info["signatures"]["pose"]["outputs"]["joints"] == [
        1,
        2,
        3,
    ]


def test_wrong_model_type_raises_error_that_names_the_file(recording_directory, tmp_path):
    keras.Sequential([keras.Input((3,)), keras.layers.Dense(2)]).save(tmp_path / "other.keras")
    for program, expected in (("tfhand", "a HandFoldingNet"), ("tfpalm", "a network from square images")):
        result = run_command(program, "export", tmp_path / "other.keras", "--out", tmp_path / "m.tflite")
        assert result.exit_code == 2 and f"other.keras: expected {expected}" in result.stderr
    with pytest.raises(InputError, match="its skeleton is not the model's"):
        tfhand.export(
            tfhand.HandFoldingNet.from_preset("lite", "icvl", **TINY_HAND_OVERRIDES),
            tmp_path / "m.onnx",
            data=recording_directory,
        )
    with pytest.raises(InputError, match="must be exported first"):
        HandTracker(model=tmp_path / "other.keras")


def test_palm_classifier_exports_and_calibrates_only_on_held_out_subjects(scan_directory, tmp_path):
    dataset = tfpalm.load_palms(scan_directory, size=48)
    model = keras.Sequential([tfpalm.MultiViewProjection(), tfpalm.TMBNet(48, classes=len(dataset.names))])
    model.compile(Adam(), "sparse_categorical_crossentropy", jit_compile=False)
    model.fit(dataset.inputs, dataset.labels, batch_size=8, epochs=12, verbose=0)
    model.save(tmp_path / "m.keras")
    export_argv = "tfpalm", "export", tmp_path / "m.keras", "--out", tmp_path / "m.tflite", "--precision", "float32"
    assert "no threshold yet" in run_command(*export_argv, "--data", scan_directory).stderr

    exported_model = PalmModel(tmp_path / "m.tflite")
    probabilities = exported_model.run("embed", image=dataset.inputs[0].astype("float32"))["probabilities"]
    np.testing.assert_allclose(probabilities, model(dataset.inputs[:1])[0], atol=1e-4)
    assert exported_model.metadata.classes == dataset.names
    with pytest.raises(InputError, match="has no threshold"):
        PalmRecognizer(tmp_path / "m.tflite", tmp_path / "g.db", simulated=True)
    assert "leaving out 8 people" in run_command("tfpalm", "calibrate", tmp_path / "m.tflite", scan_directory).stderr
    held_out_directory = tfpalm.simulate(tmp_path / "others", 8, 2, seed=3)
    (report,) = parse_json_lines(
        run_command("tfpalm", "calibrate", tmp_path / "m.tflite", held_out_directory, "--json")
    )
    assert report["people"] == 8


def test_mixed_precision_palm_network_exports_as_float32_without_data(scan_directory, tmp_path):
    with use_dtype_policy("mixed_float16"):
        assert tfpalm.export(tfpalm.TMBNet(48), tmp_path / "m.onnx")["cosine_to_keras"] > 0.9999
    assert PalmModel(tmp_path / "m.onnx").encode(get_scan_path(scan_directory, 0, 0)).feature_map.shape == (1, 1, 783)
