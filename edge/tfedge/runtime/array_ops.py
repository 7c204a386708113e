"""The operations of code that runs in Python, and is also traced into a model file.

Such code takes an `ArrayOps`, keeps its state in named tuples of floats, booleans and arrays of fixed shape, and does
not mutate its arguments. AutoGraph turns its `if` and `while` statements into control flow, so a condition must be a
boolean, and both branches must give values of the same structure. It skips properties and the methods of named tuples,
which therefore must not branch on a value. `and` and `or` are branches too, so `&` and `|` give a smaller graph.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np


def _take_pixels(image: np.ndarray, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """Return the float32 pixels of `image` at truncated coordinates. Outside the image they are arbitrary pixels."""
    indices = rows.astype(np.intp)
    indices *= image.shape[1]
    indices += columns.astype(np.intp)
    return image.take(indices, mode="clip").astype(np.float32)


def _find_minimum(vector: np.ndarray) -> float:
    return min(vector.tolist())


@dataclass(frozen=True)
class ArrayOps:
    """A namespace `xp` of array functions, and scalar functions, for which NumPy is many times slower than Python.

    Attributes:
        xp: NumPy, or `keras.ops`.
        is_eager: Whether values are known, so that code may take a shortcut that depends on them.
        to_scalar: Converts an array with one element.
        to_list: Splits an array along its first axis, into elements for the scalar functions.
        unstack: Splits an array along its first axis, into arrays.
        take_pixels: As `_take_pixels`.
    """

    xp: Any = np
    is_eager: bool = True
    to_scalar: Callable[[Any], Any] = np.ndarray.item
    to_list: Callable[[Any], Any] = np.ndarray.tolist
    unstack: Callable[[Any], Any] = tuple
    take_pixels: Callable[[Any, Any, Any], Any] = _take_pixels
    argmax: Callable[[Any], Any] = np.ndarray.argmax
    reduce_min: Callable[[Any], Any] = _find_minimum
    min: Callable[[Any, Any], Any] = min
    max: Callable[[Any, Any], Any] = max
    cos: Callable[[Any], Any] = math.cos
    sin: Callable[[Any], Any] = math.sin
    log: Callable[[Any], Any] = math.log
    atan2: Callable[[Any, Any], Any] = math.atan2
    remainder: Callable[[Any, Any], Any] = math.remainder
    dist: Callable[[Any, Any], Any] = math.dist


EAGER_OPS = ArrayOps()
