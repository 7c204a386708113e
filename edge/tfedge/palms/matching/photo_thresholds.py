"""The thresholds for photos, as a table that an app reads from the metadata."""

from typing import Any

from tfedge.palms.matching.index import COHORT_SIZE
from tfedge.palms.matching.realignment import REALIGNED_COMPARISON_COUNT, REALIGNMENT_PENALTY_STDS
from tfedge.palms.matching.thresholds import CALIBRATION_PRIOR_WEIGHT, MIN_COHORT_SIZE, ThresholdCalibration

# A photo is compared with a template in two orientations, each as it is and realigned.
PHOTO_COMPARISON_COUNT = 2 * (1 + REALIGNED_COMPARISON_COUNT)
# A fused probe has less noise than the calibration's probes, so impostors score higher with it too. Its threshold is
# raised by this many standard deviations of the impostor scores.
FUSION_MARGIN_STDS = 0.5
_TABLE_LENGTH = 25


def build_threshold_table(calibration: ThresholdCalibration | None) -> dict[str, Any] | None:
    """Return the metadata's `pipeline.matching`, or None unless `calibration` was measured on real subjects.

    `thresholds[i]` holds for up to 2 ** i templates times attempts.
    """
    if calibration is None or calibration.simulated or not calibration.impostor_std:
        return None
    return {
        "thresholds": [calibration.get_threshold(PHOTO_COMPARISON_COUNT * 2**i)[0] for i in range(_TABLE_LENGTH)],
        "pair_threshold": calibration.get_threshold()[0],
        "fusion_margin": FUSION_MARGIN_STDS * calibration.impostor_std,
        "realign_penalty": REALIGNMENT_PENALTY_STDS * calibration.impostor_std,
        "cohort_size": COHORT_SIZE,
        "min_cohort_size": MIN_COHORT_SIZE,
        "cohort_prior_weight": CALIBRATION_PRIOR_WEIGHT,
        "impostor_mean": calibration.impostor_mean,
        "impostor_std": calibration.impostor_std,
    }
