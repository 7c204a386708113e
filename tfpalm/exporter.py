"""Export of a trained palm network to `.tflite` or ONNX, with its calibrated threshold."""

import logging
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, TypedDict, cast

import keras
import numpy as np

from tfedge.errors import InputError
from tfedge.io.files import PathLike
from tfedge.palms.encoder import encode_images
from tfedge.palms.matching.thresholds import DEFAULT_FMR
from tfedge.palms.metadata import PalmMetadata, compute_model_id
from tfedge.runtime.loader import load_runner
from tfedge.runtime.model_file import ModelFile
from tfedge.runtime.runner import ModelRunner, TfliteRunner
from tfedge.runtime.tflite_merge import merge_signatures
from tfedge.runtime.timing import measure_median_ms
from tfedge.shipped import SHIPPED
from tfexport.convert import convert_signatures
from tfexport.exporter import PRECISIONS, ExportError, ExportResult, ExportTarget
from tffit.precision import use_dtype_policy
from tffit.run import Run
from tfpalm.datasets import PalmDataSource
from tfpalm.evaluation.calibration import EncodedSplits, calibrate_from_folds
from tfpalm.evaluation.metrics import Scores
from tfpalm.pipelines.host_constants import build_host_constants
from tfpalm.run_config import PalmRunConfig
from tfpalm.signatures import (
    ACQUISITION_SIGNATURES,
    PIPELINE_SIGNATURES,
    CompressionConfig,
    add_pipelines,
    build_acquisition_signatures,
    build_embed_signature,
)
from tfpalm.trained_model import TrainedModel

# The minimum mean cosine between the converted and the Keras features, and the maximum loss in rank-1 or EER.
_MIN_COSINE = {"float32": 0.9999, "float16": 0.999, "int8": 0.97, "fine-tuned": 0.85}
_MAX_ACCURACY_LOSS = 0.05
_MAX_VALIDATION_SAMPLES = 600

log = logging.getLogger(__name__)


class Accuracy(TypedDict, total=False):
    """The converted model's accuracy on held-out subjects, if there are any, and its loss relative to Keras."""

    rank1: float
    eer: float
    rank1_lost: float
    eer_lost: float


class ExportReport(ExportResult, Accuracy):
    """The result of `export`. If the file has a threshold, it also has the fields of `ThresholdReport`."""

    cosine_to_keras: float
    latency_ms: float


@dataclass(frozen=True)
class _ConvertedModel:
    """A converted network and its features of the stored examples.

    Attributes:
        converted_features: Features of the held-out subjects or, if there are none, of the training subjects.
        keras_features: The Keras model's features of the same images.
        image: The first of those images.
    """

    runner: ModelRunner
    splits: EncodedSplits
    converted_features: np.ndarray
    keras_features: np.ndarray
    image: np.ndarray

    @classmethod
    def from_trained_model(
        cls,
        trained_model: TrainedModel,
        target: ExportTarget,
        compression: CompressionConfig,
        acquisition_model: bytes | None,
    ) -> "_ConvertedModel":
        examples, pipeline = trained_model.examples, trained_model.pipeline
        signatures = {"embed": build_embed_signature(trained_model, compression)}
        if pipeline.includes_acquisition and target.is_onnx:
            signatures |= build_acquisition_signatures()
        if compression.qat:
            runner: ModelRunner = TfliteRunner(convert_signatures(signatures, fake_quantized=True))
        else:
            runner = target.build_runner(signatures, pipeline.int8_scope)
        if pipeline.includes_acquisition and not target.is_onnx:
            # Reuse the signatures that produced the run's images, regardless of the precision of `embed`.
            acquisition_model = acquisition_model or ModelFile.read(SHIPPED, "palm").content
            sources = [(runner.content, ["embed"]), (acquisition_model, ACQUISITION_SIGNATURES)]
            runner = TfliteRunner(merge_signatures(sources))
        splits = EncodedSplits.from_examples(examples, partial(encode_images, runner))
        key, features = ("unseen", splits.held_out) if len(examples["unseen"]) else ("seen", splits.train)
        images = examples[key][:_MAX_VALIDATION_SAMPLES]
        keras_features = pipeline.encode_inputs(trained_model.network, images)
        return cls(runner, splits, features[:_MAX_VALIDATION_SAMPLES], keras_features, images[0].astype(np.float32))

    @property
    def cosine(self) -> float:
        actual, expected = (
            features.reshape(len(features), -1) for features in (self.converted_features, self.keras_features)
        )
        return float(
            np.mean(np.sum(actual * expected, 1) / np.linalg.norm(actual, axis=1) / np.linalg.norm(expected, axis=1))
        )


