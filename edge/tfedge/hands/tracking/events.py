"""The events of a stream: pinches, grabs and swipes."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tfedge.hands.tracking.interaction import HandInteraction
from tfedge.hands.tracking.track_state import DEFAULT_FRAME_INTERVAL_S


@dataclass(frozen=True, eq=False)
class HandEvent:
    """Something that a hand did. Every start is followed by exactly one end with the same `hand_id`.

    Attributes:
        type: "pinch_start", "pinch_end", "grab_start", "grab_end", or "swipe_left", "swipe_right", "swipe_up" or
            "swipe_down", as the image shows the direction.
        hand_id: The hand's `id`.
        time_s: The frame's timestamp. Frames without one count from 0, at 30 a second.
        position_mm: (3,) the hand's `pointer_mm`, or its last one if the hand is lost.
    """

    type: str
    hand_id: int
    time_s: float
    position_mm: np.ndarray

    def to_json(self) -> dict[str, Any]:
        """Return the object that `tfhand predict --json` prints for this event."""
        position_mm = self.position_mm.round(2).tolist()
        return {"type": self.type, "hand_id": self.hand_id, "time_s": self.time_s, "position_mm": position_mm}


class EventCollector:
    """Collects each frame's events, and ends the pinch or grab of a hand that is no longer tracked."""

    def __init__(self) -> None:
        self._events: list[HandEvent] = []
        self._interactions: Sequence[HandInteraction] = ()
        self._time_s, self._untimed_frame_count = 0.0, 0
        self._has_unread_reset = False

    def read_events(self) -> list[HandEvent]:
        """Return the events of the last frame, or of the last reset."""
        self._has_unread_reset = False
        return self._events

    def end_frame(self, interactions: Sequence[HandInteraction], time_s: float | None) -> None:
        """Collect the events of `interactions`, which are those of all the hands in the frame at `time_s`."""
        if time_s is None:
            time_s = self._untimed_frame_count * DEFAULT_FRAME_INTERVAL_S
            self._untimed_frame_count += 1
        self._time_s = float(time_s)
        # A loop that reads the events only after each frame must still receive the ends that a reset caused.
        self._events, self._has_unread_reset = self._events.copy() if self._has_unread_reset else [], False
        for interaction in self._interactions:
            if interaction not in interactions:
                self._add_events(interaction, interaction.get_end_event_types())
        for interaction in interactions:
            self._add_events(interaction, interaction.event_types)
        self._interactions = interactions

    def reset(self) -> None:
        """End every pinch and grab at the time of the last frame, and restart the count of frames."""
        self.end_frame((), self._time_s)
        self._untimed_frame_count, self._has_unread_reset = 0, True

    def _add_events(self, interaction: HandInteraction, event_types: Sequence[str]) -> None:
        for event_type in event_types:
            position_mm = np.array(interaction.pointer_mm)
            self._events.append(HandEvent(event_type, interaction.hand_id, self._time_s, position_mm))
