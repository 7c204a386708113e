"""Enrollment from a camera, with a simulated video as the source."""

import numpy as np
import pytest

from benchmarks.common.recording_writers import write_video
from error_helpers import expect_code, join_images
from helpers import get_photo_path, parse_json_lines, run_command
from tfedge import Frame, Gallery, get_prompt
from tfedge.palms.enrollment import guided_capture
from tfpalm.simulation.hand_images import create_subject
from tfpalm.simulation.presentations import generate_video_frames


def render_images(*subject_indices, hold_frames=12):
    subjects = [create_subject(index, 77) for index in subject_indices]
    return list(generate_video_frames(np.random.default_rng(2), subjects, hold_frames, gap_frames=6))


def enroll_from_video(tmp_path, images):
    video = write_video(tmp_path / "ada.mp4", images)
    return run_command("tfpalm", "enroll", "ada", video, "--gallery", tmp_path / "g.db", "--json")


@pytest.mark.slow
def test_capture_logs_prompts_and_completion(tmp_path, palm_photo_directory):
    import cv2

    images = render_images(8)
    static_image = images[8]
    distant_image = cv2.copyMakeBorder(
        cv2.resize(static_image, (224, 168), interpolation=cv2.INTER_AREA), 156, 156, 208, 208, cv2.BORDER_REPLICATE
    )
    shifted_images = [np.roll(static_image, 8 * step, axis=1) for step in range(1, 9) for _ in range(3)]
    result = enroll_from_video(
        tmp_path,
        [distant_image] * 6 + [cv2.GaussianBlur(static_image, (0, 0), 4)] * 6 + [static_image] * 12 + shifted_images,
    )
    output_lines = result.stderr.splitlines()
    too_far, blurred, no_movement = map(get_prompt, ("too_far", "blurred", "no_movement"))
    expected = ["Show an open palm", too_far, blurred, "1 of 5", no_movement, "2 of 5"]
    assert all(text.lower() in line.lower() for text, line in zip(expected, output_lines, strict=False)), output_lines
    assert output_lines[-1] == "Done: ada is enrolled" and parse_json_lines(result) == [{"name": "ada", "scans": 5}]
    assert Gallery(tmp_path / "g.db").listing()[0].palms == ["right"]
    probe_path = get_photo_path(palm_photo_directory, 8, 0)
    assert run_command("tfpalm", "verify", "ada", probe_path, "--gallery", tmp_path / "g.db").exit_code == 0


@pytest.mark.slow
def test_two_palms_or_no_palm_enroll_no_subject(tmp_path):
    images = render_images(0, 2, hold_frames=4)
    for video_images, code in ((images, "multiple_hands"), (images[-5:], "no_hand")):
        result = enroll_from_video(tmp_path, video_images)
        assert result.exit_code == 2 and "ada.mp4: " in result.stderr and parse_json_lines(result)[0]["code"] == code
    assert not (tmp_path / "g.db").exists()


@pytest.mark.slow
def test_live_capture_times_out(enrolled_recognizer):
    static_image = render_images(8)[8]
    frames = (Frame(image=static_image, time_s=5.0 * index) for index in range(1000))
    with expect_code("no_movement"):
        guided_capture.capture_enrollment_samples(
            enrolled_recognizer.model, enrolled_recognizer.is_same_palm, frames, is_live=True
        )


def test_live_capture_searches_for_a_second_hand_at_intervals(enrolled_recognizer, palm_photo_directory):
    first, second = (get_photo_path(palm_photo_directory, subject, 0) for subject in (8, 10))
    alone, together = (join_images(first, other) for other in (np.full((480, 640), 120, np.uint8), second))
    frames = iter([Frame(image=together if index else alone, time_s=0.2 * index) for index in range(5)])
    with expect_code("multiple_hands"):
        guided_capture.capture_enrollment_samples(
            enrolled_recognizer.model, enrolled_recognizer.is_same_palm, frames, is_live=True
        )
    # The frame at 0.6 s is the first that is searched again.
    assert len(list(frames)) == 1


def test_duplicate_name_and_invalid_date_are_rejected_before_camera_opens(enrolled_recognizer):
    for arguments, message in (
        (["staff 0"], "[already_enrolled]"),
        (["ada", "--until", "31/12/2030"], "until: expected"),
    ):
        result = run_command(
            "tfpalm", "enroll", arguments[0], "webcam:99", *arguments[1:], "--gallery", enrolled_recognizer.gallery.path
        )
        assert result.exit_code == 2 and message in result.stderr
