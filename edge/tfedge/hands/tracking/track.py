"""One tracked hand of a stream."""

from tfedge.hands.gestures.custom import GestureSet
from tfedge.hands.hand import HANDEDNESS_NAMES, Hand
from tfedge.hands.tracking.interaction import HandInteraction
from tfedge.hands.tracking.track_state import (
    DEFAULT_FRAME_INTERVAL_S,
    PoseEstimate,
    TrackConfig,
    TrackState,
    advance_track,
)
from tfedge.io.camera import Camera


class Track:
    """A hand's `id`, its `state`, its `interaction`, and the number of frames since it was last seen."""

    def __init__(self, id: int, state: TrackState, config: TrackConfig, gestures: GestureSet | None = None) -> None:
        self.id, self.frames_lost, self._config = id, 0, config
        self.interaction = HandInteraction(id, config.skeleton, gestures)
        self._set_state(state, DEFAULT_FRAME_INTERVAL_S)

    def update_state(self, estimate: PoseEstimate, elapsed_s: float) -> None:
        """Continue the track with `estimate`, which comes `elapsed_s` after the last."""
        self._set_state(advance_track(self.state, estimate, elapsed_s, self._config), elapsed_s)

    def to_hand(self, camera: Camera | None) -> Hand:
        """Return the public result, with `pixels` if there is a `camera`."""
        pose, joints, skeleton = self.state.pose, self._joints_mm.copy(), self._config.skeleton
        return Hand(
            side=HANDEDNESS_NAMES[pose.roi.handedness],
            score=self._score,
            joints=joints,
            pixels=camera.project(joints)[:, :2] if camera else None,
            center=skeleton.center_weights @ joints,
            id=self.id,
            confidence=pose.confidence,
            skeleton=skeleton,
            **self.interaction.get_hand_fields(),
        )

    def _set_state(self, state: TrackState, elapsed_s: float) -> None:
        self.state, self._score = state, float(state.compute_score(self._config.ops))
        self._joints_mm, filtered_mm = state.get_joints_mm(self._config)
        self.interaction.update(filtered_mm, self._score, state.pose.scale.value, elapsed_s)
