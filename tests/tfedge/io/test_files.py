"""Depth, calibration and point cloud file formats, file discovery, and atomic writes."""

import contextlib
import io
import os
import struct
import time
import zlib

import numpy as np
import open3d
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from helpers import BUNDLED_HAND_MODEL, run_python
from tfedge import Camera, InputError, read_depth, read_points
from tfedge.io.depth import decode_depth16
from tfedge.io.file_types import FileType
from tfedge.io.files import atomic_write, find_files
from tfedge.runtime.tflite_file import read_metadata

DEPTH = np.arange(300, 300 + 16 * 12 * 9, 9, dtype=np.uint16).reshape(12, 16)
POINTS = np.array([[1.5, -2.25, 300], [4, 5.5, 601.125], [7, 8, 9]])


@pytest.mark.parametrize("name", ["a.png", "a.tif", "é b.TIFF", "a.pgm", "A.PNG"])
def test_read_depth_decodes_16_bit_images(name, tmp_path):
    Image.fromarray(DEPTH).save(tmp_path / name)
    np.testing.assert_array_equal(read_depth(tmp_path / name), DEPTH)
    np.testing.assert_array_equal(read_depth(tmp_path / name, 0.125), DEPTH / 8)


@pytest.mark.parametrize(
    "content",
    [b"P5 16 12 4095\n" + DEPTH.astype(">u2").tobytes(), b"P2 16 12 4095\n" + " ".join(map(str, DEPTH.flat)).encode()],
    ids=["binary", "text"],
)
def test_pgm_with_a_lower_maximum_keeps_its_values(content, tmp_path):
    (tmp_path / "a.pgm").write_bytes(content)
    np.testing.assert_array_equal(read_depth(tmp_path / "a.pgm"), DEPTH)


def test_float_meters_and_invalid_depth_values_are_decoded(tmp_path):
    meters, codes, expected = DEPTH / np.float32(1000), DEPTH.copy(), DEPTH.copy()
    meters[0, :3], codes[0, :3], expected[0, :3] = (np.nan, np.inf, -np.inf), (0, 32001, 65535), 0
    np.save(tmp_path / "m.npy", meters)
    np.save(tmp_path / "c.npy", codes[..., None])
    Image.fromarray(meters).save(tmp_path / "m.tiff")
    for name in ("m.npy", "c.npy", "m.tiff"):
        np.testing.assert_allclose(read_depth(tmp_path / name), expected, atol=1e-3)


