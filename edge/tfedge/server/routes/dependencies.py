"""The objects that routes receive by injection."""

import asyncio
from collections.abc import Callable
from concurrent.futures import Executor
from typing import Annotated, TypeVar

from fastapi import Depends, HTTPException, Request

from tfedge.server.doors.door import Door
from tfedge.server.security.auth import SESSION_COOKIE, Authenticator
from tfedge.server.site import Site

_Result = TypeVar("_Result")


async def get_site(request: Request) -> Site:
    return request.app.state.site


async def get_authenticator(request: Request) -> Authenticator:
    return request.app.state.authenticator


CurrentSite = Annotated[Site, Depends(get_site)]
CurrentAuthenticator = Annotated[Authenticator, Depends(get_authenticator)]


async def get_door(door: str, site: CurrentSite) -> Door:
    if door not in site.doors:
        raise HTTPException(404, "no such door")
    return site.doors[door]


async def create_stream_check(
    request: Request, site: CurrentSite, authenticator: CurrentAuthenticator
) -> Callable[[], bool]:
    """Return a function that is true until the server stops, or the session that opened the request ends."""
    session_id = request.cookies.get(SESSION_COOKIE, "")
    uses_session = authenticator.has_session(session_id)
    return lambda: not site.stop.is_set() and (not uses_session or authenticator.has_session(session_id))


CurrentDoor = Annotated[Door, Depends(get_door)]
StreamCheck = Annotated[Callable[[], bool], Depends(create_stream_check)]


async def run_in_executor(executor: Executor, function: Callable[[], _Result]) -> _Result:
    return await asyncio.wrap_future(executor.submit(function))
