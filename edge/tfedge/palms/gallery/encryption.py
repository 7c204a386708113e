"""Authenticated encryption of a gallery's contents."""

import os
import shlex
import stat
import sys
from pathlib import Path

from tfedge.errors import InputError
from tfedge.io.files import PathLike, validate_file

# The path of a key's file, or its bytes.
Key = PathLike | bytes
_MIN_KEY_BYTES, _MAX_KEY_BYTES = 32, 2**16
_SALT_BYTES, _NONCE_BYTES = 16, 12


class AuthenticationError(Exception):
    """The key is wrong, or the ciphertext or its associated data has been altered."""


def read_key(key: Key) -> bytes:
    """Return the secret of `key`, stripped of white space so that a text key survives an editor's newline.

    Raises:
        InputError: If the key is too short or too long, or if other users have access to its file.
    """
    name, secret, status = "the key", key, None
    if not isinstance(secret, bytes):
        with validate_file(secret).open("rb") as file:
            status = os.fstat(file.fileno())
            name, secret = str(Path(secret)), file.read(_MAX_KEY_BYTES + 1)
    if not _MIN_KEY_BYTES <= len(secret) <= _MAX_KEY_BYTES or len(set(secret)) < 8:
        raise InputError(
            f"{name}: expected {_MIN_KEY_BYTES} to {_MAX_KEY_BYTES:,} random bytes, and not a password; "
            "make a key with `(umask 077; head -c 32 /dev/urandom > FILE)`"
        )
    if status and _is_accessible_to_others(status):
        raise InputError(
            f"{name}: other users have access to this key file (mode {stat.S_IMODE(status.st_mode):03o}); "
            f"run `chmod 600 {shlex.quote(name)}`, or make root its owner and use mode 640 for a service's group"
        )
    return secret.strip()


def _is_accessible_to_others(status: os.stat_result) -> bool:
    """Return whether the file mode is too permissive. It is never so on Windows, which has no such modes.

    Root may grant a group read access, as for a service or a systemd credential.
    """
    if sys.platform == "win32":
        return False
    if status.st_mode & (stat.S_IROTH | stat.S_IWOTH | stat.S_IWGRP):
        return True
    return bool(status.st_mode & stat.S_IRGRP) and status.st_uid != 0


class GalleryCipher:
    """AES-256-GCM, with a key that HKDF derives from `secret` and a gallery's `salt`, which is random by default."""

    def __init__(self, secret: bytes, salt: bytes | None = None) -> None:
        # Importing these takes time that a gallery without a key need not spend.
        from cryptography.hazmat.primitives.ciphers.aead import AESGCM
        from cryptography.hazmat.primitives.hashes import SHA256
        from cryptography.hazmat.primitives.kdf.hkdf import HKDF

        self.salt = salt or os.urandom(_SALT_BYTES)
        self._cipher = AESGCM(HKDF(SHA256(), 32, self.salt, b"tfpalm gallery").derive(secret))

    def encrypt(self, plaintext: bytes, associated_data: bytes) -> bytes:
        """Return a random nonce followed by the ciphertext. `associated_data` is authenticated, but not encrypted."""
        nonce = os.urandom(_NONCE_BYTES)
        return nonce + self._cipher.encrypt(nonce, plaintext, associated_data)

    def decrypt(self, ciphertext: bytes, associated_data: bytes) -> bytes:
        """Return the plaintext of a result of `encrypt`, or raise `AuthenticationError`."""
        from cryptography.exceptions import InvalidTag

        try:
            return self._cipher.decrypt(ciphertext[:_NONCE_BYTES], ciphertext[_NONCE_BYTES:], associated_data)
        except (InvalidTag, TypeError, ValueError) as error:
            raise AuthenticationError from error
