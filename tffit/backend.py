"""Queries about the Keras backend and the training process. They also work on JAX, without TensorFlow installed."""

import importlib
import json
import os
from typing import Any

import keras


def get_tensorflow() -> Any:
    """Return the `tensorflow` module if it is the Keras backend, or else None."""
    return importlib.import_module("tensorflow") if keras.backend.backend() == "tensorflow" else None


def should_jit_compile(on_tensorflow: bool) -> bool:
    """Return `jit_compile` for `compile`: `on_tensorflow`, but always True on JAX, which would run op by op.

    TensorFlow has fast kernels without XLA.
    """
    return on_tensorflow or keras.backend.backend() == "jax"


def get_replica_count() -> int:
    """Return the replica count of the current step. Gradients are summed, so a custom loss divides by it."""
    tf = get_tensorflow()
    return tf.distribute.get_strategy().num_replicas_in_sync if tf else 1


def is_writer() -> bool:
    """Return whether this process writes the run: the only process, or TF_CONFIG's chief or first worker."""
    config = json.loads(os.environ.get("TF_CONFIG", "{}"))
    task = config.get("task", {})
    chief_type = "chief" if "chief" in config.get("cluster", {}) else "worker"
    return (task.get("type", chief_type), int(task.get("index", 0))) == (chief_type, 0)
