"""One hand's gesture, pointer and events, from its joints over time."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from tfedge.hands.gestures import builtin
from tfedge.hands.gestures.builtin import MIN_GESTURE_SCORE, NO_GESTURE, HandShape, JointList
from tfedge.hands.gestures.custom import GestureSet
from tfedge.hands.skeleton import INDEX_MCP, MIDDLE_MCP, THUMB_TIP, Skeleton
from tfedge.hands.tracking.pointer import Pointer
from tfedge.hands.tracking.swipes import SwipeDetector
from tfedge.hands.tracking.track_state import DEFAULT_FRAME_INTERVAL_S

_EVENT_PREFIXES = {"pinch": "pinch", "fist": "grab"}
# Evidence is time, weighted by the score. At 30 frames a second, a gesture starts in 3 frames and ends in 2.
_START_EVIDENCE_S, _END_EVIDENCE_S = 0.09, 0.06
# One frame gives at most this much, so it never starts or ends a gesture, however low the frame rate is.
_MAX_FRAME_EVIDENCE_S = 0.05
# A frame has full weight from this score. Evidence against a gesture has a minimum weight, so none lasts indefinitely.
_FULL_WEIGHT_SCORE, _MIN_OPPOSING_WEIGHT = 0.5, 0.15
# A held object occludes the hand, so a fist is accepted below `MIN_GESTURE_SCORE`.
_MIN_FIST_SCORE = 0.15
# Under this score `gesture` is "none", although a pinch or a grab that has started continues.
_MIN_REPORTED_SCORE = 0.1
# The thumb and the index finger may be the last to part in an opening fist. Until they have, a pinch has this weight.
_OPENING_FIST_WEIGHT = 0.25
# A frame is unrelated to the last if a fingertip jumps this far, unless this many frames before it had no jump.
_MIN_JUMP_MM, _MIN_CONTINUOUS_FRAMES = 25.0, 3


class GestureDebouncer:
    """Holds a `gesture`, which changes only after enough evidence."""

    def __init__(self, gesture: str = NO_GESTURE) -> None:
        self.gesture = self._candidate = gesture
        self._supporting_s = self._opposing_s = 0.0

    def update(self, candidate: str, supporting_s: float, opposing_s: float) -> None:
        """Add a frame that shows `candidate`, with its evidence for that and against any other gesture."""
        if candidate == self.gesture:
            self._supporting_s = self._opposing_s = 0.0
            return
        self._supporting_s = supporting_s + (self._supporting_s if candidate == self._candidate else 0.0)
        self._candidate, self._opposing_s = candidate, self._opposing_s + opposing_s
        if self._supporting_s >= _START_EVIDENCE_S:
            self.gesture, self._supporting_s, self._opposing_s = candidate, 0.0, 0.0
        elif self._opposing_s >= _END_EVIDENCE_S:
            self.gesture = NO_GESTURE


class HandInteraction:
    """All the state of one tracked hand that is derived from its joints. It has no effect on tracking.

    Args:
        hand_id: The track's id.
        skeleton: The skeleton of the joints. Without all of MediaPipe's joints, there are no results.
        custom_gestures: Gestures that replace the built-in ones in `Hand.gesture`. Events do not depend on them.

    Attributes:
        event_types: The types of the events that the last `update` caused.
    """

    def __init__(self, hand_id: int, skeleton: Skeleton, custom_gestures: GestureSet | None = None) -> None:
        self.hand_id, self._order, self._custom_gestures = hand_id, skeleton.mediapipe_order, custom_gestures
        self.event_types: list[str] = []
        self._shape: HandShape | None = None
        # The shape in the last frame in which the index finger was extended.
        self._open_shape: HandShape | None = None
        self._digits: tuple[str, ...] | None = None
        self._fingertips: JointList = ()
        self._pointer: Pointer | None = None
        self._score, self._continuous_frame_count, self._is_fist_opening = 0.0, 0, False
        # `_reported` may change at once on an unrelated frame. `_held`, a pinch or a fist, never does.
        self._reported, self._held, self._swipes = GestureDebouncer(), GestureDebouncer(), SwipeDetector()

    @property
    def pointer_mm(self) -> Sequence[float] | None:
        return self._pointer.position_mm if self._pointer else None

    def get_hand_fields(self) -> dict[str, Any]:
        """Return the keyword arguments of `Hand` that this class computes."""
        if self._shape is None:
            return {}
        return {
            "fingers": self._digits,
            "gesture": self._reported.gesture if self._score >= _MIN_REPORTED_SCORE else NO_GESTURE,
            "pointer_mm": np.array(self.pointer_mm),
            "pinch_strength": self._shape.pinch_strength,
            "grab_strength": self._shape.grab_strength,
        }

    def get_end_event_types(self) -> list[str]:
        """Return the types of the events that end what the hand has started."""
        return _get_event_types(self._held.gesture, "end")

    def update(
        self, joints_mm: np.ndarray, score: float, hand_scale: float, elapsed_s: float = DEFAULT_FRAME_INTERVAL_S
    ) -> None:
        """Process a frame's smoothed `joints_mm` (J, 3) and `Hand.score`, which come `elapsed_s` after the last."""
        if self._order is None:
            return
        joints = joints_mm.take(self._order, 0).tolist()
        shape = builtin.measure_shape(joints, hand_scale)
        self._score, was_held = score, self._held.gesture
        is_unrelated = self._detect_unrelated_frame(joints, hand_scale)
        self._digits = builtin.find_extended_digits(shape, None if is_unrelated else self._digits)
        if "index" in self._digits:
            self._open_shape = shape
        self._shape = shape if was_held == "fist" else builtin.isolate_relaxed_pinch(shape, self._open_shape)
        gesture = builtin.classify_gesture(joints, hand_scale, self._shape, self._digits, was_held)

        supporting_s, opposing_s = self._weigh_frame(gesture, shape, elapsed_s)
        self._held.update(gesture if gesture in _EVENT_PREFIXES else NO_GESTURE, supporting_s, opposing_s)
        if self._custom_gestures is not None:
            previous = None if is_unrelated else self._reported.gesture
            gesture = self._custom_gestures.match_pose(joints, hand_scale, shape, previous)
        elif is_unrelated:
            gesture = builtin.classify_gesture(joints, hand_scale, shape, self._digits)
        if is_unrelated and score >= MIN_GESTURE_SCORE:
            self._reported = GestureDebouncer(gesture)
        elif is_unrelated and gesture != self._reported.gesture:
            self._reported = GestureDebouncer()
        else:
            self._reported.update(gesture, supporting_s, opposing_s)

        held = self._held.gesture
        self.event_types = (
            [] if held == was_held else _get_event_types(was_held, "end") + _get_event_types(held, "start")
        )
        self._update_motion(joints, shape, elapsed_s)

    def _detect_unrelated_frame(self, joints: JointList, hand_scale: float) -> bool:
        """Return whether earlier frames say nothing about this one, as in a directory of still images."""
        previous_tips, self._fingertips = self._fingertips, joints[THUMB_TIP::4]
        if previous_tips and max(map(math.dist, previous_tips, self._fingertips)) < _MIN_JUMP_MM * hand_scale:
            self._continuous_frame_count += 1
            return False
        continuous_frame_count, self._continuous_frame_count = self._continuous_frame_count, 0
        return continuous_frame_count < _MIN_CONTINUOUS_FRAMES

    def _weigh_frame(self, gesture: str, shape: HandShape, elapsed_s: float) -> tuple[float, float]:
        """Return the frame's evidence for `gesture`, and against any other."""
        if self._held.gesture == "fist":
            self._is_fist_opening = True
        elif shape.pinch_mm > builtin.PINCH_END_MM or self._held.gesture == "pinch":
            self._is_fist_opening = False
        duration_s, weight = min(elapsed_s, _MAX_FRAME_EVIDENCE_S), min(self._score / _FULL_WEIGHT_SCORE, 1.0)
        opposing_s = duration_s * max(weight, _MIN_OPPOSING_WEIGHT)
        if self._score < (_MIN_FIST_SCORE if gesture == "fist" else MIN_GESTURE_SCORE):
            weight = 0.0
        elif gesture == "pinch" and self._is_fist_opening:
            weight *= _OPENING_FIST_WEIGHT
        return duration_s * weight, opposing_s

    def _update_motion(self, joints: JointList, shape: HandShape, elapsed_s: float) -> None:
        # A point nearer to the fingertips would amplify the noise in the palm's rotation.
        (x1, y1, z1), (x2, y2, z2) = joints[INDEX_MCP], joints[MIDDLE_MCP]
        anchor_mm = (x1 + x2) / 2, (y1 + y2) / 2, (z1 + z2) / 2
        self._pointer = self._pointer or Pointer(anchor_mm, shape.pinch_mm)
        self._pointer.update(anchor_mm, shape.pinch_mm, self._held.gesture == "pinch", elapsed_s)
        # A closed or pinching hand that moves is reaching or dragging.
        if self._held.gesture != NO_GESTURE or not self._digits or self._digits == ("thumb",):
            self._swipes.clear_path()
        elif swipe := self._swipes.update(anchor_mm, self._score, elapsed_s):
            self.event_types.append(swipe)


def _get_event_types(gesture: str, phase: str) -> list[str]:
    return [f"{_EVENT_PREFIXES[gesture]}_{phase}"] if gesture in _EVENT_PREFIXES else []
