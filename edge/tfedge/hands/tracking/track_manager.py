"""The active and recently lost tracks of a stream, and their ids."""

import itertools
import math
from collections.abc import Callable

from tfedge.errors import InputError
from tfedge.hands.pose_estimator import Pose
from tfedge.hands.tracking.track import Track
from tfedge.hands.tracking.track_state import (
    DEFAULT_FRAME_INTERVAL_S,
    MAX_FRAME_INTERVAL_S,
    MAX_LOST_FRAMES,
    PoseEstimate,
    TrackConfig,
    TrackState,
    can_continue_as,
)


class TrackManager:
    """Holds `tracks` in the order of their ids.

    Args:
        create_track: Builds a track from its id and its first state.
        config: The settings of every track.
        max_hands: Beyond this number of hands, the farthest are discarded.
    """

    def __init__(self, create_track: Callable[[int, TrackState], Track], config: TrackConfig, max_hands: int) -> None:
        self.tracks: list[Track] = []
        self._create_track, self._config, self._max_hands = create_track, config, max_hands
        self._ids, self._elapsed_s = itertools.count(), DEFAULT_FRAME_INTERVAL_S
        self._time_s: float | None = None

    @property
    def active_tracks(self) -> list[Track]:
        return [track for track in self.tracks if not track.frames_lost]

    def begin_frame(self, time_s: float | None) -> None:
        """Record a frame's timestamp. A long gap, or a timestamp before the last, discards all tracks."""
        if time_s is not None and not math.isfinite(time_s):
            raise InputError(f"time_s: expected a finite number of seconds, got {time_s}")
        elapsed_s = 0.0 if time_s is None or self._time_s is None else float(time_s - self._time_s)
        if not 0 <= elapsed_s <= MAX_FRAME_INTERVAL_S:
            self.tracks = []
        self._time_s, self._elapsed_s = time_s, elapsed_s if elapsed_s > 0 else DEFAULT_FRAME_INTERVAL_S

    def end_frame(self, tracked: dict[Track, PoseEstimate], detected: list[PoseEstimate]) -> None:
        """Update the `tracked` tracks, mark the others as lost, and start a track for each `detected` pose."""
        for track in self.tracks:
            track.frames_lost = 0 if track in tracked else track.frames_lost + 1
        for track, estimate in tracked.items():
            track.update_state(estimate, self._elapsed_s)
        if detected:
            self._start_tracks(tracked, detected)
        self.tracks = [track for track in self.tracks if track.frames_lost <= MAX_LOST_FRAMES]

    def _start_tracks(self, tracked: dict[Track, PoseEstimate], detected: list[PoseEstimate]) -> None:
        nearest = sorted([*tracked.values(), *detected], key=lambda estimate: estimate.pose.center[2])
        max_depth_mm = nearest[: self._max_hands][-1].pose.center[2]
        self.tracks = [
            track for track in self.tracks if track.frames_lost or track.state.pose.center[2] <= max_depth_mm
        ]
        for estimate in (estimate for estimate in detected if estimate.pose.center[2] <= max_depth_mm):
            if lost_track := self._find_lost_track(estimate.pose):
                self.tracks.remove(lost_track)
                gap_s = lost_track.frames_lost * self._elapsed_s
                id, state = (
                    lost_track.id,
                    TrackState.from_estimate(estimate, self._config, lost_track.state.smoothing, gap_s),
                )
            else:
                id, state = next(self._ids), TrackState.from_estimate(estimate, self._config)
            self.tracks.append(self._create_track(id, state))
        self.tracks.sort(key=lambda track: track.id)

    def _find_lost_track(self, pose: Pose) -> Track | None:
        """Return the nearest lost track that `pose` can continue."""
        lost = (
            track for track in self.tracks if track.frames_lost and can_continue_as(track.state, pose, self._config)
        )
        return min(lost, key=lambda track: math.dist(track.state.pose.center, pose.center), default=None)
