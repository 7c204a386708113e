"""The time-bounded training loop of the bundled networks, on any Keras backend."""

import json
import logging
import math
import time
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import keras

from tffit.backend import get_tensorflow, should_jit_compile
from tffit.optimizers import create_optimizer
from tffit.replay import ReplayBuffer

log = logging.getLogger(__name__)
_WARMUP_FRACTION = 0.04


@dataclass(frozen=True)
class PretrainingSchedule:
    """One cycle of warm-up and linear decay, which ends after `sample_count` samples or `timeout_s`, if that is sooner.

    Attributes:
        segment_steps: Steps between updates of the learning rate, checkpoints and mining passes.
        replay_capacity: Batches kept for repetition while the simulator is behind.
        worker_count: Simulator processes. None uses every core.
    """

    sample_count: int
    learning_rate: float
    batch_size: int = 512
    timeout_s: float = math.inf
    segment_steps: int = 400
    replay_capacity: int = 64
    worker_count: int | None = None
    seed: int = 0


def run_pretraining(
    model: keras.Model,
    read_batches: Callable[[int], Iterator[Any]],
    path: Path,
    schedule: PretrainingSchedule,
    end_segment: Callable[[], dict[str, float]] = dict,
) -> None:
    """Train in segments. Each saves the weights and a history, from which a later call resumes with a new optimizer.

    Args:
        model: A model that computes its own loss.
        read_batches: Returns an endless iterator of batches, given the index of the first.
        path: The weights file. The history is written beside it.
        schedule: The length and the learning rate of the training.
        end_segment: Called after each segment. It returns additional metrics for the history.

    Raises:
        FloatingPointError: If the loss is not finite.
    """
    history_path = path.with_name(f"{path.name}.json")
    history = json.loads(history_path.read_text()) if history_path.exists() else []
    if history:
        model.load_weights(path)
    progress, sample_count = (history[-1]["progress"], history[-1]["samples"]) if history else (0.0, 0)
    model.compile(create_optimizer("muon", schedule.learning_rate, "none", None), jit_compile=should_jit_compile(False))
    deadline = time.monotonic() + schedule.timeout_s
    source = read_batches(sample_count // schedule.batch_size)
    with closing(ReplayBuffer(source, schedule.replay_capacity, schedule.seed)) as batches:
        # The first segment compiles, so it is short and does not count against the schedule.
        steps, is_compiled = max(schedule.segment_steps // 20, 1), False
        while progress < 1:
            warmup = min(0.1 + progress / _WARMUP_FRACTION, 1)
            model.optimizer.learning_rate = schedule.learning_rate * warmup * (1 - progress)
            start = time.monotonic()
            logs = model.fit(_wrap_for_fit(batches), steps_per_epoch=steps, verbose=0, shuffle=False).history
            metrics = {name: values[0] for name, values in logs.items()} | end_segment()
            if not math.isfinite(metrics["loss"]):
                raise FloatingPointError(f"{path}: loss={metrics['loss']} at progress={progress:.3f}")
            seconds, sample_count = time.monotonic() - start, sample_count + steps * schedule.batch_size
            time_progress = is_compiled * (1 - progress) * seconds / max(deadline - start, 1e-3)
            progress += max(steps * schedule.batch_size / schedule.sample_count, time_progress)
            fresh_count = batches.fresh_batch_count * schedule.batch_size
            counts = {"progress": progress, "samples": sample_count, "fresh_samples": fresh_count, "seconds": seconds}
            history.append({**counts, **metrics})
            log.info("%s: %s", path.name, ", ".join(f"{name}={value:.4g}" for name, value in history[-1].items()))
            _save_weights(model, path)
            history_path.write_text(json.dumps(history))
            steps, is_compiled = schedule.segment_steps, True


def _wrap_for_fit(batches: Iterator[Any]) -> Any:
    """Return `batches` in a type that `fit` accepts. From a generator, TensorFlow would idle after each segment."""
    if not get_tensorflow():
        return (batch for batch in batches)
    from tffit.dataset import wrap_batches

    return wrap_batches(lambda: batches, next(batches))


def _save_weights(model: keras.Model, path: Path) -> None:
    """Save atomically, and without the optimizer's state, which is three times the size of the weights."""
    optimizer, model.optimizer = model.optimizer, None
    temporary_path = path.with_name(f"partial-{path.name}")
    model.save_weights(temporary_path)
    model.optimizer = optimizer
    temporary_path.replace(path)
