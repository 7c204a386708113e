"""A `voting` run, a palm feature-map run and their model files, written by commit f9cc735. They are never regenerated.

`expected-outputs.npz` has inputs, and the outputs that the same commit computed from them. Both runs were trained
on simulated data.
"""

import tarfile

import keras
import numpy as np
import pytest

import tfhand
import tfpalm
from helpers import ROOT, get_photo_path
from tfedge import HandTracker, PalmModel, PalmRecognizer, read_depth
from tfedge.cli.inspection import open_model
from tfedge.hands.sample_data import SAMPLE_CAMERA, SAMPLE_CENTER_MM, SAMPLE_FRAME
from tffit.precision import to_float32
from tffit.run import Run
from tfpalm.evaluation.calibration import load_keras_encoder

FORMAT_3 = ROOT / "tests" / "format3"
EXPECTED = dict(np.load(FORMAT_3 / "expected-outputs.npz"))
POSE_INPUTS = {name: EXPECTED[f"voting_{name}"] for name in ("window", "camera", "side")}


@pytest.fixture(scope="module")
def stored_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("format3")
    for name in ("voting-run", "code-run"):
        with tarfile.open(FORMAT_3 / f"{name}.tar.xz") as archive:
            archive.extractall(directory, filter="data")
    return directory


def compute_pose_errors_mm(model_path, expected_joints):
    runner, _ = open_model(model_path)
    joints = [runner("pose", **{name: batch[i] for name, batch in POSE_INPUTS.items()})["joints"] for i in range(2)]
    return np.linalg.norm(joints - expected_joints, axis=-1).mean(axis=-1)


def test_voting_model_file_gives_recorded_joints(stored_directory):
    # int8 kernels round differently on other processors, by up to the quantization error. That is 0.3 mm for
    # the second input, and 6 mm for the first.
    errors_mm = compute_pose_errors_mm(stored_directory / "voting.tflite", EXPECTED["voting_tflite_joints"])
    assert (errors_mm < (10, 1)).all()
    tracker = HandTracker(SAMPLE_CAMERA, stored_directory / "voting.tflite")
    assert tracker.metadata.upright and tracker.metadata.tracking.min_start_presence == 0.9
    hand = tracker.estimate_pose_at(read_depth(SAMPLE_FRAME), SAMPLE_CENTER_MM, "right")
    assert np.linalg.norm(hand.center - SAMPLE_CENTER_MM) < 60


@pytest.mark.slow
@pytest.mark.usefixtures("networks_only_export")
def test_voting_run_loads_and_exports_recorded_joints(stored_directory, tmp_path):
    model = to_float32(tfhand.load_pose_model(stored_directory / "voting-run"))
    np.testing.assert_allclose(model(POSE_INPUTS)["joints"], EXPECTED["voting_keras_joints"], atol=0.01)
    report = tfhand.export(stored_directory / "voting-run", tmp_path / "m.tflite", precision="float32")
    assert report["keras_error_mm"] == pytest.approx(52.72, abs=0.05)
    assert compute_pose_errors_mm(tmp_path / "m.tflite", EXPECTED["voting_keras_joints"]).max() < 0.1


@pytest.mark.parametrize(("name", "epoch_count", "step_count"), [("voting-run", 20, 100), ("code-run", 1, 6)])
@pytest.mark.slow
def test_checkpoint_keeps_history_and_optimizer_state(stored_directory, name, epoch_count, step_count):
    import tfpalm.models.feature_map_trainer  # noqa: F401
    from tfhand import HandFoldingNet  # noqa: F401

    run = Run.open(stored_directory / name)
    assert len(run.history) == epoch_count
    assert int(keras.saving.load_model(run.model_path).optimizer.iterations) == step_count


def test_palm_model_file_gives_recorded_feature_map_and_identifies(stored_directory, palm_photo_directory, tmp_path):
    runner, metadata = open_model(stored_directory / "code.tflite")
    feature_map = runner("embed", image=EXPECTED["code_image"].astype("float32"))["code"]
    expected = EXPECTED["code_tflite_code"]
    assert np.linalg.norm(feature_map - expected) < 0.1 * np.linalg.norm(expected)
    calibration = metadata.calibrations["photo"]
    assert (calibration.subject_count, calibration.score_count) == (6, 24)
    recognizer = PalmRecognizer(stored_directory / "code.tflite", tmp_path / "g.db", simulated=True)
    recognizer.enroll("ada", [get_photo_path(palm_photo_directory, 0, 0), get_photo_path(palm_photo_directory, 0, 1)])
    assert recognizer.identify(get_photo_path(palm_photo_directory, 0, 2)).name == "ada"


@pytest.mark.slow
def test_palm_run_loads_and_exports_with_stored_model_id(stored_directory, tmp_path):
    feature_maps = load_keras_encoder(Run.open(stored_directory / "code-run"))(EXPECTED["code_image"][None])
    np.testing.assert_allclose(feature_maps[0], EXPECTED["code_keras_code"], atol=1e-5)
    report = tfpalm.export(stored_directory / "code-run", tmp_path / "m.tflite", precision="float32")
    # The threshold comes from the three cross-validation runs.
    assert (report["people"], report["rank1"]) == (6, 1)
    exported, stored = (PalmModel(path).metadata for path in (tmp_path / "m.tflite", stored_directory / "code.tflite"))
    assert (exported.model_id, exported.cropped) == (stored.model_id, False)
