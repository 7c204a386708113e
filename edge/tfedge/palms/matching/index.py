"""Candidate pre-selection and scoring for a gallery of any size."""

from collections.abc import Sequence
from functools import cache, cached_property

import numpy as np

from tfedge.palms.filters import build_gaussian_weights
from tfedge.palms.matching.block_matcher import TemplateBlocks, score_probe
from tfedge.palms.matching.int8_matmul import INT8_LEVELS, Int8Matmul

# The numbers of templates that are compared in full: the best candidates, and a cohort that gives impostor scores.
_MAX_CANDIDATES, COHORT_SIZE = 5, 7
# A template whose coarse similarity is this far below the best one is not a candidate.
_CANDIDATE_MARGIN = 0.12
_DESCRIPTOR_BATCH_SIZE, _QUANTIZATION_BATCH_SIZE = 128, 1024
# A coarse descriptor is the central 80% of a feature map, blurred and resampled to 8x8 cells. A probe has 4x4 of them,
# one for each pair of shifts.
_DESCRIPTOR_CELLS, _DESCRIPTOR_EXTENT = 8, 0.8
_DESCRIPTOR_SHIFTS = np.linspace(-0.09, 0.09, 4)


class GalleryIndex:
    """Selects the templates that may match a probe, so that a large gallery needs few block comparisons.

    Global embeddings are all scored, so the best one is always found. Feature maps are pre-selected by their coarse
    descriptors. In a very large gallery that can miss a weak mated template and so cause a false rejection, but it
    never causes a false acceptance.

    Attributes:
        templates: The gallery's templates, each (cells, cells, channels).
        cohort_indices: The indices of the templates for cohort normalization.
    """

    def __init__(self, templates: Sequence[np.ndarray]) -> None:
        self.templates = templates
        self._is_embedding, self._has_searched = len(templates[0]) == 1, False
        # The cohort is evenly spaced. The candidates would be a biased sample, since they are selected for high scores.
        self.cohort_indices = np.unique(np.linspace(0, len(templates) - 1, COHORT_SIZE).astype(int)).tolist()

    def find_candidates(self, probe: np.ndarray, excluded_index: int | None = None) -> np.ndarray:
        """Return the indices of the templates to compare in full with `probe`.

        Args:
            probe: A normalized feature map.
            excluded_index: The probe's own entry, if it has one. The result then covers the best of the other
                templates, and may still contain this index.
        """
        if len(self.templates) <= _MAX_CANDIDATES + COHORT_SIZE:
            return np.arange(len(self.templates))
        if self._is_embedding:
            return _select_top_indices(self._descriptors @ probe.ravel())
        similarities = self._compute_coarse_similarities(probe)
        if excluded_index is not None:
            # `_CANDIDATE_MARGIN` does not apply: a duplicate of the probe would exclude every other template.
            similarities[excluded_index] = -1
            return _select_top_indices(similarities)
        indices = np.flatnonzero(similarities > similarities.max() - _CANDIDATE_MARGIN)
        return indices[np.argsort(similarities[indices])[-_MAX_CANDIDATES:]]

    def compute_scores(self, probe: np.ndarray, indices: Sequence[int], include_cohort: bool = False) -> np.ndarray:
        """Return the scores of `probe` against the templates at `indices`, then the cohort if `include_cohort`."""
        blocks = self._gather_blocks(indices)
        return score_probe(probe, blocks.concatenate_with(self._cohort_blocks) if include_cohort else blocks)

    def _compute_coarse_similarities(self, probe: np.ndarray) -> np.ndarray:
        """Return each template's highest cosine with the shifted descriptors of `probe`."""
        descriptors = _compute_descriptors(probe[None], _DESCRIPTOR_SHIFTS)[0]
        # Building the prefilter takes longer than one float32 search, so a single search does not use it.
        if self._has_searched:
            return self._prefilter.compute_max_similarities(descriptors)
        self._has_searched = True
        return (descriptors @ self._descriptors.T).max(axis=0)

    def _gather_blocks(self, indices: Sequence[int]) -> TemplateBlocks:
        return TemplateBlocks.from_feature_maps(np.array([self.templates[index] for index in indices]))

    @cached_property
    def _cohort_blocks(self) -> TemplateBlocks:
        return self._gather_blocks(self.cohort_indices)

    @cached_property
    def _descriptors(self) -> np.ndarray:
        """One unit vector per template: the global embedding, or the feature map's coarse descriptor."""
        if self._is_embedding:
            return np.array(self.templates, np.float32).reshape(len(self.templates), -1)
        starts = range(0, len(self.templates), _DESCRIPTOR_BATCH_SIZE)
        batches = (np.array(self.templates[start : start + starts.step]) for start in starts)
        return np.concatenate([_compute_descriptors(batch.astype(np.float32), np.zeros(1))[:, 0] for batch in batches])

    @cached_property
    def _prefilter(self) -> "_Int8Prefilter":
        return _Int8Prefilter(self._descriptors, len(_DESCRIPTOR_SHIFTS) ** 2)


