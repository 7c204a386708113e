"""Accuracy of a hand model on full real frames, with no label-derived crop."""

from collections import defaultdict
from functools import partial
from pathlib import Path
from typing import Annotated

import numpy as np
import typer

from benchmarks.common import hand_datasets
from benchmarks.common.timing import print_table
from tfedge import HandTracker, read_depth
from tfedge.hands.model import HandModel
from tfedge.io.file_types import DEPTH_FRAME_TYPES
from tfedge.io.files import find_files

FINGERTIPS = slice(4, None, 4)


def track_clip(create_tracker, clip):
    """Return the tracked hand that matches the label in each frame of `clip`, or None for a miss."""
    tracker = create_tracker(clip.camera)
    pairs = zip(clip.frames, clip.joints, strict=True)
    return [hand_datasets.find_labeled_hand(tracker(frame), joints) for frame, joints in pairs]


def compute_errors_mm(hands, clip):
    """Return the (frames, 21) joint errors of `hands` against `clip.joints`, with NaN for a miss."""
    missing_joints = np.full((21, 3), np.nan)
    joints = [hand.joints[hand.skeleton.mediapipe_order] if hand else missing_joints for hand in hands]
    return np.linalg.norm(joints - clip.joints, axis=2)


def format_rate(values):
    return f"{np.sum(values)} of {len(values)}, {np.mean(values):.1%}" if len(values) else "none"


def report_joint_errors(create_tracker, clips):
    """Report detection rate, joint error and confidence on CVAR. The wrist is excluded, since CVAR labels it in the
    palm.
    """
    cells, hands = defaultdict(list), []
    for quarter_turns in range(4):
        rotated_clips = [clip.rotate_quarters(quarter_turns) for clip in clips]
        detections = [track_clip(create_tracker, clip) for clip in rotated_clips]
        errors = {
            clip.name: compute_errors_mm(clip_hands, clip)
            for clip_hands, clip in zip(detections, rotated_clips, strict=True)
        }
        errors["all"] = np.concatenate(list(errors.values()))
        for name, clip_errors in errors.items():
            cells[name].append(f"{np.isfinite(clip_errors[:, 0]).mean():.1%}, {np.nanmean(clip_errors[:, 1:]):.1f}")
        if not quarter_turns:
            hands, unrotated_errors = [hand for clip in detections for hand in clip], errors["all"]
    header = ["CVAR: found, mean error in mm", "0°", "90°", "180°", "270°"]
    print_table(header, [[name, *values] for name, values in cells.items()])

    is_confident = np.array([bool(hand) and hand.score >= 0.9 for hand in hands])
    confidence = np.array([hand.confidence[hand.skeleton.mediapipe_order] for hand in hands if hand])[:, 1:]
    is_accurate = unrotated_errors[np.isfinite(unrotated_errors[:, 0]), 1:] < 20
    rows = [
        ["Handedness correct", format_rate([hand.side == "right" for hand in hands if hand])],
        ["Hands with a score of 0.9 or more", format_rate(is_confident[np.isfinite(unrotated_errors[:, 0])])],
        [
            "Of those, with a fingertip over 50 mm off",
            format_rate(unrotated_errors[is_confident, FINGERTIPS].max(axis=1) > 50),
        ],
        ["Joints within 20 mm, at a confidence of 0.9 or more", format_rate(is_accurate[confidence >= 0.9])],
        ["Joints within 20 mm, at a confidence under 0.5", format_rate(is_accurate[confidence < 0.5])],
    ]
    print_table(["CVAR", ""], rows)


def report_other_cameras(create_tracker, data, is_selected):
    results = defaultdict(list)

    def record_result(title, name, is_correct):
        results[f"{title}, {'development' if name in hand_datasets.DEVELOPMENT_SET else 'test'}"].append(is_correct)

    for subject, depth, fist_center in hand_datasets.load_overhead_fists(data):
        if is_selected(subject):
            hands = create_tracker(hand_datasets.OVERHEAD_CAMERA)(depth)
            record_result(
                "Overhead fists found", subject, any(np.linalg.norm(hand.center - fist_center) < 60 for hand in hands)
            )
    for letter, depth, camera, center in hand_datasets.load_signs(data):
        if is_selected(letter):
            hands = create_tracker(camera, hand="left")(depth, center)
            is_correct = (
                bool(hands) and hand_datasets.encode_extended_fingers(hands[0].joints) == hand_datasets.LETTERS[letter]
            )
            record_result("Signs with all fingers correct", letter, is_correct)
            results[f"The letter {letter}"].append(is_correct)
    for name, (camera, unit_mm) in hand_datasets.UNLABELED_CLIPS.items():
        if is_selected(name):
            frames = [read_depth(path, unit_mm) for path in find_files([data / name], DEPTH_FRAME_TYPES)]
            tracker, mirrored_tracker = (
                create_tracker(camera),
                create_tracker(camera.flip_horizontally(frames[0].shape[1])),
            )
            for hands, mirrored in ((tracker(frame), mirrored_tracker(frame[:, ::-1])) for frame in frames):
                results[f"{name}: a hand"].append(bool(hands))
                pairs = zip(hands, mirrored, strict=False)
                is_equivariant = [
                    a.side != b.side and np.allclose(a.joints, b.joints * (-1, 1, 1), atol=1) for a, b in pairs
                ]
                results["Mirrored: opposite handedness, within 1 mm"].append(
                    len(hands) == len(mirrored) == sum(is_equivariant)
                )
    print_table(["Other cameras", ""], [[name, format_rate(values)] for name, values in sorted(results.items())])


def report_false_positives(create_tracker, data, clips, is_selected):
    rows = []
    for clip in map(hand_datasets.Clip.erase_hand, clips):
        tracker = create_tracker(clip.camera)
        detections = [tracker(frame) for frame in clip.frames]
        if clip.name == "P3":
            # P3's second hand is unlabeled, so it is not erased and is not a false positive.
            pairs = zip(detections, clip.joints, strict=True)
            detections = [
                [hand for hand in hands if np.linalg.norm(hand.center - joints[9]) < 120] for hands, joints in pairs
            ]
        rows.append([f"CVAR {clip.name}, hand erased", list(map(bool, detections))])
    if is_selected("no-hands"):
        frames = map(read_depth, find_files([data / "no-hands"], DEPTH_FRAME_TYPES))
        rows.append(["A kitchen", [bool(create_tracker(hand_datasets.KITCHEN_CAMERA)(frame)) for frame in frames]])
    rows.append(["all", np.concatenate([values for _, values in rows])])
    print_table(["Frames without a hand", "with one reported"], [[name, format_rate(values)] for name, values in rows])


def main(
    data: Annotated[Path, typer.Argument(help="Holds cvar/, overhead/, signs/, no-hands/, kinect2/ and sr305/.")],
    model: Annotated[str, typer.Argument(help="A .tflite file.")] = "shipped",
    studied: Annotated[bool, typer.Option(help="Exclude the test set. Use this while changing a model.")] = False,
):
    is_selected = partial(hand_datasets.is_selected, development_only=studied)
    create_tracker = partial(HandTracker, model=HandModel.open(model))
    clips = list(hand_datasets.load_cvar(data, [name for name in ("P1", "P3", "P4", "P5", "P6") if is_selected(name)]))
    report_joint_errors(create_tracker, clips)
    report_other_cameras(create_tracker, data, is_selected)
    report_false_positives(create_tracker, data, clips, is_selected)


if __name__ == "__main__":
    typer.run(main)
