"""Rasterization of a scanned hand on its own plane. Every image of a 3-D scan is cropped from this height map."""

import math
from functools import cache
from typing import NamedTuple

import numpy as np

from tfedge.errors import AcquisitionError, Reason
from tfedge.palms.acquisition.point_cloud.plane import Plane, fit_plane
from tfedge.palms.filters import (
    apply_gaussian_blur,
    blur_3x3,
    build_centered_grid,
    build_resampling_matrix,
    clear_border,
    soft_clip,
    warp_bilinear,
)

# Points are binned on a grid that holds the whole hand. The output is cropped from it once the palm is located.
GRID_MM, _GRID_OVERSAMPLING = 284.0, 1.4
_COARSE_PIXELS = 48
# Points per batch: few enough for the working arrays to stay in the cache.
_CHUNK_POINTS = 25_600
_CENTER_TO_FINGERTIPS_MM = 92.0
_F32 = np.float32


class HeightMap(NamedTuple):
    """A hand, rasterized on its plane.

    Attributes:
        image: The occupied region of the grid.
        corner: The (column, row) of the first pixel of `image` in the grid.
        plane: The hand's plane.
        rotation: The 3x3 rotation from upright coordinates to those of `plane`.
        center_mm: The hand's center, in the coordinates of `plane`.
        pixel_mm: The edge length of a pixel.
        area_mm2: The area that the hand covers.
    """

    image: np.ndarray
    corner: tuple[int, int]
    plane: Plane
    rotation: np.ndarray
    center_mm: np.ndarray
    pixel_mm: float
    area_mm2: float

    def crop_upright(self, field_mm: float, size: int, offset_mm: tuple[float, float] = (0, 0)) -> np.ndarray:
        """Return a (size, size) crop that spans `field_mm`, fingers up, centered at `offset_mm` from `center_mm`."""
        rotation = self.rotation[:2, :2]
        grid_center = (GRID_MM / self.pixel_mm - 1) / 2
        center = (self.center_mm + rotation @ offset_mm) / self.pixel_mm + grid_center - self.corner
        return warp_bilinear(self.image, rotation * (field_mm / size / self.pixel_mm), center, size)


def rasterize_point_cloud(points: np.ndarray, size: int) -> HeightMap:
    """Rasterize (N, 3) `points` at a resolution sufficient for a Basic Projection of `size` pixels.

    Raises:
        AcquisitionError: If the points do not have the shape of an open hand.
    """
    grid_pixels = round(size * _GRID_OVERSAMPLING)
    plane = fit_plane(points)
    bins = bin_heights(points, plane, grid_pixels)
    rows, columns = _find_occupied_region(bins)
    height_sums, counts = bins[rows, columns].real.copy(), bins[rows, columns].imag.copy()
    downsampling = build_resampling_matrix(_COARSE_PIXELS, grid_pixels)
    upsampling = build_resampling_matrix(grid_pixels, _COARSE_PIXELS)
    coarse_rows, coarse_columns = (_to_coarse_slice(indices, grid_pixels) for indices in (rows, columns))

    def downsample(image: np.ndarray) -> np.ndarray:
        return downsampling[coarse_rows, rows] @ (image @ downsampling[coarse_columns, columns].T)

    density = downsample(counts)
    typical_density = float(np.vdot(density, density) / density.sum())
    coarse_heights = downsample(height_sums) / (density + 1e-4 * typical_density)
    low_pass = upsampling[rows, coarse_rows] @ coarse_heights @ upsampling[columns, coarse_columns].T
    # The sparser the scan, the further each point is blurred to fill the gaps.
    for _ in range(min(int(1 + 0.9 / typical_density), 8)):
        height_sums, counts = blur_3x3(height_sums), blur_3x3(counts)
    mask = (counts * (2.2 / typical_density) - 0.5).clip(_F32(0), _F32(1))
    heights = height_sums / (counts + 1e-6)
    residual = soft_clip(heights - low_pass) * mask

    coarse_mask = np.zeros((_COARSE_PIXELS, _COARSE_PIXELS), _F32)
    coarse_mask[coarse_rows, coarse_columns] = downsample(mask)
    normal_sign = _estimate_normal_sign(downsample(residual), coarse_mask[coarse_rows, coarse_columns])
    scaled_heights = (heights * (0.25 / plane.max_height_mm)).clip(_F32(-0.25), _F32(0.25))
    rendered = (scaled_heights + 1.25 * normal_sign) * mask + residual
    rendered *= normal_sign

    hand_center_mm, (dx, dy) = _estimate_center_and_heading(coarse_mask)
    rotation_matrix = np.array([[normal_sign * dy, -dx, 0], [-normal_sign * dx, -dy, 0], [0, 0, -normal_sign]])
    pixel_mm, corner = GRID_MM / grid_pixels, (columns.start, rows.start)
    area_mm2 = float(mask.sum()) * pixel_mm**2
    return HeightMap(clear_border(rendered), corner, plane, rotation_matrix, hand_center_mm, pixel_mm, area_mm2)


