"""The download of a backup."""

from datetime import date

from fastapi import APIRouter, Response

from tfedge.server.routes.dependencies import CurrentSite, run_in_executor

_MEDIA_TYPE = "application/vnd.sqlite3"
router = APIRouter(prefix="/api", tags=["backup"])


@router.get("/backup", response_class=Response, responses={200: {"content": {_MEDIA_TYPE: {}}}})
async def download_backup(site: CurrentSite) -> Response:
    """Return an encrypted copy of the gallery, for `tfpalm restore`. It has neither the key nor the log."""

    def read_backup() -> bytes:
        path = site.directory.download_path
        try:
            site.gallery.backup(path, replace=True)
            return path.read_bytes()
        finally:
            # A copy that stayed on disk would keep the templates of subjects who are removed later.
            path.unlink(missing_ok=True)

    headers = {"Content-Disposition": f'attachment; filename="gallery-{date.today()}.db"'}
    return Response(await run_in_executor(site.write_executor, read_backup), media_type=_MEDIA_TYPE, headers=headers)
