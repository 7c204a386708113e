"""Export of a trained hand model to one `.tflite` file or to ONNX."""

import logging
from dataclasses import replace
from functools import cache, partial
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tfedge.errors import InputError
from tfedge.io.files import PathLike
from tfedge.runtime.model_file import ModelFile
from tfedge.runtime.runner import Arrays
from tfedge.runtime.timing import measure_median_ms
from tfedge.shipped import SHIPPED, is_shipped
from tfexport.convert import Signature
from tfexport.exporter import ExportError, ExportResult, ExportTarget
from tffit.batches import stack_examples
from tffit.precision import to_float32, use_dtype_policy
from tffit.run import Run
from tfhand.data.datasets import HandDataSource
from tfhand.evaluation.conversion_error import (
    TIE_FREE_EXAMPLE_COUNT,
    ConversionErrors,
    get_failed_checks,
    measure_conversion_errors,
)
from tfhand.layers.perceptron import QUANTIZED_SCOPE
from tfhand.models.hand_detector import BACKBONE
from tfhand.models.hand_folding_net import HandFoldingNet
from tfhand.models.keras_runner import KerasRunner
from tfhand.models.loading import load_detector, load_pose_model
from tfhand.models.voting_network import CELL_ENCODER
from tfhand.run_config import PoseRunConfig
from tfhand.settings import get_fine_tuning_configs
from tfhand.simulation.examples import generate_detector_example
from tfhand.simulation.scenes import SceneSampler
from tfhand.track_signature import convert_track_signature
from tfhand.training.batch_generators import SimulatedBatchGenerator, feed_for

LOW_PRECISION_SCOPE = f"{QUANTIZED_SCOPE}|{BACKBONE}|{CELL_ENCODER}"
_MAX_STUDENT_ERROR_RATIO = 1.3
log = logging.getLogger(__name__)


class ExportReport(ExportResult, ConversionErrors):
    latency_ms: float


@use_dtype_policy("float32")
def export(
    model: HandFoldingNet | PathLike,
    out: PathLike,
    *,
    data: HandDataSource | PathLike | None = None,
    precision: str | None = None,
    detector: PathLike = SHIPPED,
    force: bool = False,
) -> ExportReport:
    """Export a model with the signatures `track`, `pose`, `detect` and `points`, after validating it against Keras.

    A model with a student also gets `pose_fast`, unless the student is much less accurate.

    Args:
        model: A run directory, a `.keras` file, "shipped", or a `HandFoldingNet`.
        out: The `.tflite` or `.onnx` file to write.
        data: Labeled recordings for int8 calibration and validation. The default is the run's stored examples, or else
            simulated ones.
        precision: "int8", "float16" or "float32". None selects the format's default.
        detector: The detector to include: a run directory, a `.keras` file or "shipped".
        force: Whether to overwrite `out`.

    Returns:
        The description of the written file, its conversion errors and its latency.

    Raises:
        InputError: If an argument is invalid, or `out` exists and `force` is false.
        ExportError: If a conversion error exceeds its limit. Nothing is written.
    """
    target = ExportTarget.from_path(out, precision, force)
    run = None if isinstance(model, keras.Model) or is_shipped(model) else Run.find_for_path(model, "hand")
    network = _load_network(model)
    examples = _load_examples(network, run, data)
    reference = KerasRunner(network, load_detector(detector), _has_accurate_student(network, examples))
    calibration_windows = {name: examples[name] for name in ("window", "camera", "side")}
    exported = target.build_runner(build_signatures(network, reference, calibration_windows), LOW_PRECISION_SCOPE)

    held_out = {name: examples[f"check_{name}"] for name in calibration_windows}
    # A small data set holds out only a few windows, and a mean over those would reject a good conversion by chance.
    padding_count = max(TIE_FREE_EXAMPLE_COUNT - len(examples["check_joints"]), 0)
    windows = {name: np.concatenate([held_out[name], examples[name][:padding_count]]) for name in held_out}
    errors = measure_conversion_errors(
        exported, reference, _build_signature_inputs(network, reference, windows, seed=1), examples["check_joints"]
    )
    if failed_checks := get_failed_checks(errors, target.precision):
        raise ExportError(
            f"{target.path}: not written, as its conversion error exceeds the limit in {failed_checks}: {errors}"
        )

    latency_ms = measure_median_ms(partial(exported, "pose", **{name: held_out[name][0] for name in held_out}), 30)
    metadata = replace(reference.metadata, training_data=_describe_training_data(model, run))
    if not run:
        metadata = replace(metadata, predicts_handedness=_predicts_handedness(network, held_out))
    result = target.write_model(exported, metadata.to_json(), convert_track_signature(metadata, exported))
    return {**result, **errors, "latency_ms": latency_ms}


