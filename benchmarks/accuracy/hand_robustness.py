"""A hand model on stereo, noisy, distant and corrupted real frames."""

from functools import partial
from pathlib import Path
from typing import Annotated

import numpy as np
import typer

from benchmarks.accuracy.hand_pose import compute_errors_mm, format_rate, track_clip
from benchmarks.common import depth_corruptions, hand_datasets
from benchmarks.common import noisy_recordings as recordings
from benchmarks.common.timing import print_table
from tfedge import HandTracker, InputError, read_depth
from tfedge.hands.model import HandModel

_FAR_DISTANCES_MM = (1500, 1750, 2000, 2200)


def detect_hands(create_tracker, camera, depth_mm):
    """Return the hands in a single frame, or an empty list if the tracker raises `InputError`."""
    try:
        return create_tracker(camera)(depth_mm)
    except InputError:
        return []


def report_d435(create_tracker, data):
    errors = {}
    for clip in recordings.read_d435_clips(data):
        is_labeled = np.isfinite(clip.joints).all(axis=(1, 2))
        errors[clip.name] = compute_errors_mm(track_clip(create_tracker, clip), clip)[is_labeled]
    errors["all"] = np.concatenate(list(errors.values()))
    detected_errors = {name: values[np.isfinite(values[:, 0])] for name, values in errors.items()}
    rows = [
        [
            name,
            format_rate(np.isfinite(values[:, 0])),
            float(detected_errors[name].mean()) if len(detected_errors[name]) else None,
        ]
        for name, values in errors.items()
    ]
    print_table(["D435, tracked", "found", "mean error of 21 joints, mm"], rows)


def find_senz3d_hand(create_tracker, depth_mm):
    hands = detect_hands(create_tracker, recordings.SENZ3D_CAMERA, depth_mm)
    return next((hand for hand in hands if hand.center[2] < recordings.SENZ3D_MAX_HAND_DEPTH_MM), None)


def report_senz3d(create_tracker, data):
    rows = []
    for variant in ("masked", "raw"):
        results = []
        for depth_mm, expected_fingers in recordings.read_senz3d_frames(data, variant):
            hand = find_senz3d_hand(create_tracker, depth_mm)
            has_fingers = hand and hand_datasets.encode_extended_fingers(hand.joints) == expected_fingers
            results.append([bool(hand), bool(has_fingers), bool(hand and hand.side == "right")])
        rows.append([variant, *map(format_rate, np.transpose(results))])
    print_table(["Senz3D, single frames", "found", "all fingers correct", "handedness correct"], rows)


def report_far_hands(create_tracker, data, distances_mm=_FAR_DISTANCES_MM):
    """Report the detection rate at `distances_mm`. The clip is unlabeled, so the hand tracked at its original distance
    is the reference.
    """
    camera, frames = recordings.read_kinect_clip(data)
    centers = [hands[0].center for hands in map(create_tracker(camera), frames)]
    rows = []
    for distance_mm in distances_mm:
        is_found = []
        for depth_mm, center in zip(frames, centers, strict=True):
            translated = recordings.translate_frame(depth_mm, camera, distance_mm - center[2])
            hands = detect_hands(create_tracker, camera, translated)
            is_found.append(any(np.linalg.norm(hand.center - (*center[:2], distance_mm)) <= 50 for hand in hands))
        rows.append([distance_mm, format_rate(is_found)])
    print_table(["Kinect v2 clip moved to, mm", "found in single frames"], rows)


