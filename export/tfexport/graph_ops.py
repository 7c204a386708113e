"""The TensorFlow counterpart of `EAGER_OPS`, and conversions of the named tuples that traced code works with."""

from collections.abc import Callable
from typing import Any, NamedTuple

import keras
import numpy as np
import tensorflow as tf

from tfedge.runtime.array_ops import ArrayOps
from tfexport.pipeline import Pipeline, call_signature


class FlatImage(NamedTuple):
    """An image in `buffer` (1, N), whose `size` (3,) is its width, height and row stride as int32."""

    buffer: Any
    size: Any

    @property
    def shape(self) -> tuple[Any, Any]:
        width, height, _ = tf.unstack(tf.cast(self.size, tf.float32))
        return height, width


def _take_pixels(image: FlatImage, rows: Any, columns: Any) -> Any:
    indices = tf.cast(rows, tf.int32) * image.size[2] + tf.cast(columns, tf.int32)
    indices = tf.minimum(tf.maximum(tf.reshape(indices, [-1]), 0), image.buffer.shape[1] - 1)
    return tf.reshape(tf.gather(image.buffer, indices, axis=1), rows.shape)


def _to_scalar(array: Any) -> Any:
    return tf.reshape(array, ())


def _find_argmax(vector: Any) -> Any:
    return tf.argmax(vector, output_type=tf.int32)


def _compute_remainder(x: Any, y: Any) -> Any:
    return x - y * tf.floor(x / y + 0.5)


def _compute_distance(a: Any, b: Any) -> Any:
    return tf.sqrt(tf.reduce_sum(tf.math.squared_difference(a, b)))


GRAPH_OPS = ArrayOps(
    xp=keras.ops,
    is_eager=False,
    to_scalar=_to_scalar,
    to_list=tf.unstack,
    unstack=tf.unstack,
    take_pixels=_take_pixels,
    argmax=_find_argmax,
    reduce_min=tf.reduce_min,
    min=tf.minimum,
    max=tf.maximum,
    cos=tf.cos,
    sin=tf.sin,
    log=tf.math.log,
    atan2=tf.atan2,
    remainder=_compute_remainder,
    dist=_compute_distance,
)


def pack_state(state: Any) -> Any:
    """Return the floats, booleans and arrays in the nested tuple `state` as one float32 vector."""
    return tf.concat([tf.reshape(tf.cast(leaf, tf.float32), [-1]) for leaf in tf.nest.flatten(state)], 0)


def unpack_state(vector: Any, example: Any) -> Any:
    """Invert `pack_state`, for a state with the structure and the shapes of `example`."""
    leaves = tf.nest.flatten(example)
    parts = tf.split(vector, [np.size(leaf) for leaf in leaves])
    values = [tf.reshape(part, np.shape(leaf)) for part, leaf in zip(parts, leaves, strict=True)]
    values = [value > 0.0 if isinstance(leaf, bool) else value for value, leaf in zip(values, leaves, strict=True)]
    return tf.nest.pack_sequence_as(example, values)


class Subroutine:
    """A function of nested tuples that is traced once, however many call sites it has.

    Args:
        name: Its name among the subroutines of `convert_pipelines`, which must be given `self.pipeline`.
        function: The function.
        arguments: Its arguments, as `tf.TensorSpec`s in nested tuples.
        result: An example of its result, which has only floats.
    """

    def __init__(self, name: str, function: Callable[..., Any], arguments: tuple[Any, ...], result: Any) -> None:
        def call_flat(**inputs: Any) -> dict[str, Any]:
            values = tf.nest.pack_sequence_as(arguments, [inputs[key] for key in sorted(inputs)])
            return _to_named_leaves(function(*values))

        self._name, self._result = name, result
        self.pipeline = Pipeline(call_flat, _to_named_leaves(arguments))

    def __call__(self, *arguments: Any) -> Any:
        shapes = {key: np.shape(leaf) for key, leaf in _to_named_leaves(self._result).items()}
        outputs = call_signature(self._name, shapes, **_to_named_leaves(arguments))
        return tf.nest.pack_sequence_as(self._result, [outputs[key] for key in shapes])


def _to_named_leaves(structure: Any) -> dict[str, Any]:
    return {f"value{index:02}": leaf for index, leaf in enumerate(tf.nest.flatten(structure))}
