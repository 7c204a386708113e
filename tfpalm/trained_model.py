"""A trained palm network from any source, with the metadata and examples that export requires."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import keras
import numpy as np

from tfedge.errors import InputError, add_error_context
from tfedge.io.files import PathLike
from tfedge.palms.metadata import PalmMetadata
from tfedge.palms.training_files import TrainingFileDigests
from tfedge.runtime.model_file import ModelFile
from tfedge.shipped import SHIPPED, is_shipped
from tffit.precision import to_float32
from tffit.run import Run
from tfpalm.datasets import PalmDataset, PalmDataSource
from tfpalm.models import networks
from tfpalm.models.loading import load_network
from tfpalm.models.run_metadata import build_run_metadata, get_calibration_runs
from tfpalm.models.tmbnet import FEATURE_MAP_NETWORK_NAME
from tfpalm.run_config import PalmRunConfig
from tfpalm.settings import PalmConfig
from tfpalm.training.pipelines import PalmPipeline, select_pipeline

_MAX_EXAMPLES = 600


@dataclass(frozen=True)
class TrainedModel:
    """A trained network in float32.

    Attributes:
        examples: Training images (`seen`), which calibrate int8, and held-out images (`unseen`), each with `*_labels`.
        folds: Cross-validation models, whose held-out subjects calibrate the threshold if this model has none.
    """

    network: keras.Model
    settings: PalmConfig
    metadata: PalmMetadata
    examples: dict[str, np.ndarray]
    folds: Sequence["TrainedModel"] = ()

    @property
    def pipeline(self) -> PalmPipeline:
        return select_pipeline(self.settings)

    @classmethod
    def from_source(
        cls, model: keras.Model | PathLike, data: PalmDataSource | PathLike | None = None
    ) -> "TrainedModel":
        """Load a run, "shipped", or a Keras model or `.keras` file with its training `data`."""
        if isinstance(model, keras.Model):
            return _load_from_network(model, data)
        run = None if is_shipped(model) else Run.find_for_path(model, "palm")
        if data is not None and (run or is_shipped(model)):
            raise InputError(f"{model}: stores its own examples, so `data=` must be None")
        if run:
            return replace(
                _load_from_run(run),
                folds=[_load_from_run(fold) for fold in get_calibration_runs(run) if fold is not run],
            )
        with add_error_context(model):
            trained_model = _load_from_network(load_network(model), data)
        if is_shipped(model):
            return replace(trained_model, metadata=PalmMetadata.from_file(ModelFile.read(SHIPPED, "palm")))
        return trained_model


def _load_from_run(run: Run) -> TrainedModel:
    return TrainedModel(
        load_network(run), run.decode_config(PalmRunConfig).settings, build_run_metadata(run), run.load_examples()
    )


def _load_from_network(model: keras.Model, data: PalmDataSource | PathLike | None) -> TrainedModel:
    """Wrap a Keras `model`. Its training subjects are unknown, so it has no held-out split and gets no threshold."""
    network = networks.strip_augmentation(model)
    settings = _infer_settings(network)
    pipeline = select_pipeline(settings)
    palms = pipeline.generate_calibration_dataset() if data is None else PalmDataset.load_for_training(data, settings)
    has_names = data is not None and settings.head == "softmax" and network.output_shape[1] == len(palms.names)
    training_data = {"people": len(palms.names), "scans": len(palms.labels), "simulated": palms.simulated}
    metadata = PalmMetadata(
        size=settings.size,
        modality=palms.modality,
        model_id="",
        model=network.name,
        preprocessing=pipeline.preprocessing,
        cropped=palms.cropped,
        training_file_digests=TrainingFileDigests.from_plain_digests(
            digest for palm in palms.digests for digest in palm[1:]
        ),
        training_data={} if data is None else training_data,
        classes=palms.names if has_names else None,
    )
    indices = np.random.default_rng(0).permutation(len(palms.labels))[:_MAX_EXAMPLES]
    train_split = {"seen": palms.inputs[indices], "seen_labels": palms.labels[indices]}
    held_out_split = {"unseen": palms.inputs[:0], "unseen_labels": palms.labels[:0]}
    return TrainedModel(to_float32(network), settings, metadata, train_split | held_out_split)


def _infer_settings(network: keras.Model) -> PalmConfig:
    if network.name == FEATURE_MAP_NETWORK_NAME:
        return PalmConfig()
    shapes = getattr(network, "input_shape", None), getattr(network, "output_shape", None)
    match shapes:
        case (_, int(height), int(width), 1), (_, int()) if height == width:
            return PalmConfig(size=height, head="softmax" if networks.find_classifier_layer(network) else "embedding")
    raise InputError(
        f"expected a network from square images of one channel to a vector, as TMBNet is, got the shapes {shapes}"
    )
