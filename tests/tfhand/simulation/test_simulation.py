import numpy as np
import pytest
from scipy.spatial import cKDTree

from hand_poses import classify_pose
from tfedge import Camera, InputError
from tfedge.hands.roi import HandRoi
from tfhand import HandDataSource, simulate
from tfhand.simulation import anatomy
from tfhand.simulation.gestures import sample_joint_angles
from tfhand.simulation.primitives import Primitives
from tfhand.simulation.render import FAR_MM, render_depth
from tfhand.simulation.scenes import Scene, SceneSampler, sample_camera
from tfhand.simulation.sensors.depth_sensor import Sensor

CAMERA = Camera(200, 200, 50, 50)


def test_capsules_and_boxes_render_to_their_true_surfaces():
    ends = np.array([[-30, 10, 380, 20], [40, -25, 450, 9]], float)
    depth = render_depth(CAMERA, (101, 101), ends[None])
    points = CAMERA.to_point_cloud(np.where(depth < FAR_MM, depth, 0))
    spheres = ends[0] + np.linspace(0, 1, 2000)[:, None] * (ends[1] - ends[0])
    surface_distances = (np.linalg.norm(points[:, None] - spheres[:, :3], axis=2) - spheres[:, 3]).min(axis=1)
    assert len(points) > 500 and np.abs(surface_distances).max() < 0.05

    box = np.array([[*np.eye(3), (0, 0, 420), (41, 21, 20)]])
    depth = render_depth(CAMERA, (101, 101), np.empty((0, 2, 4)), box)
    assert depth[50, 50] == pytest.approx(400) and (depth < FAR_MM).sum() == 41 * 21


def test_poses_keep_bone_lengths_and_joint_limits():
    rng = np.random.default_rng(0)
    shape = anatomy.sample_shapes(rng, np.ones(500))
    angles = sample_joint_angles(rng, shape)
    digits = anatomy.compute_joints(shape, angles)[:, 1:].reshape(-1, 5, 4, 3)
    np.testing.assert_allclose(np.linalg.norm(np.diff(digits, axis=2), axis=3), shape.bones)
    np.testing.assert_array_equal(angles, anatomy.clip_joint_angles(angles))
    assert angles[:, 1:, 2].std() > 25


def test_dilation_widens_outline_without_reducing_depth():
    ball = Scene([], Primitives(np.array([[[0, 0, 400, 20], [0, 0.1, 400, 20]]], float)))
    undilated, dilated = (
        ball.render_depth(np.random.default_rng(0), CAMERA, (101, 101), Sensor(dilation_mm=mm)) for mm in (0, 6)
    )
    assert undilated[50, 50] == dilated[50, 50] == 380
    assert np.count_nonzero(dilated) / np.count_nonzero(undilated) == pytest.approx((26 / 20) ** 2, rel=0.08)


def test_sampled_hands_cover_rotations_fists_and_grasps_with_wrist_at_crease():
    sampler = SceneSampler(np.random.default_rng(0))
    hands = [sampler.sample_scene(sample_camera(sampler.rng)).hands[0] for _ in range(600)]
    rotation_counts = np.histogram([HandRoi.from_joints(hand.joints).rotation for hand in hands], 8, (-np.pi, np.pi))[0]
    gestures = [classify_pose(hand.joints, hand.scale)[1] for hand in hands]
    held_object_counts = [len(hand.held_object.capsules) + len(hand.held_object.boxes) for hand in hands]
    assert rotation_counts.min() > 30 and gestures.count("fist") > 50 and sum(held_object_counts) > 30
    assert 80 < np.mean([np.linalg.norm(hand.joints[0] - hand.center) / hand.scale for hand in hands]) < 90


def test_written_frames_round_trip_with_aligned_labels(recording_directory):
    (recording,) = HandDataSource(recording_directory).find_recordings("train")
    distances_mm = [
        np.median(cKDTree(recording.camera.to_point_cloud(recording.load_depth(f))).query(f.joints_mm)[0])
        for f in recording.iter_frames()
    ]
    assert recording.simulated and len(distances_mm) == 48 and np.median(distances_mm) < 15


def test_simulate_is_deterministic_and_rejects_nonempty_directory(tmp_path):
    a, b = (simulate(tmp_path / name, 2, seed=1) for name in "ab")
    assert (a / "000001.png").read_bytes() == (b / "000001.png").read_bytes()
    with pytest.raises(InputError, match="`force=True`"):
        simulate(a, 2)
