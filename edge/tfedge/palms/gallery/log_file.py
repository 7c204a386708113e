"""The SQLite file of an event log: its connection, transactions and checkpoints."""

import os
import sqlite3
import threading
import time
import weakref
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import TypeVar

from tfedge.errors import InputError
from tfedge.io.files import get_file_state
from tfedge.palms.gallery.journals import advance_commit_token, connect_database, discard_foreign_wal

_BUSY_TIMEOUT_S, _RETRY_INTERVAL_S = 2, 0.01
_Result = TypeVar("_Result")
Operation = Callable[[sqlite3.Connection], _Result]


class LogFile:
    """A database in WAL mode. The connection stays open until the file changes, so that an event needs no fsync.

    Use `get_log_file`: a process must have only one connection to each log. Methods raise `InputError` on failure.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self._lock = threading.RLock()
        self._open_connection: tuple[tuple[int, ...], sqlite3.Connection, weakref.finalize] | None = None

    def read(self, operation: Operation[_Result]) -> _Result:
        """Return the result of `operation`. This needs no free disk space."""
        try:
            with self._connect() as database:
                return operation(database)
        except InputError:
            with self._connect_exclusively() as database:
                return operation(database)

    def write(self, operation: Operation[_Result], *, durable: bool = False) -> _Result:
        """Run `operation` in a transaction.

        Args:
            durable: Checkpoint after the commit, which syncs it and removes overwritten data from both files. If the
                WAL has no space, write in place.
        """
        if not durable:
            with self._connect() as database:
                # Each checkpoint reopens the connection, so this is one token for each generation of the WAL.
                return _run_transaction(database, operation, advance_token=not database.total_changes)
        return self._run_with_checkpoint(lambda database: _run_transaction(database, operation))

    def compact(self) -> None:
        """Rewrite the file, so that no deleted data remains in the unused parts of its pages."""
        self._run_with_checkpoint(lambda database: database.execute("VACUUM"))

    def _run_with_checkpoint(self, operation: Operation[_Result]) -> _Result:
        results = []
        try:
            with self._connect() as database:
                # On a full disk, the first checkpoint frees the WAL's space for the operation.
                with suppress(sqlite3.OperationalError):
                    database.execute("PRAGMA wal_checkpoint(TRUNCATE)")
                results.append(operation(database))
                _checkpoint(database)
        except InputError as error:
            try:
                with self._connect_exclusively() as database:
                    database.execute("PRAGMA journal_mode = MEMORY")
                    results = results or [operation(database)]
                    database.execute("PRAGMA journal_mode = WAL")
            except InputError:
                raise error from None
        return results[0]

    @contextmanager
    def _connect(self) -> Iterator[sqlite3.Connection]:
        with self._lock, self._translate_errors():
            if not self._open_connection or self._open_connection[0] != get_file_state(self.path.stat()):
                self._close()
                discard_foreign_wal(self.path)
                state = get_file_state(self.path.stat())
                database = connect_database(self.path, "mode=rw", _BUSY_TIMEOUT_S)
                self._open_connection = state, database, weakref.finalize(self, _close_database, self.path, database)
                for pragma in ("journal_mode = WAL", "synchronous = NORMAL", "secure_delete = ON"):
                    database.execute(f"PRAGMA {pragma}")
            yield self._open_connection[1]

    @contextmanager
    def _connect_exclusively(self) -> Iterator[sqlite3.Connection]:
        """An exclusive connection needs no shared-memory file. It fails while another process has the log open."""
        with self._lock, self._translate_errors():
            self._close()
            discard_foreign_wal(self.path)
            with closing(connect_database(self.path, "mode=rw")) as database:
                for pragma in ("locking_mode = EXCLUSIVE", "secure_delete = ON", "temp_store = MEMORY"):
                    database.execute(f"PRAGMA {pragma}")
                yield database

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, OSError) as error:
            self._close()
            is_damaged = type(error) is sqlite3.DatabaseError
            advice = "it is damaged, so delete it" if is_damaged else "check its disk space and permissions"
            raise InputError(f"{self.path}: cannot use the log ({error}); {advice}") from error

    def _close(self) -> None:
        if self._open_connection:
            self._open_connection[2]()
        self._open_connection = None


_log_files: weakref.WeakValueDictionary[tuple[int, Path], LogFile] = weakref.WeakValueDictionary()
_registry_lock = threading.Lock()


def get_log_file(path: Path) -> LogFile:
    """Return this process's `LogFile` for `path`."""
    with _registry_lock:
        return _log_files.setdefault((os.getpid(), path), LogFile(path))


def _run_transaction(
    database: sqlite3.Connection, operation: Operation[_Result], advance_token: bool = True
) -> _Result:
    with database:
        database.execute("BEGIN IMMEDIATE")
        result = operation(database)
        is_first_token = advance_token and not advance_commit_token(database)
    if is_first_token:
        # Without a token in the file itself, its WAL would match any other log that has none.
        with suppress(sqlite3.OperationalError):
            _checkpoint(database)
    return result


def _checkpoint(database: sqlite3.Connection) -> None:
    # SQLite's busy timeout does not wait for another process's checkpoint.
    deadline_s = time.perf_counter() + _BUSY_TIMEOUT_S
    while database.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0]:
        if time.perf_counter() > deadline_s:
            raise sqlite3.OperationalError("database is locked")
        time.sleep(_RETRY_INTERVAL_S)
    # An empty WAL has no token by which to detect a replacement, while its index still describes the old file.
    with suppress(sqlite3.OperationalError), database:
        database.execute("BEGIN IMMEDIATE")
        advance_commit_token(database)


def _close_database(path: Path, database: sqlite3.Connection) -> None:
    # Closing checkpoints the WAL, which must not be copied into a file that has replaced the log.
    with suppress(OSError):
        discard_foreign_wal(path)
    database.close()
