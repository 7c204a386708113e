"""Latency of the access control commands and calls, for a small and a large gallery."""

from functools import partial
from itertools import islice

import numpy as np
from PIL import Image

from benchmarks.common.inputs import create_populated_recognizer, generate_hand_image
from benchmarks.common.recording_writers import write_video
from benchmarks.common.timing import measure_interleaved_ms, print_table
from benchmarks.latency.commands import BIN, measure_command, print_side_by_side
from tfedge import Frame, PalmRecognizer
from tfedge.access_control.presentation import process_presentations
from tfpalm.simulation.hand_images import create_subject, render_hand_image
from tfpalm.simulation.presentations import generate_rgbd_frames, generate_video_frames

_SEED = 41


def benchmark_access_commands(directory, reference_job):
    subjects, rng = [create_subject(index, _SEED) for index in range(6)], np.random.default_rng(0)
    images = list(generate_video_frames(rng, subjects))
    enrollment_video = write_video(
        directory / "ada.mp4", islice(generate_video_frames(rng, subjects, hold_frames=60), 70)
    )
    other_palm = directory / "left.png"
    Image.fromarray(generate_hand_image(640, 20)[:, ::-1]).save(other_palm)
    key, columns = directory / "key", []
    key.touch(0o600)
    key.write_bytes(rng.bytes(32))
    for subject_count, event_count, loop_count, size in ((40, 100, 1, (640, 480)), (10_000, 100_000, 5, (1280, 960))):
        recognizer = create_populated_recognizer(directory / f"{subject_count}.db", subject_count, "photo")
        recognizer.gallery.log.record_events(
            "admitted", [("1", {"depth_checked": False, "reason": None})] * event_count
        )
        resized = [np.asarray(Image.fromarray(image).resize(size)) for image in images]
        video = write_video(directory / f"{subject_count}.mp4", resized * loop_count)
        watch = "identify", "--watch", video, "--allow-2d"
        steps = {
            "enroll NAME VIDEO": ("enroll", "ada", enrollment_video),
            "enroll NAME --until": ("enroll", "ada", "--until", "2099-01-01"),
            "verify NAME VIDEO": ("verify", "ada", enrollment_video),
            "identify --watch": watch,
            "list": ("list",),
            "log": ("log",),
            "enroll NAME --add": ("enroll", "ada", other_palm, "--add"),
            "backup": ("backup", directory / f"backup{subject_count}.db"),
            "restore": ("restore", directory / f"backup{subject_count}.db"),
            "encrypt": ("encrypt", "--key", key),
            "identify --watch --key --on-match": (*watch, "--key", key, "--on-match", "true"),
            "remove": ("remove", "ada"),
        }
        gallery = "--gallery", recognizer.gallery.path
        columns.append(
            {
                f"`tfpalm {name}`": measure_command(BIN / "tfpalm", *arguments, *gallery)
                for name, arguments in steps.items()
            }
        )
    print_side_by_side("40 people, 100 events, 288 frames", "10,000, 100,000, and 1,440 at 1280x960", *columns)


def benchmark_access_calls(directory, reference_job):
    subject, rng = create_subject(0, _SEED), np.random.default_rng(0)
    recognizer = PalmRecognizer("shipped", directory / "g.db")
    recognizer.enroll("ada", [render_hand_image(rng, subject.hand, subject.skin) for _ in range(2)])
    images = [Frame(image=image) for image in generate_video_frames(rng, [subject])]
    clips = {
        "a hand, with no depth": images[4:24],
        "a hand, checked against depth": generate_rgbd_frames(rng, subject, 20),
        "a print attack, rejected by depth PAD": generate_rgbd_frames(rng, subject, 20, "bent sheet"),
        "background only": images[-20:],
    }

    def process_clip(frames):
        return list(process_presentations(recognizer, frames))

    jobs = {name: partial(process_clip, clip) for name, clip in clips.items()}
    times = measure_interleaved_ms({"reference": reference_job, **jobs})
    rows = [
        [name, times[name] / len(clip), times[name] / len(clip) / times["reference"]] for name, clip in clips.items()
    ]
    print_table(["An access control frame of 640x480", "ms", f"multiples of {times['reference']:.2f} ms"], rows)
