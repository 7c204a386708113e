"""An enrolment at a door's camera."""

from collections.abc import Iterator
from concurrent.futures import Future
from dataclasses import dataclass, field

from tfedge.errors import InputError
from tfedge.io.frames import Frame
from tfedge.palms.enrollment.enroller import EnrollmentOptions


class EnrollmentAbortedError(InputError):
    """The door is busy, its camera is unavailable, or the enrolment was cancelled. Nobody was enrolled."""


@dataclass
class DoorEnrollment:
    """A request that a door's thread executes.

    Attributes:
        name, options: As in `PalmRecognizer.enroll_frames`.
        result: The number of samples, or the error.
        sample_count: The number of samples taken so far.
        is_cancelled: Set it to end the capture. It has no effect once the last sample is taken.
    """

    name: str
    options: EnrollmentOptions
    result: Future[int] = field(default_factory=Future)
    sample_count: int = 0
    is_cancelled: bool = False

    def check_frames(self, frames: Iterator[Frame]) -> Iterator[Frame]:
        """Yield `frames`, and raise `EnrollmentAbortedError` if they end: a plain end would enrol a partial capture."""
        for frame in frames:
            if self.is_cancelled:
                break
            yield frame
        cause = "the enrolment was cancelled" if self.is_cancelled else "the camera has stopped"
        raise EnrollmentAbortedError(f"{cause}, and nothing was changed")
