"""Decision latency and memory of `tfpalm serve`: three simulated 640x480 cameras, a large gallery, and API traffic.

The cameras are videos that the server plays in real time, without depth. A latency runs from the scheduled time of the
first frame in which a hand is at rest, to the arrival of its match at a client of the event stream.
"""

import argparse
import io
import itertools
import math
import os
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks.common.inputs import create_populated_recognizer
from benchmarks.common.recording_writers import write_video
from benchmarks.common.server_process import start_server, subscribe_to_decisions, wait_until
from tfedge.server.data_directory import DataDirectory
from tfpalm.simulation.hand_images import create_subject
from tfpalm.simulation.presentations import generate_video_frames

FPS, SEED = 15, 77
# Each door sees these subjects in turn. The last is an impostor.
SUBJECT_COUNT = 5
# A presentation is the hand's entry, its hold and its exit, and then empty frames.
ENTRY_FRAMES, HOLD_FRAMES = 4, 10
# The frames from one presentation to the next at each door. They differ, so that hands also arrive together.
PERIODS = {"a": 27, "b": 29, "c": 31}
# The memory run has a higher frame rate and longer gaps, as an empty frame costs a tenth as much as one with a hand.
MEMORY_FPS, MEMORY_FRAME_REPEATS, MEMORY_GAP_REPEATS = 100, 4, 15
WRITE_INTERVAL_S = 10


def create_site(directory, subject_count, is_memory_run):
    """Write the videos, gallery and settings. Return the JPEGs of an enrolled subject and of a new one."""
    subjects = [create_subject(2 * index, SEED) for index in range(SUBJECT_COUNT + 1)]

    def render_presentation(subject, seed):
        return list(generate_video_frames(np.random.default_rng(seed), [subject], HOLD_FRAMES, 1))

    # The presentations have other poses and lighting than the enrolment.
    photographs = [render_presentation(subject, 0)[ENTRY_FRAMES] for subject in subjects]
    data = DataDirectory(directory / "data")
    key = data.load_key()
    genuine_samples = photographs[: SUBJECT_COUNT - 1]
    create_populated_recognizer(
        data.gallery_path, subject_count, "photo", genuine_samples=genuine_samples
    ).gallery.encrypt(key)
    presentations, tables = [render_presentation(subject, 1) for subject in subjects[:SUBJECT_COUNT]], []
    fps, repeat_count, gap_repeat_count = (
        (MEMORY_FPS, MEMORY_FRAME_REPEATS, MEMORY_GAP_REPEATS) if is_memory_run else (FPS, 1, 1)
    )
    for name, period in PERIODS.items():
        images = []
        for *hand_images, empty_image in presentations:
            images += [image for image in hand_images for _ in range(repeat_count)]
            images += [empty_image] * (period - len(hand_images)) * gap_repeat_count
        video = write_video(directory / f"{name}.mp4", images, fps)
        tables.append(f"[doors.{name}]\nsource = '{video}'\nallow_2d = true\n")
    (directory / "site.toml").write_text("".join(tables))
    return encode_jpeg(photographs[0]), encode_jpeg(photographs[-1])


def encode_jpeg(image):
    Image.fromarray(image).save(jpeg := io.BytesIO(), "JPEG", quality=95)
    return jpeg.getvalue()


def repeat_requests(send_requests, interval_s, stop):
    """Call `send_requests` every `interval_s`, or as often as it can, until `stop`. Return the number of calls."""
    start_s = time.monotonic()
    for call_count in itertools.count(1):
        send_requests()
        if stop.wait(start_s + call_count * interval_s - time.monotonic()):
            return call_count


def build_traffic(client, probe_jpeg, new_jpeg, has_writes):
    """Return the function that sends each kind of request, and its interval in seconds, by description."""
    writes = itertools.cycle(
        [
            lambda: client.post("/api/people", data={"name": "new"}, files={"images": new_jpeg}),
            lambda: client.delete("/api/people/new"),
        ]
    )
    traffic = {
        "identifications": (lambda: client.post("/api/identify", files={"image": probe_jpeg}).raise_for_status(), 0.5),
        "searches": (lambda: client.get("/api/people?search=12&limit=50").raise_for_status(), 1),
        "log reads": (lambda: client.get("/api/log").raise_for_status(), 1),
    }
    if has_writes:
        traffic["enrolments and removals"] = (lambda: next(writes)().raise_for_status(), WRITE_INTERVAL_S)
    return traffic


def collect_decisions(client, decisions, stop):
    with subscribe_to_decisions(client) as events:
        for event in events:
            decisions.append((time.monotonic(), event))
            if stop.is_set():
                return


