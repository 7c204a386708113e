from typing import Any

import keras
import numpy as np
from keras import ops

from tffit.keras_schema import register_stored_class
from tfhand.layers.global_fold import build_coordinate_head
from tfhand.layers.perceptron import build_dense
from tfhand.layers.portable_ops import Tensor, compute_squared_norm, split


@register_stored_class("tfhand>CellFold")
class CellFold(keras.layers.Layer):
    """The paper's local fold (Eq. 4) over image cells, with softmax attention instead of ball query and max pooling.

    Each joint's embedding is mixed with its parent's and its child's. The joint then attends to nearby cells, weighted
    by distance and by similarity to its query, and is updated by a regressed offset.

    Maps `joints` (B, J, 3), their `embeddings` (B, J, E), and the cells' `positions` (B, N, 3) and `features` (B, N, C)
    to new joints and embeddings.

    Args:
        adjacent: (J, 2) indices of each joint's parent and child.
        radius: The standard deviation of the attention weights in the image plane, in the unit of `positions`.
    """

    def __init__(self, adjacent: Any, radius: float = 0.13, **kwargs: Any) -> None:
        super().__init__(**{**kwargs, "dtype": "float32"})
        self.adjacent, self.radius = tuple((int(a), int(b)) for a, b in adjacent), radius

    def build(self, joints_shape: Any, embeddings_shape: Any, positions_shape: Any, features_shape: Any) -> None:
        width, channels = embeddings_shape[-1], features_shape[-1]
        self.mix = build_dense(3 * (width + 3), width, activation="relu")
        self.query_projection = build_dense(width, channels, kernel_initializer="zeros")
        self.value_mlp = build_dense(width + channels + 3, width, activation="relu")
        self.update = build_dense(width, width)
        self.output_layer = build_coordinate_head(width)

    def call(self, joints: Tensor, embeddings: Tensor, positions: Tensor, features: Tensor) -> tuple[Tensor, Tensor]:
        joint_count, width = embeddings.shape[1:]
        # Multiplying by a constant matrix selects the adjacent joints, since the classic GPU delegate has no gather.
        selection_matrix = np.eye(joint_count, dtype=np.float32)[
            np.column_stack([np.arange(joint_count), self.adjacent]).ravel()
        ]
        joint_features = ops.transpose(ops.concatenate([embeddings, 3 * joints], axis=-1), (0, 2, 1))
        context = ops.reshape(
            ops.transpose(ops.matmul(joint_features, selection_matrix.T), (0, 2, 1)), (-1, joint_count, 3 * (width + 3))
        )
        mixed = self.mix(context)

        # Similarity minus squared distance is one matrix product, after dropping the term that is constant across
        # cells.
        inverse_radius = np.array([1, 1, 0], np.float32) / self.radius
        cells = ops.concatenate([features, positions, compute_squared_norm(positions * inverse_radius)], axis=-1)
        query_parts = [0.3 * self.query_projection(mixed), joints * inverse_radius**2, joints[..., :1] * 0 - 0.5]
        weights = ops.softmax(ops.matmul(ops.concatenate(query_parts, axis=-1), ops.transpose(cells, (0, 2, 1))))
        attended_features, attended_position, _ = split(
            ops.matmul(weights, cells), [features.shape[-1], features.shape[-1] + 3], axis=2
        )
        offsets = (attended_position - joints) * (1 / self.radius)
        embeddings = embeddings + self.update(
            self.value_mlp(ops.concatenate([mixed, attended_features, offsets], axis=-1))
        )
        return joints + self.output_layer(0.2 * embeddings), embeddings

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "adjacent": self.adjacent, "radius": self.radius}
