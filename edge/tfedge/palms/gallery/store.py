"""The tables of a gallery, in each file format."""

import hashlib
import sqlite3
import zlib
from collections import Counter
from collections.abc import Iterable
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from tfedge.errors import InputError, Reason, quote_name
from tfedge.palms.gallery.encryption import AuthenticationError, GalleryCipher
from tfedge.palms.gallery.names import decode_name, encode_name
from tfedge.palms.gallery.permissions import Permissions, decode_permissions, encode_permissions

# Format 4 adds the column `permissions`. A gallery is raised to it by its first badge or door restriction, which
# earlier releases would ignore. Until then it has `BASE_FORMAT`, which they can read.
BASE_FORMAT, GALLERY_FORMAT = 3, 4
_APPLICATION_ID = int.from_bytes(b"tfpm", "big")
_CREATE_PALMS_SQL = """CREATE TABLE palms (
    name BLOB NOT NULL, side TEXT NOT NULL, scans INTEGER NOT NULL, cells INTEGER NOT NULL, enrolled TEXT, until TEXT,
    template BLOB NOT NULL, checksum INTEGER NOT NULL, UNIQUE (name, side))"""
_CREATE_MODEL_SQL = "CREATE TABLE model (identity TEXT NOT NULL, modality TEXT, salt BLOB, seal BLOB, file BLOB)"
# Written by every commit, in any format. Files from earlier releases lack it.
_CREATE_MANIFEST_SQL = "CREATE TABLE IF NOT EXISTS manifest (digest TEXT NOT NULL)"
# For each format, the query that returns its palms with the columns of the newest format.
_SELECT_PALMS_SQL = {
    1: "SELECT name, '' AS side, scans, 1, NULL AS enrolled, NULL AS until, template, NULL, NULL FROM people",
    2: "SELECT name, side, scans, cells, NULL AS enrolled, NULL AS until, template, checksum, NULL FROM palms",
    3: "SELECT name, side, scans, cells, enrolled, until, template, checksum, NULL FROM palms",
    4: "SELECT name, side, scans, cells, enrolled, until, template, checksum, permissions FROM palms",
}
_NORM_TOLERANCE = 1e-3
# To satisfy UNIQUE (name, side), a subject's second palm of unknown handedness is stored as "#2", and so on.
_ORDINAL_PREFIX = "#"
# Separates the associated data of permissions from that of templates.
_PERMISSIONS_TAG = b"permissions"
_DEFAULT_PERMISSIONS = Permissions()


class EnrolledPalm(NamedTuple):
    """One palm of a subject.

    Attributes:
        template: An array of shape (grid_size, grid_size, channels).
        handedness: "left", "right", or "" if unknown.
        enrolled_at, expires_at: As `enrolled` and `until` in `SubjectSummary`.
        permissions: The subject's badge and doors, which all their palms have in common.
    """

    name: str
    template: np.ndarray
    sample_count: int = 1
    handedness: str = ""
    enrolled_at: str | None = None
    expires_at: str | None = None
    permissions: Permissions = Permissions()


class SubjectSummary(NamedTuple):
    """A subject's entry in a gallery, without the templates.

    Attributes:
        scans: The number of enrollment samples.
        palms: "left", "right" or "unknown" for each palm.
        enrolled: The enrollment time in ISO 8601, or None in formats 1 and 2.
        until: The last date or time of access, or None if access does not expire.
    """

    name: str
    scans: int
    palms: list[str]
    enrolled: str | None
    until: str | None


class GalleryModel(NamedTuple):
    """The ID, file content and input modality of the model that made the templates. Format 1 has only the ID."""

    model_id: str
    content: bytes | None = None
    modality: str | None = None


