"""Input file discovery and validation, and atomic file output."""

import logging
import os
import re
import time
import uuid
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from tfedge.errors import InputError
from tfedge.io.file_types import POINT_CLOUD_TYPES, FileType, format_suffixes, get_file_type, has_format_suffix

PathLike = str | os.PathLike[str]
MAX_FILE_BYTES = 2**30
_TEMPORARY_PREFIX, _STALE_AFTER_S = ".tfhand-partial-", 3600
_SYSTEM_FILE_NAMES = ("thumbs.db", "desktop.ini")
_DOCUMENT_STEMS = ("readme", "licence", "license", "notes")
_LABEL_NAME_PATTERN = re.compile(
    r"(?<![a-z])(joint|label|keypoint|landmark|skeleton|annotation|ground[ _-]?truth)s?(?![a-z])", re.IGNORECASE
)
_LABEL_TYPES = (*POINT_CLOUD_TYPES, FileType.ARRAY)
_MAX_REPORTED_FILES = 100
log = logging.getLogger(__name__)


def get_natural_sort_key(path: PathLike) -> list[int | str]:
    """Return a sort key that orders the numbers in `path` by value, so `frame10` follows `frame9`."""
    return [int(part) if i % 2 else part.casefold() for i, part in enumerate(re.split(r"(\d+)", str(path)))]


def walk_directory(root: Path) -> Iterator[tuple[Path, list[str]]]:
    """Yield each directory at or under `root` with its file names, in natural order, skipping hidden entries.

    Symbolic links are followed, but each directory is yielded once, and one under `root` is yielded by its own path.
    """
    real_root = Path(os.path.realpath(root))
    visited = {real_root}

    def visit_directory(directory: Path) -> bool:
        real_path = Path(os.path.realpath(directory))
        is_under_root = real_path.is_relative_to(real_root) and not any(
            map(_is_hidden, real_path.relative_to(real_root).parts)
        )
        if real_path in visited or (directory.is_symlink() and (is_under_root or real_root.is_relative_to(real_path))):
            log.warning("skipped %s, which links back to %s", directory, real_path)
            return False
        visited.add(real_path)
        return True

    def report_error(error: OSError) -> None:
        log.warning("skipped %s: %s", error.filename, error.strerror)

    for parent, directories, names in os.walk(root, onerror=report_error, followlinks=True):
        directories[:] = [name for name in _sort_visible_names(directories) if visit_directory(Path(parent, name))]
        yield Path(parent), _sort_visible_names(names)


def _sort_visible_names(names: Iterable[str]) -> list[str]:
    return sorted((name for name in names if not _is_hidden(name)), key=get_natural_sort_key)


def _is_hidden(name: str) -> bool:
    return name.startswith((".", "__MACOSX")) or name.lower() in _SYSTEM_FILE_NAMES


def find_files(
    inputs: Iterable[PathLike], file_types: Collection[FileType], reported_types: Collection[FileType] = ()
) -> list[Path]:
    """Return `inputs`, with each directory expanded recursively to its files of `file_types`.

    Args:
        inputs: Files and directories.
        file_types: The types to select.
        reported_types: A file of one of these types that is not selected gets a warning.

    Raises:
        InputError: If a directory has no such file.
    """
    paths: list[Path] = []
    for path in map(Path, inputs):
        if not path.is_dir():
            paths.append(path)
            continue
        matches, skipped = [], []
        for parent, names in walk_directory(path):
            selected_names, other_names = select_files(names, file_types)
            matches += [parent / name for name in selected_names]
            skipped += [parent / name for name in other_names if get_file_type(name) in reported_types]
        if not matches:
            raise InputError(f"{path}: no file in this directory ends in {format_suffixes(file_types)}, labels apart")
        report_skipped_files(skipped)
        paths += matches
    return paths


def select_files(names: list[str], file_types: Collection[FileType]) -> tuple[list[str], list[str]]:
    """Split one directory's `names` into the inputs of `file_types` and the others. Known sidecars are in neither.

    RealSense Viewer saves a colorized preview and metadata next to each .raw, and its other streams as .raw too. Data
    sets keep labels such as 0001_Joint.obj next to their frames.
    """
    types = {name: get_file_type(name) for name in names}
    raw_stems = {name[:-4] for name in names if types[name] is FileType.RAW_DEPTH}
    sidecars = {stem + suffix for stem in raw_stems for suffix in (".png", "_metadata.csv")}
    sidecars |= {f"{stem}.raw" for stem in raw_stems if re.search("_(Color|Infrared)", stem)}
    sidecars |= {name for name in names if name.partition(".")[0].lower() in _DOCUMENT_STEMS}
    labels = {name for name in names if types[name] in _LABEL_TYPES and _LABEL_NAME_PATTERN.search(name)}
    selected = {name for name in names if types[name] in file_types} - labels - sidecars
    others = set(names) - selected - sidecars
    return [name for name in names if name in selected], [name for name in names if name in others]


