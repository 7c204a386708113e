"""Long-running reliability checks: recovery from SIGKILL and from a full disk, and memory use over long streams.

Usage: python scripts/endurance.py [CHECK...], with the names in `CHECKS`. `full_disk` mounts a small tmpfs, which needs
root.
"""

import os
import random
import shutil
import subprocess
import sys
import tempfile
import time
from itertools import cycle, islice
from pathlib import Path

import numpy as np

import tfhand
import tfpalm
from benchmarks.common.recording_writers import write_bag, write_realsense, write_video
from benchmarks.common.server_kills import check_server_kills
from tfedge import Camera, Frame, Gallery, HandTracker, PalmRecognizer, open_source, read_depth
from tfedge.access_control.presentation import process_presentations
from tfedge.hands.model import HandModel
from tfedge.hands.sample_data import SAMPLE_CAMERA, SAMPLE_FRAME
from tfedge.io.sources.live import drop_stale_frames
from tfhand.outputs import open_writers
from tfpalm.simulation.hand_images import create_subject, render_hand_image
from tfpalm.simulation.presentations import generate_rgbd_frames, generate_video_frames

BIN = Path(sys.executable).parent
KILL_COUNT = 6


def build_jobs(input_directory, output_directory):
    """Return each job's command, and a check that raises if its output is corrupt or partial."""
    frames, palm_directory = (
        tfhand.simulate(input_directory / "frames", 150),
        tfpalm.simulate(input_directory / "people", 40, 1, seed=8),
    )
    os.environ["TFHAND_CACHE"] = str(output_directory / "cache")
    cache = (
        "from tfhand import HandDataSource; from tfhand.data.cache import CropCache; "
        f"c = CropCache(HandDataSource({str(frames)!r}).find_recordings('train')[0], 240, 3)"
    )
    train = [
        "train",
        frames,
        "--out",
        output_directory / "run",
        "--init",
        "shipped",
        "--epochs",
        4,
        "--set",
        "xla=false",
    ]
    gallery_options = ["--gallery", output_directory / "g.db", "--simulated", "--force"]

    def check_run():
        if (output_directory / "run" / "model.keras").exists():
            tfhand.load_pose_model(output_directory / "run")

    def check_gallery():
        assert not (output_directory / "g.db").exists() or len(Gallery(output_directory / "g.db").people()) in (0, 40)

    return {
        "cache": ([sys.executable, "-c", cache + "; assert len([c[i] for i in range(len(c))]) == 150"], lambda: None),
        "train": ([BIN / "tfhand", *train], check_run),
        "export": (
            [BIN / "tfhand", "export", output_directory / "run", "--out", output_directory / "m.tflite", "--force"],
            lambda: (output_directory / "m.tflite").exists() and HandModel.open(output_directory / "m.tflite"),
        ),
        "enroll": ([BIN / "tfpalm", "enroll", "--from", palm_directory, *gallery_options], check_gallery),
    }


def run_command(argv, **options):
    return subprocess.run(list(map(str, argv)), capture_output=True, text=True, **options)


def check_kill_recovery(directory):
    random.seed(0)
    for name, (argv, check) in build_jobs(directory, directory).items():
        start = time.perf_counter()
        run_command(argv, check=True)
        seconds, kill_count, finished = time.perf_counter() - start, 0, True
        while kill_count < KILL_COUNT:
            # A complete cache or run leaves nothing to interrupt. The other jobs overwrite their output.
            if finished and name in ("cache", "train"):
                shutil.rmtree(directory / ("cache" if name == "cache" else "run"))
            try:
                finished = bool(run_command(argv, check=True, timeout=random.uniform(0.55, 1) * seconds))
            except subprocess.TimeoutExpired:
                kill_count, finished = kill_count + 1, False
            check()
        run_command(argv, check=True)
        check()
        print(f"{name}: killed {kill_count} times, intact each time, then completed", flush=True)