@use_dtype_policy("float32")
def export(
    model: keras.Model | PathLike,
    out: PathLike,
    *,
    data: PalmDataSource | PathLike | None = None,
    precision: str | None = None,
    qat: bool = False,
    sparsity: float = 0.0,
    steps: int = 300,
    fmr: float = DEFAULT_FMR,
    force: bool = False,
    acquisition_model: bytes | None = None,
) -> ExportReport:
    """Export a palm network to `.tflite` or `.onnx`, after validating it against the Keras model.

    For a run, the threshold is calibrated with the converted model on the held-out subjects.

    Args:
        model: A run, "shipped", a Keras model or a `.keras` file. The last two get no threshold.
        out: The output path. Its suffix selects the format.
        data: The training directory of a Keras model or `.keras` file. Without it, an embedding network is assumed to
            take 3-D scans, and int8 is calibrated on simulated ones.
        precision: "float32", "float16" or "int8". None selects the format's default.
        qat: Whether to fine-tune with quantization-aware training. Requires int8.
        sparsity: The fraction of weights to prune.
        steps: The number of fine-tuning batches, for each of `qat` and `sparsity`.
        fmr: The target false-match rate of the threshold.
        force: Whether to overwrite `out`.
        acquisition_model: The model whose acquisition signatures a feature-map file includes. Default: the bundled one.

    Returns:
        The file's size, latency, parity with Keras, held-out accuracy and threshold.

    Raises:
        InputError: If the options conflict with each other or with the model.
        ExportError: If the conversion error or the accuracy loss exceeds its limit.
    """
    target, compression = ExportTarget.from_path(out, precision, force), CompressionConfig(qat, sparsity, steps)
    if qat and target.precision != "int8":
        raise InputError(f"`qat=True` trains for int8, so it cannot go with {target.precision}")
    trained_model = TrainedModel.from_source(model, data)
    if trained_model.settings.takes_points:
        raise InputError(f"{model}: the point-cloud baselines are for comparison, and cannot be exported")
    if compression.changes_weights and trained_model.settings.head == "softmax":
        raise InputError('`qat=` and `sparsity=` require the head "code" or "embedding", got "softmax"')

    converted, *folds = (
        _ConvertedModel.from_trained_model(fold, target, compression, acquisition_model)
        for fold in (trained_model, *trained_model.folds)
    )
    held_out_models = [fold for fold in folds or [converted] if len(fold.splits.held_out)]
    if trained_model.settings.head == "softmax":
        held_out_models = []
    accuracy = _compute_accuracy(held_out_models)
    _validate_export(converted.cosine, accuracy, held_out_models, target, compression)

    metadata = _build_metadata(trained_model, converted.runner, compression, fmr)
    metadata = calibrate_from_folds(metadata, [fold.splits for fold in held_out_models], fmr)
    runner, fields = converted.runner, metadata.to_json()
    if trained_model.pipeline.includes_acquisition:
        runner = load_runner(add_pipelines(runner, acquisition_model is None), pipelines=PIPELINE_SIGNATURES)
        fields = replace(metadata, pipeline=build_host_constants()).to_json() | {"pipelines": PIPELINE_SIGNATURES}
    report: ExportReport = {
        **target.write_model(runner, fields),
        "cosine_to_keras": converted.cosine,
        **accuracy,
        "latency_ms": measure_median_ms(partial(converted.runner, "embed", image=converted.image), 30),
    }
    calibration = metadata.get_calibration(metadata.modality or "photo")
    if not calibration:
        log.info("%s has no threshold yet; measure one on new people with `tfpalm calibrate`", target.path)
    return cast(ExportReport, {**report, **calibration.build_report()}) if calibration else report


