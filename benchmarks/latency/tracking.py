"""Tracking latency for a moving hand, compared with MediaPipe."""

import subprocess
from contextlib import ExitStack, contextmanager
from functools import partial
from itertools import count, islice

import numpy as np

from benchmarks.common.inputs import CAMERAS, generate_hand_image, generate_moving_hand
from benchmarks.common.timing import ROOT, measure_interleaved_ms, print_table
from tfedge import HandTracker
from tfedge.hands.model import HandModel

MEDIAPIPE_PYTHON = ROOT / ".venv" / "mediapipe" / "bin" / "python"
_FRAME_COUNT, _HAND_COUNT = 48, 8
# A 1.6 s loop at 30 fps, with speeds up to 0.5 m/s.
_ANGLES = np.linspace(0, 2 * np.pi, _FRAME_COUNT, endpoint=False)
PATH_MM = np.column_stack([120 * np.cos(_ANGLES), 60 * np.sin(_ANGLES), 550 + 50 * np.sin(_ANGLES)])


def track_clips(trackers, clips):
    """Return the count of frames with a hand. A full loop is timed, as a per-frame median hides detector runs."""
    return sum(bool(tracker(frame)) for tracker, clip in zip(trackers, clips, strict=True) for frame in clip)


def create_signature_tracker(camera):
    """Return a function that tracks one hand through the signature `track`, and returns its score."""
    run = HandModel.open("shipped").run
    shapes = run.get_shapes()["track"]["inputs"]
    inputs = {name: np.zeros(shapes[name][1], np.float32) for name in ("depth", "state")}
    inputs |= {"size": np.int32([*camera.size, camera.size[0]]), "camera": np.float32(camera.values)}

    def track_frame(frame):
        inputs["depth"][: frame.size] = frame.ravel()
        outputs = run("track", **inputs)
        inputs["state"] = outputs["state"]
        return outputs["score"].item()

    return track_frame


@contextmanager
def start_mediapipe_worker(frames_file, max_hands):
    command = [MEDIAPIPE_PYTHON, ROOT / "benchmarks" / "baselines" / "mediapipe_worker.py", frames_file, str(max_hands)]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(command, text=True, **pipes) as worker:

        def run_pass():
            print(file=worker.stdin, flush=True)
            return int(worker.stdout.readline())

        yield run_pass


def benchmark_tracking(directory, reference_job):
    jobs = {}
    for width, camera in CAMERAS.items():
        # A hand whose score is too low to start a track would time the detector, which has a separate row.
        candidates = (generate_moving_hand(camera, PATH_MM, seed)[0] for seed in count(100))
        clips = list(islice((clip for clip in candidates if HandTracker(camera)(clip[0])), _HAND_COUNT))
        variants = {"": HandTracker}
        if width == 640:
            variants |= {", `smooth=False`": partial(HandTracker, smooth=False), ", `track`": create_signature_tracker}
        for name, create_tracker in variants.items():
            trackers = [create_tracker(camera) for _ in clips]
            jobs[f"shipped, {width}x{camera.size[1]}{name}"] = (
                partial(track_clips, trackers, clips),
                _FRAME_COUNT * _HAND_COUNT,
            )

    background_clips = [[np.full((480, 640), 1300, np.uint16)] * _FRAME_COUNT]
    detection_job = partial(track_clips, [HandTracker(CAMERAS[640])], background_clips)
    jobs["shipped, 640x480, searching with no hand in view"] = detection_job, _FRAME_COUNT

    image = generate_hand_image(640, 20)
    shifts = (PATH_MM[:, 1::-1] / 2).astype(int)
    np.save(directory / "rgb.npy", [np.roll(image, shift, (0, 1)) for shift in shifts])
    with ExitStack() as workers:
        for max_hands, name in ((1, "one hand"), (2, "also looking for a second hand")):
            worker = workers.enter_context(start_mediapipe_worker(directory / "rgb.npy", max_hands))
            jobs[f"MediaPipe, 640x480, {name}"] = worker, _FRAME_COUNT
        timed_jobs = {name: job for name, (job, _) in jobs.items()}
        times = measure_interleaved_ms({"reference": reference_job, **timed_jobs}, rounds=9)
        detection_rates = {name: job() / frames for name, (job, frames) in jobs.items()}
    frame_ms = {name: times[name] / frames for name, (_, frames) in jobs.items()}
    reference_ms, mediapipe_ms = times["reference"], frame_ms["MediaPipe, 640x480, one hand"]
    rows = [
        [name, ms, ms / reference_ms, f"{mediapipe_ms / ms:.1f}x", f"{detection_rates[name]:.0%}"]
        for name, ms in frame_ms.items()
    ]
    print_table(["A moving hand", "ms", f"multiples of {reference_ms:.2f} ms", "against MediaPipe", "found"], rows)
