"""A pattern that is fixed to the camera is in every subject's image, and must admit no impostor."""

import contextlib

import numpy as np
import pytest
from PIL import Image
from scipy.ndimage import gaussian_filter, map_coordinates

from helpers import FORMAT1_PALM_MODEL, ROOT, get_photo_path, get_scan_path
from tfedge import AcquisitionError, PalmModel, PalmRecognizer
from tfedge.palms.acquisition.cropping import crop_rotated_roi
from tfedge.palms.fixed_patterns import measure_camera_alignment
from tfedge.palms.matching.block_matcher import compute_score_matrix, normalize_features

SUBJECT_COUNT, CROP_SIZE = 6, 128
ROWS, COLUMNS = np.indices((CROP_SIZE, CROP_SIZE))


def make_noise(sigma, shape=ROWS.shape):
    noise = gaussian_filter(np.random.default_rng(0).standard_normal(shape), sigma)
    return noise / noise.std()


def make_dots(spacing, sigma, shape=ROWS.shape):
    impulses = np.random.default_rng(0).random(shape) < spacing**-2.0
    return gaussian_filter(1.0 * impulses, sigma) * 2 * np.pi * sigma**2


def add_pattern(pixels, pattern):
    return (0.7 * np.asarray(pixels) * (1 + pattern)).clip(0, 255).astype(np.uint8)


PATTERNS = {
    "bright_dots": 0.25 * make_dots(12, 2),
    "dark_dots": -0.2 * make_dots(10, 1.5),
    "fixed_pattern_noise": 0.05 * make_noise(1.8),
    "smudges": -0.14 * (make_noise(2.5) > 0.5),
    "stripes": 0.1 * np.sin(0.25 * ROWS + 0.08 * COLUMNS),
    "curved_moire": 0.1 * np.sin(0.27 * np.hypot(ROWS + 20, COLUMNS + 30)),
}


@pytest.fixture(scope="module")
def crops(palm_photo_directory):
    """Two crops of each subject's palm."""
    model = PalmModel()

    def crop_palm(path):
        return crop_rotated_roi(Image.open(path).convert("L"), model.encode(path).roi, CROP_SIZE)

    return [
        [crop_palm(get_photo_path(palm_photo_directory, subject, index)) for index in range(2)]
        for subject in range(SUBJECT_COUNT)
    ]


def count_accepted(recognizer, samples):
    """Return the numbers of mated and non-mated probes that galleries of one accept. A failure to acquire rejects."""
    accepted = np.zeros((len(samples), len(samples)), bool)
    for subject, (reference, _) in enumerate(samples):
        with contextlib.suppress(AcquisitionError):
            recognizer.enroll("enrollee", [reference], replace=True)
            for probe_subject, (_, probe) in enumerate(samples):
                with contextlib.suppress(AcquisitionError):
                    accepted[subject, probe_subject] = recognizer.identify(probe).match
    return accepted.trace(), accepted.sum() - accepted.trace()


@pytest.mark.parametrize("name", PATTERNS)
@pytest.mark.slow
def test_shared_pattern_admits_no_impostor(name, crops, tmp_path):
    samples = [[add_pattern(pixels, PATTERNS[name]) for pixels in pair] for pair in crops]
    assert count_accepted(PalmRecognizer("shipped", tmp_path / "g.db", cropped=True), samples)[1] == 0


@pytest.mark.slow
def test_faint_pattern_rejects_no_enrollee(crops, tmp_path):
    samples = [[add_pattern(pixels, 0.005 * make_noise(1.8)) for pixels in pair] for pair in crops]
    assert count_accepted(PalmRecognizer("shipped", tmp_path / "g.db", cropped=True), samples) == (SUBJECT_COUNT, 0)


def test_copy_of_the_enrolled_crop_matches_at_zero_shift(crops, tmp_path):
    recognizer = PalmRecognizer("shipped", tmp_path / "g.db", cropped=True)
    recognizer.enroll("ada", [crops[0][0].astype(np.uint8)])
    decision = recognizer.identify((0.9 * crops[0][0]).astype(np.uint8))
    assert decision.match and decision.threshold == pytest.approx(0.19, abs=0.02)


def measure_mean_alignment(shared_fraction, displacement, cell_count=30):
    """Return the mean evidence for pairs of maps whose shared component differs by a wave of `displacement` cells."""
    shape = (3, 20, cell_count, cell_count, 8)
    shared, *unshared = gaussian_filter(np.random.default_rng(0).normal(size=shape), (0, 0, 0.7, 0.7, 0))
    coordinates = np.indices(shape[1:], float)
    # The wave has a mean of zero in each quadrant, so that no rigid shift of a quadrant explains it.
    coordinates[1] += displacement * np.cos(2 * np.pi * (coordinates[2] + 0.5) / cell_count)
    probes, templates = (
        normalize_features((shared_fraction**0.5 * component + (1 - shared_fraction) ** 0.5 * noise).astype(np.float32))
        for component, noise in zip(
            (shared, map_coordinates(shared, coordinates, mode="nearest")), unshared, strict=True
        )
    )
    scores = compute_score_matrix(probes, templates).diagonal()
    return np.mean(list(map(measure_camera_alignment, probes, templates, scores)))


@pytest.mark.parametrize("cell_count", [16, 30])
@pytest.mark.parametrize("shared_fraction", [0.3, 0.6])
@pytest.mark.slow
def test_undisplaced_shared_component_gives_full_alignment_evidence(shared_fraction, cell_count):
    assert measure_mean_alignment(shared_fraction, 0, cell_count) > 0.9


def test_sub_cell_deformation_gives_no_alignment_evidence():
    assert measure_mean_alignment(0.6, 0.5) < 0.05


@pytest.mark.parametrize(("spacing", "sigma", "strength"), [(14, 1.5, 0.35), (14, 1.5, 1.0), (9, 1.2, 0.5)])
def test_projector_dots_on_a_whole_hand_fail_with_fixed_pattern_code(spacing, sigma, strength):
    pixels = np.asarray(Image.open(ROOT / "tests" / "format2" / "ada.jpg").convert("L"))
    with pytest.raises(AcquisitionError, match="dots") as error:
        PalmModel().encode(add_pattern(pixels, strength * make_dots(spacing, sigma, pixels.shape)))
    assert error.value.code == "fixed_pattern"


def test_ripples_on_a_scan_raise_the_threshold_or_fail_to_acquire(scan_directory):
    model = PalmModel()
    points = model.reader.read(get_scan_path(scan_directory, 0, 0)).values
    ripples = np.outer(np.sin(points[:, 1]), np.float32([0, 0, 1]))
    assert model.encode(points).pattern.margin == 0 < model.encode(points + 0.25 * ripples).pattern.margin
    with pytest.raises(AcquisitionError, match="ripples"):
        model.encode(points + ripples)


def test_embedding_model_of_simulated_scans_rejects_sparse_and_noisy_scans(scan_directory):
    model, rng = PalmModel(FORMAT1_PALM_MODEL), np.random.default_rng(0)
    points = model.reader.read(get_scan_path(scan_directory, 0, 0)).values
    noisy = points + rng.normal(0, (0, 0, 1.5), points.shape).astype(np.float32)
    for degraded, expected_code in ((rng.permutation(points)[: len(points) // 5], "too_far"), (noisy, "noisy")):
        with pytest.raises(AcquisitionError) as error:
            model.encode(degraded)
        assert error.value.code == expected_code
