"""A door's camera, read by a thread of its own so that a stalled one delays nothing else."""

import logging
import threading
import time
from collections.abc import Callable
from contextlib import closing
from dataclasses import replace
from typing import Literal

from tfedge.errors import InputError
from tfedge.io.frames import Frame
from tfedge.io.sources import is_live
from tfedge.io.sources.live import CameraLostError, FrameStream
from tfedge.io.urls import is_url, redact_urls
from tfedge.palms.subject_change import StreamClock

CameraState = Literal["starting", "online", "stalled", "offline"]
STALL_TIMEOUT_S = 2.0
# An error such as a rejected password is retried rarely, since cameras lock an account after a few attempts.
_RECONNECT_INTERVAL_S, _ERROR_RETRY_INTERVAL_S = 1.0, 600.0
# A recording that falls further behind its schedule, as on a busy CPU, does not catch up.
_MAX_PLAYBACK_LAG_S = 1.0
log = logging.getLogger(__name__)


class CameraFeed:
    """The latest frame of a camera. A recording plays in real time, and repeats.

    Args:
        door_name: Names the frames, as NAME#INDEX.
        source: The camera or the recording.
        open_frames: Opens `source`, with the keyword `stop`.
        stop: Ends `read_frames`.

    Attributes:
        frame_count: The number of frames received.
        has_depth: Whether any frame has had depth. A camera whose depth fails does not become a 2-D camera.
        error: Why the source is closed, or None.
    """

    def __init__(
        self, door_name: str, source: str, open_frames: Callable[..., FrameStream], stop: threading.Event
    ) -> None:
        self._door_name, self._source, self._open_frames, self._stop = door_name, source, open_frames, stop
        self._condition, self._playback_s = threading.Condition(), 0.0
        self._frame: Frame | None = None
        self.frame_count, self.has_depth = 0, False
        self.error: str | None = None

    def get_state(self) -> CameraState:
        if self.error:
            return "offline"
        return "starting" if self._frame is None else "online" if self.get_frame() else "stalled"

    def get_frame(self) -> Frame | None:
        """Return the latest frame, whose `time_s` is its arrival by `time.monotonic`, or None if it is stale."""
        frame = self._frame
        return frame if frame and time.monotonic() - (frame.time_s or 0) < STALL_TIMEOUT_S else None

    def wait_for_frame(self, previous: Frame | None) -> Frame | None:
        """Return the latest frame once it is not `previous`, or None after `STALL_TIMEOUT_S`."""

        def get_new_frame() -> Frame | None:
            frame = self.get_frame()
            return None if frame is previous else frame

        with self._condition:
            return self._condition.wait_for(get_new_frame, STALL_TIMEOUT_S)

    def read_frames(self) -> None:
        """Read the source until `stop` is set, and reopen it after each error or end."""
        while not self._stop.is_set():
            try:
                with closing(self._open_frames(self._source, stop=self._stop)) as frames:
                    for frame in frames if is_live(self._source) else self._pace_frames(frames):
                        self._publish_frame(frame)
            except Exception as error:
                message = redact_urls(error if isinstance(error, InputError) else repr(error))
                if message != self.error:
                    log.warning("door %s: %s", self._door_name, message)
                self.error = message
                is_permanent = isinstance(error, InputError) and not isinstance(error, CameraLostError)
                is_rate_limited = is_permanent and is_url(self._source)
                self._stop.wait(_ERROR_RETRY_INTERVAL_S if is_rate_limited else _RECONNECT_INTERVAL_S)

    def _pace_frames(self, frames: FrameStream) -> FrameStream:
        clock, previous_s = StreamClock(), 0.0
        for frame in frames:
            interval_s = (now_s := clock(frame.time_s)) - previous_s
            self._playback_s, previous_s = self._playback_s + interval_s, now_s
            if time.monotonic() - self._playback_s > _MAX_PLAYBACK_LAG_S:
                self._playback_s = time.monotonic()
            self._stop.wait(self._playback_s - time.monotonic())
            yield frame

    def _publish_frame(self, frame: Frame) -> None:
        if self.error:
            log.warning("door %s: the camera is back", self._door_name)
        with self._condition:
            self.has_depth |= frame.depth_mm is not None
            self._frame = replace(frame, time_s=time.monotonic(), name=f"{self._door_name}#{self.frame_count}")
            self.frame_count, self.error = self.frame_count + 1, None
            self._condition.notify_all()
