"""Threshold calibration from impostor scores."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from tfedge.errors import InputError
from tfedge.palms.matching.block_matcher import build_template, compute_score_matrix
from tfedge.palms.matching.thresholds import DEFAULT_FMR, LOG_RATES, RULE_OF_THREE, ThresholdCalibration, check_fmr

MIN_SUBJECTS = 6
_TAIL_FRACTION = 0.02
_TEMPLATE_SIZES = (1, 4, 10)
# Feature maps take far longer to compare than global embeddings.
_MAX_SUBJECTS, _MAX_EMBEDDING_SAMPLES, _MAX_FEATURE_MAP_SAMPLES = 400, 6000, 600


def calibrate_threshold(
    folds: Sequence[tuple[Sequence[np.ndarray], Sequence[np.ndarray]]],
    fmr: float = DEFAULT_FMR,
    simulated: bool = False,
) -> ThresholdCalibration:
    """Compute impostor scores, and fit the threshold at each false-match rate.

    Templates of more samples have less noise and so score higher with impostors too. The threshold is therefore the
    maximum over `_TEMPLATE_SIZES`. At each rate it is the higher of the quantile and an exponential fit to the tail,
    because a quantile alone depends on a few similar pairs of subjects.

    Args:
        folds: For each model, the feature maps (samples, cells, cells, channels) of each held-out subject, and of each
            subject of its training set. Held-out probes are compared with both, since a site may enroll either.
        fmr: The target false-match rate.
        simulated: Whether the subjects are simulated.

    Returns:
        The calibration.

    Raises:
        InputError: If `fmr` is out of range, or there are fewer than `MIN_SUBJECTS` held-out subjects.
    """
    check_fmr(fmr)
    folds = [(held_out[:_MAX_SUBJECTS], training[:_MAX_SUBJECTS]) for held_out, training in folds]
    subject_count = sum(len(held_out) for held_out, _ in folds)
    if subject_count < MIN_SUBJECTS:
        raise InputError(f"calibration needs at least {MIN_SUBJECTS} held-out subjects, got {subject_count}")
    comparisons = [[(held_out, held_out) for held_out, _ in folds]]
    if all(training for _, training in folds):
        comparisons.append(folds)
    score_sets = [
        np.concatenate([_compute_impostor_scores(impostors, enrollees, size) for impostors, enrollees in pairs])
        for size in _TEMPLATE_SIZES
        for pairs in comparisons
    ]
    # Scores of the same two subjects are correlated, in either order, so distinct pairs bound the effective sample.
    subject_pair_count = sum(math.comb(len(held_out), 2) for held_out, _ in folds)
    min_measurable_fmr = max(RULE_OF_THREE / max(subject_pair_count, 1), 10 / len(score_sets[0]))
    curves = np.array([_fit_threshold_curve(scores) for scores in score_sets])
    max_impostor_score = float(max(scores.max() for scores in score_sets))
    strictest_scores = score_sets[int(curves[:, math.log10(DEFAULT_FMR) == LOG_RATES].argmax())]
    return ThresholdCalibration(
        fmr=fmr,
        curve=curves.max(axis=0).tolist(),
        min_measurable_fmr=min_measurable_fmr,
        max_impostor_score=max_impostor_score,
        subject_count=subject_count,
        score_count=len(score_sets[0]),
        subject_pair_count=subject_pair_count,
        simulated=simulated,
        impostor_mean=float(strictest_scores.mean()),
        impostor_std=float(strictest_scores.std()),
    )


def combine_strictest(calibrations: Sequence[ThresholdCalibration]) -> ThresholdCalibration:
    """Return a calibration that meets its rate on the data of each of `calibrations`.

    A rate counts as measured only if each of them has enough pairs of subjects for it.
    """
    strictest = max(calibrations, key=lambda calibration: calibration.get_threshold()[0])
    return replace(
        strictest,
        curve=np.max(
            [[calibration.interpolate_threshold(10**rate) for rate in LOG_RATES] for calibration in calibrations],
            axis=0,
        ).tolist(),
        min_measurable_fmr=min(calibration.min_measurable_fmr for calibration in calibrations),
        subject_count=sum(calibration.subject_count for calibration in calibrations),
        score_count=sum(calibration.score_count for calibration in calibrations),
        subject_pair_count=min(calibration.subject_pair_count for calibration in calibrations),
    )


def merge_calibrations(stored: ThresholdCalibration, measured: ThresholdCalibration) -> ThresholdCalibration:
    """Return the calibration to store when `measured` follows `stored`.

    A few subjects rarely include a similar pair, so they underestimate the tail of the impostor scores. If `measured`
    has fewer subjects than `stored`, the result is at least `stored` at every rate, with or without cohort
    normalization. It keeps the subject count of `stored`, so that the rule holds for the next calibration too.

    Returns:
        `measured` if it has at least as many subjects as `stored`. In either case the `fmr` is that of `measured`.
    """
    if measured.subject_count >= stored.subject_count:
        return measured
    curve = np.maximum(stored.curve, [measured.interpolate_threshold(10**rate) for rate in LOG_RATES])
    merged = replace(
        stored,
        fmr=measured.fmr,
        curve=curve.tolist(),
        max_impostor_score=max(stored.max_impostor_score, measured.max_impostor_score),
        simulated=stored.simulated and measured.simulated,
    )
    if stored.impostor_mean is None or measured.impostor_mean is None:
        return replace(merged, impostor_mean=measured.impostor_mean, impostor_std=measured.impostor_std)
    # Cohort normalization adds `threshold - mean` to the cohort's mean, so that difference must not shrink.
    min_increase = min(
        merged.interpolate_threshold(10**rate) - stored.interpolate_threshold(10**rate) for rate in LOG_RATES
    )
    min_increase = min(min_increase, float((curve - stored.curve).min()))
    return replace(
        merged,
        impostor_mean=stored.impostor_mean
        + float(np.clip(measured.impostor_mean - stored.impostor_mean, 0, min_increase)),
    )


def _compute_impostor_scores(
    impostors: Sequence[np.ndarray], enrollees: Sequence[np.ndarray], template_size: int
) -> np.ndarray:
    """Return the non-mated scores of the samples of `impostors` against templates of `template_size` samples each."""
    max_samples = _MAX_EMBEDDING_SAMPLES if impostors[0].shape[1] == 1 else _MAX_FEATURE_MAP_SAMPLES
    per_subject = max(2, max_samples // max(len(impostors), len(enrollees)))
    probes = [samples[:per_subject] for samples in impostors]
    references = [samples[:per_subject] for samples in enrollees]
    splits = [np.array_split(samples, max(1, len(samples) // template_size)) for samples in references]
    templates = np.array([build_template(samples) for split in splits for samples in split])
    scores = compute_score_matrix(np.concatenate(probes), templates)
    if impostors is not enrollees:
        return scores.ravel()
    probe_labels = np.repeat(np.arange(len(probes)), [len(samples) for samples in probes])
    template_labels = np.repeat(np.arange(len(splits)), [len(split) for split in splits])
    return scores[probe_labels[:, None] != template_labels]


def _fit_threshold_curve(scores: np.ndarray) -> np.ndarray:
    """Return the threshold at each of `LOG_RATES`. The fit uses Fisher's z of `scores`, so no threshold exceeds 1."""
    z = np.sort(np.arctanh(scores.astype(np.float64).clip(-0.999999, 0.999999)))
    tail_count = min(max(int(_TAIL_FRACTION * len(z)), 10), len(z) - 1)
    start, excess = z[-tail_count - 1], z[-tail_count:] - z[-tail_count - 1]
    rates = 10.0**LOG_RATES
    fitted = start + excess.mean() * np.log(tail_count / len(z) / rates)
    return np.tanh(np.maximum(np.quantile(z, 1 - rates, method="higher"), fitted))
