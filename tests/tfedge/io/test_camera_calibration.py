"""Calibration file formats, and lens distortion."""

import json

import cv2
import numpy as np
import pytest

from helpers import parse_json_lines, run_command
from tfedge import Camera, HandTracker, InputError, read_depth
from tfedge.hands.sample_data import SAMPLE_CAMERA, SAMPLE_FRAME
from tfedge.io.distortion import DistortionModel

K = np.array([[475, 0, 311.5], [0, 476, 245], [0, 0, 1]])
INTRINSICS = (475, 476, 311.5, 245)
REALSENSE = {"fx": 475, "fy": 476, "ppx": 311.5, "ppy": 245, "width": 640, "height": 480}
ROS = """image_width: 640
image_height: 480
camera_matrix:{}
  rows: 3
  data: [475., 0, 311.5, 0, 4.76e+02, 245, 0, 0, 1]
"""
OPEN3D = {"width": 640, "height": 480, "intrinsic_matrix": K.T.ravel().tolist()}
ROSTOPIC_ECHO = (
    f"header:\n  seq: 2\nheight: 480\nwidth: 640\nD: []\nK: {K.ravel().tolist()}\nbinning_x: 0\nroi:\n  width: 0\n---\n"
)
VIEWER_METADATA = "Frame Info: \nType,Depth\nResolution x,640\n\nIntrinsic:,\nFx,475.000\nFy,476\nPPx,311.5\nPPy,245\n"
# Approximately the coefficients of an Azure Kinect's depth camera.
RATIONAL = (5.2, 3.3, 4e-5, -9e-5, 0.17, 5.53, 5.03, 0.9)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("c.json", json.dumps(OPEN3D, indent="\t")),
        ("c.JSON", "\ufeff" + json.dumps({"class_name": "x", "intrinsic": OPEN3D})),
        ("c.json", json.dumps(REALSENSE)),
        ("c.json", json.dumps({"color": {**REALSENSE, "fx": 600}, "depth_intrinsics": REALSENSE})),
        ("c.json", json.dumps({"rgb_camera_matrix": (2 * K).tolist(), "depth_camera_matrix": K.tolist()})),
        ("c.json", json.dumps(K.tolist())),
        ("c.yaml", ROS.format("")),
        ("c.yml", "%YAML:1.0\n---\n" + ROS.format(" !!opencv-matrix")),
        ("c.yaml", ROSTOPIC_ECHO * 3),
        ("c.txt", ROSTOPIC_ECHO),
        ("c.yaml", "k:\n" + "".join(f"- {value}\n" for value in K.flat) + "---\n"),
        ("c.txt", "475 0 311.5\n0 476 245\n0 0 1\n"),
        ("c.txt", "475 0 311.5 0\n0 476 245 0\n0 0 1 0\n0 0 0 1\n"),
        ("c.csv", "K\r\n475;0;311,5\r\n0;476;245\r\n0;0;1\r\n"),
        ("c.csv", VIEWER_METADATA),
        ("c.csv", "fx,fy,cx,cy\n475,476,311.5,245\n"),
        ("c.csv", "fx,fy,cx,cy,status\npx,px,px,px,\n475,476,311.5,245,checked\n"),
        ("c.txt", "475.000 0.000 311.500\n0.000 476.000 245.000\n0.000 0.000 1.000\n"),
        ("c.csv", "fx;fy;cx;cy;k1;depth_scale\n475,000;476,000;311,500;245,000;5,200;0,001\n"),
        ("c.txt", "fx = 475\nfy = 476\ncx = 311.5\ncy = 245\n"),
        ("c.csv", VIEWER_METADATA.replace(",", ";").replace(".", ",").replace("\n", "\r\n")),
    ],
)
def test_text_calibration_formats_parse_to_same_intrinsics(name, text, tmp_path):
    (tmp_path / name).write_text(text)
    assert Camera.parse(tmp_path / name).values == INTRINSICS


