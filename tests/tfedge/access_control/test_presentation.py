"""One decision for each presentation, in simulated videos."""

import json
import signal
import subprocess
import time
from functools import cache

import numpy as np
import pytest

from benchmarks.common.recording_writers import write_video
from hand_sample_cache import cache_hand_samples
from helpers import BIN, ENROLLED_SUBJECTS, PRESENTED_SUBJECTS, get_photo_path, parse_json_lines, run_command
from tfedge import Frame, watch
from tfedge.access_control.backoff import FailureBackoff
from tfedge.access_control.presentation import MAX_ATTEMPTS, process_presentations
from tfpalm.simulation.hand_images import create_subject
from tfpalm.simulation.presentations import generate_video_frames

EXPECTED_NAMES = [
    f"staff {subject_index}" if subject_index in ENROLLED_SUBJECTS else None for subject_index in PRESENTED_SUBJECTS
]


@pytest.fixture
def enrolled_recognizer(enrolled_recognizer, monkeypatch):
    return cache_hand_samples(enrolled_recognizer, monkeypatch)


@cache
def render_images(subject_index):
    """Return four images of the subject's hand, and one image without a hand."""
    images = list(
        generate_video_frames(
            np.random.default_rng(1), [create_subject(subject_index, 77)], hold_frames=4, gap_frames=1
        )
    )
    return images[4:8], images[-1]


def get_hand_images(subject_index, frame_count):
    return [render_images(subject_index)[0][abs(i % 6 - 3)] for i in range(frame_count)]


def get_empty_images(frame_count):
    return [render_images(0)[1]] * frame_count


def collect_events(recognizer, images, timestamps_s=None):
    timestamps_s = timestamps_s or [None] * len(images)
    frames = (Frame(image=image, time_s=timestamps_s[i], name=f"#{i}") for i, image in enumerate(images))
    return list(process_presentations(recognizer, frames))


def collect_names(recognizer, images, timestamps_s=None):
    return [event["name"] for event in collect_events(recognizer, images, timestamps_s)]


@pytest.mark.slow
def test_motion_gate_skips_static_frames_without_delaying_decision(enrolled_recognizer, monkeypatch):
    encode, encoded_names = enrolled_recognizer.model.encode_hands, []
    monkeypatch.setattr(
        enrolled_recognizer.model, "encode_hands", lambda frame, **_: encoded_names.append(frame.name) or encode(frame)
    )
    rng = np.random.default_rng(0)
    noisy = [(image + rng.normal(0, 2, image.shape)).clip(0, 255).astype(np.uint8) for image in get_empty_images(60)]
    (event,) = collect_events(enrolled_recognizer, noisy + get_hand_images(0, 3))
    assert event["name"] == "staff 0" and encoded_names[-3:] == ["#60", "#61", "#62"]
    # One frame in eight is checked, and three more after a false detection in the noise.
    assert 7 <= len(encoded_names[:-3]) <= 12


