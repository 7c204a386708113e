"""Finding the hands in a frame that no track covers."""

import math
from collections.abc import Iterable

import numpy as np

from tfedge.hands.depth_validation import has_plausible_scale
from tfedge.hands.detection import MIN_TILED_DEPTH_MM, Candidates, FrameDetector, erase_hands
from tfedge.hands.pose_estimator import Pose
from tfedge.hands.roi import HandRoi
from tfedge.hands.tracking.bound_frame import TAKEOVER_DEPTH_MM, BoundFrame, TrackPrior, takes_over
from tfedge.hands.tracking.detection_schedule import DetectionSchedule
from tfedge.hands.tracking.track import Track
from tfedge.hands.tracking.track_state import PoseEstimate
from tfedge.runtime.array_ops import EAGER_OPS
from tfedge.runtime.runner import InferenceFn

# With this many known hands, they could take up all of the detector's candidates, so they are erased from its input.
_MIN_ERASED_HAND_COUNT = 2


class HandFinder:
    """Collects the new hands of one frame in `detected`.

    Args:
        run: Runs the model.
        frame: The frame.
        tracks: The stream's tracks, active and lost, from which a nearby detection inherits.
        known: The poses of the tracks that continue in this frame.
        max_hands: Once there are this many hands, a new one must be nearer than the farthest of them.
        handedness: The stated handedness, or None.
    """

    def __init__(
        self,
        run: InferenceFn,
        frame: BoundFrame,
        tracks: list[Track],
        known: list[Pose],
        max_hands: int,
        handedness: float | None,
    ) -> None:
        self.detected: list[PoseEstimate] = []
        self._run, self._frame, self._tracks, self._poses = run, frame, tracks, list(known)
        self._max_hands, self._handedness, self._thresholds = max_hands, handedness, frame.estimator.thresholds

    def detect_hands(self, schedule: DetectionSchedule, is_urgent: bool) -> DetectionSchedule:
        """Detect in the whole frame, in both views if `is_urgent`, then in tiles if due. Return the new schedule."""
        self.detect_in_frame(is_urgent)
        schedule = schedule.record_detection(self._thresholds.search_every)
        # Tiles are too slow to search while there is a near hand.
        has_near_hand = any(pose.center[2] <= MIN_TILED_DEPTH_MM for pose in self._poses)
        if len(self._poses) < self._max_hands and not has_near_hand and schedule.is_tiled_detection_due:
            self._confirm_candidates(self._create_detector().detect_in_tiles())
            return schedule.record_tiled_detection()
        return schedule

    def detect_in_frame(self, in_both_views: bool) -> None:
        """Detect in the whole frame, and again as long as the hands that it finds may hide others."""
        while True:
            detector, count = self._create_detector(), len(self._poses)
            self._confirm_candidates(
                detector.detect_in_both_views() if in_both_views else detector.detect_in_one_view()
            )
            if len(self._poses) == count or not _MIN_ERASED_HAND_COUNT <= len(self._poses) < self._max_hands:
                return

    def estimate_at(self, center_mm: np.ndarray) -> None:
        """Estimate the hand at a center that the caller gave."""
        roi = HandRoi(center_mm, handedness=self._handedness or 1.0)
        estimate = self._frame.estimate_candidate(roi, self._get_prior(center_mm))
        if self._thresholds.accepts_pose(estimate.pose.score, estimate.pose.presence, "given"):
            self.detected.append(estimate)

    def _create_detector(self) -> FrameDetector:
        depth_mm, camera = self._frame.depth_mm, self._frame.camera
        if len(self._poses) >= _MIN_ERASED_HAND_COUNT:
            depth_mm = erase_hands(depth_mm, camera, [pose.center for pose in self._poses])
        return FrameDetector(self._run, depth_mm, camera)

    def _confirm_candidates(self, candidates: Candidates) -> None:
        """Add the hands that the pose network confirms, trying the best `candidates` first."""
        thresholds = self._thresholds
        while candidates.scores.max() >= thresholds.min_detection_score:
            roi = candidates.get_best_roi(EAGER_OPS)
            depths_mm = sorted(pose.center[2] for pose in self._poses if has_plausible_scale(pose))
            displaced_depth_mm = depths_mm[self._max_hands - 1] if len(depths_mm) >= self._max_hands else math.inf
            is_near_enough = roi.center_mm[2] < displaced_depth_mm - TAKEOVER_DEPTH_MM
            if not (is_near_enough and is_distinct(roi.center_mm, self._poses, thresholds.same_hand_mm)):
                candidates = candidates.discard_near(roi.center_mm, 0, EAGER_OPS)
                continue
            candidates = candidates.discard_near(roi.center_mm, thresholds.recenter_mm, EAGER_OPS)
            prior = self._get_prior(roi.center_mm)
            estimate = self._frame.estimate_candidate(
                roi._replace(handedness=self._handedness or roi.handedness), prior
            )
            pose = estimate.pose
            has_slot = displaced_depth_mm == math.inf or takes_over(pose, displaced_depth_mm)
            is_new = is_distinct(pose.center, self._poses, thresholds.same_hand_mm)
            if has_slot and is_new and self._frame.starts_track(estimate, prior):
                self._poses.append(pose)
                self.detected.append(estimate)

    def _get_prior(self, center_mm: np.ndarray) -> TrackPrior:
        for track in self._tracks:
            if not is_distinct(center_mm, [track.state.pose], self._thresholds.same_hand_mm):
                return TrackPrior.from_track(track.state, track.frames_lost)
        return TrackPrior()


def is_distinct(center_mm: np.ndarray, poses: Iterable[Pose], same_hand_mm: float) -> bool:
    """Return whether a hand at `center_mm` is none of `poses`."""
    return all(math.dist(center_mm, pose.center) > same_hand_mm for pose in poses)
