"""The CosFace margin loss for embeddings, and the classifier's loss."""

from typing import Any

import keras
from keras import ops

from tffit.keras_schema import register_stored_class

Tensor = Any


@register_stored_class("tfpalm>Cosines")
class Cosines(keras.layers.Layer):
    """The cosine between (B, D) features and a learned direction for each of `classes`."""

    def __init__(self, classes: int, **kwargs: Any) -> None:
        super().__init__(**{**kwargs, "dtype": "float32"})
        self.classes = classes

    def build(self, input_shape: Any) -> None:
        self.directions = self.add_weight((input_shape[-1], self.classes), keras.initializers.RandomNormal(stddev=0.05))

    def call(self, features: Tensor) -> Tensor:
        return ops.matmul(ops.normalize(features, axis=1), ops.normalize(self.directions, axis=0))

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "classes": self.classes}


@register_stored_class("tfpalm>CosineMargin")
class CosineMargin(keras.losses.Loss):
    """Cross-entropy of the cosines times `scale`, with `margin` subtracted from the true class's cosine."""

    def __init__(self, margin: float = 0.3, scale: float = 24.0, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.margin, self.scale = margin, scale

    def call(self, y_true: Tensor, y_pred: Tensor) -> Tensor:
        target = _encode_one_hot(y_true, y_pred)
        return ops.categorical_crossentropy(target, self.scale * (y_pred - self.margin * target), from_logits=True)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "margin": self.margin, "scale": self.scale}


@register_stored_class("tfpalm>smoothed_crossentropy")
def smoothed_crossentropy(y_true: Tensor, y_pred: Tensor) -> Tensor:
    """Compute cross-entropy with label smoothing, since four samples per subject overfit quickly."""
    return keras.losses.categorical_crossentropy(_encode_one_hot(y_true, y_pred), y_pred, label_smoothing=0.1)


def _encode_one_hot(labels: Tensor, predictions: Tensor) -> Tensor:
    return ops.one_hot(ops.cast(ops.reshape(labels, (-1,)), "int32"), predictions.shape[-1])
