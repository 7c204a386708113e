"""The default policy for unattended use: an image matches only if its hand was checked against depth."""

from collections.abc import Iterable, Iterator

from tfedge.errors import AcquisitionError, Reason
from tfedge.io.frames import Frame
from tfedge.palms.encoder import HandSample, PalmEncoder
from tfedge.palms.types import PalmFeatures

_EXPLANATION = (
    "so a print of a palm, or its photograph on a screen, would open the door; "
    "use a depth camera, or accept that risk with `allow_2d=True`"
)


def build_no_depth_error(source: object, cause: str = "has images without depth") -> AcquisitionError:
    return AcquisitionError(f"{source}: {cause}, {_EXPLANATION}", Reason.NO_DEPTH)


def check_first_frame(frames: Iterable[Frame], source: object, encoder: PalmEncoder) -> Iterator[Frame]:
    """Yield `frames`, or raise `AcquisitionError` if the first has an image that cannot be checked against depth."""
    for index, frame in enumerate(frames):
        if index == 0 and frame.image is not None:
            if frame.depth_mm is None:
                raise build_no_depth_error(source)
            if encoder.metadata.modality in (None, "photo") and not encoder.locates_hands:
                raise build_no_depth_error(source, "is read as crops of palms, which are not checked against depth")
        yield frame


def reject_unchecked_images(samples: Iterable[HandSample], source: object) -> Iterator[HandSample]:
    """Yield `samples`, with a `no_depth` error instead of each image that had no depth check. 3-D scans pass."""
    for sample in samples:
        result = sample.result
        if isinstance(result, PalmFeatures) and result.modality == "photo" and not result.depth_checked:
            sample = sample._replace(result=build_no_depth_error(source, "is an image that has no depth check"))
        yield sample
