"""The acquisition pipeline of global-embedding models."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from tfedge.errors import AcquisitionError, Reason
from tfedge.palms.acquisition.acquirer import Acquirer, HandCandidate, PalmRoi
from tfedge.palms.acquisition.landmarks import RotatedRoi
from tfedge.palms.acquisition.point_cloud.segmenter import segment_capture
from tfedge.palms.acquisition.reader import Capture
from tfedge.palms.embedding.projection import PROJECTIONS

# The simulated subjects' hand lengths span this range. Models trained on them had few samples near either end, where
# impostor scores are therefore higher, by about the margin.
_HAND_LENGTHS_MM, _THRESHOLD_MARGINS = (137, 156, 178, 195), (0.28, 0, 0, 0.16)


class EmbeddingPipeline:
    """The `AcquisitionPipeline` of a global-embedding model: quality checks, then Basic Projection.

    Such a model maps all out-of-distribution inputs to similar embeddings, so another model checks them first.

    Args:
        acquirer: The shipped model's acquirer, for the quality checks.
        size: The edge length of the network's input, in pixels.
        modality: The modality of the model.
        is_simulated: Whether the model was trained on simulated subjects.
    """

    locates_hands = False

    def __init__(self, acquirer: Acquirer, size: int, modality: str | None, is_simulated: bool) -> None:
        # A global embedding has no occlusion mask, so it needs nearly the whole palm, with its creases.
        thresholds = replace(acquirer.quality_thresholds, min_skin_fraction=0.8, min_scan_sharpness=0.22)
        if is_simulated and modality == "scan":
            # No simulated scan was sparser or noisier than this, so such scans get similar embeddings.
            thresholds = replace(thresholds, max_spacing_mm=1.4, max_sharpness=0.38)
        self._acquirer = Acquirer(acquirer.run, thresholds, _check_within_training_range if is_simulated else None)
        self._size, self._is_simulated = size, is_simulated

    def acquire(self, capture: Capture) -> PalmRoi:
        capture = segment_capture(capture)
        palm = PalmRoi(capture.values) if capture.modality == "heights" else self._acquirer(capture, cropped=True)
        return palm._replace(image=PROJECTIONS[capture.modality](capture.values, self._size))

    def find_candidates(
        self, capture: Capture, exhaustive: bool, previous_roi: RotatedRoi | None
    ) -> Iterator[HandCandidate]:
        yield HandCandidate(partial(self.acquire, capture))

    def get_threshold_margin(self, palm: PalmRoi) -> float:
        if not (self._is_simulated and palm.length_mm):
            return 0.0
        return float(np.interp(palm.length_mm, _HAND_LENGTHS_MM, _THRESHOLD_MARGINS))


def _check_within_training_range(handedness: str, length_mm: float) -> None:
    """Raise `AcquisitionError` unless the hand is an adult's right hand, as those of the simulated subjects are."""
    if handedness != "right":
        message = f"the model was trained on right hands only, got side={handedness!r}"
        raise AcquisitionError(message, Reason.UNSUPPORTED_HAND)
    min_mm, *_, max_mm = _HAND_LENGTHS_MM
    if not min_mm < length_mm < max_mm:
        raise AcquisitionError(
            f"hand_length_mm={length_mm:.0f} is outside [{min_mm}, {max_mm}], "
            "the adult sizes that the model was trained on",
            Reason.UNSUPPORTED_HAND,
        )
