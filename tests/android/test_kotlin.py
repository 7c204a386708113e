"""edge/android against Python, on the same pixels. It runs on the JVM, with the real LiteRT library."""

import numpy as np
import pytest
from PIL import Image

from helpers import get_photo_path
from input_helpers import DEPTH
from tfedge import Frame, HandTracker, InputError, PalmRecognizer
from tfedge.hands.sample_data import SAMPLE_CAMERA
from tfedge.palms.sample_data import load_sample_image

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("kotlin")]


@pytest.fixture
def build_call(tmp_path):
    """Return `build(method, pixels, **fields)`, which writes `pixels` as a camera's plane, with padded rows."""

    def build(method, pixels, **fields):
        padded, path = (
            np.pad(pixels, ((0, 0), (0, 24)), constant_values=200),
            tmp_path / str(len([*tmp_path.iterdir()])),
        )
        # Android omits the last row's padding.
        path.write_bytes(padded.ravel()[:-24].tobytes())
        height, width = pixels.shape
        plane = {"path": str(path), "width": width, "height": height, "row_stride": padded.shape[1] * pixels.itemsize}
        return {"method": method, **plane, **fields}

    return build


def list_palm_calls(calls, has_opencl=False):
    return [{"method": "open", "has_opencl": has_opencl}, {"method": "create_recognizer"}, *calls, {"method": "close"}]


def call_python(function, *arguments):
    """Return the result of `function`, or the reason code of its error."""
    try:
        return function(*arguments)
    except InputError as error:
        return error.code.value


def test_palm_decisions_match_python(run_kotlin, build_call, palm_photo_directory, tmp_path):
    def load_photo(subject, sample_index):
        return np.asarray(Image.open(get_photo_path(palm_photo_directory, subject, sample_index)).convert("L"))

    blank = np.full((480, 640), 128, np.uint8)
    two_hands = np.hstack([load_photo(9, 0), load_photo(2, 2)])
    # Seven subjects are enough for cohort normalization.
    enrollments = [(str(subject), [load_photo(subject, i) for i in range(1 + subject % 2)]) for subject in range(7)]
    enrollments += [("x", [load_photo(0, 1)]), ("x", [two_hands]), ("x", [blank])]
    probes = [(None, load_photo(subject, 2)) for subject in (0, 1, 4, 5, 8, 11)]
    probes += [(None, image) for image in (np.rot90(load_photo(3, 2)), load_photo(6, 2)[:, ::-1], two_hands, blank)]
    probes += [(claim, load_photo(0, 2)) for claim in ("0", "1", "x")]

    recognizer, calls, expected_codes = PalmRecognizer("shipped", tmp_path / "g.db"), [], []
    for name, images in enrollments:
        calls += [build_call("enroll", image, name=name) for image in images]
        outcome = call_python(recognizer.enroll, name, [Frame(image=image) for image in images])
        expected_codes += [None] * (len(images) - 1) + [outcome if isinstance(outcome, str) else None]
    calls += [build_call("identify", image, claim=claim) for claim, image in probes]
    calls += [build_call("enroll", load_photo(8, 0), name="0")]
    _, _, *results, inconsistent_result, _ = run_kotlin("palm", list_palm_calls(calls))

    assert [result["code"] for result in results[: len(expected_codes)]] == expected_codes
    assert set(expected_codes) == {None, "duplicate_palm", "multiple_hands", "no_hand"}
    assert inconsistent_result == {"code": "inconsistent_samples"}
    decisions = results[len(expected_codes) :]
    for (claim, image), actual in zip(probes, decisions, strict=True):
        arguments = (recognizer.identify,) if claim is None else (recognizer.verify, claim)
        expected = call_python(*arguments, Frame(image=image))
        if isinstance(expected, str):
            assert (actual["name"], actual["code"]) == (None, expected)
            continue
        assert (actual["name"], actual["code"]) == (expected.name, expected.code and expected.code.value)
        if expected:
            assert actual["score"] == pytest.approx(expected.score, abs=0.02)
            assert actual["threshold"] == pytest.approx(expected.threshold, abs=0.02)
    assert [decision["name"] for decision in decisions] == [*"0145", None, None, *"362", None, "0", None, None]


def test_only_embed_is_delegated_and_the_cpu_fallback_agrees(run_kotlin, build_call):
    image = np.asarray(load_sample_image().convert("L"))
    calls = [build_call("enroll", image, name="ada"), build_call("identify", np.rot90(image))]
    calls += [build_call("identify", np.zeros((1600, 1600), np.uint8)), {**calls[1], "height": 2 * len(image.T)}]
    results = run_kotlin("palm", list_palm_calls(calls) + list_palm_calls(calls, has_opencl=True))
    (*cpu_results, cpu_usage), (*gpu_results, gpu_usage) = results[: len(results) // 2], results[len(results) // 2 :]
    assert (cpu_usage["delegated"], gpu_usage["delegated"]) == ([], ["embed"]) and cpu_results == gpu_results
    decision, oversized_result, truncated_result = cpu_results[-3:]
    assert decision["name"] == "ada"
    assert "over the model's limit" in oversized_result["error"] and "too short" in truncated_result["error"]


@pytest.mark.parametrize("has_confidence", [True, False], ids=["DEPTH16", "ARCore"])
def test_hand_tracking_matches_python(run_kotlin, build_call, has_confidence):
    frames = [np.roll(DEPTH, 6 * index, axis=1) for index in range(6)] + [DEPTH * 0] * 2 + [DEPTH[:, ::-1]] * 3
    times_s = [1000 + index / 15 + 2 * (index >= 8) for index in range(len(frames))]
    # Without its top bits, each invalid or far sample would be a surface in front of the hand.
    planes = [np.where(depth, depth | 7 << 13 if has_confidence else depth, 1 << 13 | 300) for depth in frames]
    frames = frames if has_confidence else planes
    calls = [
        {"method": "open", "has_opencl": True},
        {"method": "create_tracker", "camera": SAMPLE_CAMERA.values, "has_confidence": has_confidence},
        *(build_call("track", plane, time_s=time_s) for plane, time_s in zip(planes, times_s, strict=True)),
    ]
    results, tracker = run_kotlin("hand", calls)[2:], HandTracker(SAMPLE_CAMERA, max_hands=1)
    assert [result["side"] for result in results] == ["right"] * 6 + [None] * 2 + ["left"] * 3
    for depth, time_s, actual in zip(frames, times_s, results, strict=True):
        hands = tracker(Frame(depth.astype(np.float32), time_s=time_s))
        assert [hand.side for hand in hands] == [actual["side"]] * bool(actual["side"])
        for hand in hands:
            assert np.linalg.norm(np.reshape(actual["joints"], (-1, 3)) - hand.joints, axis=1).mean() < 3
