"""Depth frames as text, with one line for each row of pixels."""

import numpy as np

from tfedge.io.formats.arrays import MAX_VALUES, check_value_count
from tfedge.io.formats.tables import Table


def read_depth_grid(table: Table) -> np.ndarray:
    """Read the depth in `table`, dropping the row and column indices that pandas or a spreadsheet may have added."""
    values = table.read_grid(MAX_VALUES)
    check_value_count(values.size)
    if _is_index(values[0]) or (np.isnan(values[0, 0]) and _is_index(values[0, 1:])):
        values = values[1:]
    if len(values) and _is_index(values[:, 0]):
        values = values[:, 1:]
    values = np.nan_to_num(values, nan=0, posinf=0, neginf=0)
    is_uint16 = values.size and np.array_equal(values, values.round()) and 255 < values.max() <= 65535
    return values.astype(np.uint16) if is_uint16 and values.min() >= 0 else values


def _is_index(values: np.ndarray) -> bool:
    return values[0] in (0, 1) and bool((np.diff(values) == 1).all())
