"""The rows of a label file. A spreadsheet's row of totals or averages is an error, since it would pass for a frame."""

import re
from collections.abc import Iterator, Sequence

import numpy as np

from tfedge.errors import InputError
from tfedge.io.file_types import FileType, get_file_type
from tfedge.io.formats.tables import Table

_SUMMARY_HINT = "delete any row of totals or averages"
# The error of a value that was rounded to two decimals.
_ROUNDING_TOLERANCE = 0.0051
_MIN_SUMMARIZED_ROWS = 3


def iter_named_rows(
    table: Table, value_count: int, order: Sequence[int] | None = None, key: int = 0
) -> Iterator[tuple[str, np.ndarray]]:
    """Yield the depth file's path, with forward slashes, and the values of each row. Arguments are `iter_rows`'."""
    for number, (name, values) in enumerate(table.iter_rows(value_count, order, key), 1):
        if get_file_type(name) is FileType.UNKNOWN:
            raise InputError(
                f"{table.path}: row {number}: expected the name of a depth file, with its extension, "
                f"got {name[:60]!r}; {_SUMMARY_HINT}"
            )
        yield name.replace("\\", "/"), values


def iter_positional_rows(table: Table, value_count: int) -> Iterator[np.ndarray]:
    """Yield the last `value_count` values of each row, for layouts in which row N belongs to frame N."""
    total, previous, first_caption = np.zeros(value_count), np.zeros(value_count), None
    for index, (name, values) in enumerate(table.iter_rows(value_count)):
        # Rows may start with an index or a frame's name, which differ only in their digits.
        caption = re.sub(r"\d+", "0", name)
        first_caption = caption if first_caption is None else first_caption
        if caption != first_caption or (_is_summary(values, total, index) and (values != previous).any()):
            raise InputError(f"{table.path}: row {index + 1}: expected the joints of one frame; {_SUMMARY_HINT}")
        total, previous = total + values, values
        yield values


def _is_summary(values: np.ndarray, total: np.ndarray, row_count: int) -> bool:
    """Return whether `values` is the sum or the mean of the `row_count` rows that add up to `total`."""
    return row_count >= _MIN_SUMMARIZED_ROWS and any(
        np.abs(values - summary).max() <= _ROUNDING_TOLERANCE for summary in (total, total / row_count)
    )
