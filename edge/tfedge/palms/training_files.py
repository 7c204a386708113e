"""Digests that identify a model's training files without disclosing their subjects."""

import hashlib
import secrets
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

_DIGEST_LENGTH = 12
_MAX_FILE_BYTES = 2**28


@dataclass(frozen=True)
class TrainingFileDigests:
    """Digests of the training files, with a salt that is unique to the model.

    Names are excluded, since they would permit a dictionary attack. Only a holder of the exact file can find it here.
    The exception is format 1, where the digests of names cannot be distinguished from those of files.
    """

    salt: str = ""
    digests: Sequence[str] = ()

    @classmethod
    def from_plain_digests(cls, digests: Iterable[str]) -> "TrainingFileDigests":
        """Hash the unsalted `digests` with a new random salt."""
        salt = secrets.token_hex(16)
        return cls(salt, sorted(_compute_digest((salt + digest).encode()) for digest in digests))

    def find_trained_palms(self, palm_digests: Iterable[Sequence[str]]) -> list[bool]:
        """Return whether the model was trained on each palm, given its result from `compute_palm_digests`."""
        trained_digests = set(self.digests)
        return [
            any(_compute_digest((self.salt + digest).encode()) in trained_digests for digest in digests)
            for digests in palm_digests
        ]


def compute_palm_digests(name: str, files: Iterable[Path]) -> list[str]:
    """Return the unsalted digest of a palm's `name`, followed by those of its readable `files`."""
    readable = (path for path in files if path.is_file() and 0 < path.stat().st_size < _MAX_FILE_BYTES)
    return [
        _compute_digest(name.encode("utf-8", "surrogatepass")),
        *(_compute_digest(path.read_bytes()) for path in readable),
    ]


def _compute_digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:_DIGEST_LENGTH]
