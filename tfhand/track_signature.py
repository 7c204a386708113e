"""The signature `track`, which traces the tracker's own steps for one hand."""

import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from tfedge.hands.depth_validation import has_plausible_scale
from tfedge.hands.detection import CANDIDATE_COUNT, Candidates, FrameDetector, create_empty_candidates
from tfedge.hands.metadata import HandMetadata
from tfedge.hands.model import HandModel
from tfedge.hands.pose_estimator import Pose, PoseEstimator, ScaleEstimate
from tfedge.hands.roi import HandRoi
from tfedge.hands.tracking.bound_frame import TAKEOVER_DEPTH_MM, BoundFrame, TrackPrior, takes_over
from tfedge.hands.tracking.detection_schedule import DetectionSchedule
from tfedge.hands.tracking.smoothing import create_smoothing_state, pack_sample, smooth_joints
from tfedge.hands.tracking.track_state import (
    DEFAULT_FRAME_INTERVAL_S,
    MAX_FRAME_INTERVAL_S,
    MAX_LOST_FRAMES,
    PoseEstimate,
    TrackConfig,
    TrackState,
    advance_track,
    can_continue_as,
    estimate_next_pose,
)
from tfexport.graph_ops import GRAPH_OPS, FlatImage, Subroutine, pack_state, unpack_state
from tfexport.pipeline import Pipeline, UnlinkedPipelines, call_signature, convert_pipelines

# This holds 848x480 and 640x576. Each level of control flow copies the buffer, so a larger one slows every frame.
MAX_FRAME_PIXELS = 640 * 640
# The four tiles give the most candidates.
_MAX_CANDIDATE_COUNT = 4 * CANDIDATE_COUNT
# The shape of each output of each network, with the batch axis.
OutputShapes = Mapping[str, Mapping[str, tuple[int, ...]]]
_pipelines: dict[str, UnlinkedPipelines] = {}


class _Camera(NamedTuple):
    """A `Camera` of tensors."""

    fx: Any
    fy: Any
    cx: Any
    cy: Any

    @property
    def lens(self) -> None:
        return None

    def project(self, xyz: Any) -> Any:
        x, y, z = tf.unstack(tf.convert_to_tensor(xyz), axis=1)
        return tf.stack([x / z * self.fx + self.cx, y / z * self.fy + self.cy, z], axis=1)

    def unproject(self, uvz: Any) -> Any:
        u, v, z = tf.unstack(tf.convert_to_tensor(uvz), axis=1)
        return tf.stack([(u - self.cx) / self.fx * z, (v - self.cy) / self.fy * z, z], axis=1)


class _Estimator(PoseEstimator):
    """An estimator whose `inference` and `student` are subroutines from an ROI and a prior scale to a pose."""

    def estimate_pose(self, roi: HandRoi) -> Pose:
        return self.inference(roi, self.prior_scale)  # type: ignore[call-arg, return-value]


class _Detector(FrameDetector):
    """A detector whose `run` is a subroutine for one view."""

    def detect_in_view(self, mirror_sign: float, tile: tuple[float, float]) -> Candidates:
        return self.run(self.depth_mm, self.camera, mirror_sign, tile)  # type: ignore[arg-type, call-arg, return-value]


class _State(NamedTuple):
    """The tensor `state`. A host may set the first two fields, and zeros are the start of a stream."""

    elapsed_s: Any
    ignored_center_mm: Any
    has_track: Any
    frames_lost: Any
    schedule: DetectionSchedule
    track: TrackState


