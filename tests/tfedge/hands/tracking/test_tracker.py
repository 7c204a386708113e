"""The bundled model, through Python and the command line."""

import numpy as np
import open3d
import pytest
from PIL import Image
from scipy import ndimage

from helpers import BUNDLED_HAND_MODEL, SAMPLE_CAMERA_TEXT, parse_json_lines, run_command, run_python
from tfedge import Camera, HandTracker, InputError, read_depth
from tfedge.hands.model import HandModel
from tfedge.hands.sample_data import SAMPLE_CAMERA, SAMPLE_CENTER_MM, SAMPLE_FRAME, load_sample_points
from tfedge.hands.thresholds import VOTING_THRESHOLDS
from tfedge.runtime.tflite_file import read_metadata, with_metadata
from tfhand.simulation import anatomy
from tfhand.simulation.primitives import Primitives
from tfhand.simulation.scenes import Scene
from tfhand.simulation.sensors.depth_sensor import Sensor

DEPTH = read_depth(SAMPLE_FRAME)
NO_HAND = np.where(DEPTH < 800, 1680, DEPTH)


def create_recording_tracker(**options):
    model = HandModel.open("shipped")
    calls = []

    def run(signature, **inputs):
        calls.append(signature)
        return model.run(signature, **inputs)

    return HandTracker(SAMPLE_CAMERA, HandModel(run, model.metadata), **options), calls


def test_sample_hand_is_detected_with_handedness():
    (hand,) = HandTracker(SAMPLE_CAMERA)(DEPTH)
    assert hand.side == "right" and hand.score > 0.8
    assert np.linalg.norm(hand.joints[9] - SAMPLE_CENTER_MM) < 12
    columns, rows = hand.pixels.round().astype(int).T
    assert np.mean(np.abs(DEPTH[rows, columns] - hand.joints[:, 2]) < 30) > 0.8
    assert BUNDLED_HAND_MODEL.stat().st_size <= 3_000_000


def test_mirrored_frame_gives_mirrored_joints_and_opposite_handedness():
    (hand,) = HandTracker(SAMPLE_CAMERA)(DEPTH)
    (mirrored,) = HandTracker(SAMPLE_CAMERA.flip_horizontally(640))(DEPTH[:, ::-1])
    assert mirrored.side == "left"
    np.testing.assert_allclose(mirrored.joints * (-1, 1, 1), hand.joints, atol=1)


def test_two_hands_are_detected_behind_nearer_object():
    left, right = np.roll(DEPTH[:, ::-1], -110, axis=1), np.roll(DEPTH, 110, axis=1)
    frame = np.where(left < 800, left, right)
    frame[:90, :200] = 300
    hands = sorted(HandTracker(SAMPLE_CAMERA)(frame), key=lambda hand: hand.center[0])
    assert [hand.side for hand in hands] == ["left", "right"]


def test_detector_runs_after_track_loss_and_once_in_each_interval():
    tracker, calls = create_recording_tracker(hand="right")
    for shift in range(0, 100, 5):
        assert len(tracker(np.roll(DEPTH, shift, axis=1))) == 1
    assert calls.count("detect") == 3, "the first frame, its mirror image, and one search for a nearer hand"
    assert tracker(NO_HAND) == []
    (hand,) = tracker(np.roll(DEPTH, -200, axis=1))
    assert hand.center[0] < -100


@pytest.mark.parametrize(
    "frame",
    [DEPTH * 0, DEPTH * np.nan, DEPTH * 0 + 520, NO_HAND, np.random.default_rng(0).uniform(300, 900, DEPTH.shape)],
    ids=["empty", "nan", "wall", "person", "noise"],
)
def test_frame_without_hand_gives_no_detection(frame):
    assert HandTracker(SAMPLE_CAMERA)(frame) == []
    assert all(hand.score < 0.25 for hand in HandTracker(SAMPLE_CAMERA)(frame, center=(356, 230, 520)))


def test_score_drops_for_wrong_handedness_or_center():
    tracker = HandTracker(SAMPLE_CAMERA)
    right = tracker.estimate_pose_at(DEPTH, SAMPLE_CENTER_MM, "right").score
    assert tracker.estimate_pose_at(DEPTH, SAMPLE_CENTER_MM, "left").score < right / 2
    assert tracker.estimate_pose_at(DEPTH, SAMPLE_CENTER_MM + np.array([0, 170, 0]), "right").score < right / 2


@pytest.mark.parametrize("unit_mm", [0.1, 0.125, 0.25, 10, 1000])
def test_wrong_depth_unit_is_reported(unit_mm):
    stored = DEPTH / unit_mm
    with pytest.raises(InputError, match="depth unit is probably wrong"):
        HandTracker(SAMPLE_CAMERA)(stored)
    assert len(HandTracker(SAMPLE_CAMERA, depth_unit_mm=unit_mm)(stored)) == 1


