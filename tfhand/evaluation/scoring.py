"""Scoring a model, or a file of its predictions, against a data set's labels."""

import logging
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from tfedge.errors import InputError
from tfedge.io.file_types import FileType, get_file_type
from tfedge.io.files import PathLike
from tfedge.shipped import get_bundled_model_path, resolve_model_path
from tfhand.data.datasets import HandDataSource, Recording
from tfhand.evaluation.metrics import Evaluation, JointErrors, summarize_errors
from tfhand.evaluation.predictions import Predictions, predict_recordings, read_predictions

log = logging.getLogger(__name__)


def evaluate(
    model: PathLike,
    data: HandDataSource | PathLike,
    *,
    crop: str | None = None,
    report: PathLike | None = None,
    threads: int = 1,
    device: str = "cpu",
) -> Evaluation:
    """Compute the mean error, per-joint errors and success rates of a model on a data set.

    Args:
        model: A run directory, a `.keras`, `.tflite` or `.onnx` file, "shipped", or a text file of u, v, d predictions.
        data: The labeled recordings.
        crop: "detector" tracks through full frames without using the labels. "labels" takes the hand's center and
            handedness from the data set; it is the default only for MSRA, whose segmented pixels give the center.
        report: A directory for the success curve, overlays and the predictions as text.
        threads: The inference thread count.
        device: The inference device.

    Returns:
        The metrics, overall and per subject.

    Raises:
        InputError: If the model or the data set is invalid, or they have no joint in common.
    """
    recordings = HandDataSource.from_argument(data).find_recordings("test")
    path = resolve_model_path(model, get_bundled_model_path("hand"))
    if path.is_dir() or get_file_type(path) in (FileType.TFLITE, FileType.ONNX, FileType.KERAS):
        predictions = predict_recordings(model, recordings, crop, threads, device)
    else:
        predictions = read_predictions(model, recordings)
    result = score_predictions(predictions, recordings)
    if report:
        from tfhand.evaluation.report import write_report

        write_report(Path(report), result, predictions, recordings)
    return result


def score_predictions(predictions: Predictions, recordings: Sequence[Recording]) -> Evaluation:
    names = [predictions.skeleton.names[i] for i in predictions.skeleton.find_common_joints(recordings[0].skeleton)[0]]
    by_subject: dict[str, list[np.ndarray]] = {}
    skipped_count = 0
    for recording, errors in zip(recordings, predictions.compute_errors_mm(recordings), strict=True):
        is_missing = np.isinf(errors).any(axis=1)
        skipped_count += int(is_missing.sum())
        if not is_missing.all():
            by_subject.setdefault(recording.subject, []).append(errors[~is_missing])
    if not by_subject:
        raise InputError(f"{recordings[0].labels}: none of the labelled images exists")
    if skipped_count:
        log.warning("Skipped %d labelled frames whose image is missing", skipped_count)
    pooled = {subject: np.concatenate(parts) for subject, parts in by_subject.items()}
    return {
        **summarize_errors(np.concatenate(list(pooled.values())), names),
        "sequences": {name: _select_summary_metrics(summarize_errors(part, names)) for name, part in pooled.items()},
        "skipped": skipped_count,
        "crop": predictions.crop,
        "camera": list(recordings[0].camera.values),
        "simulated": any(recording.simulated for recording in recordings),
    }


def _select_summary_metrics(errors: JointErrors) -> dict[str, float | None]:
    return {"frames": errors["frames"], "missed": errors["missed"], "mean_error_mm": errors["mean_error_mm"]}
