"""ROIs and landmarks as tensors. A ROI is the x and y of its center and of its half axis, and points are (N, 2)."""

from collections.abc import Callable

import numpy as np
import tensorflow as tf

from tfedge.palms.acquisition import landmarks
from tfedge.palms.acquisition.landmarks import LANDMARK_COUNT, HandDetection, RotatedRoi
from tfhand.layers.portable_ops import Tensor

RoiFn = Callable[[Tensor], Tensor]


def trace_linear_roi(compute_roi: Callable[[np.ndarray], RotatedRoi], point_count: int) -> RoiFn:
    """Return `compute_roi`, which is linear in its complex points, as a matrix product."""
    basis = np.eye(2 * point_count).view(complex)
    matrix = np.array([compute_roi(points) for points in basis]).view(float).astype(np.float32)
    return lambda points: tf.reshape(tf.reshape(points, (1, 2 * point_count)) @ matrix, (4,))


compute_detection_roi = trace_linear_roi(lambda points: landmarks.compute_hand_roi(*points), 2)
compute_hand_roi = trace_linear_roi(lambda points: HandDetection(points, np.zeros(0)).roi, LANDMARK_COUNT)
compute_palm_roi = trace_linear_roi(landmarks.compute_palm_roi, LANDMARK_COUNT)


def compute_half_edge(roi: Tensor) -> Tensor:
    """Return the length of the half axis of `roi` (..., 4)."""
    return tf.sqrt(tf.reduce_sum(roi * roi * np.array([0, 0, 1, 1], np.float32), len(roi.shape) - 1))


def compute_roi_shift(roi: Tensor, other: Tensor) -> Tensor:
    """Return `RotatedRoi.distance_to`."""
    changes = tf.reshape(tf.square(other - roi), (2, 2))
    return tf.sqrt(tf.reduce_max(tf.reduce_sum(changes, 1))) / (compute_half_edge(roi) + 1e-6)


def to_image_coordinates(roi: Tensor, points: Tensor) -> Tensor:
    """Convert `points` (N, 2), normalized to [-1, 1] across `roi`, to pixels."""
    rotation = tf.gather(roi, [[2, 3], [3, 2]]) * np.array([[1, 1], [-1, 1]], np.float32)
    return points @ rotation + tf.gather(roi, [0, 1])


def build_grid(roi: Tensor, size: int) -> tuple[Tensor, Tensor]:
    """Return the x and the y (size, size) of the centers of the pixels of `roi`."""
    x, y, axis_x, axis_y = tf.unstack(roi)
    columns = ((2 * np.arange(size, dtype=np.float32) + 1) / size - 1)[None]
    return (x + axis_x * columns) - axis_y * columns.T, (y + axis_y * columns) + axis_x * columns.T
