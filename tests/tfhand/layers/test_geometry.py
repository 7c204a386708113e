import numpy as np
import open3d
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial import cKDTree
from scipy.spatial.transform import Rotation

import tfhand
from tfedge import Camera, read_depth
from tfedge.hands.roi import DepthCropConfig
from tfedge.hands.sample_data import SAMPLE_CAMERA, SAMPLE_CENTER_MM, SAMPLE_FRAME, load_sample_points
from tfhand.layers.box_augmentation import BoxAugmentation
from tfhand.layers.oriented_box import OrientedBox
from tfhand.layers.surface_normals import SurfaceNormals
from tfhand.layers.window_points import WindowPoints

WINDOW = DepthCropConfig(96, 300.0)
DEPTH = read_depth(SAMPLE_FRAME)
HAND = np.random.default_rng(0).permutation(load_sample_points())[:1024]


def sample_points(depth, camera=SAMPLE_CAMERA, center=SAMPLE_CENTER_MM, count=512, crop="ball", bounds=None):
    inputs = {name: value[None] for name, value in WINDOW.cut(depth, camera, center).items()}
    sample = WindowPoints(count, WINDOW.size_mm, crop)(**inputs, side=np.ones((1, 1), "float32"), bounds=bounds)
    return np.asarray(sample.points + sample.center)[0], np.asarray(sample.center)[0, 0]


def unproject_with_open3d(depth, camera):
    intrinsics = open3d.camera.PinholeCameraIntrinsic(depth.shape[1], depth.shape[0], *camera.values)
    image = open3d.geometry.Image(np.ascontiguousarray(depth))
    cloud = open3d.geometry.PointCloud.create_from_depth_image(image, intrinsics, depth_scale=1, depth_trunc=1e6)
    return np.asarray(cloud.points)


def test_sampled_points_match_open3d_and_every_prefix_covers_hand():
    points, center = sample_points(DEPTH)
    cloud = unproject_with_open3d(DEPTH, SAMPLE_CAMERA)
    np.testing.assert_allclose(center, SAMPLE_CENTER_MM, atol=0.01)
    # A pixel is 1.1 mm wide there, and the window takes the nearest.
    assert cKDTree(cloud).query(points)[0].max() < 0.9
    assert np.linalg.norm(points - center, axis=1).max() <= 150
    hand = cloud[np.linalg.norm(cloud - center, axis=1) < 140]
    for count, gap_mm in ((512, 8), (128, 14), (32, 28)):
        assert np.quantile(cKDTree(points[:count]).query(hand)[0], 0.95) < gap_mm


def test_hand_at_frame_edge_unprojects_correctly():
    cropped = DEPTH[:230, 360:]
    camera = SAMPLE_CAMERA.resample_grid(360, 0, 1, 1)
    assert cKDTree(unproject_with_open3d(cropped, camera)).query(sample_points(cropped, camera)[0])[0].max() < 0.9


def test_sparse_hand_repeats_only_measured_points():
    depth, camera = DEPTH[::16, ::16], SAMPLE_CAMERA.resample_grid(0, 0, 16, 16)
    depth = np.where(np.arange(depth.size).reshape(depth.shape) % 7 == 0, depth, 0)
    points, _ = sample_points(depth, camera)
    assert 1 < len(np.unique(points, axis=0)) < 512
    assert set(points[:, 2].round()) <= set(depth[depth > 0])


def test_bounds_crop_the_cube():
    bounds = np.float32([[0, -60, 0, 70, 20, 2000]])
    points, _ = sample_points(DEPTH, crop="cube", bounds=bounds)
    assert (points > bounds[0, :3] - 0.01).all() and (points < bounds[0, 3:] + 0.01).all()
    assert points[:, 2].max() < SAMPLE_CENTER_MM[2] + 150


