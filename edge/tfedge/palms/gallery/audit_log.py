"""The audit log of a gallery: enrollments, removals and decisions."""

import json
import logging
import os
import sqlite3
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from datetime import datetime, timezone
from functools import cache, partial
from pathlib import Path
from typing import Any

from tfedge.errors import InputError
from tfedge.palms.gallery.clock import DAY_S, ClockState, advance_clock
from tfedge.palms.gallery.expiry import format_timestamp
from tfedge.palms.gallery.log_file import Operation, get_log_file
from tfedge.palms.gallery.names import decode_name, encode_name, fold_text

MAX_AGE_DAYS, MAX_EVENTS = 90, 100_000
_BATCH_SIZE = 1000
# The first statement is the original schema, and the others migrate it. `elapsed` is `ClockState.elapsed_s`.
_SCHEMA = (
    "CREATE TABLE IF NOT EXISTS events (time REAL NOT NULL, event TEXT NOT NULL, name BLOB, details TEXT NOT NULL)",
    "ALTER TABLE events ADD COLUMN elapsed REAL NOT NULL DEFAULT 0",
    "DROP INDEX IF EXISTS by_time",
    "CREATE INDEX by_elapsed ON events (elapsed)",
    "CREATE TABLE state (clock TEXT, gallery_digest TEXT, pending_digest TEXT)",
    "INSERT INTO state DEFAULT VALUES",
)
# An empty table that exists while the gallery is encrypted. Unlike a column, it needs no migration.
_ENCRYPTION_MARKER = "encrypted_gallery"
_Entry = tuple[str | None, Mapping[str, Any]]
log = logging.getLogger(__name__)


