"""The rules that a door applies to samples and to decisions."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from tfedge.access_control.depth_policy import reject_unchecked_images
from tfedge.errors import Reason
from tfedge.io.frames import Frame
from tfedge.palms.encoder import HandSample
from tfedge.palms.gallery.gallery import Gallery
from tfedge.palms.matching.decision import ComparisonResult
from tfedge.palms.prompts import get_prompt
from tfedge.palms.recognizer import PalmRecognizer
from tfedge.palms.types import PalmFeatures


@dataclass
class DoorPolicy:
    """Fixed rules for one stream. A subclass may change them between frames, as a badge reader does.

    Attributes:
        claim: If given, only this subject's palms match.
        require_depth: Reject each image whose hand was not checked against depth.
        door_name: The name in the log and in subjects' permitted doors.
    """

    claim: str | None = None
    require_depth: bool = False
    door_name: str | None = None

    def filter_samples(self, samples: Iterator[HandSample], frame: Frame) -> Iterator[HandSample]:
        """Return the `samples` of `frame`, with an error instead of each that must not be compared.

        It is called once for each frame that is encoded: not for a static scene, nor for most frames after a decision.
        """
        return reject_unchecked_images(samples, frame.name) if self.require_depth else samples

    def compare_probe(self, recognizer: PalmRecognizer, probe: PalmFeatures, attempt_count: int) -> ComparisonResult:
        """Make one match attempt, without logging it. Raise `InputError` if the gallery is unavailable."""
        recognizer.check_has_subjects()
        comparison = recognizer.compare_probe(probe, self.claim, attempt_count)
        return apply_door_permissions(comparison, recognizer.gallery, self.door_name)


def apply_door_permissions(comparison: ComparisonResult, gallery: Gallery, door_name: str | None) -> ComparisonResult:
    """Return `comparison`, as a rejection with code `wrong_door` if its subject may not open the door."""
    name = comparison.decision.name
    # A subject who was removed since the comparison has no permissions.
    if name is None or (
        (permissions := gallery.contents().permissions.get(name)) and permissions.permits_door(door_name)
    ):
        return comparison
    code = Reason.WRONG_DOOR
    decision = replace(comparison.decision, name=None, match=False, reason=get_prompt(code), code=code)
    return comparison._replace(decision=decision)