def get_cpu_time_s(process):
    user_ticks, system_ticks = Path(f"/proc/{process.pid}/stat").read_text().rpartition(")")[2].split()[11:13]
    return (int(user_ticks) + int(system_ticks)) / os.sysconf("SC_CLK_TCK")


def measure_latency(server, decisions, duration_s):
    # No frame is early, so the earliest observation of a frame count gives the video's schedule.
    origins_s, statuses = dict.fromkeys(PERIODS, math.inf), []
    end_s, start_cpu_s = time.monotonic() + duration_s, get_cpu_time_s(server.process)
    while time.monotonic() < end_s:
        statuses.append(server.client.get("/api/doors").json())
        for door in statuses[-1]:
            origin_s = time.monotonic() - (door["frame_count"] - 1) / FPS
            origins_s[door["name"]] = min(origins_s[door["name"]], origin_s)
        time.sleep(0.11)
    latencies_s, genuine_count, wrong_count = [], 0, 0
    for first, last in zip(statuses[0], statuses[-1], strict=True):
        period = PERIODS[first["name"]]
        indices = range(first["frame_count"] // period + 1, last["frame_count"] // period - 1)
        genuine_count += sum(index % SUBJECT_COUNT < SUBJECT_COUNT - 1 for index in indices)
        matches = {
            int(event["scan"].partition("#")[2]) // period: (arrival_s, event["name"])
            for arrival_s, event in reversed(decisions)
            if event["door"] == first["name"] and event["match"]
        }
        for index in matches.keys() & set(indices):
            arrival_s, name = matches[index]
            if name == f"known {index % SUBJECT_COUNT}":
                rest_s = origins_s[first["name"]] + (index * period + ENTRY_FRAMES) / FPS
                latencies_s.append(arrival_s - rest_s)
            else:
                wrong_count += 1
    received, processed = (
        sum(door[key] for door in statuses[-1]) - sum(door[key] for door in statuses[0])
        for key in ("frame_count", "processed_frame_count")
    )
    print(f"{received / duration_s / len(PERIODS):.1f} frames/s at each door, {processed / received:.0%} processed")
    print(f"the server used {(get_cpu_time_s(server.process) - start_cpu_s) / duration_s:.2f} cores")
    print(f"{len(latencies_s)} of {genuine_count} genuine presentations matched, and {wrong_count} wrong matches")
    if latencies_s:
        median_s, p99_s, max_s = np.percentile(latencies_s, [50, 99, 100])
        print(f"from the hand at rest to its match: median {median_s:.3f} s, p99 {p99_s:.3f} s, max {max_s:.3f} s")


def measure_memory(server, decisions, frame_count):
    statm_path, received_count = Path(f"/proc/{server.process.pid}/statm"), 0
    for milestone in np.linspace(0, frame_count, 11)[1:]:
        while received_count < milestone:
            time.sleep(1)
            doors = server.client.get("/api/doors").json()
            received_count = sum(door["frame_count"] for door in doors)
        processed_count = sum(door["processed_frame_count"] for door in doors)
        resident_mb = int(statm_path.read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 2**20
        counts = f"{received_count:,} frames, {processed_count:,} of them processed, and {len(decisions):,} decisions"
        print(f"{resident_mb:.1f} MB after {counts}", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=75, help="the duration of the latency run")
    parser.add_argument("--memory", type=int, metavar="FRAMES", help="measure memory over this many camera frames")
    parser.add_argument("--people", type=int, default=10_000, help="the gallery's size; all but four are random")
    parser.add_argument("--writes", action="store_true", help=f"also enrol or remove every {WRITE_INTERVAL_S} s")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as name, ThreadPoolExecutor(8) as executor:
        directory, decisions, stop = Path(name), [], threading.Event()
        jpegs = create_site(directory, arguments.people, bool(arguments.memory))
        with start_server(directory / "data", "--config", directory / "site.toml") as server:
            wait_until(lambda: server.client.get("/healthz").is_success)
            collector = executor.submit(collect_decisions, server.client, decisions, stop)
            traffic = build_traffic(server.client, *jpegs, arguments.writes)
            jobs = {kind: executor.submit(repeat_requests, *job, stop) for kind, job in traffic.items()}
            try:
                if arguments.memory:
                    measure_memory(server, decisions, arguments.memory)
                else:
                    measure_latency(server, decisions, arguments.seconds)
            finally:
                stop.set()
            collector.result()
            print("meanwhile:", ", ".join(f"{job.result()} {kind}" for kind, job in jobs.items()))


if __name__ == "__main__":
    main()
