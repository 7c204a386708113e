"""Tensor operations that convert to ops supported by both XNNPACK and LiteRT's GPU accelerator.

XNNPACK does not delegate comparisons, and the GPU gathers only with 1-D indices. Android's classic GPU delegate also
lacks CEIL and RELU_0_TO_1, to which a clip to that range converts.
"""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np
from keras import ops

from tffit.backend import get_tensorflow

Tensor = Any


def apply_step(x: Tensor) -> Tensor:
    """Return 1 where `x` is positive, and 0 elsewhere."""
    return ops.floor(ops.relu6(x) * -0.125) * -1.0


def apply_ramp(x: Tensor, zero: float, one: float) -> Tensor:
    """Map `x` linearly from 0 at `zero` to 1 at `one`, clamped to [0, 1]."""
    return ops.relu6((x - zero) * (6 / (one - zero))) * (1 / 6)


def compute_squared_norm(x: Tensor) -> Tensor:
    return ops.sum(x * x, axis=-1, keepdims=True)


def normalize_vectors(x: Tensor) -> Tensor:
    return x * ops.rsqrt(compute_squared_norm(x) + 1e-30)


def take_rows(table: Tensor, index: Tensor) -> Tensor:
    """Gather the rows of `table` (B, N, C) at `index` (B, ...), as (B, ..., C)."""
    batch, rows, channels = table.shape
    shape = tuple(index.shape[1:])
    if batch != 1:
        starts = ops.arange(ops.shape(table)[0], dtype="int32") * rows
        index = index + ops.reshape(starts, (-1,) + (1,) * len(shape))
    return ops.reshape(gather(ops.reshape(table, (-1, channels)), ops.reshape(index, (-1,))), (-1, *shape, channels))


def gather(table: Tensor, index: Tensor, axis: int = 0) -> Tensor:
    """Apply `ops.take` to an `index` known to be in range, without its handling of negative indices."""
    if tf := get_tensorflow():
        return tf.gather(table, index, axis=axis)
    return ops.take(table, index, axis=axis)


def argmax(x: Tensor) -> Tensor:
    """Return the int32 argmax of the last axis. The GPU rejects the int64 that Keras requests from TensorFlow."""
    if tf := get_tensorflow():
        return tf.argmax(x, axis=len(x.shape) - 1, output_type=tf.int32)
    return ops.argmax(x, axis=-1)


def split(x: Tensor, starts: Sequence[int], axis: int) -> list[Tensor]:
    """Split `x` at `starts`. Training uses `ops.split` for its faster gradient; export uses slices for XNNPACK."""
    if x.shape[0] != 1:
        return ops.split(x, starts, axis=axis)
    return [x[(*[slice(None)] * axis, slice(start, stop))] for start, stop in pairwise([0, *starts, x.shape[axis]])]


def to_cells(images: Tensor, size: int) -> Tensor:
    """Rearrange `images` (B, H, W) to (B, H / size, W / size, size²), with each cell's pixels in row-major order."""
    height, width = images.shape[1] // size, images.shape[2] // size
    if tf := get_tensorflow():
        # This is one op, whereas the reshape needs five axes, which no GPU delegate supports.
        return tf.nn.space_to_depth(ops.expand_dims(images, -1), size)
    blocks = ops.transpose(ops.reshape(images, (-1, height, size, width, size)), (0, 1, 3, 2, 4))
    return ops.reshape(blocks, (-1, height, width, size * size))


def compute_ball_margin(centers: Tensor, points: Tensor, radius_squared: float) -> Tensor:
    """Return `radius_squared` minus the pairwise squared distances of `centers` and `points`, as one matrix product."""
    center_term = radius_squared - compute_squared_norm(centers)
    left = ops.concatenate([2 * centers, center_term, center_term * 0 + 1], axis=-1)
    point_norms = compute_squared_norm(points)
    right = ops.concatenate([points, point_norms * 0 + 1, -point_norms], axis=-1)
    return ops.matmul(left, ops.transpose(right, (0, 2, 1)))


def select_columns(x: Tensor, columns: Any) -> Tensor:
    """Select `columns` from the last axis of `x`, by multiplication with a constant matrix."""
    return ops.matmul(x, np.eye(x.shape[-1], dtype=np.float32)[:, list(columns)])


def cross(a: Tensor, b: Tensor) -> Tensor:
    yzx, zxy = (1, 2, 0), (2, 0, 1)
    return select_columns(a, yzx) * select_columns(b, zxy) - select_columns(a, zxy) * select_columns(b, yzx)


def compute_adjugate(matrix: Tensor) -> Tensor:
    """Return the adjugates of symmetric 3x3 matrices, flattened to (..., 9).

    The adjugate is the inverse times the determinant, so its leading eigenvector is the smallest one of `matrix`.
    """

    def shift_cyclically(row_shift: int, column_shift: int) -> Tensor:
        return select_columns(
            matrix, [(row + row_shift) % 3 * 3 + (column + column_shift) % 3 for row in range(3) for column in range(3)]
        )

    return shift_cyclically(1, 1) * shift_cyclically(2, 2) - shift_cyclically(1, 2) * shift_cyclically(2, 1)


def normalize_trace(matrix: Tensor, ridge: float = 0.0) -> Tensor:
    """Divide flattened 3x3 matrices (..., 9) by their trace, and add `ridge` to keep degenerate ones invertible."""
    identity = np.eye(3, dtype=np.float32).ravel()
    scaled = matrix / (ops.abs(ops.matmul(matrix, identity[:, None])) + 1e-12)
    return scaled + ridge * identity if ridge else scaled


def apply_separable_filter(images: Tensor, matrix: np.ndarray) -> Tensor:
    """Apply a blur or resampling `matrix` (size, S) along both axes of `images` (B, S, S)."""
    for _ in range(2):
        images = ops.transpose(ops.matmul(images, matrix.T.astype(np.float32)), (0, 2, 1))
    return images
