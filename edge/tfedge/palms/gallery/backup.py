"""Backup and restoration of a gallery. Templates stay encrypted, so neither needs the key."""

import logging
import sqlite3
from contextlib import suppress
from pathlib import Path

from tfedge.errors import InputError
from tfedge.io.files import atomic_write, check_parent_directory
from tfedge.palms.gallery.database import GalleryUnavailableError, check_integrity, connect_gallery, create_file
from tfedge.palms.gallery.store import GalleryStore, has_gallery_header

_SQLITE_BUSY = 5
_RELATED_SUFFIXES = ("", "-journal", "-log", "-log-wal", "-log-shm")
log = logging.getLogger(__name__)


def check_distinct_paths(backup_path: Path, gallery_path: Path) -> None:
    """Raise `InputError` if `backup_path` is the gallery, its journal or its log."""
    if str(backup_path.resolve()) in (f"{gallery_path.resolve()}{suffix}" for suffix in _RELATED_SUFFIXES):
        raise InputError(f"{backup_path}: is a file of the gallery {gallery_path}; choose another backup path")


def write_snapshot(source: sqlite3.Connection, path: Path) -> None:
    """Atomically replace `path` with a compacted copy of `source`. A new file has mode 600."""
    check_parent_directory(path)
    with atomic_write(path) as temporary_path:
        create_file(temporary_path)
        try:
            source.execute("VACUUM INTO ?", (str(temporary_path.absolute()),))
        except sqlite3.OperationalError as error:
            raise InputError(f"cannot write {path} ({error}); it is unchanged") from error


def check_encryption_is_kept(source: GalleryStore, path: Path, was_encrypted: bool) -> None:
    """Raise `InputError` if restoring `source` would leave templates unencrypted where they were encrypted.

    Args:
        source: The backup.
        path: The gallery's file.
        was_encrypted: What the gallery's log has recorded. It decides if the file is missing or unreadable.
    """
    salt = None
    with suppress(InputError), connect_gallery(path) as target:
        store = GalleryStore(target)
        salt, was_encrypted = store.salt, was_encrypted and not store.format
    if (salt or was_encrypted) and not source.salt:
        raise InputError(
            f"is not encrypted, and would replace the encrypted gallery {path}; "
            "first run `tfpalm encrypt` on the backup, with that gallery's key"
        )
    if salt not in (None, source.salt):
        log.warning("%s: the backup may have another key than this gallery", path)


def overwrite_gallery(source: sqlite3.Connection, path: Path, replace: bool) -> None:
    """Atomically replace the contents of the gallery at `path` with those of `source`.

    Args:
        source: A connection to the backup.
        path: The gallery's file.
        replace: Overwrite `path` even if it is not recognizable as a gallery.
    """
    if path.exists() and path.stat().st_size:
        is_intact = False
        with suppress(InputError), connect_gallery(path) as target:
            check_integrity(target)
            is_intact = True
        if is_intact:
            # A transaction, unlike a rename, waits for other writers and keeps the file's owner and links.
            with connect_gallery(path) as target:
                source.backup(target, progress=_raise_if_busy)
            return
        if not (replace or has_gallery_header(path)):
            raise InputError(f"{path}: is not a gallery; pass `replace=True` to overwrite it")
    Path(f"{path.resolve()}-journal").unlink(missing_ok=True)
    write_snapshot(source, path)


def _raise_if_busy(status: int, remaining_pages: int, total_pages: int) -> None:
    """Raise on SQLITE_BUSY. Without this callback, `Connection.backup` retries indefinitely after each timeout."""
    if status == _SQLITE_BUSY:
        raise GalleryUnavailableError("cannot use the gallery (database is locked)")
