"""Segmentation of a stream into presentations, with one event for each, whatever its number of frames.

A presentation gets at most `MAX_ATTEMPTS` comparisons, each of a fusion of its latest frames, and each at
1 / `MAX_ATTEMPTS` of the false-match rate. So the rate holds for the whole presentation, and an enrollee is accepted
before it ends. Concurrent hands each have a `PresentationSession`, and divide the rate among them.
"""

import math
from collections.abc import Iterable, Iterator
from itertools import product

from tfedge.access_control.backoff import FailureBackoff
from tfedge.access_control.door_policy import DoorPolicy
from tfedge.access_control.events import AccessEvent, build_decision_event, build_error_event
from tfedge.access_control.motion_gate import MotionGate
from tfedge.access_control.presentation_state import (
    FUSION_WINDOW_FRAMES,
    AttemptHistory,
    FrameHistory,
    PresentationState,
    WindowEntry,
)
from tfedge.errors import AcquisitionError, InputError, NoHandError, Reason
from tfedge.io.frames import Frame
from tfedge.palms.acquisition.landmarks import HandDetection, RotatedRoi
from tfedge.palms.encoder import HandSample
from tfedge.palms.gallery.decision_log import log_decision, log_failure
from tfedge.palms.recognizer import PalmRecognizer
from tfedge.palms.subject_change import StreamClock, SubjectChange, SubjectChangeDetector
from tfedge.palms.types import LabeledSample, PalmFeatures

MAX_ATTEMPTS = 4
MIN_FRAMES_TO_ATTEMPT, MIN_FRAMES_TO_ESTABLISH, ATTEMPT_INTERVAL_S = 3, 6, 0.3
# Frames with a deferred failure get only this many attempts before the hand leaves, so that a clear palm gets the rest.
MAX_EARLY_INCONCLUSIVE_ATTEMPTS = 2
# A failure to acquire is reported only after this many frames. With fewer, the hand was only passing the camera.
MIN_FRAMES_TO_REPORT_FAILURE = 5
# While one hand is tracked, further hands are detected at this interval, and when its ROI moves by this many half axes.
DETECTION_INTERVAL_S, _MAX_ROI_SHIFT = 0.5, 0.5
# The interval once that hand has opened the door, when a further one is less urgent.
_ACCEPTED_DETECTION_INTERVAL_S = 1.0
# The detector may miss a hand that is still there in fewer consecutive frames than this.
_MIN_MISSING_FRAMES_TO_GATE = 3
# After its decision a hand is only tracked. To detect that another has replaced it, its palm is encoded at this
# interval, and when a landmark moves within the ROI by this many half axes.
_DECIDED_ENCODING_INTERVAL_S, _MAX_SHAPE_DISTANCE = 0.2, 0.05


def process_presentations(
    recognizer: PalmRecognizer,
    frames: Iterable[Frame],
    claim: str | None = None,
    *,
    require_depth: bool = False,
    policy: DoorPolicy | None = None,
) -> Iterator[AccessEvent]:
    """Yield an event for each presentation in `frames`.

    Args:
        recognizer: Encodes the frames and compares them with its gallery.
        frames: The frames of a camera or a recording.
        claim: If given, only this subject's palms match.
        require_depth: Reject each image whose hand was not checked against depth.
        policy: The rules of a named door, instead of `claim` and `require_depth`.
    """
    policy = policy or DoorPolicy(claim, require_depth)
    clock, motion_gate, sessions = StreamClock(), MotionGate(), list[PresentationSession]()
    sessions.append(PresentationSession(recognizer, policy, FailureBackoff(), sessions))
    now_s, last_detection_s = 0.0, -math.inf
    tracked_roi: RotatedRoi | None = None
    for frame in frames:
        now_s = clock(frame.time_s)
        is_idle = all(session.state is PresentationState.IDLE for session in sessions)
        has_left = all(session.has_left for session in sessions)
        if (is_idle or has_left) and motion_gate.is_static_background(frame.image, now_s):
            timed_out = [session for session in sessions if session.frames.has_timed_out(now_s)]
            yield from _close_sessions(sessions, timed_out, now_s)
            continue
        interval_s = _ACCEPTED_DETECTION_INTERVAL_S if sessions[0].is_accepted else DETECTION_INTERVAL_S
        is_detection_due = len(sessions) > 1 or now_s >= last_detection_s + interval_s
        if tracked_roi and not is_detection_due and sessions[0].track_hand(frame, now_s):
            tracked_roi = sessions[0].roi
            continue
        hands = recognizer.model.encode_hands(frame, previous_roi=tracked_roi)
        hands = policy.filter_samples(hands, frame)
        samples = [first := next(hands)]
        tracked_roi = first.roi
        if isinstance(first.result, NoHandError):
            motion_gate.set_background(frame.image, now_s)
        has_moved = _compute_roi_shift(sessions[0].roi, first.roi) > _MAX_ROI_SHIFT
        if is_detection_due or has_moved:
            samples, last_detection_s = [first, *hands], now_s
        # A crop has no hand detection, so any failure to acquire counts as an empty frame.
        if first.error if recognizer.model.cropped else isinstance(first.result, NoHandError):
            samples = []
        yield from _update_sessions(sessions, samples, frame.name, now_s)
        timed_out = [session for session in sessions if session.frames.has_timed_out(now_s)]
        yield from _close_sessions(sessions, timed_out, now_s)
    yield from _close_sessions(sessions, sessions.copy(), now_s)


