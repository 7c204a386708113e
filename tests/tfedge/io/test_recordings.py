"""RealSense, ROS and video recordings, written with each format's own library."""

import shutil
import sys
import time

import numpy as np
import pytest
from PIL import Image

from benchmarks.common.recording_writers import write_bag, write_realsense, write_video
from helpers import SAMPLE_CAMERA_TEXT, get_photo_path, parse_json_lines, run_command
from tfedge import Camera, HandTracker, InputError, PalmRecognizer, open_source, read_depth
from tfedge.hands.sample_data import SAMPLE_CAMERA, SAMPLE_FRAME

FRAMES = [np.roll(read_depth(SAMPLE_FRAME), 4 * i, axis=1) for i in range(4)]
RAW_FRAMES = [(8 * frame).astype(np.uint16) for frame in FRAMES]


def predict_joints(*arguments):
    result = run_command("tfhand", "predict", *arguments, "--json")
    assert result.exit_code == 0, result.stderr
    return np.array([row["hands"][0]["joints"] for row in parse_json_lines(result)])


def assert_frames_round_trip(frames, atol=1e-3):
    np.testing.assert_allclose([frame.depth_mm for frame in frames], FRAMES, atol=atol)
    np.testing.assert_allclose(np.diff([frame.time_s for frame in frames]), 1 / 30, atol=1e-6)
    assert {(frame.camera.values, frame.camera.size) for frame in frames} == {(SAMPLE_CAMERA.values, (640, 480))}


def test_realsense_recording_preserves_unit_intrinsics_and_timestamps(tmp_path):
    clip = write_realsense(tmp_path / "é clip.db3", RAW_FRAMES, SAMPLE_CAMERA, 0.125)
    frames, tracker = list(open_source(clip)), HandTracker()
    assert_frames_round_trip(frames)
    assert frames[2].name == f"{clip}#2" and frames[0].image is None
    np.testing.assert_allclose(predict_joints(clip), [tracker(frame)[0].joints for frame in frames], atol=0.01)


def test_recording_drops_no_frames_for_slow_consumer(tmp_path):
    depths = [np.full((48, 64), 400 + index, np.uint16) for index in range(12)]
    read_depths = []
    for frame in open_source(write_realsense(tmp_path / "a.db3", depths, SAMPLE_CAMERA, 1)):
        time.sleep(0.15)
        read_depths.append(frame.depth_mm[0, 0])
    assert read_depths == pytest.approx(range(400, 412))


@pytest.mark.parametrize("channels", [(3,), ()], ids=["color", "infrared"])
def test_realsense_depth_is_aligned_to_image(channels, tmp_path):
    # A 50 mm baseline at a depth of 476 mm gives a disparity of 50 pixels.
    image = np.zeros((480, 640, *channels), np.uint8)
    image[230:250, 250:350] = (250, 90, 20) if channels else 250
    depth = np.zeros((480, 640), np.uint16)
    depth[230:250, 300:400] = 476
    clip = write_realsense(tmp_path / "a.db3", [depth] * 3, SAMPLE_CAMERA, 1, image, baseline_mm=50)
    frames = list(open_source(clip))
    columns = np.flatnonzero(frames[-1].depth_mm[240])
    assert len(frames) == 3 and (columns[0], columns[-1]) == pytest.approx((250, 349), abs=1)
    assert [np.flatnonzero(np.atleast_3d(frame.image)[:, 300, 0])[0] for frame in frames] == [230, 231, 232]
    assert [frame.image for frame in open_source(clip, images=False)] == [None] * 3


@pytest.mark.parametrize("model", ["brown_conrady", "inverse_brown_conrady", "modified_brown_conrady"])
def test_realsense_distortion_matches_librealsense(model, tmp_path):
    import pyrealsense2 as rs

    k = rs.intrinsics()
    k.fx, k.fy, k.ppx, k.ppy = SAMPLE_CAMERA.values
    k.model, k.coeffs = getattr(rs.distortion, model), [0.14, 0.05, 0.004, 0.005, 0.1]
    path = write_realsense(tmp_path / "a.db3", RAW_FRAMES[:1], SAMPLE_CAMERA, 0.125, lens=(model, k.coeffs))
    (frame,) = open_source(path)
    expected = rs.rs2_project_point_to_pixel(k, [250, 150, 500])
    np.testing.assert_allclose(frame.camera.project([250, 150, 500])[:2], expected, atol=0.3)


@pytest.mark.parametrize(
    ("name", "encoding", "options", "atol"),
    [
        ("a.bag", "16UC1", {}, 0),
        ("a.bag", "32FC1; compressedDepth", {}, 0.2),
        ("ros2", "16UC1", {"is_bigendian": 1, "padding": 3}, 0),
        ("ros2", "16UC1; compressedDepth png", {}, 0),
        ("in-mcap", "32FC1", {}, 1e-3),
    ],
)
def test_bag_encodings_round_trip(name, encoding, options, atol, tmp_path):
    topic = "/camera/depth/image_raw" + "/compressedDepth" * ("compressed" in encoding)
    bag = write_bag(tmp_path / name, FRAMES, SAMPLE_CAMERA, encoding, [topic], **options)
    for source in (bag, *bag.glob("*.db3"), *bag.glob("*.mcap")):
        assert_frames_round_trip(list(open_source(source)), atol)


def test_ambiguous_depth_topic_error_lists_topics(tmp_path):
    bag = write_bag(tmp_path / "a.bag", FRAMES, SAMPLE_CAMERA, topics=["/camera/depth/image_raw", "/filtered"])
    for arguments in ((), ("--topic", "/absent")):
        result = run_command("tfhand", "predict", bag, *arguments)
        assert result.exit_code == 2 and "/camera/depth/image_raw (16UC1), /filtered (16UC1)" in result.stderr
    assert len(predict_joints(bag, "--topic", "filtered")) == 4


