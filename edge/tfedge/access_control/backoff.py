"""Rate limiting of failed match attempts."""

import math

MIN_FAILURES_TO_DELAY, _INITIAL_DELAY_S, MAX_DELAY_S, RESET_TIMEOUT_S = 5, 1.0, 30.0, 300.0


class FailureBackoff:
    """Exponential backoff: a delay of 1 s after five consecutive failures, doubled by each further one up to 30 s.

    A match resets the failure count, and so do 300 s without a failure.
    """

    def __init__(self) -> None:
        self._failure_count, self._last_failure_s, self._delay_s = 0, -math.inf, 0.0

    def get_delay_s(self, now_s: float) -> float:
        """Return the seconds from `now_s` until the next attempt is allowed."""
        return max(0.0, self._last_failure_s + self._delay_s - now_s)

    def record_attempt(self, matched: bool, now_s: float) -> None:
        if matched or now_s - self._last_failure_s > RESET_TIMEOUT_S:
            self._failure_count, self._delay_s = 0, 0.0
        if not matched:
            self._failure_count, self._last_failure_s = self._failure_count + 1, now_s
            if self._failure_count >= MIN_FAILURES_TO_DELAY:
                self._delay_s = min(max(2 * self._delay_s, _INITIAL_DELAY_S), MAX_DELAY_S)
