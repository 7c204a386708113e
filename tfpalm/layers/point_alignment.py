from typing import Any

import keras
import numpy as np
from keras import ops

from tffit.keras_schema import register_stored_class
from tfhand.layers.perceptron import build_dense, build_mlp, run_mlp
from tfhand.layers.portable_ops import Tensor


@register_stored_class("tfpalm>PointAlignment")
class PointAlignment(keras.layers.Layer):
    """PointNet's T-Net: multiplies points or features (B, N, C) by a matrix that it regresses from them.

    Args:
        orthogonality_weight: The weight of a loss on the matrix's squared distance from an orthogonal one.
    """

    def __init__(self, orthogonality_weight: float = 0.0, **kwargs: Any) -> None:
        super().__init__(**{"autocast": False, **kwargs})
        self.orthogonality_weight = orthogonality_weight

    def build(self, input_shape: Any) -> None:
        channel_count = input_shape[-1]
        self.mlp = build_mlp(channel_count, (64, 128, 1024, 512, 256), pool_after=3)
        self.residual = build_dense(256, channel_count**2, kernel_initializer="zeros")

    def call(self, features: Tensor, training: bool = False) -> Tensor:
        identity = np.eye(features.shape[-1], dtype=np.float32)
        matrix = identity + ops.reshape(self.residual(run_mlp(self.mlp, features, training)), (-1, *identity.shape))
        if self.orthogonality_weight:
            deviation = ops.matmul(matrix, ops.transpose(matrix, (0, 2, 1))) - identity
            self.add_loss(self.orthogonality_weight * ops.mean(ops.sum(ops.square(deviation), axis=(1, 2))))
        return ops.matmul(features, ops.cast(matrix, features.dtype))

    def compute_output_shape(self, input_shape: Any) -> Any:
        return input_shape

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "orthogonality_weight": self.orthogonality_weight}
