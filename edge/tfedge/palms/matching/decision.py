"""Result types of a comparison."""

from dataclasses import dataclass
from typing import NamedTuple

from tfedge.errors import Reason


@dataclass(frozen=True)
class Match:
    """The decision of an identification or a verification. Its truth value is `match`.

    Attributes:
        name: The subject's name, or None unless `match`.
        match: Whether the probe is accepted.
        score: The probe's highest similarity score.
        threshold: The threshold that `score` was compared with, including all margins.
        depth_checked: Whether the frame had depth, and the hand passed presentation attack detection.
        fmr_basis: Whether the threshold's false-match rate was "measured" or "extrapolated".
        calibration_people: The number of subjects that the threshold was calibrated on. It is not the gallery's size.
        reason: The cause of a rejection as text, or None for a match.
        code: The same as a reason code: `no_match`, `expired` or `clock_error`.
    """

    name: str | None
    match: bool
    score: float
    threshold: float
    depth_checked: bool
    fmr_basis: str
    calibration_people: int
    reason: str | None = None
    code: Reason | None = None

    def __bool__(self) -> bool:
        return self.match


class ComparisonResult(NamedTuple):
    """A decision, with the details that the event log and multi-hand comparison need.

    Attributes:
        decision: The result for the caller.
        subject_name: The subject who was recognized, even if access was then denied.
        is_decisive: Whether the match would hold if the false-match rate were divided among `MAX_HANDS` hands.
    """

    decision: Match
    subject_name: str | None = None
    is_decisive: bool = False
