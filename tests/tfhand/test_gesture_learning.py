"""`tfhand gesture`, and the gestures and events of `tfhand predict` and the tracker."""

from concurrent.futures import ThreadPoolExecutor
from itertools import repeat

import numpy as np
import pytest
from PIL import Image

import tfhand
from helpers import parse_json_lines, run_command
from tfedge import Frame, GestureSet, HandTracker, read_depth
from tfedge.hands.gestures import builtin
from tfedge.hands.sample_data import SAMPLE_CAMERA, SAMPLE_FRAME
from tfhand import gesture_learning, prediction

CAMERA_OPTION = ("--camera", ",".join(map(str, SAMPLE_CAMERA.values)))
DEPTH = read_depth(SAMPLE_FRAME)


@pytest.fixture
def always_pinching(monkeypatch):
    monkeypatch.setattr(builtin, "classify_gesture", lambda *_: "pinch")


def test_learned_gesture_is_predicted_for_the_other_hand(tmp_path):
    path = tmp_path / "gestures.json"
    result = run_command("tfhand", "gesture", "Grüß", SAMPLE_FRAME, "--gestures", path, *CAMERA_OPTION, "--json")
    assert parse_json_lines(result) == [{"gesture": "Grüß", "frames": 1, "added": 1, "gestures": {"Grüß": 1}}]
    Image.fromarray(DEPTH[:, ::-1].astype(np.uint16)).save(tmp_path / "left.png")
    result = run_command("tfhand", "predict", tmp_path / "left.png", "--gestures", path, *CAMERA_OPTION, "--json")
    (hand,) = parse_json_lines(result)[0]["hands"]
    assert (hand["side"], hand["gesture"]) == ("left", "Grüß")


def test_bad_source_writes_no_file(tmp_path):
    (tmp_path / "bad.png").write_text("not an image")
    arguments = (SAMPLE_FRAME, tmp_path / "bad.png", "--gestures", tmp_path / "gestures.json", *CAMERA_OPTION)
    result = run_command("tfhand", "gesture", "open", *arguments)
    assert result.exit_code == 2 and "bad.png" in result.stderr and not (tmp_path / "gestures.json").exists()


def test_concurrent_updates_lose_no_gesture(tmp_path):
    def learn_gesture(name):
        tfhand.learn_gesture(name, SAMPLE_FRAME, tmp_path / "gestures.json", tracker=HandTracker(SAMPLE_CAMERA))

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(learn_gesture, "abcd"))
    assert sorted(GestureSet.load(tmp_path / "gestures.json").example_counts) == list("abcd")


def test_live_camera_stops_after_enough_hands(tmp_path, monkeypatch):
    frames = (frame for frame in repeat(Frame(DEPTH, camera=SAMPLE_CAMERA)))
    monkeypatch.setattr(prediction, "open_source", lambda *_, **__: frames)
    monkeypatch.setattr(gesture_learning, "_LIVE_HAND_COUNT", 4)
    assert tfhand.learn_gesture("open", "realsense", tmp_path / "gestures.json")["frames"] == 4


def test_tracker_reports_swipe_of_shifted_frame():
    tracker, event_types = HandTracker(SAMPLE_CAMERA), []
    for shift_px in range(100, -150, -25):
        tracker(np.roll(DEPTH, shift_px, axis=1))
        event_types += [event.type for event in tracker.events]
    assert event_types == ["swipe_left"]


@pytest.mark.usefixtures("always_pinching")
def test_predict_prints_start_and_end_at_lost_hand(tmp_path):
    for index, depth in enumerate([DEPTH] * 3 + [np.full_like(DEPTH, 1500)]):
        Image.fromarray(depth.astype(np.uint16)).save(tmp_path / f"{index}.png")
    rows = parse_json_lines(run_command("tfhand", "predict", tmp_path, *CAMERA_OPTION, "--json"))
    assert [[event["type"] for event in row["events"]] for row in rows] == [[], [], ["pinch_start"], ["pinch_end"]]
    position_mm = rows[2]["hands"][0]["pointer_mm"]
    assert rows[3]["events"] == [{"type": "pinch_end", "hand_id": 0, "time_s": 0.1, "position_mm": position_mm}]


@pytest.mark.usefixtures("always_pinching")
@pytest.mark.parametrize("next_time_s", [20.0, 5.0, None], ids=["gap", "backwards", "reset"])
def test_tracker_ends_pinch_when_stream_restarts(next_time_s):
    tracker = HandTracker(SAMPLE_CAMERA)
    for index in range(3):
        tracker(DEPTH, time_s=10 + index / 30)
    assert [event.type for event in tracker.events] == ["pinch_start"]
    if next_time_s is None:
        tracker.reset()
    tracker(DEPTH, time_s=next_time_s)
    assert [(event.type, event.hand_id) for event in tracker.events] == [("pinch_end", 0)]
