"""Lengths and angles of a hand, from its joints (21, 3) in MediaPipe's order."""

import math

import numpy as np

from tfedge.hands.skeleton import INDEX_MCP, INDEX_TIP, PINKY_MCP, SKELETONS, THUMB_TIP, WRIST
from tfedge.runtime.array_ops import EAGER_OPS, ArrayOps

_IDENTITY = np.eye(21, dtype=np.float32)
# Its product with the joints gives the 20 bone vectors, digit by digit and proximal to distal.
_BONE_MATRIX = np.array([_IDENTITY[child] - _IDENTITY[parent] for parent, child in SKELETONS["mediapipe"].bones])
# Data sets disagree on where the wrist is, so scale is measured on the digits and across the MCP joints.
_SCALE_SEGMENTS = [(a, b) for a, b in SKELETONS["mediapipe"].bones if a != WRIST] + [(INDEX_MCP, PINKY_MCP)]
_ADULT_SEGMENT_SUM_MM = 486.0
_LEVI_CIVITA = np.cross(np.eye(3)[:, None], np.eye(3))


def compute_hand_scale(joints_mm: np.ndarray | list[list[float]], ops: ArrayOps = EAGER_OPS) -> float:
    """Return the hand's scale, with 1 for an average adult's hand, which is 185 mm long."""
    return sum([ops.dist(joints_mm[a], joints_mm[b]) for a, b in _SCALE_SEGMENTS]) / _ADULT_SEGMENT_SUM_MM


def _compute_digit_bones(joints_mm: np.ndarray) -> np.ndarray:
    """Return the bones (5, 4, 3) of each digit as vectors, thumb first. The first of each starts at the wrist."""
    return (_BONE_MATRIX @ joints_mm).reshape(5, 4, 3)


def compute_flexion_angles_deg(joints_mm: np.ndarray) -> np.ndarray:
    """Return the angles (5, 3) between each digit's consecutive bones, which are 0 where it is straight."""
    bones = _compute_digit_bones(joints_mm)
    proximal, distal = bones[:, :-1], bones[:, 1:]
    return np.degrees(
        np.arctan2(compute_norms(_compute_cross_product(proximal, distal)), (proximal * distal).sum(axis=-1))
    )


def compute_palm_normal(joints_mm: np.ndarray, handedness: float) -> np.ndarray:
    """Return the unit vector out of the palm. `handedness` is +1 for a right hand and -1 for a left."""
    wrist = joints_mm[WRIST]
    normal = handedness * _compute_cross_product(joints_mm[INDEX_MCP] - wrist, joints_mm[PINKY_MCP] - wrist)
    return normal / (compute_norms(normal) + 1e-9)


def compute_pinch_distance_mm(joints_mm: np.ndarray) -> float:
    return math.dist(joints_mm[THUMB_TIP].tolist(), joints_mm[INDEX_TIP].tolist())


def _compute_cross_product(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Compute `np.cross(a, b)`, which itself takes several times as long on arrays this small."""
    return np.einsum("ijk,...j,...k->...i", _LEVI_CIVITA, a, b)


def compute_norms(vectors: np.ndarray) -> np.ndarray:
    return np.sqrt(np.einsum("...i,...i", vectors, vectors))
