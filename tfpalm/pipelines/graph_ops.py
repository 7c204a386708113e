"""The array namespace of `tfedge.palms.matching.array_ops` for TensorFlow.

It uses TensorFlow's own functions, because those of `keras.ops` add casts, int64 indices and handling of negative
indices, which are slow in TFLite.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tfedge.palms.matching.array_ops import ArrayOps
from tfhand.layers.portable_ops import Tensor


def _convert_operand(values: Any) -> Tensor:
    """Return `values` as a tensor. NumPy's 64-bit types become 32-bit ones."""
    if tf.is_tensor(values):
        return values
    values = np.asarray(values)
    return tf.constant(values, tf.float32 if values.dtype.kind == "f" else tf.int32)


class GraphOps:
    """The functions of `NumpyOps`, on tensors with static shapes."""

    abs, floor, log, sqrt = map(staticmethod, (tf.abs, tf.floor, tf.math.log, tf.sqrt))
    maximum, minimum, stack = map(staticmethod, (tf.maximum, tf.minimum, tf.stack))
    sum, max, mean = map(staticmethod, (tf.reduce_sum, tf.reduce_max, tf.reduce_mean))
    reshape, transpose = map(staticmethod, (tf.reshape, tf.transpose))

    @staticmethod
    def concatenate(arrays: Sequence[Tensor], axis: int = 0) -> Tensor:
        return tf.concat(arrays, axis)

    @staticmethod
    def sort(values: Tensor) -> Tensor:
        return -tf.math.top_k(-values, values.shape[-1]).values

    @staticmethod
    def argmax(values: Tensor, axis: int) -> Tensor:
        return tf.argmax(values, axis, tf.int32)

    @staticmethod
    def take(values: Tensor, indices: Tensor, axis: int = 0) -> Tensor:
        return tf.gather(_convert_operand(values), _convert_operand(indices), axis=axis)

    @staticmethod
    def to_float(values: Tensor) -> Tensor:
        return tf.cast(values, tf.float32)

    @staticmethod
    def to_index(values: Tensor) -> Tensor:
        return tf.cast(values, tf.int32)

    @staticmethod
    def sum_squares(values: Tensor) -> Tensor:
        return tf.reduce_sum(values * values, len(values.shape) - 1)

    @staticmethod
    def sum_largest(values: Tensor, count: int) -> Tensor:
        return tf.reduce_sum(tf.math.top_k(values, count).values)

    @staticmethod
    def pad_grid(values: Tensor, width: int) -> Tensor:
        return tf.pad(values, [*[(0, 0)] * (len(values.shape) - 3), (width, width), (width, width), (0, 0)])

    @staticmethod
    def take_windows(grid: Tensor, rows: np.ndarray, columns: np.ndarray, size: int) -> Tensor:
        # GATHER copies one run for each index, so the windows' rows are made contiguous first.
        starts, strip_indices = np.unique(columns, return_inverse=True)
        strips = tf.gather(grid, np.add.outer(starts, np.arange(size)).ravel().astype(np.int32), axis=1)
        indices = (rows[..., None] + np.arange(size)) * len(starts) + strip_indices.reshape(*columns.shape, 1)
        runs = tf.gather(tf.reshape(strips, (-1, size * grid.shape[2])), indices.ravel().astype(np.int32))
        return tf.reshape(runs, (*rows.shape, -1))


GRAPH: ArrayOps = GraphOps()


def clamp(values: Tensor, low: Tensor, high: Tensor) -> Tensor:
    return tf.minimum(tf.maximum(values, low), high)


def clamp_to_unit(values: Tensor) -> Tensor:
    """Clamp `values` to [0, 1]. `clamp` would convert to RELU_0_TO_1, which the ONNX converter lacks."""
    return tf.nn.relu6(6 * values) * (1 / 6)


def round_half_up(values: Tensor) -> Tensor:
    return tf.floor(values + 0.5)


def round_up(values: Tensor) -> Tensor:
    return -tf.floor(-values)


def select_structure(condition: Tensor, if_true: Any, if_false: Any) -> Any:
    """Return one of two equal structures of tensors. Unlike `tf.cond`, it needs no subgraph."""
    return tf.nest.map_structure(lambda first, second: tf.where(condition, first, second), if_true, if_false)


def to_output(value: Tensor, dtype: tf.DType = tf.float32) -> Tensor:
    """Return the scalar `value` as an output of shape (1, 1)."""
    return tf.reshape(tf.cast(value, dtype), (1, 1))
