"""Delivery of events from the doors' threads to asyncio subscribers."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

_MAX_QUEUED_EVENTS = 256
# The event's type and its JSON-serializable data.
Event = tuple[str, dict[str, Any]]


class EventBus:
    """Publishes events to the current subscribers. It keeps no history, and a subscriber cannot block a door."""

    def __init__(self) -> None:
        self._subscribers: dict[asyncio.Queue[Event], asyncio.AbstractEventLoop] = {}

    def publish_event(self, event_type: str, data: dict[str, Any]) -> None:
        """Queue an event for each subscriber, from any thread."""
        for queue, loop in self._subscribers.copy().items():
            # The loop is closed at shutdown.
            with suppress(RuntimeError):
                loop.call_soon_threadsafe(_put_unless_full, queue, (event_type, data))

    @contextmanager
    def open_subscription(self) -> Iterator["asyncio.Queue[Event]"]:
        """Yield a queue of the events from now on. Events are dropped while it is full."""
        queue: asyncio.Queue[Event] = asyncio.Queue(_MAX_QUEUED_EVENTS)
        self._subscribers[queue] = asyncio.get_running_loop()
        try:
            yield queue
        finally:
            del self._subscribers[queue]


def _put_unless_full(queue: "asyncio.Queue[Event]", event: Event) -> None:
    with suppress(asyncio.QueueFull):
        queue.put_nowait(event)
