"""Precomputed tiling noise. Sampling a texture at a random offset is much cheaper than generating noise."""

from functools import cache

import numba
import numpy as np
from scipy.ndimage import gaussian_filter

TEXTURE_SIZE = 1024
_SIGMAS_PX = (0, 1.3, 4)


@cache
def get_noise_textures() -> np.ndarray:
    """Return three (1024, 1024) textures of unit variance: white noise, and noise blurred by 1.3 and 4 pixels."""
    white = np.random.default_rng(0).standard_normal((len(_SIGMAS_PX), TEXTURE_SIZE, TEXTURE_SIZE), np.float32)
    layers = [gaussian_filter(layer, sigma, mode="wrap") for layer, sigma in zip(white, _SIGMAS_PX, strict=True)]
    return np.stack([layer / layer.std() for layer in layers])


def sample_noise(rng: np.random.Generator, shape: tuple[int, ...], sigma_px: float = 0.0) -> np.ndarray:
    """Return Gaussian noise of unit variance, correlated as if blurred by `sigma_px`. 0 gives white noise."""
    row, column = (int(offset) for offset in rng.random(2) * TEXTURE_SIZE)
    layer, stride = (2, _SIGMAS_PX[2] / sigma_px) if sigma_px else (0, 1.0)
    return _sample_texture(get_noise_textures()[layer], shape[0], shape[1], row, column, stride)


@numba.njit(cache=True, nogil=True)
def _sample_texture(texture: np.ndarray, height: int, width: int, top: int, left: int, stride: float) -> np.ndarray:
    columns = np.empty(width, np.uint32)
    for column in range(width):
        columns[column] = (left + int(column * stride)) & (TEXTURE_SIZE - 1)
    noise = np.empty((height, width), np.float32)
    for row in range(height):
        line = texture[(top + int(row * stride)) & (TEXTURE_SIZE - 1)]
        for column in range(width):
            noise[row, column] = line[columns[column]]
    return noise
