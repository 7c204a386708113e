from typing import Any

import keras

from tffit.backend import get_tensorflow
from tffit.keras_schema import register_stored_class


@register_stored_class("tffit>BatchNormalization")
class BatchNormalization(keras.layers.BatchNormalization):
    """Keras's layer, with the same config and weights, trained with TensorFlow's fused kernel.

    Keras 3 implements the normalization as separate ops, which without XLA take a third of a small CNN's training time.
    """

    def call(self, inputs: Any, training: bool | None = None, mask: Any = None) -> Any:
        tf = get_tensorflow()
        fusable = tf and len(inputs.shape) == 4 and self.center and self.scale
        if not (training and self.trainable and fusable):
            return super().call(inputs, training=training, mask=mask)
        outputs, mean, variance = tf.compat.v1.nn.fused_batch_norm(inputs, self.gamma, self.beta, epsilon=self.epsilon)
        self.moving_mean.assign(self.moving_mean * self.momentum + mean * (1 - self.momentum))
        self.moving_variance.assign(self.moving_variance * self.momentum + variance * (1 - self.momentum))
        return outputs