def test_nyu_packing_is_decoded_and_colorized_depth_is_rejected(tmp_path):
    from matplotlib import colormaps

    Image.fromarray(np.dstack([DEPTH * 0, DEPTH // 256, DEPTH % 256]).astype(np.uint8)).save(tmp_path / "nyu.png")
    np.testing.assert_array_equal(read_depth(tmp_path / "nyu.png"), DEPTH)
    gray_levels = (DEPTH // 8).astype(np.uint8)
    for image in (
        gray_levels,
        colormaps["jet"](gray_levels, bytes=True),
        colormaps["winter"](gray_levels, bytes=True)[..., :3],
    ):
        Image.fromarray(image).save(tmp_path / "picture.png")
        with pytest.raises(InputError, match=r"picture\.png: .*export the raw depth as a 16-bit PNG"):
            read_depth(tmp_path / "picture.png")


def test_depth16_masks_confidence_and_skips_padding():
    rows = np.array([[500, 500 | 1 << 13, 0xFFFF], [8191 | 7 << 13, 700 | 2 << 13, 0xFFFF]], "<u2")
    np.testing.assert_array_equal(decode_depth16(rows.tobytes(), 2, 2, 6), [[500, 0], [8191, 700]])


def test_oversized_input_is_rejected_from_header(tmp_path):
    def build_chunk(chunk_type, body):
        return struct.pack(">I", len(body)) + chunk_type + body + struct.pack(">I", zlib.crc32(chunk_type + body))

    header = build_chunk(b"IHDR", struct.pack(">IIBBBBB", 9000, 9000, 16, 0, 0, 0, 0))
    (tmp_path / "a.png").write_bytes(b"\x89PNG\r\n\x1a\n" + header + build_chunk(b"IDAT", b""))
    (tmp_path / "a.bin").write_bytes(np.array([99999, 99999, 0, 0, 0, 0], "<i4").tobytes())
    (tmp_path / "a.ply").write_text("ply\nformat ascii 1.0\nelement vertex 4000000000\nend_header\n")
    with (tmp_path / "big.npy").open("wb") as file:
        file.truncate(2**30 + 1)
    for name, read in (("a.png", read_depth), ("a.bin", read_depth), ("a.ply", read_points), ("big.npy", read_depth)):
        with pytest.raises(InputError, match=f"{name}: .*the limit of"):
            read(tmp_path / name)


def test_pickled_arrays_are_rejected(tmp_path):
    np.save(tmp_path / "a.npy", np.array([{}], object))
    with pytest.raises(InputError, match="not a whole NPY file of numbers"):
        read_depth(tmp_path / "a.npy")


@pytest.mark.parametrize("text", ["1,2,3", "0,476,320,240", "nan,1,1,1", "absent.json"])
def test_invalid_camera_text_is_rejected(text):
    with pytest.raises(InputError, match="camera"):
        Camera.parse(text)


def test_resolution_mismatch_error_names_expected_size():
    with pytest.raises(InputError, match=r"frame is 640x480.*suggests 320x240"):
        Camera(240, 240, 160, 120).check_frame_shape((480, 640))
    with pytest.raises(InputError, match="camera is for 640x480"):
        Camera.parse("nyu").check_frame_shape((480, 848))


@given(
    separator=st.sampled_from([",", ", ", ";", "\t", " ", "   "]),
    decimal_comma=st.booleans(),
    header_text=st.sampled_from(
        ["", "3\n", "Scan of 2 May\n", "x{0}y{0}z\n", "# a, b\nX (mm){0}Y (mm){0}Z (mm)\n", "//X{0}Y{0}Z\n"]
    ),
    line_ending=st.sampled_from(["\n", "\r\n", "\r\r\n", "\r", "\n\n"]),
    extra=st.sampled_from([[], ["255", "0", "17"]]),
    bom=st.sampled_from(["", "\ufeff"]),
)
def test_text_cloud_dialects_parse_to_same_points(
    tmp_path_factory, separator, decimal_comma, header_text, line_ending, extra, bom
):
    def format_field(value):
        text = f"{value:g}"
        return text if not decimal_comma else ('"{}"' if "," in separator else "{}").format(text.replace(".", ","))

    expected = np.vstack([POINTS, [np.nan] * 3])
    rows = [separator.join([*map(format_field, point), *extra]) for point in expected]
    path = tmp_path_factory.mktemp("cloud") / "a.csv"
    path.write_bytes((bom + header_text.format(separator) + line_ending.join(rows) + line_ending).encode())
    np.testing.assert_array_equal(read_points(path), expected)


def test_header_selects_columns_and_error_names_invalid_line(tmp_path):
    (tmp_path / "a.csv").write_text(",z,y,x\n0,3,2,1\n1,6,5,4\n")
    np.testing.assert_array_equal(read_points(tmp_path / "a.csv"), [[1, 2, 3], [4, 5, 6]])
    (tmp_path / "a.csv").write_text(",0,1,2\n0,1,2,3\n1,4,5,6\n")
    np.testing.assert_array_equal(read_points(tmp_path / "a.csv"), [[1, 2, 3], [4, 5, 6]])
    (tmp_path / "a.csv").write_text("x,y,z\n1,n/a,3\n4,5,6\n")
    with pytest.raises(InputError, match="line 2: expected a number, got 'n/a'"):
        read_points(tmp_path / "a.csv")
    (tmp_path / "a.csv").write_text("1,2,3\n\n4,five,6\n")
    with pytest.raises(InputError, match=r"a\.csv: line 3: expected a number, got 'five'"):
        read_points(tmp_path / "a.csv")


def test_unicode_minus_parses_and_spreadsheet_errors_raise(tmp_path):
    (tmp_path / "a.csv").write_text("#X,Y,Z\n\N{MINUS SIGN}1,2,3\n#again\n4,5,6\n", encoding="utf-8")
    np.testing.assert_array_equal(read_points(tmp_path / "a.csv"), [[-1, 2, 3], [4, 5, 6]])
    for text, line in (("#DIV/0!,2,3\n4,5,6\n", 1), ("1,2,3\n#N/A,5,6\n", 2)):
        (tmp_path / "a.csv").write_text(text)
        with pytest.raises(InputError, match=f"line {line}: expected a number, got '#"):
            read_points(tmp_path / "a.csv")
    (tmp_path / "a.csv").write_text("1;2;1.003,5\n")
    with pytest.raises(InputError, match=r"thousands separators.*line 1 starts '1;2;1\.003,5'"):
        read_points(tmp_path / "a.csv")


@pytest.mark.parametrize("suffix", ["ply", "pcd"])
@pytest.mark.parametrize("as_text", [True, False])
def test_ply_and_pcd_round_trip_and_truncation_raises(suffix, as_text, tmp_path):
    points = np.tile(POINTS, (50, 1))
    path = tmp_path / f"a.{suffix}"
    open3d.io.write_point_cloud(
        str(path), open3d.geometry.PointCloud(open3d.utility.Vector3dVector(points)), write_ascii=as_text
    )
    path = path.rename(tmp_path / f"é a.{suffix.upper()}")
    np.testing.assert_allclose(read_points(path), points, atol=1e-3)
    path.write_bytes(path.read_bytes()[:-400])
    with pytest.raises(InputError, match="cut short"):
        read_points(path)


def test_find_files_sorts_naturally_and_skips_hidden_files(tmp_path):
    for name in ("frame10.png", "frame9.PNG", "._frame9.png", ".DS_Store", "Thumbs.db", "frame 1é.png"):
        (tmp_path / name).write_bytes(b"x")
    names = [path.name for path in find_files([tmp_path], [FileType.IMAGE])]
    assert names == ["frame9.PNG", "frame10.png", "frame 1é.png"]


def test_symlinks_are_followed_once_and_cycles_terminate(tmp_path):
    for name in ("data/b", "elsewhere", "beside"):
        (tmp_path / name).mkdir(parents=True)
        (tmp_path / name / "f.png").touch()
    links = {"a": "data/b", "b/up": ".", "c": "elsewhere", "d": "elsewhere"}
    links |= dict.fromkeys(["b/x", "b/y", "c/z"], "data")
    for name, target in links.items():
        (tmp_path / "data" / name).symlink_to(tmp_path / target)
    code = "import sys; from tfedge.io.files import *; print(*find_files(sys.argv[1:], [FileType.IMAGE]))"
    paths = run_python("import signal; signal.alarm(20); " + code, tmp_path / "data").stdout.split()
    assert paths == [str(tmp_path / "data" / name / "f.png") for name in "bc"]


def test_atomic_write_removes_only_stale_temporary_files(tmp_path):
    writer = "with atomic_write(Path(sys.argv[1])) as scratch: scratch.write_text('half'); os._exit(0)"
    run_python(
        "import os, sys; from pathlib import Path; from tfedge.io.files import atomic_write\n" + writer, tmp_path / "a"
    )
    (temporary_file,) = tmp_path.iterdir()
    for age_s, is_kept in ((60, True), (7200, False)):
        os.utime(temporary_file, (time.time() - age_s,) * 2)
        with atomic_write(tmp_path / "a") as temporary_path:
            temporary_path.write_text("whole")
        assert temporary_file.exists() == is_kept and (tmp_path / "a").read_text() == "whole"


def encode_png():
    Image.fromarray(DEPTH).save(buffer := io.BytesIO(), "PNG")
    return buffer.getvalue()


@given(st.sampled_from([b"", encode_png()[:60], b"\x93NUMPY\x01\x00", b"1 2 3\n", b"k: "]), st.binary(max_size=200))
def test_random_bytes_raise_only_input_errors_with_path(tmp_path_factory, prefix, payload):
    directory = tmp_path_factory.mktemp("garbage")
    readers = {"png": read_depth, "npy": read_depth, "bin": read_depth, "xyz": read_points, "yaml": Camera.parse}
    for suffix, read in readers.items():
        (path := directory / f"a.{suffix}").write_bytes(prefix + payload)
        try:
            read(path)
        except InputError as error:
            assert str(error).startswith(str(path))


@given(st.integers(0, 1_000_000))
def test_truncated_model_is_rejected_or_keeps_metadata(length):
    content = BUNDLED_HAND_MODEL.read_bytes()
    with contextlib.suppress(InputError):
        assert read_metadata(content[:length]) == read_metadata(content)
