"""Keras models behind the interface of an exported file."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import tensorflow as tf

from tfedge.hands.metadata import HandMetadata
from tfhand.models.hand_detector import HandDetector
from tfhand.models.hand_folding_net import HandFoldingNet

_POSE_OUTPUTS = ("joints", "score", "next_center", "other_side", "presence", "confidence")
_DETECT_OUTPUTS = ("centers", "scores", "sides")


class KerasRunner:
    """A Keras model and detector behind the interface of an exported file, so that `HandTracker` can run either."""

    def __init__(self, model: HandFoldingNet, detector: HandDetector, with_student: bool = True) -> None:
        def estimate_pose(inputs: dict[str, Any], network: HandFoldingNet = model) -> dict[str, Any]:
            outputs = network(inputs)
            return {name: outputs[name] for name in _POSE_OUTPUTS if name in outputs}

        def detect_hands(inputs: dict[str, Any]) -> dict[str, Any]:
            outputs = detector(inputs)
            return {name: outputs[name] for name in _DETECT_OUTPUTS}

        functions: dict[str, Callable[..., Any]] = {
            "pose": estimate_pose,
            "points": estimate_pose,
            "detect": detect_hands,
        }
        if with_student and model.student:
            functions["pose_fast"] = partial(estimate_pose, network=model.student)
        self.functions = {name: tf.function(function, autograph=False) for name, function in functions.items()}
        architecture = model.architecture
        self.metadata = HandMetadata(
            skeleton=model.skeleton,
            window=architecture.window,
            points=architecture.points,
            search=architecture.search,
            predicts_handedness=model.confidence_head is not None,
            upright=architecture.encoder_settings.requires_upright_roi(model.skeleton),
            tracking=architecture.encoder_settings.tracking_thresholds,
            has_student="pose_fast" in self.functions,
        )

    def __call__(self, signature: str, **inputs: np.ndarray) -> dict[str, np.ndarray]:
        outputs = self.functions[signature]({name: value[None] for name, value in inputs.items()})
        return {name: value.numpy()[0] for name, value in outputs.items()}
