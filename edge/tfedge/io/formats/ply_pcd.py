"""The points of PLY and PCD files.

Open3D's and PCL's readers trust the header, and crash or hang on a false one. Here it only describes a NumPy view, and
each count is checked against the file's size first.
"""

import io
import re
import struct
import warnings
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tfedge.errors import InputError
from tfedge.io.files import MAX_FILE_BYTES
from tfedge.io.formats.arrays import check_point_count
from tfedge.lazy_imports import import_extra

_MAX_HEADER_BYTES = 2**20
_PLY_END_PATTERN = re.compile(rb"[\r\n]end_header[ \t]*(\r\n|\n|\r)")
_PCD_END_PATTERN = re.compile(rb"^DATA[ \t]+\w+[ \t]*\r?\n", re.MULTILINE)
_PLY_BYTE_ORDERS = {"ascii": "=", "binary_little_endian": "<", "binary_big_endian": ">"}
# The format's original type names. Its others, such as float32, are NumPy's.
_PLY_TYPES = {"char": "i1", "uchar": "u1", "short": "i2", "ushort": "u2", "int": "i4", "uint": "u4", "float": "f4"}
_PCD_TYPES = {"F": "f", "I": "i", "U": "u"}
_NUMPY_TYPE_PATTERN = re.compile(r"u?int(8|16|32|64)|float(16|32|64)|double")


class _Property(NamedTuple):
    """A PLY property. `length_dtype` is that of a list's length, and None for a scalar."""

    name: str
    dtype: np.dtype
    length_dtype: np.dtype | None


class _Element(NamedTuple):
    name: str
    row_count: int
    properties: list[_Property]


def read_ply_or_pcd(path: Path) -> np.ndarray:
    """Return the (N, 3) points of the file at `path`, or raise `InputError`."""
    content = path.read_bytes()
    try:
        return _parse_ply(content) if path.suffix.lower() == ".ply" else _parse_pcd(content)
    except InputError:
        raise
    except (IndexError, KeyError, OverflowError, TypeError, ValueError, struct.error) as error:
        raise _build_damage_error(f"{type(error).__name__}: {str(error)[:120]}") from error


def _build_damage_error(cause: str) -> InputError:
    return InputError(f"its points cannot be read; the file is empty, damaged or cut short ({cause})")


def _split_header(content: bytes, end_pattern: re.Pattern[bytes]) -> tuple[list[list[str]], int]:
    """Return the words of each header line, and the offset of the data."""
    end = end_pattern.search(content, 0, _MAX_HEADER_BYTES)
    if end is None:
        raise InputError("no PLY or PCD header with a number of points")
    lines = (line.decode("utf-8-sig", "replace").split() for line in content[: end.end()].splitlines())
    return list(filter(None, lines)), end.end()


def _check_row_count(row_count: int, byte_count: int) -> None:
    if not 0 <= row_count <= byte_count:
        raise _build_damage_error(f"its header states {row_count:,} rows, for {byte_count:,} bytes of data")


def _parse_text_rows(data: bytes, skipped_rows: int, row_count: int, columns: list[int]) -> np.ndarray:
    # A program that runs in a European locale writes decimal commas.
    lines = filter(bytes.strip, io.BytesIO(data.replace(b",", b".").replace(b"\r", b"\n")))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)
        points = np.loadtxt(lines, skiprows=skipped_rows, max_rows=row_count, usecols=columns, ndmin=2)
    if len(points) != row_count:
        raise _build_damage_error(f"it has {len(points):,} of {row_count:,} points")
    return points


def _parse_ply(content: bytes) -> np.ndarray:
    lines, offset = _split_header(content, _PLY_END_PATTERN)
    encoding = {words[0]: words[1:] for words in lines}["format"][0]
    elements = _parse_ply_elements(lines, _PLY_BYTE_ORDERS[encoding])
    vertex_index = [element.name for element in elements].index("vertex")
    vertices, preceding = elements[vertex_index], elements[:vertex_index]
    check_point_count(vertices.row_count)
    for element in elements:
        _check_row_count(element.row_count, len(content) - offset)
    if not vertices.row_count:
        raise _build_damage_error("it has no points")
    columns = [[item.name for item in vertices.properties].index(axis) for axis in "xyz"]
    if any(item.length_dtype for item in vertices.properties[: max(columns) + 1]):
        raise InputError("expected a vertex's x, y and z before any list property")
    if encoding == "ascii":
        skipped_rows = sum(element.row_count for element in preceding if element.properties)
        return _parse_text_rows(content[offset:], skipped_rows, vertices.row_count, columns)
    for element in preceding:
        offset = int(_find_row_offsets(content, offset, element)[-1])
    row_offsets = _find_row_offsets(content, offset, vertices)[:-1]
    axes = []
    for column in columns:
        start, dtype = (
            sum(item.dtype.itemsize for item in vertices.properties[:column]),
            vertices.properties[column].dtype,
        )
        # This view has a value at every byte, as rows with lists differ in length.
        values = np.ndarray(len(content) - dtype.itemsize + 1, dtype, content, strides=(1,))
        axes.append(values[row_offsets + start])
    return np.stack(axes, axis=1)


