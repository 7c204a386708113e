import json
import os
import shutil
import subprocess
import sys
import time

import keras
import numpy as np
import pytest

import tfhand
from dataset_writers import write_icvl, write_msra
from helpers import ROOT, TINY_HAND_OVERRIDES, parse_json_lines, run_command, run_python, skip_checkpoints_before
from litert_hosts import track_frames
from tfedge import HandTracker, InputError, read_depth
from tfedge.cli.inspection import inspect_model
from tfedge.hands.roi import DepthCropConfig
from tfedge.hands.sample_data import SAMPLE_CAMERA, SAMPLE_CENTER_MM, SAMPLE_FRAME
from tfedge.runtime.runner import TfliteRunner
from tfedge.runtime.tflite_file import list_operators
from tfedge.runtime.tflite_merge import merge_signatures
from tfexport import exporter
from tffit.fit import DivergedError, fit_model
from tffit.run import Run
from tfhand import exporter as hand_exporter
from tfhand.layers.oriented_box import Box
from tfhand.models.loading import load_detector, load_pose_model
from tfhand.training.protocols import PROTOCOL_OVERRIDES, run_protocol

pytestmark = pytest.mark.xdist_group("hand")
# With augmentation, such a small network does not improve measurably in 300 steps.
NO_AUGMENTATION = dict.fromkeys(
    ("simulated_share", "turn_deg", "half_turn", "tilt_deg", "size_jitter", "center_jitter_mm"), 0
)
TRAINING_SCRIPT = f"""
import sys, tfhand, helpers
tfhand.train(sys.argv[1], sys.argv[2], preset="lite", epochs=60, **{NO_AUGMENTATION}, **helpers.TINY_HAND_OVERRIDES)
"""


def test_run_has_logs_validation_metrics_and_loadable_model(tiny_run):
    assert len(tiny_run.history) == 2 and "val_error_mm" in tiny_run.history[-1]
    assert list((tiny_run.directory / "logs").rglob("events.out.tfevents.*"))
    assert isinstance(keras.saving.load_model(tiny_run.model_path), tfhand.HandFoldingNet)


def test_resuming_with_different_settings_raises_input_error(tiny_run, recording_directory):
    with pytest.raises(InputError, match=r"differs in epochs.*`force=True`"):
        tfhand.train(recording_directory, tiny_run.directory, preset="lite", epochs=3, **TINY_HAND_OVERRIDES)


@pytest.mark.slow
def test_killed_run_resumes_and_converges(recording_directory, tmp_path):
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)}
    with subprocess.Popen(
        [sys.executable, "-c", TRAINING_SCRIPT, recording_directory, tmp_path], env=environment
    ) as child:
        while not (tmp_path / "model.keras").exists():
            assert child.poll() is None
            time.sleep(0.02)
        child.kill()
    before = Run.open(tmp_path).history
    assert 0 < len(before) < 60
    with skip_checkpoints_before(60):
        after = tfhand.train(
            recording_directory, tmp_path, preset="lite", epochs=60, **NO_AUGMENTATION, **TINY_HAND_OVERRIDES
        ).history
    assert after[: len(before)] == before and len(after) == 60
    assert int(keras.saving.load_model(tmp_path / "model.keras").optimizer.iterations) == 60 * 5
    assert np.mean([epoch["error_mm"] for epoch in after[-5:]]) < 0.85 * before[0]["error_mm"]


def test_diverged_run_raises_and_keeps_last_finite_checkpoint(tmp_path):
    model = keras.Sequential([keras.Input((1,)), keras.layers.Dense(1)])
    model.compile("sgd", "mse")
    run = Run.start(tmp_path, {"kind": "hand", "seed": 0})

    def build_batch(batch_index, rows):
        return np.ones((2, 1), "float32"), np.full((2, 1), np.nan if batch_index > 4 else 1, "float32")

    with pytest.raises(DivergedError, match="keeps the weights of epoch 2"):
        fit_model(run, model, build_batch, 2, 2, 5)
    assert np.isfinite(keras.saving.load_model(run.model_path).get_weights()[0]).all()


