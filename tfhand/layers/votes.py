from typing import Any

import keras
import numpy as np
from keras import ops

from tffit.keras_schema import register_stored_class
from tfhand.layers.portable_ops import Tensor, split


@register_stored_class("tfhand>Votes")
class Votes(keras.layers.Layer):
    """Computes points as the weighted means of votes from an image's cells.

    For each point, the input (B, H, W, 3 * points) has each cell's weight logit, then its x and y offsets to the point.
    Positions range from -1 to 1 across the image, and offsets are in units of `offset_scale`. If the cells' `positions`
    (B, H * W, D) are given, points and offsets have D coordinates instead of two.

    Returns:
        `points` (B, points, D), the cells' `weights` and `logits` (B, points, H * W), and, for the loss, their `votes`
        (B, points, D, H * W).
    """

    def __init__(self, offset_scale: float = 0.25, **kwargs: Any) -> None:
        super().__init__(**{**kwargs, "dtype": "float32"})
        self.offset_scale = offset_scale

    def call(self, cells: Tensor, positions: Tensor = None) -> dict[str, Tensor]:
        _, height, width, channels = cells.shape
        positions = compute_cell_centers(height, width).T if positions is None else positions
        cell_count, dimension_count = positions.shape[-2:]
        point_count = channels // (dimension_count + 1)
        planes = ops.transpose(ops.reshape(cells, (-1, cell_count, channels)), (0, 2, 1))
        logits, offsets = split(planes, [point_count], axis=1)
        weights = ops.softmax(logits)
        # The mean vote is the mean position plus the mean offset. This form uses only ops that the GPU supports.
        tiled_weights = ops.reshape(
            ops.concatenate([weights] * dimension_count, axis=2), (-1, dimension_count * point_count, cell_count)
        )
        mean_offsets = ops.reshape(ops.sum(offsets * tiled_weights, axis=2), (-1, point_count, dimension_count))
        origins = ops.expand_dims(ops.swapaxes(positions, -1, -2), -3)
        return {
            "points": ops.matmul(weights, positions) + self.offset_scale * mean_offsets,
            "weights": weights,
            "logits": logits,
            "votes": ops.reshape(offsets, (-1, point_count, dimension_count, cell_count)) * self.offset_scale + origins,
        }

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "offset_scale": self.offset_scale}


def compute_cell_centers(height: int, width: int) -> np.ndarray:
    """Return the x and y (2, H * W) of each cell's center, in [-1, 1]."""
    rows, columns = np.indices((height, width), np.float32).reshape(2, -1) + 0.5
    return np.stack([2 * columns / width - 1, 2 * rows / height - 1])


def compute_voting_loss(outputs: dict[str, Tensor], points: Tensor, positions: np.ndarray, radius: float) -> Tensor:
    """Return the loss of each target in `points` (B, J, D).

    It sums the point's error, the error of the votes near it, and the KL divergence of the cell weights from a Gaussian
    of width `radius`. Distances for that Gaussian are in the image plane, between `points` and `positions` (2, H * W).
    """
    targets = points[..., None]
    target_weights = ops.softmax(
        (ops.matmul(points[..., :2], 2 * positions) - np.square(positions).sum(axis=0)) * (0.5 / radius**2)
    )
    vote_error = ops.sum(target_weights * _compute_distance(outputs["votes"] - targets), axis=2)
    kl_divergence = ops.sum(
        target_weights * (ops.log(target_weights + 1e-9) - ops.log_softmax(outputs["logits"])), axis=2
    )
    return _compute_distance(outputs["points"] - points) + 0.5 * vote_error + 0.3 * radius * kl_divergence


def _compute_distance(offsets: Tensor) -> Tensor:
    return ops.sqrt(ops.sum(offsets * offsets, axis=2) + 1e-5)
