"""Preparing a point cloud for a hand model."""

import numpy as np

from tfedge.io.formats.point_clouds import filter_valid_points, infer_unit_mm, to_optical_frame, validate_points

_MIN_POINTS = 32
_HASH_WEIGHTS = 1e6 * np.sqrt([2, 3, 5])


def sample_hand_points_mm(points: np.ndarray, count: int) -> np.ndarray | None:
    """Return up to `count` shuffled `points` in camera millimeters, without outliers, or None if there are too few."""
    points = filter_valid_points(validate_points(points))
    if len(points) < _MIN_POINTS:
        return None
    points = to_optical_frame(points)
    # A hash of each point's own coordinates makes the sample independent of the file's order.
    keys = np.modf(np.abs(points @ _HASH_WEIGHTS))[0]
    indices = keys.argpartition(count)[:count] if len(keys) > count else np.arange(len(keys))
    points = points[indices[keys[indices].argsort()]]
    distances = np.linalg.norm(points - np.median(points, axis=0), axis=1)
    radius = float(np.median(distances))
    return points[distances < 3.2 * radius] * np.float32(infer_unit_mm(radius, 12, 160))
