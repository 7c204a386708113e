"""Indexed batches, generated on several cores while the model trains."""

import mmap
import multiprocessing
import os
import signal
import sys
import threading
import time
import warnings
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ProcessPoolExecutor
from typing import Any

import numpy as np
from keras import tree

# Maps a batch index and a slice of its rows to those rows. All batches have the same shapes.
BatchFn = Callable[[int, slice], Any]

_MAX_WORKERS, _PREFETCH_PER_WORKER = 16, 2
# Set in each worker. It builds the batch with a given index, and writes it to a shared-memory slot.
_fill_slot: Callable[[int, int], None]


def stack_examples(examples: list[Any]) -> Any:
    """Stack `examples`, which share one nested structure, into a float32 batch."""
    return tree.map_structure(lambda *values: np.stack(values, dtype=np.float32), *examples)


def generate_batches(
    build_batch: BatchFn, batch_indices: Iterable[int], rows: slice, workers: int | None
) -> Iterator[Any]:
    """Generate the `rows` of each batch in `batch_indices`.

    A batch depends only on its index, so the data is the same after a resume and for any number of `workers`. With
    `workers=1` the calling thread builds the batches, with more that many processes do, and None uses every core.
    """
    worker_count = workers or get_default_worker_count()
    if worker_count == 1:
        return (build_batch(batch_index, rows) for batch_index in batch_indices)
    return _generate_in_processes(lambda batch_index: build_batch(batch_index, rows), iter(batch_indices), worker_count)


def get_default_worker_count() -> int:
    """Return one worker per core, since idle workers sleep. Only on Linux is it safe to fork with TensorFlow loaded."""
    return min(len(os.sched_getaffinity(0)), _MAX_WORKERS) if sys.platform == "linux" else 1


def _generate_in_processes(
    build_batch: Callable[[int], Any], batch_indices: Iterator[int], worker_count: int
) -> Iterator[Any]:
    """Generate batches in forked workers, which inherit `build_batch` and its data.

    Simulation is mostly Python code, which threads cannot parallelize. Batches are returned in shared memory, since a
    pipe would take a fifth of the workers' time.
    """
    first_batch = build_batch(next(batch_indices))
    slots = [
        list(map(_allocate_shared_array, tree.flatten(first_batch)))
        for _ in range(worker_count * _PREFETCH_PER_WORKER + 1)
    ]

    def fill_slot(batch_index: int, slot: int) -> None:
        for shared, values in zip(slots[slot], tree.flatten(build_batch(batch_index)), strict=True):
            shared[...] = values

    def pop_oldest_batch() -> Any:
        future, slot = pending.popleft()
        future.result()
        return tree.pack_sequence_as(first_batch, [shared.copy() for shared in slots[slot]])

    pool = ProcessPoolExecutor(
        worker_count, multiprocessing.get_context("fork"), _initialize_worker, (fill_slot, os.getpid())
    )
    pending: deque[tuple[Future[None], int]] = deque()
    try:
        with warnings.catch_warnings():
            # Python and JAX warn about forking a multithreaded process. Those threads are the backend's, which no
            # worker uses.
            warnings.filterwarnings("ignore", ".*fork")
            pool.submit(int).result()
        yield first_batch
        for position, batch_index in enumerate(batch_indices):
            slot = position % len(slots)
            pending.append((pool.submit(_fill_in_worker, batch_index, slot), slot))
            if len(pending) == len(slots):
                yield pop_oldest_batch()
        while pending:
            yield pop_oldest_batch()
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


def _allocate_shared_array(array: np.ndarray) -> np.ndarray:
    return np.frombuffer(mmap.mmap(-1, array.nbytes), array.dtype).reshape(array.shape)


def _initialize_worker(fill_slot: Callable[[int, int], None], parent_pid: int) -> None:
    global _fill_slot
    _fill_slot = fill_slot
    signal.signal(signal.SIGINT, signal.SIG_IGN)

    def exit_with_parent() -> None:
        while os.getppid() == parent_pid:
            time.sleep(0.5)
        os._exit(0)

    threading.Thread(target=exit_with_parent, daemon=True).start()


def _fill_in_worker(batch_index: int, slot: int) -> None:
    _fill_slot(batch_index, slot)
