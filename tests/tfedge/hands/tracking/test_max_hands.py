import numpy as np
import pytest
from PIL import Image

from helpers import SAMPLE_CAMERA_TEXT, parse_json_lines, run_command
from litert_hosts import track_frames
from tfedge import HandTracker, InputError, read_depth
from tfedge.hands.sample_data import SAMPLE_CAMERA, SAMPLE_CENTER_MM, SAMPLE_FRAME

DEPTH = read_depth(SAMPLE_FRAME)
POINTS_MM = SAMPLE_CAMERA.to_point_cloud(np.where(DEPTH < 800, DEPTH, 0)) - SAMPLE_CENTER_MM
BYSTANDERS_MM, USER_MM = [(-420, -200, 950), (420, -200, 950)], (0, 0, 550)


def render_hands(*centers_mm):
    """Return a frame with the sample hand at each center, before a wall. No center may be nearer than the sample's."""
    depth_mm = np.full(DEPTH.shape, 2000, np.uint16)
    for center_mm in centers_mm:
        columns, rows, z = SAMPLE_CAMERA.project(POINTS_MM + center_mm).round().astype(int).T
        is_inside = (rows >= 0) & (rows < 480) & (columns >= 0) & (columns < 640)
        np.minimum.at(depth_mm, (rows[is_inside], columns[is_inside]), z[is_inside].astype(np.uint16))
    return depth_mm


def get_depths_mm(hands):
    return sorted(round(hand.center[2] / 50) * 50 for hand in hands)


@pytest.mark.parametrize(("options", "expected"), [({}, [550, 950]), ({"hand": "right"}, [550])])
def test_nearer_hand_displaces_a_bystander_and_gets_a_new_id(options, expected):
    tracker = HandTracker(SAMPLE_CAMERA, **options)
    bystanders = tracker(render_hands(*BYSTANDERS_MM))
    assert get_depths_mm(bystanders) == [950] * len(expected)
    frame = render_hands(*BYSTANDERS_MM, USER_MM)
    results = [tracker(frame) for _ in range(25)]
    assert all(get_depths_mm(hands) == expected for hands in results[tracker.thresholds.search_every - 1 :])
    assert min(results[-1], key=lambda hand: hand.center[2]).id not in [hand.id for hand in bystanders]


def test_track_signature_prefers_the_nearer_hand():
    frames = [render_hands(*BYSTANDERS_MM)] + [render_hands(*BYSTANDERS_MM, USER_MM)] * 11
    first, *_, last = track_frames(frames, SAMPLE_CAMERA.values)
    assert first["center"][2] > 900 and 500 < last["center"][2] < 600


@pytest.mark.parametrize("max_hands", [1, 3, 8])
def test_one_frame_gives_the_nearest_hands(max_hands):
    centers_mm = [
        (x * z, y * z, z)
        for x, y, z in [
            (-0.4, -0.3, 950),
            (0, -0.3, 950),
            (0.4, -0.3, 950),
            (-0.4, 0.25, 800),
            (0.4, 0.25, 800),
            (0, 0.25, 650),
        ]
    ]
    hands = HandTracker(SAMPLE_CAMERA, max_hands=max_hands)(render_hands(*centers_mm))
    assert get_depths_mm(hands) == [650, 800, 800, 950, 950, 950][:max_hands]


@pytest.mark.parametrize("max_hands", [0, 9, 2.5, True, "2"])
def test_invalid_max_hands_is_refused(max_hands):
    with pytest.raises(InputError, match="max_hands: expected a whole number from 1 to 8"):
        HandTracker(SAMPLE_CAMERA, max_hands=max_hands)


def test_command_takes_max_hands(tmp_path):
    Image.fromarray(render_hands(*BYSTANDERS_MM, USER_MM)).save(path := tmp_path / "hands.png")
    result = run_command("tfhand", "predict", path, "--camera", SAMPLE_CAMERA_TEXT, "--max-hands", 3, "--json")
    assert len(parse_json_lines(result)[0]["hands"]) == 3