class _SingleHandTracker:
    """What `HandTracker` does with `max_hands=1`, without lists or ids."""

    def __init__(self, metadata: HandMetadata, output_shapes: OutputShapes) -> None:
        def run_network(signature: str, **inputs: Any) -> dict[str, Any]:
            batched = {name: tf.expand_dims(value, 0) for name, value in inputs.items()}
            outputs = call_signature(signature, output_shapes[signature], **batched)
            return {name: tf.squeeze(value, 0) for name, value in outputs.items()}

        def estimate_pose(signature: str, depth: Any, camera: Any, roi: HandRoi, scale: ScaleEstimate) -> Pose:
            inference = HandModel(run_network, metadata).bind_depth_frame(depth, camera, signature, GRAPH_OPS)
            return PoseEstimator(inference, metadata, metadata.tracking, False, scale, ops=GRAPH_OPS).estimate_pose(roi)

        def detect_in_view(depth: Any, camera: Any, mirror_sign: float, tile: tuple[float, float]) -> Candidates:
            return FrameDetector(run_network, depth, camera, GRAPH_OPS).detect_in_view(mirror_sign, tile)

        self._metadata, self._thresholds = metadata, metadata.tracking
        self._config = TrackConfig(metadata.skeleton, metadata.tracking, _call_smooth_signature, GRAPH_OPS)
        joints = np.zeros((len(metadata.skeleton), 3), np.float32)
        pose = Pose(HandRoi(joints[0]), HandRoi(joints[0]), joints, ScaleEstimate(), 0.0, 0.0, 0.0, joints[:, 0])
        track = TrackState.from_estimate(PoseEstimate(pose, 0.0), TrackConfig(metadata.skeleton, metadata.tracking))
        self._example_state = _State(0.0, joints[0], False, 0.0, DetectionSchedule(), track)

        scalar = tf.TensorSpec(())
        frame = FlatImage(tf.TensorSpec((1, MAX_FRAME_PIXELS)), tf.TensorSpec((3,), tf.int32)), _Camera(*[scalar] * 4)
        pose_arguments = (*frame, HandRoi(tf.TensorSpec((3,)), scalar, scalar, scalar), ScaleEstimate(scalar, scalar))
        self.subroutines = {
            name: Subroutine(f"run_{name}", partial(estimate_pose, name), pose_arguments, pose)
            for name in (("pose", "pose_fast") if metadata.has_student else ("pose",))
        }
        self.subroutines["detect"] = Subroutine(
            "run_detect", detect_in_view, (*frame, scalar, (scalar, scalar)), create_empty_candidates(CANDIDATE_COUNT)
        )
        self.pipeline = Pipeline(
            self._track_frame,
            {
                "depth": frame[0].buffer,
                "size": tf.TensorSpec((1, 3), tf.int32),
                "camera": tf.TensorSpec((1, 4)),
                "state": tf.TensorSpec((1, sum(map(np.size, tf.nest.flatten(self._example_state))))),
            },
        )

    def _track_frame(self, depth: Any, size: Any, camera: Any, state: Any) -> dict[str, Any]:
        frame, is_valid = self._bind_frame(depth, size[0], camera[0])
        previous: _State = unpack_state(tf.reshape(state, [-1]), self._example_state)
        is_continuous = (previous.elapsed_s >= 0) & (previous.elapsed_s <= MAX_FRAME_INTERVAL_S)
        previous = previous._replace(has_track=previous.has_track & is_continuous)
        elapsed_s = tf.where(previous.elapsed_s > 0, previous.elapsed_s, DEFAULT_FRAME_INTERVAL_S)
        track, estimate, is_tracked, is_detected = previous.track, previous.track.estimate, False, False
        if previous.has_track & (previous.frames_lost == 0):
            estimate = estimate_next_pose(track, frame.estimator)
            is_distinct = self._is_distinct(estimate.pose.center, previous.ignored_center_mm)
            is_tracked = frame.continues_track(track, estimate) & is_distinct

        schedule = previous.schedule.advance_frame()
        if schedule.is_detection_due | ~is_tracked:  # type: ignore[operator]
            estimate, is_detected, schedule = self._detect_hand(frame, previous, schedule, estimate, is_tracked)

        if is_detected:
            frames_lost = previous.frames_lost + 1
            is_returning = previous.has_track & ~is_tracked & can_continue_as(track, estimate.pose, self._config)  # type: ignore[operator]
            smoothing = _select_or_zero(is_returning, track.smoothing)
            track = TrackState.from_estimate(estimate, self._config, smoothing, frames_lost * elapsed_s)
        elif is_tracked:
            track = advance_track(track, estimate, elapsed_s, self._config)
        is_found = (is_tracked | is_detected) & is_valid
        frames_lost = tf.where(is_found, 0.0, previous.frames_lost + 1)
        has_track = is_found | (previous.has_track & (frames_lost <= MAX_LOST_FRAMES))

        joints_mm, _ = track.get_joints_mm(self._config)
        outputs = {
            "joints": joints_mm,
            "pixels": frame.camera.project(joints_mm)[:, :2],
            "center": GRAPH_OPS.xp.matmul(self._metadata.skeleton.center_weights, joints_mm),
            "confidence": track.pose.confidence,
            "score": tf.reshape(track.compute_score(GRAPH_OPS), [1]),
            "side": tf.reshape(track.pose.roi.handedness, [1]),
        }
        outputs = {name: _select_or_zero(is_found, value) for name, value in outputs.items()}
        outputs["state"] = pack_state(_State(0.0, tf.zeros(3), has_track, frames_lost, schedule, track))
        return {name: tf.expand_dims(value, 0) for name, value in outputs.items()}

    def _bind_frame(self, depth: Any, size: Any, camera: Any) -> tuple[BoundFrame, Any]:
        """Return the frame, and whether `size` is within the buffer and `camera` has positive focal lengths."""
        width, height, stride = tf.unstack(tf.cast(size, tf.float32))
        image, intrinsics = FlatImage(depth, size), _Camera(*tf.unstack(camera))
        is_valid = (width > 0) & (height > 0) & (stride >= width) & (stride * (height - 1) + width <= MAX_FRAME_PIXELS)
        inference: dict[str, Any] = {name: partial(call, image, intrinsics) for name, call in self.subroutines.items()}
        estimator = _Estimator(
            inference["pose"],
            self._metadata,
            self._thresholds,
            self._metadata.predicts_handedness,
            student=inference.get("pose_fast"),
            ops=GRAPH_OPS,
        )
        return BoundFrame(image, intrinsics, estimator), is_valid & (intrinsics.fx > 0) & (intrinsics.fy > 0)  # type: ignore[arg-type]

    def _detect_hand(
        self, frame: BoundFrame, previous: _State, schedule: DetectionSchedule, estimate: PoseEstimate, is_tracked: Any
    ) -> tuple[PoseEstimate, Any, DetectionSchedule]:
        """Return a detected hand that takes the place of `estimate`, whether there is one, and the new schedule."""
        detector = _Detector(self.subroutines["detect"], frame.depth_mm, frame.camera, GRAPH_OPS)  # type: ignore[arg-type]
        if is_tracked:
            candidates = _pad_candidates(detector.detect_in_one_view())
        else:
            candidates = _pad_candidates(detector.detect_in_both_views())
        schedule, is_detected = schedule.record_detection(self._thresholds.search_every), False
        discard_known = partial(self._discard_known, previous.ignored_center_mm)
        candidates = discard_known(candidates, estimate.pose, is_tracked)
        while self._has_candidate(candidates) | (schedule.is_tiled_detection_due & ~(is_tracked | is_detected)):
            if self._has_candidate(candidates):
                roi = candidates.get_best_roi(GRAPH_OPS)
                candidates = candidates.discard_near(roi.center_mm, self._thresholds.recenter_mm, GRAPH_OPS)
                candidate, is_new = self._confirm_candidate(frame, roi, previous)
                is_nearer = takes_over(candidate.pose, estimate.pose.center[2])
                if is_new & (is_nearer | ~(is_tracked | is_detected)):
                    estimate, is_detected = candidate, True
            else:
                candidates, schedule = detector.detect_in_tiles(), schedule.record_tiled_detection()
            candidates = discard_known(candidates, estimate.pose, is_tracked | is_detected)
        return estimate, is_detected, schedule

    def _confirm_candidate(self, frame: BoundFrame, roi: HandRoi, previous: _State) -> tuple[PoseEstimate, Any]:
        prior = TrackPrior()
        if previous.has_track & ~self._is_distinct(roi.center_mm, previous.track.pose.center):
            prior = TrackPrior.from_track(previous.track, previous.frames_lost)
        estimate = frame.estimate_candidate(roi, prior)
        is_distinct = self._is_distinct(estimate.pose.center, previous.ignored_center_mm)
        return estimate, frame.starts_track(estimate, prior) & has_plausible_scale(estimate.pose) & is_distinct

    def _discard_known(self, ignored_center_mm: Any, candidates: Candidates, pose: Pose, has_pose: Any) -> Candidates:
        """Return the `candidates` that are not the ignored hand and, if there is a `pose`, could displace it."""
        max_depth_mm = tf.where(has_pose, pose.center[2] - TAKEOVER_DEPTH_MM, math.inf)
        candidates = candidates.select_depths(0.0, max_depth_mm, GRAPH_OPS)
        return candidates.discard_near(ignored_center_mm, self._thresholds.same_hand_mm, GRAPH_OPS)

    def _has_candidate(self, candidates: Candidates) -> Any:
        return tf.reduce_max(candidates.scores) >= self._thresholds.min_detection_score

    def _is_distinct(self, a_mm: Any, b_mm: Any) -> Any:
        return GRAPH_OPS.dist(a_mm, b_mm) > self._thresholds.same_hand_mm


