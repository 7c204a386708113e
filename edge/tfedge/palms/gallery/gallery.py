"""The gallery: the templates of enrolled subjects, in one SQLite file."""

import logging
import os
import sqlite3
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import date
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tfedge.errors import InputError, Reason, quote_name
from tfedge.io.files import PathLike, get_file_state
from tfedge.palms.gallery.audit_log import AuditLog
from tfedge.palms.gallery.backup import (
    check_distinct_paths,
    check_encryption_is_kept,
    overwrite_gallery,
    write_snapshot,
)
from tfedge.palms.gallery.database import (
    GalleryUnavailableError,
    NoSpaceError,
    check_integrity,
    connect_gallery,
    create_file,
)
from tfedge.palms.gallery.encryption import GalleryCipher, Key, read_key
from tfedge.palms.gallery.expiry import AccessDenial, check_expiry, format_timestamp, parse_expiry
from tfedge.palms.gallery.names import normalize_name
from tfedge.palms.gallery.permissions import Permissions, PermissionUpdate, apply_update
from tfedge.palms.gallery.store import BASE_FORMAT, EnrolledPalm, GalleryModel, GalleryStore, SubjectSummary
from tfedge.palms.matching.index import GalleryIndex
from tfedge.palms.modalities import MODALITIES

# Takes the enrolled palms, and returns the new palms that may be added.
EnrollmentValidator = Callable[[list[EnrolledPalm]], Sequence[EnrolledPalm]]
# The resolution of file timestamps: a few milliseconds on most file systems, and up to two seconds on the others.
_FINE_RESOLUTION_NS, _COARSE_RESOLUTION_NS = 20_000_000, 2_000_000_000
log = logging.getLogger(__name__)


class RemovalResult(NamedTuple):
    """What a removal did besides revoking access. After a False, free disk space and repeat the removal.

    Attributes:
        log_redacted: The name is in no event of the log.
        compacted: The gallery and its log were rewritten, so no fragment remains in unused parts of their pages.
    """

    log_redacted: bool
    compacted: bool


class RestoreResult(NamedTuple):
    """The names that a restore added to the gallery and removed from it. An unreadable gallery counts as empty."""

    added: list[str]
    removed: list[str]


@dataclass(frozen=True, eq=False)
class GallerySnapshot:
    """All enrolled palms, and their input modality if the gallery stores it."""

    palms: list[EnrolledPalm]
    modality: str | None = None

    @cached_property
    def names(self) -> set[str]:
        return {palm.name for palm in self.palms}

    @cached_property
    def permissions(self) -> dict[str, Permissions]:
        """The permissions of each subject, by name."""
        return {palm.name: palm.permissions for palm in self.palms}

    @cached_property
    def badge_holders(self) -> dict[str, str]:
        """The name of each badge's subject, by badge number."""
        return {palm.permissions.badge: palm.name for palm in self.palms if palm.permissions.badge}

    @cached_property
    def subjects(self) -> dict[str, SubjectSummary]:
        """The summary of each subject, by name. Unlike `Gallery.listing`, it is authenticated."""
        palms_by_name: dict[str, list[EnrolledPalm]] = {}
        for palm in self.palms:
            palms_by_name.setdefault(palm.name, []).append(palm)
        return {
            name: SubjectSummary(
                name,
                sum(palm.sample_count for palm in palms),
                sorted(palm.handedness or "unknown" for palm in palms),
                palms[0].enrolled_at,
                palms[0].expires_at,
            )
            for name, palms in palms_by_name.items()
        }

    @cached_property
    def index(self) -> GalleryIndex:
        """The search index of `palms`, which must not be empty. All recognizers of one `Gallery` share it."""
        return GalleryIndex([palm.template for palm in self.palms])

    def check_modality(self, modality: str | None) -> None:
        if self.palms and self.modality not in (None, modality):
            raise InputError(
                f"the gallery holds {MODALITIES.get(str(self.modality))}, not {MODALITIES.get(str(modality))}"
            )


