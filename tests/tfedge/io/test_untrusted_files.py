"""PLY and PCD layouts, and files whose headers would crash or hang a reader that trusted them."""

import json
import struct

import lzf
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from helpers import run_python
from tfedge import Camera, InputError, read_points
from tfedge.hands.sample_data import load_sample_points

POINTS = np.array([[1.5, -2.25, 300], [4, 5.5, 601.125]], np.float32)
XYZ = "property float x\nproperty float y\nproperty float z\n"


def build_ply(header, data, encoding="binary_little_endian"):
    return f"ply\nformat {encoding} 1.0\n{header}end_header\n".encode() + data


def build_pcd(data, encoding, point_count=2, fields="FIELDS x y z\nSIZE 4 4 4\nTYPE F F F\nCOUNT 1 1 1\n"):
    if encoding == "binary_compressed":
        compressed = lzf.compress(data, 2 * len(data))
        data = struct.pack("<II", len(compressed), len(data)) + compressed
    return f"# .PCD\n{fields}WIDTH {point_count}\nHEIGHT 1\nPOINTS {point_count}\nDATA {encoding}\n".encode() + data


FACES = "element face 2\nproperty list uchar int vertex_indices\n"
PADDED_FIELDS = "FIELDS _ z y x\nSIZE 1 8 8 8\nTYPE U F F F\nCOUNT 3 1 1 1\n"
VALID_FILES = {
    "long comment.ply": build_ply(f"comment {'é' * 1100}\nelement vertex 2\n{XYZ}", POINTS.tobytes()),
    "big-endian.ply": build_ply(
        "element vertex 2\nproperty uchar red\nproperty double z\nproperty float32 y\nproperty float x\n",
        b"".join(struct.pack(">Bdff", 9, *point[::-1]) for point in POINTS),
        "binary_big_endian",
    ),
    "faces first.ply": build_ply(
        f"{FACES}element vertex 2\n{XYZ}property list uchar uchar views\n",
        b"\3" + bytes(12) + b"\4" + bytes(16) + POINTS[0].tobytes() + b"\2ab" + POINTS[1].tobytes() + b"\0",
    ),
    "text.ply": build_ply(
        f"{FACES}element vertex 2\n{XYZ}", b"3 0 1 1\n\n3 1 0 0\n1,5 -2,25 300\n4 5,5 601,125", "ascii"
    ).replace(b"\n", b"\r\n"),
    "padded.pcd": build_pcd(b"".join(struct.pack("<3x3d", *p[::-1]) for p in POINTS), "binary", 2, PADDED_FIELDS),
    "text.pcd": build_pcd(b"0 0 0 300 -2.25 1.5\n0 0 0 601.125 5.5 4\n", "ascii", 2, PADDED_FIELDS),
    "compressed.pcd": build_pcd(POINTS.T.tobytes(), "binary_compressed"),
}


@pytest.mark.parametrize("name", VALID_FILES)
def test_layouts_give_same_points(name, tmp_path):
    (tmp_path / name).write_bytes(VALID_FILES[name])
    np.testing.assert_array_equal(read_points(tmp_path / name), POINTS)


@given(st.data(), st.sampled_from([b"", b"0", b"-1", b"99999999999999999999", b" ", b"\n", b"list ", b"\xff"]))
def test_corrupted_files_raise_only_input_errors(tmp_path_factory, data, replacement):
    for name, content in VALID_FILES.items():
        index = len(content) - data.draw(st.integers(1, min(len(content), 250)))
        (path := tmp_path_factory.getbasetemp() / name).write_bytes(
            content[:index] + replacement + content[index + 1 :]
        )
        try:
            assert read_points(path).shape[1] == 3
        except InputError as error:
            assert str(error).startswith(str(path))


@pytest.mark.slow
def test_predict_names_each_malformed_file_under_memory_cap(tmp_path):
    cloud = load_sample_points().astype("<f4")
    malformed_files = {
        "overstated.pcd": build_pcd(cloud.T.tobytes(), "binary_compressed", 9_000_000),
        "overstated binary.pcd": build_pcd(cloud.tobytes(), "binary", 9_000_000),
        "count.pcd": VALID_FILES["compressed.pcd"].replace(b"COUNT 1", b"COUNT 999999999"),
        "empty element.ply": build_ply(f"element none {2**62}\nelement vertex 2\n{XYZ}", POINTS.tobytes()),
        "list.ply": build_ply(f"element a 1\nproperty list uint double b\nelement vertex 2\n{XYZ}", b"\xff" * 99),
    }
    for name, content in malformed_files.items():
        (tmp_path / name).write_bytes(content)
    (tmp_path / "z.ply").write_bytes(
        build_ply(f"comment {'a' * 1100}\nelement vertex {len(cloud)}\n{XYZ}", cloud.tobytes())
    )
    limits = "import resource as r; r.setrlimit(r.RLIMIT_AS, (2**32,) * 2); r.setrlimit(r.RLIMIT_CPU, (20,) * 2); "
    result = run_python(limits + "from tfhand.cli import app; app()", "predict", tmp_path, check=False)
    assert result.returncode == 2 and "z.ply  hands: right" in result.stdout
    assert all(f"error: {tmp_path / name}: " in result.stderr for name in malformed_files)


CAMERA_YAML = "K: [476, 0, 320, 0, 476, 240, 0, 0, 1]\n"


def test_largest_calibration_files_are_parsed(tmp_path):
    fields = {"fx": 476, "fy": 476, "cx": 320, "cy": 240, "image_points": [1234567.25] * 1_300_000}
    for name, text in (("c.json", json.dumps(fields)), ("c.yaml", f"{CAMERA_YAML}---\n" * 380_000)):
        (tmp_path / name).write_text(text)
        assert Camera.parse(tmp_path / name).values == (476, 476, 320, 240)


@pytest.mark.parametrize(
    ("name", "prefix", "unit", "expected_text"),
    [
        ("c.yaml", CAMERA_YAML + "points:\n", "- 1\n", "200,000 entries"),
        ("c.yaml", "K:\n", "- ", "32 levels"),
        ("c.xml", "<a>", "<b/>", "200,000 entries"),
        ("c.txt", "fx", "\n1", "10,000 lines"),
    ],
)
def test_calibration_with_too_many_entries_is_rejected_early(name, prefix, unit, expected_text, tmp_path):
    (tmp_path / name).write_text(prefix + unit * (16_000_000 // len(unit)))
    with pytest.raises(InputError, match=f"{name}: .*{expected_text}"):
        Camera.parse(tmp_path / name)
