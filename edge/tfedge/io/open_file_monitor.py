"""Detection of files that are still open for writing."""

import sys
from contextlib import suppress
from pathlib import Path


class OpenFileMonitor:
    """Tracks writes to the files in `directory` through inotify. It reports none off Linux or on network shares."""

    def __init__(self, directory: Path) -> None:
        self._directory, self._open_names, self._inotify = directory, set[str](), None
        if sys.platform == "linux":
            from inotify_simple import INotify

            # The number of inotify instances per user is limited.
            with suppress(OSError):
                self._inotify = INotify()
        self.get_open_names()

    def get_open_names(self) -> set[str]:
        """Return the names of the files that were modified and not yet closed."""
        if self._inotify is not None:
            from inotify_simple import flags

            # The watch is added on every call, since the directory may have been recreated.
            with suppress(OSError):
                completion_flags = flags.CLOSE_WRITE | flags.DELETE | flags.MOVED_FROM | flags.MOVED_TO
                self._inotify.add_watch(self._directory, flags.MODIFY | completion_flags)
            for event in self._inotify.read(timeout=0):
                (self._open_names.add if event.mask & flags.MODIFY else self._open_names.discard)(event.name)
        return self._open_names
