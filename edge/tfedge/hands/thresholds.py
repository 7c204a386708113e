"""The tracker's thresholds."""

from dataclasses import dataclass, fields, replace
from typing import Literal

from tfedge.errors import InputError
from tfedge.settings_validation import check_fields, check_setting_names

ThresholdLevel = Literal["start", "tracking", "given"]


@dataclass(frozen=True)
class TrackingThresholds:
    """The tracker's thresholds. These defaults apply to keys that a model file lacks, and to the encoder `points`.

    Attributes:
        min_detection_score: The detector score at which a candidate is passed to the pose network.
        min_start_score: The pose score that starts a track.
        min_tracking_score: The pose score that keeps a confirmed track.
        min_given_score: The pose score that reports a hand at a center given by the caller.
        min_start_presence, min_tracking_presence, min_given_presence: The same three levels for presence, the
            probability that there is a hand, whatever its handedness and pose.
        same_hand_mm: Centers within this distance belong to one hand.
        recenter_mm: A pose this far from its ROI, in center or equivalent rotation or scale, is estimated again.
        min_recenter_score: The presence below which an ROI is not refined.
        hold_mm: The ROI is frozen until the hand has moved this far.
        jump_mm: A confident joint that moves this far in one frame resets the smoothing filter.
        cutoff_hz, hz_per_speed: As in `OneEuroFilter`.
        search_every: Frames between detections of a second hand.
        min_side_lead: The accumulated handedness margin above which the mirrored ROI is not evaluated.
        max_side_lead: The limit of that margin, so that a wrong handedness is soon corrected.
        min_report_lead: The margin below which handedness is undecided, and no hand is reported.
        min_student_score: The pose score above which a model's student network tracks in place of its teacher.
    """

    min_detection_score: float = 0.3
    min_start_score: float = 0.6
    min_tracking_score: float = 0.25
    min_given_score: float = 0.01
    min_start_presence: float = 0.0
    min_tracking_presence: float = 0.0
    min_given_presence: float = 0.0
    same_hand_mm: float = 80.0
    recenter_mm: float = 25.0
    min_recenter_score: float = 0.02
    hold_mm: float = 8.0
    jump_mm: float = 35.0
    cutoff_hz: float = 0.6
    hz_per_speed: float = 0.015
    search_every: int = 8
    min_side_lead: float = 0.6
    max_side_lead: float = 6.0
    min_report_lead: float = 0.0
    min_student_score: float = 0.3

    def __post_init__(self) -> None:
        scores = [name for name in vars(self) if name.endswith("_score")]
        check_fields(self, {}, positive=("search_every", "cutoff_hz", *scores))
        for name in (*scores, *(name for name in vars(self) if name.endswith("_presence"))):
            if getattr(self, name) > 1:
                raise InputError(f"{name}: expected a score of at most 1, got {getattr(self, name)}")

    def accepts_pose(self, score: float, presence: float, level: ThresholdLevel) -> bool:
        """Return whether a pose's `score` and `presence` both reach the thresholds of `level`."""
        if level == "tracking":
            return (score >= self.min_tracking_score) & (presence >= self.min_tracking_presence)
        if level == "start":
            return (score >= self.min_start_score) & (presence >= self.min_start_presence)
        return (score >= self.min_given_score) & (presence >= self.min_given_presence)

    def with_overrides(self, **overrides: float) -> "TrackingThresholds":
        """Return a copy with `overrides` applied, or raise `InputError` for an unknown name or an invalid value."""
        check_setting_names(overrides, [field.name for field in fields(self)])
        return replace(self, **overrides)  # type: ignore[arg-type]


# The encoder `votes` predicts presence separately from pose accuracy, so it can track a hand with occluded fingers.
VOTING_THRESHOLDS = TrackingThresholds(
    min_detection_score=0.15,
    min_start_score=1e-4,
    min_tracking_score=1e-4,
    min_given_score=1e-4,
    min_start_presence=0.9,
    min_tracking_presence=0.8,
    min_given_presence=0.3,
    min_recenter_score=0.05,
    min_report_lead=0.15,
    hz_per_speed=0.03,
    search_every=10,
)
