"""Tracking of the hand's ROI between a door's frames."""

import numpy as np
from PIL import Image

from helpers import get_photo_path
from tfedge import Frame
from tfedge.access_control.presentation import process_presentations
from tfedge.palms.acquisition import acquirer


def test_each_frame_is_tracked_from_the_last_and_few_are_encoded(
    enrolled_recognizer, palm_photo_directory, monkeypatch
):
    requests, run_acquire = [], acquirer.run_acquire
    monkeypatch.setattr(acquirer, "run_acquire", lambda *args: requests.append(args[2]) or run_acquire(*args))
    pixels = np.asarray(Image.open(get_photo_path(palm_photo_directory, 0, 2)))
    scene = np.pad(pixels, ((0, 0), (0, 640)), mode="edge")
    frames = [Frame(image=np.roll(scene, offset, axis=1)) for offset in (*range(0, 24, 2), 600, 602)]
    assert [event["name"] for event in process_presentations(enrolled_recognizer, frames)] == ["staff 0"]
    # Three frames before the decision, one after 0.2 s, one after the jump, and at most one for the landmarks' jitter.
    is_tracked = [bool(request.tracked_roi) for request in requests if not request.known_rois]
    assert is_tracked in ([False] + 4 * [True], [False] + 5 * [True])


def test_static_scene_is_skipped_after_a_decided_hand_has_left(enrolled_recognizer, palm_photo_directory, monkeypatch):
    calls, encode_hands = [], enrolled_recognizer.model.encode_hands
    monkeypatch.setattr(
        enrolled_recognizer.model,
        "encode_hands",
        lambda frame, **options: calls.append(frame) or encode_hands(frame, **options),
    )
    hand = Frame(image=np.asarray(Image.open(get_photo_path(palm_photo_directory, 0, 2))))
    empty = Frame(image=np.full_like(hand.image, 120))
    events = process_presentations(enrolled_recognizer, 2 * ([hand] * 3 + [empty] * 16))
    assert [event["name"] for event in events] == ["staff 0"] * 2
    # At 30 frames a second, each gap has three frames that show the hand missing, and one after 0.25 s.
    assert sum(frame is empty for frame in calls) == 2 * 4
