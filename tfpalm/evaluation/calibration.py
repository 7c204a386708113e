"""Threshold calibration on a run's held-out subjects."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from tfedge.palms.matching.calibration import calibrate_threshold
from tfedge.palms.matching.thresholds import DEFAULT_FMR
from tfedge.palms.metadata import PalmMetadata
from tffit.run import Run
from tfpalm.datasets import group_by_subject
from tfpalm.models.inference import select_inference_pipeline
from tfpalm.models.loading import load_network
from tfpalm.models.run_metadata import build_run_metadata, get_calibration_runs
from tfpalm.run_config import PalmRunConfig


class EncodedSplits(NamedTuple):
    """The features and labels of a run's stored training and held-out examples."""

    train: np.ndarray
    train_labels: np.ndarray
    held_out: np.ndarray
    held_out_labels: np.ndarray

    @classmethod
    def from_examples(
        cls, examples: dict[str, np.ndarray], encode: Callable[[np.ndarray], np.ndarray]
    ) -> "EncodedSplits":
        train, held_out = (encode(x) if len(x) else np.zeros((0, 0)) for x in (examples["seen"], examples["unseen"]))
        return cls(train, examples["seen_labels"], held_out, examples["unseen_labels"])


def calibrate_from_folds(
    metadata: PalmMetadata, folds: Sequence[EncodedSplits], fmr: float = DEFAULT_FMR
) -> PalmMetadata:
    """Return `metadata` with a threshold for `fmr`, calibrated on the held-out subjects of `folds`.

    It is unchanged if `folds` is empty, or if the run trained on simulated skin and so has no modality.
    """
    groups = [
        (group_by_subject(fold.held_out, fold.held_out_labels), group_by_subject(fold.train, fold.train_labels))
        for fold in folds
    ]
    if not groups or not metadata.modality:
        return metadata
    calibration = calibrate_threshold(groups, fmr, metadata.training_data["simulated"])
    return metadata.with_calibration(metadata.modality, calibration)


def load_keras_encoder(run: Run) -> Callable[[np.ndarray], np.ndarray]:
    pipeline = select_inference_pipeline(run.decode_config(PalmRunConfig).settings)
    return partial(pipeline.encode_inputs, load_network(run))


def build_calibrated_metadata(run: Run) -> PalmMetadata:
    """Return the metadata of `run`, with a threshold calibrated on its Keras networks."""
    folds = [
        EncodedSplits.from_examples(fold.load_examples(), load_keras_encoder(fold))
        for fold in get_calibration_runs(run)
    ]
    return calibrate_from_folds(build_run_metadata(run), folds)
