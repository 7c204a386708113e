"""The range of depths in which a hand can be detected."""

import numpy as np

from tfedge.hands.hand import MIN_DEPTH_MM

WORKING_RANGE_MM = (MIN_DEPTH_MM, 2400.0)
# The largest difference between neighboring pixels of one surface, as a fraction of their depth.
_MAX_SURFACE_STEP = 0.05


def describe_range_violation(depth_mm: np.ndarray) -> str | None:
    """Return a message if `depth_mm` has almost no pixels in `WORKING_RANGE_MM`, else None."""
    values = subsample_frame(depth_mm)
    values = values[values > 0]
    if not values.size:
        return "the frame has no depth"
    if np.count_nonzero((values > WORKING_RANGE_MM[0]) & (values < WORKING_RANGE_MM[1])) > values.size / 2000:
        return None
    min_mm, max_mm = WORKING_RANGE_MM
    nearest_mm = estimate_min_depth(values)
    return f"nothing lies in the working range of {min_mm:g} to {max_mm:g} mm; the nearest is {nearest_mm:.0f} mm"


def subsample_frame(depth: np.ndarray) -> np.ndarray:
    """Return a strided view of `depth` with at least 100 rows and columns."""
    step = max(1, min(depth.shape) // 100)
    return depth[::step, ::step]


def select_surface_depths(depth: np.ndarray) -> np.ndarray:
    """Return the values of `depth` that agree with all four neighbors, as surfaces do and sensor noise does not."""
    center = depth[1:-1, 1:-1]
    neighbors = depth[:-2, 1:-1], depth[2:, 1:-1], depth[1:-1, :-2], depth[1:-1, 2:]
    max_difference = np.max([np.abs(neighbor - center) for neighbor in neighbors], axis=0)
    return center[max_difference < _MAX_SURFACE_STEP * center]


def estimate_min_depth(values: np.ndarray) -> float:
    """Return the first percentile of `values`, which ignores a few outliers."""
    return float(np.percentile(values, 1))