@given(st.integers(0, 10_000))
def test_oriented_box_matches_principal_axes_under_rigid_transform(seed):
    rng = np.random.default_rng(seed)
    points = (Rotation.random(random_state=seed).apply(HAND) + rng.normal(0, 300, 3)).astype("float32")
    box = OrientedBox()(points[None])
    axes = np.asarray(box.axes)[0]
    expected = np.linalg.eigh(np.cov(points.T))[1][:, ::-1]
    np.testing.assert_allclose(np.abs(axes.T @ expected), np.eye(3), atol=2e-3)
    assert axes[1, 0] < 0.01 and axes[2, 2] > -0.01 and np.linalg.det(axes) == pytest.approx(1, abs=1e-4)
    local_points = np.asarray(box.to_local(points[None]))
    assert np.ptp(local_points[0, :, 0]) == pytest.approx(1 / 1.2, abs=1e-4)
    np.testing.assert_allclose(local_points.mean(axis=1), 0, atol=1e-4)
    np.testing.assert_allclose(box.to_camera(local_points), points[None], atol=0.01)


def test_normals_match_open3d_with_30_neighbors():
    box = OrientedBox()(HAND[None])
    local_points, camera_position = (
        np.asarray(box.to_local(HAND[None])),
        np.asarray(box.to_local(np.zeros((1, 1, 3), "float32"))),
    )
    cloud = open3d.geometry.PointCloud(open3d.utility.Vector3dVector(local_points[0]))
    cloud.estimate_normals(open3d.geometry.KDTreeSearchParamKNN(30))
    cloud.orient_normals_towards_camera_location(camera_position[0, 0])
    normals = np.asarray(SurfaceNormals(30)(local_points, camera_position))[0]
    angles = np.degrees(np.arccos(np.sum(normals * np.asarray(cloud.normals), axis=1).clip(-1, 1)))
    assert np.median(angles) < 10
    assert (np.sum(normals * (camera_position[0] - local_points[0]), axis=1) > 0).all()


def test_normals_of_a_plane_are_exact():
    normal = np.array([0.6, 0, -0.8])
    points = np.random.default_rng(1).uniform(-0.25, 0.25, (1, 1024, 2)) @ np.array([[0.8, 0, 0.6], [0, 1, 0]])
    normals = SurfaceNormals()(points.astype("float32"), np.float32([[[0, 0, -3]]]))
    np.testing.assert_allclose(normals[0], np.tile(normal, (1024, 1)), atol=0.01)


def test_box_augmentation_is_training_only_and_invertible():
    box = OrientedBox()(np.stack([HAND] * 8))
    layer = BoxAugmentation(tilt_deg=20)
    np.testing.assert_array_equal(layer(box).axes, box.axes)
    augmented = layer(box, training=True)
    assert np.abs(augmented.to_local(HAND[None]) - box.to_local(HAND[None])).max() > 0.1
    np.testing.assert_allclose(augmented.to_camera(augmented.to_local(HAND[None])), np.stack([HAND] * 8), atol=0.01)


@pytest.mark.parametrize("preset", ["lite", "paper"])
@pytest.mark.slow
def test_degenerate_input_gives_finite_joints_and_zero_score(preset):
    model = tfhand.HandFoldingNet.from_preset(preset, search="runs")
    count, window = model.architecture.points, model.architecture.window
    line = np.linspace(0, 1, count)[:, None]
    clouds = np.float32([line * (0, 20, 0), line * (20, 0, 0), line * (0, 0, 20)]) + np.float32([0, 0, 500])
    one_pixel = np.zeros((480, 640), "float32")
    one_pixel[240, 320] = 500
    crops = [window.cut(d, Camera(476, 476, 320, 240), np.array([0, 0, 500.0])) for d in (one_pixel, one_pixel * 0)]
    same_point = {"points": np.full((1, count, 3), 500, "float32")}
    for inputs in (
        {"points": clouds},
        same_point,
        {name: np.stack([cropped[name] for cropped in crops]) for name in crops[0]},
    ):
        outputs = model(inputs)
        assert np.isfinite(outputs["joints"]).all()
        np.testing.assert_array_equal(outputs["score"], 0)
