"""Gestures over time, the pointer and events, on sequences of posed joints."""

import numpy as np
import pytest

from hand_poses import (
    EXTENDED,
    FIST,
    HORNS,
    OPEN,
    PINCH,
    PINCHING,
    THUMB_EXTENDED,
    THUMB_PINCHING,
    VICTORY,
    build_joints,
)
from tfedge import Skeleton
from tfedge.hands.tracking.events import EventCollector
from tfedge.hands.tracking.interaction import HandInteraction

MEDIAPIPE = Skeleton.from_spec("mediapipe")
RELAXED = (0, 40, 50, 30)


def replay_poses(poses, scores=0.9, fps=30):
    """Return the hand's fields in each frame, and the (frame index, type) of each event."""
    interaction, fields, events = HandInteraction(0, MEDIAPIPE), [], []
    for index, (joints, score) in enumerate(zip(poses, np.broadcast_to(scores, len(poses)), strict=True)):
        interaction.update(joints, score, 1.0, 1 / fps)
        fields.append(interaction.get_hand_fields())
        events += [(index, event_type) for event_type in interaction.event_types]
    return fields, events


def translate_pose(joints, shift_mm, frame_count):
    return list(joints + np.linspace(0, shift_mm, frame_count)[:, None])


@pytest.mark.parametrize(("joints", "prefix"), [(PINCH, "pinch"), (FIST, "grab")])
@pytest.mark.parametrize(("fps", "start_index", "end_index"), [(30, 12, 31), (5, 11, 31), (90, 18, 35)])
def test_start_and_end_need_evidence_over_time(joints, prefix, fps, start_index, end_index):
    _, events = replay_poses([OPEN] * 10 + [joints] * 20 + [OPEN] * 10, fps=fps)
    assert events == [(start_index, f"{prefix}_start"), (end_index, f"{prefix}_end")]


def test_brief_pose_error_changes_neither_gesture_nor_events():
    fields, events = replay_poses([OPEN] * 5 + [PINCH] + [OPEN] * 5)
    assert not events and {field["gesture"] for field in fields} == {"open_palm"}
    fields, events = replay_poses([PINCH] * 5 + [OPEN] + [PINCH] * 5)
    assert events == [(2, "pinch_start")] and {field["gesture"] for field in fields} == {"pinch"}


@pytest.mark.parametrize("score", [0.0, 0.04, 0.25])
def test_low_score_starts_no_pinch(score):
    fields, events = replay_poses([PINCH] * 60, score)
    assert not events and {field["gesture"] for field in fields} == {"none"}


def test_grab_survives_occlusion_and_ends_under_sustained_low_score_evidence():
    fields, events = replay_poses([FIST] * 5 + [OPEN] * 5 + [FIST] * 30 + [OPEN] * 15, [0.9] * 5 + [0.01] * 50)
    assert [event_type for _, event_type in events] == ["grab_start", "grab_end"] and events[1][0] > 45
    assert {field["gesture"] for field in fields[5:]} == {"none"}


def test_opening_fist_is_no_pinch_but_a_sustained_pinch_after_it_is():
    _, events = replay_poses([FIST] * 5 + [PINCH] * 6 + [OPEN] * 5)
    assert [event_type for _, event_type in events] == ["grab_start", "grab_end"]
    _, events = replay_poses([FIST] * 5 + [PINCH] * 15)
    assert events[-1][1] == "pinch_start"


@pytest.mark.parametrize(("other_fingers", "expected"), [(RELAXED, "pinch_start"), (EXTENDED, "grab_start")])
def test_half_closed_hand_is_a_pinch_only_if_the_index_finger_closed_alone(other_fingers, expected):
    start = build_joints(THUMB_EXTENDED, EXTENDED, *[other_fingers] * 3)
    end = build_joints(THUMB_PINCHING, PINCHING, *[RELAXED] * 3)
    _, events = replay_poses([*np.linspace(start, end, 10), *[end] * 5])
    assert [event_type for _, event_type in events] == [expected]


def test_unrelated_frames_each_get_their_gesture_and_no_event():
    fields, events = replay_poses([PINCH, FIST, VICTORY, OPEN, HORNS, PINCH])
    assert [field["gesture"] for field in fields] == ["pinch", "fist", "victory", "open_palm", "none", "pinch"]
    assert not events


def test_unrelated_low_score_frame_does_not_inherit_gesture():
    fields, _ = replay_poses([VICTORY, OPEN], [0.9, 0.2])
    assert [field["gesture"] for field in fields] == ["victory", "none"]