@pytest.mark.parametrize("name", ["c.xml", "c.yaml", "c.json", "c.npz"])
def test_opencv_calibration_files_parse_with_distortion(name, tmp_path):
    coefficients = np.array([[-0.3, 0.08, 0.001, 0.002, 0.01]])
    if name == "c.npz":
        np.savez(tmp_path / name, mtx=K, dist=coefficients)
    else:
        storage = cv2.FileStorage(str(tmp_path / name), cv2.FILE_STORAGE_WRITE)
        for key, value in (("image_width", 640), ("cameraMatrix", K), ("distCoeffs", coefficients)):
            storage.write(key, value)
        storage.release()
    assert Camera.parse(tmp_path / name) == Camera(*INTRINSICS, lens=DistortionModel(*coefficients[0]))
    np.save(tmp_path / "K.npy", K)
    assert Camera.parse(tmp_path / "K.npy").values == INTRINSICS


@pytest.mark.parametrize(("scale", "unit_mm"), [(3999.999755859375, 0.25), (0.000125, 0.125), (1000, 1), (1, 1000)])
def test_depth_scale_parses_in_both_conventions(scale, unit_mm, tmp_path):
    (tmp_path / "c.json").write_text(json.dumps({**OPEN3D, "depth_scale": scale}))
    assert Camera.parse(tmp_path / "c.json").depth_unit_mm == unit_mm


def test_roi_and_binning_adjust_intrinsics(tmp_path):
    region = {"x_offset": 100, "y_offset": 40, "width": 400, "height": 300}
    (tmp_path / "c.json").write_text(json.dumps({**OPEN3D, "binning_x": 2, "binning_y": 2, "roi": region}))
    assert Camera.parse(tmp_path / "c.json") == Camera(237.5, 238, 105.75, 102.5, (200, 150))


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({**OPEN3D, "distortion_model": "equidistant", "D": [0.1, 0, 0, 0]}, "equidistant"),
        ({"left": REALSENSE, "right": REALSENSE}, "several cameras .left, right."),
        ({"fx": 475, "fy": 476}, "missing"),
        ({**OPEN3D, "depth_scale": 0}, "depth_scale"),
        ({"name": "x"}, "camera_matrix"),
    ],
)
def test_invalid_calibration_error_gives_cause(fields, message, tmp_path):
    (tmp_path / "c.json").write_text(json.dumps(fields))
    with pytest.raises(InputError, match=rf"c\.json: .*{message}"):
        Camera.parse(tmp_path / "c.json")


LARGE_CAMERA = "fx;970\nfy;970\ncx;999\ncy;768\n"


@pytest.mark.parametrize(
    "text",
    [
        'fx,"1,047"\nfy,"1,047"\ncx,960\ncy,540\n',
        "fx,1,047\nfy,1,047\ncx,960\ncy,540\n",
        "fx 1 047\nfy 1 047\ncx 960\ncy 540\n",
        "fx,475,5\nfy,475,5\ncx,319,5\ncy,239,5\n",
        "fx;fy;cx;cy\n1.047;1.047;960;540\n",
        "fx,fy,cx,cy\n1,047,1,047,960,540\n",
        "fx,fy,cx,cy\n475,5,475,5,319,5,239,5\n",
        "fx,fy,cx,cy\n970,970,1,024,768\n",
        "1,047;0;960\n0;1,047;540\n0;0;1\n",
        "970;0;1.024\n0;970;768\n0;0;1\n",
        LARGE_CAMERA.replace("999", "1,024"),
        LARGE_CAMERA + "width;2,048\nheight;1,536\n",
        LARGE_CAMERA + "width;2'048\nheight;1'536\n",
        LARGE_CAMERA + "depth_scale;4.000\n",
        LARGE_CAMERA + "depth_scale;10,000\n",
        LARGE_CAMERA + "depth_scale;10,000.0\n",
        "fx;fy;cx;cy;depth_scale\n970;970;999;768;4,000\n",
    ],
)
def test_calibration_with_ambiguous_separators_is_rejected(text, tmp_path):
    (tmp_path / "c.csv").write_text(text)
    with pytest.raises(InputError, match=r"c\.csv: .*thousands separator"):
        Camera.parse(tmp_path / "c.csv")


