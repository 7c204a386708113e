"""Bags as compressors, OrbbecViewer and ROS drivers write them."""

import io
import struct

import numpy as np
import pytest
from PIL import Image

from benchmarks.common.recording_writers import encode_rvl, write_bag
from benchmarks.common.vendor_recordings import write_orbbec_bag
from input_helpers import HALF_CAMERA, HALF_CAMERA_TEXT, HALF_DEPTH, assert_predicts_sample_hand
from tfedge import InputError, open_source
from tfedge.io.distortion import DistortionModel

FRAMES = [HALF_DEPTH.astype(np.float32)]


def encode_image(pixels, format_name):
    Image.fromarray(pixels).save(buffer := io.BytesIO(), format_name)
    return np.frombuffer(buffer.getvalue(), np.uint8)


def test_orbbec_bag_gives_hand(tmp_path):
    assert_predicts_sample_hand(write_orbbec_bag(tmp_path / "a.bag", [HALF_DEPTH]), "--camera", HALF_CAMERA_TEXT)


def test_orbbec_bag_supplies_camera_and_unit(tmp_path):
    profile = struct.pack("<2B48x3H12fB", 3, 8, 320, 240, 30, *HALF_CAMERA.values, 1, 2, 3, 4, 5, 6, 0.5, 0.25, 4)
    records = [("/cam/streamProfileType_3", profile), ("/cam/property", struct.pack("<IIfI", 176, 4, 0.2, 4))]
    (frame,) = open_source(write_orbbec_bag(tmp_path / "a.bag", [HALF_DEPTH * 5], records))
    assert frame.camera.values == HALF_CAMERA.values and np.allclose(frame.depth_mm, HALF_DEPTH)
    assert frame.camera.lens == DistortionModel(1, 2, 0.5, 0.25, 3, 4, 5, 6)


def test_orbbec_bag_of_disparity_is_rejected(tmp_path):
    records = [("/cam/disparityParam", b""), ("/cam/property", struct.pack("<4I", 85, 4, 0, 4))]
    with pytest.raises(InputError, match="its frames are disparity"):
        next(open_source(write_orbbec_bag(tmp_path / "a.bag", [HALF_DEPTH], records)))


@pytest.mark.parametrize(("name", "compression"), [("a", "FILE"), ("a", "MESSAGE"), ("mcap", "FILE")])
def test_compressed_bag_is_read_by_directory_parent_or_file(name, compression, tmp_path):
    bag = write_bag(tmp_path / name, FRAMES, HALF_CAMERA, compression=compression)
    for source in (bag, tmp_path, next(bag.glob(f"{name}*.*"))):
        assert_predicts_sample_hand(source)


@pytest.mark.parametrize(
    ("format_name", "expected_text"), [("JPEG", "JPEG, which has 8 bits, so it is lost"), ("PNG", "to 8 bits")]
)
def test_depth_compressed_to_8_bits_is_rejected_as_lost(format_name, expected_text, tmp_path):
    data = encode_image((HALF_DEPTH // 8).astype(np.uint8), format_name)
    overrides = {"format": f"16UC1; {format_name.lower()} compressed ", "data": data}
    bag = write_bag(tmp_path / "a.bag", FRAMES, HALF_CAMERA, "16UC1; compressedDepth", overrides=overrides)
    with pytest.raises(InputError, match=expected_text):
        next(open_source(bag))


@pytest.mark.parametrize(
    ("encoding", "overrides"),
    [
        *(("16UC1", {"encoding": name}) for name in ("mono16", "16SC1", "TYPE_16UC1", "16uc1", "Z16")),
        ("16UC1", {"step": 0}),
        ("16UC1", {"step": 320}),
        ("32FC1", {"data": FRAMES[0].view(np.uint8).ravel()}),
        ("32FC1", {"encoding": "64FC1", "step": 2560, "data": (HALF_DEPTH / 1000).view(np.uint8).ravel()}),
        ("16UC1; compressedDepth", {"format": "png", "data": encode_image(HALF_DEPTH, "PNG")}),
    ],
)
def test_driver_encodings_give_same_depth(encoding, overrides, tmp_path):
    (frame,) = open_source(write_bag(tmp_path / "a.bag", FRAMES, HALF_CAMERA, encoding, overrides=overrides))
    np.testing.assert_allclose(frame.depth_mm, HALF_DEPTH, atol=1e-3)


def write_rvl_bag(path, data, encoding="16UC1", scale=0, offset=0):
    data = np.frombuffer(struct.pack("<Iff", 0, scale, offset) + data, np.uint8)
    overrides = {"format": f"{encoding}; compressedDepth rvl", "data": data}
    return write_bag(path, FRAMES, HALF_CAMERA, "16UC1; compressedDepth", overrides=overrides)


@pytest.mark.parametrize(
    "depth",
    [HALF_DEPTH, np.maximum(HALF_DEPTH, 1), HALF_DEPTH * 0, np.where(HALF_DEPTH > 1000, 65000, HALF_DEPTH)],
    ids=["sample", "no zeros", "only zeros", "over 15 bits"],
)
def test_rvl_gives_exact_depth(depth, tmp_path):
    (frame,) = open_source(write_rvl_bag(tmp_path / "a.bag", encode_rvl(depth)))
    assert np.array_equal(frame.depth_mm, depth)


def test_rvl_of_inverse_depth_gives_hand(tmp_path):
    inverse = np.where(HALF_DEPTH > 0, 10_100_000 / np.maximum(HALF_DEPTH, 1) - 1009, 0).astype(np.uint16)
    assert_predicts_sample_hand(write_rvl_bag(tmp_path / "a.bag", encode_rvl(inverse), "32FC1", 10_100, -1009))


def test_damaged_rvl_is_rejected(tmp_path):
    data = encode_rvl(HALF_DEPTH)
    resized = [struct.pack("<2I", *size) + data[8:] for size in ((320, 120), (320, 241), (0, 0), (2**31, 2**31))]
    for index, damaged in enumerate([data[:5], data[:8], data[:-8], data[:8] + b"\xff" * 64 + data[8:], *resized]):
        with pytest.raises(InputError, match=r"RVL.*damaged|limit"):
            next(open_source(write_rvl_bag(tmp_path / f"{index}.bag", damaged)))


def test_infrared_topic_is_not_a_second_depth_topic(tmp_path):
    topics = "/camera/depth/image_raw", "/camera/sd/image_ir", "/camera/depth/confidence"
    assert len(list(open_source(write_bag(tmp_path / "a.bag", FRAMES, HALF_CAMERA, topics=topics)))) == 1


@pytest.mark.parametrize(
    "info",
    [
        {"k": [0] * 9},
        {"k": [0] * 8 + [1]},
        {"k": [np.nan] * 9, "d": [np.nan] * 5},
        {"p": [0] * 12, "k": [238, 0, 160, 0, 238, 120, 0, 0, 0], "d": [], "distortion_model": ""},
        {"width": 240, "height": 320},
        {"width": 1920, "height": 1080},
        {"width": 640, "height": 480, "k": [476, 0, 320.5, 0, 476, 240.5, 0, 0, 1]},
    ],
)
def test_driver_camera_infos_give_same_camera(info, tmp_path):
    (frame,) = open_source(write_bag(tmp_path / "a.bag", FRAMES, HALF_CAMERA, info=info))
    assert (frame.camera.values, frame.camera.size, frame.camera.lens) == (HALF_CAMERA.values, (320, 240), None)
