"""Hand tracking in a stream of depth frames."""

import math
import threading
from collections.abc import Sequence

import numpy as np

from tfedge.errors import InputError
from tfedge.hands.depth_validation import DepthUnitValidator, has_plausible_scale, validate_hand_scale
from tfedge.hands.gestures.custom import GestureSet, load_gestures
from tfedge.hands.hand import HANDEDNESS_SIGNS, Hand
from tfedge.hands.model import HandModel
from tfedge.hands.point_cloud import sample_hand_points_mm
from tfedge.hands.pose_estimator import Pose, PoseEstimator, PoseInference
from tfedge.hands.roi import HandRoi
from tfedge.hands.tracking.bound_frame import BoundFrame
from tfedge.hands.tracking.detection_schedule import DetectionSchedule
from tfedge.hands.tracking.events import EventCollector, HandEvent
from tfedge.hands.tracking.hand_finder import HandFinder, is_distinct
from tfedge.hands.tracking.smoothing import smooth_joints
from tfedge.hands.tracking.track import Track
from tfedge.hands.tracking.track_manager import TrackManager
from tfedge.hands.tracking.track_state import PoseEstimate, TrackConfig, TrackState, estimate_next_pose
from tfedge.io.camera import Camera
from tfedge.io.depth import to_millimeters, validate_depth_frame
from tfedge.io.files import PathLike
from tfedge.io.frames import Frame
from tfedge.shipped import SHIPPED

# A cloud's mean is only near the hand's center, so it needs more refinements than a detection does.
_CLOUD_REFINEMENTS = 3
_MAX_HANDS = 8


