"""A subject's badge number and permitted doors, and their stored form."""

import json
import re
from collections.abc import Iterable, Mapping
from typing import NamedTuple, TypedDict

from tfedge.errors import InputError, Reason, quote_name

MAX_BADGE_LENGTH = 64
# A door's name is part of URLs, file names and MQTT topics, so it has no character that any of them interprets.
DOOR_NAME_PATTERN = "[A-Za-z0-9][A-Za-z0-9_-]{0,39}"


class Permissions(NamedTuple):
    """A subject's credentials and rights besides their palms.

    Attributes:
        badge: The badge number, which is compared as text and is unique in the gallery. None if there is none.
        doors: The names of the permitted doors, or None for every door.
    """

    badge: str | None = None
    doors: tuple[str, ...] | None = None

    def permits_door(self, door_name: str | None) -> bool:
        """Return whether the subject may open the door. One without a name is in no list of `doors`."""
        return self.doors is None or door_name in self.doors


class PermissionUpdate(TypedDict, total=False):
    """New values for fields of `Permissions`. An absent key leaves its field unchanged."""

    badge: str | None
    doors: Iterable[str] | None


def validate_door_name(name: str) -> str:
    """Return `name`, or raise `InputError`. The message omits it, as a mistyped one may be a URL with a password."""
    if not re.fullmatch(DOOR_NAME_PATTERN, name):
        raise InputError("a door's name must be 1 to 40 ASCII letters, digits, - or _, starting with a letter or digit")
    return name


def normalize_badge(badge: str) -> str:
    """Return `badge` without surrounding white space, or raise `InputError` if it is empty, long or unprintable."""
    badge = badge.strip()
    if not (0 < len(badge) <= MAX_BADGE_LENGTH and badge.isprintable()):
        raise InputError(f"badge: expected 1 to {MAX_BADGE_LENGTH} printable characters")
    return badge


def apply_update(name: str, update: PermissionUpdate, enrolled: Mapping[str, Permissions]) -> Permissions:
    """Return the permissions of the subject `name` after `update`.

    Args:
        name: The subject's normalized name.
        update: The fields to change.
        enrolled: The current permissions, by name. A subject who is absent has the defaults.

    Raises:
        InputError: If a value is invalid or, with code `duplicate_badge`, if another subject has the badge.
    """
    current = enrolled.get(name, Permissions())
    badge, doors = update.get("badge", current.badge), update.get("doors", current.doors)
    if unknown_keys := update.keys() - set(Permissions._fields):
        raise InputError(f"permissions: expected the keys badge and doors, got {', '.join(sorted(unknown_keys))}")
    if isinstance(doors, str):
        raise InputError(f"doors: expected a list of names, got the string {doors!r}")
    if badge is not None:
        badge = normalize_badge(badge)
        for other_name, other in enrolled.items():
            if other.badge == badge and other_name != name:
                raise InputError(f"badge {badge} already belongs to {quote_name(other_name)}", Reason.DUPLICATE_BADGE)
    return Permissions(badge, None if doors is None else tuple(sorted(set(map(validate_door_name, doors)))))


def encode_permissions(permissions: Permissions) -> bytes:
    """Serialize `permissions` as JSON. A further key that restricts access needs a new gallery format."""
    return json.dumps({"badge": permissions.badge, "doors": permissions.doors}).encode()


def decode_permissions(stored: bytes) -> Permissions:
    """Parse a result of `encode_permissions`. Other bytes raise `KeyError`, `TypeError` or `ValueError`."""
    fields = json.loads(stored)
    return Permissions(fields["badge"], None if fields["doors"] is None else tuple(fields["doors"]))
