"""The health check."""

from fastapi import APIRouter, Response

from tfedge.server import schemas
from tfedge.server.routes.dependencies import CurrentSite

router = APIRouter(tags=["health"])


@router.get("/healthz", responses={503: {"model": schemas.Health}})
@router.head("/healthz", include_in_schema=False)
async def check_health(site: CurrentSite, response: Response) -> schemas.Health:
    """Return status 200, or 503 while a camera or the gallery fails. It needs no token, so it names no door."""
    is_gallery_usable = site.gallery.get_error() is None
    are_cameras_usable = not any(door.get_error() for door in site.doors.values())
    is_healthy = is_gallery_usable and are_cameras_usable
    response.status_code = 200 if is_healthy else 503
    return schemas.Health(
        status="ok" if is_healthy else "failing", gallery=is_gallery_usable, cameras=are_cameras_usable
    )
