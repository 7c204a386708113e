from typing import Any

import keras
from keras import ops

from tffit.keras_schema import register_stored_class

Tensor = Any


@register_stored_class("tfpalm>SensorNoise")
class SensorNoise(keras.layers.Layer):
    """Adds gain variation, pixel noise and smooth noise of up to `strength` to (B, H, W, 1) images in training."""

    def __init__(self, strength: float = 0.3, **kwargs: Any) -> None:
        super().__init__(**{**kwargs, "dtype": "float32"})
        self.strength = strength
        self.seed_generator = keras.random.SeedGenerator()

    def call(self, images: Tensor, training: bool = False) -> Tensor:
        if not training:
            return images
        batch_size, size = ops.shape(images)[0], images.shape[1:3]

        def sample_noise(cells: int) -> Tensor:
            return ops.image.resize(keras.random.normal((batch_size, cells, cells, 1), seed=self.seed_generator), size)

        amplitude = keras.random.uniform((batch_size, 1, 1, 1), 0, self.strength, seed=self.seed_generator)
        return images * (1 + self.strength * sample_noise(4)) + amplitude * (sample_noise(size[0]) + sample_noise(16))

    def compute_output_shape(self, input_shape: Any) -> Any:
        return input_shape

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "strength": self.strength}
