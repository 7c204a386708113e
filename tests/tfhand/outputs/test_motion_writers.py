"""`predict --out`, read back with other libraries: bvhio for BVH, and the MCAP project's own reader."""

import csv
import shutil
from collections import defaultdict
from pathlib import Path

import bvhio
import numpy as np
import pytest
from mcap.reader import make_reader
from mcap_ros2.decoder import DecoderFactory
from scipy.spatial.transform import Rotation

from benchmarks.common.recording_writers import write_bag
from helpers import SAMPLE_CAMERA_TEXT, parse_json_lines, run_command
from rigid_hands import FLAT_DEG, build_hand, sample_angles_deg
from tfedge import Frame, InputError, read_depth
from tfedge.hands.rigid.forward_kinematics import DIGIT_LIMITS_DEG
from tfedge.hands.sample_data import SAMPLE_CAMERA, SAMPLE_FRAME
from tfedge.hands.skeleton import SKELETONS
from tfhand.outputs import open_writers
from tfhand.prediction import Prediction

JOINT_NAMES = SKELETONS["mediapipe"].names


def write_hands(path, frames, times_s=None, skeleton="mediapipe", csv=None):
    with open_writers([], SKELETONS[skeleton], out=path, csv=csv, overlay=None, view=False, force=False) as write:
        for hands, time_s in zip(frames, times_s or [None] * len(frames), strict=True):
            write(Prediction(Path("clip"), Frame(time_s=time_s), hands))
    return path


def generate_hands(side, id=0):
    """Return hands that turn through the Euler angles' singularities, and reach each joint limit."""
    poses = [*map(sample_angles_deg, range(10)), *DIGIT_LIMITS_DEG, FLAT_DEG]
    return [
        build_hand(pose, side, id, rotation_deg=(30 * i, 45 * i, 90 * i), wrist_mm=(9 * i, 150 * id, 500))
        for i, pose in enumerate(poses)
    ]


def read_bvh_joints(path, name):
    """Return the joints (frames, 21, 3) of the hand `name` in camera millimeters, by bvhio's forward kinematics."""
    container, root = bvhio.readAsBvh(str(path)), bvhio.readAsHierarchy(str(path))
    tip_lengths = {joint.Name: joint.EndSite.y for joint, *_ in container.Root.layout()}
    joints, frames = {joint.Name: joint for joint, *_ in root.layout()}, []
    for index in range(container.FrameCount):
        root.loadPose(index)
        positions = []
        for joint_name in JOINT_NAMES:
            if joint_name.endswith("tip"):
                positions.append(joint.PositionWorld + joint.UpWorld * tip_lengths[joint.Name])  # noqa: F821
            else:
                joint = joints[f"{name}_{joint_name}"]
                positions.append(joint.PositionWorld)
        frames.append([list(position) for position in positions])
    return np.array(frames) * (10, -10, -10)


def read_mcap_messages(path):
    messages = defaultdict(list)
    with path.open("rb") as file:
        reader = make_reader(file, decoder_factories=[DecoderFactory()])
        for schema, channel, record, message in reader.iter_decoded_messages():
            messages[channel.topic, schema.name].append((record.log_time, message))
    return messages


def to_matrix(vector, quaternion):
    matrix = np.eye(4)
    matrix[:3, :3] = Rotation.from_quat([getattr(quaternion, axis) for axis in "xyzw"]).as_matrix()
    matrix[:3, 3] = [1000 * getattr(vector, axis) for axis in "xyz"]
    return matrix


@pytest.mark.parametrize("side", ["right", "left"])
def test_bvh_reproduces_joints(side, tmp_path):
    hands = generate_hands(side)
    path = write_hands(tmp_path / "o.bvh", [[hand] for hand in hands])
    np.testing.assert_allclose(read_bvh_joints(path, side), [hand.joints for hand in hands], atol=0.05)
    assert path.read_text().startswith(f"HIERARCHY\nROOT {side}_wrist\n")


def test_bvh_finger_channels_equal_joint_angles(tmp_path):
    hands = generate_hands("right")
    motion = write_hands(tmp_path / "o.bvh", [[hand] for hand in hands]).read_text().splitlines()[-len(hands) :]
    index_pip_channels = np.loadtxt(motion)[:, 18:21]
    expected = [(0, -hand.joint_angles_deg["index_pip_flexion"], 0) for hand in hands]
    np.testing.assert_allclose(index_pip_channels, expected, atol=0.01)


def test_bvh_holds_absent_hands_and_fills_dropped_frames(tmp_path):
    right, left, second = generate_hands("right"), generate_hands("left", 1), generate_hands("right", 2)
    frames = [[right[0]], [right[1], left[1], second[1]], [left[2], second[2]], [right[3], second[3]]]
    path = write_hands(tmp_path / "o.bvh", frames, [5.0, 5.1, 5.3, 5.4])
    assert bvhio.readAsBvh(str(path)).FrameTime == pytest.approx(0.1)
    expected = {"right": (right, "01113"), "left": (left, "11122"), "right2": (second, "11123")}
    for name, (hands, indices) in expected.items():
        np.testing.assert_allclose(read_bvh_joints(path, name), [hands[int(i)].joints for i in indices], atol=0.05)


def test_bvh_uses_calibrated_bone_lengths(tmp_path):
    hands = [build_hand(FLAT_DEG, scale=scale) for scale in (1.04, 1.03, 1.02, 1, 1)]
    joints = read_bvh_joints(write_hands(tmp_path / "o.bvh", [[hand] for hand in hands]), "right")
    errors_mm = np.linalg.norm(joints - [hand.joints for hand in hands], axis=2).max(axis=1)
    assert errors_mm[0] < 5 and errors_mm[3:].max() < 0.05