@pytest.mark.slow
def test_msra_protocol_leaves_each_subject_out_and_resumes(tmp_path):
    write_msra(tmp_path / "msra")
    options = {"preset": "lite", "epochs": 1, **TINY_HAND_OVERRIDES}
    result = run_protocol("msra", tfhand.HandDataSource(tmp_path / "msra"), tmp_path / "out", **options)
    assert Run.open(tmp_path / "out" / "P0").settings["data"]["subjects"] == ["P1"]
    assert (result["frames"], result["crop"]) == (8, "segmented pixels")
    evaluation = tfhand.evaluate(result["predictions"], tmp_path / "msra")
    assert evaluation["mean_error_mm"] == pytest.approx(result["mean_error_mm"], abs=0.01)
    mtime_ns = (tmp_path / "out" / "P0" / "model.keras").stat().st_mtime_ns
    run_protocol("msra", tfhand.HandDataSource(tmp_path / "msra"), tmp_path / "out", **options)
    assert (tmp_path / "out" / "P0" / "model.keras").stat().st_mtime_ns == mtime_ns


@pytest.mark.parametrize(
    ("name", "crop_mm", "scale_count", "has_shift"),
    [("msra", 250, 0, False), ("icvl", 250, 1, True), ("nyu", 300, 3, True)],
)
def test_protocol_crop_and_augmentation_match_reference(name, crop_mm, scale_count, has_shift):
    model = tfhand.HandFoldingNet.from_preset("paper", **{**PROTOCOL_OVERRIDES[name], **TINY_HAND_OVERRIDES})
    box = Box(np.zeros((1, 1, 3), "float32"), np.eye(3, dtype="float32")[None], np.ones((1, 1, 3), "float32"))
    augmented = model.augment(box, training=True)
    assert model.architecture.window_mm == crop_mm and np.asarray(augmented.origin).any() == has_shift
    assert len(set(np.ravel(augmented.scale)) - {1}) == scale_count


@pytest.mark.slow
def test_fine_tuning_to_icvl_keeps_shared_joints_and_exports(tmp_path):
    write_icvl(tmp_path / "icvl")
    settings = ["--set", "xla=false", "--set", "batch_size=4", "--set", "learning_rate=1e-6", "--epochs", "1"]
    trained = run_command(
        "tfhand",
        "train",
        tmp_path / "icvl",
        "--out",
        tmp_path / "run",
        "--init",
        "shipped",
        "--no-distill",
        "--protocol",
        "icvl",
        *settings,
        "--json",
    )
    assert parse_json_lines(trained)[0]["joints_scored"] == 16
    model, shipped = load_pose_model(tmp_path / "run"), load_pose_model("shipped")
    assert shipped.student and not model.student
    model_indices, shipped_indices = model.skeleton.find_common_joints(shipped.skeleton)
    np.testing.assert_array_equal(model.template[model_indices], shipped.template[shipped_indices])
    np.testing.assert_allclose(model.network.voting, shipped.network.voting, atol=1e-3)
    report = tfhand.export(tmp_path / "run", tmp_path / "m.tflite", precision="float32")
    assert report["median_drift_mm"] < 0.1 and report["score_drift"] < 0.002
    assert report["file_error_mm"] == pytest.approx(report["keras_error_mm"], abs=0.5)


@pytest.mark.usefixtures("networks_only_export")
def test_point_encoder_uses_two_passes_on_icvl(tiny_run, tmp_path):
    write_icvl(tmp_path / "icvl")
    run = tfhand.train(tmp_path / "icvl", tmp_path / "run", init=tiny_run.directory, epochs=1, batch_size=4, xla=False)
    assert tfhand.export(run.directory, tmp_path / "m.tflite", precision="float32")["median_drift_mm"] < 0.1
    networks = merge_signatures([((tmp_path / "m.tflite").read_bytes(), ["pose", "points"])])
    assert [name for name, _ in list_operators(networks)].count("TOPK_V2") == 2


