"""Audit log entries for decisions and failures. Nothing is logged for a gallery that does not exist yet."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress

from tfedge.errors import InputError, Reason, get_error_code
from tfedge.palms.gallery.gallery import Gallery
from tfedge.palms.matching.decision import ComparisonResult
from tfedge.palms.prompts import get_prompt


def log_decision(gallery: Gallery, comparison: ComparisonResult, door_name: str | None = None) -> None:
    """Log the outcome of `comparison` and its subject's name, without the score."""
    decision, subject_name = comparison.decision, comparison.subject_name
    if not gallery.path.exists():
        return
    event = "admitted" if decision else "turned away"
    details = {"depth_checked": decision.depth_checked, "reason": decision.reason, **_describe_door(door_name)}
    gallery.log.record_event(event, subject_name, code=decision.code, **details)
    # A removal may have redacted this name between the comparison and its log entry.
    with suppress(InputError):
        if subject_name is not None and subject_name not in gallery.contents().names:
            gallery.log.redact_name(subject_name)


def log_failure(gallery: Gallery, error: Exception, door_name: str | None = None) -> None:
    """Log the code of `error` and its prompt. The message is omitted, as it may name subjects or files."""
    code = get_error_code(error)
    if gallery.path.exists():
        depth_checked = code is Reason.PRESENTATION_ATTACK
        details = {"depth_checked": depth_checked, "reason": get_prompt(code), **_describe_door(door_name)}
        gallery.log.record_event("refused", None, code=code, **details)


def _describe_door(door_name: str | None) -> dict[str, str]:
    return {} if door_name is None else {"door": door_name}


@contextmanager
def log_failures(gallery: Gallery) -> Iterator[None]:
    """Log any `InputError` or `OSError` that the block raises, and re-raise it."""
    try:
        yield
    except (InputError, OSError) as error:
        log_failure(gallery, error)
        raise
