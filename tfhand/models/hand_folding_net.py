"""HandFoldingNet, from a depth crop to joints in camera millimeters."""

from dataclasses import replace
from typing import Any

import keras
import numpy as np
from keras import ops

from tfedge.hands.schema import SKELETON
from tfedge.hands.skeleton import Skeleton
from tffit.backend import get_replica_count, should_jit_compile
from tffit.keras_schema import register_stored_class
from tffit.optimizers import create_optimizer
from tfhand.layers.portable_ops import Tensor
from tfhand.models.pipeline import PosePipeline, compute_mean_distance
from tfhand.models.point_pipeline import PointPipeline
from tfhand.models.skeleton_template import build_skeleton_template
from tfhand.models.voting_pipeline import VotingPipeline
from tfhand.schema import MODEL_CONFIG
from tfhand.settings import ModelConfig, TrainingConfig, get_preset

_PIPELINES: dict[str, type[PosePipeline]] = {"points": PointPipeline, "votes": VotingPipeline}


@register_stored_class("tfhand>HandFoldingNet")
class HandFoldingNet(keras.Model):
    """The geometric preprocessing and the network, as one model that trains with `fit` and exports as one graph.

    Training elements are `({"window": (B, W, W), "camera": (B, 4)}, joints_mm)`, as `architecture.window.cut`
    makes them. `{"points": (B, N, 3)}` may stand for the window. Optional inputs:

    - `center` (B, 3), with `points`: the approximate hand center. The default is the points' mean.
    - `side` (B, 1): +1 for a right hand, -1 for a left, whose input and output are mirrored.
    - `bounds` (B, 6): a box to crop to, which trains the second pass.
    - `truth` (B, 1), for the loss alone: +1 as labeled, -1 if `side` is wrong, 0 if there is no hand.

    The output is a dict. `joints` (B, J, 3) and `next_center` (B, 3) are in camera millimeters, `score` (B, 1) runs
    from 0 to 1, and `other_side` (B, 1) is the probability that `side` is wrong. The encoder `votes` adds
    `presence` (B, 1), the probability of a hand, and each joint's `confidence` (B, J). The other entries
    are used by the loss.

    Args:
        architecture: The hyperparameters. Its `encoder` selects `PointPipeline` or `VotingPipeline`.
        skeleton: A `Skeleton`, or the name of one.
        template: The flat skeleton (J, 2). The default is built from `skeleton`.

    Example:
        >>> model = HandFoldingNet.from_preset("paper", skeleton="msra")
        >>> feed = feed_for(model, "cvpr15_MSRAHandGestureDB")
        >>> model.fit(feed.batches(), steps_per_epoch=feed.steps)

    Reference: Cheng, Park and Ko, "HandFoldingNet", ICCV 2021.
    """

    def __init__(
        self, architecture: ModelConfig | dict[str, Any], skeleton: Any, template: Any = None, **kwargs: Any
    ) -> None:
        super().__init__(**{"autocast": False, **kwargs})
        self.architecture = config = ModelConfig.from_config(architecture)
        self.skeleton = Skeleton.from_spec(skeleton)
        self.template = build_skeleton_template(self.skeleton) if template is None else np.asarray(template, np.float32)
        self.pipeline = _PIPELINES[config.encoder](config, self.skeleton, self.template)
        # Keras tracks and saves only the model's own attributes. Their names and order are part of the file format.
        self.sample = self.pipeline.sample
        for name, layer in self.pipeline.geometry_layers.items():
            setattr(self, name, layer)
        self.network = self.pipeline.network
        self.confidence_head = self.pipeline.confidence_head
        self.student = None
        if config.student_widths:
            student_config = replace(config, cell_widths=config.student_widths, student_widths=())
            self.student = HandFoldingNet(student_config, self.skeleton, self.template, name="student")
            self.pipeline.student = self.student.pipeline
            self.student_error_mm = keras.metrics.Mean(name="student_error_mm")
        self.error_mm = keras.metrics.Mean(name="error_mm")
        self.built = True

    @classmethod
    def from_preset(cls, name: str, skeleton: Any = "mediapipe", template: Any = None, **overrides: Any) -> Any:
        """Build and compile a model from a preset.

        Args:
            name: "paper", "lite" or "voting".
            skeleton, template: As in the constructor.
            **overrides: Fields of `ModelConfig` or `TrainingConfig`.

        Returns:
            The compiled model.

        Raises:
            InputError: If `name` or an override is invalid.
        """
        architecture, training_config = get_preset(name, **overrides)
        model = cls(architecture, skeleton, template)
        model.compile_for_training(training_config)
        return model

    def copy_weights_from(self, source: "HandFoldingNet") -> None:
        """Copy the weights of a model with the same widths. Its skeleton may differ, and its student is not copied.

        Raises:
            ValueError: If the shapes of the weights differ.
        """
        self.network.set_weights(source.network.get_weights())
        if self.confidence_head and source.confidence_head:
            self.confidence_head.set_weights(source.confidence_head.get_weights())

    def compile_for_training(self, training_config: TrainingConfig, steps: int | None = None) -> None:
        """Compile with the optimizer of `training_config`. The learning rate decays only if `steps` is given."""
        optimizer = create_optimizer(
            training_config.optimizer,
            training_config.learning_rate,
            training_config.decay,
            steps,
            training_config.beta_1,
        )
        self.compile(optimizer, jit_compile=should_jit_compile(training_config.xla))

    def call(self, inputs: dict[str, Tensor], training: bool = False) -> dict[str, Tensor]:
        inputs = {name: ops.cast(value, "float32") for name, value in inputs.items()}
        if "points" in inputs:
            center = ops.expand_dims(inputs.get("center", ops.mean(inputs["points"], axis=1)), 1)
            side = inputs.get("side", ops.sum(center[..., :1], axis=1) * 0 + 1)
            return self.pipeline.estimate_from_points(inputs["points"], center, side, training)
        side = inputs.get("side", inputs["camera"][:, :1] * 0 + 1)
        return self.pipeline.estimate_from_window(inputs, side, training)

    def compute_loss(
        self, x: Any = None, y: Any = None, y_pred: Any = None, sample_weight: Any = None, training: bool = True
    ) -> Tensor:
        y = ops.cast(y, "float32")
        presence_label = ops.cast(x["truth"][:, 0], "float32") if "truth" in x else y[:, 0, 0] * 0 + 1
        is_labeled = ops.relu(presence_label)
        self.error_mm.update_state(compute_mean_distance(y_pred["joints"], y), sample_weight=is_labeled)
        if self.student:
            # `call` runs the student only to train it, so validation runs it here.
            student_outputs = y_pred["student"] if "student" in y_pred else self.student(x, training=False)
            student_error_mm = compute_mean_distance(student_outputs["joints"], y)
            self.student_error_mm.update_state(student_error_mm, sample_weight=is_labeled)
        loss = self.pipeline.compute_loss(y_pred, y, presence_label)
        return ops.mean(loss if sample_weight is None else loss * sample_weight) / get_replica_count()

    def get_config(self) -> dict[str, Any]:
        return {
            **super().get_config(),
            "architecture": MODEL_CONFIG.encode(self.architecture),
            "skeleton": SKELETON.encode(self.skeleton),
            "template": self.template.tolist(),
        }
