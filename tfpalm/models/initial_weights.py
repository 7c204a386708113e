"""The initial weights for fine-tuning."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import keras

from tfedge.io.files import PathLike
from tfedge.shipped import resolve_model_path
from tffit.keras_files import load_keras_file
from tffit.run import NETWORK_FILE, Run
from tfpalm.models.loading import SHIPPED_WEIGHTS, load_network
from tfpalm.run_config import PalmRunConfig
from tfpalm.settings import PalmConfig


@dataclass(frozen=True)
class InitialWeights:
    """A network to fine-tune, with its provenance.

    Attributes:
        subject_digests: Unsalted digests of the names and files that it was trained on.
        file_digests: Unsalted digests of the files only.
    """

    name: str
    path: Path
    network: keras.Model
    settings: PalmConfig
    modality: str | None = None
    subject_digests: Sequence[str] = ()
    file_digests: Sequence[str] = ()

    @classmethod
    def load(cls, init: PathLike) -> "InitialWeights":
        """Load the weights of the run `init`, or the bundled weights if `init` is "shipped"."""
        bundled_path = SHIPPED_WEIGHTS / "code.keras"
        if resolve_model_path(init, bundled_path) == bundled_path:
            return cls(str(init), bundled_path, load_keras_file(bundled_path), PalmConfig())
        run = Run.open(init, "palm")
        config = run.decode_config(PalmRunConfig)
        return cls(
            name=str(run.directory),
            path=run.directory / NETWORK_FILE,
            network=load_network(run),
            settings=config.settings,
            modality=config.modality,
            subject_digests=config.subject_digests,
            file_digests=config.training_file_digests,
        )
