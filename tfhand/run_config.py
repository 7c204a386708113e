"""The contents of a pose run's `run.json`."""

from dataclasses import dataclass
from typing import Any, ClassVar

from tfedge.schema import Schema
from tfhand.schema import POSE_RUN
from tfhand.settings import ModelConfig, TrainingConfig


@dataclass(frozen=True)
class PoseRunConfig:
    """The configuration that must be equal for a pose run to resume.

    Attributes:
        data: The data set's layout, subjects, frame count and fingerprint.
        init: The source of the initial weights, if any.
    """

    KIND: ClassVar[str] = "hand"
    SCHEMA: ClassVar[Schema] = POSE_RUN

    architecture: ModelConfig
    training_config: TrainingConfig
    data: dict[str, Any]
    init: str | None
    seed: int
