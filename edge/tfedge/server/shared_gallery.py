"""The gallery that all doors and routes share."""

import logging
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from tfedge.errors import InputError, Reason, quote_name
from tfedge.palms.gallery.gallery import Gallery, GallerySnapshot, RemovalResult
from tfedge.palms.gallery.store import EnrolledPalm, GalleryModel

# `Gallery.contents` does not cache a snapshot of a file that changed in the last 20 ms.
_TIMESTAMP_SETTLING_S = 0.025
_CHECK_TIMEOUT_S = 10.0
log = logging.getLogger(__name__)


class SharedGallery(Gallery):
    """A gallery with a double-buffered snapshot, and a health check.

    With 10,000 subjects, a write and the new search index take seconds. Readers keep the previous snapshot meanwhile,
    and the write returns only once they have the new one.
    """

    def __init__(self, *arguments: Any, **options: Any) -> None:
        self._write_lock = threading.Lock()
        self._retained_snapshot: GallerySnapshot | None = None
        self._indexed_snapshot: GallerySnapshot | None = None
        self._error: str | None = None
        self._check_start_s: float | None = None
        super().__init__(*arguments, **options)

    def contents(self, missing_ok: bool = False) -> GallerySnapshot:
        return self._retained_snapshot or super().contents(missing_ok)

    def add(
        self,
        palms: Sequence[EnrolledPalm],
        model: GalleryModel,
        replace: bool = False,
        validate: Any = None,
        until: Any = None,
        keep_existing: bool = False,
        permissions: Any = None,
    ) -> Sequence[EnrolledPalm]:
        with self._retain_snapshot():
            # Otherwise a subject who was removed during the capture would return, with no expiry and every door.
            if keep_existing and (missing_names := {palm.name for palm in palms} - self.contents().names):
                raise InputError(f"{quote_name(min(missing_names))} is not enrolled", Reason.NOT_ENROLLED)
            return super().add(palms, model, replace, validate, until, keep_existing, permissions)

    def update_subject(self, name: str, **changes: Any) -> None:
        with self._retain_snapshot():
            super().update_subject(name, **changes)

    def remove(self, name: str) -> RemovalResult:
        with self._retain_snapshot():
            result = super().remove(name)
        try:
            # A door may have logged a decision from the retained snapshot after the first redaction.
            is_compacted = self.log.redact_name(name)
        except InputError:
            return RemovalResult(log_redacted=False, compacted=False)
        return result._replace(compacted=result.compacted and is_compacted)

    def backup(self, path: Any, *, replace: bool = False) -> None:
        with self._retain_snapshot():
            super().backup(path, replace=replace)

    def check_health(self) -> None:
        """Load and index any change by another process, and record whether the gallery is usable."""
        self._check_start_s = time.monotonic()
        with self._write_lock:
            self._try_load_snapshot()
        self._check_start_s = None

    def get_error(self) -> str | None:
        """Return why the last `check_health` failed or has not returned, or None if the gallery is usable."""
        start_s = self._check_start_s
        if start_s is not None and time.monotonic() - start_s > _CHECK_TIMEOUT_S:
            return f"{self.path}: has been locked or unreadable for over {_CHECK_TIMEOUT_S:g} s"
        return self._error

    @contextmanager
    def _retain_snapshot(self) -> Iterator[None]:
        with self._write_lock:
            self._retained_snapshot = self._try_load_snapshot()
            try:
                yield
            finally:
                try:
                    time.sleep(_TIMESTAMP_SETTLING_S)
                    self._try_load_snapshot()
                finally:
                    self._retained_snapshot = None

    def _try_load_snapshot(self) -> GallerySnapshot | None:
        try:
            snapshot = super().contents()
        except (InputError, OSError) as error:
            if str(error) != self._error:
                log.warning("%s", error)
            self._error = str(error)
            return None
        if snapshot.palms and snapshot is not self._indexed_snapshot:
            # The first search computes the descriptors, and the second quantizes them.
            for _ in range(2):
                snapshot.index.find_candidates(snapshot.palms[0].template.astype("float32"))
        self._indexed_snapshot, self._error = snapshot, None
        return snapshot
