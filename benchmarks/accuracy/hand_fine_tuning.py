"""What fine-tuning on a few frames of one camera gains there, and what it loses on other cameras."""

import csv
import json
import tempfile
from functools import partial
from pathlib import Path
from typing import Annotated

import numpy as np
import typer
from PIL import Image

import tfhand
from benchmarks.accuracy.hand_pose import compute_errors_mm, track_clip
from benchmarks.common import hand_datasets, noisy_recordings
from benchmarks.common.timing import print_table
from tfedge import HandTracker
from tfedge.hands.model import HandModel
from tfedge.hands.skeleton import SKELETONS
from tfedge.lazy_imports import load_training_libraries

_FRAME_COUNT = 48
# Overrides of the default. The second is what a set of 1,000 frames or more gets.
_RECIPES = {"default": {}, "as for a large set": {"learning_rate": 1e-3, "simulated_share": 0.35}}


def write_recordings(clips, directory):
    """Write the first `_FRAME_COUNT` labeled frames of `clips` as custom recordings."""
    remaining_count = _FRAME_COUNT
    for clip in clips:
        indices = np.flatnonzero(np.isfinite(clip.joints).all(axis=(1, 2)))[:remaining_count]
        remaining_count -= len(indices)
        if not len(indices):
            continue
        sequence = directory / clip.name
        sequence.mkdir(parents=True)
        (sequence / "recording.json").write_text(json.dumps({"camera": clip.camera.values}))
        with (sequence / "labels.csv").open("w", newline="") as file:
            writer = csv.writer(file)
            writer.writerow(["file", *SKELETONS["mediapipe"].columns])
            for index in indices:
                Image.fromarray(clip.frames[index].astype(np.uint16)).save(sequence / f"{index}.png")
                writer.writerow([f"{index}.png", *clip.joints[index].ravel()])


def score_model(source, clip_sets):
    """Return the miss count and the mean joint error of the Keras model at `source`, on each of `clip_sets`."""
    from tfhand.models.keras_runner import KerasRunner
    from tfhand.models.loading import load_detector, load_pose_model

    runner = KerasRunner(load_pose_model(source), load_detector("shipped"))
    create_tracker, cells = partial(HandTracker, model=HandModel(runner, runner.metadata)), []
    for clips in clip_sets:
        errors = np.concatenate([compute_errors_mm(track_clip(create_tracker, clip), clip) for clip in clips])
        errors = errors[np.concatenate([np.isfinite(clip.joints).all(axis=(1, 2)) for clip in clips])]
        cells += [f"{np.isnan(errors[:, 0]).sum()} of {len(errors)}", float(np.nanmean(errors[:, 1:]))]
    return cells


def main(data: Annotated[Path, typer.Argument(help="Holds cvar/ and d435/.")]):
    load_training_libraries()
    d435_clips = list(noisy_recordings.read_d435_clips(data))
    clip_sets = d435_clips, list(hand_datasets.load_cvar(data, ["P1", "P4", "P6"]))
    rows = [["none", *score_model("shipped", clip_sets)]]
    with tempfile.TemporaryDirectory() as name:
        recordings, run = Path(name) / "recordings", Path(name) / "run"
        write_recordings(d435_clips, recordings)
        for recipe, overrides in _RECIPES.items():
            tfhand.train(recordings, run, init="shipped", validation=0, force=True, **overrides)
            rows.append([recipe, *score_model(run, clip_sets)])
    header = ["D435, missed", "error, mm", "CVAR development set, missed", "error, mm"]
    print_table([f"Fine-tuned on {_FRAME_COUNT} of the D435 frames", *header], rows)


if __name__ == "__main__":
    typer.run(main)
