"""Loading a `.keras` file."""

import json
import warnings
import zipfile
from pathlib import Path
from typing import Any

import keras

from tfedge.errors import InputError, add_error_context
from tfedge.io.file_types import FileType, get_file_type
from tfedge.io.files import validate_file
from tfedge.schema import NewerFormatError
from tffit.keras_schema import find_unknown_classes


def load_keras_file(path: Path) -> Any:
    """Load the model at `path` without its optimizer, in safe mode, which runs no code from the file.

    Raises:
        InputError: If the file is missing, corrupt, not a `.keras` file, or from a newer release.
    """
    if get_file_type(validate_file(path)) is not FileType.KERAS:
        raise InputError(f"{path}: expected a run directory, a .keras file or `shipped`")
    with add_error_context(path):
        try:
            _validate_class_names(path)
            with warnings.catch_warnings():
                # A model inside another keeps the optimizer that it was compiled with, and never used.
                warnings.filterwarnings("ignore", "Skipping variable loading for optimizer")
                return keras.saving.load_model(path, compile=False, safe_mode=True)
        except (ValueError, TypeError, KeyError, OSError, zipfile.BadZipFile) as error:
            raise InputError(_describe_failure(error)) from error


def _validate_class_names(path: Path) -> None:
    with zipfile.ZipFile(path) as archive:
        if unknown := find_unknown_classes(json.loads(archive.read("config.json"))):
            raise NewerFormatError.from_finding(f"the class {min(unknown)}")


def _describe_failure(error: BaseException) -> str:
    """Return the root cause of `error`. Keras wraps it in exceptions whose messages start with the whole config."""
    cause: BaseException | None = error
    while cause:
        if isinstance(cause, InputError):
            return str(cause)
        if str(cause).startswith("Unrecognized keyword arguments passed to"):
            return f"{cause}. If a newer release wrote this file, upgrade tfhand and keras"
        cause = cause.__context__
    return f"does not load as a Keras model ({str(error)[:200]})"