class Gallery:
    """A store of one template for each palm, and of the model that made them. It holds no biometric samples.

    The first enrollment creates the file, with mode 600. No connection stays open, since SQLite would keep cached pages
    of a file that has been overwritten.

    Args:
        path: The gallery's file.
        model_id: Identifies the weights and preprocessing that make the templates. Listing and removal need none.
        key: Encrypts and authenticates the templates: the path of a key file, or its bytes. Listing and removal need
            none.
        validate: Check an existing file now. Pass False to `restore` a gallery that is too damaged to open.

    Raises:
        InputError: If `key` is invalid, or the file is not a gallery or does not match `model_id` or `key`.
    """

    def __init__(
        self, path: PathLike, model_id: str | None = None, *, key: Key | None = None, validate: bool = True
    ) -> None:
        self.path, self._model_id = Path(path), model_id
        self.log = AuditLog(self.path)
        self._secret = None if key is None else read_key(key)
        self._lock = threading.RLock()
        self._snapshot = GallerySnapshot([])
        self._snapshot_file_state: tuple[int, ...] | None = None
        self._has_existed = False
        if validate and self.path.exists():
            with self._open_transaction():
                pass

    def add(
        self,
        palms: Sequence[EnrolledPalm],
        model: GalleryModel,
        replace: bool = False,
        validate: EnrollmentValidator | None = None,
        until: date | str | None = None,
        keep_existing: bool = False,
        permissions: PermissionUpdate | None = None,
    ) -> Sequence[EnrolledPalm]:
        """Enroll palms in one transaction. After any error, nothing has changed.

        Args:
            palms: The new templates.
            model: The model that made them.
            replace: Replace all the palms of each name or, with `keep_existing`, only the palm of the same handedness.
            validate: Called with the enrolled palms under the write lock. It returns the palms to enroll.
            until: The expiry of each name, or "never". By default, an enrolled subject's expiry is unchanged.
            keep_existing: Add to an enrolled subject's palms, and keep their enrollment date. A palm of unknown
                handedness replaces none.
            permissions: The `badge` and `doors` of each name. By default, an enrolled subject's are unchanged.

        Returns:
            The palms that were enrolled.

        Raises:
            InputError: If a name is enrolled and neither `replace` nor `keep_existing` is set, or if `keep_existing`
                alone is set and the subject already has that handedness or that template.
        """
        names = dict.fromkeys(normalize_name(palm.name) for palm in palms)
        requested_expiry = None if until is None else parse_expiry(until)
        with self._open_write_transaction(create=True) as store:
            subjects = {subject.name: subject for subject in store.list_subjects()}
            if not (replace or keep_existing) and (existing_names := names.keys() & subjects.keys()):
                raise build_already_enrolled_error(min(existing_names))
            self._prepare_enrollment(store, model)
            enrolled_palms = store.read_palms() if validate or keep_existing else []
            if validate:
                palms = validate(enrolled_palms)
            retained = _select_retained_palms(enrolled_palms, palms, replace) if keep_existing else []
            expiries = {
                name: subjects[name].until if until is None and name in subjects else requested_expiry
                for name in (normalize_name(palm.name) for palm in palms)
            }
            now = format_timestamp()
            kept_times = {name: subject.enrolled for name, subject in subjects.items()} if keep_existing else {}
            all_permissions = store.read_permissions()
            for name in expiries:
                if permissions:
                    all_permissions[name] = apply_update(name, permissions, all_permissions)
                store.delete_subject(name)
            dated_palms = []
            for palm in (*retained, *palms):
                name = normalize_name(palm.name)
                dated_palm = palm._replace(enrolled_at=kept_times.get(name, now), expires_at=expiries[name])
                dated_palms.append(dated_palm._replace(permissions=all_permissions.get(name, Permissions())))
            store.insert_palms(dated_palms)
        entries = [(name, {"until": expires_at}) for name, expires_at in expiries.items()]
        self.log.record_events("enrolled", entries, is_change=True)
        return palms

    def set_until(self, name: str, until: date | str) -> None:
        """Change the expiry of a subject's access.

        Args:
            name: The subject's name.
            until: The last date or time of access, or "never".

        Raises:
            InputError: If `name` is not enrolled, or `until` cannot be parsed.
        """
        self.update_subject(name, until=until)

    def update_subject(
        self, name: str, *, until: date | str | None = None, permissions: PermissionUpdate | None = None
    ) -> None:
        """Change a subject's expiry, badge number or permitted doors, in one transaction.

        Args:
            name: The subject's name.
            until: The last date or time of access, or "never". By default, it is unchanged.
            permissions: The new `badge`, `doors`, or both. A value of None means no badge, or every door.

        Raises:
            InputError: If `name` is not enrolled, a value is invalid, or another subject has the badge.
        """
        expires_at, name = None if until is None else parse_expiry(until), normalize_name(name)
        with self._open_write_transaction() as store:
            model = store.read_model()
            palms = store.read_palms(name)
            if not (model and palms):
                raise InputError(f"{quote_name(name)} is not enrolled", Reason.NOT_ENROLLED)
            expires_at = palms[0].expires_at if until is None else expires_at
            updated = apply_update(name, permissions or {}, store.read_permissions())
            store.set_model(model)
            store.delete_subject(name)
            store.insert_palms(palm._replace(expires_at=expires_at, permissions=updated) for palm in palms)
        # The log is not encrypted, so it names the changed fields without their values.
        changed_fields = [
            key for key, value in updated._asdict().items() if value != getattr(palms[0].permissions, key)
        ]
        details = {"until": expires_at, **({"fields": changed_fields} if changed_fields else {})}
        self.log.record_events("changed", [(name, details)], is_change=True)

    def encrypt(self, key: Key) -> None:
        """Encrypt a plain gallery, or change the key of an encrypted one. The previous contents are erased.

        Args:
            key: The new key: the path of a key file, or its bytes.

        Raises:
            InputError: If `key` is invalid, the gallery is empty, or this object lacks its current key.
        """
        secret = read_key(key)
        with self._open_write_transaction() as store:
            if not (model := store.read_model()):
                raise InputError("is empty; give the key to its first enrolment")
            store.rewrite_tables(model, GalleryCipher(secret))
        self._secret = secret
        self.log.record_events("encrypted", [(None, {})], is_change=True)
        try:
            self._compact()
        except InputError as error:
            log.warning("encrypted, but not compacted: %s; encrypt it again to erase old fragments", error)

    def embed_model(self, model: GalleryModel) -> None:
        """Replace the stored model with `model`, which has the same `model_id` but may have other thresholds."""
        with self._open_write_transaction(create=True) as store:
            self._prepare_enrollment(store, model)
            store.set_model(model)

    def model(self) -> GalleryModel | None:
        """Return the stored model, or None if the gallery is missing or empty."""
        if not self.path.exists():
            return None
        with self._open_transaction() as store:
            return store.read_model()

    def remove(self, name: str) -> RemovalResult:
        """Revoke a subject's access, and erase them from the gallery and its log. This works on a full disk.

        Returns:
            How much was erased. Anything that was not is also reported as a warning.

        Raises:
            InputError: If the subject was not removed. An unknown name is still redacted from the log, so that an
                incomplete removal can be repeated.
        """
        try:
            digests = self._delete_subject(name)
        except GalleryUnavailableError as error:
            raise GalleryUnavailableError(f"{error}; {quote_name(name)} was not removed") from error
        log_redacted = compacted = False
        try:
            compacted, log_redacted = self.log.redact_name(name), True
        except InputError as error:
            log.warning("%s has no access, but the name is still in the log: %s", quote_name(name), error)
        if digests:
            if log_redacted:
                self._confirm_change(*digests)
            self.log.record_events("removed", [(None, {})], is_change=True)
        try:
            self._compact()
        except InputError:
            compacted = False
        if not compacted:
            log.warning("%s: not fully erased; free some disk space, then repeat the removal", self.path)
        if not digests:
            raise InputError(f"{self.path}: {quote_name(name)} is not enrolled", Reason.NOT_ENROLLED)
        return RemovalResult(log_redacted, compacted)

    def backup(self, path: PathLike, *, replace: bool = False) -> None:
        """Write a verified copy of the gallery, without its log. Other processes may use the gallery meanwhile.

        Args:
            path: The backup file, in an existing directory. It is encrypted if the gallery is.
            replace: Overwrite an existing file.

        Raises:
            InputError: If the gallery is missing or damaged, or `path` cannot be written. `path` is then unchanged.
        """
        backup_path = Path(path)
        check_distinct_paths(backup_path, self.path)
        if backup_path.exists() and not replace:
            raise InputError(f"{backup_path}: already exists; choose another name, or pass `replace=True`")
        with self._connect() as database:
            self._check_source(database)
            write_snapshot(database, backup_path)

    def restore(self, path: PathLike, *, replace: bool = False) -> RestoreResult:
        """Replace the gallery with a backup, log that, and redact the names that the backup lacks.

        Args:
            path: A file from `backup`, or any copy of a gallery. It must match this object's `key` and `model_id`.
            replace: Overwrite the gallery's file even if it is not recognizable as a gallery.

        Returns:
            The names that were added and removed. A subject who was removed after the backup has access again.

        Raises:
            InputError: If the backup is missing or damaged, is plain where the gallery is encrypted, or cannot be
                copied. The gallery is then unchanged.
        """
        backup_path = Path(path)
        check_distinct_paths(backup_path, self.path)
        if not backup_path.is_file():
            raise InputError(f"{backup_path}: no such backup file")
        old_names = set()
        with self._lock:
            with suppress(InputError), self._connect() as database:
                old_names = {subject.name for subject in GalleryStore(database).list_subjects()}
            with connect_gallery(backup_path) as source:
                store = self._check_source(source)
                check_encryption_is_kept(store, self.path, self.log.is_gallery_encrypted())
                self.log.expect_digest(store.get_digest())
                overwrite_gallery(source, self.path, replace)
            # This read also reconciles the log, which redacts the names.
            new_names = set(self.people())
        self.log.record_events("replaced", [(None, {})], is_change=True)
        return RestoreResult(sorted(new_names - old_names), sorted(old_names - new_names))

    def check_access(self, palm: EnrolledPalm) -> AccessDenial | None:
        """Return the reason to reject the subject of `palm` now, or None. Setting the clock back undoes no expiry."""
        return check_expiry(palm.enrolled_at, palm.expires_at, self.log.get_min_time_s()) if palm.expires_at else None

    def listing(self) -> list[SubjectSummary]:
        """Return a summary of each subject, sorted by name.

        Raises:
            InputError: If the file is missing or unreadable.
        """
        with self._open_transaction() as store:
            if self._has_existed:
                _check_not_empty(store)
            return store.list_subjects()

    def read_permissions(self) -> dict[str, Permissions]:
        """Return the `badge` and `doors` of each subject who has either, by name.

        Raises:
            InputError: If the file is unreadable, or if they are encrypted and this object lacks the key.
        """
        with self._open_transaction() as store:
            return store.read_permissions()

    def people(self) -> dict[str, int]:
        """Return the number of enrollment samples of each subject, by name."""
        return {subject.name: subject.scans for subject in self.listing()}

    def contents(self, missing_ok: bool = False) -> GallerySnapshot:
        """Return a snapshot of all palms. The same object is returned, without a read, until the file changes.

        Args:
            missing_ok: Return no palms if the gallery has not been created yet. Once this object has opened the
                gallery, a missing or empty file is an error regardless.

        Raises:
            InputError: If the file is missing, empty or damaged.
        """
        with self._lock:
            may_be_missing = missing_ok and not self._has_existed
            if may_be_missing and not self.path.exists():
                return GallerySnapshot([])
            status = self._stat_file()
            state = get_file_state(status)
            if state != self._snapshot_file_state:
                # A second change within the timestamp resolution would leave the same state, so a recent
                # snapshot is not cached.
                resolution_ns = _FINE_RESOLUTION_NS if status.st_ctime_ns % 10**7 else _COARSE_RESOLUTION_NS
                is_stable = abs(time.time_ns() - status.st_ctime_ns) > resolution_ns
                self._snapshot_file_state = None
                with self._open_transaction() as store:
                    if not may_be_missing:
                        _check_not_empty(store)
                    self._snapshot = GallerySnapshot(store.read_palms(), store.read_modality())
                self._snapshot_file_state = state if is_stable and store.format else None
            return self._snapshot

    def _prepare_enrollment(self, store: GalleryStore, model: GalleryModel) -> None:
        if not store.format:
            self.path.chmod(0o600)
        if store.format < 2:
            store.set_model(model)
        elif store.read_modality() != model.modality or store.format < BASE_FORMAT:
            GallerySnapshot(store.read_palms(), store.read_modality()).check_modality(model.modality)
            # A gallery without subjects may change its modality. Its stored model keeps its thresholds.
            stored = store.read_model()
            store.set_model(stored._replace(modality=model.modality) if stored and stored.content else model)

    def _compact(self) -> None:
        with self._connect() as database:
            database.execute("VACUUM")

    def _delete_subject(self, name: str) -> tuple[str, str] | None:
        """Return the gallery's digests before and after the deletion, or None if `name` is not enrolled."""

        def run_deletion(in_place: bool) -> tuple[str, str] | None:
            with self._open_transaction(write=True, in_place=in_place) as store:
                previous_digest = store.get_digest()
                if not store.delete_subject(name):
                    return None
                self.log.expect_digest(digest := store.store_digest(may_grow=not in_place))
                return previous_digest, digest

        try:
            return run_deletion(in_place=False)
        except NoSpaceError:
            return run_deletion(in_place=True)

    def _stat_file(self) -> os.stat_result:
        try:
            return self.path.stat()
        except (FileNotFoundError, NotADirectoryError):
            cause = "it has been moved or deleted" if self._has_existed else "enrol someone first"
            raise GalleryUnavailableError(f"{self.path}: no such gallery; {cause}") from None

    @contextmanager
    def _connect(self) -> Iterator[sqlite3.Connection]:
        self._stat_file()
        with self._lock, connect_gallery(self.path) as database:
            yield database

    @contextmanager
    def _open_transaction(self, write: bool = False, in_place: bool = False) -> Iterator[GalleryStore]:
        """Yield the store in one transaction, after checking its model ID and key.

        With `in_place`, the journal is in memory: a deletion then needs no disk space, but is not crash-safe.
        """
        with self._connect() as database, database:
            if in_place:
                database.execute("PRAGMA journal_mode = MEMORY")
            database.execute("BEGIN IMMEDIATE" if write else "BEGIN")
            store = self._open_store(database)
            self._has_existed |= bool(store.format)
            self._reconcile_log(store)
            yield store

    @contextmanager
    def _open_write_transaction(self, create: bool = False) -> Iterator[GalleryStore]:
        """Yield the store in a write transaction, and keep the digests in the gallery and the log up to date."""
        if create:
            create_file(self.path)
        with self._open_transaction(write=True) as store:
            previous_digest, was_empty = store.get_digest(), not store.format
            yield store
            digest = store.store_digest()
            # A new gallery beside an old log is a replacement.
            if not was_empty:
                self.log.expect_digest(digest)
        self._has_existed = True
        self._confirm_change(previous_digest, digest)

    def _confirm_change(self, previous_digest: str, digest: str) -> None:
        # The change is committed, so a failure here is not the caller's. The next read reconciles the log.
        with suppress(InputError), self._connect() as database, database:
            database.execute("BEGIN")
            store = GalleryStore(database)
            self._reconcile_log(store, previous_digest if store.get_digest() == digest else None)

    def _reconcile_log(self, store: GalleryStore, previous_digest: str | None = None) -> None:
        if store.format:
            digest = store.get_digest()
            self.log.reconcile(digest, store.list_names, previous_digest)
            self.log.record_encryption(bool(store.salt))

    def _open_store(self, database: sqlite3.Connection) -> GalleryStore:
        store = GalleryStore(database, self._secret)
        if store.format and self._model_id not in (None, stored_id := store.read_model_id()):
            raise InputError(
                f"was enrolled with another model ({stored_id[:12]}, not {str(self._model_id)[:12]}), "
                "whose templates cannot be compared with this one's; use that model, or enrol into a new gallery"
            )
        return store

    def _check_source(self, database: sqlite3.Connection) -> GalleryStore:
        """Return the store of a gallery that is about to be copied, after checking that it is intact."""
        _check_not_empty(store := self._open_store(database))
        check_integrity(database)
        return store


