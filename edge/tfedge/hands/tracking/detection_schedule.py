"""When the tracker runs the detector."""

from typing import NamedTuple

# Frames between tiled detections of far hands, each of which costs up to four passes of the detector.
_TILED_DETECTION_INTERVAL = 15.0


class DetectionSchedule(NamedTuple):
    """The frames until each kind of detection is due. At the start of a stream both are."""

    frames_until_detection: float = 0.0
    frames_until_tiled_detection: float = 0.0

    def advance_frame(self) -> "DetectionSchedule":
        return DetectionSchedule(self.frames_until_detection - 1, self.frames_until_tiled_detection - 1)

    @property
    def is_detection_due(self) -> bool:
        return self.frames_until_detection <= 0

    @property
    def is_tiled_detection_due(self) -> bool:
        return self.frames_until_tiled_detection <= 0

    def record_detection(self, interval: int) -> "DetectionSchedule":
        return self._replace(frames_until_detection=float(interval))

    def record_tiled_detection(self) -> "DetectionSchedule":
        return self._replace(frames_until_tiled_detection=_TILED_DETECTION_INTERVAL)
