"""Jitter, lag and track ids with the bundled model."""

from functools import partial

import numpy as np
import pytest

from benchmarks.accuracy.hand_jitter import measure_static_jitter_mm
from benchmarks.common.hand_datasets import load_cvar
from helpers import SAMPLE_CAMERA_TEXT, parse_json_lines, run_command
from tfedge import Camera, HandTracker, InputError, read_depth
from tfedge.hands.model import HandModel
from tfedge.hands.rigid.fit import EMPTY_FIT, update_fit
from tfedge.hands.sample_data import SAMPLE_CAMERA, SAMPLE_FRAME
from tfedge.hands.tracking.one_euro_filter import OneEuroFilter

DEPTH = read_depth(SAMPLE_FRAME)
HAND = np.where(DEPTH < 800, DEPTH, 0)


def generate_noisy_frames(count):
    rng = np.random.default_rng(0)
    return [np.where(DEPTH > 0, DEPTH + rng.normal(0, 3, DEPTH.shape), 0) for _ in range(count)]


def compute_displacements_mm(tracker, frames, interval_s=None):
    joints = [tracker(frame, time_s=interval_s and i * interval_s)[0].joints for i, frame in enumerate(frames)]
    return np.linalg.norm(np.diff(joints, axis=0), axis=2)


def compose_two_hands(left_shift, right_shift):
    left, right = np.roll(HAND[:, ::-1], left_shift, axis=1), np.roll(HAND, right_shift, axis=1)
    return np.where(left > 0, left, right)


@pytest.mark.parametrize("smooth", [True, False])
def test_static_frame_has_no_jitter(smooth):
    assert compute_displacements_mm(HandTracker(SAMPLE_CAMERA, smooth=smooth), [DEPTH] * 20).max() < 0.01


def test_smoothing_increases_with_frame_rate():
    raw = compute_displacements_mm(HandTracker(SAMPLE_CAMERA, smooth=False), generate_noisy_frames(25)).mean()
    slow, default, fast = (
        compute_displacements_mm(HandTracker(SAMPLE_CAMERA), generate_noisy_frames(25), s).mean()
        for s in (0.5, None, 1 / 120)
    )
    assert fast < default < raw / 3 and default < slow < raw


def test_filter_step_response_matches_cutoff():
    # At a cutoff of 1 / (2 pi) Hz the time constant is 1 s, so a step after 1 s is halved.
    joints = OneEuroFilter(*np.zeros((2, 1, 3))).add_sample(np.array([[8.0, 0, -2]]), 1, 1 / (2 * np.pi), 0)
    np.testing.assert_allclose(joints.joints_mm, [[4, 0, -1]])


@pytest.mark.parametrize("pixels_per_frame", [12, 40])
def test_swipe_lag_is_under_one_frame(pixels_per_frame):
    frames = [np.roll(HAND, pixels_per_frame * i - 200, axis=1) for i in range(10)]
    smooth, raw = HandTracker(SAMPLE_CAMERA), HandTracker(SAMPLE_CAMERA, smooth=False)
    lags = [(raw(frame)[0].pixels - smooth(frame)[0].pixels)[:, 0].mean() for frame in frames]
    assert max(lags) < pixels_per_frame


@pytest.mark.parametrize(("shift", "time_s"), [(50, 0.03), (8, 5.0), (8, -1.0)], ids=["a jump", "a pause", "rewound"])
def test_discontinuity_resets_filter(shift, time_s):
    tracker, raw_tracker = HandTracker(SAMPLE_CAMERA), HandTracker(SAMPLE_CAMERA, smooth=False)
    frames = [(DEPTH, 0.0), (np.roll(DEPTH, shift, axis=1), time_s)]
    _, smoothed = (tracker(frame, time_s=frame_time_s)[0] for frame, frame_time_s in frames)
    first, second = (raw_tracker(frame, time_s=frame_time_s)[0] for frame, frame_time_s in frames)
    # A jump continues the track, and so its fit.
    fit = update_fit(EMPTY_FIT, first.joints, first.confidence, 1.0) if time_s == 0.03 else EMPTY_FIT
    expected = update_fit(fit, second.joints, second.confidence, 1.0, 0.03).joints_mm
    np.testing.assert_allclose(smoothed.joints, expected, atol=1e-3)


