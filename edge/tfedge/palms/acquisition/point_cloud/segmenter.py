"""Segmentation of an open palm from a depth frame."""

from functools import cache

import numpy as np

from tfedge.errors import AcquisitionError, NoHandError, Reason
from tfedge.hands.hand import Hand
from tfedge.hands.model import HandModel
from tfedge.hands.skeleton import MCP_JOINTS, MIDDLE_MCP, WRIST
from tfedge.hands.tracking.tracker import HandTracker
from tfedge.io.camera import Camera
from tfedge.palms.acquisition.hand_posture import is_hand_open
from tfedge.palms.acquisition.reader import Capture
from tfedge.shipped import SHIPPED

_MAX_TILT_DEG = 45
_HAND_RADIUS_MM = 190


def segment_capture(capture: Capture) -> Capture:
    """Return the points of the hand if `capture` is a depth frame, and otherwise `capture` itself.

    Raises:
        AcquisitionError: Unless the depth frame has exactly one open palm that faces the camera.
    """
    if not capture.is_depth_frame:
        return capture
    assert capture.camera is not None
    return Capture("scan", _segment_hand(capture.values, capture.camera))


def _segment_hand(depth_mm: np.ndarray, camera: Camera) -> np.ndarray:
    """Return the (N, 3) points of the one open hand that the shipped hand model detects in `depth_mm`.

    A frame that contains only a hand is used whole, unless the model finds the hand closed or facing away.
    """
    hands = HandTracker(camera, _load_hand_model(), smooth=False)(depth_mm)
    open_hands = [hand for hand in hands if is_hand_open(hand) and _is_facing_camera(hand)]
    if len(open_hands) > 1:
        raise AcquisitionError(f"expected one palm in the frame, got {len(open_hands)}", Reason.MULTIPLE_HANDS)
    if hands and not open_hands:
        raise AcquisitionError("the palm is not open and facing the camera", Reason.HAND_CLOSED)
    points = camera.to_point_cloud(depth_mm).astype(np.float32)
    if not len(points):
        raise NoHandError("the frame has no depth")
    if np.mean(np.linalg.norm(points[::8] - np.median(points[::8], axis=0), axis=1) < _HAND_RADIUS_MM) > 0.98:
        return points
    if not open_hands:
        raise NoHandError("no hand was found in the frame")
    joints = open_hands[0].joints
    anchor_radius_mm = 0.7 * np.linalg.norm(joints[MIDDLE_MCP] - joints[WRIST])
    points = points[np.linalg.norm(points - joints[MIDDLE_MCP], axis=1) < _HAND_RADIUS_MM]
    # The midpoints between the wrist and the MCP joints cover the palm, which has no joints.
    anchors = np.concatenate([joints, (joints[WRIST] + joints[MCP_JOINTS]) / 2])
    return points[np.linalg.norm(points[:, None] - anchors, axis=2).min(axis=1) < anchor_radius_mm]


def _is_facing_camera(hand: Hand) -> bool:
    assert hand.normal is not None
    tilt_cosine = -hand.normal @ hand.center / np.linalg.norm(hand.center)
    return bool(tilt_cosine > np.cos(np.radians(_MAX_TILT_DEG)))


@cache
def _load_hand_model() -> HandModel:
    return HandModel.open(SHIPPED)