def read_corruption_samples(data, sequences):
    """Return (camera, frame, joints or None, distance) with a hand, and (camera, frame, distance) without one."""
    cvar_clips = [
        clip._replace(frames=clip.frames[::12], joints=clip.joints[::12])
        for clip in hand_datasets.load_cvar(data, sequences)
    ]
    positives = [
        (clip.camera, frame, joints, joints[9, 2])
        for clip in (*cvar_clips, *recordings.read_d435_clips(data))
        for frame, joints in zip(clip.frames, clip.joints, strict=True)
        if np.isfinite(joints).all()
    ]
    senz3d_frames = list(recordings.read_senz3d_frames(data, "masked"))[::2]
    positives += [(recordings.SENZ3D_CAMERA, frame, None, 350) for frame, _ in senz3d_frames]
    # P3 contains a second hand, which is unlabeled and so cannot be erased.
    erased_clips = [clip.erase_hand() for clip in cvar_clips if clip.name != "P3"]
    negatives = [
        (clip.camera, frame, joints[9, 2])
        for clip in erased_clips
        for frame, joints in zip(clip.frames, clip.joints, strict=True)
    ]
    if "P5" in sequences:
        kitchen_paths = sorted((data / "no-hands").glob("*.png"))
        negatives += [(hand_datasets.KITCHEN_CAMERA, read_depth(path), 1000) for path in kitchen_paths]
    return positives, negatives


def score_corruption(create_tracker, positives, negatives, corrupt, strength):
    """Return the detection rate, the mean joint error in millimeters, and the count of frames with a false hand."""
    rng = np.random.default_rng(0)

    def corrupt_frame(camera, frame, distance_mm):
        corrupted = corrupt(rng, frame.astype(np.float32), distance_mm / camera.fx, strength) if corrupt else frame
        return np.rint(np.maximum(corrupted, 0)).astype(np.uint16)

    is_found, errors = [], []
    for camera, frame, joints, distance_mm in positives:
        corrupted = corrupt_frame(camera, frame, distance_mm)
        if joints is None:
            hand = find_senz3d_hand(create_tracker, corrupted)
        elif hand := hand_datasets.find_labeled_hand(detect_hands(create_tracker, camera, corrupted), joints):
            errors.append(np.linalg.norm(hand.joints - joints, axis=1)[1:].mean())
        is_found.append(bool(hand))
    false_positives = [detect_hands(create_tracker, sample[0], corrupt_frame(*sample)) for sample in negatives]
    return float(np.mean(is_found)), float(np.mean(errors)), sum(map(bool, false_positives))


def report_corruptions(create_tracker, data, sequences, severities):
    positives, negatives = read_corruption_samples(data, sequences)
    score = partial(score_corruption, create_tracker, positives, negatives)
    clean_rate, clean_error_mm, clean_false_count = score(None, 0)
    print(f"{len(positives)} single frames with a hand, and {len(negatives)} without.\n")
    header = ["severity", "strength", "found", "of the clean rate", "error, mm", "false hands"]
    clean_row = ["none", None, None, f"{clean_rate:.1%}", None, clean_error_mm, clean_false_count]
    groups = {
        "Simulated in training": depth_corruptions.SIMULATED,
        "Never simulated": depth_corruptions.NEVER_SIMULATED,
    }
    for title, corruptions in groups.items():
        rows = [clean_row]
        for name, (corrupt, strengths) in corruptions.items():
            for severity in severities:
                strength = strengths[severity - 1]
                rate, *metrics = score(corrupt, strength)
                rows.append([name, severity, str(strength), f"{rate:.1%}", f"{rate / clean_rate:.0%}", *metrics])
        print_table([title, *header], rows)


def main(
    data: Annotated[Path, typer.Argument(help="Holds cvar/, d435/, senz3d/, kinect2/ and no-hands/.")],
    model: Annotated[str, typer.Argument(help="A .tflite file.")] = "shipped",
    development: Annotated[bool, typer.Option(help="Exclude the test set. Use this while tuning.")] = False,
    severity: Annotated[list[int] | None, typer.Option(help="1, 2 or 3. Default: all.")] = None,
):
    create_tracker = partial(HandTracker, model=HandModel.open(model))
    report_d435(create_tracker, data)
    report_senz3d(create_tracker, data)
    report_far_hands(create_tracker, data)
    sequences = ["P1", "P4", "P6"] if development else ["P1", "P3", "P4", "P5", "P6"]
    report_corruptions(create_tracker, data, sequences, severity or (1, 2, 3))


if __name__ == "__main__":
    typer.run(main)