class GalleryStore:
    """Access to the tables of an open gallery database. An empty file has `format` 0.

    Args:
        database: The connection.
        secret: If given, the gallery must be encrypted with it, so that a plain gallery cannot be substituted.

    Raises:
        InputError: If the database is not a gallery, has a newer format, or does not match `secret`.
    """

    def __init__(self, database: sqlite3.Connection, secret: bytes | None = None) -> None:
        self._database = database
        query = "SELECT *, (SELECT count(*) FROM sqlite_master) FROM pragma_application_id, pragma_user_version"
        application_id, version, table_count = database.execute(query).fetchone()
        if table_count and (application_id != _APPLICATION_ID or version < 1):
            raise InputError("this database is not a gallery")
        if version > GALLERY_FORMAT:
            raise InputError(f"gallery format {version} is newer than this release reads; upgrade tfhand")
        self.format = version if table_count else 0
        salt = self._read_model_column("CAST(salt AS BLOB)") if self.format > 2 else None
        self.salt: bytes | None = salt
        self._cipher = GalleryCipher(secret, salt) if secret else None
        self._lacks_key = bool(salt and not secret)
        if self._cipher and self.format:
            if not salt:
                raise InputError("is not encrypted; encrypt it first, or omit `key=`")
            try:
                self._cipher.decrypt(self._read_model_column("seal"), _serialize_model(self.read_model()))
            except AuthenticationError:
                raise InputError("the key is not this gallery's, or its model has been altered") from None

    def read_model_id(self) -> str:
        return str(self._read_model_column("identity"))

    def read_modality(self) -> str | None:
        return self._read_model_column("modality") if self.format > 1 else None

    def read_model(self) -> GalleryModel | None:
        self._require_key()
        if self.format < 2:
            return GalleryModel(self.read_model_id()) if self.format else None
        return GalleryModel(self.read_model_id(), self._read_model_column("CAST(file AS BLOB)"), self.read_modality())

    def list_subjects(self) -> list[SubjectSummary]:
        """Return the subjects by name. No template is read, so this works with a damaged one, or without the key."""
        if not self.format:
            return []
        query = f"SELECT name, side, scans, enrolled, until FROM ({_SELECT_PALMS_SQL[self.format]}) ORDER BY name, side"
        subjects = []
        for stored_name, rows in groupby(self._database.execute(query), lambda row: row[0]):
            _, handedness_values, sample_counts, enrolled_at, expires_at = zip(*rows, strict=True)
            palms = [_parse_handedness(handedness) or "unknown" for handedness in handedness_values]
            name = decode_name(stored_name)
            subjects.append(SubjectSummary(name, sum(sample_counts), palms, enrolled_at[0], expires_at[0]))
        return subjects

    def list_names(self) -> list[str]:
        """Return the enrolled names. They come from the index, so no page of a template is read."""
        query = f"SELECT DISTINCT name FROM ({_SELECT_PALMS_SQL[self.format]})"
        return [decode_name(name) for (name,) in self._database.execute(query)]

    def read_palms(self, name: str | None = None) -> list[EnrolledPalm]:
        """Return all palms, or those of `name`. Raise `InputError` if any fails its integrity check."""
        self._require_key()
        if not self.format:
            return []
        condition, parameters = ("", ()) if name is None else (" WHERE name = ? ORDER BY rowid", (encode_name(name),))
        rows = self._database.execute(_SELECT_PALMS_SQL[self.format] + condition, parameters)
        return [self._decode_row(*row) for row in rows]

    def read_permissions(self) -> dict[str, Permissions]:
        """Return the permissions of each subject who has a badge or a door restriction, by name."""
        if self.format < 4:
            return {}
        self._require_key()
        query = "SELECT name, side, scans, cells, enrolled, until, permissions FROM palms WHERE permissions NOT NULL"
        return {decode_name(row[0]): self._decode_permissions(row[:6], row[6]) for row in self._database.execute(query)}

    def check_checksums(self) -> None:
        """Raise `InputError` if a row does not match its checksum. This needs no key."""
        for row in self._database.execute(_SELECT_PALMS_SQL[self.format]) if self.format else ():
            if not self.salt:
                self._decode_row(*row)
            elif row[7] != _compute_checksum(_append_permissions(row[:6], row[8]), row[6]):
                raise _build_damage_error(decode_name(row[0]))

    def compute_digest(self) -> str:
        """Return a SHA-256 of the model and the palms' checksums, which identifies the gallery's contents."""
        digest = hashlib.sha256()
        queries = ["SELECT * FROM model", "SELECT checksum FROM palms ORDER BY name, side"]
        if self.format == 1:
            queries[1] = "SELECT * FROM people ORDER BY name"
        for query in queries if self.format else ():
            for row in self._database.execute(query):
                for value in row:
                    digest.update(value if isinstance(value, bytes) else repr(value).encode())
        return digest.hexdigest()

    def get_digest(self) -> str:
        """Return the digest that the last commit stored, or compute it if none did."""
        query = "SELECT max(digest) FROM manifest"
        stored_digest = self._has_manifest() and self._database.execute(query).fetchone()[0]
        return str(stored_digest or self.compute_digest())

    def store_digest(self, may_grow: bool = True) -> str:
        """Store and return the current digest. Without `may_grow`, a file that has no manifest gets none."""
        digest = self.compute_digest()
        if self.format and (may_grow or self._has_manifest()):
            self._database.execute(_CREATE_MANIFEST_SQL)
            self._database.execute("DELETE FROM manifest")
            self._database.execute("INSERT INTO manifest VALUES (?)", (digest,))
        return digest

    def delete_subject(self, name: str) -> bool:
        query = f"DELETE FROM {'people' if self.format == 1 else 'palms'} WHERE name = ?"
        return bool(self.format and self._database.execute(query, (encode_name(name),)).rowcount)

    def insert_palms(self, palms: Iterable[EnrolledPalm]) -> None:
        self._require_key()
        unknown_counts: Counter[bytes] = Counter()
        for palm in palms:
            grid_size, name, handedness = len(palm.template), encode_name(palm.name), palm.handedness
            if not handedness:
                unknown_counts[name] += 1
                handedness = f"{_ORDINAL_PREFIX}{unknown_counts[name]}" if unknown_counts[name] > 1 else ""
            # The `repr` of this tuple feeds the CRC and AES-GCM, so its type and order are part of the file format.
            metadata = name, handedness, palm.sample_count, grid_size, palm.enrolled_at, palm.expires_at
            blob = palm.template.astype(_get_storage_dtype(grid_size)).tobytes()
            permissions = self._encode_permissions(metadata, palm.permissions)
            associated_data = _append_permissions(metadata, permissions)
            if self._cipher:
                blob = self._cipher.encrypt(blob, repr(associated_data).encode())
            if permissions and self.format < 4:
                self._database.execute("ALTER TABLE palms ADD COLUMN permissions BLOB")
                self._set_format(4)
            row = (*metadata, blob, _compute_checksum(associated_data, blob), permissions)[: 8 + (self.format >= 4)]
            self._database.execute(f"INSERT INTO palms VALUES ({', '.join('?' * len(row))})", row)

    def set_model(self, model: GalleryModel) -> None:
        """Store `model`, and migrate an empty or older file to `BASE_FORMAT`."""
        self._require_key()
        if self.format < BASE_FORMAT:
            self.rewrite_tables(model, self._cipher)
            return
        # The model holds the thresholds, so it needs authentication as much as a template does.
        salt = model_tag = None
        if self._cipher:
            salt, model_tag = self._cipher.salt, self._cipher.encrypt(b"", _serialize_model(model))
        self._database.execute("DELETE FROM model")
        row = model.model_id, model.modality, salt, model_tag, model.content
        self._database.execute("INSERT INTO model VALUES (?, ?, ?, ?, ?)", row)

    def rewrite_tables(self, model: GalleryModel, cipher: GalleryCipher | None) -> None:
        """Rewrite all tables in the current format, encrypted with `cipher` if it is given."""
        palms = self.read_palms()
        for table in ("people", "palms", "model"):
            self._database.execute(f"DROP TABLE IF EXISTS {table}")
        self._database.execute(_CREATE_PALMS_SQL)
        self._database.execute(_CREATE_MODEL_SQL)
        self._database.execute(f"PRAGMA application_id = {_APPLICATION_ID}")
        self._set_format(BASE_FORMAT)
        self._cipher, self.salt = cipher, cipher.salt if cipher else None
        self.set_model(model)
        self.insert_palms(palms)

    def _set_format(self, version: int) -> None:
        self._database.execute(f"PRAGMA user_version = {version}")
        self.format = version

    def _encode_permissions(self, metadata: tuple[Any, ...], permissions: Permissions) -> bytes | None:
        if permissions == _DEFAULT_PERMISSIONS:
            return None
        plaintext = encode_permissions(permissions)
        return (
            self._cipher.encrypt(plaintext, _PERMISSIONS_TAG + repr(metadata).encode()) if self._cipher else plaintext
        )

    def _decode_permissions(self, metadata: tuple[Any, ...], stored: bytes | None) -> Permissions:
        if stored is None:
            return _DEFAULT_PERMISSIONS
        try:
            associated_data = _PERMISSIONS_TAG + repr(metadata).encode()
            return decode_permissions(self._cipher.decrypt(stored, associated_data) if self._cipher else stored)
        except (AuthenticationError, KeyError, TypeError, ValueError):
            raise _build_damage_error(decode_name(metadata[0])) from None

    def _has_manifest(self) -> bool:
        return bool(self._database.execute("SELECT 1 FROM sqlite_master WHERE name = 'manifest'").fetchall())

    def _read_model_column(self, column: str) -> Any:
        return self._database.execute(f"SELECT max({column}) FROM model").fetchone()[0]

    def _require_key(self) -> None:
        if self._lacks_key:
            raise InputError("is encrypted; give its key with `key=`")

    def _decode_row(self, *row: Any) -> EnrolledPalm:
        (
            stored_name,
            handedness,
            sample_count,
            grid_size,
            enrolled_at,
            expires_at,
            blob,
            checksum,
            stored_permissions,
        ) = row
        metadata = _append_permissions(row[: 6 if self.format > 2 else 4], stored_permissions)
        try:
            name = decode_name(stored_name)
            plaintext = self._cipher.decrypt(blob, repr(metadata).encode()) if self._cipher else blob
            template = np.frombuffer(plaintext, _get_storage_dtype(grid_size)).reshape(grid_size, grid_size, -1)
        except AuthenticationError:
            message = f"the entry of {quote_name(name)} has been altered; remove the subject and enrol them again"
            raise InputError(message, Reason.GALLERY_UNAVAILABLE) from None
        except (AttributeError, TypeError, ValueError) as error:
            raise InputError("the gallery is damaged; restore it from a backup", Reason.GALLERY_UNAVAILABLE) from error
        # Format 1 has no checksum, but its templates all have unit norm.
        if not (_has_unit_norm(template) if self.format == 1 else checksum == _compute_checksum(metadata, blob)):
            raise _build_damage_error(name)
        permissions = self._decode_permissions(row[:6], stored_permissions)
        handedness = _parse_handedness(handedness)
        return EnrolledPalm(name, template, sample_count, handedness, enrolled_at, expires_at, permissions)