def _validate_export(
    cosine: float,
    accuracy: Accuracy,
    held_out_models: list[_ConvertedModel],
    target: ExportTarget,
    compression: CompressionConfig,
) -> None:
    accuracy_loss = max(accuracy.get("rank1_lost", 0), accuracy.get("eer_lost", 0))
    # A few probes change rank at random, which is significant if the probe count is small.
    tolerance = _MAX_ACCURACY_LOSS + 3 / max(sum(len(fold.splits.held_out) for fold in held_out_models), 1)
    min_cosine = _MIN_COSINE["fine-tuned" if compression.changes_weights else target.precision]
    if not (cosine >= min_cosine and accuracy_loss <= tolerance):
        raise ExportError(
            f"{target.path}: not written, as its conversion error is too high: cosine {cosine:.4f}, {accuracy}. "
            "An undertrained model quantizes poorly; train for longer, or choose a higher `precision=`"
        )


def _build_metadata(
    trained_model: TrainedModel, runner: ModelRunner, compression: CompressionConfig, fmr: float
) -> PalmMetadata:
    """Build the file's metadata.

    Files with the same weights share a `model_id`, and so their galleries, regardless of format and precision.
    """
    metadata = replace(trained_model.metadata, qat=compression.qat, sparsity=compression.sparsity)
    if compression.changes_weights:
        model_id = compute_model_id(runner.content, metadata.preprocessing)
        return replace(metadata, model_id=model_id, calibrations={}, shipped=False)
    if metadata.shipped:
        return replace(
            metadata,
            calibrations={
                modality: calibration.with_fmr(fmr) for modality, calibration in metadata.calibrations.items()
            },
        )
    weights = b"".join(weight.tobytes() for weight in trained_model.network.get_weights())
    return replace(metadata, model_id=compute_model_id(weights + str(metadata.size).encode(), metadata.preprocessing))


def export_family(
    runs: Iterable[PathLike], out: PathLike, *, qat: bool = False, **options: Any
) -> Iterator[ExportReport]:
    """Export each of `runs`, one per input size, at every precision into the directory `out`.

    `qat` applies only to the int8 files. `options` are passed to `export`.
    """
    for run in runs:
        settings = Run.open(run, "palm").decode_config(PalmRunConfig).settings
        for precision in PRECISIONS:
            path = Path(out) / f"{settings.model}-{settings.size}-{precision}.tflite"
            yield export(run, path, precision=precision, qat=qat and precision == "int8", **options)


def _compute_accuracy(folds: list[_ConvertedModel]) -> Accuracy:
    rows = []
    for fold in folds:
        labels = fold.splits.held_out_labels[:_MAX_VALIDATION_SAMPLES]
        if len(np.unique(labels)) < len(labels):
            actual, expected = (
                Scores.from_features(features, labels).compute_summary()
                for features in (fold.converted_features, fold.keras_features)
            )
            rows.append(
                [actual["rank1"], actual["eer"], expected["rank1"] - actual["rank1"], actual["eer"] - expected["eer"]]
            )
    if not rows:
        return {}
    rank1, eer, rank1_lost, eer_lost = np.mean(rows, axis=0).tolist()
    return Accuracy(rank1=rank1, eer=eer, rank1_lost=rank1_lost, eer_lost=eer_lost)
