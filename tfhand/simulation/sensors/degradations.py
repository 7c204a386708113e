"""Noise, dropout and post-processing filters that any depth camera or its driver may add.

Each function maps a float32 depth image, with 0 for no depth, to another. Motion blur, missing scan lines,
interference bands and lossy compression are deliberately absent: the corruption benchmark uses them to measure
generalization to effects that training never showed.
"""

from collections.abc import Callable

import numba
import numpy as np
from scipy import ndimage

from tfhand.simulation.sensors.noise_textures import sample_noise

Degradation = Callable[[np.random.Generator, np.ndarray], np.ndarray]
_F = np.float32


def add_white_noise(rng: np.random.Generator, depth_mm: np.ndarray, *, relative_sigma: float) -> np.ndarray:
    """Add independent noise whose standard deviation is `relative_sigma` of each pixel's depth."""
    return np.rint(depth_mm * (1 + _F(relative_sigma) * sample_noise(rng, depth_mm.shape)))


def add_phase_noise(
    rng: np.random.Generator,
    depth_mm: np.ndarray,
    *,
    sigma_mm: float,
    distance_mm: float,
    exponent: float,
    wrap_mm: float,
    background_mm: float,
) -> np.ndarray:
    """Imitate time-of-flight depth with no confidence mask, where every pixel has a value.

    The noise is `sigma_mm` at `distance_mm`, and grows with depth to the power `exponent`. Depth wraps around at
    `wrap_mm`, so weak returns are uniformly random. A pixel without depth is treated as lying at `background_mm`.
    """
    reflectivity = sample_noise(rng, depth_mm.shape, max(depth_mm.shape) / 12)
    z = np.where(depth_mm > 0, depth_mm, _F(background_mm) * (1 + _F(0.06) * reflectivity))
    sigma = _F(sigma_mm) * np.exp(_F(exponent) * np.log(z * _F(1 / distance_mm)) + _F(0.35) * reflectivity)
    noisy = z + sigma * sample_noise(rng, depth_mm.shape)
    return np.rint(noisy - _F(wrap_mm) * np.floor(noisy * _F(1 / wrap_mm)))


def add_outliers(
    rng: np.random.Generator, depth_mm: np.ndarray, *, fraction: float, limits_mm: tuple[float, float]
) -> np.ndarray:
    """Replace a `fraction` of all pixels with uniformly random depth. Limits of (0, 0) remove them instead."""
    result, count = depth_mm.copy(), int(fraction * depth_mm.size)
    result.ravel()[rng.integers(depth_mm.size, size=count)] = np.rint(rng.uniform(*limits_mm, count))
    return result


def fill_with_noise(
    rng: np.random.Generator, depth_mm: np.ndarray, *, density: float, min_depth_mm: float, max_noise_mm: float
) -> np.ndarray:
    """Replace a fraction `density` of the pixels with no depth, or beyond `min_depth_mm`, with random depth."""
    draws = rng.random(depth_mm.shape, _F)
    is_replaced = ((depth_mm == 0) | (depth_mm > min_depth_mm)) & (draws < density)
    return np.where(is_replaced, np.rint(draws * _F(max_noise_mm / density)), depth_mm)


def add_holes(rng: np.random.Generator, depth_mm: np.ndarray, *, sigma_px: float, threshold: float) -> np.ndarray:
    """Remove depth where noise of unit variance and correlation length `sigma_px` exceeds `threshold`."""
    noise = sample_noise(rng, depth_mm.shape, sigma_px) + _F(0.25) * sample_noise(rng, depth_mm.shape)
    return depth_mm * (noise < threshold)


def add_warp(rng: np.random.Generator, depth_mm: np.ndarray, *, amplitude_mm: float, sigma_px: float) -> np.ndarray:
    """Add a smooth depth error, as multipath reflections or a poor calibration do."""
    error_mm = _F(amplitude_mm) * sample_noise(rng, depth_mm.shape, sigma_px)
    return np.rint(np.maximum(depth_mm + error_mm, 0)) * (depth_mm > 0)


def quantize_depth(rng: np.random.Generator, depth_mm: np.ndarray, *, step_mm: float) -> np.ndarray:
    """Round depth to multiples of `step_mm`."""
    return np.rint(np.rint(depth_mm * _F(1 / step_mm)) * _F(step_mm))


def reduce_resolution(rng: np.random.Generator, depth_mm: np.ndarray, *, factor: float) -> np.ndarray:
    """Subsample by `factor` and enlarge again by repetition, as aligning coarse depth to a finer image does."""
    for axis, length in enumerate(depth_mm.shape):
        phase = rng.random()
        indices = (np.floor(np.arange(length) / factor + phase) - phase + 0.5) * factor
        depth_mm = depth_mm.take(np.rint(indices).astype(np.intp), axis, mode="clip")
    return depth_mm


def erode_edges(rng: np.random.Generator, depth_mm: np.ndarray, *, step_mm: float, threshold: float) -> np.ndarray:
    """Remove pixels on both sides of any depth step over `step_mm`, as a flying-pixel filter does.

    It acts only where smooth noise of unit variance is below `threshold`.
    """
    is_edge = np.zeros(depth_mm.shape, bool)
    for depth, edges in ((depth_mm, is_edge), (depth_mm.T, is_edge.T)):
        has_step = np.abs(depth[1:] - depth[:-1]) > step_mm
        edges[1:] |= has_step
        edges[:-1] |= has_step
    return depth_mm * ~(is_edge & (sample_noise(rng, depth_mm.shape, 1.5) < threshold))


def dilate_surfaces(rng: np.random.Generator, depth_mm: np.ndarray, *, width_px: int) -> np.ndarray:
    """Give each pixel the nearest depth in a square of `width_px`, as a driver's spatial hole filter does."""
    nearest_mm = ndimage.minimum_filter(np.where(depth_mm > 0, depth_mm, _F(np.inf)), width_px)
    return np.where(np.isfinite(nearest_mm), nearest_mm, _F(0))


def fill_holes(rng: np.random.Generator, depth_mm: np.ndarray, *, max_width_px: int, mode: int) -> np.ndarray:
    """Fill horizontal gaps of up to `max_width_px` from the left (`mode` 0), farther (1) or nearer (2) end."""
    return _fill_rows(np.ascontiguousarray(depth_mm), max_width_px, mode)


def blur_across_edges(rng: np.random.Generator, depth_mm: np.ndarray, *, strength: float) -> np.ndarray:
    """Average each pixel with its valid neighbors whatever their depth, as resizing by interpolation does."""
    valid = (depth_mm > 0).astype(_F)
    total, weight = depth_mm.copy(), valid.copy()
    for sums in (total, weight, total.T, weight.T):
        scaled = _F(strength) * sums
        sums[1:] += scaled[:-1]
        sums[:-1] += scaled[1:]
    return np.rint(valid * total / np.maximum(weight, _F(1e-3)))


@numba.njit(cache=True, nogil=True)
def _fill_rows(depth_mm: np.ndarray, max_width_px: int, mode: int) -> np.ndarray:
    result = depth_mm.copy()
    for line in result:
        previous = -1
        for column in range(len(line)):
            if line[column] == 0:
                continue
            if previous >= 0 and column - previous - 1 <= max_width_px:
                left, right = line[previous], line[column]
                value = left if mode == 0 else max(left, right) if mode == 1 else min(left, right)
                for gap in range(previous + 1, column):
                    line[gap] = value
            previous = column
    return result
