"""Affine realignment of two feature maps, for a tilted hand or a palm ROI that the landmarks placed poorly.

The block matcher tolerates about 9° of rotation and 14% of scale. Here the blocks' correlations vote among a fixed set
of wider affine transforms, and the probe's map is resampled with the best one.
"""

from functools import cache
from itertools import product

import numpy as np

from tfedge.palms.filters import build_centered_grid
from tfedge.palms.matching.array_ops import NUMPY, Array, ArrayOps
from tfedge.palms.matching.block_matcher import (
    BLOCKS_PER_AXIS,
    correlate_blocks,
    extract_shifted_blocks,
    normalize_features,
    score_pair,
    split_into_blocks,
)

# `score_realigned` scores the pair in both orders, and each counts in the false-match rate.
REALIGNED_COMPARISON_COUNT = 2
# A realigned score is lowered by this many standard deviations of the impostor scores. The search raises those by about
# one, and by more if it aligns a faint pattern that is fixed to the camera.
REALIGNMENT_PENALTY_STDS = 3.0
# Rotations in radians, logarithms of the scale, and the two components of a stretch. 0.12 is a tilt of 38°.
_ROTATIONS = _LOG_SCALES = np.linspace(-0.24, 0.24, 5)
_STRETCHES = ((0, 0), (0.12, 0), (-0.12, 0), (0, 0.12), (0, -0.12))
# The maximum translation, and the maximum displacement of a block, as fractions of the map's edge length.
_MAX_TRANSLATION_FRACTION, _MAX_DISPLACEMENT_FRACTION = 5 / 30, 7 / 30
# A transform's vote is lowered by this times its distance from the identity.
_DEFORMATION_PENALTY = 0.05


def score_realigned(first: Array, second: Array, impostor_std: float, xp: ArrayOps = NUMPY) -> Array:
    """Return the score of two feature maps after an affine realignment. It is the same in either order.

    Args:
        first, second: Normalized feature maps (cells, cells, channels).
        impostor_std: The standard deviation of the model's impostor scores, which scales the penalty for the search.
        xp: The array namespace.
    """
    scores = (
        score_pair(_align_probe(probe, template, xp), template, xp)
        for probe, template in ((first, second), (second, first))
    )
    return xp.maximum(*scores) - REALIGNMENT_PENALTY_STDS * impostor_std


def _align_probe(probe: Array, template: Array, xp: ArrayOps) -> Array:
    """Return `probe`, resampled with the transform under which its blocks correlate best with those of `template`."""
    cell_count = probe.shape[0]
    matrices, block_offsets, penalties = _build_transforms(cell_count)
    radius, max_translation = (round(f * cell_count) for f in (_MAX_DISPLACEMENT_FRACTION, _MAX_TRANSLATION_FRACTION))
    template_blocks = split_into_blocks(xp.reshape(template, (1, *template.shape)), xp)
    products = correlate_blocks(extract_shifted_blocks(probe, radius, xp), template_blocks, xp)
    padding = max(max_translation + int(np.abs(block_offsets).max()) - radius, 0)
    votes = xp.pad_grid(xp.reshape(xp.maximum(products, 0), (-1, 2 * radius + 1, 2 * radius + 1, 1)), padding)
    # Each window holds a block's votes for every translation, at the block's offset under one transform.
    block_count, vote_size = votes.shape[:2]
    window_size = 2 * max_translation + 1
    columns, rows = np.moveaxis(block_offsets + radius + padding - max_translation, 2, 0)
    stacked_votes = xp.reshape(votes, (-1, vote_size, 1))
    windows = xp.take_windows(stacked_votes, rows + vote_size * np.arange(block_count), columns, window_size)
    totals = xp.sum(windows, axis=1) - penalties[:, None]
    transform_index = xp.argmax(xp.max(totals, axis=1), axis=0)
    translation_index = xp.argmax(xp.take(totals, transform_index, axis=0), axis=0)
    translation = xp.take(build_centered_grid(window_size), translation_index, axis=1)
    return _resample_map(probe, xp.take(matrices, transform_index, axis=0), translation, xp)


@cache
def _build_transforms(cell_count: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the matrices (N, 2, 2), the (column, row) offset of each block (N, blocks, 2), and the penalties (N,)."""
    matrices = np.array(
        [
            np.exp(log_scale) * np.array([[np.cos(a), -np.sin(a)], [np.sin(a), np.cos(a)]]) @ [[1 + u, v], [v, 1 - u]]
            for a, log_scale, (u, v) in product(_ROTATIONS, _LOG_SCALES, _STRETCHES)
        ]
    )
    deformations = matrices - np.eye(2)
    block_centers = build_centered_grid(BLOCKS_PER_AXIS) * (cell_count // BLOCKS_PER_AXIS)
    block_offsets = np.rint(deformations @ block_centers).astype(int).swapaxes(1, 2)
    penalties = _DEFORMATION_PENALTY * np.linalg.norm(deformations, axis=(1, 2))
    return matrices.astype(np.float32), block_offsets, penalties.astype(np.float32)


def _resample_map(feature_map: Array, matrix: Array, translation: Array, xp: ArrayOps) -> Array:
    """Return the normalized bilinear warp of `feature_map` about its center. Cells outside it are masked."""
    cell_count, _, channel_count = feature_map.shape
    # With a border of two masked cells, all four neighbors of a clipped position exist.
    padded_count = cell_count + 4
    cells = xp.reshape(xp.pad_grid(feature_map, 2), (-1, channel_count))
    positions = matrix @ build_centered_grid(cell_count) + translation[:, None] + (padded_count - 1) / 2
    positions = xp.minimum(xp.maximum(positions, 0), padded_count - 2)
    corners = xp.floor(positions)
    x, y = (xp.take(positions - corners, axis, axis=0) for axis in range(2))
    indices = xp.to_index(np.array([[1, padded_count]], np.float32) @ corners)
    indices = indices + np.array([[0], [1], [padded_count], [padded_count + 1]])
    weights = xp.reshape(xp.stack([(1 - x) * (1 - y), x * (1 - y), (1 - x) * y, x * y]), (4, -1, 1))
    resampled = xp.sum(weights * xp.take(cells, indices, axis=0), axis=0)
    normalized = normalize_features(xp.reshape(resampled, (1, *feature_map.shape)), xp)
    return xp.reshape(normalized, feature_map.shape)
