"""Comparing probes with a gallery, and applying the calibrated threshold."""

from collections.abc import Callable, Iterator

from tfedge.errors import AcquisitionError, InputError, Reason, add_error_context, quote_name
from tfedge.palms.encoder import HandSample
from tfedge.palms.gallery.gallery import Gallery, GallerySnapshot
from tfedge.palms.gallery.names import normalize_name
from tfedge.palms.matching.block_matcher import compute_score_matrix
from tfedge.palms.matching.decision import ComparisonResult, Match
from tfedge.palms.matching.thresholds import ThresholdCalibration
from tfedge.palms.modalities import MODALITIES
from tfedge.palms.model import PalmModel
from tfedge.palms.prompts import get_prompt
from tfedge.palms.search import search_gallery
from tfedge.palms.types import InconclusiveAttemptError, PalmFeatures


class GalleryComparator:
    """Makes match decisions against one gallery. It logs nothing, and is thread-safe.

    Args:
        model: Provides the threshold calibrations.
        gallery: The enrolled templates.
        allow_simulated: Accept a calibration that was measured on simulated subjects.
    """

    def __init__(self, model: PalmModel, gallery: Gallery, allow_simulated: bool) -> None:
        self._model, self._gallery, self._allow_simulated = model, gallery, allow_simulated

    def compare_probe(self, probe: PalmFeatures, claim: str | None = None, attempt_count: int = 1) -> ComparisonResult:
        """Compare `probe` with the templates of the claimed subject, or with all.

        Args:
            probe: The features of one palm.
            claim: The name to verify, or None to search the whole gallery.
            attempt_count: The number of attempts among which the false-match rate is divided.

        Raises:
            InputError: If the gallery is unavailable or of another modality, `claim` is not enrolled, or the model
                has no usable calibration.
        """
        snapshot = self.read_snapshot()
        claimed_indices = None if claim is None else self.find_subject_indices(claim, snapshot)
        with add_error_context(self._gallery.path):
            snapshot.check_modality(probe.modality)
        calibration, palms = self.require_calibration(probe.modality), snapshot.palms
        threshold, fmr_basis = calibration.get_threshold()
        reason: str | None = get_prompt(Reason.NO_MATCH)
        code: Reason | None = Reason.NO_MATCH
        score, subject_name, is_decisive = 0.0, None, False
        if palms:
            best = search_gallery(probe, snapshot.index, palms, calibration, claimed_indices, attempt_count)
            score, threshold, fmr_basis = best.score, best.threshold, best.fmr_basis
            if best.is_match:
                subject_name = palms[best.template_index].name
                code, reason = self._gallery.check_access(palms[best.template_index]) or (None, None)
                is_decisive = best.is_decisive and code is None
        decision = Match(
            name=None if reason else subject_name,
            match=reason is None,
            score=score,
            threshold=threshold,
            depth_checked=probe.depth_checked,
            fmr_basis=fmr_basis,
            calibration_people=calibration.subject_count,
            reason=reason,
            code=code,
        )
        return ComparisonResult(decision, subject_name, is_decisive)

    def is_same_palm(self, first: PalmFeatures, second: PalmFeatures) -> bool:
        """Return whether the score between `first` and `second` reaches the threshold for one comparison."""
        score = compute_score_matrix(first.feature_map[None], second.feature_map[None]).item()
        return bool(score >= self.get_pair_threshold(first.modality))

    def get_pair_threshold(self, modality: str) -> float:
        """Return the threshold for one comparison of samples of `modality`. It raises as `require_calibration` does."""
        return self.require_calibration(modality).get_threshold()[0]

    def require_calibration(self, modality: str) -> ThresholdCalibration:
        """Return the calibration for `modality`, or raise `InputError` with code `not_calibrated`."""
        calibration, model_path = self._model.metadata.get_calibration(modality), self._model.file.path
        description = MODALITIES[modality]
        if calibration is None:
            raise InputError(
                f"{model_path}: has no threshold for {description}; measure one on new people with `tfpalm calibrate`",
                Reason.NOT_CALIBRATED,
            )
        if calibration.simulated and not self._allow_simulated:
            raise InputError(
                f"{model_path}: its threshold for {description} was measured on simulated people and is not valid for "
                "real ones; run `tfpalm calibrate` on real people, or pass `simulated=True` if these are simulated too",
                Reason.NOT_CALIBRATED,
            )
        return calibration

    def read_snapshot(self, must_exist: bool = False) -> GallerySnapshot:
        """Return the gallery's contents. One that was never created is empty unless `must_exist`.

        Raises:
            InputError: With code `gallery_unavailable`, if the gallery is unreadable or has been deleted.
        """
        try:
            return self._gallery.contents(missing_ok=not must_exist)
        except (InputError, OSError) as error:
            raise InputError(str(error), Reason.GALLERY_UNAVAILABLE) from error

    def find_subject_indices(self, name: str, snapshot: GallerySnapshot) -> list[int]:
        """Return the indices of the palms of `name` in `snapshot`, or raise `InputError` with code `not_enrolled`."""
        normalized_name = normalize_name(name)
        indices = [index for index, palm in enumerate(snapshot.palms) if palm.name == normalized_name]
        if not indices:
            raise InputError(f"{self._gallery.path}: {quote_name(name)} is not enrolled", Reason.NOT_ENROLLED)
        return indices


def select_best_hand(
    samples: Iterator[HandSample], compare: Callable[[PalmFeatures, int], ComparisonResult]
) -> ComparisonResult:
    """Return the best decision among the hands of one input. The false-match rate is divided among them.

    Args:
        samples: From `PalmEncoder.encode_hands`. If the first is a decisive match, the others are not consumed.
        compare: Returns the decision for a probe, given the number of attempts.

    Raises:
        AcquisitionError: If no hand is usable, or if none matches and one is a presentation attack. A hand with a
            `deferred_error` is usable only if its subject is recognized.
    """
    first = next(samples).result
    comparisons = [compare(first, 1)] if isinstance(first, PalmFeatures) else []
    if comparisons and comparisons[0].is_decisive:
        return comparisons[0]
    results = [first, *(sample.result for sample in samples)]
    probes = [result for result in results if isinstance(result, PalmFeatures)]
    if len(probes) > len(comparisons):
        comparisons = [compare(probe, len(probes)) for probe in probes]
    errors = [result for result in results if isinstance(result, AcquisitionError)]
    attacks = [error for error in errors if error.code is Reason.PRESENTATION_ATTACK]
    if not comparisons or (attacks and not any(comparison.decision for comparison in comparisons)):
        raise (attacks or errors)[0]
    conclusive = [
        comparison
        for probe, comparison in zip(probes, comparisons, strict=True)
        if comparison.subject_name is not None or not probe.deferred_error
    ]
    if not conclusive:
        raise InconclusiveAttemptError.from_deferred_error(
            next(filter(None, (probe.deferred_error for probe in probes)))
        )
    return max(conclusive, key=_get_rank_key)


def _get_rank_key(comparison: ComparisonResult) -> tuple[bool, bool, float]:
    """Return a sort key that ranks a match first, then a recognized subject who was denied, then by score."""
    return comparison.decision.match, comparison.subject_name is not None, comparison.decision.score