def test_bvh_without_hands_is_error_that_keeps_other_outputs(tmp_path):
    with pytest.raises(InputError, match="no hand was found"):
        write_hands(tmp_path / "o.bvh", [[]], csv=tmp_path / "o.csv")
    assert [path.name for path in tmp_path.iterdir()] == ["o.csv"]


def test_motion_output_requires_21_joints(tmp_path):
    with pytest.raises(InputError, match="21 joints"):
        write_hands(tmp_path / "o.mcap", [], skeleton="icvl")


def test_mcap_messages_reproduce_joints_and_angles(tmp_path):
    frames = list(zip(generate_hands("right"), generate_hands("left", 1), strict=True))
    messages = read_mcap_messages(write_hands(tmp_path / "o.mcap", frames))
    for index, hands in enumerate(frames):
        world = {"camera_depth_optical_frame": np.eye(4)}
        for stamped in messages["/tf", "tf2_msgs/msg/TFMessage"][index][1].transforms:
            transform = to_matrix(stamped.transform.translation, stamped.transform.rotation)
            world[stamped.child_frame_id] = world[stamped.header.frame_id] @ transform
        for hand in hands:
            _, pose_array = messages[f"/hands/{hand.side}/poses", "geometry_msgs/msg/PoseArray"][index]
            _, state = messages[f"/hands/{hand.side}/joint_states", "sensor_msgs/msg/JointState"][index]
            poses = np.array([to_matrix(pose.position, pose.orientation) for pose in pose_array.poses])
            np.testing.assert_allclose(poses[:, :3, 3], hand.joints, atol=1e-3)
            np.testing.assert_allclose(poses[0], hand.wrist_pose, atol=1e-3)
            np.testing.assert_allclose([world[f"{hand.side}_{name}"] for name in JOINT_NAMES], poses, atol=1e-3)
            angles_deg = dict(zip(state.name, np.degrees(state.position), strict=True))
            assert angles_deg == pytest.approx(hand.joint_angles_deg)


def test_mcap_times_increase_across_sequences_and_lost_hand_is_cleared(tmp_path):
    hand = build_hand(FLAT_DEG)
    path = write_hands(tmp_path / "o.mcap", [[hand], [], [], [hand], [hand]], [100.0, 100.5, -3.0, -2.0, None])
    records = read_mcap_messages(path)["/hands/right/poses", "geometry_msgs/msg/PoseArray"]
    assert [len(message.poses) for _, message in records] == [21, 0, 21, 21]
    assert [time_ns / 1e9 for time_ns, _ in records] == pytest.approx([100, 100.5, 101.5 + 1 / 30, 101.5 + 2 / 30])
    assert all(time_ns == m.header.stamp.sec * 10**9 + m.header.stamp.nanosec for time_ns, m in records)


@pytest.fixture
def run_predict(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("frames").mkdir()
    for index in range(3):
        shutil.copy(SAMPLE_FRAME, f"frames/{index}.png")
    return lambda *arguments: run_command("tfhand", "predict", "--camera", SAMPLE_CAMERA_TEXT, *arguments)


def test_predict_writes_bvh_and_csv_at_given_frame_rate(run_predict):
    rows = parse_json_lines(run_predict("frames", "--fps", 20, "--out", "o.BVH", "--csv", "o.csv", "--json"))
    assert [row["time_s"] for row in rows] == [0, 0.05, 0.1] and bvhio.readAsBvh("o.BVH").FrameTime == 0.05
    np.testing.assert_allclose(
        read_bvh_joints("o.BVH", "right"), [row["hands"][0]["joints"] for row in rows], atol=0.05
    )
    (hand,), last_row = rows[-1]["hands"], list(csv.DictReader(Path("o.csv").read_text().splitlines()))[-1]
    assert [float(last_row[f"{name}_confidence"]) for name in JOINT_NAMES] == hand["confidence"]
    assert {name: float(last_row[f"{name}_deg"]) for name in hand["joint_angles_deg"]} == hand["joint_angles_deg"]
    assert float(last_row["time_s"]) == 0.1 and np.shape(hand["wrist_pose"]) == (4, 4)
    assert "--force" in run_predict("frames", "--out", "o.BVH").stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("--out", "o.csv"), "expected --out to end in .bvh or .mcap"),
        (("--out", "o"), "expected --out"),
        (("--csv", "o.bvh"), "writes CSV"),
        (("--csv", "o.mp4"), "writes CSV"),
        (("--csv", "frames", "--force"), "got a directory"),
        (("--csv", "o", "--overlay", "o"), "same path"),
        (("--overlay", ".bvh"), "are --out"),
        (("--fps", "0", "--out", "o.bvh"), "expected --fps"),
        (("--fps", "nan", "--out", "o.mcap"), "expected --fps"),
    ],
)
def test_invalid_output_options_write_nothing(run_predict, tmp_path, arguments, message):
    result = run_predict("frames", *arguments)
    assert result.exit_code == 2 and message in result.stderr
    assert [path.name for path in tmp_path.iterdir()] == ["frames"]


def test_output_never_replaces_input_recording(run_predict, tmp_path):
    bag = write_bag(tmp_path / "clip_mcap", [read_depth(SAMPLE_FRAME)], SAMPLE_CAMERA)
    (path,) = bag.glob("*.mcap")
    content = path.read_bytes()
    for source in (bag, path):
        assert "is an input" in run_predict(source, "--out", path, "--force").stderr and path.read_bytes() == content