def bin_heights(points: np.ndarray, plane: Plane, grid_pixels: int) -> np.ndarray:
    """Return a complex grid with each pixel's sum of heights as the real part and its point count as the imaginary.

    One scatter-add then accumulates both.
    """
    pixel_mm = GRID_MM / grid_pixels
    axes = plane.axes / np.array([[pixel_mm], [pixel_mm], [1]], _F32)
    shift = (np.array([grid_pixels / 2, grid_pixels / 2, 0], _F32) - axes @ plane.mean)[:, None]
    bins, terms = np.zeros(grid_pixels**2, np.complex64), np.full(min(len(points), _CHUNK_POINTS), 1j, np.complex64)
    max_cells = np.full((2, len(terms)), grid_pixels - 1, np.uint32)
    with np.errstate(invalid="ignore", over="ignore"):
        for start in range(0, len(points), _CHUNK_POINTS):
            local = axes @ points[start : start + _CHUNK_POINTS].T
            local += shift
            count = local.shape[1]
            # Outliers and NaN are clamped to the border, which is cleared. As unsigned, negative indices are large.
            cells = local[:2].astype(np.int32).view(np.uint32)
            columns, rows = np.minimum(cells, max_cells[:, :count], out=cells)
            rows *= grid_pixels
            rows += columns
            rows[~(np.abs(local[2]) < 1.5 * plane.max_height_mm + 5)] = 0
            terms.real[:count] = local[2]
            np.add.at(bins, rows.astype(np.intp), terms[:count])
    return clear_border(bins.reshape(grid_pixels, grid_pixels))


def _find_occupied_region(bins: np.ndarray) -> tuple[slice, slice]:
    """Return the rows and columns of `bins` that contain the hand, with a margin: about half of the pixels."""
    ones, margin = np.ones(len(bins), np.complex64), 6

    def find_span(counts: np.ndarray) -> slice:
        indices = (counts >= 0.02 * counts.max()).nonzero()[0]
        return slice(max(int(indices[0]) - margin, 0), int(indices[-1]) + margin + 1)

    return find_span((bins @ ones).imag), find_span((ones @ bins).imag)


def _to_coarse_slice(indices: slice, grid_pixels: int) -> slice:
    """Return the range of the coarse grid to which `indices` of the full grid contribute after blurring."""
    return slice(
        max(indices.start * _COARSE_PIXELS // grid_pixels - 2, 0), indices.stop * _COARSE_PIXELS // grid_pixels + 3
    )


def _estimate_normal_sign(residual: np.ndarray, coarse_mask: np.ndarray) -> float:
    """Return +1 if positive heights face the scanner, else -1. A surface recedes from it at the outline."""
    area = coarse_mask.sum()
    centered_mask = coarse_mask - np.vdot(coarse_mask, coarse_mask) / area
    correlation = float(
        np.vdot(residual, centered_mask) / np.sqrt(np.vdot(coarse_mask * centered_mask, centered_mask) * area)
    )
    if not abs(correlation) > 0.02:
        raise AcquisitionError("the surface is not convex at its outline, as a hand is", Reason.NO_HAND)
    return 1.0 if correlation > 0 else -1.0


def _estimate_center_and_heading(coarse_mask: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the hand's center in millimetres, and the unit vector from the palm to the four fingers."""
    coordinates, blurred_mask = _build_coarse_coordinates(), apply_gaussian_blur(coarse_mask, 2.3).ravel()
    weights = np.square(blurred_mask * blurred_mask * blurred_mask)
    palm_center = coordinates @ weights / (weights.sum() + 1e-9)
    occupied = coarse_mask.ravel().nonzero()[0]
    offsets, coarse_mask, blurred_mask = (
        coordinates.take(occupied, axis=1) - palm_center[:, None],
        coarse_mask.take(occupied),
        blurred_mask.take(occupied),
    )
    distance = np.sqrt(offsets[0] * offsets[0] + offsets[1] * offsets[1]) + 1e-6
    distal_weights = coarse_mask * ((distance - 55) / 70).clip(_F32(0), _F32(1))
    # Fingers are thinner than a wrist, and lie closer to the hand's long axis than the thumb.
    heading = np.array([0, np.sign(distal_weights * np.square(1 - blurred_mask) @ offsets[1])], _F32)
    directions, weighted_offsets = offsets / distance, offsets * distal_weights
    for _ in range(5):
        heading = weighted_offsets @ (heading @ directions - 0.4).clip(_F32(0), _F32(0.5))
        heading /= math.hypot(*heading) + 1e-9
    # The widest part shifts with the length of wrist in the scan, so the axial position is taken from the fingertips.
    axial_offsets = heading @ offsets
    tip_weights = coarse_mask * coarse_mask * np.exp(axial_offsets / 20)
    return palm_center + heading * (tip_weights @ axial_offsets / tip_weights.sum() - _CENTER_TO_FINGERTIPS_MM), heading


@cache
def _build_coarse_coordinates() -> np.ndarray:
    """Return the (2, N) x and y of the coarse grid's pixels, in millimetres from the grid's center."""
    return build_centered_grid(_COARSE_PIXELS) * _F32(GRID_MM / _COARSE_PIXELS)
