"""JSON, error and event-stream responses."""

import json
import math
from collections.abc import AsyncIterator
from typing import Any

from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.responses import JSONResponse, StreamingResponse

from tfedge.errors import InputError, Reason, get_error_code
from tfedge.io.urls import redact_urls
from tfedge.palms.prompts import get_prompt
from tfedge.server.doors.enrollment import EnrollmentAbortedError
from tfedge.server.event_bus import Event

_STATUS_CODES = {
    Reason.NOT_ENROLLED: 404,
    Reason.UNKNOWN_BADGE: 404,
    Reason.ALREADY_ENROLLED: 409,
    Reason.DUPLICATE_PALM: 409,
    Reason.DUPLICATE_BADGE: 409,
    Reason.GALLERY_UNAVAILABLE: 503,
}


class AsciiJsonResponse(JSONResponse):
    """JSON with escapes for all non-ASCII text, since a name may hold a lone surrogate that UTF-8 cannot encode."""

    def render(self, content: Any) -> bytes:
        return json.dumps(content).encode()


def get_status_code(error: Exception) -> int:
    """Return the HTTP status for an `InputError` or an `OSError`."""
    if isinstance(error, OSError):
        return 503
    return 409 if isinstance(error, EnrollmentAbortedError) else _STATUS_CODES.get(get_error_code(error), 422)


def build_error_response(error: Exception) -> AsciiJsonResponse:
    """Return the response for `error`, with the fields of `schemas.Error`."""
    if isinstance(error, HTTPException):
        return AsciiJsonResponse(
            {"error": error.detail, "code": None, "prompt": None}, error.status_code, error.headers
        )
    # FastAPI's own response would echo the input, which may be a token or an image.
    if isinstance(error, RequestValidationError):
        causes = (f"{'.'.join(map(str, cause['loc'][1:] or cause['loc']))}: {cause['msg']}" for cause in error.errors())
        error = InputError("; ".join(causes))
    code = get_error_code(error)
    prompt = None if code is Reason.BAD_INPUT else get_prompt(code)
    return AsciiJsonResponse({"error": redact_urls(error), "code": code, "prompt": prompt}, get_status_code(error))


def check_rate_limit(delay_s: float) -> None:
    """Raise `HTTPException` with status 429 unless `delay_s`, from a `RateLimiter`, is 0."""
    if delay_s:
        seconds = math.ceil(delay_s)
        raise HTTPException(429, f"too many attempts; try again in {seconds} s", {"Retry-After": str(seconds)})


class EventStreamResponse(StreamingResponse):
    """Server-sent events."""

    media_type = "text/event-stream"

    def __init__(self, events: AsyncIterator[Event], status_code: int = 200) -> None:
        lines = (f"event: {event_type}\ndata: {json.dumps(data)}\n\n" async for event_type, data in events)
        # The header stops nginx from buffering the stream.
        super().__init__(lines, status_code, {"X-Accel-Buffering": "no"})