@pytest.fixture(scope="module")
def tiny_run_stages():
    """The results of the export stages that depend only on `tiny_run`, by function name."""
    return {}


@pytest.fixture
def memoized_export(tiny_run_stages, monkeypatch):
    """Make all exports of `tiny_run` share one model load, one trace and one float32 conversion."""

    def memoize(module, name):
        function = getattr(module, name)

        def get_result(*arguments):
            if name not in tiny_run_stages:
                tiny_run_stages[name] = function(*arguments)
            return tiny_run_stages[name]

        monkeypatch.setattr(module, name, get_result)

    for name in ("load_pose_model", "load_detector", "KerasRunner"):
        memoize(hand_exporter, name)
    memoize(exporter, "convert_signatures")


@pytest.mark.usefixtures("memoized_export")
@pytest.mark.parametrize("precision", ["int8", "float16", "float32"])
def test_export_embeds_metadata_and_keeps_geometry_in_float32(tiny_run, tmp_path, precision):
    path = tmp_path / "m.tflite"
    result = run_command("tfhand", "export", tiny_run.directory, "--out", path, "--precision", precision, "--json")
    assert parse_json_lines(result)[0]["precision"] == precision
    description, ops = inspect_model(path), list_operators(path.read_bytes())
    assert (
        description["signatures"].keys() == {"pose", "detect", "points", "track", "smooth"}
        and description["training_data"]["simulated"]
    )
    assert "CUSTOM" not in description["ops"]
    assert {kind for name, kind in ops if name in ("BATCH_MATMUL", "TOPK_V2", "DIV")} == {"FLOAT32"}
    assert (("CONV_2D", "INT8") in ops) == (precision == "int8")
    assert HandTracker(SAMPLE_CAMERA, path).skeleton.names[0] == "wrist"
    (outputs,) = track_frames([np.zeros((480, 640))], SAMPLE_CAMERA.values, model=path)
    assert outputs["score"] == 0 and np.isfinite(outputs["state"]).all()
    assert "--force" in run_command("tfhand", "export", tiny_run.directory, "--out", path).stderr


@pytest.mark.usefixtures("memoized_export")
@pytest.mark.parametrize(
    ("faulty_signature", "output", "offset", "metric"),
    [
        ("pose", "joints", 1, "median_drift_mm"),
        ("points", "joints", 1, "median_drift_mm"),
        ("pose", "next_center", 1, "median_drift_mm"),
        ("pose", "score", 0.02, "score_drift"),
        ("points", "other_side", 0.02, "score_drift"),
        ("detect", "centers", 40, "detector_drift_mm"),
    ],
)
def test_export_rejects_any_output_beyond_its_error_limit(
    tiny_run, tmp_path, monkeypatch, faulty_signature, output, offset, metric
):
    class FaultyRunner(TfliteRunner):
        def __call__(self, signature, **inputs):
            outputs = super().__call__(signature, **inputs)
            return outputs | {output: outputs[output] + offset} if signature == faulty_signature else outputs

    monkeypatch.setattr(exporter, "load_runner", FaultyRunner)
    (tmp_path / "m.tflite").write_bytes(b"the old one")
    with pytest.raises(exporter.ExportError, match=f"not written, .* in {metric}"):
        tfhand.export(tiny_run.directory, tmp_path / "m.tflite", precision="float32", force=True)
    assert (tmp_path / "m.tflite").read_bytes() == b"the old one"


