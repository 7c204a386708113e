"""Measuring time on a device whose wall clock may be unset, or may jump."""

import math
import time
from typing import NamedTuple

DAY_S = 86_400
# 2026-01-01 UTC. An earlier reading comes from a clock that was never set, as on a board without a battery.
MIN_VALID_TIME_S = 1_767_225_600
# A larger step of the wall clock counts only as far as the monotonic clock confirms it. This one spans a weekend.
MAX_UNCONFIRMED_STEP_S = 3 * DAY_S


class ClockState(NamedTuple):
    """The last reading of both clocks, and what the readings so far establish.

    Attributes:
        wall_s, monotonic_s: `time.time()` and `time.monotonic()`.
        elapsed_s: The time since the first reading, without the wall clock's jumps.
        origin_s: The Unix time at which `elapsed_s` was 0, or an earlier one. It is 0 while the clock is unset.
        min_time_s: A lower bound of the Unix time.
    """

    wall_s: float
    monotonic_s: float
    elapsed_s: float = 0.0
    origin_s: float = 0.0
    min_time_s: float = 0.0


def advance_clock(state: ClockState | None, *, reset: bool = False) -> ClockState:
    """Return `state` updated with a reading of the clocks.

    Args:
        state: The previous state, or None at the first reading.
        reset: Lower `min_time_s` to the wall clock, unless that is unset. This undoes a clock that was ahead.
    """
    wall_s, monotonic_s = time.time(), time.monotonic()
    state = state or ClockState(wall_s, monotonic_s)
    step_s = wall_s - state.wall_s
    if abs(step_s) > MAX_UNCONFIRMED_STEP_S:
        # The monotonic clock restarts at boot, so either value is a lower bound of the time that has passed.
        uptime_s = monotonic_s - state.monotonic_s if monotonic_s >= state.monotonic_s else monotonic_s
        step_s = max(0, min(step_s, uptime_s))
    elapsed_s = state.elapsed_s + step_s
    origin_s, min_time_s = state.origin_s, state.min_time_s
    if (reset or not origin_s) and wall_s >= MIN_VALID_TIME_S:
        origin_s, min_time_s = min(origin_s or math.inf, wall_s - elapsed_s), min(min_time_s, wall_s)
    min_time_s = max(min_time_s, min(wall_s, origin_s + elapsed_s))
    return ClockState(wall_s, monotonic_s, elapsed_s, origin_s, min_time_s)
