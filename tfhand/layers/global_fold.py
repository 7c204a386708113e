from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
from keras import ops

from tffit.keras_schema import register_stored_class
from tfhand.layers.perceptron import build_dense, build_mlp, run_mlp
from tfhand.layers.portable_ops import Tensor


@register_stored_class("tfhand>GlobalFold")
class GlobalFold(keras.layers.Layer):
    """Folds a flat skeleton into 3-D, conditioned on the global feature (paper, Eq. 3).

    Maps a feature (B, C) to joints (B, J, 3) and their embeddings (B, J, widths[-1]).

    Args:
        template: (J, 2) joints of the flat skeleton.
        widths: The layer widths of the embedding MLP.
        waves: The number of Fourier features appended to the template's two coordinates. The paper uses none. They
            separate the joints' encodings, so the fold converges faster.
    """

    def __init__(self, template: Any, widths: Sequence[int] = (256, 256, 128), waves: int = 0, **kwargs: Any) -> None:
        super().__init__(**{"autocast": False, **kwargs})
        self.template, self.widths, self.waves = np.asarray(template, np.float32), tuple(widths), waves
        self._joint_encodings = compute_positional_encoding(self.template, waves)

    def build(self, feature_shape: Any) -> None:
        width = self._joint_encodings.shape[1]
        self.embed = build_mlp(width + feature_shape[-1], self.widths, name="embed")
        # The encodings are a few of hundreds of inputs, but the only ones that distinguish the joints, so scale their
        # initial weights to a comparable contribution.
        kernel = self.embed[0].kernel
        gain = 0.7 * np.sqrt(feature_shape[-1] / self._joint_encodings.var(axis=0).sum())
        kernel.assign(kernel * np.where(np.arange(kernel.shape[0]) < width, gain, 1).astype(np.float32)[:, None])
        self.output_layer = build_coordinate_head(self.widths[-1])

    def call(self, feature: Tensor, training: bool = False) -> tuple[Tensor, Tensor]:
        embeddings = run_mlp(self.embed, (self._joint_encodings[None], ops.expand_dims(feature, 1)), training)
        return self.output_layer(embeddings), embeddings

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "template": self.template.tolist(), "widths": self.widths, "waves": self.waves}


def compute_positional_encoding(template: np.ndarray, waves: int, finest: float = 24) -> np.ndarray:
    """Return the coordinates of `template` (J, 2), then the sines and cosines of `waves` Fourier features."""
    angles = np.arange(waves) * np.pi * (3 - 5**0.5)
    phases = template @ (np.geomspace(4, finest, waves) * np.array([np.cos(angles), np.sin(angles)]))
    return np.hstack([template, np.sin(phases), np.cos(phases)]).astype(np.float32)


def build_coordinate_head(channels: int) -> keras.layers.Dense:
    """Build a fold's float32 output layer. Its initial weights are small, to match coordinates in box units."""
    return build_dense(channels, 3, kernel_initializer=keras.initializers.RandomNormal(stddev=2e-3))
