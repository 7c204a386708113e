"""Recalibrating a model's threshold on the subjects of a deployment site."""

import logging
from collections.abc import Callable, Sequence

import numpy as np

from tfedge.errors import add_error_context
from tfedge.io.files import PathLike
from tfedge.palms.encoder import PalmEncoder
from tfedge.palms.enrollment.directory_dataset import find_palm_files, is_simulated, read_palm_files
from tfedge.palms.matching.calibration import calibrate_threshold, merge_calibrations
from tfedge.palms.matching.thresholds import DEFAULT_FMR, ThresholdCalibration, ThresholdReport
from tfedge.palms.modalities import require_single_modality
from tfedge.palms.training_files import compute_palm_digests

log = logging.getLogger(__name__)


class CalibrationReport(ThresholdReport):
    """The stored `threshold`, and the counts of this calibration's subjects and pairs.

    Attributes:
        outcome: "replaced", or with fewer subjects than `previous_people`, "raised" or "kept".
        measured_threshold: The threshold from this calibration's subjects alone.
        previous_threshold, previous_people: Of the previous calibration, at the same `fmr`, or None without one.
        modality: The modality of the samples.
        left_out: The number of subjects that were excluded because the model was trained on them.
        failed: The number of files that could not be used.
    """

    outcome: str
    measured_threshold: float
    previous_threshold: float | None
    previous_people: int | None
    modality: str
    left_out: int
    failed: int


def calibrate_on_directory(
    encoder: PalmEncoder,
    directory: PathLike,
    only: Sequence[str],
    fmr: float | None,
    get_previous: Callable[[str], ThresholdCalibration | None],
) -> tuple[ThresholdCalibration, CalibrationReport]:
    """Measure impostor scores on the subjects in `directory`, and merge them with the previous calibration.

    Args:
        encoder: The model. Subjects with a file that it was trained on are excluded.
        directory, only: As in `find_palm_files`.
        fmr: The target false-match rate, or None to keep the previous one.
        get_previous: Returns the calibration to replace, given the modality.

    Raises:
        InputError: If there are too few usable subjects, or their samples are of several modalities.
    """
    all_files = find_palm_files(directory, only)
    is_trained = encoder.metadata.training_file_digests.find_trained_palms(
        compute_palm_digests(str(palm_id), paths) for palm_id, paths in all_files.items()
    )
    held_out = {palm_id: all_files[palm_id] for palm_id, skip in zip(all_files, is_trained, strict=True) if not skip}
    excluded_count = len(all_files) - len(held_out)
    features, failure_count = read_palm_files(held_out, encoder.encode)
    simulated = any(is_simulated(paths[0]) for paths in held_out.values())
    with add_error_context(f"{directory} (leaving out {excluded_count} people that the model was trained on)"):
        modality = require_single_modality(sample.modality for samples in features.values() for sample in samples)
        previous = get_previous(modality)
        if fmr is None:
            fmr = previous.fmr if previous else DEFAULT_FMR
        subjects = [np.array([sample.feature_map for sample in samples]) for samples in features.values()]
        measured = calibrate_threshold([(subjects, [])], fmr, simulated)

    calibration, previous_threshold, outcome = measured, None, "replaced"
    if previous:
        calibration = merge_calibrations(previous, measured)
        previous_threshold = previous.with_fmr(fmr).get_threshold()[0]
        if measured.subject_count < previous.subject_count:
            outcome = "raised" if calibration.get_threshold()[0] > previous_threshold else "kept"
            message = "%d subjects can only raise a threshold that was measured on %d; it was %s"
            log.warning(message, measured.subject_count, previous.subject_count, outcome)
    return calibration, {
        **calibration.build_report(),
        "people": measured.subject_count,
        "impostor_pairs": measured.score_count,
        "outcome": outcome,
        "measured_threshold": measured.get_threshold()[0],
        "previous_threshold": previous_threshold,
        "previous_people": previous.subject_count if previous else None,
        "modality": modality,
        "left_out": excluded_count,
        "failed": failure_count,
    }
