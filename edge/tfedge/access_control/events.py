"""The events that access control reports."""

from dataclasses import asdict
from typing import Any

from tfedge.errors import InputError, Reason, get_error_code
from tfedge.palms.gallery.expiry import format_timestamp
from tfedge.palms.matching.decision import Match

# The keys `time` and `scan`, with the fields of a `Match` or with `error` and `code`. It is JSON-serializable.
AccessEvent = dict[str, Any]


def build_decision_event(source: object, decision: Match) -> AccessEvent:
    """Return the event for `decision`, with `source` as its `scan`."""
    return {"time": format_timestamp(precision="milliseconds"), "scan": str(source), **asdict(decision)}


def build_error_event(source: object, error: Exception) -> AccessEvent:
    """Return the event for a sample from `source` that was not compared because of `error`."""
    code = get_error_code(error)
    outcome = {
        "name": None,
        "match": False,
        "depth_checked": code is Reason.PRESENTATION_ATTACK,
        "error": str(error) if isinstance(error, InputError | OSError) else f"{source}: {error!r}",
        "code": code,
    }
    return {"time": format_timestamp(precision="milliseconds"), "scan": str(source), **outcome}
