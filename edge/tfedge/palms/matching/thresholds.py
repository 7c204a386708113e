"""Conversion of a target false-match rate to a score threshold."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TypedDict

import numpy as np

from tfedge.errors import InputError

DEFAULT_FMR = 0.001
# With no error in N independent trials, the rate is under 3 / N at 95% confidence.
RULE_OF_THREE = 3
# The curve holds a threshold for each of these rates: four per decade, from 1e-1 to 1e-12.
LOG_RATES = np.arange(-1, -12.1, -0.25)
# An upper bound on the float32 rounding error of a score.
_ROUNDING_TOLERANCE = 1e-5
# The smallest cohort that characterizes a sensor, and the number of scores that `impostor_std` is weighted as.
MIN_COHORT_SIZE, CALIBRATION_PRIOR_WEIGHT = 5, 20


class ThresholdReport(TypedDict):
    """The threshold for one comparison, and the size of the data that it was calibrated on."""

    threshold: float
    fmr: float
    fmr_basis: str
    people: int
    impostor_pairs: int
    simulated: bool


@dataclass(frozen=True)
class ThresholdCalibration:
    """A summary of a model's impostor scores, from which the recognizer computes thresholds.

    Attributes:
        fmr: The target false-match rate.
        curve: The threshold at each of `LOG_RATES`.
        min_measurable_fmr: Below this rate `curve` is unreliable, so the threshold also exceeds `max_impostor_score`.
        max_impostor_score: The highest impostor score observed.
        subject_count: The number of held-out subjects.
        score_count: The number of impostor scores.
        subject_pair_count: The number of distinct pairs of subjects in those scores.
        simulated: Whether the subjects were simulated.
        impostor_mean: The mean of the impostor scores, or None in format 1.
        impostor_std: Their standard deviation, or None in format 1.
    """

    fmr: float
    curve: Sequence[float]
    min_measurable_fmr: float
    max_impostor_score: float
    subject_count: int
    score_count: int
    subject_pair_count: int
    simulated: bool
    impostor_mean: float | None = None
    impostor_std: float | None = None

    def get_threshold(self, gallery_size: int = 1) -> tuple[float, str]:
        """Return the threshold for a search of `gallery_size` templates, and "measured" or "extrapolated".

        `fmr` applies to the whole search, so it is a false-positive identification rate (FPIR).
        """
        rate = self.fmr / max(gallery_size, 1)
        is_measured = rate >= self.min_measurable_fmr and rate * self.subject_pair_count >= RULE_OF_THREE
        return self.interpolate_threshold(rate), "measured" if is_measured else "extrapolated"

    def with_fmr(self, fmr: float) -> "ThresholdCalibration":
        """Return a copy with the target rate `fmr`, or raise `InputError` if that is out of range."""
        check_fmr(fmr)
        return replace(self, fmr=fmr)

    def interpolate_threshold(self, rate: float) -> float:
        """Return the threshold for one comparison at the false-match rate `rate`."""
        threshold = float(np.interp(-math.log10(rate), -LOG_RATES, self.curve))
        return (
            threshold
            if rate >= self.min_measurable_fmr
            else max(threshold, self.max_impostor_score + _ROUNDING_TOLERANCE)
        )

    def apply_cohort_normalization(self, cohort_scores: np.ndarray, threshold: float) -> float:
        """Return `threshold` adjusted to the probe's impostor distribution (T-norm). It is never lowered.

        A sensor or a light source can make all palms more similar than in the calibration. The result is as many
        standard deviations above the cohort's mean as `threshold` is above `impostor_mean`.

        Args:
            cohort_scores: Scores of the probe against other subjects. Ignored if fewer than `MIN_COHORT_SIZE` (5).
            threshold: The result of `get_threshold`.
        """
        if len(cohort_scores) < MIN_COHORT_SIZE or self.impostor_mean is None or not self.impostor_std:
            return threshold
        weight = len(cohort_scores) / (len(cohort_scores) + CALIBRATION_PRIOR_WEIGHT)
        std = math.sqrt(weight * float(cohort_scores.var()) + (1 - weight) * self.impostor_std**2)
        return max(threshold, float(cohort_scores.mean()) + (threshold - self.impostor_mean) * std / self.impostor_std)

    def build_report(self) -> ThresholdReport:
        threshold, basis = self.get_threshold()
        return ThresholdReport(
            threshold=threshold,
            fmr=self.fmr,
            fmr_basis=basis,
            people=self.subject_count,
            impostor_pairs=self.score_count,
            simulated=self.simulated,
        )


def check_fmr(fmr: float) -> None:
    """Raise `InputError` if `fmr` is outside [1e-9, 0.1]."""
    if not 1e-9 <= fmr <= 0.1:
        raise InputError(f"fmr: expected a rate from 1e-9 to 0.1, got {fmr}")
