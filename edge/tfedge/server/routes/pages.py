"""The pages and their files. Each directory of `static/` is served under the path that its audience may open."""

from pathlib import Path

from fastapi import APIRouter, Depends, HTTPException, Response
from fastapi.responses import FileResponse

from tfedge.server.routes.dependencies import get_door

_STATIC_DIRECTORY = Path(__file__).parents[1] / "static"
# The system's own table may lack .js, and browsers refuse a module of any other type.
_MEDIA_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript"}
_FILES = {(path.parent.name, path.name): path for path in _STATIC_DIRECTORY.glob("*/*") if path.suffix in _MEDIA_TYPES}
router = APIRouter(include_in_schema=False)


@router.get("/")
async def get_admin_page() -> Response:
    return _serve_file("admin", "index.html")


@router.get("/docs")
async def get_api_page() -> Response:
    # FastAPI's own page would run scripts from a CDN inside the administrator's session, and fail offline.
    return _serve_file("admin", "docs.html")


@router.get("/admin/{file_name}")
async def get_admin_file(file_name: str) -> Response:
    return _serve_file("admin", file_name)


@router.get("/login")
async def get_login_page() -> Response:
    return _serve_file("login", "index.html")


@router.get("/login/{file_name}")
async def get_login_file(file_name: str) -> Response:
    return _serve_file("login", file_name)


@router.get("/display/{door}", dependencies=[Depends(get_door)])
async def get_display_page(door: str) -> Response:
    # A door's name has no character that HTML interprets.
    page = _FILES["display", "index.html"].read_text(encoding="utf-8")
    return Response(page.replace("{door}", door), media_type="text/html")


@router.get("/display/{door}/{file_name}", dependencies=[Depends(get_door)])
async def get_display_file(file_name: str) -> Response:
    return _serve_file("display", file_name)


def _serve_file(directory_name: str, file_name: str) -> Response:
    if not (path := _FILES.get((directory_name, file_name))):
        raise HTTPException(404, "no such file")
    return FileResponse(path, media_type=_MEDIA_TYPES[path.suffix])
