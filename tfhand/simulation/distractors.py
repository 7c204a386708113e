"""Household objects that a network might misclassify as a hand.

Each has its base at the origin and extends upward, toward -y.
"""

import numpy as np

from tfedge.hands.rigid.forward_kinematics import build_rotation
from tfhand.simulation.primitives import Primitives, concatenate_primitives

_UP = np.array([0.0, -1.0, 0.0])


def sample_distractor(rng: np.random.Generator) -> Primitives:
    generators = (
        _sample_rod_cluster,
        _sample_bent_tube,
        _sample_object_row,
        _sample_mug,
        _sample_box_pile,
        _sample_cloth,
    )
    distractor = generators[rng.integers(len(generators))](rng)
    return distractor.apply_transform(build_rotation(1, rng.uniform(0, 360)), np.zeros(3))


def _sample_rod_cluster(rng: np.random.Generator) -> Primitives:
    """Sample rods that fan out of a container: cutlery, pens, a plant, or the legs of a tripod."""
    count, radius, height = rng.integers(2, 10), rng.uniform(15, 55), rng.uniform(30, 130)
    pot = [[*(_UP * radius), radius * rng.uniform(0.7, 1)], [*(_UP * height), radius]]
    starts = _UP * height + rng.normal(0, 0.45 * radius, (count, 3))
    ends = starts + (_UP + rng.normal(0, rng.uniform(0.1, 0.7), (count, 3))) * rng.uniform(50, 220, (count, 1))
    radii = rng.uniform(3, 14) * rng.lognormal(0, 0.35, (count, 2, 1))
    return Primitives(np.concatenate([[pot], np.concatenate([np.stack([starts, ends], axis=1), radii], axis=2)]))


def _sample_bent_tube(rng: np.random.Generator) -> Primitives:
    """Sample a bent tube, such as a faucet, a cable, a lamp or an armrest, often with boxes at its end."""
    count, radius = rng.integers(2, 8), 4 * 9 ** rng.random()
    headings = _UP + np.cumsum(rng.normal(0, rng.uniform(0.15, 0.7), (count, 3)), axis=0)
    steps = headings / np.linalg.norm(headings, axis=1, keepdims=True) * rng.uniform(25, 90, (count, 1))
    path = np.concatenate([np.zeros((1, 3)), np.cumsum(steps, axis=0)])
    tube = _build_capsule_chain(path, np.full(count + 1, radius))
    return (
        concatenate_primitives(
            [tube, _sample_box_pile(rng, max_count=3).apply_transform(np.eye(3), path[-1] - 30 * _UP)]
        )
        if rng.random() < 0.45
        else tube
    )


def _sample_object_row(rng: np.random.Generator) -> Primitives:
    """Sample a row of bottles, books or slats."""
    count, radius = int(rng.integers(3, 9)), 6 * 5 ** rng.random()
    positions = np.outer(np.arange(count) - count / 2, (radius * rng.uniform(1.9, 4.5), 0, 0))
    positions += rng.normal(0, rng.uniform(0, 0.6) * radius, (count, 3)) * (1, 0, 1)
    heights = rng.uniform(50, 260) * rng.lognormal(0, rng.uniform(0, 0.35), (count, 1))
    if rng.random() < 0.4:
        half_sizes = np.column_stack([np.full(count, radius), heights / 2, np.full(count, rng.uniform(5, 80))])
        return _build_boxes(rng.normal(0, 3, (count, 3)), positions + _UP * heights / 2, half_sizes)
    radii = np.broadcast_to(radius * np.array([[1], [rng.uniform(0.4, 1)]]), (count, 2, 1))
    return Primitives(np.concatenate([np.stack([positions, positions + _UP * heights], axis=1), radii], axis=2))


def _sample_mug(rng: np.random.Generator) -> Primitives:
    """Sample an open or closed vessel with a handle, such as a mug or a kettle."""
    radius, height, thickness = rng.uniform(30, 75), rng.uniform(70, 190), rng.uniform(5, 13)
    if rng.random() < 0.5:
        vessel = _build_capsule_chain(np.outer((0.3, 0.8), _UP) * height, radius * np.array([1, rng.uniform(0.5, 1)]))
    else:
        azimuths = np.arange(0, 360, 36)
        centers = build_rotation(1, azimuths)[..., 2] * radius + _UP * height / 2
        vessel = _build_boxes(np.outer(azimuths, (0, 1, 0)), centers, np.tile((0.33 * radius, height / 2, 3), (10, 1)))
    arc = np.linspace(0, np.pi, 5)
    handle = np.column_stack([radius + rng.uniform(25, 55) * np.sin(arc), height * (0.32 * np.cos(arc) - 0.5), 0 * arc])
    return concatenate_primitives([vessel, _build_capsule_chain(handle, np.full(len(arc), thickness))])


def _sample_box_pile(rng: np.random.Generator, max_count: int = 7) -> Primitives:
    """Sample up to `max_count` small, overlapping boxes in random orientations."""
    count = rng.integers(1, max_count + 1)
    centers = 30 * _UP + rng.normal(0, 7 * count, (count, 3))
    return _build_boxes(rng.normal(0, 35, (count, 3)), centers, 7 * 9 ** rng.random((count, 3)))


def _sample_cloth(rng: np.random.Generator) -> Primitives:
    """Sample capsules that approximate the folds of a towel, a bag or a coat."""
    count, position_std = rng.integers(5, 14), rng.uniform(20, 60)
    centers = 40 * _UP + rng.normal(0, position_std, (count, 1, 3)) * (1, 0.8, 0.4)
    half_sizes = (rng.normal(0, 45, 3) + rng.normal(0, 22, (count, 1, 3))) * np.array([[-1], [1]])
    return Primitives(np.concatenate([centers + half_sizes, rng.uniform(7, 32, (count, 2, 1))], axis=2))


def _build_capsule_chain(path: np.ndarray, radii: np.ndarray) -> Primitives:
    """Return capsules with the given `radii` that connect consecutive points of `path` (N, 3)."""
    ends = np.column_stack([path, radii])
    return Primitives(np.stack([ends[:-1], ends[1:]], axis=1))


def _build_boxes(angles: np.ndarray, centers: np.ndarray, half_sizes: np.ndarray) -> Primitives:
    """Return boxes at `centers`, rotated by `angles` (N, 3) about x, y and z."""
    axes = (
        build_rotation(0, angles[:, 0]) @ build_rotation(1, angles[:, 1]) @ build_rotation(2, angles[:, 2])
    ).transpose(0, 2, 1)
    return Primitives(boxes=np.concatenate([axes, centers[:, None], half_sizes[:, None]], axis=1))
