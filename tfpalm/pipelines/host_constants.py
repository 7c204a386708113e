"""The metadata's `pipeline`: the constants with which an app makes the decisions that Python makes."""

from typing import Any

from tfedge.access_control import backoff, presentation, presentation_state
from tfedge.errors import Reason
from tfedge.palms import search, subject_change
from tfedge.palms.acquisition.acquire_call import MAX_HANDS, SIDES, Mode, Request
from tfedge.palms.acquisition.checks import STATUS_CODES
from tfedge.palms.enrollment import guided_capture, templates
from tfedge.palms.matching.photo_thresholds import FUSION_MARGIN_STDS, PHOTO_COMPARISON_COUNT
from tfedge.palms.matching.realignment import REALIGNMENT_PENALTY_STDS
from tfedge.palms.prompts import get_prompt


def build_host_constants() -> dict[str, Any]:
    """Return the constants. `PalmMetadata.to_json` adds `matching`, which depends on the calibration."""
    return {
        "codes": list(STATUS_CODES),
        "prompts": {reason.value: get_prompt(reason) for reason in Reason},
        "sides": list(SIDES),
        "crop_roi": Request(Mode.CROP).encode().tolist(),
        "max_hands": MAX_HANDS,
        "comparisons_per_template": PHOTO_COMPARISON_COUNT,
        "realigned_candidates": search.REALIGNED_CANDIDATE_COUNT,
        "fusion_margin_stds": FUSION_MARGIN_STDS,
        "realign_penalty_stds": REALIGNMENT_PENALTY_STDS,
        "enroll_samples": guided_capture.ENROLLMENT_SAMPLE_COUNT,
        "candidates_per_sample": guided_capture.CANDIDATES_PER_SAMPLE,
        "min_roi_distance": guided_capture.MIN_ROI_DISTANCE,
        "capture_timeout_s": guided_capture.CAPTURE_TIMEOUT_S,
        "max_samples": templates.MAX_SAMPLES_PER_TEMPLATE,
        "max_attempts": presentation.MAX_ATTEMPTS,
        "max_early_inconclusive_attempts": presentation.MAX_EARLY_INCONCLUSIVE_ATTEMPTS,
        "attempt_interval_s": presentation.ATTEMPT_INTERVAL_S,
        "detection_interval_s": presentation.DETECTION_INTERVAL_S,
        "min_frames": presentation.MIN_FRAMES_TO_ATTEMPT,
        "min_frames_to_establish": presentation.MIN_FRAMES_TO_ESTABLISH,
        "min_frames_to_report_failure": presentation.MIN_FRAMES_TO_REPORT_FAILURE,
        "min_frames_for_change": subject_change.MIN_FRAMES_FOR_CHANGE,
        "min_missing_frames": presentation_state.MIN_MISSING_FRAMES,
        "window_frames": presentation_state.FUSION_WINDOW_FRAMES,
        "hand_timeout_s": presentation_state.HAND_TIMEOUT_S,
        "palm_timeout_s": presentation_state.PALM_TIMEOUT_S,
        "backoff": {
            "failures": backoff.MIN_FAILURES_TO_DELAY,
            "max_s": backoff.MAX_DELAY_S,
            "reset_s": backoff.RESET_TIMEOUT_S,
        },
    }
