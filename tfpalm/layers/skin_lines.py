from typing import Any

import keras
import numpy as np
from keras import ops

from tfedge.palms.filters import build_resampling_matrix
from tffit.keras_schema import register_stored_class
from tfhand.layers.portable_ops import Tensor, apply_ramp, apply_separable_filter

CELL_PIXELS = 4
# Brightness is 0 to 255. Contrasts are differences of its logarithm.
_BLACK_LEVEL, _SATURATION_LEVEL = 10.0, 250.0
_MIN_TEXTURE, _MAX_TEXTURE = 0.0008, 0.042
_MAX_CELL_CONTRAST, _MAX_LEVEL_DEVIATION = 0.6, 0.75


@register_stored_class("tfpalm>SkinLines")
class SkinLines(keras.layers.Layer):
    """Extracts the skin lines from square grayscale `pixels` (B, S, S), normalizing illumination and contrast.

    A 4x4 cell and its neighbors are masked as non-skin if the cell is black, saturated or textureless, has an edge or a
    texture stronger than skin has, or deviates strongly from the mean brightness. The caller masks any other non-skin
    pixels by setting them to black.

    Returns:
        `image` (B, S, S, 1), which is 0 where masked, and three (B, 1) quality measures: `area`, the skin fraction;
            `sharpness`, the ratio of fine to coarse line amplitude; and `grain`, the ratio of pixel noise to fine
            lines.
    """

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**{**kwargs, "dtype": "float32"})

    def call(self, pixels: Tensor) -> dict[str, Tensor]:
        size = pixels.shape[1]
        cells = size // CELL_PIXELS
        # Each matrix is a separable filter, applied to the rows and then to the columns.
        to_cells = np.kron(np.eye(cells), np.full(CELL_PIXELS, 1 / CELL_PIXELS))
        to_pixels, cell_blur = build_resampling_matrix(size, cells), build_resampling_matrix(cells, cells, 1.3)

        log_intensity = ops.log(pixels + 4)
        blurred = apply_separable_filter(log_intensity, build_resampling_matrix(size, size, 0.9))
        pixel_noise = ops.abs(log_intensity - blurred)
        mask = _compute_skin_mask(
            pixels,
            blurred,
            apply_separable_filter(pixel_noise, to_cells),
            apply_separable_filter(log_intensity, to_cells),
        )
        pixel_mask = apply_separable_filter(mask, CELL_PIXELS * to_cells.T)

        def compute_local_mean(values: Tensor, matrix: np.ndarray) -> Tensor:
            totals = apply_separable_filter(apply_separable_filter(values, to_cells) * mask, matrix)
            return apply_separable_filter(totals / (apply_separable_filter(mask, matrix) + 1e-4), to_pixels)

        def compute_masked_mean(values: Tensor) -> Tensor:
            return _sum_pixels(values * pixel_mask) / (_sum_pixels(pixel_mask) + 1)

        illumination = compute_local_mean(log_intensity, cell_blur)
        lines = (log_intensity - illumination) * pixel_mask
        power = lines * lines
        image = lines * ops.rsqrt(
            compute_local_mean(power, build_resampling_matrix(cells, cells, 2.5))
            + 0.1 * compute_masked_mean(power)
            + 1e-7
        )

        coarse_blurred = apply_separable_filter(log_intensity, build_resampling_matrix(size, size, 2.0))
        fine, coarse = (
            compute_masked_mean(ops.abs(blurred - coarse_blurred)) + 1e-5,
            compute_masked_mean(ops.abs(coarse_blurred - illumination)) + 1e-5,
        )
        return {
            "image": ops.reshape(ops.clip(image, -4, 4), (-1, size, size, 1)),
            "area": ops.reshape(_sum_pixels(mask) / cells**2, (-1, 1)),
            "sharpness": ops.reshape(fine / coarse, (-1, 1)),
            "grain": ops.reshape(compute_masked_mean(pixel_noise) / fine, (-1, 1)),
        }


def _compute_skin_mask(pixels: Tensor, blurred: Tensor, texture: Tensor, level: Tensor) -> Tensor:
    def apply_max_pool(values: Tensor, size: int = CELL_PIXELS, stride: int = CELL_PIXELS) -> Tensor:
        pooled = ops.max_pool(ops.reshape(values, (-1, *values.shape[1:], 1)), size, stride, "same")
        return ops.reshape(pooled, (-1, *pooled.shape[1:3]))

    def apply_soft_threshold(values: Tensor, limit: float) -> Tensor:
        return apply_ramp(values, 0.9 * limit, limit)

    clipped = apply_ramp(
        apply_max_pool(ops.abs(pixels - (_SATURATION_LEVEL + _BLACK_LEVEL) / 2)),
        (_SATURATION_LEVEL - _BLACK_LEVEL) / 2 - 1,
        (_SATURATION_LEVEL - _BLACK_LEVEL) / 2,
    )
    edges = apply_soft_threshold(apply_max_pool(blurred) + apply_max_pool(-blurred), _MAX_CELL_CONTRAST)
    # Only the interior of a uniform region is reliably textureless, so dilate it to the region's boundary.
    textureless = apply_max_pool(1 - apply_soft_threshold(apply_max_pool(texture, 3, 1), _MIN_TEXTURE), 5, 1)
    non_skin = ops.maximum(
        ops.maximum(clipped, edges), ops.maximum(textureless, apply_soft_threshold(texture, _MAX_TEXTURE))
    )
    mean_level = _sum_pixels(level * (1 - non_skin)) / (_sum_pixels(1 - non_skin) + 1e-3)
    non_skin = ops.maximum(non_skin, apply_soft_threshold(ops.abs(level - mean_level), _MAX_LEVEL_DEVIATION))
    return 1 - apply_max_pool(non_skin, 3, 1)


def _sum_pixels(images: Tensor) -> Tensor:
    return ops.reshape(ops.sum(ops.reshape(images, (-1, images.shape[1] * images.shape[2])), axis=1), (-1, 1, 1))
