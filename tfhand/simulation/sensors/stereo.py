"""The artifacts of block-matching stereo, computed from a clean depth image without matching an image pair."""

from typing import NamedTuple

import numba
import numpy as np

from tfhand.simulation.sensors.noise_textures import sample_noise

_F = np.float32
# Taps on each side of the center in `_blur_columns`. Larger blurs space them further apart.
_TAP_COUNT = 3


class StereoEffects(NamedTuple):
    """The parameters of one block matcher. Foreground fattening is `Sensor.dilation_mm`.

    Attributes:
        block_px: The standard deviation of the blur by which a block mixes neighboring disparities.
        gap_px: Gaps up to twice this wide, as between fingers, take the depth of the surfaces beside them.
        outline_px: The standard deviation of the smooth displacement of outlines.
        bridge_mm: Surfaces whose depths differ by less than this are mixed, which joins a hand to a table.
        ripple_mm, ripple_px: The amplitude at `distance_mm` and the correlation length of the subpixel error.
        distance_mm: The depth at which `ripple_mm` holds. The error grows with the square of depth.
        edge_step_mm, edge_dropout: Pixels beside a depth step this large fail the left-right check where noise of
            unit variance is below `edge_dropout`.
        alignment_px_mm: Baseline times focal length of the color camera to which depth is aligned, or 0. Its sign
            gives the side of a near object on which the reprojection leaves no depth.
    """

    block_px: float
    gap_px: int
    outline_px: float
    bridge_mm: float
    ripple_mm: float
    ripple_px: float
    distance_mm: float
    edge_step_mm: float
    edge_dropout: float
    alignment_px_mm: float


def mix_blocks(rng: np.random.Generator, depth_mm: np.ndarray, effects: StereoEffects) -> np.ndarray:
    """Close narrow gaps, displace outlines, and blur within `bridge_mm`, which joins a hand to nearby surfaces."""
    if effects.gap_px:
        for sign in (1, -1):
            for _ in range(2):
                depth_mm = np.ascontiguousarray(_select_nearest_in_columns(depth_mm, effects.gap_px, _F(sign)).T)
    if effects.outline_px > 0.2:
        shifts = (_F(effects.outline_px) * sample_noise(rng, depth_mm.shape, effects.ripple_px) for _ in range(2))
        depth_mm = _displace_pixels(depth_mm, *shifts)
    if effects.block_px < 0.35:
        return depth_mm
    spacing = max(1, round(effects.block_px / 1.5))
    weights = np.exp(-0.5 * np.square(np.arange(_TAP_COUNT + 1) * spacing / effects.block_px)).astype(_F)
    for _ in range(2):
        depth_mm = np.ascontiguousarray(_blur_columns(depth_mm, weights, spacing, _F(effects.bridge_mm)).T)
    return depth_mm


def add_matching_errors(rng: np.random.Generator, depth_mm: np.ndarray, effects: StereoEffects) -> np.ndarray:
    """Add correlated ripple, holes along depth edges, and the shadow from alignment to a color camera."""
    ripple = sample_noise(rng, depth_mm.shape, effects.ripple_px)
    dropout = sample_noise(rng, depth_mm.shape, effects.ripple_px * 0.7)
    ripple_per_mm2 = effects.ripple_mm / effects.distance_mm**2
    parameters = ripple_per_mm2, effects.edge_step_mm, effects.edge_dropout, effects.alignment_px_mm
    return _add_matching_errors(depth_mm, ripple, dropout, *np.array(parameters, _F))


@numba.njit(cache=True, nogil=True, fastmath=True)
def _select_nearest_in_columns(depth_mm: np.ndarray, radius_px: int, sign: np.float32) -> np.ndarray:
    """Apply a vertical minimum filter of `radius_px`, or a maximum filter if `sign` is -1."""
    result = depth_mm.copy()
    for row in range(len(depth_mm)):
        line = result[row]
        for neighbor in depth_mm[max(row - radius_px, 0) : row + radius_px + 1]:
            for column in range(len(line)):
                line[column] = sign * min(sign * line[column], sign * neighbor[column])
    return result


@numba.njit(cache=True, nogil=True, fastmath=True)
def _displace_pixels(depth_mm: np.ndarray, row_shifts: np.ndarray, column_shifts: np.ndarray) -> np.ndarray:
    height, width = depth_mm.shape
    result = np.empty_like(depth_mm)
    for row in range(height):
        for column in range(width):
            source_row = min(max(int(row + 0.5 + row_shifts[row, column]), 0), height - 1)
            source_column = min(max(int(column + 0.5 + column_shifts[row, column]), 0), width - 1)
            result[row, column] = depth_mm[source_row, source_column]
    return result


@numba.njit(cache=True, nogil=True, fastmath=True, error_model="numpy")
def _blur_columns(depth_mm: np.ndarray, weights: np.ndarray, spacing: int, bridge_mm: np.float32) -> np.ndarray:
    """Apply a vertical bilateral filter, whose range weight falls from 1 at half of `bridge_mm` to 0 at all of it."""
    height, width = depth_mm.shape
    blurred, total, weight_sum = np.empty_like(depth_mm), np.empty(width, _F), np.empty(width, _F)
    slope = _F(2) / bridge_mm
    for row in range(height):
        center = depth_mm[row]
        total[:], weight_sum[:] = 0, 0
        for tap in range(-_TAP_COUNT, _TAP_COUNT + 1):
            neighbor, spatial_weight = depth_mm[min(max(row + tap * spacing, 0), height - 1)], weights[abs(tap)]
            for column in range(width):
                difference = neighbor[column] - center[column]
                weight = spatial_weight * min(max(_F(2) - abs(difference) * slope, _F(0)), _F(1))
                total[column] += weight * difference
                weight_sum[column] += weight
        for column in range(width):
            blurred[row, column] = center[column] + total[column] / weight_sum[column]
    return blurred


@numba.njit(cache=True, nogil=True, fastmath=True, error_model="numpy")
def _add_matching_errors(
    depth_mm: np.ndarray,
    ripple: np.ndarray,
    dropout: np.ndarray,
    ripple_per_mm2: float,
    edge_step_mm: float,
    edge_dropout: float,
    alignment_px_mm: float,
) -> np.ndarray:
    height, width = depth_mm.shape
    result = np.zeros_like(depth_mm)
    for row in range(height):
        above, line, below = depth_mm[max(row - 1, 0)], depth_mm[row], depth_mm[min(row + 1, height - 1)]
        max_position = -1e9
        for index in range(width):
            column = index if alignment_px_mm < 0 else width - 1 - index
            z = line[column]
            if z == 0:
                continue
            position = index + abs(alignment_px_mm) / z
            is_occluded, max_position = position < max_position + 0.1, max(max_position, position)
            # The far side of an edge fails, so a hand loses only what lies behind its own fingers.
            is_edge = False
            for neighbor in (above[column], below[column], line[max(column - 1, 0)], line[min(column + 1, width - 1)]):
                is_edge |= 0 < neighbor < z - edge_step_mm
            if not (is_occluded or (is_edge and dropout[row, column] < edge_dropout)):
                result[row, column] = np.rint(z + min(ripple_per_mm2 * z * z, 0.02 * z) * ripple[row, column])
    return result
