"""Latency of warm Python calls."""

import contextlib
import itertools
from functools import partial

import numpy as np

import tfpalm
from benchmarks.common.inputs import (
    CAMERAS,
    create_populated_recognizer,
    crop_palm,
    generate_hand_image,
    generate_scan,
    generate_scenes,
)
from benchmarks.common.timing import (
    AUTHORS_INFERENCE_RATIO,
    FORMAT1_PALM_MODEL,
    build_untrained_hand_model,
    convert_network,
    create_inference_job,
    create_mobilenet_job,
    measure_interleaved_ms,
    print_table,
)
from tfedge import AcquisitionError, HandTracker, PalmRecognizer, read_depth
from tfedge.hands.sample_data import SAMPLE_CAMERA, SAMPLE_FRAME, load_sample_points
from tfpalm.simulation.clutter import sample_clutter


def cycle_jobs(jobs):
    cycle = itertools.cycle(list(jobs))
    return lambda: next(cycle)()


def run_detection(tracker, depth):
    tracker.reset()
    tracker(depth)


def benchmark_hand_calls(directory, reference_job):
    jobs, frames = {"reference": reference_job}, {width: generate_scenes(width) for width in CAMERAS}
    for name, search in (("paper", "exact"), ("paper", "runs"), ("lite", "runs")):
        tracker = HandTracker(CAMERAS[640], build_untrained_hand_model(name, search=search))
        poses = (partial(tracker.estimate_pose_at, depth, center, "right") for depth, center in frames[640])
        jobs[f"`{name}`, {search} search: frame and centre to joints"] = cycle_jobs(poses)
    for width, camera in CAMERAS.items():
        size, tracker = "x".join(map(str, camera.size)), HandTracker(camera)
        jobs[f"shipped, {size}: with detection"] = cycle_jobs(
            partial(run_detection, tracker, d) for d, _ in frames[width]
        )
    clouds = [
        np.resize(load_sample_points(), (count, 3)) + np.linspace(0, 0.1, count)[:, None] for count in (5000, 500_000)
    ]
    jobs |= {f"shipped, a cloud of {len(cloud):,} points": partial(tracker.from_points, cloud) for cloud in clouds}
    (hand,) = HandTracker(SAMPLE_CAMERA)(read_depth(SAMPLE_FRAME))
    jobs |= {f"`Hand.{name}`": partial(getattr, hand, name) for name in ("joint_angles_deg", "openxr_joints")}
    times = measure_interleaved_ms(jobs)
    reference_ms = times.pop("reference")
    rows = [
        [name, ms, ms / reference_ms, f"{AUTHORS_INFERENCE_RATIO * reference_ms / ms:.0f}x"]
        for name, ms in times.items()
    ]
    print_table(["Hands, int8", "ms", f"multiples of {reference_ms:.2f} ms", "against the authors' code"], rows)


def identify_ignoring_fta(recognizer, image):
    with contextlib.suppress(AcquisitionError):
        recognizer.identify(image)


def benchmark_palm_calls(directory, reference_job):
    def create_recognizer(count, modality, model="shipped"):
        if modality == "scan":
            genuine_samples = [generate_scan(50_000)]
        else:
            genuine_samples = [generate_hand_image(640, seed) for seed in range(20, 28)]
        return create_populated_recognizer(
            directory / f"{len(list(directory.iterdir()))}.db", count, modality, model, genuine_samples
        )

    jobs, photo_recognizers = (
        {"reference": reference_job},
        {count: create_recognizer(count, "photo") for count in (10, 1000, 10_000, 100_000)},
    )
    for width, count in ((640, 1000), (640, 10), (640, 10_000), (640, 100_000), (1600, 1000), (4000, 1000)):
        attempts = (
            partial(photo_recognizers[count].identify, generate_hand_image(width, seed)) for seed in range(20, 28)
        )
        jobs[f"a photograph of {width}x{width * 3 // 4} among {count:,}"] = cycle_jobs(attempts)
    crop_recognizer = PalmRecognizer(None, photo_recognizers[10_000].gallery.path, cropped=True)
    jobs["a crop among 10,000"] = partial(crop_recognizer.identify, crop_palm(generate_hand_image(640, 20)))
    jobs["an impostor's crop among 10,000"] = partial(crop_recognizer.identify, crop_palm(generate_hand_image(640)))
    clutter = sample_clutter(np.random.default_rng(0)).repeat(2, 0).repeat(2, 1)
    jobs["a photograph with no hand"] = partial(identify_ignoring_fta, photo_recognizers[10], clutter)
    scan_recognizer = create_recognizer(10_000, "scan")
    for point_count in (50_000, 10_000, 200_000, 2_000_000):
        jobs[f"{point_count:,} points among 10,000"] = partial(scan_recognizer.identify, generate_scan(point_count))
    embedding_recognizer = create_recognizer(10_000, "scan", FORMAT1_PALM_MODEL)
    jobs["50,000 points among 10,000, a flat model"] = partial(embedding_recognizer.identify, generate_scan(50_000))
    impostor_scan = np.float32([-1, 1, 1]) * generate_scan(50_000)
    jobs["an impostor's 50,000 points among 10,000"] = partial(scan_recognizer.identify, impostor_scan)
    jobs["the paper's TMBNet-120 alone"] = create_inference_job(convert_network(tfpalm.TMBNet(120, 114), "int8"))
    jobs["MobileNetV2-224 alone"] = create_mobilenet_job("int8")
    times = measure_interleaved_ms(jobs)
    reference_ms = times.pop("reference")
    print_table(
        ["Palms, int8", "ms", f"multiples of {reference_ms:.2f} ms"],
        [[k, ms, ms / reference_ms] for k, ms in times.items()],
    )
