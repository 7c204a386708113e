"""Tokens, sessions, and the paths that each permits."""

import hashlib
import secrets
import time
from collections.abc import Iterable
from typing import Literal, NamedTuple

from tfedge.server.data_directory import DataDirectory
from tfedge.server.security.rate_limiter import RateLimiter

SESSION_COOKIE, DISPLAY_COOKIE = "tfpalm_session", "tfpalm_display"
_MAX_SESSIONS, _MAX_FAILED_LOGINS_PER_MINUTE = 1000, 5
DoorRole = Literal["display", "reader"]
_DOOR_ROLES: tuple[DoorRole, ...] = ("display", "reader")


class Principal(NamedTuple):
    """The holder of a token: the administrator, or the display or the badge reader of the door `door_name`."""

    role: Literal["admin"] | DoorRole
    door_name: str | None = None

    def permits_request(self, method: str, path: str) -> bool:
        if self.role == "display":
            return method == "GET" and f"{path}/".startswith(f"/display/{self.door_name}/")
        if self.role == "reader":
            return method == "POST" and path == f"/api/doors/{self.door_name}/badge"
        return True


ADMIN = Principal("admin")


def is_public_request(method: str, path: str) -> bool:
    """Return whether a request needs no token: the health check, and the login with its page."""
    if method == "POST":
        return path == "/api/login"
    return method in ("GET", "HEAD") and (path == "/healthz" or f"{path}/".startswith("/login/"))


class Authenticator:
    """The tokens in a data directory, and the administrator's sessions, which a restart ends."""

    def __init__(self, directory: DataDirectory, door_names: Iterable[str], session_duration_s: float) -> None:
        self._tokens = {ADMIN: directory.load_admin_token()}
        for name in door_names:
            self._tokens |= {Principal(role, name): directory.load_door_token(name, role) for role in _DOOR_ROLES}
        self._principals = {_hash_secret(token): principal for principal, token in self._tokens.items()}
        self._session_duration_s = session_duration_s
        self.login_limiter = RateLimiter(_MAX_FAILED_LOGINS_PER_MINUTE / 60, _MAX_FAILED_LOGINS_PER_MINUTE)
        self._session_deadlines_s: dict[bytes, float] = {}

    def get_token(self, principal: Principal) -> str:
        return self._tokens[principal]

    def find_principal(self, token: str) -> Principal | None:
        return self._principals.get(_hash_secret(token.strip()))

    def create_session(self) -> str:
        """Return the ID of a new session. Beyond `_MAX_SESSIONS`, the oldest one ends."""
        if len(self._session_deadlines_s) >= _MAX_SESSIONS:
            del self._session_deadlines_s[next(iter(self._session_deadlines_s))]
        session_id = secrets.token_urlsafe()
        self._session_deadlines_s[_hash_secret(session_id)] = time.monotonic() + self._session_duration_s
        return session_id

    def has_session(self, session_id: str) -> bool:
        return time.monotonic() < self._session_deadlines_s.get(_hash_secret(session_id), 0.0)

    def delete_session(self, session_id: str) -> None:
        self._session_deadlines_s.pop(_hash_secret(session_id), None)


def _hash_secret(secret: str) -> bytes:
    """Return the dictionary key of `secret`. The time of a lookup by hash reveals nothing about a stored secret."""
    return hashlib.sha256(secret.encode(errors="replace")).digest()
