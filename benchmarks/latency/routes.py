"""Latency of the server's routes over HTTP on loopback, for a small and a large site."""

import itertools
import time
from collections import defaultdict

import numpy as np

from benchmarks.common.inputs import create_populated_recognizer, generate_hand_image
from benchmarks.common.recording_writers import write_video
from benchmarks.common.server_process import start_server, wait_until
from benchmarks.common.timing import print_table
from benchmarks.latency.server import encode_jpeg
from tfedge.server.data_directory import DataDirectory

# The counts of subjects and of events, and the width of a photograph.
_SITES = ((40, 100, 640), (10_000, 100_000, 4000))
_ROUND_COUNT = 3


def create_site(directory, subject_count, event_count):
    """Write a gallery and the settings of a door that sees an empty scene. Return the arguments of the server."""
    data = DataDirectory(directory / "data")
    key, genuine_samples = data.load_key(), [generate_hand_image(640, 20)]
    gallery = create_populated_recognizer(
        data.gallery_path, subject_count, "photo", genuine_samples=genuine_samples
    ).gallery
    gallery.log.record_events("admitted", [("1", {"depth_checked": False, "reason": None})] * event_count)
    gallery.encrypt(key)
    video = write_video(directory / "a.mp4", [np.full((480, 640), 128, np.uint8)] * 10, 5)
    (directory / "site.toml").write_text(f"max_requests_per_s = 1000\n[doors.a]\nsource = '{video}'\n")
    return directory / "data", "--config", directory / "site.toml"


def build_requests(token, image_width):
    """Return the method, the path and the options of each request. Their order leaves the gallery as it was."""
    probe, new_palm = (encode_jpeg(generate_hand_image(image_width, seed)) for seed in (20, 21))
    reads = ["/healthz", "/", "/openapi.json", "/api/doors", "/api/doors/a/preview", "/api/doors/a/tokens"]
    reads += ["/api/people?limit=50", "/api/people?search=12&limit=50", "/api/people"]
    reads += ["/api/log", "/api/log?name=ada", "/api/log.csv", "/api/backup"]
    return [
        *(("GET", path, {}) for path in reads),
        ("POST", "/api/login", {"json": {"token": token}}),
        ("POST", "/api/identify", {"files": {"image": probe}}),
        ("POST", "/api/verify", {"data": {"name": "known 0"}, "files": {"image": probe}}),
        ("POST", "/api/people", {"data": {"name": "new"}, "files": {"images": new_palm}}),
        ("PATCH", "/api/people/new", {"json": {"badge": "42"}}),
        ("POST", "/api/doors/a/badge", {"json": {"badge": "42"}}),
        ("DELETE", "/api/people/new", {}),
    ]


def measure_routes_ms(directory, subject_count, event_count, image_width):
    directory.mkdir()
    arguments, times_s = create_site(directory, subject_count, event_count), defaultdict(list)
    start_s = time.perf_counter()
    with start_server(*arguments) as server:
        wait_until(lambda: server.client.get("/healthz").is_success)
        times_s["Start-up, until it is healthy"].append(time.perf_counter() - start_s)
        requests = build_requests(server.token, image_width)
        for _, (method, path, options) in itertools.product(range(_ROUND_COUNT), requests):
            response = server.client.request(method, path, **options).raise_for_status()
            times_s[f"`{method} {path}`"].append(response.elapsed.total_seconds())
    return {name: 1000 * float(np.median(values)) for name, values in times_s.items()}


def benchmark_routes(directory, reference_job):
    columns = [measure_routes_ms(directory / str(site[0]), *site) for site in _SITES]
    header = [f"{subjects:,} subjects, {events:,} events, {width:,} pixels, ms" for subjects, events, width in _SITES]
    print_table(["`tfpalm serve`", *header], [[name, *(column[name] for column in columns)] for name in columns[0]])
