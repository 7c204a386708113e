import numpy as np
import pytest
from scipy.ndimage import affine_transform, gaussian_filter

from tfedge.palms.enrollment.templates import NewPalm, find_duplicate_enrollments
from tfedge.palms.gallery.store import EnrolledPalm
from tfedge.palms.matching.block_matcher import build_template, compute_score_matrix, normalize_features
from tfedge.palms.matching.index import GalleryIndex
from tfedge.palms.matching.realignment import score_realigned


def make_feature_maps(map_count, seed=0, cell_count=30):
    return gaussian_filter(
        np.random.default_rng(seed).normal(size=(map_count, cell_count, cell_count, 8)), (0, 0.7, 0.7, 0)
    ).astype("float32")


def compute_score(probe, template):
    return compute_score_matrix(normalize_features(probe[None]), normalize_features(template[None]))[0, 0]


def warp_feature_map(feature_map, rotation_deg=0.0, scale=1.0, shift=(0, 0)):
    cos, sin = scale * np.cos(np.radians(rotation_deg)), scale * np.sin(np.radians(rotation_deg))
    matrix = np.array([[cos, -sin, 0], [sin, cos, 0], [0, 0, 1]])
    center = np.array([14.5, 14.5, 0])
    return affine_transform(feature_map, matrix, center - matrix @ center + (*shift, 0), order=1)


@pytest.mark.parametrize("cell_count", [1, 12, 30, 56])
def test_self_score_equals_fraction_of_cells_inside_blocks(cell_count):
    feature_map = np.random.default_rng(0).choice([-1, 1], (cell_count, cell_count, 8)).astype("float32")
    assert compute_score(feature_map, feature_map) == pytest.approx((28 / 30) ** 2 if cell_count == 30 else 1, abs=1e-5)


@pytest.mark.parametrize(
    "transform",
    [{"shift": (3, -4)}, {"rotation_deg": 9}, {"scale": 1.14}, {"rotation_deg": -6, "scale": 0.92, "shift": (2, 1)}],
    ids=str,
)
def test_alignment_compensates_shift_rotation_and_scale(transform):
    feature_map, *impostors = make_feature_maps(30)
    assert (
        compute_score(warp_feature_map(feature_map, **transform), feature_map)
        > 0.5
        > 0.2
        > max(compute_score(impostor, feature_map) for impostor in impostors)
    )


@pytest.mark.parametrize("row_count", [7, 15])
def test_shared_patch_does_not_raise_impostor_scores(row_count):
    feature_maps = make_feature_maps(40)
    baseline_scores = compute_score_matrix(normalize_features(feature_maps[:20]), normalize_features(feature_maps[20:]))
    feature_maps[:, :row_count] = feature_maps[0, :row_count]
    assert (
        compute_score_matrix(normalize_features(feature_maps[:20]), normalize_features(feature_maps[20:])).mean()
        < baseline_scores.mean() + 0.03
    )


def test_masked_cells_keep_impostor_scores_low_and_genuine_scores_high():
    feature_maps = make_feature_maps(60)
    unmasked_scores = compute_score_matrix(normalize_features(feature_maps[:30]), normalize_features(feature_maps[30:]))
    masked = feature_maps * (np.arange(30) > 11)[:, None, None]
    assert (
        compute_score_matrix(normalize_features(masked[:30]), normalize_features(masked[30:])).max()
        < unmasked_scores.max() + 0.01
    )
    assert (
        compute_score(masked[0], feature_maps[0]) > 0.35 > unmasked_scores.max()
        and compute_score(0 * feature_maps[0], feature_maps[0]) == 0
    )


def test_blocks_that_shift_onto_masked_cells_do_not_lower_the_score():
    feature_map = make_feature_maps(1)[0]
    cut_off = warp_feature_map(feature_map, shift=(-4, 0)) * (np.arange(30) < 26)[:, None, None]
    assert min(compute_score(cut_off, feature_map), compute_score(feature_map, cut_off)) > 0.5


@pytest.mark.parametrize("cell_count", [16, 30])
def test_realignment_recovers_wider_transforms_in_either_order(cell_count):
    feature_map, *impostors = normalize_features(make_feature_maps(8, cell_count=cell_count))
    center = np.array([cell_count - 1, cell_count - 1, 0]) / 2
    # A rotation by 14°, after a stretch and a change of scale.
    matrix = np.array([[0.97, -0.24, 0], [0.24, 0.97, 0], [0, 0, 1]]) @ np.diag([1.26, 0.99, 1])
    warped = normalize_features(affine_transform(feature_map, matrix, center - matrix @ center + (2, -1, 0))[None])[0]
    score = score_realigned(warped, feature_map, 0)
    assert score == score_realigned(feature_map, warped, 0) > max(0.55, 1.4 * compute_score(warped, feature_map))
    assert max(score_realigned(impostor, feature_map, 0) for impostor in impostors) < 0.2 * 30 / cell_count


def test_template_of_shifted_noisy_maps_outscores_each_map():
    feature_map = make_feature_maps(1)[0]
    feature_maps = normalize_features(
        np.array([warp_feature_map(feature_map, shift=shift) for shift in ((0, 0), (2, 0), (-1, 2), (1, -2))])
        + 1.5 * make_feature_maps(4, 1)
    )
    assert compute_score(feature_map, build_template(feature_maps)) > 1.25 * max(
        compute_score(feature_map, sample) for sample in feature_maps
    )


def test_large_gallery_selects_mated_template_with_and_without_prefilter():
    templates = normalize_features(make_feature_maps(600))
    index = GalleryIndex(list(templates.astype("float16")))
    for template_index in range(0, 600, 60):
        probe = normalize_features(
            (
                warp_feature_map(templates[template_index], 3, 1.03, (2, -1))
                + normalize_features(make_feature_maps(1, template_index + 1))[0]
            )[None]
        )[0]
        candidates = index.find_candidates(probe)
        assert len(candidates) <= 8 and candidates[index.compute_scores(probe, candidates).argmax()] == template_index


def test_duplicate_check_finds_enrolled_subject_despite_later_duplicate():
    enrolled = [
        EnrolledPalm(str(template_index), template)
        for template_index, template in enumerate(normalize_features(make_feature_maps(40)))
    ]
    duplicate = normalize_features(enrolled[7].template[None] + normalize_features(make_feature_maps(1, 5)))[0]
    new_palms = [NewPalm(EnrolledPalm(name, duplicate), [duplicate]) for name in ("new", "copy")]
    assert list(find_duplicate_enrollments(new_palms, enrolled, 0.3)) == ["7", "7"]