class AuditLog:
    """The latest events, with names and reasons but no samples, scores or file names.

    It is a separate SQLite file beside the gallery, since every change to the gallery's file makes each reader reload
    all templates. It also stores the gallery's digest, by which a replacement of the gallery is detected.
    """

    def __init__(self, gallery_path: Path) -> None:
        self._gallery_path = Path(os.path.realpath(gallery_path))
        self.path = self._gallery_path.with_name(f"{self._gallery_path.name}-log")
        self._file, self._has_warned = get_log_file(self.path), False
        self._last_digest: str | None = None
        self._is_encrypted = False

    def record_event(self, event: str, name: str | None = None, *, code: str | None = None, **details: Any) -> None:
        """Append one event. A write failure is reported as a warning and does not raise.

        Args:
            event: The event type, such as "admitted".
            name: The subject's name, if known.
            code: The reason code of a refusal or a non-match.
            details: Further JSON-serializable fields.
        """
        self.record_events(event, [(name, details if code is None else {"code": code, **details})])

    def record_events(self, event: str, entries: Iterable[_Entry], *, is_change: bool = False) -> None:
        """Append one event for each entry. A write failure, as on a full disk, is a warning and blocks no decision.

        Args:
            event: The event type.
            entries: The subject's name, or None, and the details of each event.
            is_change: The event is an administrator's change to the gallery. It is synced to disk, and its time resets
                the clock's lower bound.
        """
        entry_list = list(entries)
        self._try_write(lambda database: _insert_events(database, event, entry_list, is_change), durable=is_change)

    def read_events(self) -> list[dict[str, Any]]:
        """Return all events, oldest first.

        Returns:
            Dicts with `time`, `event`, `name`, `code` and the event's details. `name` is None for an unrecognized or
                removed subject. `code` is None for an event that was recorded without a reason code.

        Raises:
            InputError: If the log cannot be read.
        """
        return [_decode_event(*row) for row in self._file.read(_read_events)] if self._prepare_read() else []

    def iterate_events(self, name: str = "") -> Iterator[dict[str, Any]]:
        """Yield the events of `read_events`, newest first. They are read in batches, so that no writer waits long.

        Args:
            name: Yield only events whose name contains this text, in any case and with any accents.
        """
        next_row_id, text = sys.maxsize, fold_text(name)

        @cache
        def has_text(stored_name: bytes | None) -> bool:
            return text in fold_text(decode_name(stored_name or b""))

        has_events = self._prepare_read()
        while has_events and (rows := self._file.read(partial(_read_event_batch, before_row_id=next_row_id))):
            next_row_id = rows[-1][0]
            yield from (_decode_event(*row[1:]) for row in rows if has_text(row[3]))

    def redact_name(self, name: str) -> bool:
        """Redact `name` from all its events, and overwrite its bytes in the files.

        Returns:
            Whether the file was also compacted. If not, unused parts of its pages may still hold the name.

        Raises:
            InputError: If the name could not be redacted.
        """
        if not self.path.exists():
            return True
        stored_name = encode_name(name)
        self._file.write(lambda database: _redact_names(database, [stored_name]), durable=True)
        return self._try_compact()

    def get_min_time_s(self) -> float:
        """Return a lower bound of the Unix time from the log's history, or 0 if the log gives none."""
        with suppress(InputError):
            if self.path.exists() and (clock := self._file.read(_read_clock)):
                return clock.min_time_s
        return 0.0

    def is_gallery_encrypted(self) -> bool:
        """Return whether the gallery was encrypted when it was last opened. It is false without a readable log."""
        with suppress(InputError):
            return self.path.exists() and self._file.read(lambda database: _has_table(database, _ENCRYPTION_MARKER))
        return False

    def record_encryption(self, is_encrypted: bool) -> None:
        """Store the result of `is_gallery_encrypted`, now or when the log is created."""
        self._is_encrypted = is_encrypted
        if self.path.exists() and is_encrypted != self.is_gallery_encrypted():
            with suppress(InputError):
                self._file.write(partial(_set_encryption_marker, is_encrypted=is_encrypted))

    def expect_digest(self, digest: str) -> None:
        """Store `digest` as pending before its commit, so that no reader logs the change as a replacement."""
        if self.path.exists():
            self._try_write(
                lambda database: database.execute("UPDATE state SET pending_digest = ?", (digest,)), durable=True
            )

    def reconcile(
        self, digest: str, get_names: Callable[[], Iterable[str]], previous_digest: str | None = None
    ) -> None:
        """Record a `replaced` event if the gallery has changed without the log, and redact the names that it lost.

        The caller must hold a lock on the gallery.

        Args:
            digest: The gallery's current digest.
            get_names: Returns the enrolled names.
            previous_digest: The digest before the caller's own change, whose redaction the caller has done.
        """
        self._last_digest = digest
        with suppress(InputError):
            if not self.path.exists() or self._file.read(_read_state)[1] == digest:
                return
        enrolled_names = set(map(encode_name, get_names()))

        def update_state(database: sqlite3.Connection) -> bool:
            _migrate_schema(database)
            _, known_digest, pending_digest = _read_state(database)
            # Another process has reconciled meanwhile, and may since have announced its own commit.
            if known_digest == digest:
                return False
            database.execute("UPDATE state SET gallery_digest = ?, pending_digest = NULL", (digest,))
            if known_digest is not None and known_digest == previous_digest:
                return False
            if known_digest is not None and digest != pending_digest:
                _insert_events(database, "replaced", [(None, {})])
            logged_names = {name for (name,) in database.execute("SELECT DISTINCT name FROM events") if name}
            return _redact_names(database, logged_names - enrolled_names)

        try:
            if self._file.write(update_state, durable=True):
                self._try_compact()
        except InputError as error:
            self._warn_once(error)

    def _prepare_read(self) -> bool:
        """Delete the events that are too old, and return whether the log exists."""
        if not self.path.exists():
            return False
        with suppress(InputError):
            self._write_transaction(_apply_retention)
        return True

    def _try_compact(self) -> bool:
        with suppress(InputError):
            self._file.compact()
            return True
        return False

    def _try_write(self, operation: Operation[object], durable: bool) -> None:
        try:
            self._write_transaction(operation, durable)
            self._has_warned = False
        except InputError as error:
            self._warn_once(error)

    def _warn_once(self, error: InputError) -> None:
        if not self._has_warned:
            log.warning("not logged: %s", error)
        self._has_warned = True

    def _write_transaction(self, operation: Operation[object], durable: bool = False) -> None:
        is_new = not self.path.exists()
        if is_new:
            self._create_file()

        def migrate_and_run(database: sqlite3.Connection) -> None:
            if _migrate_schema(database) and is_new:
                database.execute("UPDATE state SET gallery_digest = ?", (self._last_digest,))
                _set_encryption_marker(database, self._is_encrypted)
            operation(database)

        self._file.write(migrate_and_run, durable=durable)

    def _create_file(self) -> None:
        """Create the log with mode 600 and the gallery's owner, even if root is the first to write."""
        try:
            gallery_status = self._gallery_path.stat()
            with suppress(FileExistsError):
                self.path.touch(0o600, exist_ok=False)
            if os.name == "posix":
                with suppress(PermissionError):
                    os.chown(self.path, gallery_status.st_uid, gallery_status.st_gid)
        except OSError as error:
            raise InputError(f"{self.path}: cannot create the log ({error})") from error


