"""HandFoldingNet with an image encoder: the cells of a window vote for the joints, and local folds refine them."""

from typing import Any

import keras
import numpy as np
from keras import ops

from tffit.keras_schema import register_stored_class
from tfhand.layers.cell_fold import CellFold
from tfhand.layers.global_fold import compute_positional_encoding
from tfhand.layers.perceptron import build_dense
from tfhand.layers.portable_ops import Tensor
from tfhand.layers.votes import Votes
from tfhand.layers.window_cells import CELL_PIXELS
from tfhand.models.voting_encoder import build_u_net
from tfhand.schema import MODEL_CONFIG
from tfhand.settings import ModelConfig

CELL_ENCODER = "cell_encoder"
_CELL_FEATURES = 2 * CELL_PIXELS**2 + 3


@register_stored_class("tfhand>VotingNetwork")
class VotingNetwork(keras.layers.Layer):
    """A U-Net, voting instead of the global fold, and local folds. It uses no top-k, argmax or gather op.

    Maps the `features` and `positions` of `WindowCells` to a dict: `folds` (B, 1 + local folds, J, 3), the global
    `feature` (B, C), the last fold's `embeddings` (B, J, E), their `confidence_logits` (B, J), and the `vote_outputs`
    that `compute_voting_loss` takes.

    As in the paper's global fold, a joint is identified only by its position in the flat template. No weight is
    specific to one joint, so all weights transfer to another skeleton.
    """

    def __init__(self, architecture: ModelConfig | dict[str, Any], template: Any, adjacent: Any, **kwargs: Any):
        super().__init__(**{"autocast": False, **kwargs})
        self.architecture = config = ModelConfig.from_config(architecture)
        self.template, self.adjacent = np.asarray(template, np.float32), np.asarray(adjacent)
        self._joint_encodings = compute_positional_encoding(self.template, config.template_waves, finest=70) / np.sqrt(
            config.template_waves + 1
        )
        cells = keras.Input((config.window_pixels // CELL_PIXELS,) * 2 + (_CELL_FEATURES,))
        self.encoder = keras.Model(
            cells, build_u_net(cells, config.cell_widths, blocks=config.cell_blocks), name=CELL_ENCODER
        )
        self.votes = Votes()
        adjacent = adjacent if config.spatial_dependency else [(joint, joint) for joint in range(len(self.template))]
        self.local_folds = [CellFold(adjacent, name=f"local_fold_{index + 1}") for index in range(config.local_folds)]

        encoding_width, channels, width = self._joint_encodings.shape[1], config.cell_widths[0], config.local_widths[-1]
        self.voting = self.add_weight((encoding_width, 4 * channels), "zeros", name="voting", autocast=False)
        self.identity = self.add_weight((encoding_width, width), "random_normal", name="identity", autocast=False)
        self.cell_projection = build_dense(channels, width)
        self.global_projection = build_dense(config.cell_widths[-1], width)
        self.confidence_head = build_dense(width, 1)
        for fold in self.local_folds:
            fold.build((None, None, 3), (None, None, width), (None, None, 3), (None, None, channels))
        self.built = True

    def call(self, features: Tensor, positions: Tensor, training: bool = False) -> dict[str, Tensor]:
        image, global_features = (ops.cast(output, "float32") for output in self.encoder(features, training=training))
        joint_count, channels = len(self.template), image.shape[-1]
        cells, global_features = (
            ops.reshape(image, (-1, positions.shape[1], channels)),
            ops.reshape(global_features, (-1, 1, global_features.shape[-1])),
        )
        encodings = self._joint_encodings.astype(np.float32)

        kernels = ops.reshape(ops.matmul(encodings, self.voting), (joint_count, 4, channels))
        kernel = ops.concatenate([2 * kernels[:, 0], 0.5 * ops.reshape(kernels[:, 1:], (-1, channels))])
        vote_outputs = self.votes(ops.matmul(image, ops.transpose(kernel)), positions)
        joints = vote_outputs["points"]
        embeddings = self.cell_projection(ops.matmul(vote_outputs["weights"], cells)) + self.global_projection(
            global_features
        )
        embeddings = embeddings + ops.matmul(10 * encodings, self.identity)[None]
        folds = [joints]
        for fold in self.local_folds:
            joints, embeddings = fold(joints, embeddings, positions, cells)
            folds.append(joints)
        return {
            "folds": ops.stack(folds, axis=1),
            "joints": joints,
            "feature": ops.reshape(global_features, (-1, global_features.shape[-1])),
            "embeddings": embeddings,
            "confidence_logits": ops.reshape(self.confidence_head(embeddings), (-1, joint_count)),
            "vote_outputs": vote_outputs,
        }

    def get_config(self) -> dict[str, Any]:
        return {
            **super().get_config(),
            "architecture": MODEL_CONFIG.encode(self.architecture),
            "template": self.template.tolist(),
            "adjacent": self.adjacent.tolist(),
        }
