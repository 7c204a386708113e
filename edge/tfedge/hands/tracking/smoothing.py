"""Smoothing of one hand's joints: a One Euro filter, and then a rigid skeleton.

This is about 170 operations on tiny arrays, for which NumPy takes several times as long as LiteRT. So it maps two flat
vectors to a third, and a model file has it as the signature `smooth`.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from tfedge.hands.rigid.fit import EMPTY_FIT, RigidFit, update_fit
from tfedge.hands.skeleton import Skeleton
from tfedge.hands.thresholds import TrackingThresholds
from tfedge.hands.tracking.one_euro_filter import OneEuroFilter

_MIN_JUMP_CONFIDENCE = 0.5


def create_smoothing_state(skeleton: Skeleton) -> np.ndarray:
    """Return the state before a track's first frame."""
    return np.zeros(sum(map(math.prod, _get_state_shapes(len(skeleton)))), np.float32)


def get_smoothed_joints(state: np.ndarray, skeleton: Skeleton, xp: Any = np) -> np.ndarray:
    """Return (2, J, 3): the joints to report, and those of the filter alone."""
    return xp.reshape(state[: 6 * len(skeleton)], (2, -1, 3))


def pack_sample(
    joints_mm: np.ndarray,
    confidence: np.ndarray,
    handedness: float,
    elapsed_s: float,
    restarts_filter: bool,
    thresholds: TrackingThresholds,
    xp: Any = np,
) -> np.ndarray:
    """Return the argument `sample` of `smooth_joints`."""
    # Every step exceeds a negative limit.
    jump_mm = -1.0 if restarts_filter else thresholds.jump_mm
    scalars = xp.array([handedness, elapsed_s, jump_mm, thresholds.cutoff_hz, thresholds.hz_per_speed], "float32")
    return xp.concatenate([xp.reshape(joints_mm, (-1,)), confidence, scalars])


def smooth_joints(state: np.ndarray, sample: np.ndarray, skeleton: Skeleton, xp: Any = np) -> np.ndarray:
    """Return the `state` after `sample`. A skeleton without all of MediaPipe's joints is only filtered."""
    count = len(skeleton)
    _, filtered_mm, velocity, last_joints_mm, last_confidence, *fit_arrays = _split_vector(
        state, _get_state_shapes(count), xp
    )
    joints_mm, confidence, *scalars = _split_vector(sample, [(count, 3), (count,), *[()] * 5], xp)
    handedness, elapsed_s, jump_mm, cutoff_hz, hz_per_speed = scalars

    has_jumped = _has_jumped(joints_mm - last_joints_mm, xp.minimum(confidence, last_confidence), jump_mm, xp)
    filtered = OneEuroFilter(filtered_mm, velocity).add_sample(joints_mm, elapsed_s, cutoff_hz, hz_per_speed, xp)
    filtered_mm, velocity = (
        xp.where(has_jumped, joints_mm, filtered.joints_mm),
        xp.where(has_jumped, 0.0, filtered.velocity),
    )

    reported_mm, fit = filtered_mm, RigidFit(*fit_arrays)
    if skeleton.mediapipe_order is not None:
        fit = update_fit(
            fit,
            skeleton.to_mediapipe(filtered_mm, xp),
            skeleton.to_mediapipe(confidence, xp),
            handedness,
            elapsed_s,
            xp,
        )
        reported_mm = xp.take(xp.concatenate([fit.joints_mm, filtered_mm]), skeleton.mediapipe_inverse_order, 0)
    arrays = (reported_mm, filtered_mm, velocity, joints_mm, confidence, *fit)
    return xp.concatenate([xp.reshape(xp.array(array, "float32"), (-1,)) for array in arrays])


def _has_jumped(steps_mm: np.ndarray, confidence: np.ndarray, jump_mm: float, xp: Any) -> Any:
    """Return whether a pose is too far from the last to be blended with it.

    A single joint counts only if it is confident, since an occluded one may jump while the hand is static.
    """
    distances_mm = xp.sqrt(xp.sum(steps_mm * steps_mm, axis=1))
    max_confident_mm = xp.max(xp.where(confidence > _MIN_JUMP_CONFIDENCE, distances_mm, 0.0))
    return xp.maximum(max_confident_mm, 2 * xp.mean(distances_mm)) > jump_mm


def _get_state_shapes(joint_count: int) -> list[tuple[int, ...]]:
    return [*[(joint_count, 3)] * 4, (joint_count,), *(array.shape for array in EMPTY_FIT)]


def _split_vector(vector: np.ndarray, shapes: Sequence[tuple[int, ...]], xp: Any) -> list[Any]:
    parts = xp.split(vector, np.cumsum([math.prod(shape) for shape in shapes[:-1]]).tolist())
    return [xp.reshape(part, shape) for part, shape in zip(parts, shapes, strict=True)]
