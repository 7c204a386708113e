"""The contents of a palm run's `run.json`."""

from dataclasses import dataclass, field
from typing import Any, ClassVar

from tfedge.schema import Schema
from tfpalm.schema import PALM_RUN
from tfpalm.settings import PalmConfig


@dataclass(frozen=True)
class PalmRunNotes:
    """Provenance that is not compared on resume. Every field is None in runs that predate it.

    Attributes:
        training_files: Unsalted digests of the training files of the run and of its initial weights.
        init_weights: The SHA-256 of the initial weights' file.
        cropped: Whether the training images were palm crops.
    """

    training_files: list[str] | None = None
    init_weights: str | None = None
    cropped: bool | None = None


@dataclass(frozen=True)
class PalmRunConfig:
    """Everything that must be equal for a palm run to resume, and its `notes`.

    Attributes:
        data: The counts of `people`, `scans` and `failed` files, and whether they are `simulated`.
        classes: A classifier's name for each output. For other heads, the number of subjects.
        init: The source of the initial weights, if any.
        folds: The number of cross-validation runs in subdirectories.
        subject_digests: Unsalted digests of the training names and files of the run and of its initial weights.
    """

    KIND: ClassVar[str] = "palm"
    SCHEMA: ClassVar[Schema] = PALM_RUN

    settings: PalmConfig
    modality: str | None
    preprocessing: int
    data: dict[str, Any]
    fingerprint: str
    classes: list[str] | int
    init: str | None
    seed: int
    folds: int
    subject_digests: list[str]
    notes: PalmRunNotes = field(default_factory=PalmRunNotes)

    @property
    def is_cropped(self) -> bool:
        """Whether the training images were palm crops. Runs without notes treated every photo as a crop."""
        return self.modality == "photo" if self.notes.cropped is None else self.notes.cropped

    @property
    def training_file_digests(self) -> list[str]:
        """The digests of the training files. Runs without notes do not separate them from the digests of names."""
        return self.subject_digests if self.notes.training_files is None else self.notes.training_files
