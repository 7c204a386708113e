"""A format 2 gallery with an embedded model, and that model's feature maps. They are never regenerated."""

import shutil

import numpy as np
import pytest

from helpers import FORMAT1_DIRECTORY, ROOT, get_photo_path
from tfedge import PalmRecognizer
from tfedge.palms.matching.block_matcher import compute_score_matrix

FORMAT_2 = ROOT / "tests" / "format2"


@pytest.fixture
def stored_recognizer(tmp_path):
    return PalmRecognizer(None, shutil.copyfile(FORMAT_2 / "gallery.db", tmp_path / "g.db"))


def test_gallery_identifies_subject_with_embedded_model(stored_recognizer):
    assert stored_recognizer.gallery.people() == {"Zoë": 2, "ada": 2}
    assert stored_recognizer.identify(FORMAT_2 / "ada.jpg").name == "ada"


def test_acquired_feature_maps_match_stored_ones(stored_recognizer):
    with np.load(FORMAT1_DIRECTORY / "preprocessing.npz") as inputs, np.load(FORMAT_2 / "codes.npz") as golden:
        # Retrained locators move the ROI by a few pixels, which the matcher compensates. The thresholds are near 0.2.
        # test_stored_preprocessing.py has the tight check, with fixed landmarks.
        for kind, sample in (("photo", FORMAT_2 / "ada.jpg"), ("scan", inputs["scan"])):
            feature_map = stored_recognizer.model.encode(sample).feature_map
            score = compute_score_matrix(feature_map[None], golden[kind].astype("float32")[None]).item()
            assert score > 0.5


def test_enrollment_and_encryption_preserve_stored_subjects(stored_recognizer, palm_photo_directory):
    original_score = stored_recognizer.verify("ada", FORMAT_2 / "ada.jpg").score
    assert stored_recognizer.gallery.listing()[1] == ("ada", 2, ["unknown"], None, None)
    stored_recognizer.enroll("eve", get_photo_path(palm_photo_directory, 9, 0))
    stored_recognizer.gallery.encrypt(key := bytes(range(32)))
    reopened = PalmRecognizer(None, stored_recognizer.gallery.path, key=key)
    assert (
        reopened.list_names() == ["Zoë", "ada", "eve"]
        and reopened.verify("ada", FORMAT_2 / "ada.jpg").score == original_score
    )
