"""Presentation attack detection on prints and cut-outs, with depth. All attacks are simulated."""

from dataclasses import replace

import numpy as np
import pytest

from benchmarks.common.print_attacks import present_simulated_subjects
from benchmarks.common.recording_writers import write_realsense
from error_helpers import expect_code
from helpers import parse_json_lines, run_command
from tfedge import Camera, HandTracker, InputError, PalmRecognizer, read_depth
from tfedge.access_control.presentation import process_presentations
from tfedge.palms.acquisition.landmarks import HandDetection
from tfedge.palms.pad.depth_pad import DepthPad
from tfedge.palms.pad.surface_features import compute_surface_features
from tfpalm.simulation.hand_images import create_subject
from tfpalm.simulation.presentations import CAMERA, generate_rgbd_frames


@pytest.mark.slow
def test_print_attacks_are_rejected_and_bona_fide_hands_accepted(tmp_path):
    """`python -m benchmarks access-control DATA simulated_prints` runs the same on 50 subjects."""
    accepted = present_simulated_subjects(PalmRecognizer("shipped", tmp_path / "g.db"), subject_count=5)
    assert not any(accepted["prints"]) and np.mean(accepted["hands"]) >= 0.95
    # The rejections are due to depth: without it, most of the same attacks match.
    assert np.mean(accepted["prints without depth"]) > 0.8


def test_cut_out_with_separately_bent_fingers_is_rejected():
    rows, columns = np.indices((128, 128))
    finger = (columns - 40) // 12
    is_digit, is_palm = (
        (rows > 8) & (finger >= 0) & (finger < 4) & (columns % 12 > 5),
        (rows > 58) & (abs(columns - 64) < 26),
    )
    depth = 400 + np.maximum(56 - rows, 0) * np.choose(finger % 4, [0.5, -0.4, 0.1, -0.6])
    features = compute_surface_features((depth * (is_digit | is_palm)).astype(np.float32))
    assert features.residual_mm > 1 and not features.is_bona_fide


@pytest.mark.slow
def test_realsense_hands_with_eroded_outlines_are_bona_fide(data_directory):
    camera = Camera(476.007, 476.007, 313.683, 242.755)
    for path in (data_directory / "sr305").iterdir():
        (hand,) = HandTracker(camera)(depth := read_depth(path, 0.125))
        wrist, *joints = hand.pixels @ (1, 1j)
        fingers = np.reshape(joints[4:], (4, 4))
        landmarks = np.array([wrist, *fingers[:, :2] @ (0.7, 0.3), *fingers[:, 3]])
        assert DepthPad()(HandDetection(landmarks, np.ones(5)), hand.side, depth, camera) is None


@pytest.fixture(scope="module")
def frame():
    return generate_rgbd_frames(np.random.default_rng(3), create_subject(0, 77), 1)[0]


def test_decision_reports_depth_checked(enrolled_recognizer, frame):
    with_depth, without_depth = enrolled_recognizer.identify(frame), enrolled_recognizer.identify(frame.image)
    assert with_depth and with_depth.depth_checked and without_depth and not without_depth.depth_checked


@pytest.mark.parametrize(
    ("transform", "message"),
    [
        (lambda depth: depth * 0, "valid_depth_fraction"),
        (lambda depth: depth * 3, "hand_length_mm"),
        (lambda depth: depth * 0.4, "hand_length_mm"),
        (lambda depth: np.full_like(depth, 400), "flat"),
        (lambda depth: depth[::-1], "depth|flat"),
    ],
    ids=["no depth", "too large", "too small", "planar", "flipped"],
)
def test_mismatched_depth_blocks_identification_and_enrollment(enrolled_recognizer, frame, transform, message):
    attack_frame = replace(frame, depth_mm=transform(frame.depth_mm))
    for operation in (enrolled_recognizer.identify, lambda palm: enrolled_recognizer.enroll("eve", palm)):
        with expect_code("presentation_attack") as caught:
            operation(attack_frame)
        assert caught.match(message)
    assert enrolled_recognizer.gallery.log.read_events()[-1]["depth_checked"]


def test_missing_camera_or_unaligned_depth_raises_input_error(enrolled_recognizer, frame):
    with pytest.raises(InputError, match="needs a camera"):
        enrolled_recognizer.identify(replace(frame, camera=None))
    with pytest.raises(InputError, match="align the two"):
        enrolled_recognizer.identify(replace(frame, depth_mm=frame.depth_mm[::2, ::2]))


def test_bona_fide_frames_within_print_attack_are_rejected(enrolled_recognizer, frame):
    attack_frames = generate_rgbd_frames(np.random.default_rng(3), create_subject(0, 77), 6, "flat cut-out")
    (event,) = process_presentations(enrolled_recognizer, [*attack_frames, frame, *attack_frames, frame, frame, frame])
    assert not event["match"] and event["depth_checked"] and event["code"] == "presentation_attack"


@pytest.mark.parametrize("presentation_type", ["hand", "bent cut-out"])
@pytest.mark.slow
def test_pad_runs_on_realsense_recording(enrolled_recognizer, tmp_path, presentation_type):
    frames = generate_rgbd_frames(np.random.default_rng(3), create_subject(0, 77), 6, presentation_type)
    depths, image = [frame.depth_mm.astype(np.uint16) for frame in frames], np.dstack([frames[0].image] * 3)
    recording = write_realsense(tmp_path / "a.db3", depths, CAMERA, 1, image)
    (event,) = parse_json_lines(
        run_command("tfpalm", "identify", "--watch", recording, "--gallery", enrolled_recognizer.gallery.path)
    )
    assert event["depth_checked"] and event["match"] == (presentation_type == "hand")