def _build_smooth_pipeline(metadata: HandMetadata) -> Pipeline:
    def smooth_batch(state: Any, sample: Any) -> dict[str, Any]:
        state = smooth_joints(tf.squeeze(state, 0), tf.squeeze(sample, 0), metadata.skeleton, GRAPH_OPS.xp)
        return {"state": tf.expand_dims(state, 0)}

    joints = np.zeros((len(metadata.skeleton), 3))
    examples = {
        "state": create_smoothing_state(metadata.skeleton),
        "sample": pack_sample(joints, joints[:, 0], 1, 1, False, metadata.tracking),
    }
    return Pipeline(smooth_batch, {name: tf.TensorSpec((1, example.size)) for name, example in examples.items()})


def _call_smooth_signature(state: Any, sample: Any) -> Any:
    state, sample = tf.expand_dims(state, 0), tf.expand_dims(sample, 0)
    return tf.squeeze(call_signature("smooth", {"state": state.shape}, state=state, sample=sample)["state"], 0)


def _pad_candidates(candidates: Candidates) -> Candidates:
    padding = create_empty_candidates(_MAX_CANDIDATE_COUNT - candidates.scores.shape[0])
    return Candidates(*[tf.concat(parts, 0) for parts in zip(candidates, padding, strict=True)])


def _select_or_zero(condition: Any, value: Any) -> Any:
    return tf.where(condition, value, 0.0)


def convert_track_signature(metadata: HandMetadata, run: Callable[..., Any]) -> UnlinkedPipelines:
    """Return `track` and `smooth` for a model with `metadata`, whose networks `run` calls. The conversion is cached."""
    output_shapes = {
        signature: {name: (1, *value.shape) for name, value in run(signature, **inputs).items()}
        for signature, inputs in metadata.build_sample_inputs().items()
    }
    key = repr((replace(metadata, points=0, search="", training_data={}), output_shapes))
    if key not in _pipelines:
        tracker = _SingleHandTracker(metadata, output_shapes)
        subroutines = {f"run_{name}": subroutine.pipeline for name, subroutine in tracker.subroutines.items()}
        _pipelines[key] = convert_pipelines(
            {"track": tracker.pipeline, "smooth": _build_smooth_pipeline(metadata)}, subroutines
        )
    return _pipelines[key]
