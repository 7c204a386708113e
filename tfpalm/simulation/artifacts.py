"""Artifacts that are common to all samples from one camera, and so must not raise similarity scores."""

import numpy as np

from tfedge.palms.acquisition.landmarks import RotatedRoi
from tfpalm.simulation.imaging import compute_roi_coordinates, sample_smooth_noise

_FLOAT32 = np.float32


def sample_fixed_pattern(rng: np.random.Generator, size: int) -> np.ndarray:
    """Sample a `size` x `size` fixed pattern of a sensor or a codec: stripes, a grid or noise."""
    rows, columns = np.indices((size, size), _FLOAT32)
    selector, period = rng.random(), rng.uniform(2.5, 14)
    angle = rng.uniform(0, np.pi) if rng.random() < 0.5 else 0
    along, across = (np.cos(a) * columns + np.sin(a) * rows for a in (angle, angle + np.pi / 2))
    waves = [np.sin(2 * np.pi * (position / period + rng.random())) for position in (along, across)]
    if selector < 0.35:
        pattern = waves[rng.integers(2)]
    elif selector < 0.6:
        pattern = np.maximum(*waves) ** 3
    elif selector < 0.8:
        pattern = rng.standard_normal((size, 1) if rng.random() < 0.5 else (1, size)) + 0 * rows
    else:
        pattern = rng.standard_normal(rows.shape)
    return (rng.uniform(0.003, 0.025) * pattern).astype(_FLOAT32)


def sample_occlusion(rng: np.random.Generator, size: int) -> np.ndarray:
    """Sample a `size` x `size` opacity mask of an occluding half-plane or blob."""
    if rng.random() < 0.5:
        signed_distance = compute_roi_coordinates(
            RotatedRoi(rng.uniform(-50, -15), 40 * np.exp(2j * np.pi * rng.random())), size
        ).real
    else:
        signed_distance = 12 * (sample_smooth_noise(rng, size, 5) - rng.uniform(1, 1.8))
    return (signed_distance / _FLOAT32(rng.uniform(1, 4))).clip(0, 1)
