"""The types that pass between the stages of palm recognition."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from tfedge.errors import AcquisitionError
from tfedge.palms.acquisition.landmarks import HandDetection, RotatedRoi
from tfedge.palms.fixed_patterns import PatternEstimate


class PalmFeatures(NamedTuple):
    """The features of one palm sample.

    Attributes:
        feature_map: (cells, cells, channels). A global embedding has one cell.
        modality: A key of `MODALITIES`.
        handedness: "right", "left", or "" if unknown.
        threshold_margin: Added to the threshold, for a palm on which the model is known to be less accurate.
        quality, roi, pattern, hand, deferred_error: As in `PalmRoi`.
        depth_checked: As in `Match`.
        image: The input of `embed`, for a photo and a feature-map model. Only those are fused, mirrored and realigned.
        get_mirrored_map: With `image`, returns the feature map of its horizontal flip, which is computed on demand.
        frame_count: The number of frames that were fused.
    """

    feature_map: np.ndarray
    modality: str
    handedness: str = ""
    threshold_margin: float = 0.0
    quality: float = 0.0
    roi: RotatedRoi | None = None
    depth_checked: bool = False
    pattern: PatternEstimate = PatternEstimate()
    hand: HandDetection | None = None
    deferred_error: AcquisitionError | None = None
    image: np.ndarray | None = None
    get_mirrored_map: Callable[[], np.ndarray] | None = None
    frame_count: int = 1


class InconclusiveAttemptError(AcquisitionError):
    """The `deferred_error` of a sample that was compared or checked against depth, and was not accepted.

    Unlike other failures to acquire it had a chance to match, so it counts towards a door's backoff.
    """

    @classmethod
    def from_deferred_error(cls, error: AcquisitionError) -> "InconclusiveAttemptError":
        return cls(str(error), error.code)


class LabeledSample(NamedTuple):
    """The `features` of a sample, and its `label` for messages."""

    label: str
    features: PalmFeatures
