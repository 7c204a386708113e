"""Image operations that the simulators share: smooth noise, warping and the camera response."""

from functools import cache

import numba
import numpy as np

from tfedge.palms.acquisition.landmarks import RotatedRoi
from tfedge.palms.filters import apply_gaussian_blur, build_centered_grid, build_resampling_matrix

_FLOAT32 = np.float32


def sample_smooth_noise(rng: np.random.Generator, size: int, cells: int) -> np.ndarray:
    """Sample `size` x `size` noise of about unit variance, upsampled from a `cells` x `cells` grid."""
    upsampler = _build_noise_upsampler(size, cells)
    return upsampler @ rng.standard_normal((cells, cells), _FLOAT32) @ upsampler.T


def apply_blur(image: np.ndarray, sigma: float) -> np.ndarray:
    """Apply a Gaussian blur to a square `image`. `sigma` is rounded to 0.1 to bound the kernel cache."""
    return apply_gaussian_blur(image, round(sigma, 1)) if sigma > 0.25 else image


def apply_camera_response(rng: np.random.Generator, intensity: np.ndarray, max_noise: float) -> np.ndarray:
    """Convert `intensity` in [0, 1] to 8-bit levels, with a random gamma and noise of std up to `max_noise`."""
    values = intensity.clip(_FLOAT32(1e-4), _FLOAT32(1)) ** _FLOAT32(rng.uniform(0.7, 1.3)) * _FLOAT32(255)
    values += _FLOAT32(max_noise * rng.random() ** 2) * rng.standard_normal(intensity.shape, _FLOAT32)
    return np.rint(values).clip(_FLOAT32(0), _FLOAT32(255))


def compute_roi_coordinates(roi: RotatedRoi, pixels: int) -> np.ndarray:
    """Return the source coordinates of each pixel in a `pixels` x `pixels` crop of `roi`."""
    return np.complex64(roi.center) + np.complex64(roi.half_axis) * _build_unit_grid(pixels)


@numba.njit(cache=True, nogil=True, fastmath=True)
def sample_bilinear(image: np.ndarray, coordinates: np.ndarray) -> np.ndarray:
    """Sample `image` bilinearly at 2-D `coordinates`, given as column + row * 1j. Samples outside it are 0."""
    height, width = image.shape
    result = np.zeros(coordinates.shape, _FLOAT32)
    for i in range(coordinates.shape[0]):
        for j in range(coordinates.shape[1]):
            x, y = coordinates[i, j].real, coordinates[i, j].imag
            if 0 <= x < width - 1 and 0 <= y < height - 1:
                left, top = int(x), int(y)
                x, y = x - _FLOAT32(left), y - _FLOAT32(top)
                upper = _FLOAT32(image[top, left]) * (_FLOAT32(1) - x) + _FLOAT32(image[top, left + 1]) * x
                lower = _FLOAT32(image[top + 1, left]) * (_FLOAT32(1) - x) + _FLOAT32(image[top + 1, left + 1]) * x
                result[i, j] = upper + (lower - upper) * y
    return result


@cache
def _build_unit_grid(pixels: int) -> np.ndarray:
    x, y = build_centered_grid(pixels).reshape(2, pixels, pixels) * (2 / pixels)
    return x + 1j * y


@cache
def _build_noise_upsampler(size: int, cells: int) -> np.ndarray:
    matrix = build_resampling_matrix(size, cells)
    return matrix / np.linalg.norm(matrix, axis=1).mean()
