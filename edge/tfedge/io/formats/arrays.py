"""Reading NumPy files, without unpickling and within a size limit."""

import math
import zipfile
import zlib
from pathlib import Path

import numpy as np

from tfedge.errors import InputError

MAX_VALUES, MAX_POINTS = 64_000_000, 10_000_000
_PREFERRED_NAMES = ("depth", "xyz", "point", "vert", "cloud", "image")


def read_arrays(path: Path) -> dict[str, np.ndarray]:
    """Return the arrays of an NPZ file by name, or the array of an NPY file under "".

    Raises:
        InputError: If the file is damaged or too large. Headers are checked before any allocation.
    """
    try:
        if path.suffix.lower() == ".npy":
            mapped = np.lib.format.open_memmap(path, mode="r")
            check_value_count(mapped.size)
            return {"": np.array(mapped)}
        with zipfile.ZipFile(path) as archive:
            check_value_count(sum(_read_declared_value_count(archive, name) for name in archive.namelist()))
        with np.load(path) as arrays:
            return dict(arrays)
    except InputError:
        raise
    except (ValueError, EOFError, OverflowError, RuntimeError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(f"not a whole {path.suffix[1:].upper()} file of numbers ({error})") from error


def select_main_array(arrays: dict[str, np.ndarray]) -> np.ndarray:
    """Return the frame, image or point cloud among `arrays`. Records, such as RealSense's vertices, become rows.

    Raises:
        InputError: If the choice is ambiguous.
    """
    large_names = [name for name, array in arrays.items() if array.size > 16] or list(arrays)
    matches = ([name for name in large_names if keyword in name.lower()] for keyword in _PREFERRED_NAMES)
    candidates = next(filter(None, matches), large_names)
    if len(candidates) != 1:
        raise InputError(f"expected one array, or one named depth or points, got {', '.join(arrays) or 'none'}")
    array = arrays[candidates[0]]
    if names := array.dtype.names:
        field_names = {name.lower(): name for name in names}
        axes = [field_names[axis] for axis in "xyz"] if field_names.keys() >= set("xyz") else names[:3]
        if len({array[axis].shape for axis in axes}) > 1:
            raise InputError(f"expected records with the fields x, y and z, got {', '.join(names)}")
        return np.stack([array[axis] for axis in axes], axis=-1)
    return array


def check_value_count(count: int) -> None:
    """Raise `InputError` if `count` exceeds `MAX_VALUES`."""
    if count > MAX_VALUES:
        raise InputError(f"{count:,} values is over the limit of {MAX_VALUES:,}")


def check_point_count(count: int) -> None:
    """Raise `InputError` if `count` exceeds `MAX_POINTS`."""
    if count > MAX_POINTS:
        raise InputError(f"more than the limit of {MAX_POINTS:,} points")


def _read_declared_value_count(archive: zipfile.ZipFile, name: str) -> int:
    with archive.open(name) as file:
        is_first_version = np.lib.format.read_magic(file) == (1, 0)
        read_header = np.lib.format.read_array_header_1_0 if is_first_version else np.lib.format.read_array_header_2_0
        shape, _, dtype = read_header(file)
    return math.prod(shape) * math.ceil(dtype.itemsize / 8)
