"""Data sets that are stored as one directory of samples for each palm."""

import logging
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from fnmatch import fnmatch
from pathlib import Path
from typing import NamedTuple, TypeVar

from tfedge.errors import InputError, Reason, get_error_code
from tfedge.io.file_types import PALM_SAMPLE_TYPES, FileType, get_file_type
from tfedge.io.files import PathLike, report_skipped_files, select_files, walk_directory

SIMULATED_MARKER_FILE = ".simulated"
_POLYU_NAME_PATTERN = re.compile(r"sub[23]d_[^_]+_([^_]+)_[^_]+", re.IGNORECASE)
_HANDEDNESS_PATTERN = re.compile(r"(left|right|l|r)([ _-]?(hand|palm))?", re.IGNORECASE)
_Result = TypeVar("_Result")
log = logging.getLogger(__name__)


class PalmId(NamedTuple):
    """The subject and the `handedness` of a palm: "left", "right", or "" if no directory name gives it."""

    subject: str
    handedness: str = ""

    def __str__(self) -> str:
        return f"{self.subject}/{self.handedness}" if self.handedness else self.subject


def find_palm_files(root: PathLike, only: Sequence[str] = ()) -> dict[PalmId, list[Path]]:
    """Return the sample files under `root`, grouped by palm.

    A file's directory names its palm, and equal names under different parents are the same palm. A directory named
    `left` or `right` gives the handedness, and the directory above or below it gives the subject. PolyU's
    Sub3D_{visit}_{palm}_{n}.dat files and their Sub2D images have the palm in their own name.

    A file of another type gets a warning. If a palm has only such files, they are returned, so that reading them fails
    and the palm is not dropped as if it had never been there.

    Args:
        root: The data set's directory.
        only: Glob patterns. If any are given, a palm's name must match one.

    Raises:
        InputError: If `root` is not a directory, or has no matching palm.
    """
    root = Path(root)
    if not root.is_dir():
        raise InputError(f"{root}: expected a directory with a subdirectory of samples for each palm")
    palms: dict[PalmId, list[Path]] = {}
    unsupported: dict[PalmId, list[Path]] = {}
    skipped: list[Path] = []

    def is_selected(palm_id: PalmId) -> bool:
        labels = palm_id.subject, str(palm_id)
        return not only or any(fnmatch(label, pattern) for pattern in only for label in labels)

    for directory, file_names in walk_directory(root):
        directory_palm_id = _parse_palm_id(directory.relative_to(root).parts, root.resolve().name)
        sample_names, other_names = select_files(file_names, PALM_SAMPLE_TYPES)
        for path in (directory / name for name in sample_names):
            match = _POLYU_NAME_PATTERN.fullmatch(path.stem)
            if is_selected(palm_id := PalmId(match[1]) if match else directory_palm_id):
                palms.setdefault(palm_id, []).append(path)
        for path in (directory / name for name in other_names if is_selected(directory_palm_id)):
            is_metadata = directory == root or get_file_type(path) is FileType.CALIBRATION
            (skipped if is_metadata else unsupported.setdefault(directory_palm_id, [])).append(path)
    report_skipped_files(
        skipped + [path for palm_id in unsupported if palm_id in palms for path in unsupported[palm_id]]
    )
    if not palms:
        report_skipped_files([path for paths in unsupported.values() for path in paths])
        raise InputError(f"{root}: no palm{' matches ' + ','.join(only) if only else ' files found'}")
    return palms | {palm_id: paths for palm_id, paths in unsupported.items() if palm_id not in palms}


def parse_handedness(directory: str) -> str:
    """Return "left" or "right" for a `directory` name such as `right`, `Left hand` or `R`, and otherwise ""."""
    match = _HANDEDNESS_PATTERN.fullmatch(directory)
    return "" if not match else "left" if match[1][0] in "lL" else "right"


def _parse_palm_id(directory_names: tuple[str, ...], root_name: str) -> PalmId:
    # With no other directory to name the subject, `L` and `R` are as likely to be subjects as handedness.
    if len(directory_names) == 1 and len(directory_names[0]) == 1:
        return PalmId(directory_names[0])
    subjects = [directory for directory in directory_names if not parse_handedness(directory)]
    handedness_values = list(filter(None, map(parse_handedness, directory_names)))
    return PalmId(subjects[-1] if subjects else root_name, handedness_values[-1] if handedness_values else "")


def is_simulated(path: Path) -> bool:
    return (path.parent / SIMULATED_MARKER_FILE).exists()


def read_palm_files(
    palms: Mapping[PalmId, Iterable[Path]], read: Callable[[Path], _Result]
) -> tuple[dict[PalmId, list[_Result]], int]:
    """Apply `read` to each file of `palms`. An unusable file is skipped with a warning.

    Returns:
        The results for each palm, and the number of skipped files.

    Raises:
        InputError: If no file is usable. If the first 20 files all fail, the last one's error is raised.
    """
    results: dict[PalmId, list[_Result]] = {}
    failure_count, code = 0, Reason.BAD_INPUT
    for palm_id, files in palms.items():
        for path in files:
            try:
                value = read(path)
            except (InputError, OSError) as error:
                failure_count, code = failure_count + 1, get_error_code(error)
                if failure_count >= 20 and not results:
                    raise
                log.warning("skipped %s [%s]", error, code)
            else:
                results.setdefault(palm_id, []).append(value)
    if failure_count and not results:
        raise InputError(f"none of the {failure_count} files could be used", code)
    return results, failure_count