def test_pointer_ignores_palm_shift_in_pinch_and_follows_drag():
    closing = [OPEN + fraction * (PINCH - OPEN + (8, 0, 0)) for fraction in np.linspace(0, 1, 8)]
    drag = translate_pose(closing[-1], (0, 100, 0), 30)
    release = [drag[-1] + fraction * (OPEN - PINCH + (0, 8, 0)) for fraction in np.linspace(0, 1, 8)]
    fields, events = replay_poses([OPEN] * 5 + closing + [closing[-1]] * 10 + drag + release)
    pointers = np.array([field["pointer_mm"] for field in fields])
    assert [event_type for _, event_type in events] == ["pinch_start", "pinch_end"]
    assert np.abs(pointers[:23] - pointers[0]).max() < 0.01
    np.testing.assert_allclose(pointers[52] - pointers[0], (8, 100, 0), atol=0.01)
    assert np.abs(pointers[52:] - pointers[52]).max() < 2.5
    # The drag moves 3.4 mm a frame, and the pointer catches up at no more than twice that.
    assert np.linalg.norm(np.diff(pointers, axis=0), axis=1).max() < 7


def test_pointer_follows_small_movement_of_open_hand():
    fields, _ = replay_poses(translate_pose(OPEN, (3, 0, 0), 10))
    np.testing.assert_allclose(fields[-1]["pointer_mm"] - fields[0]["pointer_mm"], (3, 0, 0), atol=1e-6)


@pytest.mark.parametrize(
    ("shift_mm", "expected"),
    [
        ((400, 0, 0), ["swipe_right", "swipe_left"]),
        ((30, -250, 30), ["swipe_up", "swipe_down"]),
        ((100, 0, 0), []),
        ((0, 0, 300), []),
        ((200, 200, 0), []),
    ],
)
def test_each_fast_axis_aligned_stroke_is_one_swipe(shift_mm, expected):
    stroke = translate_pose(OPEN, shift_mm, 12)
    _, events = replay_poses([OPEN] * 5 + stroke + [stroke[-1]] * 8 + stroke[::-1] + [OPEN] * 8)
    assert [event_type for _, event_type in events] == expected


@pytest.mark.parametrize(
    ("poses", "score"),
    [
        (translate_pose(OPEN, (400, 0, 0), 60), 0.9),
        (translate_pose(OPEN, (400, 0, 0), 12), 0.05),
        (translate_pose(PINCH, (400, 0, 0), 12), 0.9),
        ([OPEN] * 5 + [OPEN + np.array([300, 0, 0])] * 5, 0.9),
    ],
    ids=["slow", "low score", "drag", "jump"],
)
def test_other_motion_is_no_swipe(poses, score):
    assert not [event_type for _, event_type in replay_poses(poses, score)[1] if "swipe" in event_type]


def start_pinch_and_grab():
    collector, interactions = EventCollector(), [HandInteraction(hand_id, MEDIAPIPE) for hand_id in (3, 4)]
    for _ in range(3):
        for interaction, joints in zip(interactions, (PINCH, FIST), strict=True):
            interaction.update(joints, 0.9, 1.0)
        collector.end_frame(interactions, None)
    return collector, interactions


def read_event_rows(collector):
    return [(event.type, event.hand_id, round(event.time_s * 30)) for event in collector.read_events()]


def test_lost_hand_ends_only_its_own_gesture_at_its_last_position():
    collector, (pinching, grabbing) = start_pinch_and_grab()
    assert read_event_rows(collector) == [("pinch_start", 3, 2), ("grab_start", 4, 2)]
    grabbing.update(FIST, 0.9, 1.0)
    collector.end_frame([grabbing], None)
    assert read_event_rows(collector) == [("pinch_end", 3, 3)]
    np.testing.assert_array_equal(collector.read_events()[0].position_mm, pinching.pointer_mm)


@pytest.mark.parametrize("is_read_after_reset", [False, True])
def test_reset_delivers_each_end_once(is_read_after_reset):
    collector, _ = start_pinch_and_grab()
    collector.reset()
    collector.reset()
    rows = read_event_rows(collector) if is_read_after_reset else []
    for _ in range(2):
        collector.end_frame([], None)
        rows += read_event_rows(collector)
    assert rows == [("pinch_end", 3, 2), ("grab_end", 4, 2)]


def test_partial_skeleton_has_no_fields_or_events():
    interaction = HandInteraction(0, Skeleton.from_spec("icvl"))
    interaction.update(np.ones((16, 3)), 1.0, 1.0)
    assert (interaction.get_hand_fields(), interaction.event_types, interaction.get_end_event_types()) == ({}, [], [])