def has_gallery_header(path: Path) -> bool:
    """Return whether the file has a gallery's application ID, however damaged the rest is."""
    with path.open("rb") as file:
        return int.from_bytes(file.read(72)[68:], "big") == _APPLICATION_ID


def _build_damage_error(name: str) -> InputError:
    message = f"the template of {quote_name(name)} is damaged; remove the subject and enrol them again"
    return InputError(message, Reason.GALLERY_UNAVAILABLE)


def _append_permissions(metadata: tuple[Any, ...], stored_permissions: bytes | None) -> tuple[Any, ...]:
    """Return the tuple that a template is checked with. It includes any permissions, so their deletion is detected."""
    return metadata if stored_permissions is None else (*metadata, stored_permissions)


def _parse_handedness(stored_handedness: str) -> str:
    return str(stored_handedness).partition(_ORDINAL_PREFIX)[0]


def _serialize_model(model: GalleryModel | None) -> bytes:
    return repr((model.model_id, model.modality)).encode() + (model.content or b"") if model else b""


def _get_storage_dtype(grid_size: int) -> str:
    return "<f4" if grid_size == 1 else "<f2"


def _has_unit_norm(template: np.ndarray) -> bool:
    return abs(float(np.vdot(template, template)) - 1) < _NORM_TOLERANCE


def _compute_checksum(metadata: tuple[Any, ...], template: bytes) -> int:
    return zlib.crc32(template, zlib.crc32(repr(metadata).encode()))
