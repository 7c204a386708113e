"""Template construction, with the sample consistency check and the duplicate enrollment check."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from tfedge.errors import InputError, Reason, quote_name
from tfedge.palms.enrollment.directory_dataset import PalmId
from tfedge.palms.gallery.names import normalize_name
from tfedge.palms.gallery.store import EnrolledPalm
from tfedge.palms.matching.block_matcher import build_template, compute_score_matrix
from tfedge.palms.matching.index import GalleryIndex
from tfedge.palms.matching.realignment import REALIGNED_COMPARISON_COUNT, score_realigned
from tfedge.palms.matching.thresholds import ThresholdCalibration
from tfedge.palms.types import LabeledSample

# Further samples add little to a template, and each is compared with all the others.
MAX_SAMPLES_PER_TEMPLATE = 16
# Each sample of a mirrored template costs an inference, and it is only a probe.
_MAX_SAMPLES_PER_MIRRORED_TEMPLATE = 4


class NewPalm(NamedTuple):
    """A `palm` to enroll, and the `probes` for the duplicate check: its template and, for images, the mirrored one."""

    palm: EnrolledPalm
    probes: Sequence[np.ndarray]


def build_templates_by_subject(
    samples: Mapping[PalmId, Sequence[LabeledSample]],
    calibration: ThresholdCalibration,
    on_error: Callable[[InputError], None],
) -> tuple[list[NewPalm], set[str]]:
    """Build the templates of several palms.

    Args:
        samples: The samples of each palm.
        calibration: Gives the minimum score between samples of one palm.
        on_error: Called with the error for each subject whose samples are inconsistent.

    Returns:
        The templates, and the names of the subjects that were reported to `on_error`.
    """
    new_palms, rejected_names = [], set()
    directory_counts = Counter(palm_id.subject for palm_id in samples)
    for palm_id, group in samples.items():
        try:
            palms = build_subject_templates(palm_id, group, calibration)
        except InputError as error:
            on_error(error)
            rejected_names.add(normalize_name(palm_id.subject))
        else:
            if directory_counts[palm_id.subject] == 1:
                palms = [NewPalm(_infer_handedness(palm, group), probes) for palm, probes in palms]
            new_palms += palms
    for (subject, handedness), count in Counter((palm.name, palm.handedness) for palm, _ in new_palms).items():
        if count > 1:
            message = (
                f"{quote_name(subject)} has {handedness} palm samples inside and outside its directory; merge them"
            )
            on_error(InputError(message, Reason.INCONSISTENT_SAMPLES))
            rejected_names.add(subject)
    return new_palms, rejected_names


def build_subject_templates(
    palm_id: PalmId, samples: Sequence[LabeledSample], calibration: ThresholdCalibration
) -> list[NewPalm]:
    """Build the template of `samples`, which must be of one palm, since a blend of two would match both.

    Returns:
        One template, or two if `palm_id` has no handedness and the samples split into a left and a right palm.

    Raises:
        InputError: If the samples do not otherwise all match each other.
    """
    is_consistent = _find_consistent_samples(samples, calibration)
    if is_consistent.all():
        return [_build_new_palm(palm_id, samples)]
    inliers, outliers = _select_samples(samples, is_consistent), _select_samples(samples, ~is_consistent)
    handedness_sets = [{sample.features.handedness for sample in group} - {""} for group in (inliers, outliers)]
    if not palm_id.handedness and sorted(map(tuple, handedness_sets)) == [("left",), ("right",)]:
        (first,), (second,) = handedness_sets
        palms = build_subject_templates(palm_id._replace(handedness=first), inliers, calibration)
        return palms + build_subject_templates(palm_id._replace(handedness=second), outliers, calibration)
    outlier_labels = ", ".join(sample.label for sample in outliers[:5])
    raise InputError(
        f"the samples of {quote_name(str(palm_id))} are not of one palm: {outlier_labels} did not match "
        f"{inliers[0].label}. Capture them again, or put two palms in directories named left and right",
        Reason.INCONSISTENT_SAMPLES,
    )


def _infer_handedness(palm: EnrolledPalm, samples: Sequence[LabeledSample]) -> EnrolledPalm:
    """Return `palm` with the handedness of `samples`, if it has none and they all agree."""
    handedness_values = {sample.features.handedness for sample in samples} - {""}
    is_inferable = not palm.handedness and len(handedness_values) == 1
    return palm._replace(handedness=handedness_values.pop()) if is_inferable else palm


def find_duplicate_enrollments(
    new_palms: Sequence[NewPalm], enrolled_palms: Sequence[EnrolledPalm], threshold: float
) -> Iterator[str | None]:
    """Yield, for each of `new_palms`, the name of another subject whose palm matches it at `threshold`, or None.

    Each of its probes is compared with `enrolled_palms`, and with the earlier `new_palms` that were not duplicates.
    """
    all_palms = [*enrolled_palms, *(palm for palm, _ in new_palms)]
    gallery_index = GalleryIndex([palm.template for palm in all_palms])
    is_accepted = np.arange(len(all_palms)) < len(enrolled_palms)
    for palm_index, (palm, probes) in enumerate(new_palms, len(enrolled_palms)):
        scored_names = [(-np.inf, "")]
        for probe in probes:
            indices = [
                index
                for index in gallery_index.find_candidates(probe, excluded_index=palm_index)
                if is_accepted[index] and all_palms[index].name != palm.name
            ]
            if indices:
                names = [all_palms[index].name for index in indices]
                scored_names += zip(gallery_index.compute_scores(probe, indices), names, strict=True)
        score, name = max(scored_names)
        is_accepted[palm_index] = score < threshold
        yield None if is_accepted[palm_index] else name


def has_palm(enrolled_palms: Sequence[EnrolledPalm], new_palm: NewPalm, threshold: float) -> bool:
    """Return whether the subject of `new_palm` has an enrolled palm of the same known handedness, or a matching one."""
    palm, probes = new_palm
    return any(
        (palm.handedness and stored.handedness == palm.handedness)
        or compute_score_matrix(np.array(probes), stored.template[None]).max() >= threshold
        for stored in enrolled_palms
        if stored.name == palm.name
    )


def _build_new_palm(palm_id: PalmId, samples: Sequence[LabeledSample]) -> NewPalm:
    template = build_template(_subsample_feature_maps(np.array([sample.features.feature_map for sample in samples])))
    palm = EnrolledPalm(normalize_name(palm_id.subject), template, len(samples), palm_id.handedness)
    first_features = [sample.features for sample in samples[:_MAX_SAMPLES_PER_MIRRORED_TEMPLATE]]
    mirrored_maps = [features.get_mirrored_map() for features in first_features if features.get_mirrored_map]
    return NewPalm(palm, [template, build_template(np.array(mirrored_maps))] if mirrored_maps else [template])


def _subsample_feature_maps(feature_maps: np.ndarray) -> np.ndarray:
    stride = -(-len(feature_maps) // MAX_SAMPLES_PER_TEMPLATE)
    return feature_maps if feature_maps.shape[1] == 1 else feature_maps[::stride]


def _select_samples(samples: Sequence[LabeledSample], mask: np.ndarray) -> list[LabeledSample]:
    return [sample for sample, is_selected in zip(samples, mask, strict=True) if is_selected]


def _find_consistent_samples(samples: Sequence[LabeledSample], calibration: ThresholdCalibration) -> np.ndarray:
    """Return the mask of a cluster that grows from the medoid, by adding each sample that matches its template."""
    feature_maps, medoid_index = np.array([sample.features.feature_map for sample in samples]), 0
    threshold, can_realign = calibration.get_threshold()[0], samples[0].features.image is not None
    if len(feature_maps) > 2:
        scores = compute_score_matrix(feature_maps, _subsample_feature_maps(feature_maps))
        medoid_index = int(scores.sum(axis=1).argmax())
    is_member = np.arange(len(feature_maps)) == medoid_index
    while not is_member.all():
        template = build_template(_subsample_feature_maps(feature_maps[is_member]))
        is_match = compute_score_matrix(feature_maps[~is_member], template[None])[:, 0] >= threshold
        if can_realign and not is_match.any():
            realigned_scores = [
                score_realigned(other, template, calibration.impostor_std or 0) for other in feature_maps[~is_member]
            ]
            is_match = np.array(realigned_scores) >= calibration.get_threshold(1 + REALIGNED_COMPARISON_COUNT)[0]
        if not is_match.any():
            break
        is_member[~is_member] = is_match
    return is_member
