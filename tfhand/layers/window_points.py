from typing import Any, NamedTuple

import keras
import numpy as np
from keras import ops

from tffit.keras_schema import register_stored_class
from tfhand.layers.portable_ops import Tensor, apply_step, gather, take_rows


class SampledPoints(NamedTuple):
    """`points` (B, N, 3) in millimeters relative to `center` (B, 1, 3), and the fraction of pixels inside the crop."""

    points: Tensor
    center: Tensor
    coverage: Tensor


@register_stored_class("tfhand>WindowPoints")
class WindowPoints(keras.layers.Layer):
    """Back-projects a depth window, crops it around its center, and samples a fixed number of points.

    Pixels are taken in ordered-dither rank, so every prefix of the points is evenly spread and serves as
    a set of centroids. If there are too few pixels, points are repeated; an empty window gives zeros.

    Args:
        points: The number of points to sample.
        size_mm: The window's span at its center's depth, as in `DepthCropConfig`.
        crop: "ball" or "cube", of that span.

    Call arguments:
        window: (B, W, W) depth in millimeters, 0 for none.
        camera: (B, 4) fx, fy, cx, cy of the window.
        side: (B, 1), +1 or -1. With -1 the pixels are ranked from the other edge, as in a mirror.
        bounds: Optional (B, 6) lower and upper corner, in camera millimeters, to crop to as well.
    """

    def __init__(self, points: int, size_mm: float, crop: str = "ball", **kwargs: Any) -> None:
        super().__init__(**{**kwargs, "dtype": "float32"})
        self.points, self.size_mm, self.crop = points, size_mm, crop

    def call(self, window: Tensor, camera: Tensor, side: Tensor, bounds: Tensor = None) -> SampledPoints:
        pixels = window.shape[1]
        camera = ops.reshape(camera, (-1, 1, 4))
        focal, principal = camera[..., :2], camera[..., 2:]

        def unproject_pixels(grid: Tensor, z: Tensor) -> Tensor:
            return ops.concatenate([(grid - principal) / focal * z, z], axis=-1)

        center = unproject_pixels((pixels - 1) / 2, camera[..., :1] * (self.size_mm / pixels))
        pixel_indices = np.arange(pixels, dtype=np.float32)
        x = (pixel_indices[None, None] - camera[..., 2:3]) / camera[..., 0:1] * window
        y = (pixel_indices[None, :, None] - camera[..., 3:4]) / camera[..., 1:2] * window
        is_inside = apply_step(ops.minimum(self._compute_crop_margin((x, y, window), center, bounds), window))
        valid_count = ops.sum(ops.reshape(is_inside, (-1, 1, pixels**2)), axis=-1)

        priority = pixels**2 - compute_dither_ranks(pixels)
        flip = ops.reshape(0.5 - 0.5 * side, (-1, 1, 1))
        priority = is_inside * (priority + flip * (priority[:, ::-1] - priority))
        _, ranked = ops.top_k(ops.reshape(priority, (-1, pixels**2)), self.points)

        grid = np.stack(np.meshgrid(pixel_indices, pixel_indices), axis=-1).reshape(-1, 2)
        coordinates = ops.reshape(gather(grid, ops.reshape(ranked, (-1,))), (-1, self.points, 2))
        points = unproject_pixels(coordinates, take_rows(ops.reshape(window, (-1, pixels**2, 1)), ranked)) - center
        slots, period = np.arange(self.points, dtype=np.float32), ops.maximum(valid_count, 1.0)
        wrapped_indices = ops.cast(slots - ops.floor((slots + 0.5) / period) * period, "int32")
        return SampledPoints(
            take_rows(points, wrapped_indices) * apply_step(valid_count)[..., None], center, valid_count / pixels**2
        )

    def _compute_crop_margin(self, axes: tuple[Tensor, ...], center: Tensor, bounds: Tensor) -> Tensor:
        """Return a per-pixel margin that is positive inside the crop and inside any `bounds`."""
        half_size_mm = self.size_mm / 2
        x, y, z = (axis - center[..., i : i + 1] for i, axis in enumerate(axes))
        # The window's own edges are four of the cube's faces.
        margin = half_size_mm**2 - (x * x + y * y + z * z if self.crop == "ball" else z * z)
        if bounds is not None:
            bounds = ops.reshape(bounds, (-1, 1, 6))
            for i, axis in enumerate(axes):
                margin = ops.minimum(
                    margin, ops.minimum(axis - bounds[..., i : i + 1], bounds[..., i + 3 : i + 4] - axis)
                )
        return margin

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "points": self.points, "size_mm": self.size_mm, "crop": self.crop}


def compute_dither_ranks(pixels: int) -> np.ndarray:
    """Return the ranks 0 to pixels² - 1, arranged as a Bayer matrix."""
    bayer = np.zeros((1, 1))
    while len(bayer) < pixels:
        bayer = np.block([[4 * bayer, 4 * bayer + 2], [4 * bayer + 3, 4 * bayer + 1]])
    return bayer[:pixels, :pixels].ravel().argsort().argsort().reshape(pixels, pixels).astype(np.float32)
