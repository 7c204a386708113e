"""RealSense's profile selection, on software devices, and the playback of colour with depth."""

import sqlite3
from contextlib import closing

import numpy as np
import pyrealsense2 as rs
import pytest

from benchmarks.common.recording_writers import write_realsense
from tfedge import Camera, InputError, open_source
from tfedge.io.sources.capture_settings import parse_capture_settings
from tfedge.io.sources.realsense_profiles import select_profiles

SIZES = [(1920, 1080), (1280, 720), (848, 480), (640, 480), (640, 360), (480, 270), (424, 240)]
# Each model's baseline in millimeters, and its depth's focal length at 1280x720.
MODELS = {"D415": (55, 930), "D435": (50, 640), "D455": (95, 640)}


def create_device(baseline_mm, focal_length):
    device, sensors = rs.software_device(), []
    for stream_type, formats, sizes in (
        (rs.stream.depth, [rs.format.z16], SIZES[1:]),
        (rs.stream.color, [rs.format.yuyv, rs.format.rgb8], SIZES),
    ):
        sensors.append(device.add_sensor(stream_type.name))
        for (width, height), fps, pixel_format in ((s, r, f) for s in sizes for r in (6, 30, 60) for f in formats):
            stream, intrinsics = rs.video_stream(), rs.intrinsics()
            intrinsics.width, intrinsics.height, intrinsics.fx = width, height, focal_length * height / 720
            stream.type, stream.fmt, stream.fps, stream.uid = stream_type, pixel_format, fps, len(sensors)
            stream.width, stream.height, stream.index, stream.intrinsics = width, height, 0, intrinsics
            sensors[-1].add_video_stream(stream)
    sensors[0].add_read_only_option(rs.option.stereo_baseline, baseline_mm)
    return device


@pytest.mark.parametrize(
    ("model", "settings", "expected"),
    [
        ("D415", "", [(640, 360, 30), (1280, 720, 30)]),
        ("D435", "", [(848, 480, 30), (1280, 720, 30)]),
        ("D455", "", [(480, 270, 30), (1280, 720, 30)]),
        ("D455", "size=1280x720,image_size=1920x1080,fps=6", [(1280, 720, 6), (1920, 1080, 6)]),
    ],
)
def test_profiles_reach_25_cm_unless_overridden(model, settings, expected):
    profiles = select_profiles(rs, device := create_device(*MODELS[model]), parse_capture_settings(settings), True)
    assert [(profile.width(), profile.height(), profile.fps()) for profile in profiles] == expected
    assert profiles[1].format() == rs.format.rgb8
    with pytest.raises(InputError, match="Its modes are: 424x240 at 6, 30, 60; "):
        select_profiles(rs, device, parse_capture_settings("fps=25"), False)


@pytest.fixture(scope="module")
def recording(tmp_path_factory):
    """Six frames of a 100 mm square at 500 mm, with a D435's geometry at a quarter of its resolution."""
    depths = [np.pad(np.full((21, 21), 500 + index, np.uint16), ((50, 49), (96, 95))) for index in range(6)]
    # In the image, the square is 46 pixels wide, and the baseline shifts it 7 pixels to the left.
    image = np.zeros((180, 320, 3), np.uint8)
    image[67:113, 130:176] = 200
    path, cameras = (
        tmp_path_factory.mktemp("realsense") / "a.db3",
        (Camera(106, 106, 106, 60), Camera(230, 230, 160, 90)),
    )
    return write_realsense(path, depths, cameras[0], 1, image, baseline_mm=15, image_camera=cameras[1])


def test_every_frame_keeps_its_full_image_with_depth_aligned_to_it(recording):
    frames = list(open_source(recording))
    assert [frame.depth_mm.max() for frame in frames] == pytest.approx(range(500, 506))
    assert [np.flatnonzero(frame.image[:, 150, 0])[0] for frame in frames] == list(range(67, 73))
    rows, columns = np.nonzero(frames[0].depth_mm)
    assert (rows.min(), rows.max(), columns.min(), columns.max()) == pytest.approx((67, 112, 130, 175), abs=1)
    assert frames[0].camera == Camera(230, 230, 160, 90, (320, 180)) and frames[0].depth_mm.shape == (180, 320)
    assert next(open_source(recording, images=False)).camera == Camera(106, 106, 106, 60, (212, 120))


def test_damaged_frame_raises_instead_of_ending_the_recording(recording, tmp_path, monkeypatch):
    monkeypatch.setattr("tfedge.io.sources.realsense.FRAME_TIMEOUT_S", 0.5)
    (tmp_path / "a.db3").write_bytes(recording.read_bytes())
    with closing(sqlite3.connect(tmp_path / "a.db3")) as database, database:
        topics = "SELECT id FROM topics WHERE name LIKE '%Depth_0/image/data%'"
        last_frame = f"SELECT max(id) FROM messages WHERE topic_id IN ({topics})"
        database.execute(f"UPDATE messages SET data = substr(data, 1, 60) WHERE id = ({last_frame})")
    with pytest.raises(InputError, match=r"a\.db3: .*damaged.* of 6 frames"):
        list(open_source(tmp_path / "a.db3", images=False))