def kill_after_first_epoch(argv, directory):
    with subprocess.Popen(list(map(str, argv)), stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as child:
        while child.poll() is None and not (directory / "model.keras").exists():
            time.sleep(0.02)
        child.kill()


def check_full_disk(directory):
    (disk := directory / "disk").mkdir()
    run_command(["mount", "-t", "tmpfs", "-o", "size=60m", "tmpfs", disk], check=True)
    try:
        for name, (argv, check) in build_jobs(directory, disk).items():
            free_bytes = 8192
            if name == "train":
                kill_after_first_epoch(argv, disk / "run")
                # Enough space to resume, but not to write the next checkpoint.
                free_bytes += (disk / "run" / "examples.npz").stat().st_size + 100_000
            elif name != "cache":
                run_command(argv, check=True)
            # Resuming rewrites the examples archive with a new timestamp. The audit log records the digest of a commit
            # before the commit is attempted.
            rewritten = "examples.npz", "g.db-log"
            unchanged_paths = (path for path in disk.rglob("*") if path.is_file() and path.name not in rewritten)
            original_contents = {path: path.read_bytes() for path in unchanged_paths}
            (disk / "filler").write_bytes(bytes(shutil.disk_usage(disk).free - free_bytes))
            result = run_command(argv)
            assert result.returncode and all(
                path.read_bytes() == content for path, content in original_contents.items()
            ), name
            check()
            (disk / "filler").unlink()
            run_command(argv, check=True)
            check()
            print(f"{name}: printed {result.stderr.splitlines()[-1][:150]!r}, lost nothing, then completed", flush=True)
    finally:
        run_command(["umount", "--lazy", disk])


def get_resident_mb():
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 2**20


def measure_tracker_memory(directory):
    tracker, depth = HandTracker(SAMPLE_CAMERA), read_depth(SAMPLE_FRAME).astype(np.uint16)
    frames = [np.roll(depth, 4 * i, axis=1) for i in range(19)] + [depth * 0]
    for i in range(1, 100_001):
        tracker(frames[i % 20])
        if i in (1000, 100_000):
            print(f"tracker: {get_resident_mb():.1f} MB after {i:,} frames", flush=True)


def measure_source_memory(directory):
    """Report memory over 100,000 small frames from each source type. Short recordings are reopened repeatedly."""
    depth, camera = read_depth(SAMPLE_FRAME)[::4, ::4], SAMPLE_CAMERA.resample_grid(0, 0, 4, 4)
    bag = write_bag(directory / "bag", [depth] * 100_000, camera, "16UC1; compressedDepth png")
    clip = write_realsense(directory / "clip.db3", [depth.astype(np.uint16)] * 500, camera, 1)
    video = write_video(directory / "video.mp4", [np.full((120, 160, 3), 99, np.uint8)] * 5000)

    def predict_to_csv(sources):
        tracker = HandTracker()
        options = {"csv": directory / "a.csv", "overlay": None, "view": False, "force": True}
        with open_writers(sources, tracker.skeleton, **options) as write:
            yield from map(write, tfhand.predict(tracker, sources))

    def loop_source(source):
        while True:
            yield from open_source(source)

    streams = {
        "a bag to CSV": predict_to_csv([bag]),
        "RealSense": loop_source(clip),
        "live video": drop_stale_frames(loop_source(video)),
    }
    for name, stream in streams.items():
        for i, _ in enumerate(islice(stream, 100_000), 1):
            if i in (10_000, 100_000):
                print(f"{name}: {get_resident_mb():.1f} MB after {i:,} frames", flush=True)
        stream.close()


def measure_access_control_memory(directory):
    """Report memory over 100,000 genuine and impostor frames, with an encrypted gallery and depth in half the
    presentations.
    """
    subjects, rng = [create_subject(index) for index in range(8)], np.random.default_rng(0)
    recognizer = PalmRecognizer("shipped", directory / "g.db", key=os.urandom(32))
    for index, subject in enumerate(subjects[::2]):
        recognizer.enroll(str(index), render_hand_image(rng, subject.hand, subject.skin))
    clip = []
    for index, subject in enumerate(subjects):
        video_frames = [
            Frame(image=image) for image in generate_video_frames(rng, [subject], hold_frames=8, gap_frames=15)
        ]
        clip += generate_rgbd_frames(rng, subject, 8) + video_frames[-15:] if index % 4 < 2 else video_frames

    def generate_frames():
        for i, frame in enumerate(islice(cycle(clip), 100_000), 1):
            yield frame
            if i in (10_000, 100_000):
                print(f"door: {get_resident_mb():.1f} MB after {i:,} frames", flush=True)

    print(f"door: {sum(1 for _ in process_presentations(recognizer, generate_frames())):,} decisions")


def measure_pipeline_memory(directory):
    """Report memory after caching and batching a recording that repeats a few small images."""
    from tffit.dataset import create_dataset
    from tfhand.settings import get_preset
    from tfhand.training.batch_generators import RecordedBatchGenerator

    os.environ["TFHAND_CACHE"] = str(directory / "cache")
    data = tfhand.simulate(directory / "frames", 100, camera=Camera(60, 60, 39.5, 29.5))
    header, *rows = (data / "labels.csv").read_text().splitlines(keepends=True)
    for count in (2000, 300_000):
        with (data / "labels.csv").open("w") as file:
            file.write(header)
            for _ in range(count // 100):
                file.writelines(rows)
        start = time.perf_counter()
        generator = RecordedBatchGenerator(
            tfhand.HandDataSource(data).find_recordings("train"), *get_preset("lite"), 0, 0.1
        )
        seconds = time.perf_counter() - start
        for _ in create_dataset(generator.build_batch, 0, 300):
            pass
        print(f"pipeline: {get_resident_mb():.0f} MB at {count:,} frames, cached in {seconds:.0f} s", flush=True)


CHECKS = {
    "tracker_memory": measure_tracker_memory,
    "source_memory": measure_source_memory,
    "door_memory": measure_access_control_memory,
    "pipeline_memory": measure_pipeline_memory,
    "kills": check_kill_recovery,
    "server_kills": check_server_kills,
    "full_disk": check_full_disk,
}

if __name__ == "__main__":
    for name in sys.argv[1:] or CHECKS:
        with tempfile.TemporaryDirectory() as temporary_directory:
            CHECKS[name](Path(temporary_directory))
