"""The ASGI application."""

from importlib.metadata import version

from fastapi import Depends, FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.security import HTTPBearer
from starlette.exceptions import HTTPException
from starlette.formparsers import MultiPartParser
from starlette.types import ASGIApp

from tfedge.errors import InputError
from tfedge.server import schemas
from tfedge.server.responses import AsciiJsonResponse, build_error_response
from tfedge.server.routes import backup, doors, health, log, login, pages, people, recognition
from tfedge.server.security.auth import Authenticator
from tfedge.server.security.middleware import SecurityMiddleware
from tfedge.server.site import Site


def create_app(site: Site) -> ASGIApp:
    """Return the application for `site`, and create any token that its data directory lacks."""
    app = FastAPI(
        title="tfpalm serve",
        version=version("tfhand"),
        description="Send `Authorization: Bearer TOKEN`, with the token in the data directory's file `admin-token`.",
        docs_url=None,
        redoc_url=None,
        redirect_slashes=False,
        default_response_class=AsciiJsonResponse,
        responses={"4XX": {"model": schemas.Error, "description": "The request was refused."}},
        generate_unique_id_function=lambda route: route.name,
    )
    authenticator = Authenticator(site.directory, site.doors, 3600 * site.config.session_hours)
    app.state.site, app.state.authenticator = site, authenticator
    # Starlette moves an upload to a temporary file once it exceeds this size, and no image may reach the disk.
    MultiPartParser.spool_max_size = max(MultiPartParser.spool_max_size, site.config.max_upload_mb * 2**20)
    # This dependency only declares the token in the OpenAPI document. The middleware enforces it.
    bearer = Depends(HTTPBearer(auto_error=False))
    for module in (people, recognition, doors, log, backup, login):
        app.include_router(module.router, dependencies=[bearer])
    for router in (login.public_router, health.router, pages.router):
        app.include_router(router)
    for error_type in (InputError, OSError, HTTPException, RequestValidationError):
        app.add_exception_handler(error_type, _handle_error)
    return SecurityMiddleware(app, site.config, authenticator)


async def _handle_error(request: Request, error: Exception) -> Response:
    return build_error_response(error)
