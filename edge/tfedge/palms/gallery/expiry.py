"""Expiry of a subject's access."""

import time
from datetime import date, datetime, timezone
from typing import NamedTuple

from tfedge.errors import InputError, Reason
from tfedge.palms.gallery.clock import DAY_S, MIN_VALID_TIME_S

NEVER = "never"
# The maximum clock skew between two machines.
_CLOCK_TOLERANCE_S = DAY_S


class AccessDenial(NamedTuple):
    """The reason why a recognized subject is rejected."""

    code: Reason
    message: str


def format_timestamp(timestamp: datetime | None = None, precision: str = "seconds") -> str:
    """Format `timestamp`, by default the current time, as ISO 8601 in UTC."""
    timestamp = timestamp or datetime.fromtimestamp(time.time(), timezone.utc)
    return timestamp.astimezone(timezone.utc).isoformat(timespec=precision)


def parse_expiry(until: date | str) -> str | None:
    """Convert `until` to its stored form: an ISO 8601 date or UTC timestamp, or None for "never".

    Raises:
        InputError: If `until` is not a date, a time or "never".
    """
    text = str(until).strip()
    if text.lower() == NEVER:
        return None
    try:
        timestamp = datetime.fromisoformat(text.upper().replace("Z", "+00:00"))
        return format_timestamp(timestamp) if len(text) > len("2030-12-31") else timestamp.date().isoformat()
    except (ValueError, OverflowError):
        raise InputError(
            f"until: expected a date such as 2030-12-31, a time such as 2030-12-31T18:00, or {NEVER}; got {text!r}"
        ) from None


def is_expired(expires_at: str | None, time_s: float | None = None) -> bool:
    """Return whether `expires_at` has passed at the Unix time `time_s`, or now. A date expires at local midnight."""
    if expires_at is None:
        return False
    timestamp = datetime.fromtimestamp(time.time() if time_s is None else time_s, timezone.utc)
    if "T" in expires_at:
        return format_timestamp(timestamp) > expires_at
    return timestamp.astimezone().date().isoformat() > expires_at


def check_expiry(enrolled_at: str | None, expires_at: str | None, min_time_s: float = 0.0) -> AccessDenial | None:
    """Return the reason to reject a subject now, or None. Without `expires_at`, the clock is ignored.

    Args:
        enrolled_at, expires_at: The subject's dates, as in `EnrolledPalm`.
        min_time_s: A Unix time that is known to have passed.
    """
    if expires_at is None:
        return None
    now_s = time.time()
    if now_s >= MIN_VALID_TIME_S and is_expired(expires_at):
        return AccessDenial(Reason.EXPIRED, "this person's access has ended")
    enrolled_s = datetime.fromisoformat(enrolled_at).timestamp() if enrolled_at else 0.0
    is_behind = now_s < max(MIN_VALID_TIME_S, enrolled_s - _CLOCK_TOLERANCE_S)
    if is_behind or is_expired(expires_at, max(MIN_VALID_TIME_S, enrolled_s, min_time_s)):
        message = "this person's access has an end, and the clock is unset or has been set back; set the clock"
        return AccessDenial(Reason.CLOCK_ERROR, message)
    return None
