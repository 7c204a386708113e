"""Training on every local GPU, or on several machines named by TF_CONFIG."""

import os
from functools import cache
from typing import Any

import tensorflow as tf


@cache
def get_strategy() -> Any:
    """Return the process's distribution strategy. With TF_CONFIG, call this before TensorFlow runs any op."""
    if "TF_CONFIG" in os.environ:
        return _MultiWorkerStrategy()
    devices = tf.config.list_logical_devices("GPU") or tf.config.list_logical_devices("CPU")
    return tf.distribute.MirroredStrategy(devices) if len(devices) > 1 else tf.distribute.get_strategy()


def average_statistics(model: Any) -> None:
    """Average the batch normalization statistics of `model` across replicas, which Keras leaves unsynchronized."""
    statistics = [weight.value for weight in model.non_trainable_weights if weight.dtype == "float32"]

    def average_replicas() -> None:
        means = tf.distribute.get_replica_context().all_reduce("mean", [tf.identity(v) for v in statistics])
        for variable, mean in zip(statistics, means, strict=True):
            variable.assign(mean)

    if statistics and get_strategy().num_replicas_in_sync > 1:
        get_strategy().run(average_replicas)


class _MultiWorkerStrategy(tf.distribute.MultiWorkerMirroredStrategy):
    """Adds the two reductions that Keras 3's `fit` requests and the base strategy rejects."""

    def reduce(self, reduce_op: Any, value: Any, axis: int | None) -> Any:
        # Keras reduces a whole batch of nested inputs only to infer their shapes, and scalar logs along axis 0.
        if tf.nest.is_nested(value):
            return tf.nest.map_structure(lambda part: self.experimental_local_results(part)[0], value)
        if self.experimental_local_results(value)[0].shape.rank == 0:
            axis = None
        return super().reduce(reduce_op, value, axis)
