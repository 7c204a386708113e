"""The array namespace `xp`, in which the matcher and the pattern checks are written.

They run on NumPy here. `tfpalm.pipelines.graph_ops` has the same functions for TensorFlow, through which the model
file's signatures are traced from the same code. So a function that takes `xp` must not branch on values, write in
place or call an array's methods.
"""

from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

# A NumPy array or scalar, or a tensor of a graph.
Array = Any
ArrayOps = Any


class NumpyOps:
    """NumPy's functions, and the few operations that it has no single function for."""

    abs, floor, log, sqrt, maximum, minimum = np.abs, np.floor, np.log, np.sqrt, np.maximum, np.minimum
    concatenate, stack, sort = staticmethod(np.concatenate), staticmethod(np.array), staticmethod(np.sort)
    # The methods are several times as fast as the functions on small arrays.
    sum, max = staticmethod(np.ndarray.sum), staticmethod(np.ndarray.max)
    mean, argmax = staticmethod(np.ndarray.mean), staticmethod(np.ndarray.argmax)
    reshape, transpose = staticmethod(np.ndarray.reshape), staticmethod(np.ndarray.transpose)
    take = staticmethod(np.ndarray.take)

    @staticmethod
    def to_float(values: Array) -> Array:
        return np.asarray(values, np.float32)

    @staticmethod
    def to_index(values: Array) -> Array:
        return np.asarray(values, np.intp)

    @staticmethod
    def sum_squares(values: Array) -> Array:
        """Return the sum of squares over the last axis."""
        return np.einsum("...v,...v->...", values, values)

    @staticmethod
    def sum_largest(values: Array, count: int) -> Array:
        """Return the sum of the `count` largest elements of the vector `values`."""
        return np.partition(values, -count)[-count:].sum()

    @staticmethod
    def pad_grid(values: Array, width: int) -> Array:
        """Pad the rows and columns of `values` (..., rows, columns, channels) with `width` zeros on each side."""
        *batch, rows, columns, channels = values.shape
        padded = np.zeros((*batch, rows + 2 * width, columns + 2 * width, channels), np.float32)
        padded[..., width : width + rows, width : width + columns, :] = values
        return padded

    @staticmethod
    def take_windows(grid: Array, rows: np.ndarray, columns: np.ndarray, size: int) -> Array:
        """Return the flattened square windows of `grid` (rows, columns, channels) at constant top left corners."""
        windows = sliding_window_view(grid, (size, size, grid.shape[2]))[rows, columns, 0]
        return windows.reshape(*windows.shape[:-3], -1)


NUMPY: ArrayOps = NumpyOps()