@pytest.mark.usefixtures("memoized_export")
def test_onnx_has_the_same_metadata_and_runs_in_onnxruntime(tiny_run, tmp_path):
    import onnxruntime

    assert tfhand.export(tiny_run.directory, tmp_path / "m.onnx")["drift_mm"] < 0.1
    session = onnxruntime.InferenceSession(tmp_path / "m.onnx")
    metadata = json.loads(session.get_modelmeta().custom_metadata_map["tfhand"])
    window = DepthCropConfig(**metadata["window"]).cut(read_depth(SAMPLE_FRAME), SAMPLE_CAMERA, SAMPLE_CENTER_MM)
    inputs = {name: value[None] for name, value in {**window, "side": np.ones(1, "float32")}.items()}
    np.testing.assert_allclose(
        session.run(["joints"], inputs)[0], load_pose_model(tiny_run.directory)(inputs)["joints"], atol=0.1
    )
    assert (tmp_path / "m.detect.onnx").exists()


@pytest.mark.slow
def test_detector_fine_tunes_on_recording(recording_directory, tmp_path):
    run = tfhand.train_detector(recording_directory, tmp_path, init="shipped", epochs=1, steps=2)
    before, after = (load_detector(source).get_weights()[0] for source in ("shipped", run.directory))
    assert 0 < np.abs(after - before).max() < 0.1


@pytest.mark.slow
def test_resuming_checkpoint_of_another_architecture_raises_input_error(tmp_path):
    def fit_dense_model(units):
        model = keras.Sequential([keras.Input((1,)), keras.layers.Dense(units)])
        model.compile("sgd", "mse")
        run = Run.start(tmp_path, {"kind": "detector", "seed": 0})
        fit_model(run, model, lambda *_: (np.ones((2, 1), "float32"),) * 2, 2, 1, 1)

    fit_dense_model(1)
    with pytest.raises(InputError, match=r"model\.keras: cannot resume.*`force=True`"):
        fit_dense_model(2)


def test_keras_files_load_in_safe_mode(tmp_path):
    keras.Sequential([keras.Input((1,)), keras.layers.Lambda(lambda x: x)]).save(tmp_path / "m.keras")
    with pytest.raises(InputError, match=r"m\.keras: does not load"):
        load_pose_model(tmp_path / "m.keras")
    shutil.copy(ROOT / "LICENSE", tmp_path / "m.keras")
    with pytest.raises(InputError, match=r"m\.keras: does not load"):
        load_pose_model(tmp_path / "m.keras")


@pytest.mark.slow
def test_both_models_train_on_jax():
    code = """
import sys
sys.modules["tensorflow"] = None
import helpers, keras, numpy as np, tfhand, tfpalm
from tfedge.hands.model import HandMetadata
model = tfhand.HandFoldingNet.from_preset("lite", **helpers.TINY_HAND_OVERRIDES)
one = HandMetadata(model.skeleton, model.architecture.window, 64, "runs", True).build_sample_inputs()["pose"]
x = {name: np.stack([value] * 4) for name, value in one.items()}
voting = tfhand.HandFoldingNet.from_preset("voting", window_pixels=32, points=64, cell_widths=(8, 8), cell_blocks=0)
assert np.isfinite(voting.train_on_batch(x, np.full((4, 21, 3), (40, 0, 560), "float32"))).all()
losses = model.fit(x, np.full((4, 21, 3), (40, 0, 560), "float32"), epochs=12, verbose=0).history["loss"]
palm = keras.Sequential([keras.Input((32, 32, 1)), tfpalm.MultiViewProjection(), tfpalm.TMBNet(32, 2)])
palm.compile("adam", "sparse_categorical_crossentropy")
loss = palm.train_on_batch(np.random.rand(4, 32, 32, 1), np.arange(4) % 2)
print(keras.backend.backend(), losses[-1] < losses[0], np.isfinite(loss))
"""
    result = run_python(code, KERAS_BACKEND="jax", JAX_DISABLE_MOST_OPTIMIZATIONS="1")
    assert result.stdout.split() == ["jax", "True", "True"]
