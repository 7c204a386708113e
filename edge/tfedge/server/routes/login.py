"""The exchange of a token for a browser's cookie."""

from typing import Any

from fastapi import APIRouter, HTTPException, Request, Response

from tfedge.server import schemas
from tfedge.server.responses import check_rate_limit
from tfedge.server.routes.dependencies import CurrentAuthenticator
from tfedge.server.security.auth import DISPLAY_COOKIE, SESSION_COOKIE
from tfedge.server.security.middleware import get_client_address

# The maximum that browsers allow. A display must outlast restarts unattended, so its cookie is the token itself.
_DISPLAY_COOKIE_AGE_S = 400 * 24 * 3600
public_router, router = APIRouter(prefix="/api", tags=["login"]), APIRouter(prefix="/api", tags=["login"])


@public_router.post("/login")
async def log_in(
    body: schemas.Login, request: Request, response: Response, authenticator: CurrentAuthenticator
) -> schemas.Destination:
    """Set a browser's cookie. After five wrong tokens, an address gets one attempt in 12 s."""
    limiter, address = authenticator.login_limiter, get_client_address(request)
    check_rate_limit(limiter.get_delay_s(address))
    principal = authenticator.find_principal(body.token)
    if principal is None or principal.role == "reader":
        limiter.record_event(address)
        raise HTTPException(401, "that is not this server's token", {"WWW-Authenticate": "Bearer"})
    options: dict[str, Any] = {"httponly": True, "samesite": "strict", "secure": request.scope["scheme"] == "https"}
    if principal.role == "display":
        location = f"/display/{principal.door_name}"
        token = authenticator.get_token(principal)
        response.set_cookie(DISPLAY_COOKIE, token, _DISPLAY_COOKIE_AGE_S, path=location, **options)
    else:
        location = "/"
        response.set_cookie(SESSION_COOKIE, authenticator.create_session(), **options)
    return schemas.Destination(location=location)


@router.post("/logout", status_code=204)
async def log_out(request: Request, response: Response, authenticator: CurrentAuthenticator) -> None:
    """End the browser's session."""
    authenticator.delete_session(request.cookies.get(SESSION_COOKIE, ""))
    response.delete_cookie(SESSION_COOKIE)
