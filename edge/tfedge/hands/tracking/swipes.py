"""Detecting swipes in the path of a palm."""

import math
from collections import deque
from collections.abc import Sequence
from itertools import pairwise

# A swipe covers this distance within this time, along the image's x or y axis.
_MIN_TRAVEL_MM, _WINDOW_S = 160.0, 0.35
# The travel along the other two axes is at most this fraction of that along the swipe.
_MAX_DEVIATION = 0.6
# The stroke has ended, and the same swipe may be made again, once the travel in the window is under this.
_MAX_REST_TRAVEL_MM = 50.0
# A jump between unrelated frames is one long step, and a series of them is not straight.
_MAX_STEP_FRACTION, _MIN_STRAIGHTNESS = 0.5, 0.85
# Motion blur lowers the score but hardly affects the palm's position, so one frame with this score is enough.
_MIN_BEST_SCORE = 0.3
_EVENT_TYPES = {(0, -1): "swipe_left", (0, 1): "swipe_right", (1, -1): "swipe_up", (1, 1): "swipe_down"}


class SwipeDetector:
    """Reports each fast and straight stroke once, as soon as it is long enough."""

    def __init__(self) -> None:
        self._samples: deque[tuple[float, Sequence[float], float]] = deque()
        self._time_s = 0.0
        # The axis and the sign of the stroke in progress, if it has been reported.
        self._direction: tuple[int, int] | None = None

    def clear_path(self) -> None:
        self._samples.clear()

    def update(self, position_mm: Sequence[float], score: float, elapsed_s: float) -> str | None:
        """Add a position to the path, and return the type of the swipe that it completes, if any."""
        self._time_s += elapsed_s
        samples = self._samples
        samples.append((self._time_s, position_mm, score))
        while samples[0][0] < self._time_s - _WINDOW_S:
            samples.popleft()
        start_mm = samples[0][1]
        if self._direction:
            axis, sign = self._direction
            if sign * (position_mm[axis] - start_mm[axis]) < _MAX_REST_TRAVEL_MM:
                self._direction = None
        distance_mm = math.dist(start_mm, position_mm)
        if self._direction or distance_mm < _MIN_TRAVEL_MM:
            return None

        travel_mm = [end - start for start, end in zip(start_mm, position_mm, strict=True)]
        axis = int(abs(travel_mm[1]) > abs(travel_mm[0]))
        steps_mm = [math.dist(a[1], b[1]) for a, b in pairwise(samples)]
        is_aligned = math.hypot(travel_mm[1 - axis], travel_mm[2]) <= _MAX_DEVIATION * abs(travel_mm[axis])
        is_continuous = max(steps_mm) < _MAX_STEP_FRACTION * distance_mm
        is_straight = distance_mm >= _MIN_STRAIGHTNESS * sum(steps_mm)
        if is_aligned and is_continuous and is_straight and max(sample[2] for sample in samples) >= _MIN_BEST_SCORE:
            self._direction = axis, 1 if travel_mm[axis] > 0 else -1
            return _EVENT_TYPES[self._direction]
        return None
