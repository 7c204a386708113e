"""Experience replay of simulated batches, for an accelerator that trains faster than the CPUs simulate."""

import threading
from collections import deque
from collections.abc import Iterator
from typing import Any

import numpy as np
from keras import ops, tree


class ReplayBuffer:
    """An endless iterator that yields each batch of `source` once, and repeats recent ones instead of waiting.

    A background thread reads `source` and keeps the last `capacity` batches in the accelerator's memory. When training
    is the slower side, as on a CPU, no batch is repeated.

    Attributes:
        fresh_batch_count: The number of distinct batches yielded.
    """

    def __init__(self, source: Iterator[Any], capacity: int, seed: int = 0) -> None:
        self.fresh_batch_count = 0
        self._capacity, self._rng = capacity, np.random.default_rng(seed)
        self._unused: deque[Any] = deque([_to_device(next(source))])
        self._used: deque[Any] = deque(maxlen=capacity)
        self._changed, self._is_closed = threading.Condition(), False
        self._error: Exception | None = None
        self._thread = threading.Thread(target=self._read_source, args=(source,), daemon=True)
        self._thread.start()

    def __iter__(self) -> "ReplayBuffer":
        return self

    def __next__(self) -> Any:
        with self._changed:
            if self._error:
                raise self._error
            if not self._unused:
                return self._used[self._rng.integers(len(self._used))]
            self._used.append(self._unused.popleft())
            self.fresh_batch_count += 1
            self._changed.notify()
            return self._used[-1]

    def close(self) -> None:
        """Stop reading `source`."""
        with self._changed:
            self._is_closed = True
            self._changed.notify()
        self._thread.join()

    def _read_source(self, source: Iterator[Any]) -> None:
        try:
            for batch in map(_to_device, source):
                with self._changed:
                    self._changed.wait_for(lambda: self._is_closed or len(self._unused) < self._capacity)
                    if self._is_closed:
                        return
                    self._unused.append(batch)
        except Exception as error:
            self._error = error


def _to_device(batch: Any) -> Any:
    return tree.map_structure(ops.convert_to_tensor, batch)
