"""The state of one presentation: its lifecycle, the frames observed so far, and its match attempts."""

import math
from collections import Counter, deque
from dataclasses import dataclass, field
from enum import Enum, auto

from tfedge.errors import AcquisitionError, Reason
from tfedge.palms.fusion import find_matching_pairs, fuse_frames, select_fusion_group
from tfedge.palms.matching.decision import ComparisonResult
from tfedge.palms.types import InconclusiveAttemptError, LabeledSample

# A hand has left when it has been missing for this long, and for at least this many frames.
HAND_TIMEOUT_S, MIN_MISSING_FRAMES = 0.45, 2
# A false detection may persist indefinitely, so a presentation also ends this long after its last usable palm.
PALM_TIMEOUT_S = 3.0
# A print is also blurred or truncated as it enters and leaves, so these codes are reported before more frequent ones.
_CODE_PRIORITIES = {Reason.PRESENTATION_ATTACK: 2, Reason.NO_DEPTH: 1}
# An attempt fuses frames from among this many of the latest.
FUSION_WINDOW_FRAMES = 6


class PresentationState(Enum):
    """The lifecycle of a presentation. The transitions are IDLE -> ACTIVE -> DECIDED and RESIDUAL -> DECIDED.

    Attributes:
        IDLE: No hand has been detected.
        ACTIVE: A hand has been detected, and has no decision yet.
        RESIDUAL: As ACTIVE, but the hand remains from a presentation that timed out. That one has had its event, so a
            failure to acquire is not reported again.
        DECIDED: The outcome is final. Further frames only extend the presentation.
    """

    IDLE = auto()
    ACTIVE = auto()
    RESIDUAL = auto()
    DECIDED = auto()


@dataclass
class FrameHistory:
    """What the frames of a presentation contained.

    Attributes:
        usable_count: The number of frames with a usable palm, without outliers.
        conclusive_count: The number of those that have no `deferred_error`.
        outlier_streak: The number of consecutive outliers among the usable frames, up to the latest.
        deferred_depth_balance: Among the frames with a `deferred_error`, those that are usable minus those that failed
            the depth check.
        has_failed_depth_check: Whether any frame did.
        missing_count: The number of consecutive frames without the hand, up to the latest.
        last_hand_s, last_palm_s: The stream time of the last hand and the last usable palm, or infinity before any.
        last_label: The name of the last frame with the hand.
        failure_counts: The number of failures to acquire, by reason code.
        last_failures: The frame name and the error of the last failure with each code.
    """

    usable_count: int = 0
    conclusive_count: int = 0
    outlier_streak: int = 0
    deferred_depth_balance: int = 0
    has_failed_depth_check: bool = False
    missing_count: int = 0
    last_hand_s: float = math.inf
    last_palm_s: float = math.inf
    last_label: str = ""
    failure_counts: Counter[Reason] = field(default_factory=Counter)
    last_failures: dict[Reason, tuple[str, AcquisitionError]] = field(default_factory=dict)

    @property
    def is_mostly_bona_fide(self) -> bool:
        """Whether usable frames outnumber the frames that failed the depth check."""
        return self.usable_count > self.failure_counts[Reason.PRESENTATION_ATTACK]

    def record_palm(self, sample: LabeledSample, now_s: float, is_outlier: bool) -> bool:
        """Record a frame with a usable palm, and return whether it may be compared."""
        error = sample.features.deferred_error
        self.record_hand(sample.label, now_s)
        self.outlier_streak = self.outlier_streak + 1 if is_outlier else 0
        if error:
            self._count_failure(sample.label, error)
            self.deferred_depth_balance += not is_outlier
        else:
            self.last_palm_s = now_s
            self.conclusive_count += not is_outlier
        # Many frames must not be many attempts at the depth check, so a print's few passing frames are not compared.
        if self.has_failed_depth_check and (is_outlier or (error and self.deferred_depth_balance <= 0)):
            return False
        self.usable_count += not is_outlier
        return True

    def record_failure(self, label: str, error: AcquisitionError, now_s: float) -> None:
        self.record_hand(label, now_s)
        self._count_failure(label, error)
        is_deferred = isinstance(error, InconclusiveAttemptError)
        self.deferred_depth_balance -= is_deferred
        self.has_failed_depth_check |= is_deferred or error.code is Reason.PRESENTATION_ATTACK

    def _count_failure(self, label: str, error: AcquisitionError) -> None:
        self.failure_counts[error.code] += 1
        self.last_failures[error.code] = label, error

    def has_timed_out(self, now_s: float) -> bool:
        is_missing = self.missing_count >= MIN_MISSING_FRAMES and now_s - self.last_hand_s >= HAND_TIMEOUT_S
        return is_missing or now_s - self.last_palm_s >= PALM_TIMEOUT_S

    def select_failure(self) -> tuple[str, AcquisitionError]:
        """Return the frame name and the error to report, by the priority of its code and then by its frequency."""
        code = max(self.failure_counts, key=lambda code: (_CODE_PRIORITIES.get(code, 0), self.failure_counts[code]))
        return self.last_failures[code]

    def record_hand(self, label: str, now_s: float) -> None:
        self.missing_count, self.last_hand_s, self.last_label = 0, now_s, label


