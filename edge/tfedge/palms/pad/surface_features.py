"""Shape features of a hand's depth that distinguish skin from paper.

Paper bends in one direction at a time, and a cut-out is flat up to its edge. A palm has a concavity and pads that no
such bend fits, and it curves away from the camera at its outline.
"""

from functools import cache
from typing import NamedTuple

import numpy as np

from tfedge.palms.filters import apply_gaussian_blur, build_centered_grid

ROI_PIXELS = 128
# Coordinates in the hand ROI, from -1 to 1. The fingers point to -y.
_X, _Y = build_centered_grid(ROI_PIXELS).reshape(2, ROI_PIXELS, ROI_PIXELS) / (ROI_PIXELS / 2)
PALM_MASK = (abs(_X) < 0.3) & (_Y > -0.05) & (_Y < 0.6)
_NON_DIGIT_MASK, _WRIST_Y = (abs(_X) < 0.42) & (_Y > -0.1), 0.7
_MAX_HEIGHT_MM, _DISCONTINUITY_MM = 60, 8
# A bend is fitted in this many directions, with knots at this spacing, on every third pixel.
_DIRECTION_COUNT, _KNOT_SPACING, _SUBSAMPLE = 18, 0.25, (slice(1, None, 3),) * 2
_MIN_PIXELS = 400
# On simulated paper, noise gives a residual of about this multiple of the high-frequency amplitude.
_NOISE_TO_RESIDUAL = 1.25
_F32 = np.float32


class SurfaceFeatures(NamedTuple):
    """Shape features, all of which are near 0 for paper.

    Attributes:
        edge_curvature_mm: How steeply the surface recedes towards its outline. A hand has about 13, or 3 with a
            sensor that gives no depth at grazing angles.
        residual_mm: The mean distance from the best-fitting bent sheet, less the part that noise explains.
        palm_residual_mm: The same without the digits, which may be bent separately on a cut-out.
    """

    edge_curvature_mm: float
    residual_mm: float
    palm_residual_mm: float

    @property
    def is_bona_fide(self) -> bool:
        """Whether the features reach all the minimums of either set in `_BONA_FIDE_MINIMUMS`."""
        return any(
            all(value >= minimum for value, minimum in zip(self, minimums, strict=True))
            for minimums in _BONA_FIDE_MINIMUMS
        )


# Either set suffices: a clear concavity and pads, or a clearly curved outline, which is all that a stiff hand may have.
_BONA_FIDE_MINIMUMS = SurfaceFeatures(1.0, 0.75, 0.3), SurfaceFeatures(9.0, 0.3, 0.0)


def compute_surface_features(depth_mm: np.ndarray) -> SurfaceFeatures:
    """Compute the edge curvature and the residuals from a bent-sheet fit, for print attack detection.

    Args:
        depth_mm: (128, 128) depth of the hand ROI, 0 where invalid. At least one pixel in `PALM_MASK` must be valid.
    """
    heights, hand_mask = _compute_plane_heights(depth_mm)
    # The outermost pixels may mix the hand with the background, which would round even a cut-out.
    interior = hand_mask & (apply_gaussian_blur(hand_mask.astype(_F32), 1.0) > 0.85)
    if np.sum(interior & PALM_MASK) < _MIN_PIXELS:
        return SurfaceFeatures(0.0, 0.0, 0.0)
    weights = interior.astype(_F32)

    def blur_interior(values: np.ndarray, sigma: float) -> np.ndarray:
        return apply_gaussian_blur(values * weights, sigma) / (apply_gaussian_blur(weights, sigma) + _F32(1e-6))

    blurred_mask = apply_gaussian_blur(hand_mask.astype(_F32), 2.0)
    height_detail, mask_detail = (
        (values - blur_interior(values, 4.0))[interior] for values in (-heights, blurred_mask)
    )
    edge_curvature_mm = float(height_detail @ mask_detail / (mask_detail @ mask_detail + 1e-6))
    smoothed = blur_interior(heights, 2.0)
    # This difference of blurs cancels slopes and bends, and keeps the high frequencies.
    noise_mm = float(
        abs(blur_interior(heights, 0.8) - 2 * smoothed + blur_interior(smoothed, 2.0))[interior & PALM_MASK].mean()
    )
    residuals = (
        _compute_sheet_residual(smoothed[_SUBSAMPLE], mask[_SUBSAMPLE])
        for mask in (interior, interior & _NON_DIGIT_MASK)
    )
    return SurfaceFeatures(edge_curvature_mm, *(residual - _NOISE_TO_RESIDUAL * noise_mm for residual in residuals))


def _compute_plane_heights(depth_mm: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return `depth_mm` minus the palm's plane, and the mask of the hand's pixels."""
    is_valid = depth_mm > 0
    is_palm = PALM_MASK & is_valid
    is_palm &= abs(depth_mm - np.quantile(depth_mm[is_palm], 0.5, method="lower")) < _MAX_HEIGHT_MM
    coefficients = np.linalg.lstsq(
        np.column_stack([_X[is_palm], _Y[is_palm], np.ones(is_palm.sum())]), depth_mm[is_palm], rcond=None
    )[0]
    heights = (depth_mm - coefficients[0] * _X - coefficients[1] * _Y - coefficients[2]).astype(_F32)
    gradient_y, gradient_x = np.gradient(heights)
    is_discontinuity = (abs(gradient_y) + abs(gradient_x) > _DISCONTINUITY_MM) & (
        apply_gaussian_blur(is_valid.astype(_F32), 0.6) > 0.98
    )
    return heights, is_valid & ~is_discontinuity & (abs(heights) < _MAX_HEIGHT_MM) & (_Y < _WRIST_Y)


def _compute_sheet_residual(heights: np.ndarray, mask: np.ndarray) -> float:
    """Return the mean absolute residual of `heights` in `mask`, for the bend direction that fits best."""
    basis, values = _build_sheet_basis()[:, mask.ravel()], heights[mask].astype(float)[:, None]
    transposed = basis.transpose(0, 2, 1)
    # The small ridge term regularizes the knots that have no pixel nearby.
    weights = np.linalg.solve(transposed @ basis + 1e-6 * np.eye(basis.shape[2]), transposed @ values)
    return float(abs(basis @ weights - values).mean(axis=(1, 2)).min())


@cache
def _build_sheet_basis() -> np.ndarray:
    """Return the (directions, pixels, terms) basis of bent sheets: a quadratic, and any profile in one direction."""
    x, y = _X[_SUBSAMPLE].ravel(), _Y[_SUBSAMPLE].ravel()
    angles = np.arange(_DIRECTION_COUNT)[:, None] * np.pi / _DIRECTION_COUNT
    projected = (x * np.cos(angles) + y * np.sin(angles)) / _KNOT_SPACING
    profile = np.maximum(0, 1 - abs(projected[..., None] - np.arange(-5, 6)))
    quadratic = np.broadcast_to(np.column_stack([x, y, x * x, x * y, y * y]), (_DIRECTION_COUNT, len(x), 5))
    return np.concatenate([quadratic, profile], axis=2)
