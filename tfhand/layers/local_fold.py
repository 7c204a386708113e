from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
from keras import ops

from tffit.keras_schema import register_stored_class
from tfhand.layers.ball_query import BallQuery
from tfhand.layers.global_fold import build_coordinate_head
from tfhand.layers.perceptron import Groups, build_mlp, run_mlp
from tfhand.layers.portable_ops import Tensor, take_rows


@register_stored_class("tfhand>LocalFold")
class LocalFold(keras.layers.Layer):
    """Refines each joint from its neighboring points and its adjacent joints' embeddings (paper, Eq. 4).

    Maps `joints` (B, J, 3), their `embeddings` (B, J, E), `points` (B, N, 3) and `features` (B, N, C) to new
    joints and embeddings. `features=None` is the paper's ablation without local features.

    Args:
        adjacent: (J, 2) indices of each joint's parent and child, or None for no spatial dependency.
        widths: The layer widths of the embedding MLP.
        head: The layer widths of the MLP that regresses a joint's offset.
        neighbours, radius_squared, search: As in `BallQuery`.
        after_max: The number of embedding layers that follow max pooling.
    """

    def __init__(
        self,
        adjacent: Any,
        widths: Sequence[int] = (256, 256, 256),
        head: Sequence[int] = (256, 256),
        neighbours: int = 64,
        radius_squared: float = 0.16,
        search: str = "exact",
        after_max: int = 0,
        **kwargs: Any,
    ) -> None:
        super().__init__(**{"autocast": False, **kwargs})
        self.adjacent = None if adjacent is None else tuple((int(a), int(b)) for a, b in adjacent)
        self.widths, self.head, self.after_max = tuple(widths), tuple(head), after_max
        self.neighbours, self.radius_squared, self.search = neighbours, radius_squared, search
        self.query = BallQuery(neighbours, radius_squared, search)

    def build(self, joints_shape: Any, embeddings_shape: Any, points_shape: Any, features_shape: Any = None) -> None:
        context = embeddings_shape[-1] * (1 if self.adjacent is None else 3)
        channels = 3 + context + 3 + (features_shape[-1] if features_shape else 0)
        self.embed = build_mlp(channels, self.widths, len(self.widths) - self.after_max, name="embed")
        self.regress = build_mlp(self.widths[-1], self.head, name="head", precise=True)
        self.output_layer = build_coordinate_head((*self.widths, *self.head)[-1])

    def call(
        self, joints: Tensor, embeddings: Tensor, points: Tensor, features: Tensor = None, training: bool = False
    ) -> tuple[Tensor, Tensor]:
        context = embeddings
        if self.adjacent is not None:
            joint_count, width = embeddings.shape[1:]
            rows = np.column_stack([np.arange(joint_count), self.adjacent]).astype(np.int32)[None]
            context = ops.reshape(take_rows(embeddings, ops.convert_to_tensor(rows)), (-1, joint_count, 3 * width))
        groups = Groups(joints, points, self.query(joints, points), features, context)
        embeddings = run_mlp(self.embed, groups, training)
        return joints + self.output_layer(run_mlp(self.regress, embeddings, training)), embeddings

    def get_config(self) -> dict[str, Any]:
        names = ("adjacent", "widths", "head", "neighbours", "radius_squared", "search", "after_max")
        return {**super().get_config(), **{name: getattr(self, name) for name in names}}
