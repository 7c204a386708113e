"""The rigid skeleton's fit: bone lengths, joint limits and confidence weighting."""

import numpy as np
import pytest

from benchmarks.accuracy.hand_skeleton import compare_with_angles, measure_bone_variation
from rigid_hands import FLAT_DEG, LENGTHS_MM, build_joints, sample_angles_deg
from tfedge import Hand, HandTracker, read_depth
from tfedge.hands.hand import HANDEDNESS_SIGNS
from tfedge.hands.rigid.fit import EMPTY_FIT, update_fit
from tfedge.hands.sample_data import SAMPLE_CAMERA, SAMPLE_FRAME

CONFIDENT = np.ones(21, np.float32)


def fit_frames(frames, elapsed_s=1 / 30, confidence=CONFIDENT, fit=EMPTY_FIT):
    return [fit := update_fit(fit, joints, confidence, 1.0, elapsed_s) for joints in frames]


def compute_lengths_mm(joints):
    return np.linalg.norm(np.diff(joints[1:].reshape(5, 4, 3), axis=1), axis=2)


def to_hand(joints, side="right"):
    return Hand(side, 1.0, joints, None, joints[9])


@pytest.mark.parametrize("side", ["right", "left"])
def test_fit_reproduces_valid_pose(side):
    for seed in range(20):
        joints = build_joints(sample_angles_deg(seed), side, rotation_deg=(17 * seed, 40, -31 * seed))
        fitted = update_fit(EMPTY_FIT, joints, CONFIDENT, HANDEDNESS_SIGNS[side]).joints_mm
        # The fitted bones are 3% shorter, which is up to 2.9 mm at a fingertip.
        assert fitted.dtype == np.float32 and np.linalg.norm(fitted - joints, axis=1).max() < 4


@pytest.mark.parametrize("rate_hz", [5, 30, 90])
def test_bone_lengths_average_first_second_and_then_stay_constant(rate_hz):
    rng = np.random.default_rng(0)
    frames = [build_joints(sample_angles_deg(i)) + rng.normal(0, 1.5, (21, 3)) for i in range(2 * rate_hz)]
    fits = fit_frames(np.float32(frames), 1 / rate_hz)
    distances_mm = [np.linalg.norm(fit.joints_mm[[0, 1, 5, 9, 13]] - fit.joints_mm[17], axis=1) for fit in fits]
    lengths_mm = [compute_lengths_mm(fit.joints_mm) for fit in fits]
    assert np.ptp(lengths_mm[rate_hz:], axis=0).max() < 0.001 and np.ptp(distances_mm[rate_hz:], axis=0).max() < 0.001
    # One frame's lengths have a standard deviation of 2.1 mm.
    assert np.std(lengths_mm[-1] - 0.97 * LENGTHS_MM) < 1.5 * 2.1 / np.sqrt(rate_hz)


def test_low_confidence_frames_barely_affect_bone_lengths():
    uncertain = fit_frames([build_joints(FLAT_DEG, scale=1.15)] * 10, confidence=0.3 * CONFIDENT)
    confident = fit_frames([build_joints(FLAT_DEG)] * 10, fit=uncertain[-1])
    np.testing.assert_allclose(compute_lengths_mm(confident[-1].joints_mm), 0.97 * LENGTHS_MM, rtol=0.005)


@pytest.mark.parametrize(("scale", "expected_scale"), [(1.15, 1), (1.4, 1.4), (0.65, 0.65)])
def test_calibration_restarts_only_after_gross_size_error(scale, expected_scale):
    fits = fit_frames([build_joints(FLAT_DEG)] * 30 + [build_joints(FLAT_DEG, scale=scale)] * 150)
    np.testing.assert_allclose(compute_lengths_mm(fits[-1].joints_mm), 0.97 * expected_scale * LENGTHS_MM, rtol=0.001)


def test_arbitrary_joints_give_pose_within_limits():
    rng = np.random.default_rng(0)
    for seed in range(50):
        joints = build_joints(sample_angles_deg(seed)) + rng.normal(0, 15, (21, 3)).astype(np.float32)
        is_beyond, distance_mm = compare_with_angles(to_hand(update_fit(EMPTY_FIT, joints, CONFIDENT, 1.0).joints_mm))
        assert not is_beyond and distance_mm < 0.05


def test_hyperextended_joint_is_clipped():
    angles_deg = FLAT_DEG.copy()
    angles_deg[1, 2] = -40
    joints = build_joints(angles_deg)
    proximal, middle = np.diff(update_fit(EMPTY_FIT, joints, CONFIDENT, 1.0).joints_mm[5:8], axis=0)
    assert compare_with_angles(to_hand(joints))[0]
    assert np.degrees(np.arctan2(np.cross(proximal, middle)[0], proximal @ middle)) == pytest.approx(5, abs=0.01)


@pytest.mark.parametrize(("confidence", "expected_deg"), [(1, 60), (0, 8)])
def test_joints_follow_network_according_to_confidence(confidence, expected_deg):
    angles_deg, confidences = FLAT_DEG.copy(), CONFIDENT.copy()
    angles_deg[1, 1], confidences[6:9] = 60, confidence
    fit = update_fit(EMPTY_FIT, build_joints(FLAT_DEG), CONFIDENT, 1.0)
    hand = to_hand(update_fit(fit, build_joints(angles_deg, wrist_mm=(90, 0, 500)), confidences, 1.0).joints_mm)
    # At a confidence of 0, one frame covers 1/7 of the chord of 60 degrees, which subtends 7.6.
    assert hand.joint_angles_deg["index_mcp_flexion"] == pytest.approx(expected_deg, abs=1)
    assert hand.joints[0, 0] == pytest.approx(90, abs=1)


@pytest.mark.parametrize("joints", [np.zeros((21, 3)), np.outer(range(21), (1, 2, 3))], ids=["point", "line"])
def test_degenerate_joints_give_finite_fit(joints):
    fits = fit_frames([np.float32(joints)] * 2 + [build_joints(FLAT_DEG)], confidence=0 * CONFIDENT)
    assert all(np.isfinite(array).all() for fit in fits for array in fit)


def test_keras_ops_give_same_fit_as_numpy():
    import keras

    frames, fit = [build_joints(sample_angles_deg(seed)) for seed in range(3)], EMPTY_FIT
    for joints in frames:
        fit = update_fit(fit, joints, 0.8 * CONFIDENT, 1.0, xp=keras.ops)
    expected = fit_frames(frames, confidence=0.8 * CONFIDENT)[-1].joints_mm
    np.testing.assert_allclose(keras.ops.convert_to_numpy(fit.joints_mm), expected, atol=0.01)


def test_tracker_keeps_bone_lengths_when_hand_is_lost_and_found():
    depth, tracker = read_depth(SAMPLE_FRAME), HandTracker(SAMPLE_CAMERA)
    frames = [depth, depth, depth * 0 + 900, np.roll(depth, 20, axis=1) * 1.1]
    hands = [tracker(frame, time_s=0.6 * index) for index, frame in enumerate(frames)]
    assert [[hand.id for hand in frame] for frame in hands] == [[0], [0], [], [0]]
    assert measure_bone_variation([hands[0], *[[]] * 30, *hands[1:]])[0] < 1e-4
    (raw,) = HandTracker(SAMPLE_CAMERA, smooth=False)(frames[-1])
    assert compute_lengths_mm(raw.joints).sum() > 1.05 * compute_lengths_mm(hands[-1][0].joints).sum()
