"""The comparisons of one probe with a gallery: as it is, mirrored, and realigned."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from tfedge.palms.acquisition.acquire_call import MAX_HANDS
from tfedge.palms.gallery.store import EnrolledPalm
from tfedge.palms.matching.block_matcher import compute_score_matrix
from tfedge.palms.matching.index import GalleryIndex
from tfedge.palms.matching.photo_thresholds import FUSION_MARGIN_STDS, PHOTO_COMPARISON_COUNT
from tfedge.palms.matching.realignment import score_realigned
from tfedge.palms.matching.thresholds import ThresholdCalibration
from tfedge.palms.types import PalmFeatures

# The number of templates that are realigned: those with the highest scores, over both orientations.
REALIGNED_CANDIDATE_COUNT = 2


class SearchResult(NamedTuple):
    """The comparison that matched, or else the one with the highest score.

    Attributes:
        template_index: The template's index in the gallery.
        score: Its similarity to the probe.
        threshold: The minimum score for a match, with all margins.
        fmr_basis: As in `Match`.
        is_decisive: As in `ComparisonResult`.
    """

    template_index: int
    score: float
    threshold: float
    fmr_basis: str
    is_decisive: bool

    @property
    def is_match(self) -> bool:
        return self.score >= self.threshold


class _Candidate(NamedTuple):
    """A template's `score`, the `margin` on its threshold, and the probe's scores against the index's cohort."""

    template_index: int
    score: float
    margin: float
    cohort_scores: np.ndarray


def search_gallery(
    probe: PalmFeatures,
    index: GalleryIndex,
    palms: Sequence[EnrolledPalm],
    calibration: ThresholdCalibration,
    claimed_indices: Sequence[int] | None = None,
    attempt_count: int = 1,
) -> SearchResult:
    """Compare `probe` with a gallery in each way until one matches. All the ways divide the false-match rate.

    Args:
        probe: The features of one palm.
        index: The gallery's templates.
        palms: The palm of each template.
        calibration: The model's impostor distribution.
        claimed_indices: The templates to compare with, or None to search them all.
        attempt_count: The number of searches among which the false-match rate is divided.
    """
    count_per_template = 1 if probe.image is None else PHOTO_COMPARISON_COUNT
    comparison_count = attempt_count * count_per_template * len(claimed_indices or palms)
    base_threshold, fmr_basis = calibration.get_threshold(comparison_count)
    base_thresholds, results = (base_threshold, calibration.get_threshold(MAX_HANDS * comparison_count)[0]), []
    for template_index, score, margin, cohort_scores in _generate_candidates(
        probe, index, claimed_indices, calibration
    ):
        impostor_scores = cohort_scores[[palms[row].name != palms[template_index].name for row in index.cohort_indices]]
        threshold, decisive_threshold = (
            calibration.apply_cohort_normalization(impostor_scores, base) + margin for base in base_thresholds
        )
        results.append(SearchResult(template_index, score, threshold, fmr_basis, score >= decisive_threshold))
        if results[-1].is_match:
            break
    return max(results, key=lambda result: (result.is_match, result.score))


def _generate_candidates(
    probe: PalmFeatures, index: GalleryIndex, claimed_indices: Sequence[int] | None, calibration: ThresholdCalibration
) -> Iterator[_Candidate]:
    """Yield the best template for each way of comparing `probe`, lazily and the cheapest first."""
    impostor_std = calibration.impostor_std or 0.0
    base_margin = probe.threshold_margin + (FUSION_MARGIN_STDS * impostor_std if probe.frame_count > 1 else 0.0)

    def build_candidate(feature_map: np.ndarray, template_index: int, score: float, cohort: np.ndarray) -> _Candidate:
        pattern_margin = probe.pattern.compute_margin(feature_map, index.templates[template_index], score)
        return _Candidate(template_index, score, base_margin + pattern_margin, cohort)

    shortlist = []
    for feature_map in _generate_orientations(probe):
        indices = claimed_indices or index.find_candidates(feature_map).tolist()
        scores, cohort_scores = np.split(
            index.compute_scores(feature_map, indices, include_cohort=True), [len(indices)]
        )
        best_index = indices[int(scores.argmax())]
        # Only the probe's blocks are shifted, so the mean of both orders gives a pair one score.
        reverse_score = compute_score_matrix(_get_template(index, best_index)[None], feature_map[None]).item()
        yield build_candidate(feature_map, best_index, (float(scores.max()) + reverse_score) / 2, cohort_scores)
        shortlist += [(float(score), feature_map, i, cohort_scores) for i, score in zip(indices, scores, strict=True)]
    if probe.image is not None:
        shortlist.sort(key=lambda entry: -entry[0])
        for score, feature_map, template_index, cohort_scores in shortlist[:REALIGNED_CANDIDATE_COUNT]:
            # The margin depends on the maps' positions in the camera, so it is computed before the realignment.
            candidate = build_candidate(feature_map, template_index, score, cohort_scores)
            yield candidate._replace(
                score=float(score_realigned(feature_map, _get_template(index, template_index), impostor_std))
            )


def _generate_orientations(probe: PalmFeatures) -> Iterator[np.ndarray]:
    yield probe.feature_map
    if probe.get_mirrored_map:
        yield probe.get_mirrored_map()


def _get_template(index: GalleryIndex, template_index: int) -> np.ndarray:
    return index.templates[template_index].astype(np.float32, copy=False)
