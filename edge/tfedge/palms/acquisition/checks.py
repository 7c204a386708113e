"""The checks on a photo, which the signature `acquire` applies and reports by their index in `PHOTO_CHECKS`."""

from enum import Enum
from typing import NamedTuple

from tfedge.errors import AcquisitionError, NoHandError, Reason
from tfedge.palms.acquisition.quality_thresholds import describe_violation
from tfedge.palms.fixed_patterns import PatternKind
from tfedge.palms.matching.array_ops import Array

_PATTERN = "the palm's image is dominated by "


class Check(Enum):
    """A check: its reason `code`, its `problem`, and optionally a `metric` with a maximum or a minimum."""

    BAD_SIZE = Reason.BAD_INPUT, "the image's size does not fit the pixel buffer"
    DARK_IMAGE = Reason.TOO_DARK, "the image is too dark", "brightness", "minimum"
    NO_HAND = Reason.NO_HAND, "no hand was found; for an image of a palm alone, pass `cropped=True`"
    CLOSED = Reason.HAND_CLOSED, "the hand is not open", "closed_probability"
    BACK = Reason.BACK_OF_HAND, "this is the back of a hand", "palm_probability", "minimum"
    SMALL_PALM = Reason.TOO_FAR, "the hand is too far away", "palm_pixels", "minimum"
    CUT_OFF = Reason.CUT_OFF, "the palm is cut off", "fraction_in_image", "minimum"
    SMALL_CROP = Reason.TOO_FAR, "the crop is too coarse", "palm_pixels", "minimum"
    WHOLE_HAND = Reason.NOT_CROPPED, "expected a crop of the palm, got a whole hand"
    DARK_PALM = Reason.TOO_DARK, "the palm is too dark", "brightness", "minimum"
    GLARE = Reason.GLARE, "the palm is saturated by glare", "area", "minimum"
    OCCLUDED = Reason.OCCLUDED, "too little skin is visible", "area", "minimum"
    BLURRED = Reason.BLURRED, "the palm is blurred", "sharpness", "minimum"
    GRAIN = Reason.NOISY, "the palm has noise or a pattern", "grain"
    OVERSHARP = Reason.NOISY, "the palm has noise or a pattern", "sharpness"
    BRIGHT_SPOTS = Reason.FIXED_PATTERN, _PATTERN + PatternKind.BRIGHT_SPOTS.value
    DARK_SPOTS = Reason.FIXED_PATTERN, _PATTERN + PatternKind.DARK_SPOTS.value
    PERIODIC = Reason.FIXED_PATTERN, _PATTERN + PatternKind.PERIODIC.value
    ISOTROPIC = Reason.FIXED_PATTERN, _PATTERN + PatternKind.ISOTROPIC.value
    SHORT_FINGERS = Reason.HAND_CLOSED, "the fingers are not extended", "finger_length", "minimum"
    WIDE_PALM = Reason.HAND_CLOSED, "this is not an open hand that faces the camera", "finger_base_span"

    def __init__(self, code: Reason, problem: str, metric: str = "", bound: str = "maximum") -> None:
        self.code, self.problem, self.metric, self.is_minimum = code, problem, metric, bound == "minimum"

    def build_error(self, value: float = 0.0, limit: float = 0.0) -> AcquisitionError:
        """Return the error for a `value` of the metric that is beyond `limit`."""
        message = describe_violation(self.problem, self.metric, value, limit) if self.metric else self.problem
        return (NoHandError if self in (Check.DARK_IMAGE, Check.NO_HAND) else AcquisitionError)(message, self.code)


# Model files store these indices, so a new check goes at the end. Index 0 means that none failed.
PHOTO_CHECKS = (None, *Check)
STATUS_CODES = ("ok", *dict.fromkeys(check.code.value for check in Check))


class Measurement(NamedTuple):
    """A `value` and its `limit` for `check`, as numbers or as tensors of a graph.

    Attributes:
        is_deferred: A failure prevents enrollment but not a comparison.
        is_active: Whether the check applies to this sample.
    """

    check: Check
    value: Array
    limit: Array
    is_deferred: bool = False
    is_active: Array = True

    @property
    def excess(self) -> Array:
        """The amount by which `value` is beyond `limit`. The check fails if it is positive."""
        return self.limit - self.value if self.check.is_minimum else self.value - self.limit


def require_measurements(measurements: list[Measurement]) -> None:
    """Raise the `AcquisitionError` of the first of `measurements` that fails."""
    for measurement in measurements:
        if measurement.is_active and measurement.excess > 0:
            raise measurement.check.build_error(measurement.value, measurement.limit)


def build_pattern_error(kind: PatternKind) -> AcquisitionError:
    return Check[kind.name].build_error()
