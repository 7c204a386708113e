"""A pointer that follows the palm, and does not move while the fingers close or open."""

import math
from collections.abc import Sequence

from tfedge.hands.gestures.builtin import PINCH_START_MM

# The palm itself shifts by up to about this distance while the fingers move. A longer movement is intended.
_DRAG_THRESHOLD_MM = 15.0
# The limit of the offset from the palm that a series of pinches can build up.
_MAX_OFFSET_MM = 30.0
# The fingers are moving while the pinch distance differs by this much from its mean over this time.
_MIN_PINCH_CHANGE_MM, _PINCH_MEAN_TIME_S = 5.0, 0.25


class Pointer:
    """Follows an anchor point on the palm, with a dead zone like a touch screen's touch slop.

    Each phase of a pinch (closing, pinched, opening) freezes `position_mm` until the anchor has moved
    `_DRAG_THRESHOLD_MM`. It then catches up only as the anchor moves, so it neither jumps nor drifts.
    """

    def __init__(self, anchor_mm: Sequence[float], pinch_mm: float) -> None:
        self.position_mm = self._anchor_mm = anchor_mm
        self._mean_pinch_mm = pinch_mm
        self._phase: str | None = None
        # The anchor at the time that the pointer was frozen, or None while it follows.
        self._frozen_anchor_mm: Sequence[float] | None = None

    def update(self, anchor_mm: Sequence[float], pinch_mm: float, is_pinching: bool, elapsed_s: float) -> None:
        """Update `position_mm`. `pinch_mm` is the distance between the tips, for a hand of scale 1."""
        previous_anchor_mm, self._anchor_mm = self._anchor_mm, anchor_mm
        previous_phase, self._phase = self._phase, self._compute_phase(pinch_mm, is_pinching, elapsed_s)
        # Noise in a drag can resemble the start of a release, and must not freeze the pointer a second time.
        if self._phase != previous_phase and (previous_phase, self._phase) != ("opening", "pinched"):
            self._frozen_anchor_mm = previous_anchor_mm if self._phase else None
        distance_mm = math.dist(anchor_mm, self.position_mm)
        if self._frozen_anchor_mm is not None:
            if math.dist(anchor_mm, self._frozen_anchor_mm) <= _DRAG_THRESHOLD_MM and distance_mm <= _MAX_OFFSET_MM:
                return
            self._frozen_anchor_mm = None
        offset_mm = math.dist(previous_anchor_mm, self.position_mm) - math.dist(anchor_mm, previous_anchor_mm)
        if offset_mm <= 0:
            self.position_mm = anchor_mm
        elif offset_mm < distance_mm:
            fraction = offset_mm / distance_mm
            self.position_mm = [a + fraction * (p - a) for a, p in zip(anchor_mm, self.position_mm, strict=True)]

    def _compute_phase(self, pinch_mm: float, is_pinching: bool, elapsed_s: float) -> str | None:
        change_mm = pinch_mm - self._mean_pinch_mm
        self._mean_pinch_mm += change_mm * elapsed_s / (elapsed_s + _PINCH_MEAN_TIME_S)
        if change_mm > _MIN_PINCH_CHANGE_MM and pinch_mm > PINCH_START_MM:
            return "opening"
        return "pinched" if is_pinching else "closing" if change_mm < -_MIN_PINCH_CHANGE_MM else None