class HandTracker:
    """Detects hands, and tracks each in an ROI that is derived from its last pose.

    The detector runs when a hand is lost, and periodically for further or nearer hands.
    A tracker holds the state of one stream, so a concurrent call from a second thread raises `RuntimeError`.

    Args:
        camera: The depth camera's intrinsics. Arrays need them; a `Frame` may have its own.
        model: A file from `tfhand export`. The default is the bundled model.
        hand: "auto" infers handedness; "right" or "left" states it.
        max_hands: From 1 to 8. If more are in view, the nearest are tracked. Default: 2, or 1 if `hand` is stated.
        depth_unit_mm: Millimeters in one unit of the arrays, if neither 1 nor stated by the camera.
        smooth: Whether to filter the joints and fit a rigid skeleton to them. False returns the network's raw output.
        gestures: A `GestureSet`, or its file, whose names replace the built-in ones in `Hand.gesture`.
        threads: The number of inference threads.
        device: "cpu", "gpu", "auto", or another value of `--device`.
        thresholds: Fields of `TrackingThresholds`, such as `min_start_presence`, that override the model's own.

    Raises:
        InputError: If the model cannot be opened, or an option is invalid.

    Example:
        >>> tracker = HandTracker(Camera(476, 476, 320, 240))
        >>> [hand.joints for hand in tracker(depth_mm)]
    """

    def __init__(
        self,
        camera: Camera | None = None,
        model: PathLike | HandModel = SHIPPED,
        *,
        hand: str = "auto",
        max_hands: int | None = None,
        depth_unit_mm: float | None = None,
        smooth: bool = True,
        gestures: PathLike | GestureSet | None = None,
        threads: int = 1,
        device: str = "cpu",
        **thresholds: float,
    ) -> None:
        if hand != "auto" and hand not in HANDEDNESS_SIGNS:
            raise InputError(f"hand: expected auto, right or left, got {hand!r}")
        if max_hands is not None and (isinstance(max_hands, bool) or max_hands not in range(1, _MAX_HANDS + 1)):
            raise InputError(f"max_hands: expected a whole number from 1 to {_MAX_HANDS}, got {max_hands!r}")
        self.max_hands = int(max_hands or (2 if hand == "auto" else 1))
        if not isinstance(model, HandModel):
            model = HandModel.open(model, threads=threads, device=device)
        self._model, self.metadata = model, model.metadata
        self.camera, self.hand, self.depth_unit_mm, self.smooth = camera, hand, depth_unit_mm, smooth
        self.skeleton = self.metadata.skeleton
        self.thresholds = self.metadata.tracking.with_overrides(**thresholds)
        self._track_config = TrackConfig(self.skeleton, self.thresholds, self._smooth_joints if smooth else None)
        self._gestures = None if gestures is None else load_gestures(gestures, self.skeleton)
        self._exclusive_use, self._event_collector = _ExclusiveUse(), EventCollector()
        self.reset()

    @property
    def events(self) -> list[HandEvent]:
        """The events of the last frame. Those of a `reset` stay, unless they are read, for the next frame too."""
        return self._event_collector.read_events()

    def reset(self) -> None:
        """Discard all tracks, so that the next frame starts a new stream. Pinches and grabs end."""
        with self._exclusive_use:
            self._event_collector.reset()
            self._track_manager = TrackManager(self._create_track, self._track_config, self.max_hands)
            self._validate_unit, self._schedule = DepthUnitValidator(), DetectionSchedule()

    def __call__(
        self, depth_mm: np.ndarray | Frame, center: Sequence[float] | None = None, *, time_s: float | None = None
    ) -> list[Hand]:
        """Track the hands in the next frame.

        Args:
            depth_mm: A depth image, or a `Frame` with depth or with a point cloud.
            center: A hand's middle MCP joint, as column, row and depth in millimeters. It replaces the detector.
            time_s: The frame's timestamp, on any clock. Without it, the rate is assumed to be 30 frames a second.

        Returns:
            The hands, in the order of their ids.

        Raises:
            InputError: If the frame does not fit the camera, or a hand's scale implies a wrong depth unit or focal
                length.
        """
        with self._exclusive_use:
            source = depth_mm if isinstance(depth_mm, Frame) else self._wrap_array(depth_mm)
            time_s = source.time_s if time_s is None else time_s
            if source.depth_mm is None and source.points is not None:
                self._event_collector.end_frame([], time_s)
                return self.from_points(source.points)
            frame = self._bind_frame(*self._validate_frame(source))
            given_center = None if center is None else _unproject_center(center, frame.camera)
            self._track_manager.begin_frame(time_s)
            tracked = self._update_tracks(frame, given_center)
            poses = [estimate.pose for estimate in tracked.values()]
            detected = self._find_new_hands(frame, poses, given_center)
            poses += [estimate.pose for estimate in detected]
            self._validate_unit(frame.depth_mm, frame.camera, poses, self._detect_poses, source.has_explicit_unit)
            self._track_manager.end_frame(tracked, [entry for entry in detected if has_plausible_scale(entry.pose)])
            tracks = self._track_manager.active_tracks
            self._event_collector.end_frame([track.interaction for track in tracks], time_s)
            return [track.to_hand(frame.camera) for track in tracks]

    def estimate_pose_at(self, depth_mm: np.ndarray, center_mm: np.ndarray, side: str) -> Hand:
        """Return the pose at a known `center_mm` and `side`, whatever its score, for benchmarks with given crops."""
        estimator = self._bind_frame(*self._validate_frame(self._wrap_array(depth_mm))).estimator
        pose = estimator.estimate_pose(HandRoi(np.asarray(center_mm), handedness=HANDEDNESS_SIGNS[side]))
        pose = estimator.refine_roi(pose) if self.metadata.upright else pose
        return self._convert_pose(pose, smooth=False)

    def from_points(self, points: np.ndarray) -> list[Hand]:
        """Estimate the pose in a point cloud of one hand.

        Args:
            points: (N, 3) in the camera's frame, in meters or millimeters.

        Returns:
            The hand, or an empty list if there is none.

        Raises:
            InputError: If the hand's scale implies a wrong unit.
        """
        sample = sample_hand_points_mm(points, 4 * self.metadata.points)
        if sample is None:
            return []
        estimator = self._create_estimator(self._model.bind_point_cloud(sample))
        pose = estimator.estimate_pose(HandRoi(sample.mean(axis=0), handedness=self._default_handedness))
        pose, _ = estimator.estimate_from_detection(estimator.refine_roi(pose, _CLOUD_REFINEMENTS).fitted_roi)
        # No later frame can improve on this one, so a low pose score is accepted if presence is high.
        is_present = pose.presence >= self.thresholds.min_start_presence
        if not (is_present and self.thresholds.accepts_pose(pose.score, pose.presence, "tracking")):
            return []
        validate_hand_scale([pose])
        return [self._convert_pose(pose, smooth=True)] if has_plausible_scale(pose) else []

    @property
    def _default_handedness(self) -> float:
        return HANDEDNESS_SIGNS.get(self.hand, 1.0)

    @property
    def _infers_handedness(self) -> bool:
        return self.hand == "auto" and self.metadata.predicts_handedness

    def _create_estimator(self, inference: PoseInference, student: PoseInference | None = None) -> PoseEstimator:
        return PoseEstimator(inference, self.metadata, self.thresholds, self._infers_handedness, student=student)

    def _smooth_joints(self, state: np.ndarray, sample: np.ndarray) -> np.ndarray:
        if "smooth" in self._model.pipelines:
            return self._model.run("smooth", state=state, sample=sample)["state"]
        return smooth_joints(state, sample, self.skeleton)

    def _create_track(self, id: int, state: TrackState) -> Track:
        return Track(id, state, self._track_config, self._gestures)

    def _convert_pose(self, pose: Pose, smooth: bool) -> Hand:
        """Return the result for a `pose` that belongs to no stream."""
        config = self._track_config if smooth else self._track_config._replace(smooth_joints=None)
        return Track(0, TrackState.from_estimate(PoseEstimate(pose, 0.0), config), config, self._gestures).to_hand(
            self.camera
        )

    def _wrap_array(self, depth: np.ndarray) -> Frame:
        unit_mm = self.depth_unit_mm
        depth = validate_depth_frame(depth)
        if unit_mm is None and self.camera and depth.dtype.kind != "f":
            unit_mm = self.camera.depth_unit_mm
        return Frame(depth) if unit_mm is None else Frame(to_millimeters(depth, unit_mm), has_explicit_unit=True)

    def _validate_frame(self, frame: Frame) -> tuple[np.ndarray, Camera]:
        depth_mm, camera = validate_depth_frame(frame.require_depth()), self.camera or frame.camera
        if camera is None:
            raise InputError("a depth frame needs a camera: give `camera=` as fx,fy,cx,cy or a calibration file")
        camera = camera.select_mode(depth_mm.shape)
        camera.check_frame_shape(depth_mm.shape)
        return np.ascontiguousarray(depth_mm), camera

    def _bind_frame(self, depth_mm: np.ndarray, camera: Camera) -> BoundFrame:
        inference = self._model.bind_depth_frame(depth_mm, camera)
        student = self._model.bind_depth_frame(depth_mm, camera, "pose_fast") if self.metadata.has_student else None
        return BoundFrame(depth_mm, camera, self._create_estimator(inference, student))

    def _update_tracks(self, frame: BoundFrame, given_center: np.ndarray | None) -> dict[Track, PoseEstimate]:
        """Return the new pose of each track that continues. Of two on the same hand, the one that moved less does."""
        tracks, same_hand_mm = self._track_manager.active_tracks, self.thresholds.same_hand_mm
        if given_center is not None:
            tracks = [track for track in tracks if not is_distinct(given_center, [track.state.pose], same_hand_mm)][:1]
        estimates = {track: estimate_next_pose(track.state, frame.estimator) for track in tracks}
        if len(tracks) > 1:
            tracks.sort(key=lambda track: math.dist(track.state.pose.center, estimates[track].pose.center))
        tracked: dict[Track, PoseEstimate] = {}
        for track in tracks:
            pose = estimates[track].pose
            if given_center is None:
                continues = frame.continues_track(track.state, estimates[track])
            else:
                continues = self.thresholds.accepts_pose(pose.score, pose.presence, "given") and has_plausible_scale(
                    pose
                )
            if continues and is_distinct(pose.center, [other.pose for other in tracked.values()], same_hand_mm):
                tracked[track] = estimates[track]
        return tracked

    def _find_new_hands(
        self, frame: BoundFrame, poses: list[Pose], given_center: np.ndarray | None
    ) -> list[PoseEstimate]:
        """Run the detector if it is due: in every frame and on both mirror images while a hand is missing."""
        tracks, self._schedule = self._track_manager.tracks, self._schedule.advance_frame()
        recent_count = sum(track.frames_lost < self.thresholds.search_every for track in tracks)
        is_urgent = len(poses) < min(max(recent_count, 1), self.max_hands)
        if not (is_urgent or self._schedule.is_detection_due):
            return []
        finder = self._create_finder(frame, poses)
        if given_center is None:
            self._schedule = finder.detect_hands(self._schedule, is_urgent)
        elif not poses:
            finder.estimate_at(given_center)
        return finder.detected

    def _detect_poses(self, depth_mm: np.ndarray, camera: Camera) -> list[Pose]:
        """Return the poses in a single frame, with which the unit validator tests other units and focal lengths."""
        finder = self._create_finder(self._bind_frame(depth_mm, camera), [])
        finder.detect_in_frame(in_both_views=True)
        return [estimate.pose for estimate in finder.detected]

    def _create_finder(self, frame: BoundFrame, poses: list[Pose]) -> HandFinder:
        tracks, handedness = self._track_manager.tracks, HANDEDNESS_SIGNS.get(self.hand)
        return HandFinder(self._model.run, frame, tracks, poses, self.max_hands, handedness)


class _ExclusiveUse:
    """A context manager that raises, and does not wait, if another thread is inside it."""

    def __init__(self) -> None:
        self._lock = threading.Lock()

    def __enter__(self) -> None:
        if not self._lock.acquire(blocking=False):
            raise RuntimeError("this tracker is in use by another thread; give each stream a tracker of its own")

    def __exit__(self, *exception: object) -> None:
        self._lock.release()


def _unproject_center(center: Sequence[float], camera: Camera) -> np.ndarray:
    if not (len(center) == 3 and np.isfinite(center).all() and center[2] > 0):
        raise InputError(f"center: expected a column, a row and a positive depth in mm, got {tuple(center)}")
    return camera.unproject(center)