def test_model_thresholds_apply_unless_overridden(tmp_path):
    fields = read_metadata(BUNDLED_HAND_MODEL.read_bytes())
    assert HandModel.open("shipped").metadata.tracking == VOTING_THRESHOLDS
    fields["tracking"]["min_start_score"] = 1.0
    (strict := tmp_path / "strict.tflite").write_bytes(with_metadata(BUNDLED_HAND_MODEL.read_bytes(), fields))
    assert HandTracker(SAMPLE_CAMERA, strict)(DEPTH * 1.2) == []
    assert len(HandTracker(SAMPLE_CAMERA, strict, min_start_score=0.5)(DEPTH * 1.2)) == 1
    arguments = "tfhand", "predict", SAMPLE_FRAME, "--camera", SAMPLE_CAMERA_TEXT, "--set"
    assert "right" in run_command(*arguments, "min_start_score=0.5", "--model", strict).stdout
    for change, message in (("min_start_score=60", "at most 1"), ("device=gpu", "unknown setting")):
        assert message in run_command(*arguments, change).stderr


def test_implausible_hand_scale_raises():
    with pytest.raises(InputError, match=r"no hand is that large.*`camera=`.*`depth_unit_mm=`"):
        HandTracker(SAMPLE_CAMERA)(DEPTH * 2)


@pytest.mark.parametrize("step", [2, 3, 4])
def test_downscaled_frame_with_original_focal_length_raises_but_crop_does_not(step):
    with pytest.raises(InputError, match=r"for another resolution \(`camera=`\)"):
        HandTracker(Camera(476, 476, 320 / step, 240 / step))(DEPTH[::step, ::step])
    assert len(HandTracker(Camera(476, 476, 319.5 - 190, 239.5 - 110))(DEPTH[110:370, 190:480])) == 1


def test_cloud_without_hand_gives_no_detection():
    noise = np.random.default_rng(0).normal(0, 1, (6000, 3))
    ball = 45 * noise / np.linalg.norm(noise, axis=1, keepdims=True)
    forearm = SAMPLE_CAMERA.to_point_cloud(DEPTH[330:] * (DEPTH[330:] < 800))
    for cloud in (35 * noise + (0, 0, 500), ball[ball[:, 2] < 0] + (0, 0, 500), forearm):
        assert HandTracker().from_points(cloud) == []


def test_wrist_joint_is_at_wrist_crease():
    rng = np.random.default_rng(0)
    shape = anatomy.sample_shapes(rng, np.ones(1), variation=0, proportions=anatomy.ADULT_PROPORTIONS)
    joints = anatomy.compute_joints(
        shape, np.array([[(60, 10, 0, 0), *((spread, 5, 8, 5) for spread in (12, 0, -10, -22))]])
    )
    arm = anatomy.sample_arm_capsules(rng, shape, np.eye(3)[None], sleeve_probability=0)
    facing, wrist_mm = np.diag([-1, -1, 1]), np.array([0, 70, 500])
    primitives = Primitives(np.concatenate([anatomy.build_hand_capsules(shape, joints)[0], arm[0]])).apply_transform(
        facing, wrist_mm
    )
    (hand,) = HandTracker(SAMPLE_CAMERA)(
        Scene([], primitives).render_depth(rng, SAMPLE_CAMERA, (480, 640), Sensor(noise_mm=1))
    )
    assert np.linalg.norm(hand.joints[0] - wrist_mm) < 8
    palm, finger = (np.linalg.norm(hand.joints[9] - hand.joints[end]) for end in (0, 12))
    assert 0.8 < palm / finger < 1.1


def test_mismatched_camera_is_reported():
    with pytest.raises(InputError, match="suggests 320x240"):
        HandTracker(Camera(238, 238, 160, 120))(DEPTH)


def test_cloud_pose_is_invariant_to_order_and_unit():
    tracker = HandTracker(SAMPLE_CAMERA)
    (expected,) = tracker(DEPTH)
    (hand,) = tracker.from_points(load_sample_points())
    (again,) = tracker.from_points(load_sample_points()[::-1] / 1000)
    assert hand.side == "right" and np.linalg.norm(hand.joints - expected.joints, axis=1).mean() < 12
    assert np.linalg.norm(again.joints - hand.joints, axis=1).mean() < 3
    with pytest.raises(InputError, match="check the unit"):
        tracker.from_points(load_sample_points() * 8)


@pytest.mark.parametrize("threads", [1, 2])
def test_bad_file_does_not_stop_other_files(tmp_path, threads):
    for name in ("frame9.png", "frame11.png"):
        (tmp_path / name).write_bytes(SAMPLE_FRAME.read_bytes())
    (tmp_path / "frame10.png").write_bytes(SAMPLE_FRAME.read_bytes()[:500])
    np.savetxt(tmp_path / "hand.xyz", load_sample_points())
    output_directory = tmp_path / "out"
    result = run_command(
        "tfhand",
        "predict",
        tmp_path,
        "--camera",
        SAMPLE_CAMERA_TEXT,
        "--json",
        "--overlay",
        output_directory,
        "--threads",
        threads,
    )
    rows = parse_json_lines(result)
    assert result.exit_code == 2 and "frame10.png: not a readable image" in result.stderr
    assert [row["frame"].rsplit("/")[-1] for row in rows] == ["frame9.png", "frame11.png", "hand.xyz"]
    assert all(np.shape(row["hands"][0]["joints"]) == (21, 3) for row in rows)
    assert sorted(path.name for path in output_directory.iterdir()) == [
        f"{n}.overlay.png" for n in ("frame11", "frame9", "hand")
    ]


