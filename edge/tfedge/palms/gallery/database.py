"""The SQLite file of a gallery: its creation, connections and integrity check."""

import os
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from tfedge.errors import InputError, Reason, add_error_context
from tfedge.io.files import check_parent_directory
from tfedge.palms.gallery.journals import connect_database, recover_journal
from tfedge.palms.gallery.store import GalleryStore

BUSY_TIMEOUT_S = 60
# SQLite's messages for a journal that it cannot extend, and for one that it cannot create.
_NO_SPACE_MESSAGES = ("database or disk is full", "unable to open database file")


class GalleryUnavailableError(InputError):
    """A gallery's file is missing, empty, damaged or not writable."""

    code = Reason.GALLERY_UNAVAILABLE


class NoSpaceError(GalleryUnavailableError):
    """A transaction was rolled back because a file could not be created or extended."""


def create_file(path: Path) -> None:
    """Create `path` with mode 600 if it does not exist. Its directory must exist."""
    # Opening and closing an existing file here would drop the locks that SQLite holds on it in this process.
    if not path.exists():
        check_parent_directory(path)
        os.close(os.open(path, os.O_CREAT | os.O_WRONLY, 0o600))


@contextmanager
def connect_gallery(path: Path) -> Iterator[sqlite3.Connection]:
    """Yield a connection to the gallery at `path`, after recovery from any interrupted write.

    Raises:
        GalleryUnavailableError: For any SQLite error, also inside the block.
    """
    with add_error_context(path):
        try:
            recover_journal(path.resolve(), is_consistent, BUSY_TIMEOUT_S)
            with closing(connect_database(path, "mode=rw", BUSY_TIMEOUT_S)) as database:
                database.execute("PRAGMA secure_delete = ON")
                # Deleting the journal is the commit, and only EXTRA syncs the directory after it.
                database.execute("PRAGMA synchronous = EXTRA")
                yield database
        except (sqlite3.Error, UnicodeDecodeError) as error:
            error_type = NoSpaceError if str(error) in _NO_SPACE_MESSAGES else GalleryUnavailableError
            raise error_type(f"cannot use the gallery ({error})") from error


def check_integrity(database: sqlite3.Connection) -> None:
    """Raise `InputError` unless the gallery's pages and checksums are intact. This needs no key."""
    (result,) = database.execute("PRAGMA integrity_check(1)").fetchone()
    if result != "ok":
        raise GalleryUnavailableError(f"the gallery is damaged ({result})")
    GalleryStore(database).check_checksums()


def is_consistent(database: sqlite3.Connection) -> bool:
    """Return whether the database is an intact gallery, whose rows are all from one commit."""
    try:
        check_integrity(database)
        store = GalleryStore(database)
        return store.get_digest() == store.compute_digest()
    except (InputError, sqlite3.Error, UnicodeDecodeError):
        return False
