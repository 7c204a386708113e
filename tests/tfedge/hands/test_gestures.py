"""Fingers, gestures and measurements, on hands posed by their angles."""

import numpy as np
import pytest

from hand_poses import (
    EXTENDED,
    FIST,
    FLEXED,
    OPEN,
    PINCH,
    PINCHING,
    THUMB_EXTENDED,
    THUMB_FLEXED,
    THUMB_PINCHING,
    build_joints,
    classify_pose,
)
from tfedge import Hand, Skeleton
from tfedge.hands.gestures.builtin import find_extended_digits, measure_shape
from tfedge.hands.kinematics import compute_hand_scale
from tfedge.hands.pose_estimator import Pose, ScaleEstimate
from tfedge.hands.roi import HandRoi
from tfedge.hands.thresholds import VOTING_THRESHOLDS
from tfedge.hands.tracking.track import Track
from tfedge.hands.tracking.track_state import PoseEstimate, TrackConfig, TrackState

HALF_FLEXED, AROUND_OBJECT = (0, 30, 35, 20), (0, 45, 55, 30)


@pytest.mark.parametrize("size", [0.6, 1, 1.4])
@pytest.mark.parametrize("mirror", [1, -1])
@pytest.mark.parametrize(
    ("digits", "fingers", "gesture"),
    [
        ((THUMB_EXTENDED, EXTENDED, EXTENDED, EXTENDED, EXTENDED), "thumb index middle ring pinky", "open_palm"),
        ((THUMB_FLEXED, FLEXED, FLEXED, FLEXED, FLEXED), "", "fist"),
        ((THUMB_FLEXED, EXTENDED, FLEXED, FLEXED, FLEXED), "index", "point"),
        ((THUMB_FLEXED, EXTENDED, EXTENDED, FLEXED, FLEXED), "index middle", "victory"),
        ((THUMB_EXTENDED, FLEXED, FLEXED, FLEXED, FLEXED), "thumb", "thumb_up"),
        ((THUMB_PINCHING, PINCHING, EXTENDED, EXTENDED, EXTENDED), "middle ring pinky", "pinch"),
        ((THUMB_FLEXED, EXTENDED, FLEXED, FLEXED, EXTENDED), "index pinky", "none"),
        ((THUMB_PINCHING, PINCHING, FLEXED, FLEXED, FLEXED), "", "pinch"),
        ((THUMB_PINCHING, *[AROUND_OBJECT] * 4), "", "fist"),
        ((THUMB_EXTENDED, *[HALF_FLEXED] * 4), "thumb", "none"),
        ((THUMB_EXTENDED, EXTENDED, EXTENDED, EXTENDED, (-55, 0, 0, 0)), "thumb index middle ring pinky", "open_palm"),
    ],
)
def test_gestures_are_invariant_to_scale_and_handedness(digits, fingers, gesture, size, mirror):
    joints = build_joints(*digits) * size * (mirror, 1, 1)
    assert classify_pose(joints, compute_hand_scale(joints)) == (tuple(fingers.split()), gesture)


def test_downward_thumb_is_not_thumb_up():
    joints = build_joints(THUMB_EXTENDED, FLEXED, FLEXED, FLEXED, FLEXED) * (-1, -1, 1)
    assert classify_pose(joints) == (("thumb",), "none")


def test_pinch_hysteresis_suppresses_repeat_events():
    joints, gesture, gestures = PINCH.copy(), "none", []
    for gap_mm in (60, 35, 28, 33, 27, 40, 29, 50, 35):
        joints[4] = joints[8] + (gap_mm, 0, 0)
        _, gesture = classify_pose(joints, previous=gesture)
        gestures.append(gesture == "pinch")
    assert gestures == [False, False, True, True, True, True, True, False, False]


def test_finger_hysteresis_keeps_state_near_threshold():
    # Flexed at the MCP joint alone, a finger's extension is the cosine of that angle, which is 0.6 at 53 degrees.
    digits, is_extended = None, []
    for flexion_deg in (0, 55, 51, 55, 70, 51, 55, 40):
        joints = build_joints(THUMB_FLEXED, FLEXED, (0, flexion_deg, 0, 0), FLEXED, FLEXED)
        digits = find_extended_digits(measure_shape(joints.tolist(), 1), digits)
        is_extended.append("middle" in digits)
    assert is_extended == [True, True, True, True, False, False, False, True]


@pytest.mark.parametrize(("side", "mirror"), [("right", 1), ("left", -1)])
def test_angles_normal_and_pinch_match_known_pose(side, mirror):
    joints = build_joints(THUMB_EXTENDED, (0, 30, 45, 20), EXTENDED, EXTENDED, EXTENDED) * (mirror, 1, 1)
    joints[4] = joints[8] + (3, 4, 12)
    order = Skeleton.from_spec("mediapipe").find_common_joints(Skeleton.from_spec("msra"))[0]
    hand = Hand(side, 1.0, joints[order], None, joints[9], skeleton=Skeleton.from_spec("msra"))
    np.testing.assert_allclose(hand.angles_deg[1:3, 1:], [[45, 20], [0, 0]], atol=0.01)
    np.testing.assert_allclose(hand.normal, (0, 0, -1), atol=0.06)
    assert hand.pinch_mm == pytest.approx(13)


def test_partial_skeleton_has_no_derived_measurements():
    hand = Hand("right", 1.0, np.ones((16, 3)), None, np.ones(3), skeleton=Skeleton.from_spec("icvl"))
    assert [hand.to_json()[key] for key in ("pinch_mm", "normal", "angles_deg", "gesture")] == [None] * 3 + ["none"]


def run_track(*steps):
    """Yield a track's hand after each step of (digit angles, score, confidence)."""

    def build_pose(digits, score, confidence):
        joints = build_joints(*digits)
        return Pose(
            HandRoi.from_joints(joints),
            HandRoi.from_joints(joints),
            joints,
            ScaleEstimate(),
            score,
            1.0,
            1.0,
            np.full(21, confidence),
        )

    config = TrackConfig(Skeleton.from_spec("mediapipe"), VOTING_THRESHOLDS)
    track = Track(0, TrackState.from_estimate(PoseEstimate(build_pose(*steps[0]), 1.0), config), config)
    for step in steps:
        track.update_state(PoseEstimate(build_pose(*step), 1.0), 1 / 30)
        yield track.to_hand(None)


@pytest.mark.parametrize(("joints", "pinch", "grab"), [(OPEN, 0, 0), (PINCH, 1, 0.1), (FIST, 0, 1)])
def test_strengths_separate_pinch_from_fist(joints, pinch, grab):
    shape = measure_shape(joints.tolist(), 1)
    assert (shape.pinch_strength, shape.grab_strength) == pytest.approx((pinch, grab), abs=0.1)


def test_low_joint_confidence_caps_hand_score():
    digits = (THUMB_EXTENDED, *[EXTENDED] * 4)
    assert [hand.score for hand in run_track((digits, 0.95, 1.0), (digits, 0.95, 0.25))] == [0.95, 0.5]
