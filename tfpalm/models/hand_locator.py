"""The network that detects a hand and its landmarks in an image."""

from typing import Any

import keras
import numpy as np
from keras import layers, ops

from tfedge.palms.acquisition.landmarks import FINGER_BASES, HAND_CLASSES, LOCATOR_INPUT_PIXELS
from tfedge.palms.filters import build_resampling_matrix
from tffit.backend import get_replica_count
from tffit.batch_normalization import BatchNormalization
from tffit.keras_schema import register_stored_class
from tfhand.layers.portable_ops import Tensor, apply_separable_filter
from tfhand.layers.votes import Votes, compute_cell_centers, compute_voting_loss
from tfhand.models.voting_encoder import build_u_net, build_voting_encoder

ENCODER = "locator_encoder"
# The stem reduces patches of this edge length to one position.
_PATCH_PIXELS = 4
_VOTING_RADIUS = 0.13
# Fingertips give only the hand's length, and a closed hand's landmarks only its position.
_FINGERTIP_WEIGHT, _LANDMARK_WEIGHTS = 0.35, {"closed": 0.4, "none": 0}
# Without visible skin texture a palm and a back look alike. The matcher rejects a back, so such a hand is a palm.
# The search stops at the first open palm, so a false one costs more than a missed one.
_CLASS_LOSS_WEIGHTS = {"back": 0.3, "closed": 1.2, "none": 2}


@register_stored_class("tfpalm>HandLocator")
class HandLocator(keras.Model):
    """Maps a grayscale `view` (B, 96, 96) of any brightness to `points` (B, points, 2) and `verdict` (B, 5).

    Point coordinates span [-1, 1] across the input. `verdict` holds the probabilities of `HAND_CLASSES`.

    Labels are a dict of `points`, the class index `verdict`, and the hand's `silhouette` (B, 24, 24). The silhouette is
    an auxiliary target, unused at inference, that speeds up learning to separate hand from clutter.

    With `residual_blocks`, a voting cell has 2x2 patches. With 0, as in a stored config without it, it has one.
    """

    def __init__(
        self, points: int, widths: tuple[int, ...] = (32, 64, 96), residual_blocks: int = 2, **kwargs: Any
    ) -> None:
        super().__init__(**{"autocast": False, **kwargs})
        self.points, self.widths, self.residual_blocks = points, tuple(widths), residual_blocks
        self._cell_patches = 2 if residual_blocks else 1
        self.encoder = _build_encoder(3 * points + self._cell_patches**2, widths, residual_blocks)
        self.votes = Votes()
        self.built = True

    def call(self, view: Tensor, training: bool = False) -> dict[str, Tensor]:
        outputs = self.encoder(_compute_input_features(view), training=training)
        cells, global_output = (ops.cast(output, "float32") for output in outputs)
        logits = ops.reshape(global_output, (-1, len(HAND_CLASSES)))
        loss_outputs = {"verdict_logits": logits, "silhouette_logits": cells[..., 3 * self.points :]}
        return {**self.votes(cells[..., : 3 * self.points]), "verdict": ops.softmax(logits), **loss_outputs}

    def compute_loss(
        self, x: Any = None, y: Any = None, y_pred: Any = None, sample_weight: Any = None, training: bool = True
    ) -> Tensor:
        class_targets = ops.one_hot(ops.cast(y["verdict"], "int32"), len(HAND_CLASSES))
        point_weights = np.where(np.arange(self.points) < FINGER_BASES.stop, 1, _FINGERTIP_WEIGHT).astype(np.float32)
        grid, side = LOCATOR_INPUT_PIXELS // _PATCH_PIXELS // self._cell_patches, self._cell_patches
        cell_centers = compute_cell_centers(grid, grid)
        point_losses = compute_voting_loss(y_pred, y["points"], cell_centers, _VOTING_RADIUS)
        landmark_loss = ops.matmul(point_losses, point_weights / point_weights.sum())
        landmark_loss *= _get_sample_weights(class_targets, _LANDMARK_WEIGHTS)
        class_loss = _get_sample_weights(class_targets, _CLASS_LOSS_WEIGHTS) * keras.losses.categorical_crossentropy(
            class_targets, y_pred["verdict_logits"], True, label_smoothing=0.02
        )
        # Each cell predicts the silhouette of its patches.
        patches = ops.transpose(ops.reshape(y["silhouette"], (-1, grid, side, grid, side)), (0, 1, 3, 2, 4))
        silhouette_loss = ops.binary_crossentropy(
            ops.reshape(patches, (-1, grid, grid, side**2)), y_pred["silhouette_logits"], from_logits=True
        )
        return (ops.mean(12 * landmark_loss + class_loss) + 2 * ops.mean(silhouette_loss)) / get_replica_count()

    def get_config(self) -> dict[str, Any]:
        return {
            **super().get_config(),
            "points": self.points,
            "widths": self.widths,
            "residual_blocks": self.residual_blocks,
        }

    @classmethod
    def from_config(cls, config: dict[str, Any], custom_objects: Any = None) -> "HandLocator":
        return super().from_config({"residual_blocks": 0, **config}, custom_objects)


def _get_sample_weights(class_targets: Tensor, class_weights: dict[str, float]) -> Tensor:
    """Return the weight of each sample's class in the one-hot `class_targets`. The default weight is 1."""
    return ops.matmul(class_targets, np.array([class_weights.get(name, 1) for name in HAND_CLASSES], np.float32))


def _build_encoder(cell_outputs: int, widths: tuple[int, ...], residual_blocks: int) -> keras.Model:
    """Build a U-Net that decodes only to the voting cells, which leaves its time for depth at the coarsest level."""
    shape = (LOCATOR_INPUT_PIXELS, LOCATOR_INPUT_PIXELS, 2)
    if not residual_blocks:
        return build_voting_encoder(shape, cell_outputs, len(HAND_CLASSES), widths, ENCODER)
    x = features = keras.Input(shape)
    for size, strides in ((_PATCH_PIXELS, _PATCH_PIXELS), (3, 1)):
        x = layers.Conv2D(widths[0], size, strides, "same", use_bias=False)(x)
        x = layers.ReLU()(BatchNormalization(momentum=0.95)(x))
    cells, global_features = build_u_net(x, widths[1:], 2, residual_blocks)
    cells = layers.Conv2D(cell_outputs, 1, kernel_initializer="zeros")(cells)
    return keras.Model(features, [cells, layers.Conv2D(len(HAND_CLASSES), 1)(global_features)], name=ENCODER)


def _compute_input_features(view: Tensor) -> Tensor:
    """Return two channels: global contrast for contours, and local contrast for faint skin texture."""
    flat = ops.reshape(view, (-1, LOCATOR_INPUT_PIXELS**2))
    centered = flat - ops.mean(flat, axis=1, keepdims=True)
    global_contrast = ops.clip(centered * ops.rsqrt(ops.mean(centered * centered, axis=1, keepdims=True) + 1), -3, 3)
    local_mean = apply_separable_filter(view, build_resampling_matrix(LOCATOR_INPUT_PIXELS, LOCATOR_INPUT_PIXELS, 1.3))
    local_contrast = ops.reshape((view - local_mean) / (local_mean + 12), (-1, LOCATOR_INPUT_PIXELS**2))
    local_contrast = 2 * local_contrast * ops.rsqrt(local_contrast * local_contrast + 0.06**2)
    channels = ops.reshape(
        ops.concatenate([global_contrast, local_contrast], axis=1), (-1, 2, LOCATOR_INPUT_PIXELS, LOCATOR_INPUT_PIXELS)
    )
    return ops.transpose(channels, (0, 2, 3, 1))
