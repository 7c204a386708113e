"""Loss scaling for float16 that is consistent across replicas, and survives resuming on another kind of device."""

import zipfile
from pathlib import Path
from typing import Any

import h5py
import keras
import numpy as np

from tffit.backend import get_replica_count, get_tensorflow
from tffit.keras_schema import register_stored_class


@register_stored_class("tffit>LossScaleOptimizer")
class LossScaleOptimizer(keras.optimizers.LossScaleOptimizer):
    """Keras's optimizer, changed so that all replicas skip a step in which any replica overflows.

    The base class checks only the first replica, before gradients are summed, so an overflow on another would make the
    weights NaN.
    """

    def apply(self, grads: Any, trainable_variables: Any = None) -> None:
        if get_replica_count() > 1:
            tf = get_tensorflow()
            context = tf.distribute.get_replica_context()
            overflows = context.all_reduce("sum", tf.cast(tf.logical_not(self.check_finite(grads)), "float32"))
            grads = list(grads)
            first = next(i for i, gradient in enumerate(grads) if gradient is not None)
            grads[first] += tf.cast(tf.where(overflows > 0, np.nan, 0.0), grads[first].dtype)
        super().apply(grads, trainable_variables)


def with_loss_scaling(optimizer: Any) -> Any:
    """Return `optimizer`, wrapped with loss scaling if the global policy computes in float16."""
    return LossScaleOptimizer(optimizer) if keras.config.dtype_policy().compute_dtype == "float16" else optimizer


def restore_checkpoint(model: keras.Model, path: Path) -> None:
    """Load a compiled model's weights and its optimizer's state, whether or not they were saved with loss scaling.

    Keras skips a saved optimizer of another shape, which would reset its moments and its schedule.
    """
    optimizer = model.optimizer
    optimizer.build(model.trainable_variables)
    with zipfile.ZipFile(path) as archive, archive.open("model.weights.h5") as stored, h5py.File(stored) as weights:
        was_scaled = "optimizer/inner_optimizer" in weights
    if was_scaled and not hasattr(optimizer, "inner_optimizer"):
        model.optimizer = LossScaleOptimizer(optimizer)
        model.optimizer.build(model.trainable_variables)
    elif not was_scaled:
        model.optimizer = getattr(optimizer, "inner_optimizer", optimizer)
    model.load_weights(path)
    model.optimizer = optimizer
