"""The API's request and response bodies, from which FastAPI generates the OpenAPI document."""

from dataclasses import dataclass
from typing import Annotated, Literal

from fastapi import UploadFile
from pydantic import BaseModel, ConfigDict, Field

from tfedge.errors import Reason
from tfedge.palms.gallery.names import MAX_NAME_LENGTH
from tfedge.palms.gallery.permissions import DOOR_NAME_PATTERN, MAX_BADGE_LENGTH
from tfedge.palms.matching.decision import Match
from tfedge.server.doors.camera_feed import CameraState
from tfedge.server.doors.display import DisplayState

_MAX_IMAGES, _MAX_DOORS = 20, 100
_Badge = Annotated[str, Field(min_length=1, max_length=MAX_BADGE_LENGTH)]
_Doors = Annotated[list[Annotated[str, Field(pattern=f"^{DOOR_NAME_PATTERN}$")]], Field(max_length=_MAX_DOORS)]


class _Request(BaseModel):
    # A misspelled `doors` or `until` must not grant unrestricted access. Readers may send a badge as a number.
    model_config = ConfigDict(extra="forbid", coerce_numbers_to_str=True)


class Login(_Request):
    token: str = Field(description="The admin token, or a door's display token.")


class BadgePresentation(_Request):
    badge: _Badge


class PersonUpdate(_Request):
    """An absent key is unchanged."""

    until: str | None = Field(None, max_length=64, description="The last date or time of access. Null is never.")
    badge: _Badge | None = Field(None, description="The badge number, compared as text. Null is none.")
    doors: _Doors | None = Field(None, description="The names of the permitted doors. Null is every door.")


class EnrollmentRequest(PersonUpdate):
    name: str = Field(min_length=1, max_length=MAX_NAME_LENGTH)
    add: bool = Field(False, description="Add a palm to an enrolled person.")
    replace: bool = Field(False, description="Replace their palms or, with `add`, the palm of the same side.")


class UploadEnrollmentRequest(EnrollmentRequest):
    images: list[UploadFile] = Field(min_length=1, max_length=_MAX_IMAGES, description="Photographs of an open hand.")


class Error(BaseModel):
    error: str = Field(description="The technical message.")
    code: Reason | None
    prompt: str | None = Field(None, description="The text for the person at the camera.")


class Person(BaseModel):
    name: str
    scans: int = Field(description="The number of enrolment samples.")
    palms: list[Literal["left", "right", "unknown"]]
    enrolled: str | None
    until: str | None
    expired: bool
    badge: str | None
    doors: list[str] | None


class Enrollment(BaseModel):
    name: str
    scans: int = Field(description="The number of samples that this enrolment used.")


class Removal(BaseModel):
    removed: str
    log_redacted: bool
    compacted: bool


@dataclass(frozen=True, kw_only=True)
class Decision(Match):
    """The JSON of `tfpalm identify`."""

    scan: str


class Display(BaseModel):
    state: DisplayState
    text: str
    name: str | None
    progress: float | None = Field(description="The fraction of an enrolment's samples that have been taken.")


class DoorStatus(BaseModel):
    name: str
    source: str = Field(description="The camera, without any password.")
    available: bool
    error: str | None
    camera: CameraState
    has_depth: bool
    requires_badge: bool
    mqtt_connected: bool | None
    frame_count: int
    processed_frame_count: int
    display: Display


class DoorTokens(BaseModel):
    display: str
    reader: str


class BadgeReceipt(BaseModel):
    timeout_s: float = Field(description="The time in which the palm must be presented.")


class LogEvent(BaseModel):
    model_config = ConfigDict(extra="allow")
    time: str
    event: str
    name: str | None
    code: str | None
    door: str | None = None


class Health(BaseModel):
    status: Literal["ok", "failing"]
    gallery: bool
    cameras: bool


class Destination(BaseModel):
    location: str = Field(description="The page that the token may open.")
