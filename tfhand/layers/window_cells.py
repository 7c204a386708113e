from typing import Any, NamedTuple

import keras
import numpy as np
from keras import ops

from tffit.keras_schema import register_stored_class
from tfhand.layers.portable_ops import Tensor, apply_step, compute_squared_norm, select_columns, to_cells
from tfhand.layers.votes import compute_cell_centers

CELL_PIXELS = 4
_RESIDUAL_SCALE_MM = 14.0
_MAX_RELATIVE_DEPTH = 1.15


class Frustum(NamedTuple):
    """The coordinate system of a window. x and y range from -1 to 1 across it, and z runs along its center ray.

    z is 0 at the window's center, and has the unit that x and y have there: `half_mm`.

    Attributes:
        center_ray: (B, 1, 3) the ray through the window's center, with z = 1.
        span: (B, 1, 3) the change of a ray per unit of x and of y.
        direction: (B, 1, 3) `center_ray`, normalized to length 1.
        distance_mm: (B, 1, 1) the distance from the camera to the center.
        half_mm: Half the window's size.
    """

    center_ray: Tensor
    span: Tensor
    direction: Tensor
    distance_mm: Tensor
    half_mm: float

    @classmethod
    def from_center(cls, center_mm: Tensor, side: Tensor, size_mm: float) -> "Frustum":
        """Create the frustum of a window around `center_mm` (B, 1, 3). x is mirrored where `side` (B, 1) is -1."""
        z, distance = center_mm[..., 2:], ops.sqrt(compute_squared_norm(center_mm))
        signed_half_mm = ops.reshape(side, (-1, 1, 1)) * (size_mm / 2)
        span = ops.concatenate([signed_half_mm, signed_half_mm * 0 + size_mm / 2, signed_half_mm * 0], axis=-1) / z
        return cls(center_mm / z, span, center_mm / distance, distance, size_mm / 2)

    def to_local(self, points_mm: Tensor) -> Tensor:
        """Transform `points_mm` (B, N, 3) from camera to frustum coordinates."""
        rays = points_mm / ops.maximum(points_mm[..., 2:], 1.0)
        lateral = (rays - self.center_ray)[..., :2] / self.span[..., :2]
        axial = ops.sum(points_mm * self.direction, axis=-1, keepdims=True) - self.distance_mm
        return ops.concatenate([lateral, axial * (1 / self.half_mm)], axis=-1)

    def to_camera(self, points: Tensor) -> Tensor:
        """Transform `points` (B, N, 3) from frustum coordinates to camera millimeters."""
        rays = self.center_ray + points * self.span
        axial_mm = points[..., 2:] * self.half_mm + self.distance_mm
        return rays * (axial_mm / ops.sum(rays * self.direction, axis=-1, keepdims=True))


class Cells(NamedTuple):
    """The cells' `features` (B, H, W, 35) and `positions` (B, H * W, 3), and the in-range pixel fraction (B, 1)."""

    features: Tensor
    positions: Tensor
    coverage: Tensor