@pytest.mark.parametrize("line", ["depth_scale;#DIV/0!", "width;n/a", "k1;#N/A", "depth units;meters"])
def test_invalid_optional_calibration_value_is_rejected(line, tmp_path):
    (tmp_path / "c.csv").write_text(f"{LARGE_CAMERA}{line}\n")
    with pytest.raises(InputError, match=rf"c\.csv: .*{line.partition(';')[2]}"):
        Camera.parse(tmp_path / "c.csv")


@pytest.mark.parametrize("text", ["1.047;1.047;960;540", "1,047 960 540", "475,5 476,5"])
def test_camera_text_with_ambiguous_separators_is_rejected(text):
    with pytest.raises(InputError, match="thousands separator"):
        Camera.parse(text)


@pytest.mark.parametrize(
    "text", ["camera,fx,fy,cx,cy\ncolor,615,615,320,240\ndepth,425,425,320,240\n", LARGE_CAMERA + "fx;425\n"]
)
def test_table_of_several_cameras_is_rejected(text, tmp_path):
    (tmp_path / "c.csv").write_text(text)
    with pytest.raises(InputError, match="several cameras"):
        Camera.parse(tmp_path / "c.csv")


@pytest.mark.parametrize("coefficients", [(-0.3, 0.08, 0.003, -0.002, 0), RATIONAL])
def test_distorted_projection_matches_opencv_and_round_trips(coefficients):
    camera = Camera(*INTRINSICS, lens=DistortionModel(*coefficients))
    points = np.random.default_rng(0).uniform(-300, 300, (99, 3))
    points[:, 2] = 500
    pixels = camera.project(points)
    expected = cv2.projectPoints(points, np.zeros(3), np.zeros(3), K, np.array(coefficients))[0][:, 0]
    np.testing.assert_allclose(pixels[:, :2], expected, atol=1e-6)
    np.testing.assert_allclose(camera.unproject(pixels), points, atol=0.01)
    flipped_pixels = camera.flip_horizontally(640).project(points * (-1, 1, 1))
    np.testing.assert_allclose(flipped_pixels[:, 0], 639 - pixels[:, 0], atol=1e-6)


def test_rays_beyond_monotonic_range_project_outside_image():
    assert Camera(*INTRINSICS, lens=DistortionModel(-0.3)).project([1800, 0, 1000])[0] > 10_000


@pytest.mark.parametrize("coefficients", [(-0.3, 0.08, 0, 0, 0), RATIONAL])
def test_predict_compensates_for_lens_distortion(coefficients, tmp_path):
    depth = np.roll(read_depth(SAMPLE_FRAME), 185, axis=1)
    (expected,) = HandTracker(SAMPLE_CAMERA)(depth)
    rectified = np.array([[476, 0, 319.5], [0, 476, 239.5], [0, 0, 1]])
    pixels = np.indices((640, 480), np.float32).T.reshape(-1, 1, 2)
    pixel_map = cv2.undistortPoints(pixels, K, np.array(coefficients), None, None, rectified).reshape(480, 640, 2)
    np.save(tmp_path / "raw.npy", cv2.remap(depth, pixel_map, None, cv2.INTER_NEAREST))
    np.save(tmp_path / "rectified.npy", depth)
    projection = np.hstack([rectified, np.zeros((3, 1))]).ravel().tolist()
    extra = f"distortion_coefficients:\n  data: {list(coefficients)}\nprojection_matrix:\n  data: {projection}\n"
    (tmp_path / "c.yaml").write_text(ROS.format("") + extra)

    def measure_error_mm(name, camera, *arguments):
        result = run_command("tfhand", "predict", tmp_path / name, "--camera", camera, "--json", *arguments)
        (row,) = parse_json_lines(result)
        return np.linalg.norm(row["hands"][0]["joints"] - expected.joints, axis=1).mean()

    assert (
        measure_error_mm("raw.npy", tmp_path / "c.yaml") < 4 and measure_error_mm("raw.npy", "475,476,311.5,245") > 15
    )
    assert measure_error_mm("rectified.npy", tmp_path / "c.yaml", "--rectified") < 0.01
