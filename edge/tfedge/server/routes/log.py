"""The gallery's log, as JSON and as CSV."""

import csv
import io
import re
from collections.abc import Iterator
from datetime import datetime
from functools import cache
from itertools import islice
from typing import Annotated, Any

from fastapi import APIRouter, Depends, Query, Response

from tfedge.errors import InputError, escape_control_characters
from tfedge.palms.gallery.audit_log import MAX_EVENTS
from tfedge.palms.gallery.expiry import format_timestamp
from tfedge.server import schemas
from tfedge.server.responses import AsciiJsonResponse
from tfedge.server.routes.dependencies import CurrentSite

_CSV_COLUMNS = ("time", "event", "name", "door", "code", "reason", "depth_checked", "until")
# Where a spreadsheet would start a formula: in a cell, or after a separator that another locale splits on.
_FORMULA_START = re.compile(r"(^|;)(?=[\s\"]*[=+\-@\uff1d\uff0b\uff0d\uff20])")
router = APIRouter(prefix="/api", tags=["log"])


async def filter_events(
    site: CurrentSite,
    name: Annotated[str, Query(description="Part of a name, in any case.")] = "",
    event: Annotated[list[str] | None, Query(description="Event types, such as admitted.")] = None,
    door: str = "",
    since: Annotated[datetime | None, Query(description="The earliest time, inclusive.")] = None,
    before: Annotated[datetime | None, Query(description="The latest time, exclusive.")] = None,
) -> Iterator[dict[str, Any]]:
    """Return a lazy iterator over the matching events, newest first."""
    try:
        start, end = since and format_timestamp(since), before and format_timestamp(before)
    except (OverflowError, ValueError) as error:
        raise InputError(f"since, before: {error}") from error
    return (
        entry
        for entry in site.gallery.log.iterate_events(name.strip())
        if (not event or entry["event"] in event)
        and (not door or entry.get("door") == door)
        and (not start or entry["time"] >= start)
        and (not end or entry["time"] < end)
    )


_FilteredEvents = Annotated[Iterator[dict[str, Any]], Depends(filter_events)]


@router.get("/log", response_model=list[schemas.LogEvent])
def list_events(
    events: _FilteredEvents,
    offset: Annotated[int, Query(ge=0, le=MAX_EVENTS)] = 0,
    limit: Annotated[int, Query(ge=1, le=MAX_EVENTS)] = 100,
) -> Response:
    """Return enrolments, changes, removals and decisions, newest first."""
    return AsciiJsonResponse(list(islice(events, offset, offset + limit)))


@router.get("/log.csv", response_class=Response, responses={200: {"content": {"text/csv": {}}}})
def export_events(events: _FilteredEvents) -> Response:
    """Return all matching events as CSV. A cell that a spreadsheet would run as a formula starts with `'`."""
    writer = csv.writer(text := io.StringIO())
    writer.writerow(_CSV_COLUMNS)
    # Most cells repeat. The cache lasts for one request, so it keeps no name of a removed subject.
    format_cell = cache(_format_cell)
    writer.writerows([format_cell(entry.get(column)) for column in _CSV_COLUMNS] for entry in events)
    # Excel needs the byte order mark to read UTF-8.
    headers = {"Content-Disposition": 'attachment; filename="log.csv"'}
    return Response(text.getvalue().encode("utf-8-sig"), media_type="text/csv", headers=headers)


def _format_cell(value: object) -> str:
    return "" if value is None else _FORMULA_START.sub(r"\1'", escape_control_characters(str(value)))
