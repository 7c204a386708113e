"""State across the frames of a stream: the elapsed time, and whether the subject has changed."""

from collections.abc import Callable
from enum import Enum, auto

from tfedge.palms.types import PalmFeatures

_DEFAULT_FRAME_INTERVAL_S = 1 / 30
MIN_FRAMES_FOR_CHANGE = 3
# Returns whether two frames are of the same palm.
SamePalmFn = Callable[[PalmFeatures, PalmFeatures], bool]


class StreamClock:
    """The seconds since a stream began. It is monotonic, even if the source's timestamps go back or are missing."""

    def __init__(self) -> None:
        self._now_s = 0.0
        self._last_s: float | None = None

    def __call__(self, time_s: float | None) -> float:
        step_s = 0.0 if time_s is None or self._last_s is None else time_s - self._last_s
        self._now_s += step_s if step_s > 0 else _DEFAULT_FRAME_INTERVAL_S
        self._last_s = time_s
        return self._now_s


class SubjectChange(Enum):
    SAME = auto()
    # No match with the previous frames, which one poor frame can cause.
    OUTLIER = auto()
    CHANGED = auto()


class SubjectChangeDetector:
    """Detects that one palm has replaced another with no empty frame between them."""

    def __init__(self, is_same_palm: SamePalmFn) -> None:
        self._is_same_palm = is_same_palm
        # The first and the latest frame of the current palm.
        self._references: list[PalmFeatures] = []
        self._outliers: list[PalmFeatures] = []

    def __call__(self, palm: PalmFeatures) -> SubjectChange:
        references = self._references
        if not references or any(self._is_same_palm(palm, reference) for reference in reversed(references)):
            self._references, self._outliers = [*references[:1], palm], []
            return SubjectChange.SAME
        self._outliers = (
            [*self._outliers, palm] if self._outliers and self._is_same_palm(palm, self._outliers[-1]) else [palm]
        )
        if len(self._outliers) < MIN_FRAMES_FOR_CHANGE:
            return SubjectChange.OUTLIER
        self._references, self._outliers = [palm], []
        return SubjectChange.CHANGED
