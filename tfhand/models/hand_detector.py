"""A small CNN that detects hands in a downsampled depth frame."""

from typing import Any

import keras
import numpy as np
from keras import layers, ops

from tfedge.hands.detection import CANDIDATE_COUNT
from tfedge.hands.roi import DETECTOR_SHAPE
from tffit.backend import get_replica_count
from tffit.batch_normalization import BatchNormalization
from tffit.keras_schema import register_stored_class
from tfhand.layers.portable_ops import Tensor, apply_ramp, apply_step, compute_squared_norm

BACKBONE = "detector_backbone"
# The arguments of a new detector. The class's own defaults are those of files that predate each argument.
DETECTOR_OPTIONS: dict[str, Any] = {"blocks": 2, "max_depth_mm": 2700.0, "despeckle": True}
_CELL_PIXELS = 4
_VOTE_UNIT_MM = 50.0
# Cells within the first radius of a hand's center are positives, and those beyond the second are negatives.
_POSITIVE_RADIUS_MM, _NEGATIVE_RADIUS_MM = 62.0, 125.0
_SUPPRESSION_RADIUS_MM = 85.0


@register_stored_class("tfhand>HandDetector")
class HandDetector(keras.Model):
    """A detector in which each 4x4 cell classifies its nearest point as hand or not, and votes for the hand's center.

    Inputs are `frame` (B, 96, 128) and `camera` (B, 4), from `downsample_frame`. The features are local depth
    differences and the pixel size in millimeters, so the hand need not be the nearest object, and the field of view
    does not matter. Outputs are the top three `centers` (B, 3, 3) in camera millimeters, with `scores` and `sides` (B,
    3); `sides` is positive for a right hand.

    Labels are (B, 2, 4): a center and a handedness of +1 or -1, with 0 for no hand and 2 for an ignored one.

    Args:
        blocks: Additional residual layers at each of the two coarser levels, which distinguish fists from similar
            objects.
        max_depth_mm: Pixels at or beyond this depth are treated as invalid.
        despeckle: Whether to clamp isolated outliers first. One near outlier otherwise displaces its cell's anchor.
    """

    def __init__(self, blocks: int = 0, max_depth_mm: float = 2200.0, despeckle: bool = False, **kwargs: Any) -> None:
        super().__init__(**{"autocast": False, **kwargs})
        self.blocks, self.backbone = blocks, _build_backbone(blocks)
        self.max_depth_mm, self.despeckle = max_depth_mm, despeckle
        self.built = True

    def get_config(self) -> dict[str, Any]:
        options = {"blocks": self.blocks, "max_depth_mm": self.max_depth_mm, "despeckle": self.despeckle}
        return {**super().get_config(), **options}

    def call(self, inputs: dict[str, Tensor], training: bool = False) -> dict[str, Tensor]:
        camera = ops.reshape(inputs["camera"], (-1, 1, 4))
        frame = inputs["frame"]
        valid = apply_step(ops.minimum(frame, self.max_depth_mm - frame))
        z = self.max_depth_mm + valid * (frame - self.max_depth_mm)
        if self.despeckle:
            z = _clamp_to_neighbors(z)
        depth_above_min = z + _apply_max_filter(-z, 5)
        depth_below_max = _apply_max_filter(z, 3) - z
        pixel_mm = ops.sqrt(z / camera[..., :1])
        features = [
            valid - 0.5,
            depth_above_min / (depth_above_min + 40),
            depth_below_max / (depth_below_max + 100),
            pixel_mm * 0.4 - 1.2,
        ]
        # Concatenating whole planes and transposing is many times faster than interleaving single values.
        planes = ops.reshape(ops.concatenate(features, axis=1), (-1, len(features), *DETECTOR_SHAPE))
        cells = self.backbone(ops.transpose(planes, (0, 2, 3, 1)), training=training)
        cells = ops.reshape(ops.cast(cells, "float32"), (-1, cells.shape[1] * cells.shape[2], 5))

        nearest = ops.reshape(-_apply_max_filter(-z, _CELL_PIXELS, _CELL_PIXELS), (-1, cells.shape[1], 1))
        grid = (
            np.indices(np.array(DETECTOR_SHAPE) // _CELL_PIXELS)[::-1].reshape(2, -1).T * _CELL_PIXELS
            + (_CELL_PIXELS - 1) / 2
        )
        anchors = ops.concatenate(
            [(grid.astype("float32")[None] - camera[..., 2:]) / camera[..., :2] * nearest, nearest], -1
        )
        votes = anchors + _VOTE_UNIT_MM * cells[..., 2:]
        if training:
            return {"cells": cells, "anchors": anchors, "votes": votes}
        scores = ops.sigmoid(cells[..., :1]) * apply_step(self.max_depth_mm - 1 - nearest)
        return {
            "cells": cells,
            "anchors": anchors,
            "votes": votes,
            **_select_detections(scores, votes, cells[..., 1:2]),
        }

    def compute_loss(
        self, x: Any = None, y: Any = None, y_pred: Any = None, sample_weight: Any = None, training: bool = True
    ) -> Tensor:
        centers, sides = y[:, None, :, :3], y[:, None, :, 3]
        cells, anchors, votes = (y_pred[name][:, :, None] for name in ("cells", "anchors", "votes"))
        distance = ops.where(sides == 0, 1e4, ops.sqrt(compute_squared_norm(anchors - centers))[..., 0])
        closest = ops.min(distance, axis=2, keepdims=True)
        is_assigned = ops.cast((distance == closest) & (ops.abs(sides) == 1), "float32")
        # Every hand has the same total weight, regardless of its cell count.
        positive_weights = is_assigned * apply_ramp(distance, _POSITIVE_RADIUS_MM + 10, _POSITIVE_RADIUS_MM - 25)
        positive_weights = positive_weights / ops.maximum(ops.sum(positive_weights, axis=1, keepdims=True), 0.3)
        vote_weights = is_assigned * apply_ramp(distance, _NEGATIVE_RADIUS_MM, _POSITIVE_RADIUS_MM)
        vote_weights = vote_weights / ops.maximum(ops.sum(vote_weights, axis=1, keepdims=True), 0.3)
        is_negative = ops.cast((closest > _NEGATIVE_RADIUS_MM) & (anchors[..., 2] < self.max_depth_mm - 1), "float32")
        logit = cells[..., 0]
        classification_loss = positive_weights * ops.softplus(-logit) + 0.25 * is_negative * ops.softplus(
            logit
        ) * ops.sigmoid(logit)
        vote_error = ops.sqrt(compute_squared_norm(votes - centers)[..., 0] + 25) / _VOTE_UNIT_MM
        regression_loss = (positive_weights + 0.5 * vote_weights) * vote_error + 0.5 * positive_weights * ops.softplus(
            -sides * cells[..., 1]
        )
        return (
            ops.mean(ops.sum(classification_loss, axis=(1, 2)) + ops.sum(regression_loss, axis=(1, 2)))
            / get_replica_count()
        )


def _clamp_to_neighbors(image: Tensor) -> Tensor:
    """Clamp each pixel of (B, H, W) to the range of its four neighbors, which keeps lines that are one pixel wide."""
    above, below = (
        ops.concatenate(parts, axis=1) for parts in ([image[:, 1:2], image[:, :-1]], [image[:, 1:], image[:, -2:-1]])
    )
    left, right = (
        ops.concatenate(parts, axis=2)
        for parts in ([image[..., 1:2], image[..., :-1]], [image[..., 1:], image[..., -2:-1]])
    )
    lowest = ops.minimum(ops.minimum(above, below), ops.minimum(left, right))
    highest = ops.maximum(ops.maximum(above, below), ops.maximum(left, right))
    return ops.minimum(ops.maximum(image, lowest), highest)


def _apply_max_filter(image: Tensor, size: int, stride: int = 1) -> Tensor:
    """Max-pool `image` (B, H, W) one axis at a time, with the other as channels, which the CPU kernel vectorizes."""
    for _ in range(2):
        height, width = image.shape[1:]
        pooled = ops.max_pool(ops.reshape(image, (-1, height, 1, width)), (size, 1), (stride, 1), "same")
        image = ops.transpose(ops.reshape(pooled, (-1, height // stride, width)), (0, 2, 1))
    return image


def _build_backbone(blocks: int) -> keras.Model:
    def apply_conv_block(x: Tensor, channels: int, strides: int = 1, size: int = 3) -> Tensor:
        x = layers.Conv2D(channels, size, strides, "same", use_bias=False)(x)
        return layers.ReLU()(BatchNormalization(momentum=0.9)(x))

    def add_residual_blocks(x: Tensor) -> Tensor:
        for _ in range(blocks):
            x = layers.Add()([x, apply_conv_block(x, x.shape[-1])])
        return x

    def merge_levels(coarse: Tensor, fine: Tensor) -> Tensor:
        return layers.Add()(
            [layers.UpSampling2D(interpolation="bilinear")(apply_conv_block(coarse, fine.shape[-1], size=1)), fine]
        )

    features = keras.Input((*DETECTOR_SHAPE, 4))
    quarter = apply_conv_block(apply_conv_block(apply_conv_block(features, 16, 2), 32, 2), 32)
    eighth = add_residual_blocks(apply_conv_block(apply_conv_block(quarter, 48, 2), 48))
    sixteenth = add_residual_blocks(apply_conv_block(apply_conv_block(apply_conv_block(eighth, 64, 2), 64), 64))
    x = apply_conv_block(merge_levels(apply_conv_block(merge_levels(sixteenth, eighth), 48), quarter), 32, size=1)
    prior = keras.initializers.Constant([-4, 0, 0, 0, 0])
    outputs = layers.Conv2D(5, 1, kernel_initializer="zeros", bias_initializer=prior, name="votes")(x)
    return keras.Model(features, outputs, name=BACKBONE)


def _select_detections(scores: Tensor, votes: Tensor, sides: Tensor) -> dict[str, Tensor]:
    """Run non-maximum suppression: take the top cell, average the votes near its own, suppress them, and repeat."""
    # A negligible ramp breaks ties, so the top cell is unique.
    tiebreak = np.linspace(1, 0.999, scores.shape[1], dtype=np.float32)[:, None]
    detections = []
    for _ in range(CANDIDATE_COUNT):
        ranked = (scores + 1e-6) * tiebreak
        score = ops.max(ranked, axis=1, keepdims=True)
        is_peak = 1 - apply_step(score - ranked)
        peak = ops.sum(is_peak * votes, axis=1, keepdims=True) / ops.sum(is_peak, axis=1, keepdims=True)
        distance = ops.sqrt(compute_squared_norm(votes - peak))
        weights = (scores * scores + 1e-9) * apply_ramp(distance, _SUPPRESSION_RADIUS_MM / 2, 0)
        weights = weights / ops.sum(weights, axis=1, keepdims=True)
        center, side = (ops.sum(weights * values, axis=1, keepdims=True) for values in (votes, sides))
        detections.append((center, ops.reshape(score, (-1, 1)), ops.reshape(side, (-1, 1))))
        scores = scores * apply_step(distance - _SUPPRESSION_RADIUS_MM)
    merged = (ops.concatenate(parts, axis=1) for parts in zip(*detections, strict=True))
    return dict(zip(("centers", "scores", "sides"), merged, strict=True))
