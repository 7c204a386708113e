from dataclasses import replace

import numpy as np
import pytest

from helpers import to_unit_embeddings
from tfedge import InputError, PalmModel
from tfedge.palms.gallery.gallery import Gallery
from tfedge.palms.gallery.store import GalleryModel
from tfedge.palms.matching.block_matcher import build_template, compute_score_matrix
from tfedge.palms.matching.calibration import calibrate_threshold, merge_calibrations
from tfpalm.evaluation.metrics import Scores


def make_embeddings(subject_count, seed, sample_count=4):
    rng = np.random.default_rng(seed)
    return to_unit_embeddings(
        rng.normal(size=(subject_count, 1, 64)) + 0.6 * rng.normal(size=(subject_count, sample_count, 64))
    )


def test_threshold_meets_fmr_on_held_out_subjects():
    threshold, basis = calibrate_threshold([(list(make_embeddings(80, 0)), [])]).get_threshold()
    held_out = make_embeddings(600, 1)
    scores = compute_score_matrix(held_out[:300, 0], np.array([build_template(samples) for samples in held_out[300:]]))
    assert basis == "measured" and 1e-4 < np.mean(scores >= threshold) < 1.3e-3


def test_threshold_rises_with_gallery_size_and_meets_fpir():
    calibration = calibrate_threshold([(list(make_embeddings(80, 0)), [])], fmr=0.01)
    thresholds = [calibration.get_threshold(size)[0] for size in (1, 10, 1000, 100_000)]
    assert thresholds == sorted(set(thresholds)) and thresholds[-1] < 1
    max_scores = compute_score_matrix(make_embeddings(3000, 2)[:, 0], make_embeddings(1000, 3)[:, 0]).max(axis=1)
    assert np.mean(max_scores >= calibration.get_threshold(1000)[0]) <= 0.01


@pytest.mark.parametrize(("subject_count", "basis"), [(33, "extrapolated"), (77, "extrapolated"), (78, "measured")])
def test_fmr_basis_is_measured_from_3000_subject_pairs(subject_count, basis):
    # 77 subjects make 2,926 pairs, and 78 make 3,003.
    assert calibrate_threshold([(list(make_embeddings(subject_count, 0)), [])], fmr=0.001).get_threshold()[1] == basis


def test_small_calibration_is_extrapolated_and_exceeds_max_impostor_score():
    subjects = make_embeddings(12, 0)
    subjects[1] = to_unit_embeddings(subjects[0, :, 0, 0] + 0.08 * np.random.default_rng(0).normal(size=(4, 64)))
    calibration = calibrate_threshold([(list(subjects), [])])
    threshold, basis = calibration.get_threshold()
    assert (basis, calibration.subject_count) == ("extrapolated", 12)
    assert threshold > compute_score_matrix(subjects[0], build_template(subjects[1])[None]).max() > 0.7
    with pytest.raises(InputError, match="at least 6 held-out subjects"):
        calibrate_threshold([(list(subjects[:3]), [])])


def test_metrics_match_manually_computed_values():
    def embed_angles(*degrees):
        return to_unit_embeddings(np.column_stack([np.cos(np.radians(degrees)), np.sin(np.radians(degrees))]))

    # Genuine angles 10, 50, 20, 5; impostor angles 80, 40, 70, 85.
    scores = Scores.from_features(embed_angles(0, 90), [0, 1], embed_angles(10, 50, 70, 85), [0, 0, 1, 1])
    expected = {"rank1": 0.75, "eer": 0.25, "fmr": 0.25, "fnmr": 0, "genuine_pairs": 4, "impostor_pairs": 4}
    assert scores.compute_summary(np.cos(np.radians(60))) == expected
    single_set_summary = Scores.from_features(embed_angles(0, 90, 10, 30), [0, 1, 0, 1]).compute_summary()
    assert (single_set_summary["rank1"], single_set_summary["genuine_pairs"], single_set_summary["impostor_pairs"]) == (
        0.75,
        2,
        4,
    )


def test_failure_to_acquire_counts_as_rejection_and_not_as_impostor():
    gallery, probes = to_unit_embeddings(np.eye(2)), to_unit_embeddings(np.eye(2)[[0, 0, 1, 1]])
    probes[3] = 0
    summary = Scores.from_features(gallery, [0, 1], probes, [0, 0, 1, 1]).compute_summary(0.5)
    assert (summary["rank1"], summary["fnmr"], summary["impostor_pairs"]) == (0.75, 0.25, 3)


