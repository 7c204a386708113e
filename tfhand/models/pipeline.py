"""The interface between `HandFoldingNet` and the pipeline of its encoder."""

from abc import ABC, abstractmethod

import keras
import numpy as np
from keras import ops

from tfedge.hands.skeleton import Skeleton
from tfhand.layers.confidence_head import ConfidenceHead
from tfhand.layers.portable_ops import Tensor, apply_ramp, compute_squared_norm
from tfhand.layers.window_points import WindowPoints
from tfhand.settings import ModelConfig

Tensors = dict[str, Tensor]


class PosePipeline(ABC):
    """The layers, forward pass and loss of one encoder.

    A pipeline is not a Keras layer, since that would add a level to every stored weight path. The model owns its
    layers.

    Attributes:
        sample: Samples a window's points. Export uses it for either encoder, to calibrate the signature `points`.
        geometry_layers: The encoder's weightless layers, by the attribute name under which the model stores each.
        network: The layer that regresses the joints.
        confidence_head: The layer that scores the result, if `verdict_width` is positive.
        student: The pipeline of a narrower network that is distilled from this one, if any.
    """

    geometry_layers: dict[str, keras.layers.Layer]
    network: keras.layers.Layer
    confidence_head: ConfidenceHead | None

    def __init__(self, architecture: ModelConfig, skeleton: Skeleton, template: np.ndarray) -> None:
        self.architecture, self.skeleton, self.template = architecture, skeleton, template
        self.sample = WindowPoints(architecture.points, architecture.window_mm, architecture.crop)
        self.student: PosePipeline | None = None

    @abstractmethod
    def estimate_from_window(self, inputs: Tensors, side: Tensor, training: bool) -> Tensors:
        """Return the model's outputs for the `window` and `camera` in `inputs`, and the handedness `side` (B, 1)."""

    @abstractmethod
    def estimate_from_points(self, points_mm: Tensor, center_mm: Tensor, side: Tensor, training: bool) -> Tensors:
        """Return the model's outputs for `points_mm` (B, N, 3) around `center_mm` (B, 1, 3)."""

    @abstractmethod
    def compute_loss(self, outputs: Tensors, joints_mm: Tensor, presence_label: Tensor) -> Tensor:
        """Return the loss (B,) for the labels `joints_mm` (B, J, 3). `presence_label` (B,) is the input `truth`."""

    def _build_confidence_head(self, output_count: int, feature_width: int, embedding_width: int) -> ConfidenceHead:
        head = ConfidenceHead(self.architecture.verdict_width, output_count)
        head.build((None, feature_width), (None, None, embedding_width))
        return head

    def _compute_center(self, joints: Tensor) -> Tensor:
        return ops.sum(joints * self.skeleton.center_weights[:, None], axis=1)

    def _compute_coverage_score(self, coverage: Tensor) -> Tensor:
        """Return a factor that rises from 0 to 1 as the area with depth grows from 500 to 1,000 mm²."""
        return apply_ramp(coverage * self.architecture.window_mm**2, 500, 1000)


def compute_mean_distance(a: Tensor, b: Tensor) -> Tensor:
    """Return the mean Euclidean distance (B,) between the points (B, J, 3) of `a` and `b`."""
    return ops.mean(ops.sqrt(compute_squared_norm(a - b)), axis=(1, 2))
