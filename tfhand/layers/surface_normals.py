from typing import Any

import keras
import numpy as np
from keras import ops

from tffit.keras_schema import register_stored_class
from tfhand.layers.portable_ops import (
    Tensor,
    compute_adjugate,
    compute_ball_margin,
    normalize_trace,
    normalize_vectors,
    select_columns,
)

_ROWS, _COLUMNS = np.divmod(np.arange(9), 3)
_SUM_ROWS = np.eye(3, dtype=np.float32)[_ROWS]
# The visible surface area of a hand and wrist, in box units.
_HAND_AREA = 0.25


@register_stored_class("tfhand>SurfaceNormals")
class SurfaceNormals(keras.layers.Layer):
    """Estimates camera-facing unit normals by fitting a plane to each point's neighborhood.

    The neighborhood is a ball sized to contain about `neighbours` points, with weights that fall to zero at its
    boundary. All covariances are then one matrix product, whereas a k-NN search would cost more than the network.

    Call arguments:
        points: (B, N, 3) in box units.
        to_camera: (B, 1, 3), the camera's position in the same frame.
    """

    def __init__(self, neighbours: int = 30, **kwargs: Any) -> None:
        super().__init__(**{**kwargs, "dtype": "float32"})
        self.neighbours = neighbours

    def call(self, points: Tensor, to_camera: Tensor) -> Tensor:
        radius_squared = _HAND_AREA * self.neighbours / (np.pi * points.shape[1])
        weights = ops.relu(compute_ball_margin(points, points, radius_squared))
        terms = ops.concatenate(
            [select_columns(points, _ROWS) * select_columns(points, _COLUMNS), points, points[..., :1] * 0 + 1], -1
        )
        sums = ops.matmul(weights, terms)
        moments = sums / (select_columns(sums, [12]) + 1e-12)
        products = select_columns(moments, range(9))
        covariance = products - select_columns(moments, _ROWS + 9) * select_columns(moments, _COLUMNS + 9)
        # The ridge is far above rounding error, so an isolated point's normal is the direction of the camera.
        ridge = 2e-3 * radius_squared * np.eye(3, dtype=np.float32).ravel()
        inverse = compute_adjugate(normalize_trace(covariance + ridge))
        # Inverse iteration. The matrix is positive definite, so the result keeps facing the camera.
        normals = to_camera - points
        for _ in range(3):
            normals = ops.matmul(inverse * select_columns(normals, _COLUMNS), _SUM_ROWS)
        return normalize_vectors(normals)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "neighbours": self.neighbours}
