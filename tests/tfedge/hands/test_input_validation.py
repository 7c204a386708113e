"""One hand in each form that tools save it, and in forms that must be refused."""

import json

import numpy as np
import open3d
import pytest
from PIL import Image

from benchmarks.common.noisy_recordings import translate_frame
from helpers import SAMPLE_CAMERA_TEXT, get_photo_path, parse_json_lines, run_command
from tfedge import Camera, HandTracker, InputError, PalmRecognizer, read_depth, read_points
from tfedge.hands.sample_data import SAMPLE_CAMERA, SAMPLE_FRAME, load_sample_points
from tfhand.simulation.examples import generate_detector_example
from tfhand.simulation.scenes import SceneSampler

DEPTH = read_depth(SAMPLE_FRAME)
STORED = DEPTH.astype(np.uint16)
XYZ = SAMPLE_CAMERA.unproject(np.dstack([*np.indices((480, 640))[::-1], DEPTH])).astype(np.float32) / 1000
CLOUD = load_sample_points() / 1000
CAMERA = "--camera", SAMPLE_CAMERA_TEXT
VIEWER = "Frame Info: \nType,Depth\nResolution x,640\nResolution y,480\n\nFx,476\nFy,476\nPPx,319.5\nPPy,239.5\n"


@pytest.fixture(autouse=True)
def use_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run_predict(*arguments):
    return run_command("tfhand", "predict", *arguments, "--json")


def assert_sample_hand(result, cloud=False):
    assert result.exit_code == 0, result.stderr
    (row,), tracker = parse_json_lines(result), HandTracker(SAMPLE_CAMERA)
    (hand,), (expected,) = row["hands"], tracker.from_points(CLOUD) if cloud else tracker(DEPTH)
    assert hand["side"] == "right" and np.linalg.norm(hand["joints"] - expected.joints, axis=1).mean() < 2


def get_error_output(*arguments):
    result = run_predict(*arguments)
    assert result.exit_code == 2 and f"error: {arguments[0]}" in result.stderr
    return result.stderr


def write_png(values):
    Image.fromarray(values.astype(np.uint16)).save("a.png")
    return "a.png"


def build_frame_with_far_pixels():
    metres = DEPTH / 1000
    metres[:2, :9] = 80
    return metres


@pytest.mark.parametrize(
    ("arrays", "arguments"),
    [
        ({"arr_0": STORED}, CAMERA),
        ({"color": np.zeros((480, 640, 3), np.uint8), "Depth": STORED, "stamp": 5}, CAMERA),
        ({"depth": STORED * 4, "depth_scale": 0.00025, "K": [[476, 0, 319.5], [0, 476, 239.5], [0, 0, 1]]}, ()),
        ({"depth": STORED[None]}, CAMERA),
        ({"depth": build_frame_with_far_pixels()}, CAMERA),
        ({"xyz": XYZ}, ()),
        ({"xyz": XYZ}, CAMERA),
        ({"xyz": np.where(XYZ[..., 2:] > 0, XYZ * (1, -1, -1), np.nan)}, ()),
    ],
    ids=["npz", "named", "described", "batch", "80 m", "xyz", "xyz and camera", "xyz of OpenGL"],
)
def test_npz_depth_layouts_give_same_hand(arrays, arguments):
    np.savez_compressed("a.npz", **arrays)
    assert_sample_hand(run_predict("a.npz", *arguments))


def test_npz_with_several_frames_lists_their_keys():
    np.savez("a.npz", first=STORED, second=STORED)
    assert "first, second" in get_error_output("a.npz", *CAMERA)


@pytest.mark.parametrize("numbered", [False, True], ids=["rs-convert", "pandas"])
def test_csv_grid_in_meters_gives_same_hand(numbered, tmp_path):
    rows = [",".join(f"{value:g}" for value in row) for row in DEPTH / 1000]
    if numbered:
        rows = ["," + ",".join(map(str, range(640))), *(f"{number},{row}" for number, row in enumerate(rows))]
    (tmp_path / "a_Depth_1.csv").write_text("\n".join(rows))
    assert_sample_hand(run_predict(tmp_path, *CAMERA))


