from typing import Any

import keras
from keras import ops

from tffit.keras_schema import register_stored_class
from tfhand.layers.perceptron import Perceptron, build_dense
from tfhand.layers.portable_ops import Tensor


@register_stored_class("tfhand>Verdict")
class ConfidenceHead(keras.layers.Layer):
    """A classifier of the network's own estimate, which the paper does not have.

    Maps the global `feature` (B, C) and the joints' `embeddings` (B, J, E) to logits (B, `output_count`), such as that
    of hand presence. `width` is the size of its hidden layer.
    """

    def __init__(self, width: int, output_count: int = 2, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.width, self.output_count = width, output_count

    def build(self, feature_shape: Any, embeddings_shape: Any) -> None:
        self.hidden = Perceptron(self.width, feature_shape[-1] + embeddings_shape[-1], precise=True)
        self.logits = build_dense(self.width, self.output_count)

    def call(self, feature: Tensor, embeddings: Tensor, training: bool = False) -> Tensor:
        pooled_features = ops.concatenate([feature, ops.mean(embeddings, axis=1)], axis=-1)
        return self.logits(self.hidden(pooled_features, training=training))

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "width": self.width, "output_count": self.output_count}
