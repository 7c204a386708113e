"""Closed-form inverse kinematics of the model in `forward_kinematics`, for joints (21, 3) in MediaPipe's order.

A function that takes `xp`, NumPy or `keras.ops`, runs on every frame and is traced into model files. It uses only
TFLite's built-in ops. Its cost is the count of calls, so selections, sums and differences are constant matrices.
"""

from typing import Any, NamedTuple

import numpy as np

from tfedge.hands.rigid.forward_kinematics import DIGIT_LIMITS_DEG, REST_FRAMES, build_rotation
from tfedge.hands.skeleton import INDEX_MCP, MIDDLE_MCP, PINKY_MCP, WRIST

# A NumPy array, or a tensor of `xp`.
Array = Any

_JOINTS = np.eye(21, dtype=np.float32)
_DISTAL_JOINTS = np.arange(1, 21).reshape(5, 4)[:, 1:]
_PALM_AXES = np.array([_JOINTS[PINKY_MCP] - _JOINTS[INDEX_MCP], _JOINTS[MIDDLE_MCP] - _JOINTS[WRIST]])
# The cross product of the rows a and b is ((a @ _CROSS_LEFT) * (b @ _CROSS_RIGHT)) @ _CROSS_SUM.
_AXES = np.eye(3, dtype=np.float32)
_CROSS_LEFT, _CROSS_RIGHT = _AXES[:, [1, 2, 0, 2, 0, 1]], _AXES[:, [2, 0, 1, 1, 2, 0]]
_CROSS_SUM, _REVERSED_CROSS_SUM = np.vstack([_AXES, -_AXES]), np.vstack([-_AXES, _AXES])
_SUM_COLUMNS, _DOUBLE_SUM_COLUMNS = np.ones((3, 3), np.float32), np.full((3, 3), 2, np.float32)
_DIFFERENCES = _AXES - np.eye(3, k=1, dtype=np.float32)

# A plane's angle is defined only within 90 degrees of the neutral one, which for the thumb must be mid-range.
_NEUTRAL_ABDUCTION_DEG = np.array([35.0, 0, 0, 0, 0])
# Each digit's axes (5, 3, 3) at its neutral abduction, as columns in the palm frame.
NEUTRAL_FRAMES = REST_FRAMES @ build_rotation(2, _NEUTRAL_ABDUCTION_DEG)
_ABDUCTION_LIMITS = np.radians(DIGIT_LIMITS_DEG[..., 0] - _NEUTRAL_ABDUCTION_DEG).astype(np.float32)
_MIN_ABDUCTION, _MAX_ABDUCTION = _ABDUCTION_LIMITS[..., None].repeat(3, axis=2)
_MIN_FLEXION, _MAX_FLEXION = np.radians(DIGIT_LIMITS_DEG[..., 1:]).astype(np.float32)


class DigitAngles(NamedTuple):
    """Angles in radians, each (5, 3). `abduction` is from the neutral one and equal in all columns, as are its
    `abduction_sine` and `abduction_cosine`.
    """

    abduction: Array
    abduction_sine: Array
    abduction_cosine: Array
    flexion: Array


def compute_palm_frame(joints_mm: Array, handedness: Array, xp: Any = np) -> Array:
    """Return the palm frame's axes (3, 3) as rows. `handedness` is +1 for a right hand and -1 for a left."""
    axes = xp.dot(_PALM_AXES, joints_mm)
    y = axes[1:]
    y_terms = xp.dot(y, _CROSS_RIGHT)
    z = xp.dot(xp.dot(axes[:1], _CROSS_LEFT) * y_terms, _CROSS_SUM)
    x = xp.dot(xp.dot(z, _CROSS_LEFT) * y_terms, _REVERSED_CROSS_SUM)
    frame = xp.concatenate([x, y, z * handedness], axis=0)
    return frame / xp.sqrt(xp.dot(frame * frame, _SUM_COLUMNS) + 1e-12)


def to_digit_offsets(local_joints_mm: np.ndarray, bases_mm: np.ndarray) -> np.ndarray:
    """Return the x, y and -z (..., 3, 5, 3) of each digit's last three joints from its base, in its neutral frame.

    Args:
        local_joints_mm: (..., 21, 3) in the palm frame.
        bases_mm: (..., 5, 3) in the palm frame.
    """
    offsets_mm = local_joints_mm[..., _DISTAL_JOINTS, :] - bases_mm[..., None, :]
    return (offsets_mm @ NEUTRAL_FRAMES * (1, 1, -1)).swapaxes(-1, -2).swapaxes(-2, -3)


def solve_digit_angles(offsets_mm: Array, damping_mm2: float, xp: Any = np) -> DigitAngles:
    """Return the angles, within their limits, that best reproduce the `offsets_mm` of `to_digit_offsets`.

    The abduction gives the least-squares plane through a digit's joints, and each bone keeps its direction in that
    plane. `damping_mm2` pulls the abduction toward neutral where it is undefined, as a digit lies along its axis.
    """
    x, y, palmar = offsets_mm[0], offsets_mm[1], offsets_mm[2]
    double_covariance = xp.dot(x * y, _DOUBLE_SUM_COLUMNS)
    variance_difference = xp.dot(y * y - x * x, _SUM_COLUMNS) + damping_mm2
    abduction = xp.arctan2(double_covariance, variance_difference) * -0.5
    abduction = xp.minimum(xp.maximum(abduction, _MIN_ABDUCTION), _MAX_ABDUCTION)
    sine, cosine = xp.sin(abduction), xp.cos(abduction)
    directions = xp.arctan2(xp.dot(palmar, _DIFFERENCES), xp.dot(y * cosine - x * sine, _DIFFERENCES))
    # The directions in a fist pass 180 degrees, so their differences must be wrapped.
    flexion = xp.dot(directions, _DIFFERENCES)
    flexion = xp.arctan2(xp.sin(flexion), xp.cos(flexion))
    return DigitAngles(abduction, sine, cosine, xp.minimum(xp.maximum(flexion, _MIN_FLEXION), _MAX_FLEXION))


def compute_joint_angles_deg(joints_mm: np.ndarray, handedness: float) -> np.ndarray:
    """Return the angles (5, 4) of each digit, within their limits. They are exact for joints that a fit produced."""
    joints_mm = np.asarray(joints_mm, float)
    local_joints_mm = joints_mm @ compute_palm_frame(joints_mm, handedness).T
    angles = solve_digit_angles(to_digit_offsets(local_joints_mm, local_joints_mm[1::4]), damping_mm2=1e-3)
    abduction_deg = np.degrees(angles.abduction[:, 0]) + _NEUTRAL_ABDUCTION_DEG
    # The limits in float32 radians are off by their rounding error.
    return np.column_stack([abduction_deg, np.degrees(angles.flexion)]).clip(*DIGIT_LIMITS_DEG)