def _load_network(model: HandFoldingNet | PathLike) -> HandFoldingNet:
    if not isinstance(model, keras.Model):
        return load_pose_model(model)
    if not isinstance(model, HandFoldingNet):
        raise InputError(f"expected a HandFoldingNet, got a {type(model).__name__}")
    return to_float32(model)


def _load_examples(model: HandFoldingNet, run: Run | None, data: HandDataSource | PathLike | None) -> Arrays:
    if data is not None:
        return feed_for(model, data).build_export_examples()
    if run:
        return run.load_examples()
    return SimulatedBatchGenerator(
        *get_fine_tuning_configs(model.architecture), 0, model.skeleton
    ).build_export_examples()


def _describe_training_data(model: HandFoldingNet | PathLike, run: Run | None) -> dict[str, Any]:
    if run:
        return {name: value for name, value in run.decode_config(PoseRunConfig).data.items() if name != "fingerprint"}
    return ModelFile.read(SHIPPED, "hand").fields["training_data"] if is_shipped(model) else {}


def _has_accurate_student(model: HandFoldingNet, examples: Arrays) -> bool:
    """Return whether `model` has a student whose error on the held-out windows is close enough to its own."""
    if not model.student:
        return False
    windows = {name: examples[f"check_{name}"] for name in ("window", "camera", "side")}
    teacher_mm, student_mm = (
        np.nanmean(np.linalg.norm(network(windows)["joints"] - examples["check_joints"], axis=-1))
        for network in (model, model.student)
    )
    if student_mm > _MAX_STUDENT_ERROR_RATIO * teacher_mm:
        log.warning("The student is omitted: its error is %.1f mm, and its teacher's %.1f mm", student_mm, teacher_mm)
        return False
    return True


def _predicts_handedness(model: HandFoldingNet, windows: Arrays) -> bool:
    """Return whether `model` detects inverted handedness. A custom `fit` may have had no such examples."""
    return float(np.mean(model({**windows, "side": -windows["side"]})["other_side"])) > 0.5


def build_signatures(
    model: HandFoldingNet, runner: KerasRunner, windows: dict[str, np.ndarray]
) -> dict[str, Signature]:
    """Return the signatures to export, with `windows` and simulated frames as their calibration data."""
    inputs = _build_signature_inputs(model, runner, windows, seed=0)
    return {name: Signature(runner.functions[name], examples) for name, examples in inputs.items()}


@cache
def _generate_detector_inputs(seed: int) -> Arrays:
    """Return the detector's inputs for 64 simulated frames. They depend only on `seed`, so exports share them."""
    sampler = SceneSampler(np.random.default_rng(seed))
    return stack_examples([generate_detector_example(sampler)[0] for _ in range(64)])


def _build_signature_inputs(
    model: HandFoldingNet, runner: KerasRunner, windows: Arrays, seed: int
) -> dict[str, Arrays]:
    """Return batched inputs for each signature: `windows`, their point clouds, and simulated frames."""
    sample = model.sample(**{name: tf.constant(value) for name, value in windows.items()})
    clouds = {"points": np.asarray(sample.points + sample.center), "center": np.asarray(sample.center)[:, 0]}
    inputs = {"pose": windows, "detect": _generate_detector_inputs(seed), "points": {**clouds, "side": windows["side"]}}
    return {**inputs, "pose_fast": windows} if runner.metadata.has_student else inputs
