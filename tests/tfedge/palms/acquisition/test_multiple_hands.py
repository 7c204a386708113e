"""Two hands in one image: enrolment rejects it, and recognition compares both."""

from functools import partial

import numpy as np
import pytest
from PIL import Image, ImageFilter

from benchmarks.common.recording_writers import write_video
from error_helpers import expect_code, join_images
from hand_sample_cache import cache_hand_samples
from helpers import ENROLLED_SUBJECTS, get_photo_path, parse_json_lines, run_command
from tfedge import Frame, PalmModel
from tfedge.access_control.presentation import MAX_ATTEMPTS, process_presentations
from tfpalm.simulation import hand_sprites
from tfpalm.simulation.hand_images import render_hand_image

BACKGROUND = np.full((480, 640), 120, np.uint8)


@pytest.fixture
def photo_path(palm_photo_directory):
    """A function from a subject index and a sample index to the path of that photo."""
    return partial(get_photo_path, palm_photo_directory)


def test_enrollment_rejects_two_hands_at_any_scale_and_position(enrolled_recognizer, photo_path):
    for scale, vertical in ((1, False), (1, True), (0.5, True), (0.2, False), (2.5, False)):
        with expect_code("multiple_hands"):
            enrolled_recognizer.enroll("bob", join_images(photo_path(8, 0), photo_path(9, 0), scale, vertical))
    rng = np.random.default_rng(1)
    back_of_hand = render_hand_image(rng, hand_sprites.render_sprite(rng, "back", is_height_map=False))
    with expect_code("multiple_hands"):
        enrolled_recognizer.enroll("bob", join_images(photo_path(8, 0), back_of_hand))
    assert "bob" not in enrolled_recognizer.list_names()


def test_directory_and_video_enrollment_reject_two_hands(enrolled_recognizer, photo_path, tmp_path):
    image = join_images(photo_path(8, 0), photo_path(10, 0))
    (tmp_path / "batch" / "bob").mkdir(parents=True)
    Image.fromarray(image).save(tmp_path / "batch" / "bob" / "0.png")
    with expect_code("multiple_hands"):
        enrolled_recognizer.enroll_directory(tmp_path / "batch")
    # The bystander's hand stays after the subject's has left.
    video = write_video(tmp_path / "bob.mp4", [image] * 2 + [join_images(BACKGROUND, photo_path(10, 0))] * 4)
    result = run_command("tfpalm", "enroll", "bob", video, "--gallery", enrolled_recognizer.gallery.path, "--json")
    assert result.exit_code == 2 and parse_json_lines(result)[0]["code"] == "multiple_hands"
    assert "bob" not in enrolled_recognizer.list_names()


@pytest.mark.slow
def test_real_single_hands_are_detected_once(data_directory):
    model = PalmModel()
    for directory in ("hands11k/palms", "phone-palms", "senz3d/palms"):
        for path in sorted((data_directory / directory).glob("*/*.jpg"))[:60:12]:
            assert len(list(model.encode_hands(path, exhaustive=True))) == 1, path


@pytest.mark.slow
def test_enrolled_hand_matches_beside_second_hand(enrolled_recognizer, photo_path):
    blurred = np.asarray(Image.open(photo_path(8, 2)).filter(ImageFilter.GaussianBlur(4)))
    for second_hand in (photo_path(8, 2), blurred):
        for pair in ((second_hand, photo_path(0, 2)), (photo_path(0, 2), second_hand)):
            assert enrolled_recognizer.identify(join_images(*pair)).name == "staff 0"
    both_enrolled = join_images(photo_path(0, 2), photo_path(2, 2))
    decisions = [bool(enrolled_recognizer.verify(f"staff {subject}", both_enrolled)) for subject in (0, 2, 4)]
    assert decisions == [True, True, False]


def test_two_hands_divide_the_false_match_rate(enrolled_recognizer, photo_path, monkeypatch):
    # Simulated skin is isotropic enough for a pattern margin, which would hide the threshold for the rate.
    monkeypatch.setattr("tfedge.palms.fixed_patterns._FUSED_ISOTROPY_RAMPS", ())
    image = join_images(photo_path(8, 2), photo_path(10, 2))
    calibration = enrolled_recognizer.model.metadata.get_calibration("photo")
    # Each hand is compared six times with a template.
    comparison_count = 2 * 6 * len(ENROLLED_SUBJECTS)
    decision = enrolled_recognizer.identify(image)
    assert decision.code == "no_match" and decision.threshold == calibration.get_threshold(comparison_count)[0]
    (event,) = process_presentations(enrolled_recognizer, [Frame(image=image)] * 3)
    assert event["code"] == "no_match"
    threshold, fusion_margin = (
        calibration.get_threshold(MAX_ATTEMPTS * comparison_count)[0],
        calibration.impostor_std / 2,
    )
    assert event["threshold"] == pytest.approx(threshold + fusion_margin)


def test_decisive_match_skips_detection_of_additional_hands(enrolled_recognizer, photo_path, monkeypatch):
    monkeypatch.setattr("tfedge.palms.acquisition.acquirer.MAX_HANDS", None)
    assert enrolled_recognizer.identify(photo_path(0, 2)).name == "staff 0"


@pytest.mark.parametrize(
    ("scenes", "expected"),
    [
        ([(8, 0, 6)], ["staff 0"]),
        ([(0, 8, 35)], ["staff 0"]),
        ([(0, 8, 1), (8, 0, 1)] * 4 + [(8, 0, 8)], ["staff 0"]),
        ([(8, None, 32), (8, 0, 20)], [None, "staff 0"]),
        ([(0, 8, 4), (None, 8, 16), (0, 8, 20)], ["staff 0", "staff 0"]),
        ([(0, 2, 6)], ["staff 0", "staff 2"]),
    ],
    ids=["together", "held", "swapping", "impostor first", "leaves and returns", "both enrolled"],
)
def test_presentations_are_tracked_per_hand(enrolled_recognizer, photo_path, monkeypatch, scenes, expected):
    cache_hand_samples(enrolled_recognizer, monkeypatch)
    frames = []
    for *subjects, frame_count in scenes:
        image = join_images(*(BACKGROUND if subject is None else photo_path(subject, 2) for subject in subjects))
        frames += [Frame(image=image)] * frame_count
    events = process_presentations(enrolled_recognizer, frames)
    assert sorted((event["name"] for event in events), key=str) == expected
