"""Tracking one hand's pose from frame to frame."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from tfedge.hands.pose_estimator import Pose, PoseEstimator, compute_roi_distance_mm
from tfedge.hands.roi import HandRoi
from tfedge.hands.skeleton import Skeleton
from tfedge.hands.thresholds import TrackingThresholds
from tfedge.hands.tracking.smoothing import create_smoothing_state, get_smoothed_joints, pack_sample
from tfedge.runtime.array_ops import EAGER_OPS, ArrayOps

DEFAULT_FRAME_INTERVAL_S = 1 / 30
# A longer gap between frames starts a new stream.
MAX_FRAME_INTERVAL_S = 1.0
# A lost track is kept for this many frames, in case its hand is detected again.
MAX_LOST_FRAMES = 20
_MAX_REASSOCIATION_MM = 250.0
# The fraction of its last displacement by which a moving hand's ROI is extrapolated.
_MOMENTUM = 0.6
# One frame with a score of 0.9 gives this scale weight, and so do ten with 0.5.
_MIN_CONFIRMED_WEIGHT = 0.6
# The student takes over only at this multiple of the score at which the teacher takes over again.
_STUDENT_HYSTERESIS = 1.5
# Below this score, a tracked pose may be in a local optimum, which is worth a second inference.
_LOCAL_OPTIMUM_SCORE = 0.2


class PoseEstimate(NamedTuple):
    """A `pose`, its handedness `margin` accumulated over frames, and whether the student estimates the next one."""

    pose: Pose
    margin: float
    uses_student: bool = False


class TrackConfig(NamedTuple):
    """The settings of a stream's tracks.

    Attributes:
        smooth_joints: As the function of that name, for this `skeleton`. With None, tracks report the network's joints.
    """

    skeleton: Skeleton
    thresholds: TrackingThresholds
    smooth_joints: Callable[[np.ndarray, np.ndarray], np.ndarray] | None = None
    ops: ArrayOps = EAGER_OPS


class TrackState(NamedTuple):
    """One hand's last estimate, the ROI for its next, and the state of its `smoothing`.

    The network's output varies slightly with its ROI, so the ROI is frozen until the hand moves.

    Attributes:
        anchor_roi: The fitted ROI at the time that `roi` was frozen or, while the hand moves, the last one.
    """

    estimate: PoseEstimate
    roi: HandRoi
    anchor_roi: HandRoi
    is_frozen: bool
    smoothing: np.ndarray

    @classmethod
    def from_estimate(
        cls, estimate: PoseEstimate, config: TrackConfig, smoothing: np.ndarray | None = None, gap_s: float = 1.0
    ) -> "TrackState":
        """Start a track. One that continues a lost track after `gap_s` takes its `smoothing`, with the bone lengths."""
        pose = estimate.pose
        smoothing = create_smoothing_state(config.skeleton) if smoothing is None else smoothing
        return cls(estimate, pose.roi, pose.fitted_roi, True, _smooth_pose(smoothing, pose, gap_s, True, config))

    @property
    def pose(self) -> Pose:
        return self.estimate.pose

    @property
    def is_confirmed(self) -> bool:
        """Whether the hand has scored well for long enough to be kept through low-scoring frames."""
        return self.pose.scale.weight >= _MIN_CONFIRMED_WEIGHT

    def get_joints_mm(self, config: TrackConfig) -> tuple[np.ndarray, np.ndarray]:
        """Return the joints to report, and the same before the rigid fit."""
        if config.smooth_joints is None:
            return self.pose.joints, self.pose.joints
        return config.ops.unstack(get_smoothed_joints(self.smoothing, config.skeleton, config.ops.xp))

    def compute_score(self, ops: ArrayOps) -> float:
        """Return the reported score. The pose's own can be high while one occluded fingertip has low confidence."""
        return ops.min(self.pose.score, ops.reduce_min(self.pose.confidence) ** 0.5)


