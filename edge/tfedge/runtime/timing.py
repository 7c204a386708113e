"""Latency measurement."""

import time
from collections.abc import Callable

import numpy as np


def measure_median_ms(call: Callable[[], object], repeats: int) -> float:
    """Return the median latency of `call` over `repeats` calls, after one warm-up call."""
    times = []
    for _ in range(repeats + 1):
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return 1000 * float(np.median(times[1:]))
