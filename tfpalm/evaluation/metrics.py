"""Biometric error rates from sample-to-sample comparison scores."""

from dataclasses import dataclass
from typing import Any, TypedDict

import numpy as np

from tfedge.errors import InputError
from tfedge.palms.matching.block_matcher import compute_score_matrix

MAX_EMBEDDING_PAIRS, MAX_FEATURE_MAP_PAIRS = 400_000_000, 100_000_000


class ErrorRates(TypedDict):
    """Error rates. `fmr` and `fnmr` are measured at the threshold, and are None if there is none."""

    rank1: float
    eer: float
    fmr: float | None
    fnmr: float | None
    genuine_pairs: int
    impostor_pairs: int


class Evaluation(ErrorRates):
    threshold: float | None
    fmr_basis: str | None
    palms: int
    palms_trained_on: int
    failed: int
    simulated: bool


@dataclass(frozen=True)
class Scores:
    """Sorted `genuine` and `impostor` scores. `ranks` counts, per probe, the non-mated palms that tie or outscore its
    mate.
    """

    genuine: np.ndarray
    impostor: np.ndarray
    ranks: np.ndarray

    @classmethod
    def from_features(
        cls, gallery: np.ndarray, gallery_labels: Any, probes: np.ndarray | None = None, probe_labels: Any = None
    ) -> "Scores":
        """Score every probe against every gallery sample or, if `probes` is None, all pairs within `gallery`.

        An all-zero feature map denotes a failure to acquire: its genuine pairs all fail, and it has no impostor pairs.
        """
        is_all_pairs = probes is None
        probes, probe_labels = (gallery, gallery_labels) if probes is None else (probes, probe_labels)
        max_pairs = MAX_EMBEDDING_PAIRS if gallery.shape[1] == 1 else MAX_FEATURE_MAP_PAIRS
        if len(probes) * len(gallery) > max_pairs:
            raise InputError(f"more than the limit of {max_pairs:,} pairs; choose fewer palms with `only=`")
        order = np.argsort(gallery_labels, kind="stable")
        gallery, gallery_labels = gallery[order], np.asarray(gallery_labels)[order]
        if is_all_pairs:
            probes, probe_labels = gallery, gallery_labels
        scores, is_mated = compute_score_matrix(probes, gallery), np.asarray(probe_labels)[:, None] == gallery_labels
        acquired = np.outer(probes.any(axis=(1, 2, 3)), gallery.any(axis=(1, 2, 3)))
        scores[~acquired] = -1
        pair_mask = np.triu(np.ones_like(is_mated), 1) if is_all_pairs else np.ones_like(is_mated)
        genuine, impostor = np.sort(scores[is_mated & pair_mask]), np.sort(scores[~is_mated & pair_mask & acquired])
        if not (len(genuine) and len(impostor)):
            raise InputError("scoring requires at least two palms, one of them with at least two samples")
        if is_all_pairs:
            np.fill_diagonal(scores, -np.inf)
        subject_offsets = np.unique(gallery_labels, return_index=True)[1]
        subject_scores, is_mated_subject = (
            np.maximum.reduceat(scores, subject_offsets, axis=1),
            is_mated[:, subject_offsets],
        )
        mated_scores = np.where(is_mated_subject, subject_scores, -np.inf).max(axis=1, keepdims=True)
        return cls(
            genuine,
            impostor,
            ((subject_scores >= mated_scores) & ~is_mated_subject).sum(axis=1)[np.isfinite(mated_scores[:, 0])],
        )

    def compute_rates(self, thresholds: Any) -> tuple[Any, Any]:
        """Return the FMR and the FNMR at `thresholds`. A score equal to the threshold is a match."""
        fmr = 1 - self.impostor.searchsorted(np.float32(thresholds)) / len(self.impostor)
        return fmr, self.genuine.searchsorted(np.float32(thresholds)) / len(self.genuine)

    def compute_summary(self, threshold: float | None = None) -> ErrorRates:
        """Return rank-1, the EER, the pair counts, and the error rates at `threshold`."""
        fmr, fnmr = self.compute_rates(
            np.concatenate([self.genuine, self.impostor[:: len(self.impostor) // 10**5 + 1]])
        )
        eer_index = np.abs(fmr - fnmr).argmin()
        threshold_rates = [None, None] if threshold is None else [float(rate) for rate in self.compute_rates(threshold)]
        return {
            "rank1": float(np.mean(self.ranks == 0)),
            "eer": float(fmr[eer_index] + fnmr[eer_index]) / 2,
            "fmr": threshold_rates[0],
            "fnmr": threshold_rates[1],
            "genuine_pairs": len(self.genuine),
            "impostor_pairs": len(self.impostor),
        }
