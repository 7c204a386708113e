"""Plane fitting for the 3-D scan of an open hand."""

import math
from functools import cache
from typing import NamedTuple

import numpy as np

from tfedge.errors import AcquisitionError, Reason
from tfedge.io.formats.point_clouds import filter_valid_points, infer_unit_mm

_SUBSAMPLE_COUNT, _MIN_POINTS = 2000, 400


class Plane(NamedTuple):
    """A hand's coordinate frame: `axes @ (point - mean)` is across, along and normal to the hand, in millimetres.

    `axes` is a rotation times the unit conversion. Heights are within plus or minus `max_height_mm`.
    """

    axes: np.ndarray
    mean: np.ndarray
    max_height_mm: float


def fit_plane(points: np.ndarray) -> Plane:
    """Fit principal axes to a subsample of (N, 3) `points`, in metres or millimetres, excluding outliers.

    Raises:
        AcquisitionError: If there are too few points, or they do not have the size and shape of an open hand.
    """
    sample = filter_valid_points(subsample_points(points, _SUBSAMPLE_COUNT))
    if len(sample) < _MIN_POINTS:
        sample = filter_valid_points(points)
    if len(sample) < _MIN_POINTS:
        raise AcquisitionError(f"expected at least {_MIN_POINTS} valid points, got {len(sample)}", Reason.NO_HAND)
    sample = np.ascontiguousarray(sample.T, np.float64)
    median = _compute_quantile(sample[:, ::4], 0.5)
    sample -= median
    squared_distances = np.einsum("ij,ij->j", sample, sample)
    radius = math.sqrt(_compute_quantile(squared_distances, 0.5)[0])
    unit_mm = infer_unit_mm(radius, 22, 110)

    is_near = squared_distances < (2.6 * radius) ** 2
    mean, variances, eigenvectors = _compute_principal_axes(sample, is_near)
    heights = np.abs(eigenvectors[:, 0] @ sample - eigenvectors[:, 0] @ mean)
    is_inlier = is_near & (heights <= 5 * _compute_quantile(heights[is_near], 0.6)[0])
    mean, variances, eigenvectors = _compute_principal_axes(sample, is_inlier)
    height_variance, width_variance, length_variance = (variances * unit_mm**2).tolist()
    if height_variance < 1.5**2:
        raise AcquisitionError("the surface is flat, which a hand is not", Reason.NO_HAND)
    if height_variance > 0.5 * width_variance or width_variance < 0.03 * length_variance:
        raise AcquisitionError("the points do not have the shape of an open hand", Reason.HAND_CLOSED)
    axes = eigenvectors.T.take((1, 2, 0), axis=0) * unit_mm
    axes[0] *= math.copysign(1, np.linalg.det(eigenvectors))
    # Three standard deviations replace the paper's minimum and maximum, which one outlier would shift.
    return Plane(axes.astype(np.float32), (mean + median[:, 0]).astype(np.float32), 3 * math.sqrt(height_variance))


def subsample_points(points: np.ndarray, count: int) -> np.ndarray:
    """Return at most `count` of `points`, distributed over the whole scan."""
    return (
        points.take((_build_low_discrepancy_sequence(count) * len(points)).astype(np.intp), axis=0)
        if len(points) > count
        else points
    )


def _compute_principal_axes(points: np.ndarray, mask: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the mean of the (3, N) `points` in `mask`, their ascending variances, and the axes as columns."""
    weights = mask * (1 / np.count_nonzero(mask))
    mean = points @ weights
    return mean, *np.linalg.eigh((points * weights) @ points.T - mean[:, None] * mean)


def _compute_quantile(values: np.ndarray, fraction: float) -> np.ndarray:
    index = int(fraction * values.shape[-1])
    return np.partition(values, index)[..., index : index + 1]


@cache
def _build_low_discrepancy_sequence(count: int) -> np.ndarray:
    """Return `count` sorted values in [0, 1) with no fixed stride, which could alias with a scan's rows."""
    return np.sort(np.arange(count) * (5**0.5 - 1) / 2 % 1)
