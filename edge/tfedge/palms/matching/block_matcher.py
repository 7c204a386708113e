"""Block matching of feature maps. Validation, `evaluate`, `calibrate` and the recognizer all use `score_probe`.

A feature map has shape (cells, cells, channels), with zeros in masked cells. A global embedding has one cell.
The signatures `match` and `fuse` are traced from the functions that take the array namespace `xp`.
"""

from collections.abc import Iterable
from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import as_strided

from tfedge.palms.matching.array_ops import NUMPY, Array, ArrayOps

# A template is split into 4x4 blocks. The global shift is at most 4 cells in 30. A quadrant may deviate from it by one
# cell, and a block from its quadrant by one more, with a penalty per axis. This compensates for rotation, a change of
# scale and skin deformation.
BLOCKS_PER_AXIS, _MAX_SHIFT_FRACTION = 4, 4 / 30
_BLOCK_COUNT = BLOCKS_PER_AXIS**2
_QUADRANT_PENALTY, _BLOCK_PENALTY = 0.02, 0.05
_QUADRANT_INDICES = np.kron([[0, 1], [2, 3]], np.ones((2, 2), int)).ravel()
_QUADRANT_MEANS = (np.arange(4)[:, None] == _QUADRANT_INDICES).astype(np.float32) / 4
# A block contributes its margin over a low quantile of the blocks' cosines. The contribution peaks at `_PEAK_MARGIN`
# and falls to 0 at `_OUTLIER_MARGIN`, so that an artifact in both images, such as dirt on the lens or a skin-like
# occluder, cannot cause a match.
_PEAK_MARGIN, _OUTLIER_MARGIN, _REFERENCE_QUANTILE = 0.3, 0.6, 0.2
# A block has skin at these fractions of the mean energy: in the template, and in the probe at its shift.
_MIN_BLOCK_ENERGY, _MIN_SHIFTED_BLOCK_ENERGY = 0.3, 0.5
_TEMPLATE_BATCH_SIZE = 64
# For more templates than this, a copy of the probe's blocks at every shift pays for itself through larger products.
_MAX_TEMPLATES_WITHOUT_COPY = 16
# For skin, the RMS of the negative cosines over all shifts stays below a base plus a slope times the score. The base
# holds for blocks of 7x7x8 values, and rises for smaller ones.
_MAX_SIDELOBE, _SIDELOBE_SLOPE, _SIDELOBE_BLOCK_SIZE = 0.078, 0.09, 392


class TemplateBlocks(NamedTuple):
    """Templates in the memory layout of `score_probe`.

    Attributes:
        blocks: (N, blocks, values) float32.
        has_skin: (N, blocks) mask of the blocks that have enough unmasked energy.
    """

    blocks: np.ndarray
    has_skin: np.ndarray

    @classmethod
    def from_feature_maps(cls, feature_maps: Array, xp: ArrayOps = NUMPY) -> "TemplateBlocks":
        blocks = split_into_blocks(xp.to_float(feature_maps), xp)
        energy = xp.sum_squares(blocks)
        return cls(blocks, energy > _MIN_BLOCK_ENERGY * xp.mean(energy, axis=1, keepdims=True))

    def concatenate_with(self, other: "TemplateBlocks") -> "TemplateBlocks":
        return TemplateBlocks(
            np.concatenate([self.blocks, other.blocks]), np.concatenate([self.has_skin, other.has_skin])
        )


def normalize_features(feature_maps: Array, xp: ArrayOps = NUMPY) -> Array:
    """Scale `feature_maps` (N, cells, cells, channels) so that the dot product of two is a similarity score.

    An unmasked map gets an L2 norm of 1, so that scores are cosines. Random correlation grows as the skin area shrinks,
    so a map with masked cells gets a smaller norm, which keeps the variance of impostor scores from growing.
    """
    map_count, *_, channel_count = feature_maps.shape
    cells = xp.reshape(feature_maps, (map_count, -1, channel_count))
    energy = xp.reshape((cells * cells) @ np.ones((channel_count, 1), np.float32), (map_count, -1))
    skin_fraction = xp.mean(xp.to_float(energy > 0), axis=1)
    scale = xp.sqrt(xp.sqrt(skin_fraction) / xp.maximum(xp.sum(energy, axis=1), 1e-30))
    return feature_maps * xp.reshape(xp.to_float(scale), (-1, 1, 1, 1))


