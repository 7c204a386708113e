"""The test vectors, against an independent implementation of docs/phones.md."""

import json
import math

import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter
from PIL import Image
from scipy.ndimage import gaussian_filter

from helpers import FORMAT1_DIRECTORY, parse_json_lines, run_command
from tfedge.shipped import get_bundled_model_path


def generate_vectors(model, directory):
    def load_array(entry):
        return np.fromfile(directory / entry["file"], entry["dtype"]).reshape(entry["shape"])

    assert run_command("tfedge", "vectors", model, "--out", directory).exit_code == 0
    return {
        step: [
            {name: load_array(entry) for name, entry in entries[direction].items()}
            for direction in ("inputs", "outputs")
        ]
        for step, entries in json.loads((directory / "vectors.json").read_text()).items()
    }


def resample_depth(depth, camera, u, v, pitch, rows, columns):
    fx, fy, cx, cy = camera
    left, top = u - fx * pitch * (columns - 1) / 2, v - fy * pitch * (rows - 1) / 2
    image = np.zeros((rows, columns))
    for r, c in np.ndindex(image.shape):
        y, x = math.floor(r * fy * pitch + top + 0.5), math.floor(c * fx * pitch + left + 0.5)
        if 0 <= y < depth.shape[0] and 0 <= x < depth.shape[1]:
            image[r, c] = depth[y, x]
    return image, (1 / pitch, 1 / pitch, (cx - left) / (fx * pitch), (cy - top) / (fy * pitch))


def test_hand_host_steps_match_reference(tmp_path):
    steps = generate_vectors("shipped", tmp_path)
    (metadata,) = parse_json_lines(run_command("tfedge", "inspect", "shipped", "--json"))
    pixels, size_mm = metadata["window"]["pixels"], metadata["window"]["size_mm"]
    inputs, expected = steps["depth16"]
    samples = inputs["buffer"].view("<u2")[:, : inputs["width_height_stride"][0]]
    np.testing.assert_array_equal(np.where(samples >> 13 == 1, 0, samples % 8192), expected["depth_mm"])

    inputs, expected = steps["cut"]
    depth, camera, (x, y, z) = inputs["depth_mm"], inputs["camera"].tolist(), inputs["center_mm"].tolist()
    fx, fy, cx, cy = camera
    window, intrinsics = resample_depth(
        depth, camera, cx + fx * x / z, cy + fy * y / z, size_mm / pixels / z, pixels, pixels
    )
    np.testing.assert_array_equal(window, expected["window"])
    np.testing.assert_allclose(intrinsics, expected["camera"], rtol=1e-5)
    frame, intrinsics = resample_depth(depth, camera, 319.5, 239.5, max(480 / fy / 96, 640 / fx / 128), 96, 128)
    np.testing.assert_array_equal(frame, steps["reduce"][1]["frame"])
    np.testing.assert_allclose(intrinsics, steps["reduce"][1]["camera"], rtol=1e-5)


def test_feature_map_steps_chain_from_pixels_to_a_match(tmp_path):
    steps = generate_vectors("shipped-palm", tmp_path)
    np.testing.assert_array_equal(steps["embed"][0]["image"], steps["acquire"][1]["image"])
    np.testing.assert_array_equal(steps["match"][0]["template"], steps["embed"][1]["code"])
    assert steps["acquire"][1]["status"] == 0 and steps["match"][1]["score"] > 0.5


def test_embedding_photo_projection_matches_reference(tmp_path):
    def blur_image(image, sigma):
        total, weight = (gaussian_filter(x, sigma, mode="constant") for x in (image, np.ones_like(image)))
        return total / weight

    inputs, expected = generate_vectors(FORMAT1_DIRECTORY / "photo.tflite", tmp_path)["project"]
    size = len(expected["image"])
    x = np.array(Image.fromarray(inputs["pixels"].astype("float32")).resize((size, size), Image.Resampling.BILINEAR))
    lines = (x - blur_image(x, size / 20)) / x.max()
    image = lines / np.sqrt(blur_image(lines**2, size / 12) + 0.1 * np.mean(lines**2))
    np.testing.assert_allclose(image, expected["image"], atol=0.01)


@pytest.mark.parametrize(
    "model",
    [get_bundled_model_path("hand"), get_bundled_model_path("palm"), FORMAT1_DIRECTORY / "palm.tflite"],
    ids=["hand", "code", "flat"],
)
def test_litert_interpreter_reproduces_signature_outputs(model, tmp_path):
    steps, interpreter = generate_vectors(model, tmp_path), Interpreter(str(model))
    for signature in interpreter.get_signature_list():
        inputs, expected = steps[signature]
        run = interpreter.get_signature_runner(signature)
        shapes = {name: details["shape"] for name, details in run.get_input_details().items()}
        for name, value in run(**{name: inputs[name].reshape(shapes[name]) for name in shapes}).items():
            np.testing.assert_allclose(value[0], expected[name], atol=1e-4)