@pytest.mark.parametrize("suffix", ["npy", "ply"])
def test_output_is_independent_of_thread_count(suffix, tmp_path):
    for i in range(40):
        points, path = load_sample_points() + np.float32([i, 0, 0]), tmp_path / f"{i}.{suffix}"
        if suffix == "npy":
            np.save(path, points)
        else:
            open3d.io.write_point_cloud(str(path), open3d.geometry.PointCloud(open3d.utility.Vector3dVector(points)))
    one, two = (run_command("tfhand", "predict", tmp_path, "--json", "--threads", threads).stdout for threads in (1, 2))
    assert one == two and len(one.splitlines()) == 40


def test_sequence_overlay_is_animated_and_given_center_is_reported(tmp_path):
    for i in range(3):
        np.save(tmp_path / f"{i}.npy", np.roll(DEPTH, 3 * i, axis=1))
    options = "--camera", SAMPLE_CAMERA_TEXT, "--center", "356,230,520", "--json"
    rows = parse_json_lines(run_command("tfhand", "predict", tmp_path, *options, "--overlay", tmp_path / "a.gif"))
    assert [(row["crop"], len(row["hands"])) for row in rows] == [("given", 1)] * 3
    assert Image.open(tmp_path / "a.gif").n_frames == 3


def test_prediction_imports_no_training_library():
    code = """
import sys, tfhand.cli, tfpalm.cli
tfhand.cli.app(["predict", sys.argv[1], "--camera", sys.argv[2]], standalone_mode=False)
print(sorted({"tensorflow", "keras", "open3d", "scipy", "numba"} & sys.modules.keys()))
"""
    result = run_python(code, SAMPLE_FRAME, SAMPLE_CAMERA_TEXT)
    assert "right" in result.stdout and result.stdout.endswith("[]\n") and result.stderr == ""


def test_student_tracks_moving_hand_after_teacher_starts_track():
    tracker, calls = create_recording_tracker(hand="right")
    hands = [tracker(np.roll(DEPTH, shift, axis=1))[0] for shift in range(0, 120, 12)]
    assert calls[-8:] == ["pose_fast"] * 8 and "pose" in calls
    (expected,) = HandTracker(SAMPLE_CAMERA)(np.roll(DEPTH, 108, axis=1))
    assert np.linalg.norm(hands[-1].joints - expected.joints, axis=1).mean() < 8


def test_hand_at_2_meters_is_detected_in_single_frame():
    columns, rows, depths = SAMPLE_CAMERA.project(SAMPLE_CAMERA.to_point_cloud(DEPTH) + np.array([0, 0, 1480])).T
    frame = np.full(DEPTH.shape, 5000.0)
    np.minimum.at(frame, (np.rint(rows).astype(int), np.rint(columns).astype(int)), depths)
    (hand,) = HandTracker(SAMPLE_CAMERA)(frame)
    assert hand.side == "right" and np.linalg.norm(hand.center - SAMPLE_CENTER_MM - (0, 0, 1480)) < 25


def test_background_noise_hides_no_hand_and_raises_no_unit_error():
    noise = np.random.default_rng(0).uniform(1, 3000, DEPTH.shape).round()
    assert [hand.side for hand in HandTracker(SAMPLE_CAMERA)(np.where(DEPTH > 1200, noise, DEPTH))] == ["right"]
    assert HandTracker(SAMPLE_CAMERA)(np.where(NO_HAND > 1200, noise, NO_HAND)) == []


@pytest.mark.parametrize("rotation_count", range(4))
def test_hand_entering_from_frame_edge_never_has_wrong_handedness(rotation_count):
    rotated = np.rot90(DEPTH[:, 116:596], rotation_count)
    tracker, sides = HandTracker(Camera(476, 476, 239.5, 239.5)), []
    for shift in range(330, 100, -10):
        sides += [hand.side for hand in tracker(np.pad(rotated[:, shift:], ((0, 0), (0, shift))))]
    assert sides and set(sides) == {"right"}


def test_real_frame_gives_one_hand(data_directory):
    frame = sorted((data_directory / "kinect2").glob("*.png"))[0]
    assert len(HandTracker(Camera(363.9, 363.9, 255.4, 206.3))(read_depth(frame))) == 1


def test_outline_of_hand_without_palm_depth_starts_no_track():
    is_interior = ndimage.binary_erosion((DEPTH > 0) & (DEPTH < 800), iterations=3)
    # The forearm keeps its depth.
    is_interior[310:] = False
    assert HandTracker(SAMPLE_CAMERA)(np.where(is_interior, 0, DEPTH)) == []
