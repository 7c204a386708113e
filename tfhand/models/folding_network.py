"""The network of the paper's Figure 2, from normalized points to normalized joints."""

from typing import Any

import keras
import numpy as np
from keras import ops

from tffit.keras_schema import register_stored_class
from tfhand.layers.global_fold import GlobalFold
from tfhand.layers.local_fold import LocalFold
from tfhand.layers.portable_ops import Tensor
from tfhand.layers.set_abstraction import SetAbstraction
from tfhand.schema import MODEL_CONFIG
from tfhand.settings import ModelConfig


@register_stored_class("tfhand>FoldingNetwork")
class FoldingNetwork(keras.layers.Layer):
    """A PointNet++ encoder, a global fold, and local folds that refine it.

    Maps points and normals (B, N, 6) in box units to a dict: `folds` (B, 1 + local folds, J, 3), the global
    `feature` (B, C), and the last fold's `embeddings` (B, J, E).

    Reference: Cheng, Park and Ko, "HandFoldingNet", ICCV 2021, section 3.
    """

    def __init__(self, architecture: ModelConfig | dict[str, Any], template: Any, adjacent: Any, **kwargs: Any):
        super().__init__(**{"autocast": False, **kwargs})
        self.architecture = config = ModelConfig.from_config(architecture)
        self.template, self.adjacent = np.asarray(template, np.float32), np.asarray(adjacent)
        grouping = [
            (config.neighbours[level], config.radii_squared[level], config.search, config.after_max)
            for level in range(3)
        ]
        self.sa1 = SetAbstraction(config.encoder_widths[0], config.centroids[0], *grouping[0], name="sa1")
        self.sa2 = SetAbstraction(config.encoder_widths[1], config.centroids[1], *grouping[1], name="sa2")
        self.sa3 = SetAbstraction(config.encoder_widths[2], after_max=config.after_max, name="sa3")
        self.global_fold = GlobalFold(template, config.global_widths, config.template_waves, name="global_fold")
        adjacent = adjacent if config.spatial_dependency else None
        self.local_folds = [
            LocalFold(adjacent, config.local_widths, config.head_widths, *grouping[2], name=f"local_fold_{index + 1}")
            for index in range(config.local_folds)
        ]

    def build(self, input_shape: Any) -> None:
        config, joints = self.architecture, (None, len(self.template), 3)
        widths = [3, *(level[-1] for level in config.encoder_widths)]
        for level, layer in enumerate((self.sa1, self.sa2, self.sa3)):
            layer.build((None, None, 3), (None, None, widths[level]))
        self.global_fold.build((None, widths[3]))
        features = (None, None, widths[config.feature_level]) if config.local_features else None
        for index, fold in enumerate(self.local_folds):
            fold.build(
                joints,
                (None, None, (config.local_widths if index else config.global_widths)[-1]),
                (None, None, 3),
                features,
            )

    def call(self, inputs: Tensor, training: bool = False, refine: bool = True) -> dict[str, Tensor]:
        config = self.architecture
        points, normals = inputs[..., :3], inputs[..., 3:]
        levels = [(points, normals)]
        for layer in (self.sa1, self.sa2):
            levels.append((points[:, : layer.centroids], layer(*levels[-1], training=training)))
        feature = self.sa3(*levels[-1], training=training)

        joints, embeddings = self.global_fold(feature, training=training)
        folds = [joints]
        local_points, features = levels[config.feature_level]
        for fold in self.local_folds if refine else ():
            joints, embeddings = fold(
                joints, embeddings, local_points, features if config.local_features else None, training=training
            )
            folds.append(joints)
        stacked = ops.concatenate([ops.expand_dims(joints, 1) for joints in folds], axis=1)
        return {"folds": stacked, "joints": joints, "feature": feature, "embeddings": embeddings}

    def get_config(self) -> dict[str, Any]:
        return {
            **super().get_config(),
            "architecture": MODEL_CONFIG.encode(self.architecture),
            "template": self.template.tolist(),
            "adjacent": self.adjacent.tolist(),
        }
