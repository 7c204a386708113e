"""The doors' state, previews, tokens, badges and events."""

import asyncio
import io
import time
from collections.abc import AsyncIterator
from typing import Any

import numpy as np
from fastapi import APIRouter, HTTPException, Response
from PIL import Image

from tfedge.server import schemas
from tfedge.server.event_bus import Event
from tfedge.server.responses import EventStreamResponse
from tfedge.server.routes.dependencies import CurrentAuthenticator, CurrentDoor, CurrentSite, StreamCheck
from tfedge.server.security.auth import Principal

_PREVIEW_SIZE = (640, 480)
_HEARTBEAT_INTERVAL_S, _DISPLAY_POLL_INTERVAL_S = 1.0, 0.05
router = APIRouter(tags=["doors"])


@router.get("/api/doors", response_model=list[schemas.DoorStatus])
async def list_doors(site: CurrentSite) -> list[dict[str, Any]]:
    """Return the state of each door and its camera."""
    return [site.get_door_status(door) for door in site.doors.values()]


@router.get("/api/doors/{door}/preview", response_class=Response, responses={200: {"content": {"image/jpeg": {}}}})
def get_preview(door: CurrentDoor) -> Response:
    """Return the camera's latest image, or status 409 if it has none."""
    frame = door.camera.get_frame()
    if frame is None or frame.image is None:
        raise HTTPException(409, "the camera has no current image")
    pixels = frame.image
    if pixels.dtype != np.uint8:
        pixels = (pixels * (255 / max(1, pixels.max()))).astype(np.uint8)
    image = Image.fromarray(pixels)
    image.thumbnail(_PREVIEW_SIZE, Image.Resampling.BOX)
    image.save(jpeg := io.BytesIO(), "JPEG")
    return Response(jpeg.getvalue(), media_type="image/jpeg")


@router.get("/api/doors/{door}/tokens")
async def get_door_tokens(door: CurrentDoor, authenticator: CurrentAuthenticator) -> schemas.DoorTokens:
    """Return the token that only opens the door's display, and the one that only posts its badges."""
    return schemas.DoorTokens(
        display=authenticator.get_token(Principal("display", door.name)),
        reader=authenticator.get_token(Principal("reader", door.name)),
    )


@router.post("/api/doors/{door}/badge", status_code=202)
def present_badge(door: CurrentDoor, body: schemas.BadgePresentation) -> schemas.BadgeReceipt:
    """Verify the door's next presentation against the badge's holder. The door's reader token permits this."""
    door.present_badge(body.badge)
    return schemas.BadgeReceipt(timeout_s=door.config.badge_timeout_s)


@router.get("/api/events", response_class=EventStreamResponse)
async def stream_events(site: CurrentSite, should_continue: StreamCheck) -> Response:
    """Stream server-sent events: each `decision`, each change of a `door`, and a `heartbeat` in each idle second."""

    async def generate_events() -> AsyncIterator[Event]:
        with site.events.open_subscription() as queue:
            for door in site.doors.values():
                yield "door", site.get_door_status(door)
            event: Event = "heartbeat", {}
            while should_continue():
                yield event
                try:
                    event = await asyncio.wait_for(queue.get(), _HEARTBEAT_INTERVAL_S)
                except asyncio.TimeoutError:
                    event = "heartbeat", {}

    return EventStreamResponse(generate_events())


@router.get("/display/{door}/events", response_class=EventStreamResponse)
async def stream_display(site: CurrentSite, door: CurrentDoor, should_continue: StreamCheck) -> Response:
    """Stream the door's `display` message, at each change and each second. The door's display token permits this."""

    async def generate_events() -> AsyncIterator[Event]:
        previous, next_heartbeat_s = None, 0.0
        while should_continue():
            message = site.get_display_message(door)
            if message != previous or time.monotonic() > next_heartbeat_s:
                previous, next_heartbeat_s = message, time.monotonic() + _HEARTBEAT_INTERVAL_S
                yield "display", message
            await asyncio.sleep(_DISPLAY_POLL_INTERVAL_S)

    return EventStreamResponse(generate_events())
