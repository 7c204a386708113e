"""Calibrations as text tables, in which a comma or a point may be a decimal mark or a thousands separator."""

import csv
import re
from collections.abc import Iterable, Iterator, Mapping
from itertools import pairwise
from pathlib import Path
from typing import Any

from tfedge.errors import InputError
from tfedge.io.formats.documents import normalize_key
from tfedge.io.formats.tables import GROUPED_NUMBER, Table, is_number

_SEPARATOR_HINT = "write each number without a thousands separator, and with a decimal point"
_MAX_LINES = 10_000
# The fields whose values may exceed 999. A distortion coefficient such as 5.200 is not ambiguous.
_LARGE_VALUE_KEY = re.compile(r"(f|c|pp|resolution)[xy]|(image)?(width|height)|depth(scale|units)")
_NUMERIC_KEY = re.compile(rf"{_LARGE_VALUE_KEY.pattern}|[kp]\d")


def read_calibration_table(path: Path, text: str) -> dict[str, Any]:
    """Return the fields in `text`, the content of `path`: named lines, a header over one row, or a bare matrix."""
    if text.count("\n") > _MAX_LINES:
        raise InputError(f"it has more than the limit of {_MAX_LINES:,} lines for a calibration as a table")
    if re.search(r"\bfx\b", text, re.IGNORECASE) and "fx" in (fields := _collect_fields(_iter_named_cells(text))):
        return fields
    try:
        table = Table(path, 3)
    except InputError:
        raise InputError("expected a matrix of numbers, or lines with fx, fy, ppx and ppy and their values") from None
    header = table.find_header(["fx"])
    if header is None:
        return {"k": table.read_array(range(len(table.first_row)), 5)}
    if len(table.first_row) > len(header):
        raise InputError(f"it has {len(header)} names for {len(table.first_row)} values; {_SEPARATOR_HINT}")
    rows = (row for row in table.iter_fields() if any(map(is_number, row[1:])))
    return _collect_fields(pair for row in rows for pair in zip(header, row, strict=False))


def check_pixel_values(values: Mapping[str, float]) -> None:
    """Raise `InputError` if one of the intrinsics in `values` is from 1 to 10, as 1,047 or 1.047 is when parsed."""
    for name, value in values.items():
        if 1 <= value < 10:
            raise InputError(
                f"{name}={value:g} is implausible: `camera=` takes it in pixels, not in millimetres; {_SEPARATOR_HINT}"
            )


def _collect_fields(cells: Iterable[tuple[str, str]]) -> dict[str, str]:
    """Return the (name, text) `cells` by normalized name, or raise `InputError` if a camera's value is ambiguous."""
    fields: dict[str, str] = {}
    for name, cell in cells:
        key, value = normalize_key(name), cell.replace(",", ".")
        if _LARGE_VALUE_KEY.fullmatch(key) and (GROUPED_NUMBER.fullmatch(cell) or not is_number(cell)):
            raise InputError(f"{name[:40]}: expected one unambiguous number, got {cell[:40]!r}; {_SEPARATOR_HINT}")
        if key == "fx" and fields.get(key, value) != value:
            raise InputError(f"it has several cameras (fx={fields[key]} and {value}); keep only the depth camera")
        fields[key] = value
    return fields


def _iter_named_cells(text: str) -> Iterator[tuple[str, str]]:
    """Yield each name in `text` with the numbers that follow it in its line, or else with the one before it."""
    for line in text.splitlines():
        separator = next((character for character in ";\t|:=," if character in line), " ")
        cells = [cell.strip() for cell in next(csv.reader([line[:1000]], delimiter=separator)) if cell.strip()]
        fields = {name: value for value, name in pairwise(cells) if is_number(value) and not is_number(name)}
        # An invalid value, such as #N/A, must be reported. Otherwise an optional field would get its default.
        is_numeric_field = len(cells) == 2 and _NUMERIC_KEY.fullmatch(normalize_key(cells[0])) and line[0] != "#"
        for index, (name, value) in enumerate(pairwise(cells)):
            if not is_number(name) and (is_number(value) or value[0].isdigit() or is_numeric_field):
                # An unquoted 1,047 is split into two cells.
                is_split = is_number(value) and any(map(is_number, cells[index + 2 : index + 3]))
                fields[name] = " ".join(cells[index + 1 : index + 3]) if is_split else value
        yield from fields.items()
