"""Fusion of a presentation's frames into one probe, which averages out the sensor's temporal noise."""

from collections.abc import Sequence
from functools import cache

import numpy as np

from tfedge.palms.acquisition.checks import build_pattern_error
from tfedge.palms.fixed_patterns import PatternEstimate, estimate_pattern
from tfedge.palms.matching.block_matcher import average_aligned_blocks, compute_score_matrix, fuse_feature_maps
from tfedge.palms.types import PalmFeatures


def find_matching_pairs(frames: Sequence[PalmFeatures], threshold: float) -> np.ndarray:
    """Return the symmetric mask (N, N) of the pairs of `frames` that may be fused. Its diagonal is true.

    A pair must reach `threshold` plus the margins against fixed patterns, which could make two subjects' frames match.
    Only images of a feature-map model are fused.
    """
    is_match = np.eye(len(frames), dtype=bool)
    if len(frames) > 1 and all(frame.image is not None for frame in frames):
        feature_maps = np.array([frame.feature_map for frame in frames])
        scores = compute_score_matrix(feature_maps, feature_maps)
        for row, column in np.argwhere(~is_match & (scores >= threshold)):
            score = scores[row, column]
            margin = frames[row].pattern.compute_margin(feature_maps[row], feature_maps[column], score)
            is_match[row, column] = score >= threshold + margin
    return is_match & is_match.T


def select_fusion_group(is_match: np.ndarray, anchor_index: int) -> list[int]:
    """Return `anchor_index`, then the indices of further frames, newest first, such that every two of them match.

    A frame that matched only its neighbor could chain one subject's palm to another's.
    """
    group = [anchor_index]
    for index in reversed(range(len(is_match))):
        if index != anchor_index and is_match[index, group].all():
            group.append(index)
    return group


def fuse_frames(frames: Sequence[PalmFeatures]) -> PalmFeatures:
    """Return the mean of `frames`, each aligned block by block to the first, whose other attributes it keeps.

    A fixed pattern adds up over the frames while temporal noise does not, so the margins are estimated again, on the
    mean of the images under the same alignment.

    Raises:
        AcquisitionError: If a fixed pattern dominates that mean.
    """
    anchor = frames[0]
    if len(frames) == 1:
        return anchor
    feature_map, shifts = fuse_feature_maps(np.array([frame.feature_map for frame in frames]))

    @cache
    def fuse_mirrored_maps() -> np.ndarray:
        mirrored_maps = np.array([frame.get_mirrored_map() for frame in frames if frame.get_mirrored_map])
        return fuse_feature_maps(mirrored_maps)[0]

    return anchor._replace(
        feature_map=feature_map,
        get_mirrored_map=fuse_mirrored_maps,
        depth_checked=all(frame.depth_checked for frame in frames),
        pattern=_estimate_fused_pattern(frames, shifts),
        frame_count=len(frames),
    )


def _estimate_fused_pattern(frames: Sequence[PalmFeatures], shifts: np.ndarray) -> PatternEstimate:
    """Estimate the pattern in the mean of the images of `frames`, aligned by the `shifts` of their feature maps."""
    # A pattern in a crop is detected by its position, which the alignment may move.
    if frames[0].roi is None:
        return max((frame.pattern for frame in frames), key=lambda pattern: pattern.margin + pattern.alignment_margin)
    images = np.array([frame.image for frame in frames], np.float32)[..., None]
    mean_image = average_aligned_blocks(images[0], images[1:], shifts, len(frames[0].feature_map))
    pattern = estimate_pattern(mean_image[..., 0], is_fused=True)
    if pattern.dominant:
        raise build_pattern_error(pattern.dominant)
    return pattern.keep_structured_margin(max((frame.pattern for frame in frames), key=lambda p: p.structured_margin))