def report_skipped_files(paths: Sequence[Path]) -> None:
    """Log a warning for each of `paths`, whose type is not read here."""
    for path in paths[:_MAX_REPORTED_FILES]:
        log.warning("skipped %s: it is not a sample of a type that is read here", path)
    if len(paths) > _MAX_REPORTED_FILES:
        log.warning("skipped %d more such files", len(paths) - _MAX_REPORTED_FILES)


def validate_file(path: PathLike) -> Path:
    """Return `path` as a `Path`. Raise `InputError` unless it is a non-empty file of at most `MAX_FILE_BYTES`."""
    path = Path(path)
    if not path.is_file():
        raise InputError(
            f"{path}: {'expected a file, got a directory' if path.is_dir() else 'no such file or directory'}"
        )
    size = path.stat().st_size
    if size == 0:
        raise InputError(f"{path}: the file is empty")
    if size > MAX_FILE_BYTES:
        raise InputError(f"{path}: {size:,} bytes is over the limit of {MAX_FILE_BYTES:,}")
    return path


def check_parent_directory(path: Path) -> None:
    """Raise `InputError` unless the directory that is to hold `path` exists."""
    if not path.parent.is_dir():
        raise InputError(f"{path}: the directory {path.parent} does not exist; check the path, or create it first")


def check_directory_name(path: Path) -> None:
    """Raise `InputError` if the output directory `path` does not exist and is named like a file, such as out.pdf."""
    if has_format_suffix(path) and not path.is_dir():
        raise InputError(f"{path}: this output is a directory; give a name without a file's suffix, or create it first")


def get_file_state(status: os.stat_result) -> tuple[int, ...]:
    """Return the fields of `status` that change when a file is written or replaced."""
    return status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def get_cache_directory() -> Path:
    """Return the directory for data that can be regenerated: `TFHAND_CACHE`, or `tfhand` in the XDG cache."""
    base = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    return Path(os.environ.get("TFHAND_CACHE") or base / "tfhand")


def check_overwrite(path: Path, force: bool) -> None:
    """Raise `InputError` if `path` is an existing file or a non-empty directory, unless `force`."""
    if not force and path.exists() and (not path.is_dir() or any(path.iterdir())):
        raise InputError(f"{path}: already exists; choose another name, or replace it with `force=True`")


@contextmanager
def atomic_write(path: Path) -> Iterator[Path]:
    """Yield a temporary path, then fsync it and rename it to `path`. On an exception, `path` is unchanged.

    If `path` is a symbolic link, its target is replaced. A replaced file keeps its mode and, if permitted, its owner.
    """
    suffix, path = path.suffix, Path(os.path.realpath(path)) if path.is_symlink() else path
    path.parent.mkdir(parents=True, exist_ok=True)
    _remove_stale_temporaries(path.parent)
    temporary_path = path.with_name(f"{_TEMPORARY_PREFIX}{uuid.uuid4().hex[:8]}.{path.stem}{suffix}")
    try:
        yield temporary_path
        with temporary_path.open("rb+") as file:
            os.fsync(file.fileno())
        _copy_permissions(path, temporary_path)
        temporary_path.replace(path)
        _sync_directory(path.parent)
    except OSError as error:
        raise OSError(error.errno, error.strerror or str(error), error.filename or str(path)) from error
    finally:
        temporary_path.unlink(missing_ok=True)


def _sync_directory(directory: Path) -> None:
    """Make a rename durable. Windows and some network file systems cannot sync a directory."""
    with suppress(OSError):
        descriptor = os.open(directory, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def _copy_permissions(source: Path, destination: Path) -> None:
    with suppress(FileNotFoundError, PermissionError):
        status = source.stat()
        destination.chmod(status.st_mode)
        if os.name == "posix":
            os.chown(destination, status.st_uid, status.st_gid)


def _remove_stale_temporaries(directory: Path) -> None:
    """Delete temporary files in `directory` that killed writers left. Those of running writers are recent."""
    for temporary_path in directory.glob(f"{_TEMPORARY_PREFIX}*"):
        with suppress(OSError):
            if time.time() - temporary_path.stat().st_mtime > _STALE_AFTER_S:
                temporary_path.unlink()
