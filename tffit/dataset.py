"""Indexed batches as a `tf.data.Dataset`."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

import tensorflow as tf

from tffit.batches import BatchFn, generate_batches


def create_dataset(
    build_batch: BatchFn, start: int, stop: int, rows: slice = slice(None), workers: int | None = 1
) -> tf.data.Dataset:
    """Return a prefetched dataset of the batches `start` to `stop`. Other arguments are as in `generate_batches`."""
    dataset = wrap_batches(
        lambda: generate_batches(build_batch, range(start, stop), rows, workers), build_batch(start, rows)
    )
    return dataset.apply(tf.data.experimental.assert_cardinality(stop - start)).prefetch(4)


def wrap_batches(read_batches: Callable[[], Iterable[Any]], example_batch: Any) -> tf.data.Dataset:
    """Return a dataset that iterates over `read_batches()`, whose batches have the shapes of `example_batch`."""

    def generate_flat_batches() -> Iterator[tuple[Any, ...]]:
        for batch in read_batches():
            yield tuple(tf.nest.flatten(batch))

    specs = tuple(tf.TensorSpec(array.shape, array.dtype) for array in tf.nest.flatten(example_batch))
    flat = tf.data.Dataset.from_generator(generate_flat_batches, output_signature=specs)
    dataset = flat.map(lambda *values: tf.nest.pack_sequence_as(example_batch, values))
    return dataset.with_options(create_options_without_autotune())


def create_options_without_autotune() -> tf.data.Options:
    """Return options that disable autotuning, whose exponential backoff can delay the end of an iteration."""
    options = tf.data.Options()
    options.autotune.enabled = False
    return options
