"""Pose estimation for one hand: iterative ROI refinement, and handedness."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tfedge.hands.hand import MIN_DEPTH_MM
from tfedge.hands.metadata import HandMetadata
from tfedge.hands.roi import HandRoi
from tfedge.hands.thresholds import TrackingThresholds
from tfedge.runtime.array_ops import EAGER_OPS, ArrayOps
from tfedge.runtime.runner import Arrays

# Runs the pose network on an ROI of one frame or point cloud.
PoseInference = Callable[[HandRoi], Arrays]
# The differences in rotation and in log scale that count as one millimeter between ROI centers.
_RADIANS_PER_MM, _LOG_SCALE_PER_MM = 0.02, 0.007
_MIN_ROI_SCALE, _MAX_ROI_SCALE = 0.4, 2.4
_MAX_SCALE_WEIGHT = 10.0
_MAX_REFINEMENTS = 2
# Below this score, an ROI that has converged to within `recenter_mm` may still be what limits the pose.
_RETRY_SCORE = 0.5
# A detection lies near the visible surface, and the center of an edge-on hand is about this far behind it.
_RETRY_OFFSET_MM = 35.0
# Where both mirror images score low, the handedness output slowly outweighs the margin from earlier frames.
_HANDEDNESS_OUTPUT_WEIGHT = 0.15


class ScaleEstimate(NamedTuple):
    """A running mean of a hand's scale, with 1 for an adult. `weight` grows with the scores of its estimates."""

    value: float = 1.0
    weight: float = 0.0

    def add_estimate(self, scale: float, score: float, ops: ArrayOps) -> "ScaleEstimate":
        """Return the mean that includes `scale`, from a pose with this `score`."""
        weight = score**4 + 1e-3
        total = self.weight + weight
        return ScaleEstimate(self.value + (scale - self.value) * weight / total, ops.min(total, _MAX_SCALE_WEIGHT))


UNKNOWN_SCALE = ScaleEstimate()


class Pose(NamedTuple):
    """The network's output for one `roi`, in camera millimeters.

    Attributes:
        fitted_roi: The ROI that these joints imply.
        scale: The hand's scale from this and earlier frames. It is 1 if the skeleton cannot measure it.
        handedness_margin: The probability of the ROI's handedness minus that of the opposite one.
    """

    roi: HandRoi
    fitted_roi: HandRoi
    joints: np.ndarray
    scale: ScaleEstimate
    score: float
    presence: float
    handedness_margin: float
    confidence: np.ndarray

    @property
    def center(self) -> np.ndarray:
        return self.fitted_roi.center_mm


# A pose, and the margin for its handedness accumulated over frames.
PoseWithMargin = tuple[Pose, float]


def compute_roi_distance_mm(a: HandRoi, b: HandRoi, ops: ArrayOps = EAGER_OPS) -> float:
    """Return the largest difference in center, rotation or scale, with the last two converted to millimeters."""
    center_mm = ops.dist(ops.to_list(a.center_mm), ops.to_list(b.center_mm))
    rotation_mm = abs(ops.remainder(a.rotation - b.rotation, math.tau)) / _RADIANS_PER_MM
    return ops.max(ops.max(center_mm, rotation_mm), abs(ops.log(a.scale / b.scale)) / _LOG_SCALE_PER_MM)


