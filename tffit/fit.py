"""`model.fit` into a run directory, with logging and resumption."""

import contextlib
import logging
import math
import time
from collections.abc import Callable, Iterator
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from llvmlite.binding import get_host_cpu_features

from tfedge.errors import InputError
from tfedge.output_redirection import suppress_stderr
from tffit.backend import is_writer
from tffit.batches import BatchFn
from tffit.dataset import create_dataset
from tffit.distribute import average_statistics, get_strategy
from tffit.hardware import describe_hardware
from tffit.loss_scaling import restore_checkpoint
from tffit.precision import use_dtype_policy
from tffit.run import Run

log = logging.getLogger(__name__)


class DivergedError(InputError):
    """The loss or the weights became non-finite. The run keeps the checkpoint of its last finite epoch."""


def _create_sharded_dataset(build_batch: BatchFn, start: int, stop: int, batch_size: int) -> Any:
    """Return a dataset in which each worker builds only its rows of a batch, and splits them among its devices."""
    replica_count = get_strategy().num_replicas_in_sync
    if replica_count == 1:
        return create_dataset(build_batch, start, stop, workers=None)
    if batch_size % replica_count:
        raise InputError(f"batch_size: {batch_size} is not divisible by the {replica_count} devices")

    def create_worker_dataset(context: tf.distribute.InputContext) -> tf.data.Dataset:
        rows = slice(context.input_pipeline_id, None, context.num_input_pipelines)
        return create_dataset(build_batch, start, stop, rows, workers=None).rebatch(
            batch_size // replica_count, drop_remainder=True
        )

    return get_strategy().distribute_datasets_from_function(create_worker_dataset)


@contextlib.contextmanager
def enter_training_scope(seed: int, convolutional: bool = False) -> Iterator[None]:
    """Set the random `seed`, and distribute models built in the block over all devices, in mixed precision on GPUs.

    A `convolutional` model also trains in mixed precision on a CPU that has bfloat16 arithmetic.
    """
    get_strategy()
    keras.utils.set_random_seed(seed)
    policy = keras.config.dtype_policy()
    if tf.config.get_visible_devices("GPU"):
        policy = "mixed_float16"
    elif convolutional and get_host_cpu_features().get("avx512bf16"):
        policy = "mixed_bfloat16"
    with use_dtype_policy(policy), get_strategy().scope():
        yield


def fit_model(
    run: Run,
    model: keras.Model,
    build_batch: BatchFn,
    batch_size: int,
    steps: int,
    epochs: int,
    validation: tf.data.Dataset | None = None,
    measure: Callable[[], dict[str, float]] = dict,
) -> None:
    """Train the compiled `model` for `epochs` of `steps` batches, resuming from the checkpoint of `run`.

    `measure` returns additional metrics after each epoch, of a kind that cannot be computed per batch.

    Raises:
        InputError: If the checkpoint does not match `model`, or `batch_size` is not divisible by the device count.
        DivergedError: If the loss or the weights become non-finite.
    """
    history = run.history
    if history:
        try:
            restore_checkpoint(model, run.model_path)
        except ValueError as error:
            raise InputError(
                f"{run.model_path}: cannot resume, as its weights do not match the model; "
                "choose another directory, or restart with `force=True`"
            ) from error
    if len(history) >= epochs:
        return
    log.info("Training in %s on %s", keras.config.dtype_policy().name, describe_hardware())
    if history:
        log.info("Resuming %s after epoch %d of %d", run.directory, len(history), epochs)
    if get_strategy().num_replicas_in_sync > 1:
        # XLA cannot compile a step that exchanges gradients.
        model.jit_compile = False
    # TensorFlow traces a step twice if the first trace creates variables.
    if not model.optimizer.built:
        model.optimizer.build(model.trainable_variables)
    log_callbacks = [keras.callbacks.TensorBoard(run.log_directory, write_graph=False)] if is_writer() else []
    # Keras writes its progress bar to stdout, which is reserved for results. XLA's log messages are discarded.
    with suppress_stderr() as terminal, contextlib.redirect_stdout(terminal):
        model.fit(
            _create_sharded_dataset(build_batch, len(history) * steps, epochs * steps, batch_size),
            initial_epoch=len(history),
            epochs=epochs,
            steps_per_epoch=steps,
            validation_data=validation,
            shuffle=False,
            verbose=1 if terminal.isatty() else 2,
            callbacks=[_CheckpointCallback(run, history, measure), *log_callbacks],
        )


class _CheckpointCallback(keras.callbacks.Callback):
    def __init__(self, run: Run, history: list[dict[str, float]], measure: Callable[[], dict[str, float]]) -> None:
        super().__init__()
        self.run, self.history, self.measure = run, history, measure

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        self.epoch_start_s = time.monotonic()

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        average_statistics(self.model)
        if not (math.isfinite(logs["loss"]) and all(np.isfinite(w).all() for w in self.model.get_weights())):
            checkpoint_status = f"keeps the weights of epoch {epoch}" if epoch else "has no finished epoch"
            raise DivergedError(
                f"{self.run.directory}: training diverged; the run {checkpoint_status}. Try a lower learning_rate"
            )
        logs.update(self.measure())
        self.history.append(
            {**{k: float(v) for k, v in logs.items()}, "seconds": time.monotonic() - self.epoch_start_s}
        )
        self.run.save_checkpoint(self.model, self.history)
