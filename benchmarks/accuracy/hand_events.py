"""Events, the pointer, built-in gestures and custom gestures, on real frames."""

from collections import Counter, defaultdict
from functools import partial
from itertools import permutations
from pathlib import Path
from typing import Annotated

import numpy as np
import typer

from benchmarks.accuracy.hand_pose import format_rate
from benchmarks.common import hand_datasets, noisy_recordings
from benchmarks.common.timing import print_table
from tfedge import Camera, GestureSet, HandTracker, read_depth
from tfedge.hands.model import HandModel
from tfedge.hands.skeleton import INDEX_TIP
from tfedge.io.file_types import DEPTH_FRAME_TYPES
from tfedge.io.files import find_files

# The fingers close in about this many frames before a pinch starts.
_CLOSING_FRAMES = 10
_HELD_FRAMES = 10
_SENZ3D_SUBJECTS = ("S1", "S3")
# The built-in gesture of each senz3d class, and of each fingerspelled letter.
_SENZ3D_GESTURES = {
    "G1": "open_palm",
    "G2": "victory",
    "G3": "victory",
    "G4": "open_palm",
    "G5": "fist",
    "G6": "none",
    "G7": "point",
    "G8": "open_palm",
    "G9": "pinch",
    "G10": "thumb_up",
    "G11": "none",
}
_LETTER_GESTURES = {
    "a": "fist",
    "b": "open_palm",
    "f": "pinch",
    "i": "none",
    "l": "point",
    "u": "victory",
    "v": "victory",
}


def read_directory(directory):
    return [read_depth(path) for path in find_files([directory], DEPTH_FRAME_TYPES)]


def load_clips(data, cvar_names):
    """Yield the name, camera and frames of each clip."""
    for clip in hand_datasets.load_cvar(data, cvar_names):
        yield clip.name, clip.camera, clip.frames
    yield "kinect2", *noisy_recordings.read_kinect_clip(data)
    for path in sorted((data / "d435").glob("*/camera.json")):
        yield f"d435 {path.parent.name}", Camera.parse(path), read_directory(path.with_name("depth"))


def measure_displacement_mm(points):
    return np.linalg.norm(np.array(points) - points[0], axis=1).max()


def report_events(create_tracker, clips):
    """Report the frames of each clip's events, and how far the pointer and the index tip move in each pinch."""
    event_rows, pinch_rows = [], []
    for name, camera, frames in clips:
        tracker, hands_by_id, starts, spans = create_tracker(camera), defaultdict(list), {}, defaultdict(list)
        for index, frame in enumerate(frames):
            for hand in tracker(frame):
                hands_by_id[hand.id].append(hand)
            for event in tracker.events:
                kind, phase = event.type.split("_")
                hands = hands_by_id[event.hand_id]
                if kind == "swipe":
                    spans[kind].append(f"{index} {phase}")
                elif phase == "start":
                    starts[event.hand_id] = index, len(hands), len(spans[kind])
                    spans[kind].append(f"{index}-")
                else:
                    start_index, hand_count, span_index = starts.pop(event.hand_id)
                    spans[kind][span_index] += str(index)
                    first = max(hand_count - 1 - _CLOSING_FRAMES, 0)
                    if kind == "pinch":
                        distances_mm = [
                            measure_displacement_mm([hand.joints[INDEX_TIP] for hand in hands[first:hand_count]]),
                            measure_displacement_mm([hand.pointer_mm for hand in hands[first:hand_count]]),
                            measure_displacement_mm([hand.pointer_mm for hand in hands[first:]]),
                            measure_displacement_mm([hand.center for hand in hands[first:]]),
                        ]
                        pinch_rows.append([f"{name}, {start_index}", *(f"{value:.1f}" for value in distances_mm)])
        event_rows.append([name, *(", ".join(spans[kind]) for kind in ("pinch", "grab", "swipe"))])
    print_table(["Frames of events", "Pinches", "Grabs", "Swipes"], event_rows)
    columns = ["Index tip, closing", "Pointer, closing", "Pointer, to the end", "Middle MCP joint, to the end"]
    print_table(["Largest displacement in a pinch, mm", *columns], pinch_rows)