def _check_not_empty(store: GalleryStore) -> None:
    if not store.format:
        raise GalleryUnavailableError("the file is empty; restore it from a backup, or enrol someone")


def _select_retained_palms(
    enrolled_palms: Sequence[EnrolledPalm], new_palms: Sequence[EnrolledPalm], replace: bool
) -> list[EnrolledPalm]:
    """Return the enrolled palms of the subjects of `new_palms`, without those that a new palm replaces."""
    additions: dict[str, list[EnrolledPalm]] = {}
    for palm in new_palms:
        additions.setdefault(normalize_name(palm.name), []).append(palm)
    retained = []
    for palm in enrolled_palms:
        if palm.name not in additions:
            continue
        if not any(_is_duplicate(palm, new) for new in additions[palm.name]):
            retained.append(palm)
        elif not replace:
            description = f"a {palm.handedness} palm" if palm.handedness else "this palm"
            message = f"{quote_name(palm.name)} already has {description} enrolled; replace it with `replace=True`"
            raise InputError(message, Reason.ALREADY_ENROLLED)
    return retained


def _is_duplicate(stored: EnrolledPalm, new: EnrolledPalm) -> bool:
    """Return whether two palms of one subject have the same known handedness, or the same template."""
    if stored.handedness and stored.handedness == new.handedness:
        return True
    return np.array_equal(stored.template, new.template.astype(stored.template.dtype))


def build_already_enrolled_error(name: str) -> InputError:
    return InputError(
        f"{quote_name(name)} is already enrolled; add a palm with `add=True`, or replace them with `replace=True`",
        Reason.ALREADY_ENROLLED,
    )
