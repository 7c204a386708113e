from typing import Any

import keras
import numpy as np
from keras import ops

from tffit.keras_schema import register_stored_class
from tfhand.layers.portable_ops import Tensor


@register_stored_class("tfpalm>PointJitter")
class PointJitter(keras.layers.Layer):
    """PointNet's augmentation of points (B, N, 3): a rotation of each cloud about z, and noise on each point.

    Args:
        rotation_deg: The maximum rotation.
        sigma: The standard deviation of the noise, in the unit of the points.
    """

    def __init__(self, rotation_deg: float = 10, sigma: float = 0.01, **kwargs: Any) -> None:
        super().__init__(**{**kwargs, "dtype": "float32"})
        self.rotation_deg, self.sigma = rotation_deg, sigma
        self.seed_generator = keras.random.SeedGenerator()

    def call(self, points: Tensor, training: bool = False) -> Tensor:
        if not training:
            return points
        max_angle = float(np.radians(self.rotation_deg))
        angle = keras.random.uniform((ops.shape(points)[0], 1), -max_angle, max_angle, seed=self.seed_generator)
        (x, y, z), cos, sin = ops.unstack(points, axis=2), ops.cos(angle), ops.sin(angle)
        rotated = ops.stack([cos * x - sin * y, sin * x + cos * y, z], axis=2)
        return rotated + keras.random.normal(ops.shape(points), stddev=self.sigma, seed=self.seed_generator)

    def compute_output_shape(self, input_shape: Any) -> Any:
        return input_shape

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "rotation_deg": self.rotation_deg, "sigma": self.sigma}
