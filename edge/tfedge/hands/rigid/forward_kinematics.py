"""The kinematic model of a hand, which the tracker's fit and the simulator share.

The palm frame has y along the fingers, z out of the back of the hand, and the thumb toward -x. It is left-handed for a
left hand, so both hands have the same angles. Each digit has four angles: an abduction, which rotates the digit's plane
about the z axis of its rest frame, and the flexion of three joints within that plane. Angles are in degrees.
"""

import numpy as np

from tfedge.hands.skeleton import DIGITS

# The lower and upper limits (2, 4) of a finger's abduction and three flexions. The simulator samples within them, so a
# change here changes every simulated subject.
FINGER_LIMITS_DEG = np.array([[-42, -25, -5, -10], [35, 90, 110, 80]], float)
_THUMB_LIMITS_DEG = np.array([[-15, -80, -15, -35], [80, 30, 60, 80]], float)
# The lower and upper limits (2, 5, 4) of each digit, thumb first.
DIGIT_LIMITS_DEG = np.stack([_THUMB_LIMITS_DEG, *[FINGER_LIMITS_DEG] * 4], axis=1)

_FINGER_ANGLES = ("mcp_abduction", "mcp_flexion", "pip_flexion", "dip_flexion")
_THUMB_ANGLES = ("cmc_abduction", "cmc_flexion", "mcp_flexion", "ip_flexion")
JOINT_ANGLE_NAMES = tuple(
    f"{digit}_{angle}" for digit in DIGITS for angle in (_THUMB_ANGLES if digit == "thumb" else _FINGER_ANGLES)
)
JOINT_LIMITS_DEG = {
    name: (lower, upper)
    for name, lower, upper in zip(JOINT_ANGLE_NAMES, *DIGIT_LIMITS_DEG.reshape(2, -1).tolist(), strict=True)
}


def build_rotation(axis: int, degrees: np.ndarray | float) -> np.ndarray:
    """Return rotation matrices (..., 3, 3) by `degrees` about the x, y or z `axis` (0, 1, 2)."""
    radians = np.radians(degrees)
    i, j = (axis + 1) % 3, (axis + 2) % 3
    matrix = np.zeros((*np.shape(degrees), 3, 3))
    matrix[..., axis, axis] = 1
    matrix[..., i, i] = matrix[..., j, j] = np.cos(radians)
    matrix[..., j, i] = np.sin(radians)
    matrix[..., i, j] = -matrix[..., j, i]
    return matrix


# Each digit's axes (5, 3, 3), as columns in the palm frame, when all its angles are 0. The thumb's nail faces away from
# the fingers, so that it flexes across the palm and abducts out of it.
REST_FRAMES = build_rotation(1, np.array([-90.0, 0, 0, 0, 0]))


def compute_base_rotations(angles_deg: np.ndarray) -> np.ndarray:
    """Return the rotations (..., 3, 3) of digits' first joints, from the first two of their `angles_deg` (..., 4)."""
    return build_rotation(2, angles_deg[..., 0]) @ build_rotation(0, -angles_deg[..., 1])


def compute_bone_frames(first_frames: np.ndarray, angles_deg: np.ndarray) -> np.ndarray:
    """Return the frames (..., 3, 3, 3) of digits' three bones, from the first's and the last two of `angles_deg`."""
    frames = [first_frames]
    for index in (2, 3):
        frames.append(frames[-1] @ build_rotation(0, -angles_deg[..., index]))
    return np.stack(frames, axis=-3)


def compute_digit_frames(angles_deg: np.ndarray) -> np.ndarray:
    """Return each bone's axes (..., 5, 3, 3, 3), as columns in the palm frame, for `angles_deg` (..., 5, 4)."""
    return compute_bone_frames(REST_FRAMES @ compute_base_rotations(angles_deg), angles_deg)


def compute_chain_joints(bases_mm: np.ndarray, lengths_mm: np.ndarray, bone_frames: np.ndarray) -> np.ndarray:
    """Return the joints (..., 4, 3) of digits from `bases_mm` (..., 3), with bones of `lengths_mm` (..., 3)."""
    bones_mm = bone_frames[..., 1] * lengths_mm[..., None]
    return np.concatenate([bases_mm[..., None, :], bones_mm], axis=-2).cumsum(axis=-2)
