"""Hands with known joint angles, for the tests of the rigid skeleton and its writers."""

import numpy as np
from scipy.spatial.transform import Rotation

from tfedge.hands.hand import HANDEDNESS_SIGNS, Hand
from tfedge.hands.rigid.forward_kinematics import DIGIT_LIMITS_DEG

# A right hand's digit bases and bone lengths, with y along the fingers and z out of its back.
BASES_MM = np.array([[-21, 22, -10], [-24, 84, -3], [0, 86, 0], [19, 80, -1], [36, 69, -3]], float)
LENGTHS_MM = np.array([[40, 32, 23], [41, 24, 18], [45, 28, 19], [42, 26, 19], [33, 19, 17]], float)
FLAT_DEG = np.zeros((5, 4))


def sample_angles_deg(seed):
    return np.random.default_rng(seed).uniform(*DIGIT_LIMITS_DEG)


def build_joints(angles_deg, side="right", rotation_deg=(0, 0, 0), wrist_mm=(0, 0, 500), scale=1.0):
    """Return the joints (21, 3) for `angles_deg` (5, 4), by SciPy's rotations and not the project's kinematics."""
    joints = [np.zeros(3)]
    for digit_index, (abduction, *flexions) in enumerate(angles_deg):
        rotation = Rotation.from_euler("YZ", (-90 * (digit_index == 0), abduction), degrees=True)
        joints.append(BASES_MM[digit_index])
        for flexion, length_mm in zip(flexions, LENGTHS_MM[digit_index], strict=True):
            rotation *= Rotation.from_euler("x", -flexion, degrees=True)
            joints.append(joints[-1] + rotation.apply((0, length_mm, 0)))
    mirrored = scale * np.array(joints) * (HANDEDNESS_SIGNS[side], 1, 1)
    return (Rotation.from_euler("xyz", rotation_deg, degrees=True).apply(mirrored) + wrist_mm).astype(np.float32)


def build_hand(angles_deg, side="right", id=0, **placement):
    joints = build_joints(angles_deg, side, **placement)
    return Hand(side, 1.0, joints, None, joints[9], id, np.ones(21, np.float32))
