from collections.abc import Sequence
from typing import Any

import keras

from tffit.keras_schema import register_stored_class
from tfhand.layers.ball_query import BallQuery
from tfhand.layers.perceptron import Groups, build_mlp, run_mlp
from tfhand.layers.portable_ops import Tensor


@register_stored_class("tfhand>SetAbstraction")
class SetAbstraction(keras.layers.Layer):
    """One level of the PointNet++ encoder (paper, Eq. 1 and 2).

    Maps `points` (B, N, 3) and optional `features` (B, N, C) to features (B, centroids, widths[-1]). The centroids are
    the first points. With `centroids=None` all points form one group, and the result is (B, widths[-1]).

    Args:
        widths: The layer widths of the shared MLP.
        centroids: The number of groups.
        neighbours, radius_squared, search: As in `BallQuery`.
        after_max: The number of MLP layers that follow max pooling, where they cost K times less.

    Example:
        >>> SetAbstraction([32, 32, 128], centroids=512, neighbours=64, radius_squared=0.015)(points, normals)
    """

    def __init__(
        self,
        widths: Sequence[int],
        centroids: int | None = None,
        neighbours: int = 64,
        radius_squared: float = 0.04,
        search: str = "exact",
        after_max: int = 0,
        **kwargs: Any,
    ) -> None:
        super().__init__(**{"autocast": False, **kwargs})
        self.widths, self.centroids, self.after_max = tuple(widths), centroids, after_max
        self.neighbours, self.radius_squared, self.search = neighbours, radius_squared, search
        self.query = BallQuery(neighbours, radius_squared, search)

    def build(self, points_shape: Any, features_shape: Any = None) -> None:
        self.mlp = build_mlp(
            3 + (features_shape[-1] if features_shape else 0), self.widths, len(self.widths) - self.after_max
        )

    def call(self, points: Tensor, features: Tensor = None, training: bool = False) -> Tensor:
        if self.centroids is None:
            return run_mlp(self.mlp, (points, features), training)
        centers = points[:, : self.centroids]
        return run_mlp(self.mlp, Groups(centers, points, self.query(centers, points), features), training)

    def compute_output_shape(self, points_shape: Any, features_shape: Any = None) -> Any:
        return points_shape[0], *([self.centroids] if self.centroids else []), self.widths[-1]

    def get_config(self) -> dict[str, Any]:
        names = ("widths", "centroids", "neighbours", "radius_squared", "search", "after_max")
        return {**super().get_config(), **{name: getattr(self, name) for name in names}}
