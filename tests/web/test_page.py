"""Page loading, error recovery and mobile layout, and hand pose parity with Python."""

import numpy as np
import pytest
from PIL import Image

from browser import enroll_photos, open_page, read_result, read_status
from helpers import BUNDLED_HAND_MODEL, FORMAT1_DIRECTORY, SAMPLE_CAMERA_TEXT, get_photo_path
from tfedge import HandTracker, read_depth
from tfedge.hands.sample_data import SAMPLE_CAMERA, SAMPLE_FRAME
from tfedge.palms.sample_data import SAMPLE_IMAGE

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("browser")]


def test_page_loads_samples_and_fits_touch_viewport(page, palm_photo_directory, tmp_path):
    assert read_result(page, "answer") == {"side": "right"} and "a right hand" in read_status(page, "hands")
    assert page.is_visible("#palm-picture") and page.is_visible("#hand-picture")
    assert not page.input_value("#camera") and not page.get_attribute("#camera", "placeholder")
    enroll_photos(page, "<b>" + "long" * 30, get_photo_path(palm_photo_directory, 0, 0))
    page.screenshot(path=tmp_path / "phone.png", full_page=True)
    assert page.evaluate("document.documentElement.scrollWidth") <= 390 and page.inner_text("#people").startswith("<b>")
    boxes = [control.bounding_box() for control in page.locator("input:visible, button:visible").all()]
    assert len(boxes) > 10 and min(min(box["width"], box["height"]) for box in boxes) >= 44


@pytest.mark.parametrize("step", [1, -1], ids=["right", "left"])
def test_hand_pose_matches_python(page, tmp_path, step):
    depth = read_depth(SAMPLE_FRAME)[:, ::step]
    Image.fromarray(depth.astype(np.uint16)).save(tmp_path / "frame.png")
    page.fill("#camera", SAMPLE_CAMERA_TEXT)
    page.set_input_files("#frame", tmp_path / "frame.png")
    page.wait_for_selector("#hands:has-text('frame.png shows')")
    (hand,), (expected,) = read_result(page, "hands"), HandTracker(SAMPLE_CAMERA, smooth=False)(depth)
    assert hand["side"] == step
    assert np.linalg.norm(hand["joints"] - expected.joints, axis=1).mean() < 1.5


def test_two_hands_are_found_in_frame_over_one_megapixel(page, tmp_path):
    depth = np.roll(read_depth(SAMPLE_FRAME), 50, axis=1)
    pair = np.hstack([depth[:, ::-1][:, :320], depth[:, 320:]])
    Image.fromarray(pair.repeat(2, 0).repeat(2, 1).astype(np.uint16)).save(tmp_path / "large.png")
    page.fill("#camera", " ".join(str(2 * value) for value in SAMPLE_CAMERA.values))
    page.set_input_files("#frame", tmp_path / "large.png")
    page.wait_for_selector("#hands:has-text('large.png shows')")
    assert sorted(hand["side"] for hand in read_result(page, "hands")) == [-1, 1]


def test_single_kinect_frames_show_left_hand(page, data_directory):
    page.fill("#camera", "363.9, 363.9, 255.4, 206.3")
    for path in sorted((data_directory / "kinect2").glob("*.png"))[::8]:
        page.set_input_files("#frame", path)
        assert [hand["side"] for hand in read_result(page, "hands")] == [-1], path.name


