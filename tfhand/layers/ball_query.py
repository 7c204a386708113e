from typing import Any

import keras
import numpy as np
from keras import ops

from tffit.keras_schema import register_stored_class
from tfhand.layers.portable_ops import Tensor, apply_step, argmax, compute_ball_margin


@register_stored_class("tfhand>BallQuery")
class BallQuery(keras.layers.Layer):
    """Finds the neighbor indices (B, M, K) of `centers` (B, M, 3) among `points` (B, N, 3).

    A neighbor outside the radius is replaced by the nearest point, which for a centroid is the centroid itself.

    Args:
        neighbours: The neighbor count K.
        radius_squared: The squared radius, in the unit of `points`.
        search: "exact" takes the K nearest points. "runs" splits the points into K contiguous runs and takes the
            nearest of each, which is many times faster but requires every run to cover the whole cloud.
    """

    def __init__(self, neighbours: int, radius_squared: float, search: str = "exact", **kwargs: Any) -> None:
        super().__init__(**{**kwargs, "dtype": "float32"})
        if search not in ("exact", "runs"):
            raise ValueError(f"search: expected 'exact' or 'runs', got {search!r}")
        self.neighbours, self.radius_squared, self.search = neighbours, radius_squared, search

    def call(self, centers: Tensor, points: Tensor) -> Tensor:
        margins = compute_ball_margin(ops.stop_gradient(centers), ops.stop_gradient(points), self.radius_squared)
        center_count, point_count = centers.shape[1], points.shape[1]
        if self.search == "exact":
            best_margins, index = ops.top_k(margins, self.neighbours)
            index = ops.cast(index, "float32")
            nearest = index[..., :1]
        else:
            if point_count % self.neighbours:
                raise ValueError(f"the point count {point_count} is not divisible by neighbours={self.neighbours}")
            run_length = point_count // self.neighbours
            runs = ops.reshape(margins, (-1, center_count, self.neighbours, run_length))
            best_margins = ops.max(runs, axis=-1)
            index = ops.cast(argmax(runs), "float32") + np.arange(0, point_count, run_length, dtype=np.float32)
            is_nearest = 1 - apply_step(ops.max(best_margins, axis=-1, keepdims=True) - best_margins)
            nearest = ops.max(index * is_nearest, axis=-1, keepdims=True)
        return ops.cast(index + apply_step(-best_margins) * (nearest - index), "int32")

    def get_config(self) -> dict[str, Any]:
        names = ("neighbours", "radius_squared", "search")
        return {**super().get_config(), **{name: getattr(self, name) for name in names}}
