"""Blurring and resampling of small float32 images. At these sizes, matrix products are faster than Pillow's filters."""

from functools import cache
from typing import Any

import numpy as np


def blur_3x3(image: np.ndarray) -> np.ndarray:
    """Return `image` after a 3x3 blur on the flattened array. Its border must be 0, which separates the rows."""
    flattened = image.ravel()
    for stride in (1, image.shape[1]):
        neighbor_sum = flattened[: -2 * stride] + flattened[2 * stride :]
        neighbor_sum *= 0.22
        flattened = 0.56 * flattened
        flattened[stride:-stride] += neighbor_sum
    return flattened.reshape(image.shape)


def apply_gaussian_blur(image: np.ndarray, sigma: float) -> np.ndarray:
    """Return a square `image` blurred by a Gaussian of `sigma` pixels."""
    kernel = build_resampling_matrix(image.shape[0], image.shape[0], sigma)
    return kernel @ image @ kernel.T


@cache
def build_resampling_matrix(size: int, source_size: int, sigma: float | None = None) -> np.ndarray:
    """Return the (size, source_size) Gaussian resampling matrix. The default `sigma` just prevents aliasing."""
    sigma = sigma or 0.55 * max(1, source_size / size)
    return build_gaussian_weights((np.arange(size) + 0.5) * source_size / size - 0.5, source_size, sigma)


def build_gaussian_weights(positions: np.ndarray, source_size: int, sigma: float) -> np.ndarray:
    """Return one row of normalized Gaussian weights over `source_size` samples for each of `positions`."""
    distances = np.abs(np.subtract.outer(positions, np.arange(source_size))) / sigma
    kernel = np.exp(-0.5 * distances**2) * (distances < 4)
    return (kernel / kernel.sum(axis=1, keepdims=True)).astype(np.float32)


def warp_bilinear(image: np.ndarray, matrix: np.ndarray, center: np.ndarray, size: int) -> np.ndarray:
    """Return a (size, size) affine warp of `image`, with bilinear interpolation and a replicated border.

    Args:
        image: The (H, W) source.
        matrix: 2x2. Its columns are the source offsets for one output pixel to the right and one down.
        center: The (column, row) in `image` of the output's center.
        size: The edge length of the output.
    """
    height, width = image.shape
    coordinates = matrix.astype(np.float32) @ build_centered_grid(size)
    for axis, start, length in zip(coordinates, center.tolist(), (width, height), strict=True):
        axis += start
        axis.clip(np.float32(0), np.float32(length - 1.001), out=axis)
    integer_part = np.floor(coordinates)
    coordinates -= integer_part
    flattened, index = image.ravel(), (integer_part[1] * width + integer_part[0]).astype(np.intp)
    a, b, c, d = (flattened[offset:].take(index, mode="wrap") for offset in (0, 1, width, width + 1))
    return _interpolate_in_place(
        _interpolate_in_place(a, b, coordinates[0]), _interpolate_in_place(c, d, coordinates[0]), coordinates[1]
    ).reshape(size, size)


@cache
def build_centered_grid(size: int) -> np.ndarray:
    """Return the (2, size * size) column and row of each pixel of a square, relative to its center."""
    return np.indices((size, size), np.float32)[::-1].reshape(2, -1) - np.float32((size - 1) / 2)


def clear_border(image: np.ndarray) -> np.ndarray:
    """Set the outermost pixels of `image` to 0 in place, and return it."""
    image[0] = image[-1] = image[:, 0] = image[:, -1] = 0
    return image


def _interpolate_in_place(start: np.ndarray, end: np.ndarray, fraction: np.ndarray) -> np.ndarray:
    """Interpolate linearly from `start` to `end` by `fraction`, overwriting `end`."""
    end -= start
    end *= fraction
    end += start
    return end


def soft_clip(values: np.ndarray, xp: Any = np) -> np.ndarray:
    """Compress `values` smoothly into (-1, 1). Those near 0 are almost unchanged."""
    return values / xp.sqrt(1 + values * values)
