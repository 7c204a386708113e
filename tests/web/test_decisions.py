"""The page's decisions against Python's, in Node.

Python's runtime answers the page's signature calls, so int8 rounding is the same on both sides and any difference is
in the page's logic. test_palms.py runs the page's own runtime.
"""

import base64
import json
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter
from PIL import Image, ImageFilter, ImageOps

from error_helpers import join_images
from helpers import get_photo_path, require_program
from tfedge import Frame, InputError, PalmModel, PalmRecognizer
from tfedge.access_control.presentation import process_presentations
from tfedge.palms.enrollment.guided_capture import capture_enrollment_samples
from tfedge.palms.sample_data import load_sample_image
from tfedge.runtime.tflite_file import with_metadata
from tfpalm.simulation import hand_sprites
from tfpalm.simulation.hand_images import render_hand_image

pytestmark = pytest.mark.slow
# No timeout or interval is a whole number of these frames, so no rounding decides on which frame it ends.
FPS = 16.3


def run_in_node(steps, file):
    """Return the result of each of `steps`, which are described in run_steps.mjs."""
    require_program(shutil.which("node"), "node")
    interpreter, images = Interpreter(model_content=file.content), []

    def describe_image(image):
        images.append(np.asarray(image))
        return {"values": [len(images) - 1], "width": images[-1].shape[1], "height": images[-1].shape[0]}

    def run_signature(signature, inputs):
        runner, arrays = interpreter.get_signature_runner(signature), {}
        for name, details in runner.get_input_details().items():
            values = np.frombuffer(base64.b64decode(inputs[name]), np.float32)
            values = images[int(values[0])].ravel() if name == "pixels" else values
            arrays[name] = np.zeros(details["shape"], details["dtype"])
            arrays[name].reshape(-1)[: len(values)] = values
        return {name: base64.b64encode(np.float32(value)).decode() for name, value in runner(**arrays).items()}

    steps = [{**step, "images": [describe_image(image) for image in step["images"]], "fps": FPS} for step in steps]
    command = ["node", "--no-warnings", Path(__file__).with_name("run_steps.mjs")]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as node:
        response = {"metadata": file.fields, "steps": steps}
        while True:
            print(json.dumps(response), file=node.stdin, flush=True)
            request = json.loads(node.stdout.readline())
            if "results" in request:
                return request["results"]
            response = run_signature(**request)


def run_in_python(recognizer, action, images, name=None, **_):
    arrays = [np.asarray(image) for image in images]
    frames = [Frame(image=array, name=str(index), time_s=index / FPS) for index, array in enumerate(arrays)]
    try:
        if action == "enroll":
            recognizer.enroll(name, arrays)
            return {"code": None}
        if action == "identify":
            return vars(recognizer.identify(arrays[0]))
    except InputError as error:
        return {"code": error.code}
    if action == "capture":
        samples = capture_enrollment_samples(recognizer.model, recognizer.is_same_palm, frames, is_live=False)
        return [sample.features.quality for sample in samples]
    remaining = iter(frames)
    return [
        {**event, "frame": len(frames) - 1 - remaining.__length_hint__()}
        for event in process_presentations(recognizer, remaining)
        if event.get("score") is not None
    ]


def run_both(steps, directory, cropped=False):
    """Return the results of `steps` in Node and in Python."""
    file = PalmModel().file
    # At the default rate a small gallery has the minimum threshold, whatever its number of comparisons.
    calibrations = {"photo": {**file.fields["calibrations"]["photo"], "fmr": 1e-7}}
    content = with_metadata(file.content, {**file.fields, "calibrations": calibrations})
    (directory / "palm.tflite").write_bytes(content)
    recognizer = PalmRecognizer(directory / "palm.tflite", directory / "g.db", cropped=cropped)
    expected = [run_in_python(recognizer, **step) for step in steps]
    return run_in_node([{**step, "cropped": cropped} for step in steps], recognizer.model.file), expected


def assert_same_decisions(actual, expected, score_tolerance, threshold_tolerance=2e-3):
    for key in ("code", "name", "frame"):
        assert [result.get(key) for result in actual] == [result.get(key) for result in expected], key
    actual_scores, expected_scores = ([result.get("score", 0) for result in side] for side in (actual, expected))
    assert actual_scores == pytest.approx(expected_scores, abs=score_tolerance)
    # A rejection has the threshold of its best impostor, and two of those may be nearly tied.
    actual_thresholds, expected_thresholds = (
        [result["threshold"] for result in side if result.get("match")] for side in (actual, expected)
    )
    assert actual_thresholds == pytest.approx(expected_thresholds, abs=threshold_tolerance)


