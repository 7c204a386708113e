from typing import Any

import keras
from keras import ops

from tffit.keras_schema import register_stored_class
from tfhand.layers.portable_ops import Tensor, argmax, compute_squared_norm, take_rows


@register_stored_class("tfpalm>FarthestPointOrder")
class FarthestPointOrder(keras.layers.Layer):
    """Reorders points (B, N, 3) so that each of the first `count` is the farthest from all those before it.

    Every prefix up to `count` is then a farthest point sample, which `SetAbstraction` takes as its centroids.
    """

    def __init__(self, count: int, **kwargs: Any) -> None:
        super().__init__(**{**kwargs, "dtype": "float32"})
        self.count = count

    def call(self, points: Tensor) -> Tensor:
        # A selected point's distance is replaced by a negative key, so that sorting gives the order of selection.
        def select_point(step: Tensor, keys: Tensor) -> Tensor:
            index = argmax(keys)
            distances = compute_squared_norm(points - take_rows(points, index[:, None]))[..., 0]
            is_selected = ops.arange(points.shape[1], dtype=index.dtype) == index[:, None]
            return ops.where(is_selected, ops.cast(step - self.count, "float32"), ops.minimum(keys, distances))

        keys = ops.fori_loop(0, self.count, select_point, ops.full_like(points[..., 0], float("inf")))
        return take_rows(points, ops.argsort(ops.stop_gradient(keys), axis=1))

    def compute_output_shape(self, input_shape: Any) -> Any:
        return input_shape

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "count": self.count}
