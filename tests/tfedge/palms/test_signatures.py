"""The bundled file's pipelines, as an app calls them, against Python's own results."""

from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

from error_helpers import join_images
from helpers import FORMAT1_DIRECTORY, get_photo_path
from tfedge import PalmModel
from tfedge.palms.acquisition.acquire_call import BUFFER_LENGTH, REQUEST_LENGTH
from tfedge.palms.fixed_patterns import measure_camera_alignment
from tfedge.palms.fusion import fuse_frames
from tfedge.palms.matching.block_matcher import score_pair
from tfedge.palms.matching.realignment import score_realigned
from tfedge.palms.sample_data import load_sample_image
from tfpalm.pipelines.host_constants import build_host_constants

MODEL, PHOTO = PalmModel(), load_sample_image()
PIPELINE = MODEL.file.fields["pipeline"]
NO_ROI = np.zeros(REQUEST_LENGTH)


def call_acquire(image, roi=NO_ROI, padding=0, size=None):
    """Call `acquire` with a buffer whose row padding and tail are white."""
    rows = np.pad(np.asarray(image), ((0, 0), (0, padding)), constant_values=255)
    pixels = np.pad(rows.ravel(), (0, BUFFER_LENGTH - rows.size), constant_values=255)
    size = size or (rows.shape[1] - padding, *rows.shape)
    return MODEL.run("acquire", pixels=pixels, size=np.int32(size), roi=np.float32(roi))


def get_code(outputs, name="status"):
    return PIPELINE["codes"][outputs[name][0]]


@pytest.fixture(scope="module")
def features():
    """The sample palm, the same palm rotated, and another palm: its mirror image."""
    return [MODEL.encode(np.asarray(image)) for image in (PHOTO, PHOTO.rotate(25), PHOTO.transpose(0))]


def test_metadata_has_the_current_constants():
    assert build_host_constants() | {"matching": MODEL.metadata.to_json()["pipeline"]["matching"]} == PIPELINE
    assert PalmModel(FORMAT1_DIRECTORY / "photo.tflite").metadata.pipeline is None


def test_threshold_table_follows_the_calibration():
    stored = MODEL.metadata.get_calibration("photo")

    def build_table(**changes):
        return MODEL.metadata.with_calibration("photo", replace(stored, **changes)).to_json()["pipeline"]["matching"]

    # The curve has four points a decade from a rate of 0.1, and each template is compared six times.
    table = build_table(fmr=0.006, curve=np.arange(len(stored.curve)).tolist())
    assert table["thresholds"][:2] == pytest.approx([8, 8 + 4 * np.log10(2)])
    assert build_table(simulated=True) is None


def test_row_padding_changes_no_output():
    expected, actual = call_acquire(PHOTO), call_acquire(PHOTO, padding=37)
    assert get_code(expected) == get_code(expected, "enroll_status") == "ok"
    assert PIPELINE["sides"][expected["side"][0]] == "right"
    np.testing.assert_equal(actual, expected)
    np.testing.assert_array_equal(expected["mirrored_image"], expected["image"][:, ::-1])


@pytest.mark.parametrize("size", [(0, 0, 0), (-640, 480, 640), (640, 480, 320), (4000, 3000, 4000), (2**31 - 1,) * 3])
def test_impossible_size_gives_no_image(size):
    outputs = call_acquire(PHOTO, size=size)
    assert get_code(outputs) == "bad_input" and not outputs["comparable"] and not outputs["image"].any()


@pytest.mark.parametrize("value", [np.nan, np.inf, -1e30, 9e5])
def test_invalid_tracked_roi_falls_back_to_the_search(value):
    assert get_code(call_acquire(PHOTO, np.r_[np.full(4, value), NO_ROI[4:]])) == "ok"


def test_tracked_roi_selects_its_hand_and_other_roi_finds_the_rest(palm_photo_directory):
    image = join_images(*(get_photo_path(palm_photo_directory, subject, 0) for subject in (8, 10)))
    first = call_acquire(image)
    second = call_acquire(image, first["other_roi"])
    assert abs(first["roi"][0] - second["roi"][0]) > 400
    assert abs(call_acquire(image, second["roi"])["roi"][0] - second["roi"][0]) < 20
    assert get_code(call_acquire(image, second["other_roi"])) == "no_hand"


def test_rejected_palm_scores_nothing(features):
    outputs = call_acquire(PHOTO.point(lambda value: value // 8))
    code = MODEL.run("embed", image=outputs["image"])["code"]
    assert get_code(outputs) == "too_dark"
    for name in ("match", "realign"):
        assert MODEL.run(name, probe=code, template=features[0].feature_map)["score"] == 0


def test_match_and_realign_equal_python(features):
    template = features[0].feature_map
    for probe in (other.feature_map for other in features[1:]):
        outputs, score = MODEL.run("match", probe=5 * probe, template=template), score_pair(probe, template)
        mean_score = (score + score_pair(template, probe)) / 2
        expected = [mean_score, score, measure_camera_alignment(probe, template, mean_score)]
        assert [outputs[name][0] for name in ("score", "forward_score", "alignment")] == pytest.approx(
            expected, abs=1e-4
        )
        realigned_score = MODEL.run("realign", probe=probe, template=template)["score"][0]
        assert realigned_score == pytest.approx(score_realigned(probe, template, 0), abs=1e-4)


def test_fuse_and_fuse_frame_equal_python(features):
    first, second = (frame.feature_map for frame in features[:2])
    start = MODEL.run("fuse", template=np.full_like(first, np.nan), count=np.int32([0]), code=3 * first)
    inputs, expected = {**start, "count": np.int32([1]), "code": second}, fuse_frames(features[:2])
    template_image, image = (np.float32(frame.image[..., None]) for frame in features[:2])
    fused_frame = MODEL.run("fuse_frame", **inputs, template_image=template_image, image=image)
    for outputs in (MODEL.run("fuse", **inputs), fused_frame):
        np.testing.assert_allclose(outputs["template"], expected.feature_map, atol=1e-6)
    assert fused_frame["status"] == 0 and fused_frame["margin"][0] == pytest.approx(expected.pattern.margin, abs=1e-3)
    stripes = np.float32(np.sin(0.6 * np.indices(image.shape)[0]))
    assert get_code(MODEL.run("fuse_frame", **inputs, template_image=stripes, image=stripes)) == "fixed_pattern"


@pytest.mark.parametrize("scale", [1, 5], ids=["small hand", "large hand"])
def test_image_beyond_the_buffer_keeps_the_detail_of_its_palm(features, scale):
    # At the resolution that fits the buffer, the small palm is under `min_palm_pixels`.
    image = Image.new("L", (3300, 2800) if scale > 1 else (4000, 2300), PHOTO.getpixel((0, 0)))
    image.paste(PHOTO.resize((640 * scale, 480 * scale)), (100, 200))
    roi = features[0].hand.roi
    roi = roi._replace(center=scale * roi.center + 100 + 200j, half_axis=scale * roi.half_axis)
    palm = next(MODEL.encode_hands(np.asarray(image), previous_roi=roi)).get_features()
    assert roi.distance_to(palm.hand.roi) < 0.1 and score_pair(palm.feature_map, features[0].feature_map) > 0.6
