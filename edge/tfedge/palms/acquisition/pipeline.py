"""The acquisition pipeline interface, and its implementation for feature-map models."""

from collections.abc import Iterator
from functools import partial
from typing import Protocol

from tfedge.palms.acquisition.acquirer import Acquirer, HandCandidate, PalmRoi
from tfedge.palms.acquisition.landmarks import RotatedRoi
from tfedge.palms.acquisition.reader import Capture


class AcquisitionPipeline(Protocol):
    """The steps between a `Capture` and the network's input, which depend on the type of model.

    Attributes:
        locates_hands: Whether images are searched for whole hands. If not, each is a crop of one palm.
    """

    locates_hands: bool

    def acquire(self, capture: Capture) -> PalmRoi:
        """Return the first palm in `capture`, or raise `AcquisitionError`."""

    def find_candidates(
        self, capture: Capture, exhaustive: bool, previous_roi: RotatedRoi | None
    ) -> Iterator[HandCandidate]:
        """Yield the hands in `capture` lazily, at least one. The options are as in `PalmEncoder.encode_hands`."""

    def get_threshold_margin(self, palm: PalmRoi) -> float:
        """Return the amount to add to the threshold for `palm`."""


class FeatureMapPipeline:
    """The `AcquisitionPipeline` of a feature-map model, which acquires palms with its own signatures."""

    def __init__(self, acquirer: Acquirer, cropped: bool) -> None:
        self._acquirer = acquirer
        self.locates_hands = not cropped

    def acquire(self, capture: Capture) -> PalmRoi:
        return self._acquirer(capture, cropped=not self.locates_hands)

    def find_candidates(
        self, capture: Capture, exhaustive: bool, previous_roi: RotatedRoi | None
    ) -> Iterator[HandCandidate]:
        if capture.modality != "photo" or not self.locates_hands:
            yield HandCandidate(partial(self._acquirer.acquire_probe, capture, not self.locates_hands))
        else:
            yield from self._acquirer.find_hands(capture.values, exhaustive, previous_roi)

    def get_threshold_margin(self, palm: PalmRoi) -> float:
        return 0.0
