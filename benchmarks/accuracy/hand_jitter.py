"""Jitter and lag of the tracker's joints, and stability of its track IDs."""

from functools import partial
from pathlib import Path
from typing import Annotated

import numpy as np
import typer

from benchmarks.accuracy.hand_pose import FINGERTIPS, track_clip
from benchmarks.common import hand_datasets
from benchmarks.common.inputs import CAMERAS, generate_moving_hand
from benchmarks.common.timing import print_table
from tfedge import HandTracker
from tfedge.hands.model import HandModel

_MAX_STATIC_STEP_MM = 2.0
_SWIPE_MM, _SWIPE_FRAMES = 400, 12


def get_fingertips(hands):
    return np.array([hand.joints[FINGERTIPS] if hand else np.full((5, 3), np.nan) for hand in hands])


def compute_displacements_mm(points):
    return np.linalg.norm(np.diff(points, axis=0), axis=-1)


def measure_static_jitter_mm(create_tracker, clips):
    """Return the maximum fingertip displacement per call, with every tenth frame repeated ten times."""
    displacements = []
    for clip in clips:
        for frame, joints in zip(clip.frames[::10], clip.joints[::10], strict=True):
            static_clip = clip._replace(frames=[frame] * 10, joints=[joints] * 10)
            displacements.append(compute_displacements_mm(get_fingertips(track_clip(create_tracker, static_clip))))
    return np.nanmax(displacements)


def measure_jitter_mm(hands_by_clip, clips):
    """Return the mean displacement of fingertips whose label moves under `_MAX_STATIC_STEP_MM` in three consecutive
    frames.
    """
    displacements = []
    for hands, clip in zip(hands_by_clip, clips, strict=True):
        is_static = compute_displacements_mm(clip.joints[:, FINGERTIPS]) < _MAX_STATIC_STEP_MM
        displacements.append(
            compute_displacements_mm(get_fingertips(hands))[2:][is_static[2:] & is_static[1:-1] & is_static[:-2]]
        )
    return np.nanmean(np.concatenate(displacements))


def measure_lag(create_tracker, swipe_mm):
    """Format the fingertip lag in frames over simulated swipes of `swipe_mm` and back, excluding the static offset."""
    stroke = swipe_mm / 2 * np.cos(np.linspace(0, np.pi, _SWIPE_FRAMES + 1))
    path = np.concatenate([np.full(8, stroke[0]), stroke, np.full(8, stroke[-1]), stroke[::-1]])
    lags = []
    for seed in range(12):
        frames, _ = generate_moving_hand(CAMERAS[640], np.column_stack([path, 0 * path, 0 * path + 600]), seed)
        tracker = create_tracker(CAMERAS[640])
        x = get_fingertips(next(iter(tracker(frame)), None) for frame in frames)[..., 0].mean(axis=1)
        is_tracked, speed = np.isfinite(x), np.gradient(path)
        if is_tracked[:8].all():
            lags.append((np.polyfit(speed[is_tracked], (path - x)[is_tracked], 1)[0], (~is_tracked).sum()))
    lags, lost_counts = np.transpose(lags)
    return (
        f"{lags.mean():.2f}, at worst {lags.max():.2f}; {lost_counts.sum():.0f} of {len(lags) * len(path)} frames lost"
    )


def count_id_switches(create_tracker, clip):
    """Format the count of ID changes of the labeled hand, and of those that reuse an ID of the other hand."""
    tracker, previous_id, other_ids, changes, swaps = create_tracker(clip.camera), None, set(), 0, 0
    for frame, joints in zip(clip.frames, clip.joints, strict=True):
        hands = tracker(frame)
        if labeled_hand := hand_datasets.find_labeled_hand(hands, joints):
            changed = previous_id not in (None, labeled_hand.id)
            changes, swaps, previous_id = (
                changes + changed,
                swaps + (changed and labeled_hand.id in other_ids),
                labeled_hand.id,
            )
            other_ids |= {hand.id for hand in hands if hand is not labeled_hand}
    return f"{changes}, {swaps}"


def main(
    data: Annotated[Path, typer.Argument(help="Holds cvar/.")],
    model: Annotated[str, typer.Argument(help="A .tflite file.")] = "shipped",
    studied: Annotated[bool, typer.Option(help="Exclude the test set.")] = False,
):
    clips = list(hand_datasets.load_cvar(data, ["P1", "P4", "P6"] if studied else []))
    create_default_tracker = partial(HandTracker, model=HandModel.open(model))
    trackers = {"by default": create_default_tracker, "`smooth=False`": partial(create_default_tracker, smooth=False)}
    columns = []
    for create_tracker in trackers.values():
        hands_by_clip = {clip.name: track_clip(create_tracker, clip) for clip in clips}
        metrics = {
            "A repeated frame: maximum fingertip displacement, mm": measure_static_jitter_mm(create_tracker, clips),
            "Static labels: mean fingertip displacement, mm": measure_jitter_mm(hands_by_clip.values(), clips),
            "Lag in a simulated swipe of 400 mm in 0.4 s, frames": measure_lag(create_tracker, _SWIPE_MM),
            "Lag in one of 100 mm": measure_lag(create_tracker, _SWIPE_MM / 4),
            **{
                f"{c.name}: changes of id, swaps": count_id_switches(create_tracker, c) for c in clips if c.name == "P3"
            },
        }
        columns.append(metrics.values())
    print_table(["", *trackers], [list(row) for row in zip(metrics, *columns, strict=True)])


if __name__ == "__main__":
    typer.run(main)