def test_cohort_normalization_follows_cohort_mean():
    calibration = replace(
        calibrate_threshold([(list(make_embeddings(12, 0)), [])]), impostor_mean=0.1, impostor_std=0.01
    )
    cohort = np.tile([-0.01, 0.01], 4)
    # The threshold 0.15 is five standard deviations above the mean, and keeps that distance above a higher cohort mean.
    assert calibration.apply_cohort_normalization(cohort + 0.3, 0.15) == pytest.approx(0.35)
    assert (
        calibration.apply_cohort_normalization(cohort + 0.05, 0.15)
        == calibration.apply_cohort_normalization(cohort[:4] + 0.3, 0.15)
        == 0.15
    )


def make_calibration(subject_count, scale=1.0):
    """Return a calibration whose impostor scores are `scale` times those of `make_embeddings`."""
    calibration = calibrate_threshold([(list(make_embeddings(subject_count, subject_count)), [])])
    scaled = {
        name: scale * getattr(calibration, name) for name in ("max_impostor_score", "impostor_mean", "impostor_std")
    }
    return replace(calibration, curve=[scale * value for value in calibration.curve], **scaled)


def get_thresholds(calibration):
    """Return the thresholds over a grid of rates, gallery sizes and cohort scores."""
    cohorts = [np.zeros(0), *(mean + np.tile([-std, std], 4) for mean in (0, 0.4) for std in (0.01, 0.3))]
    rates, gallery_sizes = np.geomspace(1e-9, 0.1, 41), (1, 3, 20, 100_000)
    thresholds = [calibration.with_fmr(rate).get_threshold(size)[0] for rate in rates for size in gallery_sizes]
    return np.array(
        [[calibration.apply_cohort_normalization(cohort, value) for value in thresholds] for cohort in cohorts]
    )


@pytest.mark.parametrize("scale", [0.3, 0.9, 1.2])
def test_repeated_calibrations_on_fewer_subjects_lower_no_threshold(scale):
    stored = make_calibration(80)
    for subject_count in (6, 7, 40):
        merged = merge_calibrations(stored, make_calibration(subject_count, scale))
        assert (get_thresholds(merged) >= get_thresholds(stored) - 1e-9).all()
        stored = merged


def test_calibration_on_fewer_subjects_raises_the_threshold():
    stored, measured = make_calibration(80, 0.3), make_calibration(6)
    assert merge_calibrations(stored, measured).get_threshold()[0] == pytest.approx(measured.get_threshold()[0])


def test_calibration_on_as_many_subjects_replaces_the_threshold():
    measured = make_calibration(12, 0.5)
    assert merge_calibrations(make_calibration(12), measured) == measured


@pytest.mark.slow
def test_six_subjects_keep_the_bundled_threshold_and_report_it(palm_photo_directory, tmp_path):
    subject_names = sorted(path.name for path in palm_photo_directory.iterdir() if path.is_dir())[:6]
    model, gallery = PalmModel(), tmp_path / "g.db"
    bundled = model.metadata.get_calibration("photo")
    report = model.calibrate(palm_photo_directory, only=subject_names, gallery=gallery)
    assert (report["people"], report["previous_people"], report["previous_threshold"]) == (
        6,
        129,
        bundled.get_threshold()[0],
    )
    assert report["threshold"] == max(report["measured_threshold"], bundled.get_threshold()[0])
    assert report["outcome"] == ("raised" if report["threshold"] > bundled.get_threshold()[0] else "kept")
    assert (get_thresholds(model.metadata.get_calibration("photo")) >= get_thresholds(bundled) - 1e-9).all()

    # The gallery's own calibration is a floor too, when the model is opened from another file.
    stricter = model.metadata.with_calibration(
        "photo", replace(bundled, curve=[0.6] * len(bundled.curve), subject_count=300)
    )
    content = model.file.with_metadata(stricter.to_json()).content
    Gallery(gallery, stricter.model_id).embed_model(GalleryModel(stricter.model_id, content, "photo"))
    report = PalmModel().calibrate(palm_photo_directory, only=subject_names, gallery=gallery)
    assert (report["threshold"], report["outcome"], report["previous_people"]) == (0.6, "kept", 300)