@register_stored_class("tfhand>WindowCells")
class WindowCells(keras.layers.Layer):
    """Divides a window into cells of 4x4 pixels, the input of the voting encoder.

    A cell's features are the mask of its pixels within the depth range, their residuals from their mean depth, and its
    position in the `Frustum`. `from_window` and `from_points` prepare the call arguments.

    Call arguments:
        depth: (B, W, W) z in the frustum.
        is_valid: (B, W, W) 1 where there is depth, else 0.
    """

    def __init__(self, pixels: int, size_mm: float, **kwargs: Any) -> None:
        super().__init__(**{**kwargs, "dtype": "float32"})
        self.pixels, self.size_mm = pixels, size_mm

    def call(self, depth: Tensor, is_valid: Tensor) -> Cells:
        grid_size, cell_area = self.pixels // CELL_PIXELS, CELL_PIXELS**2
        depth = to_cells(depth, CELL_PIXELS)
        is_in_range = to_cells(is_valid, CELL_PIXELS) * apply_step(_MAX_RELATIVE_DEPTH - ops.abs(depth))
        sum_matrix = np.ones((cell_area, cell_area), np.float32)
        mean = ops.matmul(is_in_range * depth, sum_matrix) / ops.maximum(ops.matmul(is_in_range, sum_matrix), 1.0)
        residual = is_in_range * ops.tanh((depth - mean) * (self.size_mm / 2 / _RESIDUAL_SCALE_MM))
        grid = np.pad(compute_cell_centers(grid_size, grid_size).T, ((0, 0), (0, 1))).reshape(
            1, grid_size, grid_size, 3
        )
        positions = ops.matmul(mean, np.eye(cell_area, 3, 2, np.float32)) + grid
        features = ops.concatenate([is_in_range, residual, positions], axis=-1)
        coverage = ops.reshape(ops.mean(ops.reshape(is_in_range, (-1, 1, self.pixels**2)), axis=2), (-1, 1))
        return Cells(features, ops.reshape(positions, (-1, grid_size**2, 3)), coverage)

    def from_window(self, window: Tensor, camera: Tensor, side: Tensor) -> tuple[Frustum, Cells]:
        """Return the frustum and cells of `window` (B, W, W) and `camera` (B, 4), mirrored where `side` is -1."""
        camera = ops.reshape(camera, (-1, 1, 4))
        pitch_mm = self.size_mm / self.pixels
        center_xy_mm = ((self.pixels - 1) / 2 - camera[..., 2:]) * pitch_mm
        frustum = Frustum.from_center(
            ops.concatenate([center_xy_mm, camera[..., :1] * pitch_mm], axis=-1), side, self.size_mm
        )
        mirrored = ops.matmul(window, np.eye(self.pixels, dtype=np.float32)[::-1].copy())
        window = window + ops.reshape(0.5 - 0.5 * side, (-1, 1, 1)) * (mirrored - window)
        # The distance along the center ray per millimeter of depth is linear across the window.
        center_rate = ops.sum(frustum.center_ray * frustum.direction, axis=-1, keepdims=True)
        slopes = ops.concatenate([(frustum.span * frustum.direction)[..., :2], center_rate], axis=-1)
        grid = np.pad(compute_cell_centers(self.pixels, self.pixels), ((0, 1), (0, 0)), constant_values=1)
        rates = ops.reshape(ops.matmul(slopes, grid), (-1, self.pixels, self.pixels))
        return frustum, self((window * rates - frustum.distance_mm) * (1 / frustum.half_mm), apply_step(window))

    def from_points(self, points_mm: Tensor, center_mm: Tensor, side: Tensor) -> tuple[Frustum, Cells]:
        """Rasterize `points_mm` (B, N, 3) around `center_mm` (B, 1, 3), and return the frustum and cells.

        Each point is splatted as a Gaussian, in two matrix products. Nearer points have exponentially more weight.
        """
        frustum = Frustum.from_center(center_mm, side, self.size_mm)
        local_points = frustum.to_local(points_mm)
        pixel_centers = compute_cell_centers(1, self.pixels)[0]
        # The splats are just large enough to close the gaps between N points on a hand.
        sharpness = -0.8 * points_mm.shape[1]
        x, y, z = (select_columns(local_points, [axis] * self.pixels) for axis in range(3))
        columns, rows = (ops.exp(ops.square(coordinate - pixel_centers) * sharpness) for coordinate in (x, y))

        def splat_weights(weights: Tensor) -> Tensor:
            return ops.matmul(ops.transpose(weights, (0, 2, 1)), columns)

        depth_weights = rows * ops.exp(ops.clip(z, -1.2, 1.2) * -8)
        depth = splat_weights(depth_weights * z) / ops.maximum(splat_weights(depth_weights), 1e-9)
        return frustum, self(depth, apply_step(splat_weights(rows) - 0.45))

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "pixels": self.pixels, "size_mm": self.size_mm}