@pytest.mark.slow
def test_video_yields_one_correct_decision_per_presentation(enrolled_recognizer, presentation_video):
    gallery = "--gallery", enrolled_recognizer.gallery.path
    result = run_command("tfpalm", "identify", "--watch", presentation_video, "--allow-2d", *gallery)
    lines = parse_json_lines(result)
    assert result.exit_code == 0 and [line["name"] for line in lines] == EXPECTED_NAMES
    assert all(line["depth_checked"] is False and "error" not in line for line in lines)
    assert [line["code"] for line in lines] == [None if name else "no_match" for name in EXPECTED_NAMES]
    # Each presentation lasts 48 frames.
    assert [int(line["scan"].split("#")[1]) // 48 for line in lines] == list(range(len(PRESENTED_SUBJECTS)))
    logged = parse_json_lines(run_command("tfpalm", "log", *gallery, "--json"))[len(ENROLLED_SUBJECTS) :]
    assert [(event["event"], event["name"], event["code"]) for event in logged] == [
        ("admitted", name, None) if name else ("turned away", None, "no_match") for name in EXPECTED_NAMES
    ]


@pytest.mark.slow
def test_identify_and_verify_accept_video(enrolled_recognizer, tmp_path):
    options = "--gallery", enrolled_recognizer.gallery.path, "--json"
    video_path = write_video(tmp_path / "two.mp4", get_hand_images(2, 6) + get_empty_images(15) + get_hand_images(8, 6))
    result = run_command("tfpalm", "identify", video_path, *options)
    assert result.exit_code == 1 and [line["name"] for line in parse_json_lines(result)] == ["staff 2", None]
    exit_codes = [
        run_command("tfpalm", "verify", name, video_path, *options).exit_code for name in ("staff 2", "staff 0", "x")
    ]
    assert exit_codes == [0, 1, 2]
    empty_result = run_command("tfpalm", "identify", write_video(tmp_path / "none.mp4", get_empty_images(3)), *options)
    assert (
        empty_result.exit_code == 2
        and "none.mp4" in empty_result.stderr
        and parse_json_lines(empty_result)[0]["code"] == "no_hand"
    )
    assert [event["name"] for event in watch(enrolled_recognizer, video_path, allow_2d=True)] == ["staff 2", None]


def test_continuous_presentation_matches_once_despite_brief_dropout(enrolled_recognizer):
    images = get_hand_images(0, 120) + get_empty_images(8) + get_hand_images(0, 20)
    assert collect_names(enrolled_recognizer, images) == ["staff 0"]
    images = get_hand_images(0, 5) + get_empty_images(15) + get_hand_images(0, 5)
    assert collect_names(enrolled_recognizer, images) == ["staff 0"] * 2


@pytest.mark.parametrize("step_s", [2.0, 0.0, -1.0], ids=["slow", "stuck", "backwards"])
def test_irregular_timestamps_do_not_split_presentation(enrolled_recognizer, step_s):
    images = get_hand_images(0, 4) + get_empty_images(1) + get_hand_images(0, 4)
    timestamps_s = [100 + i * step_s / (1 + (i == 4)) for i in range(9)]
    assert collect_names(enrolled_recognizer, images, timestamps_s) == ["staff 0"]


@pytest.mark.slow
def test_subject_change_without_gap_starts_new_presentation(enrolled_recognizer):
    images = get_hand_images(0, 8) + get_hand_images(8, 8) + get_hand_images(2, 8) + get_hand_images(4, 8)
    assert collect_names(enrolled_recognizer, images) == ["staff 0", None, "staff 2", "staff 4"]


@pytest.mark.parametrize("frame_count", [1, 4])
def test_dissimilar_initial_frames_get_no_separate_decision(enrolled_recognizer, frame_count):
    images = get_hand_images(8, frame_count) + get_hand_images(10, 8)
    assert collect_names(enrolled_recognizer, images) == [None]
    images = get_hand_images(8, frame_count) + get_hand_images(0, 8)
    assert collect_names(enrolled_recognizer, images) == ["staff 0"]


def test_long_presentation_has_limited_attempts_at_stricter_threshold(enrolled_recognizer, monkeypatch):
    compare_probe, attempt_counts = enrolled_recognizer.compare_probe, []
    monkeypatch.setattr(
        enrolled_recognizer,
        "compare_probe",
        lambda palm, claim, attempt_count: (
            attempt_counts.append(attempt_count) or compare_probe(palm, claim, attempt_count)
        ),
    )
    (event,) = collect_events(enrolled_recognizer, get_hand_images(8, 150))
    calibration = enrolled_recognizer.model.metadata.get_calibration("photo")
    assert attempt_counts == [MAX_ATTEMPTS] * MAX_ATTEMPTS and not event["match"]
    # Each attempt makes six comparisons with a template, and a fused probe has a margin.
    threshold = calibration.interpolate_threshold(calibration.fmr / len(ENROLLED_SUBJECTS) / MAX_ATTEMPTS / 6)
    assert event["threshold"] == pytest.approx(threshold + calibration.impostor_std / 2)


def test_failure_to_acquire_yields_one_event_with_reason_code(enrolled_recognizer):
    import cv2

    blurred = [cv2.GaussianBlur(image, (0, 0), 5) for image in get_hand_images(0, 8)]
    (event,) = collect_events(enrolled_recognizer, blurred + get_empty_images(15) + blurred[:2])
    assert not event["match"] and event["code"] == "blurred"
    assert enrolled_recognizer.gallery.log.read_events()[-1]["code"] == "blurred"
    assert collect_names(enrolled_recognizer, blurred + get_hand_images(0, 4)) == ["staff 0"]


def test_backoff_after_repeated_failures_delays_genuine_subject(enrolled_recognizer):
    failures = (get_hand_images(8, 3) + get_empty_images(14)) * 5
    *_, throttled_event = collect_events(enrolled_recognizer, failures + get_hand_images(0, 3) + get_empty_images(14))
    *_, delayed_event = collect_events(enrolled_recognizer, failures + get_hand_images(0, 40))
    assert (
        throttled_event["code"] == "throttled" and not throttled_event["match"] and delayed_event["name"] == "staff 0"
    )


def test_backoff_doubles_to_limit_and_resets_on_match_or_timeout():
    backoff, delays_s = FailureBackoff(), []
    for now_s in range(12):
        backoff.record_attempt(False, now_s)
        delays_s.append(backoff.get_delay_s(now_s))
    assert delays_s == [0, 0, 0, 0, 1, 2, 4, 8, 16, 30, 30, 30]
    backoff.record_attempt(False, 400)
    assert backoff.get_delay_s(400) == 0
    for matched in [False] * 6 + [True, False]:
        backoff.record_attempt(matched, 401)
    assert backoff.get_delay_s(401) == 0


def test_damaged_gallery_yields_error_event_and_processing_continues(enrolled_recognizer):
    intact_bytes = enrolled_recognizer.gallery.path.read_bytes()

    def generate_frames():
        for content in (intact_bytes[:5000], intact_bytes):
            enrolled_recognizer.gallery.path.write_bytes(content)
            yield from (Frame(image=image) for image in get_hand_images(0, 4) + get_empty_images(15))

    damaged, repaired = process_presentations(enrolled_recognizer, generate_frames())
    assert "staff.db" in damaged["error"] and damaged["code"] == "gallery_unavailable"
    assert repaired["name"] == "staff 0"


@pytest.mark.slow
def test_killed_watch_process_loses_no_enrollment(enrolled_recognizer, presentation_video, palm_photo_directory):
    rng, gallery = np.random.default_rng(0), ("--gallery", enrolled_recognizer.gallery.path)
    expected_names = set(enrolled_recognizer.list_names())
    for subject_index in (1, 3):
        arguments = BIN / "tfpalm", "identify", "--watch", presentation_video, "--allow-2d", *gallery
        with subprocess.Popen(arguments, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as process:
            assert json.loads(process.stdout.readline())["name"] == "staff 0"
            enrolled_recognizer.enroll(f"new {subject_index}", get_photo_path(palm_photo_directory, subject_index, 0))
            time.sleep(rng.uniform(0, 0.3))
            process.send_signal(signal.SIGKILL)
        expected_names.add(f"new {subject_index}")
        listed = parse_json_lines(run_command("tfpalm", "list", *gallery, "--json"))
        assert {line["name"] for line in listed} == expected_names
        assert (
            enrolled_recognizer.identify(get_photo_path(palm_photo_directory, subject_index, 1)).name
            == f"new {subject_index}"
        )
    events = enrolled_recognizer.gallery.log.read_events()
    assert sum(event["event"] == "enrolled" for event in events) == len(expected_names)