def _has_table(database: sqlite3.Connection, table: str) -> bool:
    return bool(database.execute("SELECT 1 FROM sqlite_master WHERE name = ?", (table,)).fetchall())


def _set_encryption_marker(database: sqlite3.Connection, is_encrypted: bool) -> None:
    if is_encrypted:
        database.execute(f"CREATE TABLE IF NOT EXISTS {_ENCRYPTION_MARKER} (unused)")
    else:
        database.execute(f"DROP TABLE IF EXISTS {_ENCRYPTION_MARKER}")


def _migrate_schema(database: sqlite3.Connection) -> bool:
    """Migrate an empty or older log to the current schema. Return whether a migration was needed."""
    if _has_table(database, "state"):
        return False
    for statement in _SCHEMA:
        database.execute(statement)
    return True


def _read_state(database: sqlite3.Connection) -> tuple[str | None, str | None, str | None]:
    query = "SELECT clock, gallery_digest, pending_digest FROM state"
    return database.execute(query).fetchall()[0] if _has_table(database, "state") else (None, None, None)


def _read_clock(database: sqlite3.Connection) -> ClockState | None:
    """Return the stored clock state, which is a JSON array in the order of the fields of `ClockState`."""
    stored = _read_state(database)[0]
    return ClockState(*json.loads(stored)) if stored else None


def _read_events(database: sqlite3.Connection) -> list[Any]:
    query = "SELECT time, event, name, details FROM events ORDER BY rowid"
    return database.execute(query).fetchall() if _has_table(database, "events") else []


def _read_event_batch(database: sqlite3.Connection, before_row_id: int) -> list[Any]:
    query = "SELECT rowid, time, event, name, details FROM events WHERE rowid < ? ORDER BY rowid DESC LIMIT ?"
    return database.execute(query, (before_row_id, _BATCH_SIZE)).fetchall() if _has_table(database, "events") else []


def _decode_event(time_s: float, event: str, name: bytes | None, details: str) -> dict[str, Any]:
    timestamp = format_timestamp(datetime.fromtimestamp(time_s, timezone.utc))
    return {"time": timestamp, "event": event, "name": name and decode_name(name), "code": None, **json.loads(details)}


def _insert_events(
    database: sqlite3.Connection, event: str, entries: Sequence[_Entry], reset_clock: bool = False
) -> None:
    clock = _apply_retention(database, reset_clock)
    rows = [
        (clock.wall_s, event, name and encode_name(name), json.dumps(details), clock.elapsed_s)
        for name, details in entries
    ]
    database.executemany("INSERT INTO events (time, event, name, details, elapsed) VALUES (?, ?, ?, ?, ?)", rows)
    database.execute("DELETE FROM events WHERE rowid <= (SELECT max(rowid) FROM events) - ?", (MAX_EVENTS,))


def _apply_retention(database: sqlite3.Connection, reset_clock: bool = False) -> ClockState:
    """Advance the stored clock, and delete the events that are too old by both elapsed time and timestamp."""
    clock, max_age_s = advance_clock(_read_clock(database), reset=reset_clock), MAX_AGE_DAYS * DAY_S
    database.execute("UPDATE state SET clock = ?", (json.dumps(clock),))
    query = "DELETE FROM events WHERE elapsed < ? AND abs(time - ?) > ?"
    database.execute(query, (clock.elapsed_s - max_age_s, clock.wall_s, max_age_s))
    return clock


def _redact_names(database: sqlite3.Connection, names: Iterable[bytes]) -> bool:
    """Set each of `names` to NULL in the events. Return whether any event was changed."""
    if not _has_table(database, "events"):
        return False
    query = "UPDATE events SET name = NULL WHERE name = ?"
    return database.executemany(query, [(name,) for name in names]).rowcount > 0
