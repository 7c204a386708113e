"""A served door: the thread that turns its camera's frames into decisions or an enrolment."""

import logging
import math
import threading
import time
from collections.abc import Callable, Iterator

from tfedge.access_control.events import AccessEvent, build_error_event
from tfedge.access_control.presentation import process_presentations
from tfedge.errors import InputError, Reason
from tfedge.io.frames import Frame
from tfedge.palms.enrollment.guided_capture import ENROLLMENT_SAMPLE_COUNT
from tfedge.palms.gallery.decision_log import log_failure
from tfedge.palms.gallery.permissions import normalize_badge
from tfedge.palms.recognizer import PalmRecognizer
from tfedge.server.config import DoorConfig
from tfedge.server.doors.badge_policy import BadgePolicy, find_badge_holder
from tfedge.server.doors.camera_feed import CameraFeed
from tfedge.server.doors.display import RESULT_DURATION_S, DisplayMessage, DisplayModel, format_prompt
from tfedge.server.doors.enrollment import DoorEnrollment, EnrollmentAbortedError

_ERROR_RETRY_INTERVAL_S, _FRAME_TIMEOUT_S = 1.0, 30.0
log = logging.getLogger(__name__)


class Door:
    """One door. `camera.read_frames` and `process_frames` each need a thread; other methods may be called from any.

    Args:
        name: The door's name.
        config: Its settings.
        recognizer: Its own recognizer, since calls to one model are serialized.
        on_decision: Called with each event, which has the further keys `door` and `badge_checked`.
        stop: Ends both threads.

    Attributes:
        processed_frame_count: The number of frames that were not dropped.
        enrollment: The enrolment in progress. The door makes no decisions meanwhile.
    """

    def __init__(
        self,
        name: str,
        config: DoorConfig,
        recognizer: PalmRecognizer,
        on_decision: Callable[[AccessEvent], None],
        stop: threading.Event,
    ) -> None:
        self.name, self.config = name, config
        self._recognizer, self._on_decision, self._stop = recognizer, on_decision, stop
        self.camera, self._display = CameraFeed(name, config.source, recognizer.model.open_frames, stop), DisplayModel()
        self.policy = BadgePolicy(name, config, lambda: self.camera.has_depth, self._display.record_frame)
        self.processed_frame_count, self._lock = 0, threading.Lock()
        self.enrollment: DoorEnrollment | None = None
        self._processing_error: str | None = None
        self._busy_since_s = math.inf

    def get_error(self) -> str | None:
        """Return why the door cannot process frames, or None if it can."""
        state = self.camera.get_state()
        if time.monotonic() - self._busy_since_s > _FRAME_TIMEOUT_S:
            return f"one frame has been in processing for over {_FRAME_TIMEOUT_S:g} s"
        if state == "online":
            return self._processing_error
        return self.camera.error or ("the camera is starting" if state == "starting" else "the camera sends no frames")

    def get_display_message(self) -> DisplayMessage:
        prompt = self._display.get_prompt()
        if enrollment := self.enrollment:
            progress = enrollment.sample_count / ENROLLMENT_SAMPLE_COUNT
            return DisplayMessage("enrolling", prompt or "Show an open palm to the camera", progress=progress)
        if result := self._display.get_result():
            return result
        if prompt:
            return DisplayMessage("prompt", prompt)
        if self.policy.has_pending_badge:
            return DisplayMessage("prompt", "Now show your palm")
        if self.policy.requires_badge:
            return DisplayMessage("badge", "Show your badge, then your palm")
        return DisplayMessage("idle", "Show your palm")

    def present_badge(self, badge: str) -> None:
        """Verify the next presentation against the holder of `badge`.

        Raises:
            InputError: If nobody has the badge, which is also reported as a decision.
        """
        badge = normalize_badge(badge)
        self.policy.set_badge(None)
        try:
            find_badge_holder(self._recognizer.gallery, badge)
        except InputError as error:
            log_failure(self._recognizer.gallery, error, self.name)
            self._report_event(build_error_event(self.name, error), badge_checked=True)
            raise
        self.policy.set_badge(badge)
        self._display.clear_result()

    def start_enrollment(self, enrollment: DoorEnrollment) -> None:
        """Queue `enrollment`, or raise `EnrollmentAbortedError` if the door is busy or has no frames."""
        with self._lock:
            if self.enrollment:
                raise EnrollmentAbortedError(f"someone else is being enrolled at {self.name}")
            if self.camera.get_state() != "online":
                raise EnrollmentAbortedError(f"the camera at {self.name} is not working: {self.get_error()}")
            self.enrollment = enrollment

    def process_frames(self) -> None:
        """Make decisions and enrolments until `stop` is set. No frame and no error ends this."""
        while not self._stop.is_set():
            self._display.reset_prompt()
            self._busy_since_s = math.inf
            try:
                if enrollment := self.enrollment:
                    self._run_enrollment(enrollment)
                    continue
                frames = self._iterate_frames(lambda: self.enrollment is None)
                for event in process_presentations(self._recognizer, frames, policy=self.policy):
                    self._report_event(event, self.policy.consume_badge())
            except Exception as error:
                message = build_error_event(self.name, error)["error"]
                if self._processing_error is None:
                    log.warning("door %s: %s", self.name, message, exc_info=not isinstance(error, InputError))
                self._processing_error = message
                self._stop.wait(_ERROR_RETRY_INTERVAL_S)

    def _iterate_frames(self, should_continue: Callable[[], bool]) -> Iterator[Frame]:
        """Yield the latest frames. A stall ends the iteration, so that no presentation is decided long after it."""
        frame = None
        while should_continue() and not self._stop.is_set() and (frame := self.camera.wait_for_frame(frame)):
            self._busy_since_s = time.monotonic()
            yield frame
            self._busy_since_s = math.inf
            self.processed_frame_count, self._processing_error = self.processed_frame_count + 1, None

    def _run_enrollment(self, enrollment: DoorEnrollment) -> None:
        def record_progress(sample_count: int, code: Reason | None) -> None:
            enrollment.sample_count = sample_count
            # Each sample needs a new pose, so "hold still" would be wrong.
            self._display.record_frame(code or Reason.NO_MOVEMENT)

        frames = enrollment.check_frames(self._iterate_frames(lambda: True))
        try:
            sample_count = self._recognizer.enroll_frames(enrollment.name, frames, enrollment.options, record_progress)
        except Exception as error:
            self._display.show_result(DisplayMessage("rejected", "Not enrolled"))
            self.enrollment = None
            enrollment.result.set_exception(error)
        else:
            self._display.show_result(DisplayMessage("enrolled", "Enrolled. Take your hand away", enrollment.name))
            self.enrollment = None
            enrollment.result.set_result(sample_count)
            # The palm is still in view, and would open the door at once.
            self._stop.wait(RESULT_DURATION_S)

    def _report_event(self, event: AccessEvent, badge_checked: bool) -> None:
        self._on_decision({**event, "door": self.name, "badge_checked": badge_checked})
        if event["match"]:
            self._display.show_result(DisplayMessage("accepted", "Welcome", event["name"]))
        else:
            self._display.show_result(DisplayMessage("rejected", format_prompt(event["code"])))
