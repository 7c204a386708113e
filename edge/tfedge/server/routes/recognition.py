"""Identification and verification of uploaded photographs."""

from collections.abc import Callable
from functools import partial
from typing import Annotated

from fastapi import APIRouter, Form, Response, UploadFile

from tfedge.access_control.events import AccessEvent, build_decision_event, build_error_event
from tfedge.errors import InputError
from tfedge.io.frames import Frame
from tfedge.palms.matching.decision import Match
from tfedge.server import schemas
from tfedge.server.responses import AsciiJsonResponse, get_status_code
from tfedge.server.routes.dependencies import CurrentSite, run_in_executor
from tfedge.server.uploads import decode_upload, get_upload_name

router = APIRouter(prefix="/api", tags=["recognition"])


@router.post("/identify", response_model=schemas.Decision)
async def identify_photograph(site: CurrentSite, image: UploadFile) -> Response:
    """Search the gallery for the palm in a photograph. This opens no door, and ignores permitted doors."""
    return await run_in_executor(site.search_executor, partial(_decide_upload, site.recognizer.identify, image))


@router.post("/verify", response_model=schemas.Decision)
async def verify_photograph(site: CurrentSite, name: Annotated[str, Form()], image: UploadFile) -> Response:
    """Compare the palm in a photograph with one person's. This opens no door, and ignores permitted doors."""
    verify = partial(site.recognizer.verify, name)
    return await run_in_executor(site.search_executor, partial(_decide_upload, verify, image))


def _decide_upload(decide: Callable[[Frame], Match], image: UploadFile) -> Response:
    event: AccessEvent
    try:
        event, status_code = build_decision_event(get_upload_name(image), decide(decode_upload(image))), 200
    except InputError as error:
        event, status_code = build_error_event(get_upload_name(image), error), get_status_code(error)
    del event["time"]
    return AsciiJsonResponse(event, status_code)
