"""The files of a server: its gallery, key and tokens. The first start creates them."""

import secrets
from pathlib import Path

from tfedge.errors import InputError, Reason, add_error_context
from tfedge.io.files import atomic_write
from tfedge.palms.gallery.database import create_file
from tfedge.palms.gallery.encryption import read_key

_TOKEN_BYTES = 32


class DataDirectory:
    """The directory `--data`, which is created with mode 700.

    Attributes:
        gallery_path, key_path, admin_token_path: The files.
        download_path: A backup while it is being downloaded. One that a killed server left is deleted.
    """

    def __init__(self, path: Path, key_path: str | None = None) -> None:
        if path.exists() and not path.is_dir():
            raise InputError(f"{path}: expected a directory, got a file")
        path.mkdir(0o700, parents=True, exist_ok=True)
        self.path, self.gallery_path, self.admin_token_path = path, path / "gallery.db", path / "admin-token"
        self.key_path, self._owns_key = Path(key_path or path / "gallery.key"), key_path is None
        self.download_path = path / ".download.db"
        for leftover_path in path.glob("*.download.db"):
            leftover_path.unlink()

    def needs_gallery(self) -> bool:
        """Return whether the gallery has yet to be created.

        Raises:
            InputError: If its log shows that it existed. An empty replacement would erase every name from that log.
        """
        if self.gallery_path.exists() and self.gallery_path.stat().st_size:
            return False
        if (log_path := Path(f"{self.gallery_path}-log")).exists():
            raise InputError(
                f"{self.gallery_path}: is missing or empty; restore it with `tfpalm restore`, or delete {log_path} "
                "to start with nobody enrolled",
                Reason.GALLERY_UNAVAILABLE,
            )
        return True

    def load_key(self) -> Path:
        """Return the path of the gallery's key. One is created only together with a new gallery."""
        if self._owns_key and not self.key_path.exists():
            if not self.needs_gallery():
                raise InputError(
                    f"{self.key_path}: no such file; put the gallery's key there. If {self.gallery_path} has none, "
                    "make one and run `tfpalm encrypt`"
                )
            _write_secret(self.key_path)
        return self.key_path

    def load_admin_token(self) -> str:
        return _load_token(self.admin_token_path)

    def load_door_token(self, door_name: str, role: str) -> str:
        """Return the token of a door's "display" or "reader"."""
        return _load_token(self.path / f"{door_name}.{role}-token")


def _load_token(path: Path) -> str:
    if not path.exists():
        _write_secret(path)
    # A token needs the same length and file mode as a key.
    with add_error_context(path):
        token = read_key(path)
        if not (token.isascii() and token.decode().isprintable()):
            raise InputError("expected one line of ASCII text; delete the file, and the server creates a new token")
    return token.decode()


def _write_secret(path: Path) -> None:
    with atomic_write(path) as temporary_path:
        create_file(temporary_path)
        temporary_path.write_text(f"{secrets.token_hex(_TOKEN_BYTES)}\n")
