"""Live camera support: dropping stale frames, and reconnection."""

import logging
import threading
import time
from collections import deque
from collections.abc import Callable, Generator
from contextlib import closing
from typing import TypeVar

from tfedge.errors import InputError
from tfedge.io.frames import Frame

FrameStream = Generator[Frame, None, None]
FRAME_TIMEOUT_S = 5.0
_RETRY_INTERVAL_S, _STOP_POLL_INTERVAL_S = 1.0, 0.1
_Item = TypeVar("_Item")
log = logging.getLogger(__name__)


class CameraLostError(InputError):
    """A live camera is not connected, or has stopped."""


def drop_stale_frames(
    frames: Generator[_Item, None, None], stop: threading.Event | None = None
) -> Generator[_Item, None, None]:
    """Yield only the latest of `frames`. A background thread consumes them, so the driver's queue never fills.

    Setting `stop` ends the iteration, also while the camera is stalled.
    """
    latest: deque[_Item | Exception] = deque(maxlen=1)
    condition, closed = threading.Condition(), threading.Event()

    def publish_item(item: _Item | Exception) -> None:
        with condition:
            latest.append(item)
            condition.notify()

    def consume_frames() -> None:
        try:
            with closing(frames):
                while not closed.is_set():
                    publish_item(next(frames))
        except StopIteration:
            publish_item(CameraLostError("the camera has stopped; is it unplugged?"))
        except Exception as error:
            publish_item(error)

    thread = threading.Thread(target=consume_frames, daemon=True)
    thread.start()
    try:
        while True:
            # The timeout is doubled, since a camera's first frame is the slowest.
            timeout_s, start_s = 2 * FRAME_TIMEOUT_S, time.monotonic()
            with condition:
                while not condition.wait_for(lambda: latest, _STOP_POLL_INTERVAL_S):
                    if stop and stop.is_set():
                        return
                    if time.monotonic() - start_s > timeout_s:
                        raise CameraLostError(f"no frame received for {timeout_s:g} s; is the camera unplugged?")
                item = latest.pop()
            if isinstance(item, Exception):
                raise item
            yield item
    finally:
        closed.set()
        thread.join(_RETRY_INTERVAL_S)


def read_with_reconnect(open_camera: Callable[[], FrameStream], name: str, stop: threading.Event) -> FrameStream:
    """Yield frames from `open_camera()` until `stop` is set, retrying every `_RETRY_INTERVAL_S` while it is lost."""
    is_lost = False
    while True:
        try:
            with closing(open_camera()) as frames:
                for frame in frames:
                    if is_lost:
                        log.warning("%s is back", name)
                    is_lost = False
                    yield frame
        except CameraLostError as error:
            if not is_lost:
                log.warning("waiting for %s: %s", name, error)
            is_lost = True
        if stop.wait(_RETRY_INTERVAL_S):
            return