def get_first_gesture(hands):
    return hands[0].gesture if hands else "no hand"


def report_builtin_gestures(create_tracker, data, senz3d_frames, is_selected):
    results, fist_events = defaultdict(list), Counter()
    for (variant, _, name), frames in senz3d_frames.items():
        for frame in frames:
            tracker = create_tracker(noisy_recordings.SENZ3D_CAMERA)
            results[f"senz3d, {variant}"].append(get_first_gesture(tracker(frame)) == _SENZ3D_GESTURES[name])
            for _ in range(_HELD_FRAMES if _SENZ3D_GESTURES[name] == "fist" else 0):
                tracker(frame)
                fist_events.update(event.type for event in tracker.events)
    for letter, depth, camera, center in hand_datasets.load_signs(data):
        if is_selected(letter):
            gesture = get_first_gesture(create_tracker(camera, hand="left")(depth, center))
            split = "development" if letter in hand_datasets.DEVELOPMENT_SET else "test"
            results[f"Signs, {split}"].append(gesture == _LETTER_GESTURES[letter])
    rows = [[name, format_rate(values)] for name, values in results.items()]
    rows += [[f"senz3d's fists, each held: {name}", fist_events[name]] for name in ("pinch_start", "grab_start")]
    print_table(["Built-in gesture of a single frame", "Correct"], rows)


def report_custom_gestures(create_tracker, senz3d_frames, variant):
    """Teach with each subject and test on the other, each frame alone. A frame with no hand counts as wrong."""
    create_tracker = partial(create_tracker, noisy_recordings.SENZ3D_CAMERA)
    is_correct, is_named = [], []
    for teacher, user in permutations(_SENZ3D_SUBJECTS):
        examples = {
            name: [hand for frame in senz3d_frames[variant, teacher, name] for hand in create_tracker()(frame)]
            for name in _SENZ3D_GESTURES
        }
        gestures = GestureSet()
        for name, hands in examples.items():
            gestures.add(name, hands)
        for name, hands in examples.items():
            frames = senz3d_frames[variant, user, name]
            is_correct += [get_first_gesture(create_tracker(gestures=gestures)(frame)) == name for frame in frames]
            gestures.remove(name)
            is_named += [get_first_gesture(create_tracker(gestures=gestures)(frame)) in examples for frame in frames]
            gestures.add(name, hands)
    return [f"senz3d, {variant}", format_rate(is_correct), format_rate(is_named)]


def main(
    data: Annotated[Path, typer.Argument(help="Holds cvar/, d435/, kinect2/, senz3d/ and signs/.")],
    model: Annotated[str, typer.Argument(help="A .tflite file.")] = "shipped",
    studied: Annotated[bool, typer.Option(help="Exclude the test set.")] = False,
):
    is_selected = partial(hand_datasets.is_selected, development_only=studied)
    create_tracker = partial(HandTracker, model=HandModel.open(model))
    report_events(create_tracker, load_clips(data, list(filter(is_selected, ("P1", "P3", "P4", "P5", "P6")))))
    senz3d_frames = {
        (variant, subject, name): read_directory(data / "senz3d" / variant / subject / name)
        for variant in ("raw", "masked")
        for subject in _SENZ3D_SUBJECTS
        for name in _SENZ3D_GESTURES
    }
    report_builtin_gestures(create_tracker, data, senz3d_frames, is_selected)
    rows = [report_custom_gestures(create_tracker, senz3d_frames, variant) for variant in ("raw", "masked")]
    print_table(["Custom gestures, taught by the other subject", "Correct", "Named when untaught"], rows)


if __name__ == "__main__":
    typer.run(main)
