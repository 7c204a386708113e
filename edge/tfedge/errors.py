"""Exceptions for invalid user input, and their reason codes.

Args:
    library message names a parameter in backticks, as `cropped=True` or `camera=`, and never a command-line flag. The
        CLI rewrites those to its flags (`tfedge.cli.printing.format_message`).
"""

import re
import unicodedata
from collections.abc import Iterator
from contextlib import contextmanager
from enum import Enum

# Controls, surrogates, line and paragraph separators, and format characters such as the bidirectional overrides.
_ESCAPED_CATEGORIES = ("Cc", "Cs", "Zl", "Zp", "Cf")
# The format characters that spelling needs: ZWNJ, ZWJ, the Mongolian vowel separator and the tags of emoji flags.
_ORTHOGRAPHIC_FORMAT_CHARACTER = re.compile("[\u200c\u200d\u180e\U000e0020-\U000e007f]")


class Reason(str, Enum):
    """The `code` of an error or a non-match. Each member equals its string, which JSON and the event log store."""

    # Failures to acquire.
    NO_HAND = "no_hand"
    MULTIPLE_HANDS = "multiple_hands"
    HAND_CLOSED = "hand_closed"
    BACK_OF_HAND = "back_of_hand"
    TOO_FAR = "too_far"
    CUT_OFF = "cut_off"
    TOO_DARK = "too_dark"
    GLARE = "glare"
    BLURRED = "blurred"
    NOISY = "noisy"
    FIXED_PATTERN = "fixed_pattern"
    OCCLUDED = "occluded"
    NOT_CROPPED = "not_cropped"
    LOW_QUALITY = "low_quality"
    UNSUPPORTED_HAND = "unsupported_hand"
    PRESENTATION_ATTACK = "presentation_attack"
    NO_DEPTH = "no_depth"
    # Decisions.
    NO_MATCH = "no_match"
    EXPIRED = "expired"
    CLOCK_ERROR = "clock_error"
    WRONG_DOOR = "wrong_door"
    BADGE_REQUIRED = "badge_required"
    UNKNOWN_BADGE = "unknown_badge"
    THROTTLED = "throttled"
    STALE_SAMPLE = "stale_sample"
    # Enrollment.
    NO_MOVEMENT = "no_movement"
    INCONSISTENT_SAMPLES = "inconsistent_samples"
    DUPLICATE_PALM = "duplicate_palm"
    DUPLICATE_BADGE = "duplicate_badge"
    ALREADY_ENROLLED = "already_enrolled"
    NOT_ENROLLED = "not_enrolled"
    # Files and settings.
    GALLERY_UNAVAILABLE = "gallery_unavailable"
    NOT_CALIBRATED = "not_calibrated"
    BAD_INPUT = "bad_input"

    def __str__(self) -> str:
        return self.value


def escape_control_characters(text: str) -> str:
    """Return `text` with its control characters escaped, so that a terminal does not interpret them."""
    return text if text.isprintable() else "".join(map(_escape_character, text))


def _escape_character(character: str) -> str:
    is_control = unicodedata.category(character) in _ESCAPED_CATEGORIES
    return ascii(character)[1:-1] if is_control and not _ORTHOGRAPHIC_FORMAT_CHARACTER.match(character) else character


def quote_name(name: str) -> str:
    """Quote a subject's name for a message. Unlike `repr`, this keeps ideographic spaces and joiners."""
    return f"'{escape_control_characters(name)}'"


class InputError(ValueError):
    """A file, array or setting is invalid. The message names it and gives the cause.

    Attributes:
        code: The `Reason`. The default is the class attribute.
    """

    code = Reason.BAD_INPUT

    def __init__(self, message: str, code: Reason | None = None) -> None:
        super().__init__(escape_control_characters(message))
        self.code = code or self.code


class AcquisitionError(InputError):
    """A failure to acquire (FTA): the sample has no usable palm, so it can be neither matched nor enrolled."""

    code = Reason.LOW_QUALITY


class NoHandError(AcquisitionError):
    """No hand was detected in the sample."""

    code = Reason.NO_HAND


class PresentationAttackError(AcquisitionError):
    """The image contains a palm, but the depth in its ROI fails presentation attack detection."""

    code = Reason.PRESENTATION_ATTACK


def get_error_code(error: Exception) -> Reason:
    """Return `error.code` for an `InputError`, and `Reason.BAD_INPUT` for any other exception."""
    return error.code if isinstance(error, InputError) else Reason.BAD_INPUT


@contextmanager
def add_error_context(source: object) -> Iterator[None]:
    """Prefix the message of any `InputError` raised inside with `source`, once. Its type and code are kept."""
    try:
        yield
    except InputError as error:
        if str(error).startswith(escape_control_characters(str(source))):
            raise
        raise type(error)(f"{source}: {error}", error.code) from error
