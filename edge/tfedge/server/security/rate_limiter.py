"""A token bucket for each client."""

import time
from collections import OrderedDict
from collections.abc import Hashable

_MAX_CLIENTS = 10_000


class RateLimiter:
    """Allows each client `burst` events at once, and `rate_per_s` on average. It is not thread-safe."""

    def __init__(self, rate_per_s: float, burst: int) -> None:
        self._interval_s, self._burst = 1 / rate_per_s, burst
        # The time at which each client's bucket is full again.
        self._refill_times_s: OrderedDict[Hashable, float] = OrderedDict()

    def get_delay_s(self, client: Hashable) -> float:
        """Return the seconds until `client` is allowed another event, which is 0 if it is now."""
        backlog_s = self._refill_times_s.get(client, 0.0) - time.monotonic()
        return max(0.0, backlog_s - (self._burst - 1) * self._interval_s)

    def record_event(self, client: Hashable) -> float:
        """Count an event and return 0 if it is allowed. Otherwise return the delay, and count nothing."""
        if not (delay_s := self.get_delay_s(client)):
            previous_s = self._refill_times_s.pop(client, 0.0)
            self._refill_times_s[client] = max(previous_s, time.monotonic()) + self._interval_s
            if len(self._refill_times_s) > _MAX_CLIENTS:
                self._refill_times_s.popitem(last=False)
        return delay_s