def test_realsense_viewer_snapshot_supplies_camera(tmp_path):
    STORED.astype("<u2").tofile("1_Depth.raw")
    assert "1_Depth_metadata.csv" in get_error_output("1_Depth.raw")
    (tmp_path / "1_Depth_metadata.csv").write_text(VIEWER)
    (tmp_path / "1_Color.raw").write_bytes(bytes(640 * 480 * 3))
    for name in ("1_Depth.png", "1_Color.png"):
        Image.new("RGB", (640, 480), "red").save(name)
    assert_sample_hand(run_predict(tmp_path))


def test_calibration_unit_applies_unless_overridden(tmp_path):
    fields = {"intrinsic_matrix": [476, 0, 0, 0, 476, 0, 319.5, 239.5, 1], "depth_scale": 3999.999755859375}
    (tmp_path / "c.json").write_text(json.dumps(fields))
    assert_sample_hand(run_predict(write_png(DEPTH * 4), "--camera", "c.json"))
    assert_sample_hand(run_predict(write_png(DEPTH), "--camera", "c.json", "--depth-unit", 1))
    assert HandTracker(Camera.parse("c.json"))(STORED * 4)[0].center[2] == pytest.approx(520, abs=8)


def test_swapped_byte_order_is_reported():
    assert "byte order" in get_error_output(write_png(STORED.byteswap()), *CAMERA)
    assert "byte order" in get_error_output(write_png((STORED * 8).byteswap()), *CAMERA, "--depth-unit", 0.125)
    with pytest.raises(InputError, match="byte order"):
        HandTracker(SAMPLE_CAMERA)(STORED.byteswap())


@pytest.mark.parametrize(
    ("unit", "expected_text"),
    [
        (0.2, "0.2 (the TUM"),
        (0.125, "0.125 (SR300"),
        (0.5, "0.5 (half"),
        (2, "toddler"),
        (3, "probably wrong"),
    ],
)
def test_unit_advice_range_contains_true_unit(unit, expected_text):
    advice = get_error_output(write_png(DEPTH / unit), *CAMERA)
    min_unit, _, max_unit = advice.split("shows at ")[1].split()[:3]
    assert float(min_unit) < unit < float(max_unit) and expected_text in advice


def test_stated_unit_admits_a_toddlers_hand():
    (small,), (adult,) = HandTracker(SAMPLE_CAMERA, depth_unit_mm=1)(DEPTH / 2), HandTracker(SAMPLE_CAMERA)(DEPTH)
    assert small.center == pytest.approx(adult.center / 2, abs=8)


def test_unit_advice_holds_for_real_frames_after_reset(data_directory):
    tracker = HandTracker(Camera(476.007, 476.007, 313.683, 242.755))
    for path in (data_directory / "sr305").iterdir():
        assert len(tracker(read_depth(path, 0.125))) == 1
        tracker.reset()
        with pytest.raises(InputError, match=r"0\.125 \(SR300 and SR305\)"):
            tracker(read_depth(path))


def test_foreign_unit_conventions_are_rejected_by_option_name():
    assert "--depth-unit takes the millimetres" in get_error_output(write_png(DEPTH), *CAMERA, "--depth-unit", 1000)
    assert "--camera takes it in pixels" in get_error_output(write_png(DEPTH), "--camera", "0.74,0.99,0.5,0.5")
    assert "another resolution (--camera)" in get_error_output(write_png(DEPTH[::4, ::4]), "--camera", "476,476,80,60")


def test_valid_far_frames_raise_no_unit_error():
    sampler = SceneSampler(np.random.default_rng(0))
    for inputs, _ in (generate_detector_example(sampler) for _ in range(40)):
        camera = Camera(*inputs["camera"], (128, 96))
        HandTracker(camera, depth_unit_mm=1)(translate_frame(inputs["frame"], camera, 1500))
    # The same person from three times as far.
    far = np.pad(DEPTH[::3, ::3] + 1700, ((160, 160), (213, 213)), constant_values=3400)
    assert [hand.center[2] for hand in HandTracker(SAMPLE_CAMERA)(far)] == [pytest.approx(2220, abs=20)]


