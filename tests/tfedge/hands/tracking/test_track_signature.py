"""The bundled file's `track`, called as an app calls it, beside `HandTracker`."""

import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter

from benchmarks.common.hand_datasets import load_cvar
from helpers import BUNDLED_HAND_MODEL
from litert_hosts import track_frames
from tfedge import HandTracker
from tfedge.hands.sample_data import SAMPLE_CAMERA, SAMPLE_FRAME
from tfedge.io.frames import read_depth

DEPTH = read_depth(SAMPLE_FRAME).astype(np.float32)
SIDES = {0: None, 1: "right", -1: "left"}


def compare_with_tracker(frames, camera):
    """Return the side in each frame, after checking that both give the same sides and nearly the same joints."""
    tracker, sides, distances_mm = HandTracker(camera, max_hands=1), [], [0.0]
    for frame, outputs in zip(frames, track_frames(frames, camera.values), strict=True):
        hands = tracker(frame)
        sides.append(SIDES[outputs["side"].item()])
        assert sides[-1] == (hands[0].side if hands else None)
        assert (outputs["score"].item() > 0) == bool(hands)
        distances_mm += [np.linalg.norm(hand.joints - outputs["joints"], axis=1).mean() for hand in hands]
    assert np.mean(distances_mm) < 3 and max(distances_mm) < 10
    return sides


def test_signature_tracks_a_real_clip(data_directory):
    (clip,) = load_cvar(data_directory, ["P4"])
    outputs = list(track_frames(clip.frames[:100], clip.camera.values))
    assert all(output["side"] == 1 for output in outputs)
    errors_mm = [
        np.linalg.norm(output["center"] - joints[9]) for output, joints in zip(outputs, clip.joints, strict=False)
    ]
    assert np.mean(errors_mm) < 20
    compare_with_tracker(clip.frames[:100], clip.camera)


def test_signature_follows_loses_and_detects_as_the_tracker_does():
    moving = [np.roll(DEPTH, shift, axis=1) for shift in range(0, 120, 10)]
    frames = [*moving, DEPTH * 0, DEPTH * np.nan, DEPTH[:, ::-1], DEPTH[:, ::-1]]
    assert compare_with_tracker(frames, SAMPLE_CAMERA) == [*["right"] * 12, None, None, "left", "left"]


def test_outputs_match_the_trackers_in_one_frame():
    (hand,), (outputs,) = HandTracker(SAMPLE_CAMERA)(DEPTH), track_frames([DEPTH], SAMPLE_CAMERA.values)
    for name, tolerance in (("joints", 3), ("pixels", 3), ("center", 3), ("confidence", 0.1), ("score", 0.1)):
        np.testing.assert_allclose(outputs[name], getattr(hand, name), atol=tolerance)


def test_ignored_center_selects_the_second_hand():
    left, right = np.roll(DEPTH[:, ::-1], -110, axis=1), np.roll(DEPTH, 110, axis=1)
    frame = np.where(left < 800, left, right)
    (first,) = track_frames([frame], SAMPLE_CAMERA.values)
    (second,) = track_frames([frame], SAMPLE_CAMERA.values, (0, *first["center"]))
    assert first["side"] * second["side"] == -1


@pytest.mark.parametrize("unit_mm", [0.1, 0.25, 10, 1000])
def test_wrong_depth_unit_gives_no_hand(unit_mm):
    (outputs,) = track_frames([DEPTH / unit_mm], SAMPLE_CAMERA.values)
    assert outputs["score"] == 0 and not outputs["joints"].any()


@pytest.mark.parametrize(
    ("size", "camera"),
    [
        ((640, 480, 100), SAMPLE_CAMERA.values),
        ((640, 9000, 640), SAMPLE_CAMERA.values),
        ((0, 0, 0), SAMPLE_CAMERA.values),
        ((-640, 480, -640), SAMPLE_CAMERA.values),
        ((640, 480, 640), (0, 0, 0, 0)),
        ((640, 480, 640), (np.nan,) * 4),
    ],
)
def test_impossible_size_or_camera_gives_no_hand(size, camera):
    track = Interpreter(str(BUNDLED_HAND_MODEL)).get_signature_runner("track")
    depth, state = (np.zeros(track.get_input_details()[name]["shape"], np.float32) for name in ("depth", "state"))
    depth[0, : DEPTH.size] = DEPTH.ravel()
    outputs = track(depth=depth, size=np.int32([size]), camera=np.float32([camera]), state=state)
    assert outputs["score"] == 0 and not outputs["joints"].any()
    outputs = track(
        depth=depth, size=np.int32([(640, 480, 640)]), camera=np.float32([SAMPLE_CAMERA.values]), state=outputs["state"]
    )
    assert outputs["side"] == 1 and np.isfinite(outputs["joints"]).all()
