"""Rigidity, joint limits and joint error of the fitted skeleton on real clips, against the network's own joints."""

from collections import defaultdict
from pathlib import Path
from typing import Annotated

import numpy as np
import typer

from benchmarks.accuracy.hand_pose import compute_errors_mm, format_rate
from benchmarks.common import hand_datasets, noisy_recordings
from benchmarks.common.timing import print_table
from tfedge import HandTracker
from tfedge.hands.hand import HANDEDNESS_SIGNS
from tfedge.hands.model import HandModel
from tfedge.hands.rigid.forward_kinematics import (
    DIGIT_LIMITS_DEG,
    REST_FRAMES,
    compute_chain_joints,
    compute_digit_frames,
)
from tfedge.hands.rigid.inverse_kinematics import compute_palm_frame
from tfedge.hands.skeleton import SKELETONS

_FRAMES_PER_SECOND = 30
_ROUNDING_DEG = 0.01


def measure_bone_variation(frames):
    """Return each track's largest range of a bone's length after its first second, as a fraction of its mean."""
    parents, children = np.transpose(SKELETONS["mediapipe"].bones)
    first_indices, lengths_mm = {}, defaultdict(list)
    for index, hands in enumerate(frames):
        for hand in hands:
            if index - first_indices.setdefault(hand.id, index) >= _FRAMES_PER_SECOND:
                lengths_mm[hand.id].append(np.linalg.norm(hand.joints[children] - hand.joints[parents], axis=1))
    return [(np.ptp(lengths, axis=0) / np.mean(lengths, axis=0)).max() for lengths in lengths_mm.values()]


def compare_with_angles(hand):
    """Return whether a flexion between the bones of `hand` passes its limit, and the largest distance in millimeters
    between its joints and those that `joint_angles_deg` gives. The flexions are not clipped, unlike those angles.
    """
    palm_frame = compute_palm_frame(hand.joints.astype(float), HANDEDNESS_SIGNS[hand.side])
    digits_mm = hand.joints[1:].reshape(5, 4, 3) @ palm_frame.T
    bones_mm = np.diff(digits_mm, axis=1)
    bone_frames = compute_digit_frames(np.reshape(list(hand.joint_angles_deg.values()), (5, 4)))
    hinges = bone_frames[..., 0]
    parents = np.concatenate([np.cross(REST_FRAMES[:, None, :, 2], hinges[:, :1]), bones_mm[:, :2]], axis=1)
    sines = (np.cross(bones_mm, parents) * hinges).sum(axis=2)
    flexions_deg = np.degrees(np.arctan2(sines, (bones_mm * parents).sum(axis=2)))
    is_beyond = np.abs(flexions_deg - flexions_deg.clip(*DIGIT_LIMITS_DEG[..., 1:])).max() > _ROUNDING_DEG
    posed_mm = compute_chain_joints(digits_mm[:, 0], np.linalg.norm(bones_mm, axis=2), bone_frames)
    return is_beyond, np.linalg.norm(posed_mm - digits_mm, axis=2).max()


def measure_clips(create_tracker, clips, joint_slice):
    """Return the cells of one row. The error is the mean over `joint_slice`, in the frames where the hand is found."""
    variations, comparisons, errors_mm = [], [], []
    for clip in clips:
        frames = list(map(create_tracker(clip.camera), clip.frames))
        variations += measure_bone_variation(frames)
        comparisons += [compare_with_angles(hand) for hands in frames for hand in hands]
        if clip.joints is not None:
            hands = [hand_datasets.find_labeled_hand(*pair) for pair in zip(frames, clip.joints, strict=True)]
            errors_mm.append(compute_errors_mm(hands, clip)[:, joint_slice])
    is_beyond, distances_mm = zip(*comparisons, strict=True)
    return [
        f"{max(variations):.2%}" if variations else None,
        format_rate(is_beyond),
        f"{max(distances_mm):.2f}",
        f"{np.nanmean(np.concatenate(errors_mm)):.2f}" if errors_mm else None,
    ]


def main(
    data: Annotated[Path, typer.Argument(help="Holds cvar/, d435/ and kinect2/.")],
    model: Annotated[str, typer.Argument(help="A .tflite file.")] = "shipped",
    development: Annotated[bool, typer.Option(help="Exclude the test set. Use this while tuning.")] = False,
):
    hand_model = HandModel.open(model)
    cvar_clips = hand_datasets.load_cvar(data, ["P1", "P4", "P6"] if development else [])
    # CVAR labels the wrist in the palm, so it is left out.
    groups = [(f"CVAR {clip.name}", [clip], slice(1, None)) for clip in cvar_clips]
    groups.append(("D435", list(noisy_recordings.read_d435_clips(data)), slice(None)))
    groups.append(("Kinect v2", [hand_datasets.Clip("kinect2", *noisy_recordings.read_kinect_clip(data), None)], None))
    header = ["bone length range", "hands past a flexion limit", "from the angles' pose, mm", "error, mm"]
    for title, smooth in (("Fitted", True), ("`smooth=False`", False)):

        def create_tracker(camera, smooth=smooth):
            return HandTracker(camera, hand_model, smooth=smooth)

        print_table([title, *header], [[name, *measure_clips(create_tracker, *group)] for name, *group in groups])


if __name__ == "__main__":
    typer.run(main)
