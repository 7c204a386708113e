"""Custom gestures: matching, selection of examples, and the gesture file."""

import json
import logging
from dataclasses import replace

import numpy as np
import pytest

from hand_poses import (
    EXTENDED,
    FIST,
    FLEXED,
    HORNS,
    OPEN,
    THUMB_EXTENDED,
    THUMB_FLEXED,
    VICTORY,
    build_joints,
    match_pose,
)
from tfedge import GestureSet, Hand, InputError, Skeleton
from tfedge.hands.gestures.custom import load_gestures
from tfedge.schema import NewerFormatError
from tfhand.simulation.anatomy import build_rotation

SPREAD_VICTORY = build_joints(THUMB_FLEXED, (14, 0, 0, 0), (-8, 0, 0, 0), FLEXED, FLEXED)
THREE = build_joints(THUMB_EXTENDED, EXTENDED, EXTENDED, FLEXED, FLEXED)
POSES = {"u": VICTORY, "v": SPREAD_VICTORY, "three": THREE, "horns": HORNS}


def build_hands(*poses, score=0.9):
    return [Hand("right", score, joints, None, joints[9]) for joints in poses]


@pytest.fixture
def gestures():
    gesture_set = GestureSet()
    for name, joints in POSES.items():
        gesture_set.add(name, build_hands(joints))
    return gesture_set


@pytest.mark.parametrize("transform", [np.diag([-1, 1, 1]), 0.7 * build_rotation(1, np.array(120))])
def test_match_is_invariant_to_handedness_scale_and_rotation(gestures, transform):
    assert [match_pose(gestures, joints @ transform) for joints in POSES.values()] == list(POSES)
    assert [match_pose(gestures, joints @ transform) for joints in (OPEN, FIST)] == ["none", "none"]


@pytest.mark.parametrize("name", POSES)
def test_removed_gesture_matches_no_similar_one(gestures, name):
    gestures.remove(name)
    assert match_pose(gestures, POSES[name]) == "none"
    with pytest.raises(InputError, match="no gesture named"):
        gestures.remove(name)


def test_low_scores_and_minority_poses_are_not_examples():
    gestures = GestureSet()
    hands = build_hands(OPEN, *(HORNS * scale for scale in np.linspace(0.9, 1.1, 30))) + build_hands(FIST, score=0.1)
    assert gestures.add("horns", hands) == 20
    assert [match_pose(gestures, joints) for joints in (HORNS, OPEN, FIST)] == ["horns", "none", "none"]


def test_add_accumulates_distinct_examples_unless_replacing(gestures):
    assert (gestures.add("horns", build_hands(HORNS)), gestures.add("horns", build_hands(FIST))) == (0, 1)
    assert match_pose(gestures, HORNS) == match_pose(gestures, FIST) == "horns"
    gestures.add("horns", build_hands(FIST), replace=True)
    assert (match_pose(gestures, HORNS), gestures.example_counts["horns"]) == ("none", 1)


def test_isolated_example_does_not_take_over_another_gesture(gestures, caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("tfedge"), "handlers", [caplog.handler])
    gestures.add("fist", build_hands(FIST, HORNS + np.eye(21, 3)))
    assert "kept as variants" in caplog.text and "resembles 'horns'" in caplog.text
    assert (match_pose(gestures, FIST), match_pose(gestures, HORNS + np.eye(21, 3))) == ("fist", "horns")


def test_variant_of_minority_handedness_is_left_out():
    gestures, (fist, horns, open_hand) = GestureSet(), build_hands(FIST, HORNS, OPEN)
    assert gestures.add("mixed", [fist, horns, replace(open_hand, side="left")]) == 2
    assert match_pose(gestures, OPEN) == "none"


@pytest.mark.parametrize(
    ("name", "hands", "message"),
    [
        ("none", build_hands(FIST), "cannot be named"),
        (" ", build_hands(FIST), "printable"),
        ("a\nb", build_hands(FIST), "printable"),
        ("new", [], "no hand"),
        ("new", build_hands(FIST, score=0.1), "score of 0.10"),
        ("new", build_hands(FIST, OPEN, HORNS) * 2, "only 2 of 6"),
    ],
)
def test_invalid_gesture_is_refused_and_changes_nothing(gestures, name, hands, message):
    with pytest.raises(InputError, match=message):
        gestures.add(name, hands)
    assert gestures.example_counts == dict.fromkeys(POSES, 1)


def test_partial_skeleton_is_refused(gestures):
    with pytest.raises(InputError, match="has 16 joints"):
        load_gestures(gestures, Skeleton.from_spec("icvl"))


def edit_first_gesture(document, **changes):
    return document | {"gestures": [document["gestures"][0] | changes, *document["gestures"][1:]]}


@pytest.mark.parametrize(
    ("edit", "error_type", "message"),
    [
        (lambda document: document | {"format": 2}, NewerFormatError, "format 2 is newer"),
        (lambda document: edit_first_gesture(document, motion=[]), NewerFormatError, "motion"),
        (lambda document: edit_first_gesture(document, name="v"), InputError, "defined twice"),
        (lambda document: edit_first_gesture(document, examples=[]), InputError, "damaged"),
        (lambda document: edit_first_gesture(document, examples=[[[np.nan] * 3] * 21]), InputError, "damaged"),
        (lambda document: {"fx": 476}, InputError, "not a gesture file"),
    ],
)
def test_unreadable_file_is_named_and_never_overwritten(gestures, tmp_path, edit, error_type, message):
    path = tmp_path / "gestures.json"
    gestures.save(path)
    content = json.dumps(edit(json.loads(path.read_text())))
    path.write_text(content)
    for action in (GestureSet.load, gestures.save):
        with pytest.raises(error_type, match=f"gestures.json: .*{message}"):
            action(path)
    assert path.read_text() == content
