"""Detection of print and screen attacks in frames with depth. It is not a liveness test."""

from functools import cached_property

import numpy as np

from tfedge.errors import InputError, PresentationAttackError
from tfedge.hands.hand import Hand
from tfedge.hands.model import HandModel
from tfedge.hands.roi import sample_depth_nearest
from tfedge.hands.skeleton import MIDDLE_MCP, WRIST
from tfedge.hands.tracking.tracker import HandTracker
from tfedge.io.camera import Camera
from tfedge.palms.acquisition import landmarks
from tfedge.palms.acquisition.hand_posture import is_hand_open
from tfedge.palms.acquisition.landmarks import HandDetection
from tfedge.palms.filters import build_centered_grid
from tfedge.palms.pad.surface_features import PALM_MASK, ROI_PIXELS, compute_surface_features
from tfedge.shipped import SHIPPED

# The apparent length from the wrist to the fingertips: from a small, tilted hand to a very large one.
_HAND_LENGTH_RANGE_MM = (95, 250)
_MIN_VALID_DEPTH_FRACTION = 0.5
_MIN_PRESENCE = 0.5
# One finger may be misclassified, as when the frame's border cuts it off.
_MIN_EXTENDED_FINGERS = 3
# The distance between the hand in the depth and the hand in the image, as a fraction of its length.
_MAX_RELATIVE_OFFSET = 0.25
# The middle MCP joint is at this fraction from the wrist to the finger bases, and this deep under the skin.
_MCP_POSITION_FRACTION, _MCP_DEPTH_MM = 0.85, 12
_MIDDLE_TIP = MIDDLE_MCP + 3


class DepthPad:
    """Checks that the depth has a three-dimensional, open hand of a plausible size at the image's hand."""

    def __call__(self, detection: HandDetection, handedness: str, depth_mm: np.ndarray, camera: Camera) -> None:
        """Check one frame.

        Args:
            detection: The hand in the image.
            handedness: "right", "left", or "" if unknown.
            depth_mm: The depth, aligned to the image.
            camera: The intrinsics of both.

        Raises:
            PresentationAttackError: If any check fails.
        """
        grid = build_centered_grid(ROI_PIXELS).T / (ROI_PIXELS / 2)
        positions = detection.roi.to_image_coordinates(grid).reshape(ROI_PIXELS, ROI_PIXELS)
        roi_depth_mm = sample_depth_nearest(depth_mm, positions.imag + 0.5, positions.real + 0.5)
        palm_mm = roi_depth_mm[PALM_MASK & (roi_depth_mm > 0)]
        if len(palm_mm) < _MIN_VALID_DEPTH_FRACTION * PALM_MASK.sum():
            raise PresentationAttackError(
                f"the palm has no depth, as on a screen or when it is too near: valid_depth_fraction="
                f"{len(palm_mm) / PALM_MASK.sum():.2f} is below the minimum of {_MIN_VALID_DEPTH_FRACTION}"
            )
        distance_mm = float(np.median(palm_mm))
        length_mm = detection.length * distance_mm / camera.fx
        if not _HAND_LENGTH_RANGE_MM[0] < length_mm < _HAND_LENGTH_RANGE_MM[1]:
            raise PresentationAttackError(f"hand_length_mm={length_mm:.0f} is outside {list(_HAND_LENGTH_RANGE_MM)}")
        if not compute_surface_features(roi_depth_mm).is_bona_fide:
            raise PresentationAttackError("the hand's depth is as flat as a print or a screen")
        hands = self._estimate_poses(detection, handedness, depth_mm, camera, distance_mm)
        if not any(is_hand_open(hand, _MIN_EXTENDED_FINGERS) and _is_aligned(hand, detection) for hand in hands):
            raise PresentationAttackError("the depth has no open hand at the position of the image's")

    def _estimate_poses(
        self, detection: HandDetection, handedness: str, depth_mm: np.ndarray, camera: Camera, distance_mm: float
    ) -> list[Hand]:
        """Run the pose model on `depth_mm`, starting from the middle MCP joint that `detection` implies."""
        wrist = detection.landmarks[landmarks.WRIST]
        middle_mcp = wrist + _MCP_POSITION_FRACTION * (detection.landmarks[landmarks.FINGER_BASES].mean() - wrist)
        tracker = HandTracker(
            camera, self._hand_model, hand=handedness or "auto", smooth=False, min_given_presence=_MIN_PRESENCE
        )
        try:
            return tracker(depth_mm, (middle_mcp.real, middle_mcp.imag, distance_mm + _MCP_DEPTH_MM))
        except InputError as error:
            raise PresentationAttackError(str(error)) from error

    @cached_property
    def _hand_model(self) -> HandModel:
        return HandModel.open(SHIPPED)


def _is_aligned(hand: Hand, detection: HandDetection) -> bool:
    """Return whether the wrist and the middle fingertip of `hand` are near those of `detection`."""
    assert hand.pixels is not None
    depth_keypoints = hand.pixels[[WRIST, _MIDDLE_TIP]] @ (1, 1j)
    image_keypoints = detection.landmarks[landmarks.WRIST], detection.landmarks[landmarks.MIDDLE_TIPS].mean()
    return bool(abs(depth_keypoints - image_keypoints).max() < _MAX_RELATIVE_OFFSET * detection.length)
