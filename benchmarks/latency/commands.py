"""End-to-end latency of commands, including start-up, at input sizes a factor of ten apart."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks.common.inputs import CAMERAS, generate_scenes
from benchmarks.common.timing import print_table
from tfedge.cli.application import BAD_INPUT, NO_MATCH

BIN = Path(sys.executable).parent


def measure_command(*argv):
    """Return the seconds and peak megabytes of `argv`. Its parent is a small process, since peak RSS is inherited."""
    code = (
        "import os, subprocess, sys, time; start = time.perf_counter(); "
        "child = subprocess.Popen(sys.argv[1:], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL); "
        "_, status, usage = os.wait4(child.pid, 0); print(time.perf_counter() - start, usage.ru_maxrss / 1024, status)"
    )
    seconds, megabytes, status = subprocess.check_output([sys.executable, "-c", code, *map(str, argv)]).split()
    # A few simulated hands fail to acquire, which gives the exit status `BAD_INPUT`.
    allowed = (0, NO_MATCH, BAD_INPUT) if argv[0] == BIN / "tfpalm" and argv[1] != "export" else (0,)
    assert os.waitstatus_to_exitcode(int(status)) in allowed, argv
    return [float(seconds), float(megabytes)]


def create_linked_directory(directory, files, count):
    """Create `directory` with `count` hard links, in equal consecutive runs for each of `files`."""
    directory.mkdir()
    for i in range(count):
        os.link(files[i * len(files) // count], directory / f"{i}{files[0].suffix}")
    return directory


def benchmark_predict(directory, reference_job):
    rows = []
    for width, camera in CAMERAS.items():
        files = [directory / f"{width}-{i}.png" for i in range(10)]
        for path, (depth, _) in zip(files, generate_scenes(width, 10), strict=True):
            Image.fromarray(depth).save(path)
        for count, repeats in ((1, 5), (1000, 3), (10_000, 1)):
            argv = (
                BIN / "tfhand",
                "predict",
                create_linked_directory(directory / f"{width}x{count}", files, count),
                "--json",
            )
            argv += "--camera", ",".join(map(str, camera.values)), "--threads"
            runs = [[measure_command(*argv, threads) for threads in (1, 2)] for _ in range(repeats)]
            (one_thread_s, megabytes), (two_threads_s, _) = np.median(runs, axis=0)
            rows.append(
                [
                    f"{count:,} of {width}x{camera.size[1]}",
                    one_thread_s,
                    two_threads_s,
                    f"{one_thread_s / two_threads_s:.2f}x",
                    megabytes,
                ]
            )
    print_table(["`tfhand predict`, PNG frames", "s", "s, two threads", "gain", "peak MB"], rows)


def benchmark_hand_workflow(directory, reference_job):
    os.environ["TFHAND_CACHE"] = str(directory / "cache")
    program, rows = BIN / "tfhand", []
    for count in (200, 2000):
        data, run = directory / str(count), directory / f"run{count}"
        cache = "from tfhand import HandDataSource; from tfhand.data.cache import CropCache; "
        cache += f"CropCache(*HandDataSource({str(data)!r}).find_recordings(''), 240, 2.6)"
        steps = {
            "`tfhand simulate`": (program, "simulate", "--out", data, "--frames", count),
            "building the cache": (sys.executable, "-c", cache),
            "`tfhand train`, 1 epoch": (program, "train", data, "--out", run, "--init", "shipped", "--epochs", 1),
            "`tfhand export`": (program, "export", run, "--out", run / "m.tflite"),
            "`tfhand evaluate`": (program, "evaluate", run / "m.tflite", data),
        }
        rows.append({name: measure_command(*argv) for name, argv in steps.items()})
    print_side_by_side("200 frames", "2,000 frames", *rows)


def benchmark_palm_workflow(directory, reference_job):
    program, rows = BIN / "tfpalm", []
    for count in (60, 600):
        data, run = directory / str(count), directory / f"run{count}"
        gallery_options = "--gallery", directory / f"{count}.db"
        simulate_options = "--people", count, "--scans", 2, "--seed", 9, "--photographs"
        steps = {
            "`tfpalm simulate`": (program, "simulate", "--out", data, *simulate_options),
            "`tfpalm train`, 1 epoch": (program, "train", data, "--out", run, "--init", "shipped", "--epochs", 1),
            "`tfpalm export`": (program, "export", run, "--out", run / "m.tflite"),
            "`tfpalm evaluate`": (program, "evaluate", "shipped", data),
            "`tfpalm calibrate`": (program, "calibrate", "shipped", data, "--out", run / "site.tflite"),
            "`tfpalm enroll --from`": (program, "enroll", "--from", data, *gallery_options),
            "`tfpalm identify`, every photograph": (program, "identify", data, *gallery_options),
            "`tfpalm identify`, one": (program, "identify", data / "person9-0000" / "0.jpg", *gallery_options),
        }
        rows.append({name: measure_command(*argv) for name, argv in steps.items()})
    print_side_by_side("60 people, 2 photographs each", "600 people", *rows)


def print_side_by_side(small_name, large_name, small, large):
    rows = [[name, small[name][0], large[name][0], small[name][1], large[name][1]] for name in small]
    print_table(["Command", f"s, {small_name}", f"s, {large_name}", "peak MB, small", "peak MB, large"], rows)