def estimate_next_pose(track: TrackState, estimator: PoseEstimator) -> PoseEstimate:
    """Return the hand's pose in the frame of `estimator`, from the student while that scores well enough."""
    estimate = track.estimate
    if estimator.student and estimate.uses_student:
        estimate = _estimate_with_student(track, estimator.with_prior(track.pose.scale, use_student=True))
    if estimator.student and estimate.uses_student:
        return estimate
    return _estimate_with_teacher(track, estimator.with_prior(track.pose.scale))


def _estimate_with_student(track: TrackState, student: PoseEstimator) -> PoseEstimate:
    pose = _estimate_in_roi(track, student)
    if pose.score < student.thresholds.min_student_score:
        return PoseEstimate(pose, 0.0, False)
    pose, margin = student.resolve_handedness(pose, track.estimate.margin)
    return PoseEstimate(pose, margin, True)


def _estimate_with_teacher(track: TrackState, teacher: PoseEstimator) -> PoseEstimate:
    # Only a falling score is retried, so that a static frame gives a static pose.
    max_retry_score = teacher.ops.min(_LOCAL_OPTIMUM_SCORE, track.pose.score)
    pose = teacher.retry_deeper(_estimate_in_roi(track, teacher), max_retry_score)
    pose, margin = teacher.resolve_handedness(pose, track.estimate.margin)
    # The two networks differ by a few millimeters, which would show as jitter if they switched on a static hand.
    has_moved = _has_moved(track, pose, teacher.thresholds, teacher.ops)
    is_confident = pose.score >= _STUDENT_HYSTERESIS * teacher.thresholds.min_student_score
    return PoseEstimate(pose, margin, has_moved & is_confident)


def advance_track(track: TrackState, estimate: PoseEstimate, elapsed_s: float, config: TrackConfig) -> TrackState:
    """Return the state after `estimate`, which comes `elapsed_s` after the last."""
    pose, roi, anchor_roi = estimate.pose, track.roi, track.anchor_roi
    thresholds, ops = config.thresholds, config.ops
    has_moved = _has_moved(track, pose, thresholds, ops)
    if has_moved:
        is_near = ops.dist(ops.to_list(pose.center), ops.to_list(track.pose.center)) < thresholds.same_hand_mm
        center_mm = pose.center + _MOMENTUM * (pose.center - track.pose.center) if is_near else pose.center
        roi, anchor_roi = HandRoi(center_mm, *pose.fitted_roi[1:]), pose.fitted_roi
    elif (
        (compute_roi_distance_mm(pose.roi, roi, ops) > 0)
        | (pose.roi.handedness != roi.handedness)
        | (not track.is_frozen)
    ):
        roi, anchor_roi = pose.roi, pose.fitted_roi

    has_flipped = pose.roi.handedness != track.pose.roi.handedness
    smoothing = _smooth_pose(track.smoothing, pose, elapsed_s, has_flipped, config)
    return TrackState(estimate, roi, anchor_roi, not has_moved, smoothing)


def _estimate_in_roi(track: TrackState, estimator: PoseEstimator) -> Pose:
    pose = estimator.estimate_pose(track.roi)
    return estimator.refine_roi(pose) if _has_moved(track, pose, estimator.thresholds, estimator.ops) else pose


def _has_moved(track: TrackState, pose: Pose, thresholds: TrackingThresholds, ops: ArrayOps) -> bool:
    return compute_roi_distance_mm(pose.fitted_roi, track.anchor_roi, ops) > thresholds.hold_mm


def can_continue_as(track: TrackState, pose: Pose, config: TrackConfig) -> bool:
    """Return whether `track`, once lost, is the hand `pose`. Handedness must agree unless it is very near."""
    distance_mm = config.ops.dist(track.pose.center, pose.center)
    if track.pose.roi.handedness == pose.roi.handedness:
        return distance_mm <= _MAX_REASSOCIATION_MM
    return distance_mm <= config.thresholds.same_hand_mm


def _smooth_pose(
    state: np.ndarray, pose: Pose, elapsed_s: float, restarts_filter: bool, config: TrackConfig
) -> np.ndarray:
    if config.smooth_joints is None:
        return state
    sample = pack_sample(
        pose.joints, pose.confidence, pose.roi.handedness, elapsed_s, restarts_filter, config.thresholds, config.ops.xp
    )
    return config.smooth_joints(state, sample)
