"""Grasps of objects: cans, bottles, balls, handles, boxes and phones."""

from typing import NamedTuple

import numpy as np

from tfedge.hands.rigid.forward_kinematics import build_rotation
from tfhand.simulation import anatomy
from tfhand.simulation.anatomy import HandShape
from tfhand.simulation.gestures import solve_thumb_ik

_FINGER_RADIUS_MM = 10.0
# The distance from each of a finger's three joints to where its bones are tangent to a cylinder.
_TANGENTS_MM = np.array([19.0, 23.0, 13.0])


class Grasps(NamedTuple):
    """Digit `angles` (B, 5, 4), and the held object: a capsule (B, 2, 4) or, where `is_box`, a box (B, 5, 3)."""

    angles: np.ndarray
    capsules: np.ndarray
    boxes: np.ndarray
    is_box: np.ndarray


def sample_grasps(rng: np.random.Generator, shape: HandShape) -> Grasps:
    """Sample a grasp for each hand in `shape`: the fingers wrap an object across the palm, opposed by the thumb."""
    count, scale = len(shape.scale), shape.scale[:, None]
    radius = rng.uniform(8, 44, (count, 1))
    wrap_radius = radius + _FINGER_RADIUS_MM
    angles = np.zeros((count, 5, 4))
    angles[:, 1:, 1:] = np.degrees(2 * np.arctan(_TANGENTS_MM / wrap_radius))[:, None] + rng.normal(0, 5, (count, 4, 3))
    # A loose grip holds the object in the fingertips, clear of the palm.
    looseness = rng.random((count, 1)) * (rng.random((count, 1)) < 0.5)
    angles[:, 1:, 1:] *= (1 - looseness * (0.25, 0.45, 0.3))[:, None]
    angles[:, 1:, 0] = rng.uniform(-0.1, 0.8, (count, 1)) * (12, 2, -9, -22)
    angles[:, 4, 1:] *= np.where(rng.random((count, 1)) < 0.2, 0.4, 1)
    offset = np.column_stack(
        [rng.normal(0, 8, count), 22 * looseness - _TANGENTS_MM[0], -wrap_radius - 3 - 14 * looseness]
    )
    center = shape.bases[:, 2] + scale * offset
    thumb_offset = np.column_stack([rng.normal(-28, 10, count), -0.75 * wrap_radius, -0.65 * wrap_radius])
    angles = anatomy.clip_joint_angles(solve_thumb_ik(rng, shape, angles, center + scale * thumb_offset))

    axes = build_rotation(2, rng.normal(12, 10, count)) @ build_rotation(0, rng.uniform(0, 90, count))
    half_length = rng.uniform(0, 95, (count, 1)) * (rng.random((count, 1)) < 0.85)
    center -= axes[:, 0] * half_length * rng.uniform(-0.2, 0.6, (count, 1))
    ends = center[:, None] + axes[:, :1] * (scale * half_length)[..., None] * [[-1], [1]]
    capsules = np.concatenate([ends, np.repeat((scale * radius)[:, None], 2, axis=1)], axis=2)
    half_sizes = np.column_stack([half_length + 25, 0.9 * radius, radius * rng.uniform(0.15, 0.9, (count, 1))])
    boxes = np.concatenate([axes, center[:, None], (scale * half_sizes)[:, None]], axis=1)
    return Grasps(angles, capsules, boxes, rng.random(count) < 0.3)