def score_probe(probe: Array, templates: TemplateBlocks, xp: ArrayOps = NUMPY) -> Array:
    """Return the scores (N,) of the feature map `probe` against `templates`: a robust mean of aligned block cosines."""
    cell_count, template_count = probe.shape[0], templates.blocks.shape[0]
    if cell_count == 1:
        return xp.reshape(templates.blocks[:, 0] @ xp.reshape(probe, (-1, 1)), (-1,))
    shifted_blocks = extract_shifted_blocks(probe, _get_max_shift(cell_count), xp)
    if template_count > _MAX_TEMPLATES_WITHOUT_COPY:
        shifted_blocks = xp.reshape(shifted_blocks, (BLOCKS_PER_AXIS, BLOCKS_PER_AXIS, 1, -1, shifted_blocks.shape[-1]))
    # A block that its shift moves onto masked cells says nothing about skin, and must not lower the reference.
    energies = _compute_block_energies(probe, xp)
    shift_count = energies.shape[1]
    min_energy = _MIN_SHIFTED_BLOCK_ENERGY * xp.mean(energies[:, shift_count // 2])
    probe_has_skin = xp.reshape(xp.to_float(energies > min_energy), (-1,))
    template_has_skin, scores = xp.to_float(templates.has_skin), []
    for start in range(0, template_count, _TEMPLATE_BATCH_SIZE):
        blocks, has_skin = (
            array if template_count <= _TEMPLATE_BATCH_SIZE else array[start : start + _TEMPLATE_BATCH_SIZE]
            for array in (templates.blocks, template_has_skin)
        )
        products = correlate_blocks(shifted_blocks, blocks, xp)
        cosines, shift_indices = _align_blocks(products, xp)
        is_valid = xp.take(probe_has_skin, shift_indices + shift_count * np.arange(_BLOCK_COUNT)[:, None])
        robust_means = _compute_robust_means(cosines, is_valid * xp.transpose(has_skin, (1, 0)), xp)
        scores.append(_discount_periodic(robust_means, products, shifted_blocks.shape[-1], xp))
    return xp.concatenate(scores)


def score_pair(probe: Array, template: Array, xp: ArrayOps = NUMPY) -> Array:
    """Return the score of one feature map against another. Only the blocks of `probe` are shifted."""
    templates = TemplateBlocks.from_feature_maps(xp.reshape(template, (1, *template.shape)), xp)
    return score_probe(probe, templates, xp)[0]


def _compute_robust_means(cosines: Array, is_valid: Array, xp: ArrayOps) -> Array:
    """Return a low quantile of the valid `cosines` (blocks, N) plus the mean of all the clipped margins over it."""
    valid_counts = xp.sum(is_valid, axis=0)
    # An invalid block sorts last, since no cosine exceeds the number of blocks.
    ranked = xp.sort(xp.transpose(cosines + (1 - is_valid) * (2 * _BLOCK_COUNT), (1, 0)))
    ranks = xp.to_index(_REFERENCE_QUANTILE * valid_counts + 1e-3) + _BLOCK_COUNT * np.arange(cosines.shape[1])
    reference = xp.take(xp.reshape(ranked, (-1,)), ranks) * xp.minimum(valid_counts, 1)
    margins = cosines - reference
    max_margins = xp.minimum(xp.maximum(_OUTLIER_MARGIN - margins, 0), _PEAK_MARGIN)
    return reference + xp.mean(xp.minimum(margins, max_margins), axis=0)


def compute_score_matrix(probes: np.ndarray, templates: np.ndarray) -> np.ndarray:
    """Return the scores (probes, templates) of every pair of normalized feature maps."""
    if templates.shape[1] == 1:
        return probes.reshape(len(probes), -1) @ templates.reshape(len(templates), -1).T
    template_blocks = TemplateBlocks.from_feature_maps(templates)
    return np.array([score_probe(probe, template_blocks) for probe in probes])


def build_template(feature_maps: np.ndarray) -> np.ndarray:
    """Return the template of one palm: the mean of its `feature_maps`, each aligned block by block to their medoid."""
    if len(feature_maps) == 1 or feature_maps.shape[1] == 1:
        return normalize_features(feature_maps.mean(axis=0, keepdims=True))[0]
    medoid_index = compute_score_matrix(feature_maps, feature_maps).sum(axis=0).argmax()
    return fuse_feature_maps(np.roll(feature_maps, -medoid_index, axis=0))[0]


def fuse_feature_maps(feature_maps: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the normalized mean of two or more `feature_maps`, aligned to the first, and the shifts of the others."""
    reference, others = feature_maps[0], feature_maps[1:]
    shifts = find_block_shifts(others, reference)
    return normalize_features(average_aligned_blocks(reference, others, shifts, len(reference))[None])[0], shifts


def find_block_shifts(feature_maps: Iterable[Array], reference: Array, xp: ArrayOps = NUMPY) -> Array:
    """Return the indices (N, blocks) of the shifts that align each of `feature_maps` to the blocks of `reference`."""
    reference_blocks = split_into_blocks(xp.reshape(reference, (1, *reference.shape)), xp)
    radius = _get_max_shift(reference.shape[0])
    products = [
        correlate_blocks(extract_shifted_blocks(feature_map, radius, xp), reference_blocks, xp)
        for feature_map in feature_maps
    ]
    return xp.transpose(_align_blocks(xp.concatenate(products, axis=2), xp)[1], (1, 0))


def average_aligned_blocks(
    reference: Array, others: Array, shifts: Array, cell_count: int, reference_weight: Array = 1, xp: ArrayOps = NUMPY
) -> Array:
    """Return the mean of `reference` and `others`, aligned to it. Outside the blocks it equals `reference`.

    Args:
        reference: A feature map, or the image that it was computed from: (size, size, channels).
        others: N more of the same shape.
        shifts: The result of `find_block_shifts` for the feature maps of `others`.
        cell_count: The edge length of those feature maps.
        reference_weight: The number of samples of which `reference` is the mean.
        xp: The array namespace.
    """
    other_count, size, _, channel_count = others.shape
    padding, shift_offsets, row_blocks, is_in_block = _build_alignment_tables(size, cell_count)
    padded_size = size + 2 * padding
    offsets = xp.take(shift_offsets, shifts) + padded_size**2 * np.arange(other_count)[:, None]
    offsets = xp.reshape(offsets, (other_count, BLOCKS_PER_AXIS, BLOCKS_PER_AXIS))
    column_offsets = xp.take(offsets, row_blocks, axis=2) + np.arange(size)
    indices = xp.take(column_offsets, row_blocks, axis=1) + padded_size * np.arange(size)[:, None]
    aligned = xp.take(xp.reshape(xp.pad_grid(others, padding), (-1, channel_count)), indices, axis=0)
    change = (xp.sum(aligned, axis=0) - other_count * reference) / (reference_weight + other_count)
    return reference + change * is_in_block[:, None, None] * is_in_block[:, None]


@cache
def _build_alignment_tables(size: int, cell_count: int) -> tuple[int, np.ndarray, np.ndarray, np.ndarray]:
    """Return the tables for shifting the blocks of a grid of `size`, over a feature map of `cell_count`.

    Returns:
        The padding, each shift's offset in the flattened padded grid, each row's block, and whether it is in one.
    """
    radius, region = _get_max_shift(cell_count), _get_block_region(cell_count)
    steps = np.rint(np.arange(-radius, radius + 1) * size / cell_count).astype(int)
    padding = int(steps[-1])
    shift_offsets = np.add.outer((steps + padding) * (size + 2 * padding), steps + padding).ravel()
    blocks = (np.arange(size) * cell_count // size - region.start) // (cell_count // BLOCKS_PER_AXIS)
    clipped_blocks = blocks.clip(0, BLOCKS_PER_AXIS - 1)
    return padding, shift_offsets, clipped_blocks, (blocks == clipped_blocks).astype(np.float32)


def _discount_periodic(scores: Array, products: Array, value_count: int, xp: ArrayOps) -> Array:
    """Return `scores` (N,), scaled down where the `products` (blocks, shifts, N) indicate a periodic pattern.

    Skin correlates at one shift. Stripes, grids and moire correlate at many, and equally negatively in between.
    `value_count` is the number of values in a block.
    """
    negative = xp.transpose(xp.reshape(xp.minimum(products, 0), (-1, scores.shape[0])), (1, 0))
    variance = xp.sum_squares(negative) * (2 * _BLOCK_COUNT**2 / negative.shape[1])
    limit = _MAX_SIDELOBE * max(1, _SIDELOBE_BLOCK_SIZE / value_count) ** 0.5 + _SIDELOBE_SLOPE * xp.maximum(scores, 0)
    return scores * xp.minimum(limit * limit / (variance + 1e-12), 1)


def _get_max_shift(cell_count: int) -> int:
    return max(1, round(_MAX_SHIFT_FRACTION * cell_count))


def _get_block_region(cell_count: int) -> slice:
    """Return the central slice of an axis of `cell_count` cells that divides evenly into blocks."""
    start = cell_count % BLOCKS_PER_AXIS // 2
    return slice(start, start + cell_count - cell_count % BLOCKS_PER_AXIS)


def split_into_blocks(feature_maps: Array, xp: ArrayOps = NUMPY) -> Array:
    """Rearrange `feature_maps` (N, cells, cells, channels) to (N, blocks, values)."""
    map_count, cell_count = feature_maps.shape[:2]
    if cell_count == 1:
        return xp.reshape(feature_maps, (map_count, 1, -1))
    region, block_size = _get_block_region(cell_count), cell_count // BLOCKS_PER_AXIS
    rows = xp.reshape(feature_maps[:, region, region], (map_count * BLOCKS_PER_AXIS, block_size, BLOCKS_PER_AXIS, -1))
    return xp.reshape(xp.transpose(rows, (0, 2, 1, 3)), (map_count, _BLOCK_COUNT, -1))


def extract_shifted_blocks(feature_map: Array, radius: int, xp: ArrayOps = NUMPY) -> Array:
    """Return the values of `feature_map` at each block's position plus each shift of up to `radius` cells.

    Returns:
        (block rows, block columns, row shifts, column shifts, values), or (blocks, shifts, values) in a graph.
    """
    cell_count, _, channel_count = feature_map.shape
    block_size, start = cell_count // BLOCKS_PER_AXIS, _get_block_region(cell_count).start
    shifts_per_axis, padded_count = 2 * radius + 1, cell_count + 2 * radius
    padded = xp.pad_grid(feature_map, radius)
    if xp is not NUMPY:
        corners = start + block_size * np.indices((BLOCKS_PER_AXIS,) * 2).reshape(2, -1, 1)
        rows, columns = corners + np.indices((shifts_per_axis,) * 2).reshape(2, 1, -1)
        return xp.take_windows(padded, rows, columns, block_size)
    # The same windows as a strided view, in which only the column shifts are copies.
    row_stride, column_stride, value_stride = padded.strides
    # In a strip that is one block wide, the values of a block at any row are contiguous.
    shape = BLOCKS_PER_AXIS, shifts_per_axis, padded_count, block_size * channel_count
    strides = block_size * column_stride, column_stride, row_stride, value_stride
    strips = as_strided(padded[:, start:], shape, strides).copy()
    strip_stride, shift_stride, row_stride, _ = strips.strides
    return as_strided(
        strips[:, :, start:],
        (BLOCKS_PER_AXIS, BLOCKS_PER_AXIS, shifts_per_axis, shifts_per_axis, block_size**2 * channel_count),
        (block_size * row_stride, strip_stride, row_stride, shift_stride, value_stride),
    )


def correlate_blocks(shifted_blocks: Array, template_blocks: Array, xp: ArrayOps = NUMPY) -> Array:
    """Return the dot products (blocks, shifts, N) of `shifted_blocks` with `template_blocks` (N, blocks, values)."""
    template_count, _, value_count = template_blocks.shape
    columns = xp.transpose(template_blocks, (1, 2, 0))
    if len(shifted_blocks.shape) > 3:
        columns = xp.reshape(columns, (BLOCKS_PER_AXIS, BLOCKS_PER_AXIS, 1, value_count, -1))
    return xp.reshape(shifted_blocks @ columns, (_BLOCK_COUNT, -1, template_count))


def _compute_block_energies(feature_map: Array, xp: ArrayOps) -> Array:
    """Return the squared norm (blocks, shifts) of each block of `feature_map` at each shift."""
    windows = _build_block_windows(feature_map.shape[0])
    energies = windows @ xp.sum_squares(feature_map) @ windows.T
    grid = xp.reshape(energies, 2 * (BLOCKS_PER_AXIS, len(windows) // BLOCKS_PER_AXIS))
    return xp.reshape(xp.transpose(grid, (0, 2, 1, 3)), (_BLOCK_COUNT, -1))


@cache
def _build_block_windows(cell_count: int) -> np.ndarray:
    """Return the matrix (blocks per axis * shifts per axis, cells) that sums each shifted block along one axis."""
    block_size, radius = cell_count // BLOCKS_PER_AXIS, _get_max_shift(cell_count)
    region = _get_block_region(cell_count)
    starts = np.add.outer(np.arange(region.start, region.stop, block_size), np.arange(-radius, radius + 1))
    offsets = np.arange(cell_count) - starts.reshape(-1, 1)
    return ((offsets >= 0) & (offsets < block_size)).astype(np.float32)


def _align_blocks(products: Array, xp: ArrayOps) -> tuple[Array, Array]:
    """Find the best hierarchical alignment from the dot `products` (blocks, shifts, N).

    Returns:
        Each block's penalized cosine and its shift index, both (blocks, N).
    """
    cosines = products * _BLOCK_COUNT
    pooled = xp.reshape(_max_pool_with_penalty(cosines, _BLOCK_PENALTY, xp), (_BLOCK_COUNT, -1))
    quadrants = xp.reshape(_QUADRANT_MEANS @ pooled, (4, *products.shape[1:]))
    global_shifts = xp.argmax(xp.sum(_max_pool_with_penalty(quadrants, _QUADRANT_PENALTY, xp), axis=0), axis=0)
    _, quadrant_shifts = _select_best_neighbors(quadrants, global_shifts[None], _QUADRANT_PENALTY, xp)
    return _select_best_neighbors(cosines, xp.take(quadrant_shifts, _QUADRANT_INDICES, axis=0), _BLOCK_PENALTY, xp)


def _max_pool_with_penalty(scores: Array, penalty: float, xp: ArrayOps) -> Array:
    """Apply 3x3 max pooling over the shifts of `scores` (regions, shifts, N), with `penalty` per axis of movement."""
    neighbors, _ = _build_neighbor_table(round(scores.shape[1] ** 0.5))
    # The indices of the vertical and the horizontal neighbors within 3x3.
    for pair in ((1, 7), (3, 5)):
        before, after = (xp.take(scores, neighbors[:, index], axis=1) for index in pair)
        scores = xp.maximum(scores, xp.maximum(before, after) - penalty)
    return scores


def _select_best_neighbors(scores: Array, shift_indices: Array, penalty: float, xp: ArrayOps) -> tuple[Array, Array]:
    """Return the maximum and the argmax (regions, N) of `_max_pool_with_penalty` at `shift_indices`."""
    region_count, shift_count, template_count = scores.shape
    neighbors, distances = _build_neighbor_table(round(shift_count**0.5))
    offsets = np.add.outer(np.arange(region_count) * (shift_count * template_count), np.arange(template_count))
    indices = xp.take(neighbors, shift_indices, axis=0) * template_count + offsets[..., None]
    penalized = xp.take(xp.reshape(scores, (-1,)), indices) - penalty * distances
    best_neighbors = shift_indices * len(distances) + xp.argmax(penalized, axis=2)
    return xp.max(penalized, axis=2), xp.take(neighbors.ravel(), best_neighbors)


@cache
def _build_neighbor_table(shifts_per_axis: int) -> tuple[np.ndarray, np.ndarray]:
    """Return each shift's 3x3 neighbor indices (shifts, 9), clamped at the border, and their L1 distances (9,)."""
    offsets = np.indices((3, 3)).reshape(2, 1, 9) - 1
    coordinates = np.indices((shifts_per_axis, shifts_per_axis)).reshape(2, -1, 1)
    rows, columns = (coordinates + offsets).clip(0, shifts_per_axis - 1)
    return rows * shifts_per_axis + columns, np.abs(offsets).sum(axis=0)[0].astype(np.float32)
