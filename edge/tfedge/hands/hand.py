"""The result type of hand tracking."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from tfedge.hands import kinematics
from tfedge.hands.rigid.forward_kinematics import JOINT_ANGLE_NAMES
from tfedge.hands.rigid.inverse_kinematics import compute_joint_angles_deg
from tfedge.hands.rigid.joint_poses import compute_openxr_joints, compute_wrist_pose
from tfedge.hands.skeleton import SKELETONS, Skeleton

HANDEDNESS_SIGNS = {"right": 1.0, "left": -1.0}
HANDEDNESS_NAMES = {sign: name for name, sign in HANDEDNESS_SIGNS.items()}
# No depth camera sees a whole hand nearer than this.
MIN_DEPTH_MM = 100.0


@dataclass(frozen=True)
class Hand:
    """One hand in one frame.

    `fingers`, `gesture`, `pinch_mm`, `normal`, the angles and the poses need all of MediaPipe's joints, in any order.
    With a model of fewer, they are empty, "none" or None.

    Attributes:
        side: "right" or "left", as the image shows it.
        score: The estimated probability that the pose is correct, with no joint over about 30 mm off.
        joints: (J, 3) in camera millimetres.
        pixels: (J, 2) the joints as (column, row), if a camera is known.
        center: The middle MCP joint, or its substitute in a skeleton without one.
        id: The track's id. A new track gets the next integer.
        confidence: (J,) the estimated probability that each joint is within 20 mm.
        fingers: Which of "thumb", "index", "middle", "ring" and "pinky" are extended.
        gesture: "open_palm", "fist", "point", "victory", "thumb_up", "pinch" or "none"; with `gestures=`, one of
            those or "none".
        pointer_mm: (3,) a point at the knuckles that stays still while the fingers close or open, for use as a cursor.
        pinch_strength: From 0 with the thumb and index tips apart, or in a fist, to 1 when they touch.
        grab_strength: From 0 for a flat hand to 1 for a fist.
    """

    side: str
    score: float
    joints: np.ndarray
    pixels: np.ndarray | None
    center: np.ndarray
    id: int = 0
    confidence: np.ndarray | None = None
    fingers: tuple[str, ...] = ()
    gesture: str = "none"
    skeleton: Skeleton = field(default=SKELETONS["mediapipe"], repr=False)
    pointer_mm: np.ndarray | None = None
    pinch_strength: float | None = None
    grab_strength: float | None = None

    @property
    def pinch_mm(self) -> float | None:
        """The distance between the thumb and index tips. Joints lie under the skin, so contact is about 15 mm."""
        order = self.skeleton.mediapipe_order
        return None if order is None else kinematics.compute_pinch_distance_mm(self.joints[order])

    @property
    def normal(self) -> np.ndarray | None:
        """The unit vector out of the palm. Its z is negative when the palm faces the camera."""
        order = self.skeleton.mediapipe_order
        handedness = HANDEDNESS_SIGNS[self.side]
        return None if order is None else kinematics.compute_palm_normal(self.joints[order], handedness)

    @property
    def angles_deg(self) -> np.ndarray | None:
        """The flexion angles (5, 3) of each digit's joints, thumb first and proximal to distal. 0 is straight."""
        order = self.skeleton.mediapipe_order
        return None if order is None else kinematics.compute_flexion_angles_deg(self.joints[order])

    @property
    def joint_angles_deg(self) -> dict[str, float] | None:
        """The 20 signed joint angles by name, such as "index_mcp_flexion", each within its anatomical limits.

        Flexion is positive toward the palm, and a finger's abduction toward the thumb, for either hand.
        """
        order = self.skeleton.mediapipe_order
        if order is None:
            return None
        angles_deg = compute_joint_angles_deg(self.joints[order], HANDEDNESS_SIGNS[self.side])
        return dict(zip(JOINT_ANGLE_NAMES, angles_deg.ravel().tolist(), strict=True))

    @property
    def wrist_pose(self) -> np.ndarray | None:
        """The transform (4, 4) from the wrist's frame to the camera's, in millimeters.

        Its -z axis points to the middle MCP joint and +y out of the back of the hand, as in `openxr_joints`.
        """
        order = self.skeleton.mediapipe_order
        return None if order is None else compute_wrist_pose(self.joints[order], HANDEDNESS_SIGNS[self.side])

    @property
    def openxr_joints(self) -> np.ndarray | None:
        """The joints (26, 7) of XR_EXT_hand_tracking: x, y, z in meters, then a quaternion's x, y, z, w.

        The base space is the camera's, with OpenXR's axes: x right, y up and z backward.
        """
        order = self.skeleton.mediapipe_order
        return None if order is None else compute_openxr_joints(self.joints[order], HANDEDNESS_SIGNS[self.side])

    def to_json(self) -> dict[str, Any]:
        """Return the object that `tfhand predict --json` prints for this hand."""
        angles_deg = self.joint_angles_deg
        return {
            "id": self.id,
            "side": self.side,
            "score": round(self.score, 4),
            "gesture": self.gesture,
            "fingers": list(self.fingers),
            "pinch_mm": _round_values(self.pinch_mm, 1),
            "pinch_strength": _round_values(self.pinch_strength, 3),
            "grab_strength": _round_values(self.grab_strength, 3),
            "pointer_mm": _round_values(self.pointer_mm, 2),
            "normal": _round_values(self.normal, 3),
            "joints": _round_values(self.joints, 2),
            "pixels": _round_values(self.pixels, 2),
            "confidence": _round_values(self.confidence, 3),
            "angles_deg": _round_values(self.angles_deg, 1),
            "joint_angles_deg": angles_deg and {name: round(angle, 2) for name, angle in angles_deg.items()},
            "wrist_pose": _round_values(self.wrist_pose, 5),
        }


def _round_values(values: np.ndarray | float | None, decimals: int) -> Any:
    return None if values is None else np.asarray(values, float).round(decimals).tolist()
