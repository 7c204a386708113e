"""Detecting a SQLite journal or write-ahead log (WAL) whose database file has been replaced.

SQLite pairs these files by name alone. After a crash and `cp backup.db g.db`, it would write the old database's pages
into the backup. The offsets used here are those of SQLite's documented file format.
"""

import logging
import os
import sqlite3
import struct
import sys
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import BinaryIO

_DATABASE_MAGIC, _DATABASE_HEADER_BYTES = b"SQLite format 3\0", 100
_CHANGE_COUNTER, _USER_VERSION, _APPLICATION_ID = slice(24, 28), slice(60, 64), slice(68, 72)
# Record count, original page count, sector size, page size.
_JOURNAL_HEADER = struct.Struct(">8xI4xIII")
# Page size, salt; and page number, salt.
_WAL_HEADER, _WAL_FRAME_HEADER = struct.Struct(">8xI4x8s8x"), struct.Struct(">I4x8s8x")
log = logging.getLogger(__name__)


def connect_database(path: Path, options: str, timeout_s: float = 0) -> sqlite3.Connection:
    """Open an existing database in autocommit mode. `options` is the query of its URI, such as "mode=ro"."""
    uri = f"{path.resolve().as_uri()}?{options}"
    return sqlite3.connect(uri, timeout=timeout_s, isolation_level=None, check_same_thread=False, uri=True)


def recover_journal(path: Path, is_consistent: Callable[[sqlite3.Connection], bool], timeout_s: float) -> None:
    """Roll back a killed writer's journal if it belongs to the database at `path`, and otherwise discard it.

    A file that is consistent without its journal needs no rollback: it is a replacement, or the state before the
    interrupted transaction, or the complete state after it.

    Args:
        path: The database, with symbolic links resolved.
        is_consistent: Returns whether a database holds exactly the result of one commit.
        timeout_s: How long to wait for a live writer.
    """
    journal_path = Path(f"{path}-journal")
    with _lock_file(journal_path) as journal:
        if journal is None or not _has_hot_journal(path, timeout_s):
            return
        with closing(connect_database(path, "immutable=1")) as database:
            needs_rollback = not is_consistent(database) and _is_own_journal(path, journal)
        if needs_rollback:
            with closing(connect_database(path, "mode=rw", timeout_s)) as database:
                database.execute("PRAGMA schema_version")
            return
        with path.open("rb+") as file:
            os.fsync(file.fileno())
        _discard_file(journal_path, journal)
        log.warning("%s: discarded the journal of an interrupted write, and kept the file as it is", path)


def advance_commit_token(database: sqlite3.Connection) -> bool:
    """Store a new random token and the previous one in the open transaction. Return whether there was one before.

    The tokens chain each WAL frame to the database file that it extends, for `discard_foreign_wal`.
    """
    (previous,) = database.execute("PRAGMA user_version").fetchone()
    database.execute(f"PRAGMA application_id = {previous}")
    database.execute(f"PRAGMA user_version = {int.from_bytes(os.urandom(4), 'big') >> 1 | 1}")
    return bool(previous)


def discard_foreign_wal(path: Path) -> None:
    """Delete the WAL of the database at `path` if its commit tokens show that it extends another file.

    Reading the database's header releases this process's POSIX locks on it, so no connection to it may be in use.
    """
    wal_path = Path(f"{path}-wal")
    with _lock_file(wal_path) as wal:
        if wal is None:
            return
        headers = token, wal_header = _read_token_and_wal_header(path, wal)
        tokens = set(_read_commit_tokens(wal, wal_header))
        # If either header has changed, another process has checkpointed or restarted the WAL during the scan.
        if tokens and token not in tokens and headers == _read_token_and_wal_header(path, wal):
            Path(f"{path}-shm").unlink(missing_ok=True)
            _discard_file(wal_path, wal)


def _read_token_and_wal_header(path: Path, wal: BinaryIO) -> tuple[bytes, bytes]:
    wal.seek(0)
    return _read_header(path)[_USER_VERSION], wal.read(_WAL_HEADER.size)


def _read_commit_tokens(wal: BinaryIO, header: bytes) -> Iterator[bytes]:
    if len(header) < _WAL_HEADER.size:
        return
    page_size, salt = _WAL_HEADER.unpack(header)
    prefix_bytes = _WAL_FRAME_HEADER.size + _DATABASE_HEADER_BYTES
    while len(frame := wal.read(prefix_bytes)) == prefix_bytes:
        page_number, frame_salt = _WAL_FRAME_HEADER.unpack_from(frame)
        if frame_salt != salt:
            return
        if page_number == 1:
            page = frame[_WAL_FRAME_HEADER.size :]
            yield from (page[_USER_VERSION], page[_APPLICATION_ID])
        wal.seek(page_size - _DATABASE_HEADER_BYTES, os.SEEK_CUR)


def _has_hot_journal(path: Path, timeout_s: float) -> bool:
    """A read-only connection checks the writer's lock, and fails where a writable one would roll back."""
    with closing(connect_database(path, "mode=ro", timeout_s)) as database:
        try:
            database.execute("PRAGMA schema_version")
        except sqlite3.DatabaseError as error:
            if "readonly" not in str(error):
                raise
            return True
    return False


def _is_own_journal(path: Path, journal: BinaryIO) -> bool:
    """A transaction never shrinks the file before its commit, and increments the change counter at most once."""
    journal_header, header = journal.read(_JOURNAL_HEADER.size), _read_header(path)
    if len(journal_header) < _JOURNAL_HEADER.size:
        return True
    record_count, page_count, sector_size, page_size = _JOURNAL_HEADER.unpack(journal_header)
    if path.stat().st_size < page_count * page_size:
        return False
    for index in range(record_count if header.startswith(_DATABASE_MAGIC) else 0):
        journal.seek(sector_size + index * (page_size + 8))
        record = journal.read(4 + _DATABASE_HEADER_BYTES)
        if not record:
            break
        if int.from_bytes(record[:4], "big") == 1:
            before, after = (int.from_bytes(page[_CHANGE_COUNTER], "big") for page in (record[4:], header))
            return after - before in (0, 1)
    return True


def _read_header(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            return file.read(_DATABASE_HEADER_BYTES)
    except FileNotFoundError:
        return b""


@contextmanager
def _lock_file(path: Path) -> Iterator[BinaryIO | None]:
    """Yield `path` opened under a lock that serializes recovery, or None if the file does not exist."""
    try:
        file = path.open("rb+", buffering=0)
    except (FileNotFoundError, PermissionError):
        # Without write permission, SQLite reports the error itself.
        yield None
        return
    with file:
        if sys.platform != "win32":
            import fcntl

            fcntl.flock(file, fcntl.LOCK_EX)
        yield file if os.fstat(file.fileno()).st_nlink else None


def _discard_file(path: Path, file: BinaryIO) -> None:
    """Truncation stops a process that still has the file open from copying its pages into the database."""
    file.truncate(0)
    os.fsync(file.fileno())
    if sys.platform != "win32":
        path.unlink(missing_ok=True)
