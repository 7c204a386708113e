"""Damaged and rotated videos, and Azure Kinect's recordings and calibration."""

import struct

import av
import numpy as np
import pytest
from PIL import Image

from benchmarks.common.vendor_recordings import add_stream, build_azure_calibration, write_azure
from helpers import run_command
from input_helpers import DEPTH, assert_predicts_sample_hand, create_sample_recognizer
from tfedge import Camera, InputError, open_source
from tfedge.io.distortion import DistortionModel
from tfedge.palms.sample_data import load_sample_image

IMAGE = np.kron(np.random.default_rng(0).integers(0, 255, (6, 8), np.uint8), np.ones((8, 8), np.uint8))
# The sample frame in the narrow unbinned mode, whose camera is then 476,476,320,288.
NARROW_DEPTH = np.pad(DEPTH, ((48, 48), (0, 0)))


def encode_video(path, images, codec="libx264", first_pts=0):
    options = {"movflags": "faststart"} if path.suffix == ".mp4" else {}
    with av.open(path, "w", options=options) as container:
        stream = add_stream(container, codec, images[0].shape, "yuv420p")
        for pts, image in enumerate(images, first_pts):
            frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(image), format="gray")
            frame.pts = pts
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


def set_display_matrix(path, a, b, c, d):
    """Replace the matrix in the MP4's track header, which maps (x, y) to (a x + c y, b x + d y)."""
    content = bytearray(path.read_bytes())
    struct.pack_into(">5i", content, content.index(b"tkhd") + 44, a << 16, b << 16, 0, c << 16, d << 16)
    path.write_bytes(content)


@pytest.mark.parametrize(
    ("matrix", "expected"),
    [
        ((-1, 0, 0, 1), IMAGE[:, ::-1]),
        ((1, 0, 0, -1), IMAGE[::-1]),
        ((-1, 0, 0, -1), IMAGE[::-1, ::-1]),
        ((0, 1, -1, 0), np.rot90(IMAGE, -1)),
        ((0, -1, 1, 0), np.rot90(IMAGE)),
        ((0, 1, 1, 0), IMAGE.T),
        ((0, -1, -1, 0), IMAGE[::-1, ::-1].T),
    ],
)
def test_display_matrix_is_applied(matrix, expected, tmp_path):
    set_display_matrix(path := encode_video(tmp_path / "a.mp4", [IMAGE]), *matrix)
    (frame,) = open_source(path)
    assert np.abs(frame.image[..., 1] - expected.astype(float)).mean() < 6


def test_mirrored_video_is_identified_and_its_truncation_fails_the_command(tmp_path):
    gallery = create_sample_recognizer(tmp_path / "g.db").gallery.path
    set_display_matrix(path := encode_video(tmp_path / "a.mp4", [np.asarray(load_sample_image()).T] * 8), 0, 1, 1, 0)
    result = run_command("tfpalm", "identify", path, "--gallery", gallery)
    assert result.exit_code == 0 and "name: ada" in result.stdout
    path.write_bytes(path.read_bytes()[:-5])
    result = run_command("tfpalm", "identify", path, "--gallery", gallery)
    assert result.exit_code == 2 and f"{path}: the video is damaged or cut short" in result.stderr


@pytest.mark.parametrize(("name", "codec"), [("a.mp4", "libx264"), ("a.mkv", "libx264"), ("a.avi", "mpeg4")])
def test_damage_raises_after_the_intact_frames(name, codec, tmp_path):
    path = encode_video(tmp_path / name, [np.roll(IMAGE, 3 * index, axis=1) for index in range(20)], codec)
    assert len(list(open_source(path))) == 20
    with av.open(path) as container:
        offsets = [packet.pos for packet in container.demux() if packet.size]
    content, start, end = path.read_bytes(), offsets[12], offsets[15]
    for damaged in (content[:start], content[: start + 9], content[:start] + bytes(end - start) + content[end:]):
        path.write_bytes(damaged)
        frames = []
        with pytest.raises(InputError, match=rf"{name}: .*damaged or cut short"):
            frames.extend(open_source(path))
        assert 8 <= len(frames) < 20


@pytest.mark.parametrize(("prefix_bytes", "suffix_bytes"), [(0, 0), (4, 0), (0, 16)], ids=["ts", "m2ts", "dvb"])
def test_transport_stream_that_ends_inside_a_packet_raises(prefix_bytes, suffix_bytes, tmp_path):
    path = encode_video(tmp_path / "a.ts", [np.roll(IMAGE, 3 * index, axis=1) for index in range(20)])
    with av.open(path) as container:
        cut_index = [packet.pos for packet in container.demux()][12] // 188
    packets = np.frombuffer(path.read_bytes(), np.uint8).reshape(-1, 188)
    packets = np.pad(packets, ((0, 0), (prefix_bytes, suffix_bytes)))
    # A capture of a broadcast may start inside a packet.
    path.write_bytes(bytes(50) + packets.tobytes())
    assert len(list(open_source(path))) == 20
    for tail in (b"G", b"G" + bytes(4096), bytes(packets[cut_index:].size)):
        path.write_bytes(packets[:cut_index].tobytes() + tail)
        frames = []
        with pytest.raises(InputError, match=r"a\.ts: .*damaged or cut short"):
            frames.extend(open_source(path))
        assert len(frames) == 12


def test_video_that_is_trimmed_by_an_edit_list_is_not_damaged(tmp_path):
    assert len(list(open_source(encode_video(tmp_path / "a.mp4", [IMAGE] * 20, first_pts=-5)))) == 15


def test_playlist_with_a_video_suffix_is_not_followed(tmp_path):
    encode_video(tmp_path / "other.mp4", [IMAGE])
    (tmp_path / "a.mp4").write_text("ffconcat version 1.0\nfile other.mp4\n")
    with pytest.raises(InputError, match="not a readable video"):
        next(open_source(tmp_path / "a.mp4"))


def test_azure_recording_gives_depth_infrared_and_camera(tmp_path):
    depth = NARROW_DEPTH[::2, ::2]
    write_azure(tmp_path / "a.mkv", [depth])
    (frame,) = open_source(tmp_path / "a.mkv")
    assert np.array_equal(frame.depth_mm, depth) and np.array_equal(frame.image, depth + 7)
    assert frame.camera.values == (238, 238, 159.75, 143.75)
    assert_predicts_sample_hand(tmp_path / "a.mkv")


@pytest.mark.parametrize("step", [1, 2], ids=["unbinned", "binned"])
def test_azure_calibration_follows_the_frame_size(step, tmp_path):
    (tmp_path / "c.json").write_text(build_azure_calibration())
    Image.fromarray(NARROW_DEPTH[::step, ::step]).save(tmp_path / "a.png")
    assert_predicts_sample_hand(tmp_path / "a.png", "--camera", tmp_path / "c.json")


def test_azure_calibration_gives_wide_modes_and_distortion(tmp_path):
    # Its order is k1 to k6, the center of distortion, p2 and p1.
    (tmp_path / "c.json").write_text(build_azure_calibration((1, 2, 3, 4, 5, 6, 0, 0, 0.002, 0.001)))
    camera = Camera.parse(tmp_path / "c.json")
    assert camera.values == (476, 476, 320, 288) and camera.lens == DistortionModel(1, 2, 0.001, 0.002, 3, 4, 5, 6)
    assert camera.select_mode((1024, 1024)).values == (476, 476, 512, 468)
    assert camera.select_mode((512, 512)).values == (238, 238, 255.75, 233.75)
