"""Contrastive training of the feature-map network."""

from typing import Any

import keras
from keras import ops

from tffit.backend import get_replica_count
from tffit.keras_schema import register_stored_class
from tfhand.layers.portable_ops import Tensor
from tfpalm.layers.multi_view_projection import MultiViewProjection
from tfpalm.layers.skin_lines import SkinLines
from tfpalm.models.feature_map import compute_feature_map

_TRIMMED_PIXELS = 4
_INVERSE_TEMPERATURE, _DECORRELATION_WEIGHT = 14.0, 30.0


@register_stored_class("tfpalm>CodeTrainer")
class FeatureMapTrainer(keras.Model):
    """A self-supervised trainer on pairs of images (B, 2, P, P) of the same skin patch.

    Each image gets its own Multi-View Projection, limited to the residual misalignment after matching. The features of
    each quadrant must identify their positive among the same quadrant of all palms in the batch, and be uncorrelated
    with the negatives. The negatives have the same position, so encoding position does not reduce the loss.

    Args:
        network: The feature-map network.
        scale: The ratio of the network's input size to the image size.
        multi_view: Whether to apply Multi-View Projection in training.
    """

    def __init__(self, network: keras.Model, scale: float = 1.0, multi_view: bool = True, **kwargs: Any) -> None:
        super().__init__(**{"autocast": False, **kwargs})
        self.network, self.scale, self.multi_view = network, scale, multi_view
        self.augmentation = MultiViewProjection(rotation_deg=3.2, shift=0.018, scale=0.04, shear_deg=1.6)
        self.lines = SkinLines()
        self.built = True

    def call(self, pairs: Tensor, training: bool = False) -> Tensor:
        images = self.augmentation(ops.reshape(pairs, (-1, *pairs.shape[2:], 1)), training=training and self.multi_view)
        skin = self.lines(images[:, _TRIMMED_PIXELS:-_TRIMMED_PIXELS, _TRIMMED_PIXELS:-_TRIMMED_PIXELS, 0])
        size = 8 * round(self.scale * skin["image"].shape[1] / 8)
        features = compute_feature_map(self.network, skin["image"], size, training)[:, 1:-1, 1:-1]
        half, channels = features.shape[1] // 2, features.shape[3]
        quadrants = ops.transpose(ops.reshape(features, (-1, 2, 2, half, 2, half * channels)), (1, 2, 4, 0, 3, 5))
        first, second = ops.unstack(ops.reshape(quadrants, (2, 4, -1, half * half * channels)))
        # The minimum norm keeps an almost fully masked quadrant from having the weight of an unmasked one.
        first, second = (x * ops.rsqrt(ops.sum(x * x, -1, keepdims=True) + 0.05 * half**2) for x in (first, second))
        return ops.matmul(first, ops.transpose(second, (0, 2, 1)))

    def compute_loss(
        self, x: Any = None, y: Any = None, y_pred: Any = None, sample_weight: Any = None, training: bool = True
    ) -> Tensor:
        positive_mask = ops.eye(ops.shape(y_pred)[1])
        log_probabilities = ops.log_softmax(_INVERSE_TEMPERATURE * y_pred, axis=1) + ops.log_softmax(
            _INVERSE_TEMPERATURE * y_pred, axis=2
        )
        contrastive_loss = -ops.mean(ops.sum(positive_mask * log_probabilities, axis=2)) / 2
        return (
            contrastive_loss + _DECORRELATION_WEIGHT * ops.mean(ops.square(y_pred * (1 - positive_mask)))
        ) / get_replica_count()

    def get_config(self) -> dict[str, Any]:
        network = keras.saving.serialize_keras_object(self.network)
        return {**super().get_config(), "network": network, "scale": self.scale, "multi_view": self.multi_view}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> "FeatureMapTrainer":
        return cls(**{**config, "network": keras.saving.deserialize_keras_object(config["network"])})