@pytest.fixture
def read_photo(palm_photo_directory):
    return lambda subject, index: Image.open(get_photo_path(palm_photo_directory, subject, index)).convert("L")


def test_photographs_get_same_decisions_scores_and_reason_codes(read_photo, tmp_path):
    rng, sample = np.random.default_rng(1), load_sample_image()
    far = Image.new("L", sample.size, sample.getpixel((0, 0)))
    far.paste(sample.resize((224, 168)), (200, 150))
    two_hands = [join_images(*(np.asarray(read_photo(subject, 2)) for subject in pair)) for pair in ((0, 9), (9, 0))]
    unusable = [
        *(render_hand_image(rng, hand_sprites.render_sprite(rng, pose, False)) for pose in ("back", "closed")),
        Image.new("L", (640, 480), 120),
        sample.point(lambda value: value // 12),
        far,
        sample.filter(ImageFilter.GaussianBlur(4)),
    ]
    enrollments = [
        *([read_photo(subject, 0)] for subject in range(8)),
        [read_photo(0, 1)],
        [ImageOps.mirror(read_photo(1, 1))],
        [read_photo(8, 0), read_photo(10, 0)],
        two_hands[:1],
        *([image] for image in unusable),
    ]
    probes = [
        *(read_photo(subject, 2) for subject in range(4, 12)),
        ImageOps.mirror(read_photo(2, 1)),
        read_photo(3, 1).resize((640, 330), Image.Resampling.BICUBIC),
        *two_hands,
        *unusable,
    ]
    actual, expected = run_both(
        [{"action": "enroll", "name": str(index), "images": images} for index, images in enumerate(enrollments)]
        + [{"action": "identify", "images": [image]} for image in probes],
        tmp_path,
    )
    assert_same_decisions(actual, expected, score_tolerance=5e-3)
    assert {result.get("name") for result in expected} >= set("024567")
    assert len({result["code"] for result in expected}) >= 10


def test_crops_get_same_decisions_scores_and_reason_codes(palm_crop_directory, tmp_path):
    def read_crop(subject, index):
        return Image.open(palm_crop_directory / f"p{subject:02d}" / f"{index}.png")

    palm = load_sample_image().crop((246, 219, 378, 351))
    noise = np.random.default_rng(1).integers(60, 200, (128, 128), np.uint8)
    probes = [read_crop(subject, 2) for subject in range(4, 10)]
    probes += [palm.resize((30, 30)), load_sample_image(), noise, palm.point(lambda value: 3 * value), palm]
    actual, expected = run_both(
        [{"action": "enroll", "name": str(subject), "images": [read_crop(subject, 0)]} for subject in range(7)]
        + [{"action": "identify", "images": [image]} for image in probes],
        tmp_path,
        cropped=True,
    )
    assert_same_decisions(actual, expected, score_tolerance=2e-3)
    assert {result.get("name") for result in expected} == {"4", "5", "6", None}
    assert len({result["code"] for result in expected}) >= 6


def test_presentations_get_same_fused_decisions_on_same_frames(read_photo, tmp_path):
    rng, empty = np.random.default_rng(0), np.full((480, 640), 120, np.uint8)

    def present_palm(subject, frame_count, gap_frames=9):
        image = np.asarray(read_photo(subject, 2))
        frames = [(image + rng.normal(0, 5, image.shape)).clip(0, 255).astype(np.uint8) for _ in range(frame_count)]
        return frames + [empty] * gap_frames

    # A genuine palm, an impostor who is replaced with no gap, a palm that leaves early, and an impostor who stays.
    video = present_palm(0, 4) + present_palm(8, 7, 0) + present_palm(2, 7) + present_palm(0, 2) + present_palm(9, 19)
    enrollments = [{"action": "enroll", "name": str(subject), "images": [read_photo(subject, 0)]} for subject in (0, 2)]
    turning = [read_photo(4, 0).rotate(2 * step, Image.Resampling.BICUBIC) for step in range(12)]
    steps = [{"action": "watch", "images": video}, {"action": "identify", "images": video[2:3]}]
    actual, expected = run_both([*enrollments, *steps, {"action": "capture", "images": turning}], tmp_path)
    # `fuse_frame` aligns each frame to the mean so far, and Python aligns it to the first frame.
    assert_same_decisions(actual[2], expected[2], score_tolerance=0.03, threshold_tolerance=0.015)
    assert [decision["name"] for decision in actual[2]] == ["0", None, "2", "0", None]
    assert actual[2][0]["score"] > actual[3]["score"] + 0.02, "three fused frames score no higher than one"
    # Python ends a recording with its best incomplete sample.
    assert len(actual[4]) >= 2 and actual[4] == pytest.approx(expected[4][: len(actual[4])], abs=1e-5)
