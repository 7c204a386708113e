from typing import Any, NamedTuple

import keras
import numpy as np
from keras import ops

from tffit.keras_schema import register_stored_class
from tfhand.layers.portable_ops import Tensor, compute_adjugate, cross, normalize_trace, normalize_vectors

_SQUARING_COUNT = 8
_MIN_EXTENT_MM = 10.0
# The up and forward directions, slightly perturbed so that no axis of a synthetic cloud is orthogonal to them.
_INITIAL_VECTORS = np.array([[[[2e-3, -1, 1e-3]], [[1e-3, 2e-3, 1]]]], np.float32)


class Box(NamedTuple):
    """A coordinate transform: `origin` (B, 1, 3), `axes` (B, 3, 3) as columns, and `scale` (B, 1, 1 or 3)."""

    origin: Tensor
    axes: Tensor
    scale: Tensor

    def to_local(self, points_mm: Tensor) -> Tensor:
        return ops.matmul(points_mm - self.origin, self.axes) / self.scale

    def to_camera(self, points: Tensor) -> Tensor:
        return ops.matmul(points * self.scale, ops.transpose(self.axes, (0, 2, 1))) + self.origin


@register_stored_class("tfhand>OrientedBox")
class OrientedBox(keras.layers.Layer):
    """Computes the principal axes of points (B, N, 3) in millimeters, as a `Box` (paper, section 3.1).

    The first axis points up in the image and the third away from the camera. The unit is 1.2 times the extent along the
    first. TFLite has no eigensolver, so the axes come from power iteration on the covariance and its adjugate; starting
    from the up and forward directions also fixes their signs.

    Args:
        origin: "mean" puts the origin at the points' mean, as the paper does. "center" keeps it at the window's center,
            which a forearm or a desk cannot bias.
    """

    def __init__(self, origin: str = "mean", **kwargs: Any) -> None:
        super().__init__(**{**kwargs, "dtype": "float32"})
        self.origin = origin

    def call(self, points: Tensor) -> Box:
        mean = ops.mean(points, axis=1, keepdims=True)
        offsets = points - mean
        covariance = _compute_gram_matrix(offsets)
        covariance = normalize_trace(ops.reshape(covariance, (-1, 1, 9)), ridge=1e-3)
        power = ops.concatenate([covariance, compute_adjugate(covariance)], axis=1)
        for _ in range(_SQUARING_COUNT // 2):
            power = ops.reshape(normalize_trace(ops.reshape(power, (-1, 2, 9))), (-1, 2, 3, 3))
            power = _compute_gram_matrix(_compute_gram_matrix(power))
        eigenvectors = ops.sum(power * _INITIAL_VECTORS, axis=-1)
        first = normalize_vectors(eigenvectors[:, :1])
        second = normalize_vectors(cross(eigenvectors[:, 1:], first))
        axes = ops.transpose(ops.concatenate([first, second, cross(first, second)], axis=1), (0, 2, 1))
        projections = ops.sum(offsets * first, axis=-1, keepdims=True)
        extent = ops.max(projections, axis=1, keepdims=True) + ops.max(-projections, axis=1, keepdims=True)
        return Box(mean * float(self.origin == "mean"), axes, 1.2 * ops.maximum(extent, _MIN_EXTENT_MM))

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "origin": self.origin}


def _compute_gram_matrix(x: Tensor) -> Tensor:
    """Return `x` transposed times `x`. One operand is scaled, since the GPU aborts if both are the same tensor."""
    return ops.matmul(ops.swapaxes(x * 2.0, -1, -2), x) * 0.5
