"""Latency of palm identification and of a tracked door frame, as fractions of MediaPipe's time."""

from contextlib import ExitStack
from functools import partial

import numpy as np

from benchmarks.common.inputs import create_populated_recognizer, generate_hand_image
from benchmarks.common.timing import measure_interleaved_ms, print_table
from benchmarks.latency.tracking import PATH_MM, start_mediapipe_worker
from tfedge import Frame
from tfedge.access_control.presentation import process_presentations

_GALLERY_SIZE, _GENUINE_SEEDS = 1000, range(20, 28)
_PHOTO_TARGET, _DOOR_TARGET = 1 / 3, 1 / 6


def create_palm_jobs(directory):
    """Return each job with its number of images and its target, and the frames of a moving hand."""
    photos = [generate_hand_image(640, seed) for seed in _GENUINE_SEEDS]
    recognizer = create_populated_recognizer(directory / "g.db", _GALLERY_SIZE, "photo", genuine_samples=photos)
    clip = [np.roll(photos[0], shift, (0, 1)) for shift in (PATH_MM[:, 1::-1] / 2).astype(int)]
    frames = [Frame(image=image) for image in clip]

    def identify_images(images, is_genuine=True):
        assert all(recognizer.identify(image).match == is_genuine for image in images)

    def process_clip():
        assert [event["match"] for event in process_presentations(recognizer, frames)] == [True]

    mirrored, impostors = [photo[:, ::-1].copy() for photo in photos], [generate_hand_image(640, 30)]
    jobs = {
        f"a photograph among {_GALLERY_SIZE:,}": (partial(identify_images, photos), len(photos), _PHOTO_TARGET),
        "the same, mirrored": (partial(identify_images, mirrored), len(mirrored), None),
        "an impostor's photograph": (partial(identify_images, impostors, False), len(impostors), None),
        "a tracked door frame, over a whole presentation": (process_clip, len(frames), _DOOR_TARGET),
    }
    return jobs, clip


def benchmark_palm_targets(directory, reference_job):
    jobs, clip = create_palm_jobs(directory)
    np.save(directory / "rgb.npy", clip)
    baseline_name = "MediaPipe, while it looks for a hand"
    with ExitStack() as workers:
        # With room for two hands and one in view, MediaPipe runs its detector in every frame.
        for max_hands, name in ((2, baseline_name), (1, "MediaPipe, tracking alone")):
            worker = workers.enter_context(start_mediapipe_worker(directory / "rgb.npy", max_hands))
            jobs[name] = worker, len(clip), None
        times = measure_interleaved_ms({name: job for name, (job, _, _) in jobs.items()}, rounds=7)
    baseline_ms = times[baseline_name] / len(clip)
    rows = [
        [name, times[name] / count, times[name] / count / baseline_ms, target]
        for name, (_, count, target) in jobs.items()
    ]
    print_table(["Palms at 640x480", "ms", "fraction of MediaPipe's time while it looks", "target"], rows)