class _Int8Prefilter:
    """An int8 copy of unit `descriptors`, which needs a quarter of the memory bandwidth of float32."""

    def __init__(self, descriptors: np.ndarray, query_count: int) -> None:
        self._scale = max(float(descriptors.max()), -float(descriptors.min())) / INT8_LEVELS
        starts = range(0, len(descriptors), _QUANTIZATION_BATCH_SIZE)
        weights = np.concatenate([self._quantize_vectors(descriptors[start : start + starts.step]) for start in starts])
        self._matmul = Int8Matmul(weights, self._scale, query_count)

    def compute_max_similarities(self, queries: np.ndarray) -> np.ndarray:
        """Return each descriptor's highest dot product with any of the `queries` (query_count, values)."""
        return self._matmul(self._quantize_vectors(queries)).max(axis=0) * np.float32(1 / INT8_LEVELS)

    def _quantize_vectors(self, vectors: np.ndarray) -> np.ndarray:
        levels = np.rint(vectors / np.float32(self._scale))
        return levels.clip(np.float32(-INT8_LEVELS), np.float32(INT8_LEVELS)).astype(np.int8)


def _select_top_indices(similarities: np.ndarray) -> np.ndarray:
    """Return the indices of the `_MAX_CANDIDATES` highest `similarities`, unordered."""
    return np.argpartition(similarities, -_MAX_CANDIDATES)[-_MAX_CANDIDATES:]


def _compute_descriptors(feature_maps: np.ndarray, shifts: np.ndarray) -> np.ndarray:
    """Return the unit coarse descriptors (N, shifts², values) of `feature_maps`, at each pair of `shifts`."""
    map_count, cell_count, _, channel_count = feature_maps.shape
    shift_count = len(shifts)
    rows = _build_row_resampler(cell_count, tuple(shifts)) @ feature_maps.reshape(map_count, cell_count, -1)
    column_resampler = _build_column_resampler(cell_count, channel_count, tuple(shifts))
    resampled = rows.reshape(-1, cell_count * channel_count) @ column_resampler
    descriptors = resampled.reshape(map_count, shift_count, _DESCRIPTOR_CELLS, shift_count, -1).swapaxes(2, 3)
    descriptors = descriptors.reshape(map_count, shift_count**2, -1)
    return descriptors / np.sqrt(np.einsum("nsv,nsv->ns", descriptors, descriptors) + 1e-12)[..., None]


@cache
def _build_row_resampler(cell_count: int, shifts: tuple[float, ...]) -> np.ndarray:
    """Return the matrix that resamples a feature map's rows to a descriptor's, for each of `shifts` in order."""
    positions = ((np.arange(_DESCRIPTOR_CELLS) + 0.5) / _DESCRIPTOR_CELLS - 0.5) * _DESCRIPTOR_EXTENT + 0.5
    centers = np.add.outer(shifts, positions).ravel() * cell_count - 0.5
    return build_gaussian_weights(centers, cell_count, cell_count / 30)


@cache
def _build_column_resampler(cell_count: int, channel_count: int, shifts: tuple[float, ...]) -> np.ndarray:
    """Return the resampling matrix for columns with interleaved channels: one large product is faster than many."""
    return np.kron(_build_row_resampler(cell_count, shifts).T, np.eye(channel_count, dtype=np.float32))
