"""Files in format 1, written by release 0.1.0. They are never regenerated, and must load unchanged."""

import shutil
import tarfile

import numpy as np
import pytest

import tfhand
import tfpalm
from helpers import FORMAT1_DIRECTORY, generate_fake_photo
from tfedge import HandTracker, PalmModel, PalmRecognizer, read_depth
from tfedge.hands.sample_data import SAMPLE_CAMERA, SAMPLE_CENTER_MM, SAMPLE_FRAME
from tfedge.palms.embedding.projection import project_heights, project_photo, project_scan


def extract_stored_run(name, directory):
    with tarfile.open(FORMAT1_DIRECTORY / f"{name}.tar.xz") as archive:
        archive.extractall(directory, filter="data")
    return directory / name


def generate_uint8_photo(subject, sample_index):
    return generate_fake_photo(subject, sample_index).astype(np.uint8)


@pytest.mark.parametrize(
    ("kind", "project"), [("scan", project_scan), ("photo", project_photo), ("heights", project_heights)]
)
def test_projection_matches_training_images_of_stored_models(kind, project):
    with np.load(FORMAT1_DIRECTORY / "preprocessing.npz") as golden:
        np.testing.assert_allclose(project(golden[kind], 120), golden[f"{kind}_image"], atol=2e-3)


def test_stored_gallery_and_model_identify_subject(scan_directory, tmp_path):
    recognizer = PalmRecognizer(
        FORMAT1_DIRECTORY / "palm.tflite", shutil.copy(FORMAT1_DIRECTORY / "gallery.db", tmp_path), simulated=True
    )
    assert recognizer.gallery.people() == {"Zoë": 4, "ada": 4}
    assert recognizer.identify(scan_directory / "person77-0000" / "4.npy").name == "ada"


def test_stored_threshold_is_kept_and_its_basis_follows_rule_of_three():
    # 100 subjects give 4,950 impostor pairs, enough to measure a rate of 1 in 1,000 but not 1 in 4,000.
    calibration = PalmModel(FORMAT1_DIRECTORY / "palm.tflite").metadata.calibrations["scan"]
    assert calibration.subject_count == 100
    assert (calibration.get_threshold(1)[1], calibration.get_threshold(4)[1]) == ("measured", "extrapolated")
    assert calibration.get_threshold(4)[0] == pytest.approx(0.448166, abs=1e-6)


def test_stored_hand_model_tracks_sample_frame():
    tracker = HandTracker(SAMPLE_CAMERA, FORMAT1_DIRECTORY / "hand.tflite")
    assert [hand.side for hand in tracker(read_depth(SAMPLE_FRAME))] == ["right"]


@pytest.mark.slow
@pytest.mark.usefixtures("networks_only_export")
def test_stored_hand_run_exports(tmp_path):
    report = tfhand.export(extract_stored_run("hand-run", tmp_path), tmp_path / "m.tflite", precision="float32")
    assert report["keras_error_mm"] == pytest.approx(54.93, abs=0.05)
    tracker = HandTracker(SAMPLE_CAMERA, tmp_path / "m.tflite")
    hand = tracker.estimate_pose_at(read_depth(SAMPLE_FRAME), SAMPLE_CENTER_MM, "right")
    assert np.linalg.norm(hand.center - SAMPLE_CENTER_MM) < 60


@pytest.mark.slow
def test_stored_palm_run_export_matches_its_stored_model_file(tmp_path):
    tfpalm.export(extract_stored_run("palm-run", tmp_path), tmp_path / "m.tflite")
    matches = []
    for model in (FORMAT1_DIRECTORY / "photo.tflite", tmp_path / "m.tflite"):
        recognizer = PalmRecognizer(model, tmp_path / f"{model.stem}.db")
        recognizer.enroll("ada", [generate_uint8_photo(100, sample_index) for sample_index in range(3)])
        matches.append([recognizer.identify(generate_uint8_photo(subject, 3)) for subject in (100, 101)])
    for stored_match, exported_match in zip(*matches, strict=True):
        assert exported_match.name == stored_match.name and exported_match.score == pytest.approx(
            stored_match.score, abs=0.02
        )
    assert [match.name for match in matches[1]] == ["ada", None]
