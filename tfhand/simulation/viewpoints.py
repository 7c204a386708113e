"""Priors over camera placement, and over the hand's orientation for each placement."""

from typing import NamedTuple

import numpy as np

from tfedge.hands.rigid.forward_kinematics import build_rotation


class ViewpointPrior(NamedTuple):
    """A camera placement. Angles are (mean, standard deviation) in degrees, for a right hand and an upright camera.

    Attributes:
        weight: The relative frequency.
        roll: The rotation about the forearm. 0 shows the back of the hand, and 180 its palm.
        pitch: Positive when the fingers point away from the camera.
        heading: The direction of the fingers, clockwise from the top of the frame.
        camera_pitch: The camera's downward pitch.
        max_elbow_flexion: The maximum flexion of the elbow.
        body_probability: The probability that the subject's body is in the scene.
        table_probability: Added to the probability that the hand is at a table.
    """

    weight: float
    roll: tuple[float, float]
    pitch: tuple[float, float]
    heading: tuple[float, float]
    camera_pitch: tuple[float, float]
    max_elbow_flexion: float
    body_probability: float
    table_probability: float = 0.0


VIEWPOINT_PRIORS = {
    "facing": ViewpointPrior(0.28, (180, 34), (-2, 25), (5, 32), (5, 10), 125, 0.75),
    "on a head, thumb uppermost": ViewpointPrior(0.06, (62, 25), (42, 14), (-8, 20), (40, 20), 100, 0.0),
    "on a head": ViewpointPrior(0.25, (65, 88), (29, 23), (-15, 26), (40, 20), 100, 0.0),
    "overhead": ViewpointPrior(0.15, (8, 34), (0, 19), (180, 35), (80, 10), 55, 0.75, 0.1),
    "beside a table": ViewpointPrior(0.14, (15, 52), (0, 33), (0, 360), (45, 15), 70, 0.3, 0.8),
    "level with a table": ViewpointPrior(0.05, (62, 18), (0, 22), (-90, 25), (15, 10), 70, 0.3, 0.85),
    "level with a table, opposite": ViewpointPrior(0.02, (-62, 18), (0, 22), (90, 25), (15, 10), 70, 0.3, 0.85),
    "under a screen": ViewpointPrior(0.06, (180, 45), (-35, 25), (0, 45), (-45, 18), 110, 0.7),
    "anywhere": ViewpointPrior(0.1, (0, 360), (0, 42), (0, 360), (20, 40), 115, 0.3),
}
# In a thumbs-up gesture the fist points away from the subject, so these viewpoints are much more probable.
_THUMB_UP_PRIORS = (
    ViewpointPrior(0.7, (55, 28), (42, 18), (-15, 22), (40, 20), 100, 0.0),
    ViewpointPrior(0.3, (90, 25), (-35, 35), (60, 35), (5, 10), 125, 0.75),
)


def sample_viewpoint_priors(
    rng: np.random.Generator, is_fist: np.ndarray, is_thumb_extended: np.ndarray
) -> list[ViewpointPrior]:
    """Sample one prior per hand, conditional on the masks `is_fist` and `is_thumb_extended` (B,)."""
    candidates = [*VIEWPOINT_PRIORS.values(), *_THUMB_UP_PRIORS]
    weights = np.array([prior.weight for prior in candidates]) * np.ones((len(is_fist), 1))
    weights[~(is_fist & is_thumb_extended), len(VIEWPOINT_PRIORS) :] = 0
    # From above, only the back of a fist is visible, which is the viewpoint most easily confused with other objects.
    weights[is_fist & ~is_thumb_extended, list(VIEWPOINT_PRIORS).index("overhead")] *= 3
    cumulative_weights = weights.cumsum(axis=1)
    return [
        candidates[i]
        for i in (rng.random((len(cumulative_weights), 1)) * cumulative_weights[:, -1:] > cumulative_weights).sum(
            axis=1
        )
    ]


def sample_hand_rotations(rng: np.random.Generator, priors: list[ViewpointPrior]) -> np.ndarray:
    """Sample one rotation (B, 3, 3) from the hand's frame to the camera's for each of `priors`."""
    means, deviations = np.array([(prior.roll, prior.pitch, prior.heading) for prior in priors]).T
    roll, pitch, heading = means + deviations * rng.standard_normal(means.shape)
    return build_rotation(2, heading) @ build_rotation(0, 180 - pitch) @ build_rotation(1, roll)