def test_errors_name_source_and_remedy(page, tmp_path):
    def write_file(name, content):
        (tmp_path / name).write_bytes(content)
        return tmp_path / name

    model, frame = BUNDLED_HAND_MODEL.read_bytes(), SAMPLE_FRAME.read_bytes()
    Image.new("L", (640, 480)).save(tmp_path / "grey.png")
    Image.new("1", (9000, 9000)).save(tmp_path / "huge.png")
    page.fill("#camera", SAMPLE_CAMERA_TEXT)
    for field, output, file, message in (
        ("model", "model-status", write_file("cut.tflite", model[:500_000]), "damaged or cut short; copy it again"),
        (
            "model",
            "model-status",
            write_file("hole.tflite", model[:500_000] + bytes(4096) + model[504_096:]),
            "damaged",
        ),
        ("model", "model-status", SAMPLE_FRAME, "no tfhand model; choose a .tflite"),
        (
            "model",
            "model-status",
            FORMAT1_DIRECTORY / "hand.tflite",
            "without `track`; run tfhand export again",
        ),
        ("frame", "hands", SAMPLE_IMAGE, "a JPEG cannot hold depth; export"),
        ("frame", "hands", tmp_path / "grey.png", "holds no depth; export"),
        ("frame", "hands", write_file("cut.png", frame[:5000]), "damaged or cut short; copy it again"),
        ("frame", "hands", tmp_path / "huge.png", "over the limit of 64 megapixels; save it smaller"),
        ("probe", "answer", write_file("empty.jpg", b""), "the file is empty; choose another"),
        ("probe", "answer", write_file("notes.jpg", b"no image"), "not an image that the browser can decode; choose"),
    ):
        page.set_input_files(f"#{field}", file)
        assert read_status(page, output).startswith(f"{file.name}: ") and message in read_status(page, output)

    page.set_input_files("#frame", SAMPLE_FRAME)
    format_error = "Camera: type four positive numbers"
    for field, text, message in (
        *(
            ("camera", text, format_error)
            for text in ("", "476,476,319.5", "476,,320,240", "476,476,320,", "-476,476,320,240")
        ),
        ("camera", "1.9, 1.9, 320, 240", "Camera: a focal length of 1.9 is impossible here; type it in pixels"),
        ("camera", "476 476 160 120", "Camera: its centre does not suit a frame of 640x480"),
        ("unit", "-1", "Depth unit: type a positive number"),
    ):
        page.fill(f"#{field}", text)
        page.dispatch_event(f"#{field}", "change")
        assert read_status(page, "hands").startswith(message)
    assert enroll_photos(page, " ", SAMPLE_IMAGE).startswith("Name: type")
    page.click("#watch")
    assert read_status(page, "answer").startswith("Camera: ")


def test_comparison_works_after_back_navigation(page, palm_photo_directory):
    page.set_input_files("#first", get_photo_path(palm_photo_directory, 0, 0))
    page.set_input_files("#second", get_photo_path(palm_photo_directory, 0, 1))
    page.goto("sample.jpg")
    page.go_back()
    assert read_status(page, "comparison").startswith("The same palm")
    page.set_input_files("#second", get_photo_path(palm_photo_directory, 2, 1))
    assert read_status(page, "comparison").startswith("Different palms")


def test_files_selected_before_script_load_are_processed(blank_page, palm_photo_directory):
    pending_routes = []
    blank_page.route("**/main.js", lambda route: pending_routes.append(route))
    blank_page.goto("./", wait_until="commit")
    for field, index in (("probe", 0), ("first", 0), ("second", 1)):
        blank_page.set_input_files(f"#{field}", get_photo_path(palm_photo_directory, 0, index))
    pending_routes[0].continue_()
    assert read_status(blank_page, "comparison").startswith("The same palm")
    assert read_status(blank_page, "answer").startswith("0.jpg: Not recognised")


def test_webgpu_requires_parity_with_cpu(launch_page, palm_crop_directory):
    def read_device_and_score(page):
        page.wait_for_selector("#palm-device:not(:empty)")
        page.check("#cropped")
        page.set_input_files("#first", palm_crop_directory / "p00" / "0.png")
        page.set_input_files("#second", palm_crop_directory / "p00" / "1.png")
        return page.inner_text("#palm-device"), read_result(page, "comparison")["score"]

    page = launch_page("--enable-unsafe-webgpu", "--use-webgpu-adapter=swiftshader")
    cpu_result = read_device_and_score(open_page(page))
    gpu_result = read_device_and_score(open_page(page, "./?device=gpu"))
    # A faulty driver, whose results are all halved as they are read back.
    page.add_init_script("""{
        const read = GPUBuffer.prototype.getMappedRange;
        GPUBuffer.prototype.getMappedRange = function (...range) {
            const bytes = read.apply(this, range);
            const values = new Float32Array(bytes);
            if (this.usage & GPUBufferUsage.MAP_READ) values.set(values.map((value) => value / 2));
            return bytes;
        };
    }""")
    faulty_result = read_device_and_score(open_page(page, "./?device=gpu"))
    assert cpu_result[0] == "This runs on the CPU, as this browser offers no GPU."
    assert gpu_result == ("This runs on WebGPU.", pytest.approx(cpu_result[1], abs=0.02))
    assert faulty_result == ("This runs on the CPU, as WebGPU gives other answers.", cpu_result[1])
