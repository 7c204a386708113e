"""Detection of new sample files in a directory, for a long-running process."""

import contextlib
import hashlib
import logging
import os
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

from tfedge.errors import InputError
from tfedge.io.file_types import PALM_SAMPLE_TYPES, get_file_type
from tfedge.io.files import PathLike, report_skipped_files
from tfedge.io.open_file_monitor import OpenFileMonitor

_POLL_INTERVAL_S = 0.05
# How long a file must be unchanged to count as complete: normally, and while its writer still has it open.
_DEBOUNCE_S, _OPEN_FILE_DEBOUNCE_S = 0.25, 30.0
_MAX_DIGEST_BYTES = 2**24
# A file with one of these suffixes is about to be renamed.
_TEMPORARY_SUFFIXES = (".tmp", ".temp", ".part", ".partial", ".filepart", ".crdownload", "~")
log = logging.getLogger(__name__)


class _FileState(NamedTuple):
    inode: int
    size: int
    modified_ns: int


class WatchedFile(NamedTuple):
    """A new file, with the time of its first detection (`time.monotonic`) and last modification (`time.time`)."""

    path: Path
    first_seen_s: float
    modified_s: float

    def compute_age_s(self) -> float:
        """Return the greater of the ages by both clocks. Only `modified_s` reveals a delay before the detection."""
        return max(time.monotonic() - self.first_seen_s, time.time() - self.modified_s)


class DirectoryWatcher:
    """An iterator that yields each new sample file in a directory once, when the file is complete.

    Existing files are never yielded, even if they are later touched or renamed, so a restart grants no access. A
    scanner may reuse one file name: a file counts as new when it is rewritten, but not when it only grows.

    Args:
        directory: The directory to poll.
        stop: Ends the iteration once it is set.
        on_repeat: Called for each file that is skipped as a repeat of an earlier sample.

    Raises:
        InputError: If `directory` is not a directory.
    """

    def __init__(self, directory: PathLike, stop: threading.Event, on_repeat: Callable[[], None]) -> None:
        self.directory, self._stop, self._on_repeat = Path(directory), stop, on_repeat
        if not self.directory.is_dir():
            raise InputError(f"{directory}: expected a directory to watch, a video, a recording, webcam or realsense")
        self._open_files, self._is_directory_missing = OpenFileMonitor(self.directory), False
        self._unsupported_names: set[str] | None = None
        initial_files = self._list_files()
        self._processed_states = set(initial_files)
        # The size and digest of each file when it was processed, by inode.
        self._processed_digests = {
            state.inode: (state.size, _compute_digest(path, state.size)) for state, path in initial_files.items()
        }
        self._known_digests = {digest for _, digest in self._processed_digests.values()}

    def __iter__(self) -> Iterator[WatchedFile]:
        pending_since_s: dict[_FileState, float] = {}
        first_seen_s: dict[int, float] = {}
        while not self._stop.wait(_POLL_INTERVAL_S):
            files, now_s = self._list_files(), time.monotonic()
            open_names = self._open_files.get_open_names()
            pending_since_s = {
                state: pending_since_s.get(state, now_s) for state in files if state not in self._processed_states
            }
            first_seen_s = {state.inode: first_seen_s.get(state.inode, now_s) for state in pending_since_s}
            self._processed_states &= files.keys()
            self._processed_digests = {
                state.inode: self._processed_digests[state.inode]
                for state in files
                if state.inode in self._processed_digests
            }
            for state in sorted(pending_since_s, key=pending_since_s.__getitem__):
                path = files[state]
                debounce_s = _OPEN_FILE_DEBOUNCE_S if path.name in open_names else _DEBOUNCE_S
                is_complete = now_s - pending_since_s[state] >= debounce_s
                if is_complete and not self._stop.is_set() and self._register_file(state, path):
                    yield WatchedFile(path, first_seen_s.pop(state.inode, now_s), state.modified_ns / 1e9)

    def allow_retry(self, path: Path) -> None:
        """Let `path` be yielded again if it grows, since it may have been unusable because it was incomplete."""
        with contextlib.suppress(OSError):
            self._processed_digests.pop(path.stat().st_ino, None)

    def _register_file(self, state: _FileState, path: Path) -> bool:
        """Mark the file as processed, and return whether it is a new sample."""
        self._processed_states.add(state)
        previous_size, previous_digest = self._processed_digests.get(state.inode, (0, b""))
        has_only_grown = 0 < previous_size < state.size and _compute_digest(path, previous_size) == previous_digest
        digest = _compute_digest(path, state.size)
        # No two captures have the same bytes, so a known digest is an old sample that was touched or copied back.
        is_repeat = digest in self._known_digests
        self._processed_digests[state.inode] = state.size, digest
        self._known_digests.add(digest)
        if has_only_grown or is_repeat:
            self._on_repeat()
        return not (has_only_grown or is_repeat)

    def _list_files(self) -> dict[_FileState, Path]:
        try:
            entries = list(os.scandir(self.directory))
        except OSError as error:
            if not self._is_directory_missing:
                log.warning("waiting for %s to come back (%s)", self.directory, error.strerror)
            self._is_directory_missing = True
            return {}
        self._is_directory_missing, files = False, {}
        unsupported_names = set()
        for entry in (entry for entry in entries if not entry.name.startswith(".")):
            if get_file_type(entry.name) not in PALM_SAMPLE_TYPES:
                unsupported_names.add(entry.name)
            else:
                with contextlib.suppress(OSError):
                    status = entry.stat()
                    if entry.is_file() and status.st_size:
                        files[_FileState(status.st_ino, status.st_size, status.st_mtime_ns)] = Path(entry.path)
        self._report_new_names(unsupported_names)
        return files

    def _report_new_names(self, unsupported_names: set[str]) -> None:
        """Warn once about each of `unsupported_names` that has appeared since the start."""
        if self._unsupported_names is not None:
            new_names = sorted(unsupported_names - self._unsupported_names)
            report_skipped_files(
                [self.directory / name for name in new_names if not name.endswith(_TEMPORARY_SUFFIXES)]
            )
        self._unsupported_names = unsupported_names


def _compute_digest(path: Path, size: int) -> bytes:
    """Hash the first `size` bytes of `path`. An unreadable file gets a random digest, which equals no other."""
    try:
        with path.open("rb") as file:
            return hashlib.sha256(file.read(min(size, _MAX_DIGEST_BYTES))).digest()[:16]
    except OSError:
        return os.urandom(16)
