"""The clock and the hand names of an output that joins all sequences into one recording."""

from itertools import count
from typing import NamedTuple

from tfedge.hands.hand import Hand
from tfhand.prediction import Prediction

DEFAULT_FRAME_INTERVAL_S = 1 / 30


class TimelineFrame(NamedTuple):
    """A frame's time, and its hands by name."""

    time_s: float
    hands: dict[str, Hand]


class Timeline:
    """Gives each frame a non-negative, increasing time, and each hand a name.

    Times are the source's own. A frame without one, or with one that is not after the last, follows the last frame
    by `DEFAULT_FRAME_INTERVAL_S`, and later frames keep that offset.

    A hand is named "right" or "left", and further ones of that side in the same frame "right2" and so on. Unlike a
    track's id, such a name is known in advance and is reused, so an animation rig or a ROS topic can be bound to it.
    """

    def __init__(self) -> None:
        self._time_s: float | None = None
        self._offset_s = 0.0
        self._owners: dict[str, tuple[int, str]] = {}

    def add_prediction(self, prediction: Prediction) -> TimelineFrame:
        """Return the time and the named hands of the next frame."""
        return TimelineFrame(self._advance_time(prediction.frame.time_s), self._assign_names(prediction))

    def _advance_time(self, source_time_s: float | None) -> float:
        last_time_s = self._time_s
        time_s = 0.0 if last_time_s is None else last_time_s + DEFAULT_FRAME_INTERVAL_S
        if source_time_s is not None:
            if source_time_s + self._offset_s > (last_time_s or 0.0):
                time_s = source_time_s + self._offset_s
            else:
                self._offset_s = time_s - source_time_s
        self._time_s = time_s
        return time_s

    def _assign_names(self, prediction: Prediction) -> dict[str, Hand]:
        unnamed = {(hand.id, hand.side): hand for hand in prediction.hands}
        hands = {name: unnamed.pop(owner) for name, owner in self._owners.items() if owner in unnamed}
        for owner, hand in unnamed.items():
            candidates = (hand.side if number == 1 else f"{hand.side}{number}" for number in count(1))
            name = next(name for name in candidates if name not in hands)
            hands[name], self._owners[name] = hand, owner
        return hands