def test_empty_result_with_status_0_requires_depth_in_range():
    result = run_predict(write_png(DEPTH * 0 + 900), *CAMERA)
    assert (result.exit_code, result.stderr, parse_json_lines(result)[0]["hands"]) == (0, "", [])
    assert "has no depth" in get_error_output(write_png(DEPTH * 0), *CAMERA)
    assert "working range" in get_error_output(write_png(DEPTH * 0 + 4000), *CAMERA)
    result = run_predict(write_png(DEPTH * 0 + 4000), *CAMERA, "--depth-unit", 1)
    assert result.exit_code == 0 and "working range" in result.stderr and "4000" in parse_json_lines(result)[0]["note"]


def write_cloud(name, points, **options):
    if name.endswith(".pcd"):
        open3d.t.io.write_point_cloud(name, open3d.t.geometry.PointCloud(points.astype(np.float64)), **options)
    elif name.endswith(".ply"):
        open3d.io.write_point_cloud(name, open3d.geometry.PointCloud(open3d.utility.Vector3dVector(points)))
    elif name.endswith(".npy"):
        np.save(name, np.ascontiguousarray(points, "f4").view("f4,f4,f4").ravel())
    else:
        np.savetxt(name, points, "v %.7g %.7g %.7g\nvn 0 0 1" if name.endswith(".obj") else "%.7g", header="x y z")
    return name


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("a.pcd", {}),
        ("a.pcd", {"compressed": True}),
        ("a.pcd", {"write_ascii": True}),
        *((f"a.{x}", {}) for x in ("obj", "asc", "npy")),
    ],
)
def test_point_cloud_formats_give_same_hand(name, options):
    np.testing.assert_allclose(read_points(write_cloud(name, CLOUD, **options)), CLOUD, atol=1e-6)
    assert_sample_hand(run_predict(name), cloud=True)


def test_opengl_point_cloud_is_converted_to_optical_frame():
    assert_sample_hand(run_predict(write_cloud("a.ply", CLOUD * (1, -1, -1))), cloud=True)


@pytest.mark.parametrize(
    ("points", "expected_text"),
    [
        (CLOUD[:, [2, 0, 1]] * (1, -1, -1), "camera_link"),
        (CLOUD[:, [0, 2, 1]] * (1, 1, -1), "along y"),
        (CLOUD - CLOUD.mean(axis=0), "round the origin"),
    ],
)
def test_non_optical_axes_are_rejected_by_name(points, expected_text):
    assert expected_text in get_error_output(write_cloud("a.asc", points))


def test_unknown_extension_lists_accepted_extensions(tmp_path):
    (tmp_path / "a.exr").write_bytes(b"\x76\x2f\x31\x01\xff")
    assert ".npz, .obj, .pcd" in get_error_output("a.exr", *CAMERA)
    assert ".jpg, .npy" in run_command("tfpalm", "enroll", "ada", "a.exr", "--gallery", "g.db").stderr


def test_infrared_is_read_as_image_and_depth_is_not(palm_photo_directory):
    recognizer = PalmRecognizer("shipped", "g.db")
    recognizer.enroll("ada", [get_photo_path(palm_photo_directory, 0, 0), get_photo_path(palm_photo_directory, 0, 1)])
    infrared = np.asarray(Image.open(get_photo_path(palm_photo_directory, 0, 2)).convert("L")).astype(np.uint16) * 16
    assert recognizer.identify(write_png(infrared)).name == recognizer.identify(infrared).name == "ada"
    for depth in (DEPTH, np.where(DEPTH < 800, DEPTH, 0)):
        with pytest.raises(InputError, match="needs a camera"):
            recognizer.enroll("bob", write_png(depth))
