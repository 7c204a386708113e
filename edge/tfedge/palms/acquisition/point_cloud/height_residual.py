"""The high-pass height residual of a scanned palm, as an image in which creases are dark lines."""

from functools import cache
from typing import NamedTuple

import numpy as np

from tfedge.palms.acquisition.landmarks import RotatedRoi
from tfedge.palms.acquisition.point_cloud.height_map import GRID_MM, HeightMap, bin_heights
from tfedge.palms.acquisition.point_cloud.plane import Plane
from tfedge.palms.filters import build_gaussian_weights, build_resampling_matrix

_ROI_BINS, _MARGIN_BINS, _COARSE_BINS = 66, 7, 24
_SMOOTHING_MM, _HIGH_PASS_MM = 1.05, 4.5
# A crease 1 mm deep is about as dark as a deep crease in a photo.
_MEAN_INTENSITY, _CONTRAST_PER_MM = 110.0, 0.3


class HeightResidual(NamedTuple):
    """The residual as intensities `pixels`, 0 in large holes, and the typical point spacing `spacing_mm`."""

    pixels: np.ndarray
    spacing_mm: float


def compute_height_residual(points: np.ndarray, height_map: HeightMap, roi: RotatedRoi, size: int) -> HeightResidual:
    """Compute the height residual of a palm.

    Args:
        points: (N, 3) points of the hand.
        height_map: Gives the hand's plane and orientation.
        roi: The palm, in upright millimetres from the hand's center.
        size: The edge length of the output, in pixels.
    """
    bin_mm, grid_bins = roi.edge_length / _ROI_BINS, _ROI_BINS + 2 * _MARGIN_BINS
    padded_roi = RotatedRoi(roi.center, roi.half_axis * grid_bins / _ROI_BINS)
    bins = bin_heights(points, _compute_roi_plane(height_map, padded_roi), grid_bins)
    height_sums, counts = bins.real.copy(), bins.imag.copy()
    # Subtract the low-frequency shape first: with unevenly spaced points, its slope would cause a false residual.
    downsampling = build_resampling_matrix(_COARSE_BINS, grid_bins, round(0.87 * _HIGH_PASS_MM / bin_mm, 1))
    upsampling = build_resampling_matrix(grid_bins, _COARSE_BINS)
    density = downsampling @ counts @ downsampling.T
    height_sums -= counts * (
        upsampling @ (downsampling @ height_sums @ downsampling.T / (density + 1e-6)) @ upsampling.T
    )
    typical_density = max(float(np.vdot(density, density) / max(density.sum(), 1e-6)), 1e-6)
    spacing_mm = bin_mm / typical_density**0.5

    smoothing = _build_smoothing_matrix(size, round(min(max(0.8 * spacing_mm, _SMOOTHING_MM), 2.0) / bin_mm, 1))
    weights, coarse_to_output = smoothing @ counts @ smoothing.T, _build_smoothing_matrix(size, 1.0) @ upsampling
    # A small hole gets a residual of 0, since masking it would also discard its neighbors.
    residual_mm = smoothing @ height_sums @ smoothing.T / (weights + 0.1 * typical_density)
    is_skin = (weights > 0.2 * typical_density) | (
        coarse_to_output @ density @ coarse_to_output.T > 0.6 * typical_density
    )
    return HeightResidual(is_skin * (_MEAN_INTENSITY * np.exp(_CONTRAST_PER_MM * residual_mm.clip(-8, 8))), spacing_mm)


@cache
def _build_smoothing_matrix(size: int, sigma_bins: float) -> np.ndarray:
    """Return the matrix that maps grid bins to ROI pixels. Without the margin, a convex palm has a dark border."""
    positions = (np.arange(size) + 0.5) * _ROI_BINS / size - 0.5 + _MARGIN_BINS
    return build_gaussian_weights(positions, _ROI_BINS + 2 * _MARGIN_BINS, sigma_bins)


def _compute_roi_plane(height_map: HeightMap, roi: RotatedRoi) -> Plane:
    """Return the coordinate frame in which `roi` fills the grid, with heights towards the scanner."""
    to_roi = GRID_MM / 2 / roi.half_axis
    roi_axes = np.array([[to_roi.real, -to_roi.imag, 0], [to_roi.imag, to_roi.real, 0], [0, 0, -1]])
    center_mm = height_map.center_mm + height_map.rotation[:2, :2] @ (roi.center.real, roi.center.imag)
    mean = height_map.plane.mean + np.linalg.solve(height_map.plane.axes, (*center_mm, 0))
    axes = roi_axes @ height_map.rotation.T @ height_map.plane.axes
    return Plane(axes.astype(np.float32), mean.astype(np.float32), height_map.plane.max_height_mm)
