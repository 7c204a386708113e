"""Enrollment from a camera, with prompts for the subject."""

import logging
import math
from collections.abc import Callable, Iterable

from tfedge.errors import AcquisitionError, Reason
from tfedge.io.frames import Frame
from tfedge.palms.encoder import PalmEncoder
from tfedge.palms.prompts import get_prompt
from tfedge.palms.subject_change import SamePalmFn, StreamClock, SubjectChange, SubjectChangeDetector
from tfedge.palms.types import LabeledSample, PalmFeatures

ENROLLMENT_SAMPLE_COUNT, CAPTURE_TIMEOUT_S = 5, 60
# Each sample is the best of this many frames.
CANDIDATES_PER_SAMPLE = 3
# The minimum translation, rotation or scaling of the ROI relative to every earlier sample, in half axes.
MIN_ROI_DISTANCE = 0.06
# While a live camera tracks one palm, a second hand is searched for at this interval.
_SEARCH_INTERVAL_S = 0.5
# A prompt is logged once its reason has persisted for this many frames, so that it does not flicker.
_DEBOUNCE_FRAMES = 5
# Takes the number of samples so far, and the reason code of the current prompt, or None if the palm is usable.
ProgressCallback = Callable[[int, Reason | None], None]
log = logging.getLogger(__name__)


def capture_enrollment_samples(
    encoder: PalmEncoder,
    is_same_palm: SamePalmFn,
    frames: Iterable[Frame],
    is_live: bool,
    on_progress: ProgressCallback | None = None,
) -> list[LabeledSample]:
    """Select high-quality frames of one palm in distinct poses, and log prompts for the subject.

    Args:
        encoder: Encodes the frames.
        is_same_palm: Returns whether two frames show one palm.
        frames: The frames of a camera or a recording.
        is_live: Apply `CAPTURE_TIMEOUT_S`, and search for a second hand at intervals and not in every frame.
        on_progress: Called after each frame.

    Returns:
        `ENROLLMENT_SAMPLE_COUNT` samples, or fewer if `frames` ends first.

    Raises:
        AcquisitionError: On a timeout, if no frame is usable, or if a second palm appears. A frame with two hands is
            not skipped, as that could enroll a bystander if the subject's hand then left.
    """
    samples: list[LabeledSample] = []
    candidates: list[LabeledSample] = []
    clock, change_detector, feedback = StreamClock(), SubjectChangeDetector(is_same_palm), FeedbackDebouncer()
    on_progress = on_progress or (lambda sample_count, reason: None)
    log.info("Show an open palm to the camera")
    tracked_roi, next_search_s = None, -math.inf
    for frame in frames:
        if (now_s := clock(frame.time_s)) > (CAPTURE_TIMEOUT_S if is_live else math.inf):
            raise AcquisitionError(
                f"only {len(samples)} usable frames were captured in {CAPTURE_TIMEOUT_S} s", feedback.last_reason
            )
        is_search_due = not (is_live and tracked_roi) or now_s >= next_search_s
        try:
            features = encoder.encode_only_hand(frame, None if is_search_due else tracked_roi)
        except AcquisitionError as error:
            if error.code is Reason.MULTIPLE_HANDS:
                raise
            tracked_roi = None
            feedback.update(error.code)
            on_progress(len(samples), error.code)
            continue
        change = change_detector(features)
        tracked_roi = features.hand.roi if features.hand and change is SubjectChange.SAME else None
        if is_search_due:
            next_search_s = now_s + _SEARCH_INTERVAL_S
        if change is SubjectChange.CHANGED:
            if samples:
                raise AcquisitionError("it shows two different palms, so neither is enrolled", Reason.MULTIPLE_HANDS)
            candidates = []
        sample = LabeledSample(frame.name, features)
        duplicate_indices = [index for index, old in enumerate(samples) if not _has_moved(features, old.features)]
        if duplicate_indices and change is SubjectChange.SAME:
            samples[duplicate_indices[0]] = _select_best_sample([samples[duplicate_indices[0]], sample])
        if duplicate_indices or change is SubjectChange.OUTLIER:
            feedback.update(Reason.NO_MOVEMENT)
            on_progress(len(samples), Reason.NO_MOVEMENT)
            continue
        candidates.append(sample)
        if len(candidates) == CANDIDATES_PER_SAMPLE:
            samples, candidates = [*samples, _select_best_sample(candidates)], []
            log.info("Took frame %d of %d", len(samples), ENROLLMENT_SAMPLE_COUNT)
        on_progress(len(samples), None)
        if len(samples) == ENROLLMENT_SAMPLE_COUNT:
            return samples
    if not (samples or candidates):
        raise AcquisitionError("no frame shows a usable palm", feedback.last_reason)
    return [*samples, _select_best_sample(candidates)] if candidates else samples


def _select_best_sample(samples: list[LabeledSample]) -> LabeledSample:
    return max(samples, key=lambda sample: sample.features.quality)


def _has_moved(current: PalmFeatures, previous: PalmFeatures) -> bool:
    return not (current.roi and previous.roi) or previous.roi.distance_to(current.roi) > MIN_ROI_DISTANCE


class FeedbackDebouncer:
    """A logger of the prompt for each new reason code that persists for `_DEBOUNCE_FRAMES` frames."""

    def __init__(self) -> None:
        self.last_reason, self._prompted_reason, self._repeat_count = Reason.NO_HAND, Reason.NO_HAND, 0

    def update(self, reason: Reason) -> None:
        self._repeat_count = self._repeat_count + 1 if reason == self.last_reason else 1
        self.last_reason = reason
        if self._repeat_count == _DEBOUNCE_FRAMES and reason != self._prompted_reason:
            self._prompted_reason = reason
            prompt = get_prompt(reason)
            log.info("%s%s", prompt[0].upper(), prompt[1:])
