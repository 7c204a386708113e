"""Fitting a rigid skeleton to the joints of one track, as pure functions over fixed-shape float32 arrays.

`xp` is NumPy or `keras.ops`, under the constraints that `inverse_kinematics` states.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from tfedge.hands.rigid.inverse_kinematics import (
    NEUTRAL_FRAMES,
    Array,
    compute_palm_frame,
    solve_digit_angles,
    to_digit_offsets,
)

# The shape is the mean over this time, and constant afterwards.
_CALIBRATION_S = 0.95
# Calibration restarts if the observed size, low-pass filtered with this time constant, is off by this fraction.
_SIZE_TIME_CONSTANT_S, _MAX_SIZE_ERROR = 2.0, 0.2
# The time constant with which a joint of confidence 0 follows the network. At a confidence of 1 there is no lag.
_MAX_TIME_CONSTANT_S = 0.2
# The network's bones are longest in an open hand, which is how most tracks start, and shorter as the fingers flex.
_BONE_LENGTH_FACTOR = 0.97
_ABDUCTION_DAMPING_MM2 = 100.0

# The wrist, and the base of each digit.
_PALM_JOINTS = [0, 1, 5, 9, 13, 17]
_JOINTS = np.eye(21, dtype=np.float32)
# Each row is the mean, which avoids a broadcast.
_PALM_MEAN = np.tile(_JOINTS[_PALM_JOINTS].mean(axis=0), (21, 1))
_SELECT_PALM = _JOINTS[_PALM_JOINTS]
_SELECT_BONES = _BONE_LENGTH_FACTOR * np.diff(_JOINTS[1:].reshape(5, 4, 21), axis=1).reshape(15, 21)
_SUM_COORDINATES, _SUM_JOINTS = np.ones((3, 1), np.float32), np.ones((21, 1), np.float32)
_SUM_LENGTHS = np.repeat(np.array([[0], [1]], np.float32), [18, 15], axis=0)
_CUMULATIVE_SUM = np.triu(np.ones((3, 3), np.float32))


class RigidFit(NamedTuple):
    """The state of one track's fit. All zeros is the state before its first frame.

    Attributes:
        joints_mm: (21, 3) the fitted joints in the camera frame, in MediaPipe's order.
        targets_mm: (21, 3) the network's joints in the palm frame, filtered according to their confidence.
        shape_mm: (11, 3) the wrist and each digit's base in the palm frame, then each digit's three bone lengths.
        weight: The total weight of the frames in `shape_mm`.
        age_s: The time since calibration started.
        size_error: The filtered relative difference between the observed bone lengths and `shape_mm`.
    """

    joints_mm: Array
    targets_mm: Array
    shape_mm: Array
    weight: Array
    age_s: Array
    size_error: Array


EMPTY_FIT = RigidFit(*(np.zeros(shape, np.float32) for shape in [(21, 3), (21, 3), (11, 3), (), (), ()]))


def update_fit(
    fit: RigidFit, joints_mm: Array, confidence: Array, handedness: Array, elapsed_s: Array = 1 / 30, xp: Any = np
) -> RigidFit:
    """Return `fit` updated with the next frame.

    Args:
        fit: The result for the last frame, or `EMPTY_FIT`.
        joints_mm: (21, 3) in the camera frame, in MediaPipe's order.
        confidence: (21,) from 0 to 1.
        handedness: +1 for a right hand and -1 for a left.
        elapsed_s: The positive time since the last frame.
        xp: NumPy or `keras.ops`.
    """
    frame, origin_mm = compute_palm_frame(joints_mm, handedness, xp), xp.dot(_PALM_MEAN, joints_mm)
    observed_mm = xp.dot(joints_mm - origin_mm, xp.transpose(frame))
    # The offset keeps the weights' sum positive.
    weights = confidence[None] + 0.02
    weight_sum = xp.dot(weights, _SUM_JOINTS)[0, 0]
    has_history = fit.weight / (fit.weight + 1e-20)

    # An occluded finger keeps its pose relative to the palm, and so does not lag a moving hand.
    max_lag = has_history * _MAX_TIME_CONSTANT_S / elapsed_s
    targets_mm = fit.targets_mm + (observed_mm - fit.targets_mm) / (1.0 + max_lag - confidence * max_lag)[:, None]
    # All joints share one weight, since only then does the mean palm have the same frame as each observed one.
    frame_weight = (weight_sum / 21.0) ** 4.0
    shape_mm, *calibration = _update_shape(fit, observed_mm, frame_weight, has_history, elapsed_s, xp)
    fitted_mm = pose_shape(shape_mm, targets_mm, xp)

    # The translation that minimizes the confidence-weighted error spreads any error in size over the whole hand.
    shift_mm = xp.dot(weights, targets_mm - fitted_mm) / weight_sum
    return RigidFit(xp.dot(fitted_mm + shift_mm, frame) + origin_mm, targets_mm, shape_mm, *calibration)


def _update_shape(
    fit: RigidFit, observed_mm: Array, frame_weight: Array, has_history: Array, elapsed_s: Array, xp: Any
) -> tuple[Array, Array, Array, Array]:
    """Return the new `shape_mm`, `weight`, `age_s` and `size_error` of `fit`."""
    bones_mm = xp.dot(_SELECT_BONES, observed_mm)
    lengths_mm = xp.reshape(xp.sqrt(xp.dot(bones_mm * bones_mm, _SUM_COORDINATES)), (5, 3))
    residual_mm = xp.concatenate([xp.dot(_SELECT_PALM, observed_mm), lengths_mm], axis=0) - fit.shape_mm
    age_s = (fit.age_s + elapsed_s) * has_history
    added_weight = xp.where(age_s < _CALIBRATION_S, frame_weight, 0.0)
    weight = fit.weight + added_weight
    shape_mm = fit.shape_mm + residual_mm * (added_weight / weight)

    sizes_mm = xp.dot(xp.reshape(xp.concatenate([residual_mm, shape_mm], axis=0), (2, 33)), _SUM_LENGTHS)
    step_s = frame_weight * elapsed_s
    size_step = (sizes_mm[0, 0] / (sizes_mm[1, 0] + 1e-6) - fit.size_error) * (
        step_s / (step_s + _SIZE_TIME_CONSTANT_S)
    )
    size_error = (fit.size_error + size_step) * has_history
    return shape_mm, xp.where(size_error * size_error < _MAX_SIZE_ERROR**2, weight, 0.0), age_s, size_error


def pose_shape(shape_mm: Array, targets_mm: Array, xp: Any = np) -> Array:
    """Return the joints (21, 3) of the skeleton `shape_mm` in the pose of `targets_mm`, all in the palm frame."""
    palm_mm, lengths_mm = shape_mm[:6], shape_mm[6:]
    points_mm = xp.reshape(xp.concatenate([targets_mm, palm_mm], axis=0), (1, 81))
    offsets_mm = xp.reshape(xp.dot(points_mm, _TO_DIGIT_OFFSETS), (3, 5, 3))
    angles = solve_digit_angles(offsets_mm, _ABDUCTION_DAMPING_MM2, xp)
    directions = xp.dot(angles.flexion, _CUMULATIVE_SUM)
    distal_mm, palmar_mm = lengths_mm * xp.cos(directions), lengths_mm * xp.sin(directions)
    terms = [distal_mm * angles.abduction_sine, distal_mm * angles.abduction_cosine, palmar_mm, palm_mm]
    return xp.reshape(xp.dot(xp.reshape(xp.concatenate(terms, axis=0), (1, 63)), _TO_JOINTS), (21, 3))


def _assemble_joints(terms_mm: np.ndarray) -> np.ndarray:
    """Return joints (N, 21, 3) from the bones' -x, y and -z (N, 15, 3) in their neutral frames, then the palm."""
    bones_mm = np.moveaxis(terms_mm[:, :15].reshape(-1, 3, 5, 3), 1, 3) * (-1, 1, -1)
    digits_mm = np.concatenate([terms_mm[:, 16:, None], bones_mm @ NEUTRAL_FRAMES.swapaxes(1, 2)], axis=2).cumsum(
        axis=2
    )
    return np.concatenate([terms_mm[:, 15:16], digits_mm.reshape(-1, 20, 3)], axis=1)


def _build_matrix(linear_function: Callable[[np.ndarray], np.ndarray], row_count: int) -> np.ndarray:
    """Return the matrix that applies `linear_function`, of arrays (N, `row_count`, 3), to one such array as a row."""
    basis = np.eye(row_count * 3).reshape(-1, row_count, 3)
    return np.ascontiguousarray(linear_function(basis).reshape(len(basis), -1), np.float32)


_TO_DIGIT_OFFSETS = _build_matrix(lambda points_mm: to_digit_offsets(points_mm[:, :21], points_mm[:, 22:]), 27)
_TO_JOINTS = _build_matrix(_assemble_joints, 21)