@dataclass
class WindowEntry:
    """A frame that may be compared.

    Attributes:
        sample: Its name and features.
        is_outlier: Whether it did not match the frames before it.
        is_compared: Whether an attempt has used it.
    """

    sample: LabeledSample
    is_outlier: bool
    is_compared: bool = False


@dataclass
class AttemptHistory:
    """The match attempts of a presentation.

    Attributes:
        window: The latest frames that may be compared.
        next_attempt_s: The earliest stream time of the next attempt, unless the presentation ends before it.
        count: The number of attempts.
        comparisons: The frame name and the result of each conclusive attempt. One of a probe with a `deferred_error`
            is conclusive only if it recognized a subject.
    """

    window: deque[WindowEntry] = field(default_factory=lambda: deque(maxlen=FUSION_WINDOW_FRAMES))
    next_attempt_s: float = -math.inf
    count: int = 0
    comparisons: list[tuple[str, ComparisonResult]] = field(default_factory=list)

    @property
    def pending_samples(self) -> list[LabeledSample]:
        """The frames of `window` that no attempt has used."""
        return [entry.sample for entry in self.window if not entry.is_compared]

    def discard_outliers(self) -> None:
        self.window = deque((entry for entry in self.window if not entry.is_outlier), FUSION_WINDOW_FRAMES)

    def take_probe(self, threshold: float) -> LabeledSample:
        """Return the fusion of the best of `pending_samples` with the frames that match it, and mark them as compared.

        Args:
            threshold: The minimum score between any two frames that are fused.

        Raises:
            AcquisitionError: As `fuse_frames` does.
        """
        frames = [entry.sample.features for entry in self.window]
        is_match = find_matching_pairs(frames, threshold)
        anchor_index = max(
            (index for index, entry in enumerate(self.window) if not entry.is_compared),
            key=lambda index: (not frames[index].deferred_error, is_match[index].sum(), frames[index].quality),
        )
        group = select_fusion_group(is_match, anchor_index)
        for index, entry in enumerate(self.window):
            # Scans and embeddings are not fused, and their best frame stands for the others.
            entry.is_compared |= index in group or frames[index].image is None
        return LabeledSample(self.window[anchor_index].sample.label, fuse_frames([frames[index] for index in group]))

    def select_comparison(self) -> tuple[str, ComparisonResult]:
        """Return the attempt that recognized a subject, or else the one with the highest score."""
        return max(self.comparisons, key=lambda entry: (entry[1].subject_name is not None, entry[1].decision.score))
