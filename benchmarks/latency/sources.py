"""Latency of `tfhand predict` on the same frames as a directory and in each recording format, and with each output."""

import numpy as np
from PIL import Image

from benchmarks.common.inputs import CAMERAS, generate_moving_hand
from benchmarks.common.recording_writers import encode_rvl, write_bag, write_realsense
from benchmarks.common.vendor_recordings import write_azure, write_orbbec_bag
from benchmarks.latency.commands import BIN, measure_command, print_side_by_side
from benchmarks.latency.tracking import PATH_MM
from tfedge import GestureSet, HandTracker

_FRAME_COUNTS = (10, 500)


def write_inputs(directory, frames, camera):
    """Write `frames` in each format, and return the arguments of `tfhand predict` by description."""
    (directory / "frames").mkdir(parents=True)
    for index, frame in enumerate(frames):
        Image.fromarray(frame).save(directory / "frames" / f"{index}.png", compress_level=1)
    camera_option = "--camera", ",".join(map(str, camera.values))
    bag, png_encoding = write_bag(directory / "a.bag", frames, camera), "16UC1; compressedDepth png"
    # The encoder is slow, so the bag repeats one frame.
    rvl = {
        "format": "16UC1; compressedDepth rvl",
        "data": np.frombuffer(bytes(12) + encode_rvl(frames[0]), np.uint8),
    }
    gestures = GestureSet()
    gestures.add("first", HandTracker(camera)(frames[0]))
    gestures.save(directory / "gestures.json")
    return {
        "A directory of PNG files": [directory / "frames", *camera_option],
        "A RealSense recording": [write_realsense(directory / "a.db3", frames, camera, 1)],
        "Azure Kinect's `.mkv`": [write_azure(directory / "a.mkv", frames), *camera_option],
        "OrbbecViewer's bag": [write_orbbec_bag(directory / "orbbec.bag", frames), *camera_option],
        "A ROS 1 bag": [bag],
        "A ROS 2 bag": [write_bag(directory / "ros2", frames, camera)],
        "The same, compressed by file": [write_bag(directory / "zstd", frames, camera, compression="FILE")],
        "MCAP": [write_bag(directory / "mcap", frames, camera)],
        "compressedDepth, as PNG": [write_bag(directory / "png", frames, camera, png_encoding)],
        "As RVL, of a static hand": [write_bag(directory / "rvl", frames, camera, png_encoding, overrides=rvl)],
        "The ROS 1 bag, with `--max-hands 8`": [bag, "--max-hands", "8"],
        "With `--gestures`": [bag, "--gestures", directory / "gestures.json"],
        "With `--json`": [bag, "--json"],
        "With `--csv`": [bag, "--csv", directory / "out.csv"],
        **{f"With `--out out.{suffix}`": [bag, "--out", directory / f"out.{suffix}"] for suffix in ("bvh", "mcap")},
        **{
            f"With `--overlay out.{suffix}`": [bag, "--overlay", directory / f"out.{suffix}"]
            for suffix in ("mp4", "rrd")
        },
    }


def benchmark_sources(directory, reference_job):
    camera = CAMERAS[640]
    loop, columns = generate_moving_hand(camera, PATH_MM, 100)[0], []
    for count in _FRAME_COUNTS:
        jobs = write_inputs(directory / str(count), [loop[i % len(loop)] for i in range(count)], camera)
        columns.append({name: measure_command(BIN / "tfhand", "predict", *argv) for name, argv in jobs.items()})
        gesture_options = "--gestures", directory / f"{count}.json"
        columns[-1]["`tfhand gesture`, from the ROS 1 bag"] = measure_command(
            BIN / "tfhand", "gesture", "first", *jobs["A ROS 1 bag"], *gesture_options
        )
    print_side_by_side(*(f"{count:,} frames of 640x480" for count in _FRAME_COUNTS), *columns)