def _parse_ply_elements(lines: list[list[str]], byte_order: str) -> list[_Element]:
    def parse_dtype(name: str) -> np.dtype:
        return np.dtype(name if _NUMPY_TYPE_PATTERN.fullmatch(name) else _PLY_TYPES[name]).newbyteorder(byte_order)  # type: ignore[arg-type]

    elements: list[_Element] = []
    for keyword, *words in lines:
        if keyword == "element":
            elements.append(_Element(words[0].lower(), int(words[1]), []))
        elif keyword == "property" and words[0] == "list":
            elements[-1].properties.append(_Property(words[3], parse_dtype(words[2]), parse_dtype(words[1])))
        elif keyword == "property":
            elements[-1].properties.append(_Property(words[1].lower(), parse_dtype(words[0]), None))
    return elements


def _find_row_offsets(content: bytes, offset: int, element: _Element) -> np.ndarray:
    """Return the offset of each binary row of `element`, which starts at `offset`, and then that of its end."""
    check_point_count(element.row_count)
    if any(item.length_dtype for item in element.properties):
        check_point_count(element.row_count * len(element.properties))
        offsets = [offset]
        for _ in range(element.row_count):
            for _, dtype, length_dtype in element.properties:
                length = 1
                if length_dtype:
                    length = abs(int(np.frombuffer(content, length_dtype, 1, offset)[0]))
                    offset += length_dtype.itemsize
                offset += length * dtype.itemsize
            offsets.append(offset)
        row_offsets = np.array(offsets)
    else:
        row_offsets = offset + np.arange(element.row_count + 1) * sum(
            item.dtype.itemsize for item in element.properties
        )
    if row_offsets[-1] > len(content):
        raise _build_damage_error(f"its header needs {row_offsets[-1]:,} bytes, and it has {len(content):,}")
    return row_offsets


def _parse_pcd(content: bytes) -> np.ndarray:
    lines, offset = _split_header(content, _PCD_END_PATTERN)
    header = {words[0]: words[1:] for words in lines}
    names = [name.lower() for name in header.get("FIELDS") or header["COLUMNS"]]
    point_count = int(header["POINTS"][0]) if "POINTS" in header else int(header["WIDTH"][0]) * int(header["HEIGHT"][0])
    check_point_count(point_count)
    counts = [int(count) for count in header.get("COUNT", ["1"] * len(names))]
    if point_count < 1 or len(counts) != len(names) or min(counts) < 0:
        raise _build_damage_error("it has no points, or its COUNT does not match its FIELDS")
    indices, encoding = [names.index(axis) for axis in "xyz"], header["DATA"][0].lower()
    if encoding == "ascii":
        _check_row_count(point_count, len(content) - offset)
        return _parse_text_rows(content[offset:], 0, point_count, [sum(counts[:index]) for index in indices])
    sizes = [int(size) * count for size, count in zip(header["SIZE"], counts, strict=True)]
    data, row_bytes = memoryview(content)[offset:], sum(sizes)
    is_compressed = {"binary": False, "binary_compressed": True}[encoding]
    if is_compressed:
        data = memoryview(_decompress_lzf(data, point_count * row_bytes))
    if min(sizes) < 0 or len(data) < point_count * row_bytes:
        raise _build_damage_error(
            f"its header needs {point_count * row_bytes:,} bytes of data, and it has {len(data):,}"
        )
    axes = []
    for index in indices:
        dtype = np.dtype(f"<{_PCD_TYPES[header['TYPE'][index]]}{int(header['SIZE'][index])}")
        # Compressed data has one field after another, and other data one point after another.
        start, stride = sum(sizes[:index]) * (point_count if is_compressed else 1), sizes[index]
        axes.append(np.ndarray(point_count, dtype, data, start, (stride if is_compressed else row_bytes,)))
    return np.stack(axes, axis=1)


def _decompress_lzf(data: memoryview, expected_bytes: int) -> bytes:
    compressed_bytes, stated_bytes = struct.unpack_from("<II", data)
    if stated_bytes != expected_bytes or not 0 < stated_bytes <= MAX_FILE_BYTES:
        raise _build_damage_error(f"its header needs {expected_bytes:,} bytes of data, and it has {stated_bytes:,}")
    lzf = import_extra("lzf", "scans", "a compressed PCD file")
    return lzf.decompress(bytes(data[8 : 8 + compressed_bytes]), stated_bytes) or b""