@dataclass
class PoseEstimator:
    """Estimates poses in one frame or point cloud.

    Attributes:
        infer_handedness: If false, a pose keeps the handedness of its ROI.
        prior_scale: The hand's scale from earlier frames.
        student: The narrower network on the same frame, if the model has one.
    """

    inference: PoseInference
    metadata: HandMetadata
    thresholds: TrackingThresholds
    infer_handedness: bool
    prior_scale: ScaleEstimate = UNKNOWN_SCALE
    student: PoseInference | None = None
    ops: ArrayOps = EAGER_OPS

    def with_prior(self, scale: ScaleEstimate, use_student: bool = False) -> "PoseEstimator":
        """Return an estimator for a hand of the prior `scale`, which runs the student if `use_student`."""
        inference = self.student if self.student and use_student else self.inference
        return type(self)(
            inference, self.metadata, self.thresholds, self.infer_handedness, scale, self.student, self.ops
        )

    def estimate_pose(self, roi: HandRoi) -> Pose:
        """Run the network once on `roi`."""
        outputs, skeleton, ops = self.inference(roi), self.metadata.skeleton, self.ops
        joints = roi.to_camera(outputs["joints"], ops)
        center = ops.xp.matmul(skeleton.center_weights, joints)
        score, opposite_probability = ops.to_scalar(outputs["score"]), ops.to_scalar(outputs["other_side"])
        # Only the encoder `votes` has the outputs `presence` and `confidence`.
        presence = ops.to_scalar(outputs["presence"]) if "presence" in outputs else score + opposite_probability
        confidence = outputs["confidence"] if "confidence" in outputs else score * ops.xp.ones(len(skeleton), "float32")
        if not center[2] > MIN_DEPTH_MM:
            return Pose(roi, roi, joints, self.prior_scale, 0.0, 0.0, 0.0, confidence * 0)
        implied_roi = (
            HandRoi(center)
            if skeleton.mediapipe_order is None
            else HandRoi.from_joints(skeleton.to_mediapipe(joints, ops.xp), ops=ops)
        )
        # An edge-on or closed hand gives a poor scale estimate, and a wrong ROI scale would degrade its pose further.
        scale = self.prior_scale.add_estimate(implied_roi.scale, score, ops)
        if self.metadata.upright:
            roi_scale = ops.min(ops.max(scale.value, _MIN_ROI_SCALE), _MAX_ROI_SCALE)
            fitted_roi = HandRoi(center, implied_roi.rotation, roi_scale, roi.handedness)
        else:
            fitted_roi = HandRoi(center, handedness=roi.handedness)
        return Pose(roi, fitted_roi, joints, scale, score, presence, presence - 2 * opposite_probability, confidence)

    def refine_roi(self, pose: Pose, max_iterations: int = _MAX_REFINEMENTS) -> Pose:
        """Estimate again from `pose.fitted_roi` until the ROI converges, at most `max_iterations` times."""
        iteration = 0
        while self._needs_refinement(pose) & (iteration < max_iterations):
            pose, iteration = self.estimate_pose(pose.fitted_roi), iteration + 1
        return pose

    def _needs_refinement(self, pose: Pose) -> bool:
        is_off_center = compute_roi_distance_mm(pose.roi, pose.fitted_roi, self.ops) > self.thresholds.recenter_mm
        return is_off_center & (pose.presence > self.thresholds.min_recenter_score)

    def estimate_from_detection(self, roi: HandRoi, accumulated_margin: float = 0.0) -> PoseWithMargin:
        """Refine a coarse `roi` and resolve its handedness. The result is as in `resolve_handedness`."""

        def estimate_mirrored() -> Pose:
            return self._estimate_from_coarse_roi(roi.flip_handedness())

        return self.resolve_handedness(self._estimate_from_coarse_roi(roi), accumulated_margin, estimate_mirrored)

    def _estimate_from_coarse_roi(self, roi: HandRoi) -> Pose:
        return self.retry_deeper(self.refine_roi(self.estimate_pose(roi)), _RETRY_SCORE)

    def retry_deeper(self, pose: Pose, max_score: float) -> Pose:
        """If `pose` is a probable hand that scores below `max_score`, retry in a deeper ROI and return the better."""
        if (pose.score < max_score) & (pose.presence > 0.5) & (pose.handedness_margin > -0.5):
            center_mm = pose.center * (1 + _RETRY_OFFSET_MM / pose.center[2])
            retry = self.refine_roi(self.estimate_pose(pose.fitted_roi._replace(center_mm=center_mm)), 1)
            return retry if retry.score > pose.score else pose
        return pose

    def resolve_handedness(
        self, pose: Pose, accumulated_margin: float, estimate_mirrored: Callable[[], Pose] | None = None
    ) -> PoseWithMargin:
        """Return the pose with the more probable handedness, and the updated margin.

        Handedness is constant, so this frame's margin is added to `accumulated_margin`. Scores dominate it, so a frame
        with no confident pose changes little. The mirrored ROI is evaluated, by `estimate_mirrored` if that is given,
        only if this frame's margin is negative or the sum is below `min_side_lead`. If handedness is not inferred, the
        margin is the highest so far.
        """
        margin = self.ops.min(pose.handedness_margin, pose.score)
        if not self.infer_handedness:
            return pose, self.ops.max(accumulated_margin, margin)
        is_uncertain = (margin < 0) | (accumulated_margin + margin < self.thresholds.min_side_lead)
        if is_uncertain & (pose.presence > self.thresholds.min_recenter_score):
            mirrored = estimate_mirrored() if estimate_mirrored else self.estimate_pose(pose.roi.flip_handedness())
            output_weight = _HANDEDNESS_OUTPUT_WEIGHT if accumulated_margin != 0 else 0.0
            margin = pose.score - mirrored.score + output_weight * (pose.handedness_margin - mirrored.handedness_margin)
            if accumulated_margin + margin < 0:
                pose, margin, accumulated_margin = mirrored, -margin, -accumulated_margin
        return pose, self.ops.min(accumulated_margin + margin, self.thresholds.max_side_lead)
