"""A table under a hand that rests on it, reaches over it, or picks an object off it."""

import numpy as np

from tfedge.hands.rigid.forward_kinematics import build_rotation
from tfedge.hands.skeleton import INDEX_TIP, THUMB_TIP, WRIST
from tfhand.simulation.distractors import sample_distractor
from tfhand.simulation.hands import SimulatedHand
from tfhand.simulation.primitives import Primitives, concatenate_primitives

_HALF_THICKNESS_MM = 20.0
# The sine of the lowest elevation from which a camera sees the table.
_MIN_ELEVATION = 0.2
_RESTING_PROBABILITY = 0.3


def build_tabletop(rng: np.random.Generator, hand: SimulatedHand) -> Primitives:
    """Return a table below `hand`, with small objects near its fingers and sometimes larger ones further away."""
    axes = _sample_table_axes(rng, hand)
    down = axes[1]
    forearm = hand.arm.capsules[1]
    ends = np.concatenate(
        [hand.hand_primitives.capsules.reshape(-1, 4), forearm[:1], forearm.mean(axis=0, keepdims=True)]
    )
    contact_mm = ((ends[:, :3] - hand.center) @ down + ends[:, 3]).max()
    # Soft tissue flattens under a resting hand, which a negative gap imitates.
    gap_mm = rng.uniform(-9, 3) if rng.random() < _RESTING_PROBABILITY else rng.exponential(45)
    origin = hand.center + down * (contact_mm + gap_mm)

    x, z, half_width, half_length = rng.uniform((-200, -200, 230, 230), (200, 200, 900, 900))
    slab = [*np.eye(3), (x, _HALF_THICKNESS_MM, z), (half_width, _HALF_THICKNESS_MM, half_length)]
    grip = (hand.joints[[THUMB_TIP, INDEX_TIP]].mean(axis=0) - origin) @ axes.T * (1, 0, 1)
    parts = [Primitives(boxes=np.array([slab])), _sample_small_objects(rng, grip)]
    for _ in range(rng.integers(3)):
        azimuth, distance_mm = rng.uniform((-2.3, 190), (2.3, 450))
        parts.append(
            sample_distractor(rng).apply_transform(
                np.eye(3), distance_mm * np.array([np.sin(azimuth), 0, np.cos(azimuth)])
            )
        )
    return concatenate_primitives(parts).apply_transform(axes.T, origin)


def _sample_table_axes(rng: np.random.Generator, hand: SimulatedHand) -> np.ndarray:
    """Return the rows x, y (down) and z (toward the fingers) of a table that faces both the palm and the camera."""
    view_direction = _normalize_vector(hand.center)
    forward = _normalize_vector(
        hand.joints[WRIST] - hand.arm.capsules[1, 1, :3] + 2 * (hand.center - hand.joints[WRIST])
    )
    down = rng.normal(0, 0.3, 3) - hand.dorsal_normal * (1 if hand.dorsal_normal @ view_direction < 0.4 else -1)
    # The forearm slopes down toward the table.
    down = _normalize_vector(
        _normalize_vector(down - forward * (down @ forward)) + forward * rng.uniform(0, 0.45) * rng.random()
    )
    down = _normalize_vector(
        down + view_direction * max(_MIN_ELEVATION + 0.15 * rng.random() - down @ view_direction, 0)
    )
    forward = _normalize_vector(forward - down * (forward @ down))
    return np.array([np.cross(down, forward), down, forward])


def _sample_small_objects(rng: np.random.Generator, grip_mm: np.ndarray) -> Primitives:
    """Return up to four blocks that stand on the plane y = 0. The first is near `grip_mm`."""
    count = rng.integers(5)
    half_sizes = 8 * 4.5 ** rng.random((count, 3))
    centers = grip_mm + rng.normal(0, 1, (count, 3)) * np.array([25, 90, 150, 200])[:count, None]
    centers[:, 1] = -half_sizes[:, 1]
    axes = build_rotation(1, rng.uniform(0, 360, count))
    return Primitives(boxes=np.concatenate([axes, centers[:, None], half_sizes[:, None]], axis=1))


def _normalize_vector(vector: np.ndarray) -> np.ndarray:
    return vector / np.sqrt(vector @ vector + 1e-12)
