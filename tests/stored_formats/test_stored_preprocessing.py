"""Stored templates stay valid only while the ROI crop and `prepare` give the images that they were made from.

The landmarks are fixed here, so the int8 locator's rounding plays no part and the tolerances can be tight.
format2/preprocessing.npz holds those landmarks and the outputs of release f9cc735. It is never regenerated.
"""

import shutil

import numpy as np
import pytest
from PIL import Image

from eager_acquisition import override_hand
from helpers import FORMAT1_DIRECTORY, ROOT
from tfedge import PalmModel
from tfedge.palms.acquisition import acquirer
from tfedge.palms.acquisition.landmarks import HandDetection
from tfedge.palms.acquisition.reader import Capture
from tfedge.palms.model import resolve_model_file
from tfpalm.pipelines import acquire, geometry

FORMAT_2 = ROOT / "tests" / "format2"
# Every third pixel is stored. The tolerances are in gray levels, and in units of the prepared image's contrast.
STRIDE, MAX_PIXEL_ERROR, MAX_IMAGE_RMS_ERROR = 3, 1.0, 0.01
LOCATED_CASES = ["photo", "large_photo", "scan"]


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    gallery = shutil.copyfile(FORMAT_2 / "gallery.db", tmp_path_factory.mktemp("format2") / "g.db")
    return PalmModel(resolve_model_file(gallery, None))


@pytest.fixture(scope="module")
def golden():
    with np.load(FORMAT_2 / "preprocessing.npz") as arrays:
        return dict(arrays)


def load_capture(case):
    if case == "scan":
        with np.load(FORMAT1_DIRECTORY / "preprocessing.npz") as arrays:
            return Capture("scan", arrays["scan"])
    pixels = np.asarray(Image.open(FORMAT_2 / "ada.jpg").convert("L"))
    # A large palm is reduced before it is sampled, which is a separate code path. This one still fits the buffer.
    return Capture("photo", pixels[:, :500].repeat(3, axis=0).repeat(3, axis=1) if case == "large_photo" else pixels)


def run_preprocessing(model, case, golden, monkeypatch):
    """Return the input and the output of `prepare`, with the landmarks of `golden`."""
    inputs = {}

    def run_signature(name, **arrays):
        inputs.update(arrays)
        return model.run(name, **arrays)

    if case == "crop":
        hand, capture = None, Capture("photo", golden["crop_input"])
    else:
        hand, capture = HandDetection(golden[f"{case}_landmarks"], np.float32([1, 0, 0, 0, 0])), load_capture(case)
    override_hand(monkeypatch, lambda _: hand)
    monkeypatch.setattr(acquirer, "estimate_averaged_landmarks", lambda *_: hand)
    palm = acquirer.Acquirer(run_signature, model.metadata.quality_thresholds)(capture, cropped=case == "crop")
    return inputs["pixels"][::STRIDE, ::STRIDE], palm.image[::STRIDE, ::STRIDE]


def compute_errors(model, case, golden, monkeypatch):
    pixels, image = run_preprocessing(model, case, golden, monkeypatch)
    return np.abs(pixels - golden[f"{case}_pixels"]).max(), np.sqrt(np.mean((image - golden[f"{case}_image"]) ** 2))


@pytest.mark.parametrize("case", [*LOCATED_CASES, "crop"])
def test_crop_and_prepare_match_the_release(model, case, golden, monkeypatch):
    pixel_error, image_error = compute_errors(model, case, golden, monkeypatch)
    assert pixel_error <= MAX_PIXEL_ERROR and image_error <= MAX_IMAGE_RMS_ERROR


@pytest.mark.parametrize("case", LOCATED_CASES)
@pytest.mark.parametrize("factor", [1.02, 1.005, 0.995, np.exp(1j * np.radians(0.3))], ids="{:.3f}".format)
def test_changed_roi_scale_or_rotation_exceeds_the_tolerance(model, case, factor, golden, monkeypatch):
    compute_roi = acquirer.compute_palm_roi

    def compute_changed_roi(landmarks):
        roi = compute_roi(landmarks)
        return roi._replace(half_axis=roi.half_axis * factor)

    monkeypatch.setattr(acquirer, "compute_palm_roi", compute_changed_roi)
    monkeypatch.setattr(acquire, "compute_palm_roi", geometry.trace_linear_roi(compute_changed_roi, 9))
    assert compute_errors(model, case, golden, monkeypatch)[1] > 2 * MAX_IMAGE_RMS_ERROR
