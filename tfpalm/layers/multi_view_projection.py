from typing import Any

import keras
import numpy as np
from keras import ops

from tffit.keras_schema import register_stored_class

Tensor = Any


@register_stored_class("tfpalm>MultiViewProjection")
class MultiViewProjection(keras.layers.Layer):
    """Applies a random affine warp to each (B, H, W, C) palm image in training (paper, section 3.2).

    Rotation, shift and scale, then shear along x and along y (Eq. 2 and 3), are composed into one transform. The paper
    gives no range for the shear.

    Args:
        rotation_deg: The maximum rotation.
        shift: The maximum translation, as a fraction of the image size.
        scale: The maximum relative change of scale.
        shear_deg: The maximum shear angle.
    """

    def __init__(
        self, rotation_deg: float = 10, shift: float = 0.1, scale: float = 0.1, shear_deg: float = 5, **kwargs: Any
    ) -> None:
        super().__init__(**{**kwargs, "dtype": "float32"})
        self.rotation_deg, self.shift, self.scale, self.shear_deg = rotation_deg, shift, scale, shear_deg
        self.seed_generator = keras.random.SeedGenerator()

    def call(self, images: Tensor, training: bool = False) -> Tensor:
        if not training:
            return images
        limits = [*np.radians([self.rotation_deg, self.shear_deg, self.shear_deg]), self.scale, self.shift, self.shift]
        samples = keras.random.uniform((ops.shape(images)[0], 6), -1, 1, seed=self.seed_generator)
        angle, theta, phi, scale_delta, shift_x, shift_y = ops.unstack(samples * np.array(limits, np.float32), axis=1)
        cos, sin = (1 + scale_delta) * ops.cos(angle), (1 + scale_delta) * ops.sin(angle)
        a, b = cos + ops.tan(theta) * sin, ops.tan(theta) * cos - sin
        c, d = sin + ops.tan(phi) * a, cos + ops.tan(phi) * b
        height, width = images.shape[1:3]
        x, y = (width - 1) / 2, (height - 1) / 2
        coefficients = [
            a,
            b,
            x - a * x - b * y + shift_x * width,
            c,
            d,
            y - c * x - d * y + shift_y * height,
            0 * a,
            0 * a,
        ]
        return ops.image.affine_transform(images, ops.stack(coefficients, axis=1), "bilinear", "constant")

    def compute_output_shape(self, input_shape: Any) -> Any:
        return input_shape

    def get_config(self) -> dict[str, Any]:
        names = ("rotation_deg", "shift", "scale", "shear_deg")
        return {**super().get_config(), **{name: getattr(self, name) for name in names}}