def _compute_roi_shift(previous: RotatedRoi | None, current: RotatedRoi | None) -> float:
    """Return the distance between the centers in half axes of `previous`, or infinity if either ROI is None."""
    return abs(current.center - previous.center) / abs(previous.half_axis) if previous and current else math.inf


def _assign_samples(sessions: list["PresentationSession"], samples: list[HandSample]) -> dict[int, int]:
    """Return a sample index for each session index, assigned greedily by ROI distance."""
    pairs = product(range(len(sessions)), range(len(samples)))
    nearest_first = sorted(pairs, key=lambda pair: _compute_roi_shift(sessions[pair[0]].roi, samples[pair[1]].roi))
    assignment: dict[int, int] = {}
    for session_index, sample_index in nearest_first:
        if session_index not in assignment and sample_index not in assignment.values():
            assignment[session_index] = sample_index
    return assignment


def _update_sessions(
    sessions: list["PresentationSession"], samples: list[HandSample], label: str, now_s: float
) -> Iterator[AccessEvent]:
    """Pass each of `samples`, from the frame named `label`, to the nearest session or to a new one."""
    while len(sessions) < len(samples):
        sessions.append(sessions[0].create_peer())
    assignment = _assign_samples(sessions, samples)
    palm_count = sum(isinstance(sample.result, PalmFeatures) for sample in samples)
    for index, session in enumerate(sessions):
        if index not in assignment:
            session.frames.missing_count += 1
            continue
        result, session.roi = samples[assignment[index]]
        if isinstance(result, AcquisitionError):
            session.record_failure(label, result, now_s)
            continue
        change = session.change_detector(result)
        if change is SubjectChange.CHANGED and session.is_established:
            session.discard_outliers()
            yield from session.close(now_s)
            session = sessions[index] = session.create_after_subject_change(result, now_s)
        session.palm_count = max(session.palm_count, palm_count)
        yield from session.process_palm(LabeledSample(label, result), now_s, change)


def _close_sessions(
    sessions: list["PresentationSession"], ended: list["PresentationSession"], now_s: float
) -> Iterator[AccessEvent]:
    """Yield the events of the `ended` sessions and remove them from `sessions`, which is never left empty."""
    # All last attempts come first, so that a match is reported before, and instead of, another hand's non-match.
    for session in ended:
        yield from session.make_last_attempts(now_s)
    for session in ended:
        yield from session.close(now_s)
    for session in ended:
        sessions.remove(session)
        successor = session.create_after_timeout(now_s)
        if successor.state is PresentationState.RESIDUAL or not sessions:
            sessions.append(successor)


