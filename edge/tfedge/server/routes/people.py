"""Listing, enrolling, changing and removing subjects."""

import asyncio
from typing import Annotated, Any, cast

from fastapi import APIRouter, Form, Query, Request, Response
from starlette.concurrency import run_in_threadpool
from starlette.convertors import PathConvertor, register_url_convertor

from tfedge.errors import InputError, Reason, quote_name
from tfedge.palms.enrollment.enroller import EnrollmentOptions
from tfedge.palms.gallery.expiry import NEVER, is_expired, parse_expiry
from tfedge.palms.gallery.gallery import Gallery
from tfedge.palms.gallery.names import fold_text, normalize_name
from tfedge.palms.gallery.permissions import Permissions, PermissionUpdate, apply_update
from tfedge.palms.gallery.store import SubjectSummary
from tfedge.server import schemas
from tfedge.server.doors.enrollment import DoorEnrollment
from tfedge.server.responses import AsciiJsonResponse
from tfedge.server.routes.dependencies import CurrentDoor, CurrentSite, run_in_executor
from tfedge.server.uploads import decode_upload

_DISCONNECT_POLL_INTERVAL_S = 0.1


class _NameConvertor(PathConvertor):
    """Matches any name, with slashes and line breaks."""

    regex = "(?s:.+)"


register_url_convertor("name", _NameConvertor())
router = APIRouter(prefix="/api", tags=["people"])


@router.get("/people", response_model=list[schemas.Person])
def list_people(
    site: CurrentSite,
    search: Annotated[str, Query(description="Part of a name or a badge number, in any case.")] = "",
    offset: Annotated[int, Query(ge=0)] = 0,
    limit: Annotated[int | None, Query(ge=1)] = None,
) -> Response:
    """List the enrolled people by name. The header `X-Total-Count` has the number that match `search`."""
    try:
        snapshot = site.gallery.contents()
        subjects, permissions = snapshot.subjects, snapshot.permissions
    except InputError:
        # The subject whose template is damaged must be listed to be removed. No door opens until then.
        subjects = {subject.name: subject for subject in site.gallery.listing()}
        permissions = dict.fromkeys(subjects, Permissions(doors=()))
    names = sorted(subjects, key=fold_text)
    if text := fold_text(search.strip()):
        names = [name for name in names if text in fold_text(name) or text in fold_text(permissions[name].badge or "")]
    people = [_describe_person(subjects[name], permissions[name]) for name in names[offset:][:limit]]
    return AsciiJsonResponse(people, headers={"X-Total-Count": str(len(names))})


@router.post("/people", status_code=201, response_model=schemas.Enrollment)
async def enroll_from_photographs(
    site: CurrentSite, form: Annotated[schemas.UploadEnrollmentRequest, Form(media_type="multipart/form-data")]
) -> Response:
    """Enrol a person, or add a palm, from photographs. Repeat the fields `images` and `doors` for several."""

    def enroll_subject() -> dict[str, Any]:
        name, options = _validate_enrollment(site.gallery, form)
        return {
            "name": name,
            "scans": site.recognizer.enroll(name, map(decode_upload, form.images), **options._asdict()),
        }

    return AsciiJsonResponse(await run_in_executor(site.write_executor, enroll_subject), 201)


@router.post("/doors/{door}/enrollment", status_code=201, response_model=schemas.Enrollment)
async def enroll_at_door(
    site: CurrentSite, door: CurrentDoor, body: schemas.EnrollmentRequest, request: Request
) -> Response:
    """Enrol a person, or add a palm, at a door's camera. The response takes up to a minute.

    The door's `display` has the prompts meanwhile. Closing the connection cancels the enrolment.
    """
    enrollment = DoorEnrollment(*await run_in_threadpool(_validate_enrollment, site.gallery, body))
    door.start_enrollment(enrollment)
    try:
        # An enrolment that nobody supervises would take the next passer-by's palm.
        while not enrollment.result.done():
            enrollment.is_cancelled |= await request.is_disconnected()
            await asyncio.sleep(_DISCONNECT_POLL_INTERVAL_S)
    finally:
        enrollment.is_cancelled = True
    return AsciiJsonResponse({"name": enrollment.name, "scans": enrollment.result.result()}, 201)


@router.delete("/doors/{door}/enrollment", status_code=204)
async def cancel_enrollment(door: CurrentDoor) -> None:
    """Cancel the enrolment at a door, if there is one. Its own response tells whether it had already finished."""
    if enrollment := door.enrollment:
        enrollment.is_cancelled = True


@router.patch("/people/{name:name}", response_model=schemas.Person)
async def update_person(site: CurrentSite, name: str, body: schemas.PersonUpdate) -> Response:
    """Change a person's expiry, badge number or permitted doors."""

    def update_subject() -> dict[str, Any]:
        # A damaged entry of another subject must fail the request before the change, and not after it.
        site.gallery.contents()
        site.gallery.update_subject(name, until=_get_expiry(body), permissions=_get_permission_update(body))
        snapshot, stored_name = site.gallery.contents(), normalize_name(name)
        if stored_name not in snapshot.names:
            raise _build_not_enrolled_error(name)
        return _describe_person(snapshot.subjects[stored_name], snapshot.permissions[stored_name])

    return AsciiJsonResponse(await run_in_executor(site.write_executor, update_subject))


@router.delete("/people/{name:name}", response_model=schemas.Removal)
async def remove_person(site: CurrentSite, name: str) -> Response:
    """Revoke a person's access, and erase them from the gallery and the log."""
    result = await run_in_executor(site.write_executor, lambda: site.gallery.remove(name))
    return AsciiJsonResponse({"removed": name, **result._asdict()})


def _describe_person(subject: SubjectSummary, permissions: Permissions) -> dict[str, Any]:
    return {**subject._asdict(), "expired": is_expired(subject.until), **permissions._asdict()}


def _get_expiry(body: schemas.PersonUpdate) -> str | None:
    return (NEVER if body.until is None else body.until) if "until" in body.model_fields_set else None


def _get_permission_update(body: schemas.PersonUpdate) -> PermissionUpdate:
    return cast(PermissionUpdate, body.model_dump(include=set(Permissions._fields), exclude_unset=True))


def _validate_enrollment(gallery: Gallery, body: schemas.EnrollmentRequest) -> tuple[str, EnrollmentOptions]:
    """Return the name and the options, or raise an error that would otherwise come only after the capture."""
    snapshot, name = gallery.contents(), normalize_name(body.name)
    options = EnrollmentOptions(body.replace, body.add, _get_expiry(body), _get_permission_update(body))
    # Browsers and HTTP clients drop the path segments "." and "..", so such a name could not be removed.
    if not name.strip() or name in (".", ".."):
        raise InputError("name: must not be blank, . or ..")
    if name in snapshot.names and not (body.add or body.replace):
        raise InputError(f"{quote_name(name)} is already enrolled", Reason.ALREADY_ENROLLED)
    if body.add and name not in snapshot.names:
        raise _build_not_enrolled_error(name)
    if options.until is not None:
        parse_expiry(options.until)
    apply_update(name, options.permissions or {}, snapshot.permissions)
    return name, options


def _build_not_enrolled_error(name: str) -> InputError:
    return InputError(f"{quote_name(name)} is not enrolled", Reason.NOT_ENROLLED)