def test_bag_without_camera_info_requires_camera_option(tmp_path):
    bag = write_bag(tmp_path / "a.bag", FRAMES, None)
    assert run_command("tfhand", "predict", bag).stderr.count("give --camera") == 1
    assert len(predict_joints(bag, "--camera", SAMPLE_CAMERA_TEXT)) == 4


@pytest.mark.parametrize(("name", "fx", "k1"), [("image_raw", 540 / 2, -0.3), ("image_rect_raw", 476 / 2, None)])
def test_bag_applies_binning_and_uses_projection_for_rectified_topic(name, fx, k1, tmp_path):
    info = {"k": [540, 0, 331, 0, 541, 248, 0, 0, 1], "d": [-0.3, 0.08, 0, 0, 0], "binning_x": 2, "binning_y": 2}
    info |= {"width": 640, "height": 480}
    bag = write_bag(tmp_path / "b", [FRAMES[0][::2, ::2]], SAMPLE_CAMERA, topics=[f"/camera/depth/{name}"], info=info)
    ((camera),) = (frame.camera for frame in open_source(bag))
    assert (camera.fx, camera.size, camera.lens and camera.lens.k1) == (fx, (320, 240), k1)


def test_real_frames_give_same_joints_in_every_recording_format(data_directory, tmp_path):
    camera = Camera(476.007, 476.007, 313.683, 242.755)
    paths = sorted((data_directory / "sr305").iterdir(), key=lambda path: int(path.stem))
    stored = [np.asarray(Image.open(path)) for path in paths]
    expected = predict_joints(
        data_directory / "sr305", "--camera", ",".join(map(str, camera.values)), "--depth-unit", 0.125
    )
    lossless_sources = [write_realsense(tmp_path / "a.db3", stored, camera, 0.125)]
    lossless_sources += [
        write_bag(tmp_path / name, [frame / 8 for frame in stored], camera, "32FC1") for name in ("a.bag", "ros2")
    ]
    for source in lossless_sources:
        assert np.linalg.norm(predict_joints(source) - expected, axis=2).mean() < 0.5
    # 16UC1 stores integer millimeters.
    rounded = write_bag(tmp_path / "b.bag", [frame / 8 for frame in stored], camera)
    assert np.linalg.norm(predict_joints(rounded) - expected, axis=2).mean() < 2


@pytest.mark.parametrize("name", ["a.db3", "a.bag", "in-mcap", "a.mp4"])
def test_truncated_recording_is_reported_and_next_source_is_processed(name, tmp_path):
    path = tmp_path / name
    if name == "a.db3":
        write_realsense(path, RAW_FRAMES, SAMPLE_CAMERA, 0.125)
    elif name == "a.mp4":
        write_video(path, [np.zeros((48, 64, 3), np.uint8)] * 3)
    else:
        path = next(write_bag(path, FRAMES, SAMPLE_CAMERA).glob("*.mcap"), path)
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    result = run_command("tfhand", "predict", path, SAMPLE_FRAME, "--camera", SAMPLE_CAMERA_TEXT)
    assert result.exit_code == 2 and f"{path}: " in result.stderr and "cut short" in result.stderr
    assert "sample.png  hands: right" in result.stdout


def test_video_yields_timestamped_rgb_frames_that_can_be_identified(palm_photo_directory, tmp_path):
    image = np.asarray(Image.open(get_photo_path(palm_photo_directory, 0, 2)).convert("L"))
    video = write_video(tmp_path / "a.mp4", [(image[..., None] * (1, 0.85, 0.7)).astype(np.uint8)] * 3)
    frames = list(open_source(video))
    assert [frame.time_s for frame in frames] == pytest.approx([0, 0.04, 0.08])
    assert np.argsort(frames[0].image.mean(axis=(0, 1))).tolist() == [2, 1, 0]
    recognizer = PalmRecognizer("shipped", tmp_path / "g.db")
    recognizer.enroll("ada", [get_photo_path(palm_photo_directory, 0, 0), get_photo_path(palm_photo_directory, 0, 1)])
    assert recognizer.identify(frames[0]).name == "ada"
    assert "holds no depth" in run_command("tfhand", "predict", video).stderr


def test_directory_source_yields_frames_in_natural_order(tmp_path):
    for name in ("f10.png", "f9.png"):
        shutil.copy(SAMPLE_FRAME, tmp_path / name)
    frames = list(open_source(tmp_path, camera=SAMPLE_CAMERA))
    assert [frame.name for frame in frames] == [str(tmp_path / "f9.png"), str(tmp_path / "f10.png")]
    assert HandTracker()(frames[0])[0].side == "right"


@pytest.mark.parametrize(
    ("source", "module", "extra"),
    [("realsense", "pyrealsense2", "realsense"), ("a.bag", "rosbags.rosbag1", "ros"), ("webcam", "cv2", "video")],
)
def test_missing_library_error_names_extra(source, module, extra, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "a.bag").write_text("#ROSBAG")
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(InputError, match=rf"tfhand\[{extra}\]"):
        next(open_source(source))


def test_realsense_depth_holes_do_not_mask_aligned_image(tmp_path):
    depth = np.full((48, 64), 500, np.uint16)
    depth[20:26, 30:36] = 0
    image = np.full((48, 64, 3), 99, np.uint8)
    path = write_realsense(tmp_path / "a.db3", [depth] * 3, Camera(60, 60, 32, 24), 1, image)
    frame = list(open_source(path))[-1]
    assert not frame.depth_mm[20:26, 30:36].any() and (frame.image == 99).all()
