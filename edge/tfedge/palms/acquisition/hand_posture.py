"""The tests of a hand's posture: open, closed or turned away."""

import numpy as np

from tfedge.hands.hand import Hand
from tfedge.hands.skeleton import DIGITS
from tfedge.palms.acquisition.checks import Check, Measurement, require_measurements
from tfedge.palms.acquisition.landmarks import FINGER_BASES, LANDMARK_COUNT, MIDDLE_TIPS, WRIST, HandDetection
from tfedge.palms.matching.array_ops import NUMPY, Array, ArrayOps

_FINGERS = frozenset(DIGITS[1:])
MIN_HANDEDNESS_PROBABILITY = 0.7
# A template of a curled hand never matches its owner's open palm, so enrollment needs more certainty than a prompt.
_MAX_ENROLLMENT_CLOSED_PROBABILITY, _MIN_ENROLLMENT_PALM_PROBABILITY = 0.2, 0.7
# The locator may take a fist's knuckles or furniture for an open palm, but its landmarks then have wrong proportions.
# In palm lengths, an open hand's middle fingers measure 0.6 to 1, and its finger bases span 0.55 to 0.9.
_MIN_FINGER_LENGTH, _MAX_FINGER_BASE_SPAN = 0.55, 1.0
_ROWS = np.eye(LANDMARK_COUNT, dtype=np.float32)
# Its product with the landmarks gives the vectors along the palm, along the middle fingers and across the finger bases.
_AXIS_MATRIX = np.array(
    [
        _ROWS[FINGER_BASES].mean(axis=0) - _ROWS[WRIST],
        _ROWS[MIDDLE_TIPS].mean(axis=0) - _ROWS[FINGER_BASES][1:3].mean(axis=0),
        _ROWS[FINGER_BASES][3] - _ROWS[FINGER_BASES][0],
    ]
)


def is_hand_open(hand: Hand, min_finger_count: int = len(_FINGERS)) -> bool:
    """Return whether at least `min_finger_count` fingers of a `hand` in depth are extended, without the thumb."""
    return len(_FINGERS.intersection(hand.fingers)) >= min_finger_count


def get_handedness(hand: HandDetection) -> str:
    """Return "right" or "left" for a palm, or "" if uncertain."""
    return next((side for side in ("right", "left") if hand.get_probability(side) > MIN_HANDEDNESS_PROBABILITY), "")


def measure_posture(closed_probability: Array, palm_probability: Array, for_enrollment: bool) -> list[Measurement]:
    """Return the checks that a hand's class is an open palm, which are stricter `for_enrollment`."""
    limits = (_MAX_ENROLLMENT_CLOSED_PROBABILITY, _MIN_ENROLLMENT_PALM_PROBABILITY) if for_enrollment else (0.5, 0.5)
    return [
        Measurement(Check.CLOSED, closed_probability, limits[0], is_deferred=True),
        Measurement(Check.BACK, palm_probability, limits[1], is_deferred=True),
    ]


def measure_proportions(landmarks: Array, xp: ArrayOps = NUMPY) -> list[Measurement]:
    """Return the checks that `landmarks` (9, 2) in a photo have the proportions of an open hand, for enrollment."""
    lengths = xp.sqrt(xp.sum_squares(_AXIS_MATRIX @ landmarks))
    finger_length, span = (lengths[index] / (lengths[0] + 1e-6) for index in (1, 2))
    return [
        Measurement(Check.SHORT_FINGERS, finger_length, _MIN_FINGER_LENGTH, is_deferred=True),
        Measurement(Check.WIDE_PALM, span, _MAX_FINGER_BASE_SPAN, is_deferred=True),
    ]


def check_enrollment_photo(hand: HandDetection) -> None:
    """Raise `AcquisitionError` unless the class and the proportions of `hand` are clearly those of an open palm."""
    check_open_palm(hand, for_enrollment=True)
    require_measurements(measure_proportions(np.column_stack([hand.landmarks.real, hand.landmarks.imag])))


def check_open_palm(hand: HandDetection, for_enrollment: bool = False) -> None:
    """Raise `AcquisitionError` (`hand_closed` or `back_of_hand`) unless the class of `hand` is an open palm."""
    probabilities = hand.get_probability("closed"), hand.get_probability("right", "left")
    require_measurements(measure_posture(*probabilities, for_enrollment))
