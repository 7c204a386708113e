"""Basic Projection of 3-D scans, depth frames, photos and height maps."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from scipy.spatial.transform import Rotation

from helpers import generate_fake_photo
from tfedge import AcquisitionError, InputError, read_depth
from tfedge.hands.sample_data import SAMPLE_CAMERA, SAMPLE_FRAME, load_sample_points
from tfedge.palms.acquisition.reader import PalmReader
from tfedge.palms.embedding.projection import FIELD_MM, align_points, project_scan
from tfedge.palms.enrollment.directory_dataset import find_palm_files
from tfhand.simulation import anatomy
from tfhand.simulation.render import FAR_MM, render_depth
from tfpalm.datasets import prepare_embedding_input
from tfpalm.settings import PalmConfig
from tfpalm.simulation import scans as simulation

SCANS = [scans[0] for _, scans in simulation.generate_subject_scans(4, 1, seed=3)]
rng = np.random.default_rng(0)


def create_preprocessor(size, *arguments, **options):
    """Return a function from a source to the input image of a global-embedding network."""
    reader = PalmReader(*arguments, **options)
    return lambda source: prepare_embedding_input(PalmConfig(size=size, head="embedding"), reader.read(source))[..., 0]


def compute_correlation(a, b):
    return np.corrcoef(a.ravel(), b.ravel())[0, 1]


@given(st.integers(0, 10_000), st.sampled_from([1, 0.001]))
def test_projection_is_invariant_to_unit_pose_order_and_outliers(seed, unit):
    rng, scan = np.random.default_rng(seed), SCANS[seed % 4]
    outliers = np.vstack([scan.mean(axis=0) + rng.normal(0, 200, (300, 3)), [[1e7] * 3, [np.nan] * 3, [np.inf, 0, 0]]])
    transformed = (Rotation.random(random_state=seed).apply(np.vstack([scan, outliers])) + rng.normal(0, 400, 3)) * unit
    assert compute_correlation(create_preprocessor(120)(rng.permutation(transformed)), project_scan(scan, 120)) > 0.98


def test_projection_preserves_handedness_and_scale():
    image = project_scan(SCANS[0], 120)
    reflected = project_scan(SCANS[0] * np.float32([1, 1, -1]), 120)
    assert compute_correlation(reflected, image[:, ::-1]) > 0.98 > 0.8 > compute_correlation(reflected, image)
    assert (project_scan(SCANS[0] * np.float32(0.85), 120) > 0).sum() < 0.9 * (image > 0).sum()


def test_right_thumb_projects_to_right_and_aligned_points_match_image():
    image, points = project_scan(SCANS[0], 120), align_points(SCANS[0])
    assert image[60:, -12:].sum() > image[60:, :12].sum()
    columns, rows = (points[np.abs(points[:, :2]).max(axis=1) < FIELD_MM / 2, :2] * 120 / FIELD_MM + 60).astype(int).T
    assert np.mean(image[rows, columns] > 0) > 0.98


def test_sparse_scan_projection_correlates_with_dense():
    assert compute_correlation(project_scan(rng.permutation(SCANS[0])[:5000], 120), project_scan(SCANS[0], 120)) > 0.85


PLANE = np.column_stack([rng.uniform(-50, 50, 20000), rng.uniform(-90, 90, 20000), np.full(20000, 500)])


@pytest.mark.parametrize(
    "palm",
    [
        np.zeros((0, 3)),
        np.zeros((5000, 3)),
        np.full((5000, 3), np.nan),
        np.ones((5000, 3)),
        PLANE,
        PLANE + rng.normal(0, 2.5, PLANE.shape),
        rng.normal(500, 30, (20000, 3)),
        SCANS[0] * 10,
        np.full((128, 128), 128, np.uint8),
        np.tile(np.arange(128, dtype=np.uint8), (128, 1)),
        rng.integers(256, size=(128, 128), dtype=np.uint8),
        (128 + rng.normal(0, 1, (128, 128))).astype(np.uint8),
    ],
    ids=["empty", "zeros", "nan", "point", "plane", "rough", "blob", "unit", "blank", "gradient", "noise", "grain"],
)
def test_non_palm_input_raises_acquisition_error(palm):
    with pytest.raises(AcquisitionError):
        create_preprocessor(120)(palm)


def test_projection_handles_exif_rgb_alpha_and_float_images(tmp_path):
    grayscale = Image.fromarray(generate_fake_photo(0, 0).astype(np.uint8))
    expected = create_preprocessor(64)(np.asarray(grayscale))
    exif = Image.Exif()
    exif[0x0112] = 6
    grayscale.rotate(90).convert("RGB").save(tmp_path / "a.JPG", exif=exif, quality=98)
    grayscale.convert("RGBA").save(tmp_path / "a.png")
    for source in (
        tmp_path / "a.JPG",
        tmp_path / "a.png",
        np.asarray(grayscale.convert("RGB")),
        np.asarray(grayscale) / 255,
    ):
        assert compute_correlation(create_preprocessor(64, "photo")(source), expected) > 0.99


def test_reader_rejects_other_modality():
    with pytest.raises(InputError, match="takes photographs, not 3-D scans"):
        create_preprocessor(64, "photo")(SCANS[0])
    with pytest.raises(InputError, match="takes 3-D scans, not photographs"):
        create_preprocessor(64, "scan")(generate_fake_photo(0, 0).astype(np.uint8))
    with pytest.raises(InputError, match="needs a camera"):
        create_preprocessor(64, "scan")(SAMPLE_FRAME)


def test_polyu_files_are_grouped_by_name_and_invariant_to_unit(tmp_path):
    heights = np.kron(generate_fake_photo(1, 0), np.ones((2, 2)))
    (tmp_path / "Sub3D").mkdir()
    for name, unit in (("I_7_0", 1), ("II_7_3", 0.01), ("I_12_0", 0)):
        (heights * unit).astype("<f4").tofile(tmp_path / "Sub3D" / f"Sub3D_{name}.dat")
    palms = {str(name): files for name, files in find_palm_files(tmp_path).items()}
    assert {name: len(files) for name, files in palms.items()} == {"7": 2, "12": 1}
    assert compute_correlation(*map(create_preprocessor(120), palms["7"])) > 0.999
    with pytest.raises(AcquisitionError):
        create_preprocessor(120)(palms["12"][0])


def test_isolated_hand_depth_matches_point_cloud_projection():
    depth, camera = simulation.generate_scan_depth(
        np.random.default_rng(1), simulation.sample_subject(np.random.default_rng(1))
    )
    expected = create_preprocessor(120)(camera.to_point_cloud(depth))
    assert (
        compute_correlation(
            create_preprocessor(120, camera=camera, depth_unit_mm=0.1)((depth * 10).astype(np.uint16)), expected
        )
        > 0.98
    )


def test_open_palm_is_segmented_from_full_frame():
    image = create_preprocessor(120, camera=SAMPLE_CAMERA)(SAMPLE_FRAME)
    assert compute_correlation(image, project_scan(load_sample_points(), 120)) > 0.9
    depth = read_depth(SAMPLE_FRAME)
    with pytest.raises(AcquisitionError, match="no hand"):
        create_preprocessor(120, camera=SAMPLE_CAMERA)(np.where(depth < 800, 0, depth))


@pytest.mark.parametrize(("flexion", "roll"), [((80, 100, 60), 180), ((8, 10, 6), 0)], ids=["fist", "back"])
def test_segmentation_rejects_fist_and_back_of_hand(flexion, roll):
    shape = anatomy.sample_shapes(rng, np.ones(1), 0)
    joints = anatomy.compute_joints(
        shape, np.array([[[45, 20, 5, 5], *([spread, *flexion] for spread in (8, 0, -6, -14))]])
    )
    capsules = np.hstack(
        [anatomy.build_hand_capsules(shape, joints), anatomy.sample_arm_capsules(rng, shape, np.eye(3)[None], 0)]
    )[0]
    rotation = anatomy.build_rotation(0, 180) @ anatomy.build_rotation(1, roll)
    capsules[..., :3] = capsules[..., :3] @ rotation.T + (0, 70, 500)
    depth = render_depth(SAMPLE_CAMERA, (480, 640), capsules)
    with pytest.raises(AcquisitionError, match="not open and facing"):
        create_preprocessor(120, camera=SAMPLE_CAMERA)(np.where(depth < FAR_MM, depth, 1500))
