"""A depth frame with its networks, and the checks that a pose must pass in it."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tfedge.hands.depth_validation import has_plausible_scale
from tfedge.hands.pose_estimator import Pose, PoseEstimator, ScaleEstimate
from tfedge.hands.roi import HandRoi, sample_depth_nearest
from tfedge.hands.tracking.track_state import PoseEstimate, TrackState
from tfedge.io.camera import Camera

_PALM_HALF_WIDTH_MM = 45.0
# The palm is sampled at these fractions of each bone that starts at the root joint.
_BONE_FRACTIONS = np.linspace(0.4, 1, 8)[:, None, None]
# The depth of a surface that covers the palm, relative to the bones. Curled fingers may be well in front of them.
_SURFACE_RANGE_MM = (-130.0, 35.0)
# A palm that the frame cuts off resembles the back of the opposite hand, so it needs up to this times the margin.
_CUT_OFF_MARGIN_FACTOR = 6
# The network may fit a hand to the flying pixels around a hole, so a new hand needs depth on this fraction of its palm.
_MIN_PALM_COVERAGE = 0.35
# The two networks rarely share a false positive, so the student verifies each new hand that scores below this.
_MIN_UNVERIFIED_SCORE, _MIN_STUDENT_PRESENCE = 0.9, 0.98
# Below this mean pose score, the product of the two networks' probabilities of no hand must also be under this limit.
_MIN_MEAN_SCORE, _MAX_JOINT_ABSENCE = 0.5, 1e-5
# A new hand displaces a tracked one only if it is this much nearer, and has this pose score.
TAKEOVER_DEPTH_MM, _MIN_TAKEOVER_SCORE = 100.0, 0.5


class TrackPrior(NamedTuple):
    """What a detection inherits from a nearby track. The defaults are for a new hand, whose `handedness` is unknown."""

    handedness: float = 0.0
    scale: ScaleEstimate = ScaleEstimate()
    margin: float = 0.0
    is_confirmed: bool = False

    @classmethod
    def from_track(cls, track: TrackState, frames_lost: float) -> "TrackPrior":
        """Only a track that was lost in this frame passes on its confirmation."""
        pose = track.pose
        return cls(pose.roi.handedness, pose.scale, track.estimate.margin, track.is_confirmed & (frames_lost == 0))


@dataclass
class BoundFrame:
    """A validated depth frame with its camera and its pose estimator."""

    depth_mm: np.ndarray
    camera: Camera
    estimator: PoseEstimator

    def continues_track(self, track: TrackState, estimate: PoseEstimate) -> bool:
        return self._is_accepted(estimate.pose, estimate.margin, track.is_confirmed) & has_plausible_scale(
            estimate.pose
        )

    def estimate_candidate(self, roi: HandRoi, prior: TrackPrior) -> PoseEstimate:
        """Return the pose that a detection's coarse `roi` converges to."""
        estimator = self.estimator.with_prior(prior.scale)
        handedness = prior.handedness if prior.handedness != 0 else roi.handedness
        # The track may have been lost because its handedness was wrong, so one clear frame must be able to reverse it.
        prior_margin = estimator.ops.min(prior.margin, estimator.thresholds.min_side_lead)
        pose, margin = estimator.estimate_from_detection(roi._replace(handedness=handedness), prior_margin)
        return PoseEstimate(pose, margin)

    def starts_track(self, estimate: PoseEstimate, prior: TrackPrior) -> bool:
        """Return whether `estimate`, from `estimate_candidate`, is a hand whose handedness is known."""
        truncation = self._compute_truncation(estimate.pose) if self.estimator.infer_handedness else 0.0
        margin = estimate.margin / (1 + (_CUT_OFF_MARGIN_FACTOR - 1) * truncation)
        return self._is_accepted(estimate.pose, margin, prior.is_confirmed) and self._verify_pose(estimate.pose)

    def _is_accepted(self, pose: Pose, margin: float, is_confirmed: bool) -> bool:
        """Return whether `pose` passes the thresholds for its track, and `margin` supports its handedness."""
        thresholds = self.estimator.thresholds
        has_handedness = self.estimator.ops.max(margin, 0.0) >= thresholds.min_report_lead
        if is_confirmed:
            return has_handedness & thresholds.accepts_pose(pose.score, pose.presence, "tracking")
        return has_handedness & thresholds.accepts_pose(pose.score, pose.presence, "start")

    def _verify_pose(self, pose: Pose) -> bool:
        """Return whether the depth on the palm, and the student network if there is one, support a detected `pose`."""
        if pose.score >= _MIN_UNVERIFIED_SCORE:
            return True
        if self._compute_palm_coverage(pose) < _MIN_PALM_COVERAGE:
            return False
        if not self.estimator.student:
            return True
        check = self.estimator.with_prior(pose.scale, use_student=True).estimate_pose(pose.fitted_roi)
        is_certain = (1 - check.presence) * (1 - pose.presence) <= _MAX_JOINT_ABSENCE
        is_supported = is_certain | ((check.score + pose.score) / 2 >= _MIN_MEAN_SCORE)
        return is_supported & (check.presence >= _MIN_STUDENT_PRESENCE)

    def _compute_truncation(self, pose: Pose) -> float:
        """Return how far the frame's edge cuts off the palm of `pose`, from 0 for not at all to 1.

        It is 1 if the root joint is outside the frame, or if the forearm is and the palm is cut off at all.
        """
        ops, xp = self.estimator.ops, self.estimator.ops.xp
        root = pose.joints[self.estimator.metadata.skeleton.parents.index(-1)]
        pixels = self.camera.project([root, 2 * root - pose.center, pose.center])[:, :2]
        margins_px = xp.minimum(pixels, xp.array(self.depth_mm.shape[::-1]) - pixels)
        root_px, forearm_px, center_px = ops.to_list(xp.min(margins_px, axis=1))
        half_width_px = _PALM_HALF_WIDTH_MM * pose.scale.value * self.camera.fx / pose.center[2]
        truncation = ops.min(ops.max(1 - center_px / half_width_px, 0.0), 1.0)
        return 1.0 if (root_px < 0) | ((forearm_px < 0) & (truncation > 0)) else truncation

    def _compute_palm_coverage(self, pose: Pose) -> float:
        """Return the fraction of the palm of `pose` at which the frame has a surface at a matching depth."""
        ops, xp = self.estimator.ops, self.estimator.ops.xp
        skeleton = self.estimator.metadata.skeleton
        root = skeleton.parents.index(-1)
        bones_mm = xp.take(pose.joints, skeleton.get_children(root), 0) - pose.joints[root]
        points_mm = xp.reshape(pose.joints[root] + _BONE_FRACTIONS * bones_mm, (-1, 3))
        columns, rows, z = ops.unstack(xp.transpose(self.camera.project(points_mm)))
        offsets_mm = (sample_depth_nearest(self.depth_mm, rows + 0.5, columns + 0.5, ops) - z) / pose.scale.value
        return xp.mean(xp.where((offsets_mm > _SURFACE_RANGE_MM[0]) & (offsets_mm < _SURFACE_RANGE_MM[1]), 1.0, 0.0))


def takes_over(pose: Pose, tracked_depth_mm: float) -> bool:
    """Return whether the new hand `pose` displaces one that is tracked at `tracked_depth_mm`."""
    return (pose.score >= _MIN_TAKEOVER_SCORE) & (pose.center[2] < tracked_depth_mm - TAKEOVER_DEPTH_MM)