def test_nan_timestamp_is_rejected():
    with pytest.raises(InputError, match="time_s"):
        HandTracker(SAMPLE_CAMERA)(DEPTH, time_s=float("nan"))


def test_mutating_result_does_not_affect_tracker():
    tracker = HandTracker(SAMPLE_CAMERA)
    (hand,) = tracker(DEPTH)
    expected = hand.joints.copy()
    hand.joints[:] = 0
    np.testing.assert_allclose(tracker(DEPTH)[0].joints, expected, atol=0.01)


def test_track_ids_persist_and_new_hand_gets_new_id():
    tracker = HandTracker(SAMPLE_CAMERA)

    def get_ids_and_sides(frame):
        return [(hand.id, hand.side) for hand in tracker(frame)]

    assert get_ids_and_sides(np.roll(HAND, 150, axis=1)) == [(0, "right")]
    both = [get_ids_and_sides(compose_two_hands(-170 + 3 * i, 150 - 2 * i)) for i in range(20)]
    assert both[10:] == [[(0, "right"), (1, "left")]] * 10

    left_alone = np.roll(HAND[:, ::-1], -110, axis=1)
    assert [get_ids_and_sides(left_alone) for _ in range(3)] == [[(1, "left")]] * 3
    assert [get_ids_and_sides(compose_two_hands(-110, 110)) for _ in range(11)][-1] == [(0, "right"), (1, "left")]
    assert [get_ids_and_sides(left_alone) for _ in range(30)][-1] == [(1, "left")]
    assert [get_ids_and_sides(compose_two_hands(-110, 110)) for _ in range(11)][-1] == [(1, "left"), (2, "right")]


@pytest.mark.parametrize("quarters", [1, 2, 3])
def test_joints_are_equivariant_to_camera_rotation(quarters):
    (upright,), frame, camera = HandTracker(SAMPLE_CAMERA)(DEPTH), DEPTH, SAMPLE_CAMERA
    expected = upright.joints
    for _ in range(quarters):
        camera = Camera(camera.fy, camera.fx, camera.cy, frame.shape[1] - 1 - camera.cx)
        frame, expected = np.rot90(frame), expected[:, [1, 0, 2]] * (1, -1, 1)
    (hand,) = HandTracker(camera)(frame)
    assert (hand.side, hand.gesture) == ("right", "open_palm")
    assert np.linalg.norm(hand.joints - expected, axis=1).mean() < 4


def test_predict_command_outputs_derived_fields_and_raw_joints(tmp_path):
    frames = generate_noisy_frames(4)
    for i, frame in enumerate(frames):
        np.save(tmp_path / f"{i}.npy", frame)
    for option, smooth in (("--smooth", True), ("--no-smooth", False)):
        rows = parse_json_lines(
            run_command("tfhand", "predict", tmp_path, "--camera", SAMPLE_CAMERA_TEXT, "--json", option)
        )
        (hand,), tracker = rows[-1]["hands"], HandTracker(SAMPLE_CAMERA, smooth=smooth)
        expected = [tracker(frame.astype(np.float32)) for frame in frames][-1][0]
        np.testing.assert_allclose(hand["joints"], expected.joints, atol=0.01)
    assert (hand["id"], hand["gesture"], len(hand["fingers"])) == (0, "open_palm", 5)
    assert 60 < hand["pinch_mm"] < 130 and hand["normal"][2] < -0.9
    assert min(hand["confidence"]) > 0.8 and np.max(hand["angles_deg"]) < 30


@pytest.mark.slow
def test_static_frames_of_low_scoring_hands_have_no_jitter(data_directory):
    clips = load_cvar(data_directory, ["P1"])
    assert measure_static_jitter_mm(partial(HandTracker, model=HandModel.open("shipped")), clips) < 0.01


def test_bundled_smooth_signature_equals_its_python_source():
    model = HandModel.open("shipped")
    in_file, in_python = (HandTracker(SAMPLE_CAMERA, m) for m in (model, HandModel(model.run, model.metadata)))
    assert "smooth" in model.pipelines
    for frame in (np.roll(HAND, shift, axis=1) for shift in (*range(0, 80, 2), 150, 152)):
        np.testing.assert_allclose(in_file(frame)[0].joints, in_python(frame)[0].joints, atol=0.02)
