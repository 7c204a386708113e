"""Lens distortion, in OpenCV's form of the Brown-Conrady and rational models."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

# The normalized offset of a ray outside the model's valid range, which projects it out of the image.
_OUT_OF_RANGE_OFFSET = 1e3
_UNDISTORT_ITERATIONS = 4


@dataclass(frozen=True)
class DistortionModel:
    """Distortion coefficients in OpenCV's order. They apply to normalized coordinates, x / z and y / z."""

    k1: float = 0.0
    k2: float = 0.0
    p1: float = 0.0
    p2: float = 0.0
    k3: float = 0.0
    k4: float = 0.0
    k5: float = 0.0
    k6: float = 0.0

    def distort(self, x: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the distorted coordinates of the normalized coordinates `x` and `y`."""
        r2 = x * x + y * y
        factor = self._compute_radial_factor(r2) + (2 * self.p1) * y + (2 * self.p2) * x
        offset = (r2 > self._radius_table[0][-1] ** 2) * np.float32(_OUT_OF_RANGE_OFFSET)
        return x * factor + self.p2 * r2 + offset, y * factor + self.p1 * r2

    def undistort(self, x: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Invert `distort`: the radial term by table lookup, and the small tangential term by fixed-point iteration."""
        undistorted_radii, distorted_radii = self._radius_table
        radial_x, radial_y = x, y
        for _ in range(_UNDISTORT_ITERATIONS if self.p1 or self.p2 else 1):
            radius = np.hypot(radial_x, radial_y) + 1e-12
            scale = np.interp(radius, distorted_radii, undistorted_radii) / radius
            ideal_x, ideal_y = radial_x * scale, radial_y * scale
            r2, tangential = ideal_x**2 + ideal_y**2, 2 * (self.p1 * ideal_y + self.p2 * ideal_x)
            radial_x, radial_y = x - ideal_x * tangential - self.p2 * r2, y - ideal_y * tangential - self.p1 * r2
        return ideal_x, ideal_y

    def flip_horizontally(self) -> "DistortionModel":
        return replace(self, p2=-self.p2)

    def _compute_radial_factor(self, r2: np.ndarray) -> np.ndarray:
        factor = 1 + r2 * (self.k1 + r2 * (self.k2 + r2 * self.k3))
        if self.k4 or self.k5 or self.k6:
            factor /= 1 + r2 * (self.k4 + r2 * (self.k5 + r2 * self.k6))
        return factor

    @cached_property
    def _radius_table(self) -> tuple[np.ndarray, np.ndarray]:
        """Undistorted and distorted radii over the monotonic range. Beyond it, the polynomial is not invertible."""
        undistorted = np.linspace(0, 4, 4001)
        distorted = undistorted * self._compute_radial_factor(undistorted**2)
        end = 1 + np.append(np.diff(distorted) > 0, False).argmin()
        return undistorted[:end], distorted[:end]
