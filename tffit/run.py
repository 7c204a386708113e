"""The directory of one training run."""

import json
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, TypeVar

import numpy as np

from tfedge.errors import InputError, add_error_context
from tfedge.io.files import PathLike, atomic_write, check_directory_name
from tffit.backend import is_writer
from tffit.run_schema import RunConfig, encode_run_config, parse_run_file

ConfigT = TypeVar("ConfigT", bound=RunConfig)
NETWORK_FILE = "network.keras"
_PROGRESS_FILE = "progress.json"
# The files that each kind of run writes beside run.json.
_FILES_BY_KIND = {
    "hand": ("model.keras", "examples.npz"),
    "detector": ("model.keras",),
    "locator": ("model.keras",),
    "palm": (NETWORK_FILE, "model.keras", "examples.npz"),
}


@dataclass(frozen=True)
class Run:
    """A run directory. `run.json` has the settings, `model.keras` the last checkpoint, and `logs/tfhand` the events."""

    directory: Path
    settings: dict[str, Any]
    # True on a non-writing worker after `force`, since the writer may still be clearing the directory.
    is_fresh: bool = False

    @classmethod
    def start(cls, directory: PathLike, config: RunConfig | dict[str, Any], force: bool = False) -> "Run":
        """Create a run, or return the one in `directory` if it has the same `config`, apart from its `notes`.

        Args:
            config: A dataclass with a schema or, for a run that is only ever resumed, a dict of stored keys.
            force: Whether to restart. This removes the files that an existing run wrote, and no others.

        Raises:
            InputError: If `directory` holds a different run, or other files, and `force` is false.
        """
        check_directory_name(Path(directory))
        run = cls(Path(directory), encode_run_config(config))
        if not is_writer():
            return cls(Path(directory), run.settings, is_fresh=force)
        existing_run = cls.open(directory) if (run.directory / "run.json").exists() else None
        if existing_run and not force:
            stored = existing_run.settings
            if not isinstance(config, dict) and stored["kind"] == config.KIND:
                # The round trip adds the defaults of keys that the stored run predates.
                stored = encode_run_config(existing_run.decode_config(type(config)))
            if differing_keys := _find_differing_keys(stored | {"notes": None}, run.settings | {"notes": None}):
                raise InputError(
                    f"{directory}: holds a run that differs in {', '.join(differing_keys)}; "
                    "choose another directory, or replace it with `force=True`"
                )
            return existing_run
        if not force and (run.directory.is_file() or any(run.directory.glob("[!.]*"))):
            raise InputError(
                f"{directory}: exists and is not a run; choose another directory, or use it with `force=True`"
            )
        for path in set(run._list_files()) - set(existing_run._list_files() if existing_run else ()):
            if path.exists():
                raise InputError(
                    f"{path}: was not written by a run, so it is not overwritten; choose another directory"
                )
        if existing_run:
            existing_run._remove_files()
        with atomic_write(run.directory / "run.json") as temporary_path:
            temporary_path.write_text(json.dumps(run.settings, indent=1))
        return run

    @classmethod
    def open(cls, directory: PathLike, kind: str | None = None) -> "Run":
        path = Path(directory) / "run.json"
        try:
            content = path.read_bytes()
        except (FileNotFoundError, NotADirectoryError):
            raise InputError(f"{directory}: not a training run, as it has no run.json") from None
        with add_error_context(path):
            settings = parse_run_file(content, _FILES_BY_KIND)
        if kind and settings["kind"] != kind:
            raise InputError(f"{directory}: expected a {kind} run, got a {settings['kind']} run")
        return cls(Path(directory), settings)

    @classmethod
    def find_for_path(cls, path: PathLike, kind: str) -> "Run | None":
        """Return the run whose directory or `.keras` file is `path`, or None for any other file."""
        path = Path(path)
        if path.is_dir():
            return cls.open(path, kind)
        is_run_file = path.name in _FILES_BY_KIND[kind] and path.with_name("run.json").exists()
        return cls.open(path.parent, kind) if is_run_file else None

    def decode_config(self, config_class: type[ConfigT]) -> ConfigT:
        """Return `run.json` as a `config_class`, or raise `InputError` if it is damaged or from a newer release."""
        with add_error_context(self.directory):
            return config_class.SCHEMA.decode(self.settings, config_class)

    @property
    def log_directory(self) -> Path:
        """The TensorBoard directory. It is a subdirectory, since `logs` may also contain the user's files."""
        return self.directory / "logs" / "tfhand"

    @property
    def fold_directories(self) -> list[Path]:
        """The directories of the run's cross-validation folds, if any."""
        return [self.directory / f"fold{k + 1}" for k in range(self.settings.get("folds", 0))]

    @property
    def model_path(self) -> Path:
        return self.directory / "model.keras"

    @property
    def history(self) -> list[dict[str, float]]:
        """The metrics of each finished epoch."""
        if self.is_fresh or not self.model_path.exists():
            return []
        try:
            with zipfile.ZipFile(self.model_path) as archive:
                return json.loads(archive.read(_PROGRESS_FILE))
        except (zipfile.BadZipFile, KeyError) as error:
            raise InputError(f"{self.model_path}: corrupt, or not written by training") from error

    def build_summary(self) -> dict[str, Any]:
        """Return the directory, the epoch count, the total training time and the last epoch's metrics."""
        history = self.history or [{"seconds": 0.0}]
        seconds = sum(epoch["seconds"] for epoch in history)
        return {"run": str(self.directory), "epochs": len(history), **history[-1], "seconds": seconds}

    def get_trained_model_path(self) -> Path:
        if not self.history:
            raise InputError(f"{self.directory}: no epoch has finished yet; run the training command again to resume")
        return self.model_path

    @contextmanager
    def write_file(self, name: str) -> Iterator[Path]:
        """Yield a temporary path that atomically becomes the run's file `name`.

        Non-writing workers must take part in reading distributed variables, so they write to a discarded directory.
        """
        with (
            TemporaryDirectory() as discard_directory,
            atomic_write((self.directory if is_writer() else Path(discard_directory)) / name) as temporary_path,
        ):
            yield temporary_path

    def save_checkpoint(self, model: Any, history: list[dict[str, float]]) -> None:
        """Save weights, optimizer state and `history` in one file, so that a crash cannot leave them inconsistent."""
        with self.write_file("model.keras") as temporary_path:
            model.save(temporary_path)
            with zipfile.ZipFile(temporary_path, "a") as archive:
                archive.writestr(_PROGRESS_FILE, json.dumps(history))

    def save_examples(self, **arrays: Any) -> None:
        """Save the `arrays` that export needs, so that it does not depend on the data set."""
        with self.write_file("examples.npz") as temporary_path:
            temporary_path.touch(0o600)
            np.savez_compressed(temporary_path, **arrays)

    def load_examples(self) -> dict[str, np.ndarray]:
        with np.load(self.directory / "examples.npz") as arrays:
            return dict(arrays)

    def _list_files(self) -> list[Path]:
        return [self.directory / name for name in _FILES_BY_KIND[self.settings["kind"]]]

    def _remove_files(self) -> None:
        """Remove the files that this run and its folds wrote, except its own run.json."""
        for fold in self.fold_directories:
            with suppress(InputError):
                Run.open(fold, self.settings["kind"])._remove_files()
                (fold / "run.json").unlink()
                _remove_if_empty(fold)
        for path in (*self._list_files(), *self.log_directory.glob("*/events.out.tfevents.*")):
            path.unlink(missing_ok=True)
        _remove_if_empty(*self.log_directory.glob("*"), self.log_directory, self.log_directory.parent)


def _remove_if_empty(*directories: Path) -> None:
    for directory in directories:
        with suppress(OSError):
            directory.rmdir()


def _find_differing_keys(a: dict[str, Any], b: dict[str, Any]) -> list[str]:
    names = []
    for key in sorted(a.keys() | b.keys()):
        if isinstance(a.get(key), dict) and isinstance(b.get(key), dict):
            names += _find_differing_keys(a[key], b[key])
        elif a.get(key) != b.get(key):
            names.append(key)
    return names
