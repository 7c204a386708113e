from typing import Any

import keras
from keras import ops

from tffit.keras_schema import register_stored_class

Tensor = Any


@register_stored_class("tfpalm>PointSample")
class PointSample(keras.layers.Layer):
    """Selects `count` of (B, N, 3) shuffled points: a random subset in training, and otherwise the first ones.

    With a fixed subset, the network would memorize point positions instead of learning the surface.
    """

    def __init__(self, count: int, **kwargs: Any) -> None:
        super().__init__(**{**kwargs, "dtype": "float32"})
        self.count = count
        self.seed_generator = keras.random.SeedGenerator()

    def call(self, points: Tensor, training: bool = False) -> Tensor:
        if not training:
            return points[:, : self.count]
        order = ops.argsort(keras.random.uniform((points.shape[1],), seed=self.seed_generator))
        return ops.take(points, order[: self.count], axis=1)

    def compute_output_shape(self, input_shape: Any) -> Any:
        return input_shape[0], self.count, 3

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "count": self.count}