class PresentationSession:
    """The state machine of one presentation, from a hand's first frame to its last.

    Attributes:
        state: The lifecycle state.
        frames: What the frames so far contained.
        roi: The hand's last ROI in the image.
        palm_count: The maximum number of usable palms in one frame, which divides the false-match rate.
        change_detector: Detects that another palm has replaced this one.
    """

    def __init__(
        self,
        recognizer: PalmRecognizer,
        policy: DoorPolicy,
        backoff: FailureBackoff,
        sessions: list["PresentationSession"],
    ) -> None:
        self._recognizer, self._policy, self._backoff, self._sessions = recognizer, policy, backoff, sessions
        self.state = PresentationState.IDLE
        self.frames, self._attempts = FrameHistory(), AttemptHistory()
        self.roi: RotatedRoi | None = None
        self.palm_count = 1
        self.change_detector = SubjectChangeDetector(recognizer.is_same_palm)
        self._accepted_name: str | None = None
        # The hand in the last frame with a usable palm, unless that was an outlier.
        self._encoded_hand: HandDetection | None = None
        # Set once a concurrent session has yielded an event. This one's failure is then logged, but not yielded.
        self._has_peer_reported = False

    @property
    def is_established(self) -> bool:
        """Whether a subject change ends this session. A hand's first frames are often truncated, and mimic one."""
        return self.state is PresentationState.DECIDED or self.frames.conclusive_count >= MIN_FRAMES_TO_ESTABLISH

    @property
    def is_accepted(self) -> bool:
        return self.state is PresentationState.DECIDED and self._accepted_name is not None

    @property
    def has_left(self) -> bool:
        """Whether the hand has had its decision and is gone, so that a static scene needs no detection."""
        return self.state is PresentationState.DECIDED and self.frames.missing_count >= _MIN_MISSING_FRAMES_TO_GATE

    def track_hand(self, frame: Frame, now_s: float) -> bool:
        """Follow a decided hand into `frame` without encoding it. Return False if the frame must be encoded."""
        is_recent = 0 <= now_s - self.frames.last_palm_s < _DECIDED_ENCODING_INTERVAL_S
        if not (self.state is PresentationState.DECIDED and is_recent and self._encoded_hand and self.roi):
            return False
        hand = self._recognizer.model.track_hand(frame, self.roi)
        if hand is None or hand.compute_shape_distance(self._encoded_hand) > _MAX_SHAPE_DISTANCE:
            return False
        self.roi = hand.roi
        self.frames.record_hand(frame.name, now_s)
        return True

    def create_peer(self) -> "PresentationSession":
        """Return an idle session on the same stream."""
        return PresentationSession(self._recognizer, self._policy, self._backoff, self._sessions)

    def create_after_subject_change(self, palm: PalmFeatures, now_s: float) -> "PresentationSession":
        """Return the session of the `palm` that replaced this one. A match of the same subject yields no event."""
        session = self.create_peer()
        session.change_detector, session.roi = self.change_detector, self.roi
        session._accepted_name = self._accepted_name
        if palm.deferred_error:
            # This may be a false detection that outlasts the hand, so it must time out, and has nothing to report.
            session.state, session.frames.last_palm_s = PresentationState.RESIDUAL, now_s
        return session

    def create_after_timeout(self, now_s: float) -> "PresentationSession":
        """Return the next session: residual if the hand is still detected, and otherwise idle."""
        session = self.create_peer()
        if not self.frames.missing_count:
            session.state, session.frames.last_hand_s, session.roi = PresentationState.RESIDUAL, now_s, self.roi
        return session

    def discard_outliers(self) -> None:
        """Exclude the frames that did not match the ones before them from all further attempts."""
        self._attempts.discard_outliers()

    def record_failure(self, label: str, error: AcquisitionError, now_s: float) -> None:
        """Record a frame that has the hand, but no usable palm."""
        self._mark_active()
        self.frames.record_failure(label, error, now_s)
        if self.frames.has_failed_depth_check:
            self.discard_outliers()

    def process_palm(self, sample: LabeledSample, now_s: float, change: SubjectChange) -> Iterator[AccessEvent]:
        """Record a frame with a usable palm, and attempt a match if one is due."""
        self._mark_active()
        frames, attempts, is_outlier = self.frames, self._attempts, change is SubjectChange.OUTLIER
        self._encoded_hand = None if is_outlier else sample.features.hand
        if self.state is PresentationState.DECIDED and not is_outlier:
            frames.last_palm_s = now_s
        if change is SubjectChange.CHANGED:
            attempts.window.clear()
        if not frames.record_palm(sample, now_s, is_outlier):
            return
        attempts.window.append(WindowEntry(sample, is_outlier))
        # A short streak of outliers may be the next subject. A long one is a palm too noisy to match itself.
        frame_count = frames.outlier_streak if is_outlier else frames.usable_count
        is_due = frame_count >= MIN_FRAMES_TO_ATTEMPT and now_s >= attempts.next_attempt_s
        if is_due and sample.features.deferred_error and attempts.count:
            is_window_new = len(attempts.pending_samples) == FUSION_WINDOW_FRAMES
            is_due = is_window_new and attempts.count < MAX_EARLY_INCONCLUSIVE_ATTEMPTS
        if is_due and self._can_attempt(now_s):
            yield from self._attempt_match(now_s)

    def make_last_attempts(self, now_s: float) -> Iterator[AccessEvent]:
        """Spend the remaining attempts on the frames that were not compared."""
        while self._can_attempt(now_s):
            yield from self._attempt_match(now_s)

    def close(self, now_s: float) -> Iterator[AccessEvent]:
        """Make the last attempts, and yield the event unless the session was already decided."""
        yield from self.make_last_attempts(now_s)
        if self.state is PresentationState.DECIDED:
            return
        frames, attempts = self.frames, self._attempts
        if attempts.comparisons:
            yield from self._report_decision(now_s)
        elif frames.conclusive_count and frames.is_mostly_bona_fide and not attempts.count:
            message = f"{frames.last_label}: the hand left during the backoff after repeated failures"
            yield from self._report_failure(frames.last_label, AcquisitionError(message, Reason.THROTTLED))
        else:
            frame_count = frames.conclusive_count + frames.failure_counts.total()
            is_reported = self.state is PresentationState.ACTIVE and frame_count >= MIN_FRAMES_TO_REPORT_FAILURE
            if attempts.count or (is_reported and frames.has_failed_depth_check):
                self._backoff.record_attempt(False, now_s)
            if is_reported and frames.failure_counts:
                yield from self._report_failure(*frames.select_failure())

    def _can_attempt(self, now_s: float) -> bool:
        attempts = self._attempts
        if self.state is PresentationState.DECIDED or attempts.count == MAX_ATTEMPTS or not attempts.pending_samples:
            return False
        # Many frames must not be many attempts at the depth check either, so the majority must have passed it.
        return self.frames.is_mostly_bona_fide and not self._backoff.get_delay_s(now_s)

    def _attempt_match(self, now_s: float) -> Iterator[AccessEvent]:
        """Compare a fusion of the latest frames, and yield the event if the outcome is final."""
        attempts = self._attempts
        attempts.count, attempts.next_attempt_s = attempts.count + 1, now_s + ATTEMPT_INTERVAL_S
        label, probe = attempts.pending_samples[-1]
        try:
            label, probe = attempts.take_probe(self._recognizer.get_pair_threshold(probe.modality))
            comparison = self._policy.compare_probe(self._recognizer, probe, MAX_ATTEMPTS * self.palm_count)
        except InputError as error:
            # The earlier attempts must not go uncounted.
            if attempts.count > 1:
                self._backoff.record_attempt(False, now_s)
            yield from self._report_failure(label, error)
            return
        if comparison.subject_name is not None or not probe.deferred_error:
            attempts.comparisons.append((label, comparison))
        if comparison.subject_name is not None or (attempts.comparisons and attempts.count == MAX_ATTEMPTS):
            yield from self._report_decision(now_s)

    def _mark_active(self) -> None:
        if self.state is PresentationState.IDLE:
            self.state = PresentationState.ACTIVE

    def _report_decision(self, now_s: float) -> Iterator[AccessEvent]:
        self.state = PresentationState.DECIDED
        label, comparison = self._attempts.select_comparison()
        decision = comparison.decision
        is_repeat = decision.match and any(decision.name == session._accepted_name for session in self._sessions)
        self._accepted_name = decision.name
        if not is_repeat:
            self._backoff.record_attempt(decision.match, now_s)
            log_decision(self._recognizer.gallery, comparison, self._policy.door_name)
            is_recognized = comparison.subject_name is not None
            yield from self._emit_event(build_decision_event(label, decision), is_recognized)

    def _report_failure(self, label: str, error: InputError) -> Iterator[AccessEvent]:
        self.state = PresentationState.DECIDED
        log_failure(self._recognizer.gallery, error, self._policy.door_name)
        yield from self._emit_event(build_error_event(label, error), is_recognized=False)

    def _emit_event(self, event: AccessEvent, is_recognized: bool) -> Iterator[AccessEvent]:
        """Yield `event`, unless it is a failure and a concurrent session has already yielded an event."""
        peers = [session for session in self._sessions if session is not self]
        if is_recognized or not (self._has_peer_reported or any(peer._accepted_name for peer in peers)):
            for peer in peers:
                peer._has_peer_reported = True
            yield event
