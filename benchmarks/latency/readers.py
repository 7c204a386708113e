"""Latency of reading each file format, at a small and a large size."""

import json
from functools import partial

import numpy as np
import pillow_heif
from PIL import Image

from benchmarks.common.inputs import generate_hand_image, generate_scan, generate_scenes
from benchmarks.common.timing import measure_interleaved_ms, print_table
from tfedge import Camera, read_depth, read_points
from tfedge.io.frames import read_frame


def write_depth_files(directory, width):
    depth = generate_scenes(width, 1)[0][0]
    for suffix in ("png", "tiff", "pgm"):
        Image.fromarray(depth).save(directory / f"a.{suffix}")
    np.save(directory / "a.npy", depth)
    np.savetxt(directory / "a.csv", depth, "%d", ",")
    header = np.array([*depth.shape[::-1], 0, 0, *depth.shape[::-1]], "<i4")
    (directory / "a.bin").write_bytes(header.tobytes() + depth.astype("<f4").tobytes())


def write_cloud_files(directory, point_count):
    import open3d

    points = generate_scan(point_count)
    np.save(directory / "a.npy", points)
    np.savetxt(directory / "a.csv", points, "%.3f", ",")
    cloud = open3d.geometry.PointCloud(open3d.utility.Vector3dVector(points))
    for name in ("a.ply", "a.pcd", "text.ply", "compressed.pcd"):
        options = {"write_ascii": "text" in name, "compressed": "compressed" in name}
        open3d.io.write_point_cloud(str(directory / name), cloud, **options)


def write_photograph_files(directory, width):
    image = Image.fromarray(generate_hand_image(width))
    image.save(directory / "a.jpg", quality=90)
    image.save(directory / "a.png", compress_level=1)
    image.save(directory / "a.avif", speed=10)
    pillow_heif.encode("RGB", image.size, image.tobytes(), directory / "a.heic", enc_params={"preset": "ultrafast"})


def write_calibration_files(directory, entry_count):
    """Write a camera beside `entry_count` unrelated values, as a calibration tool writes its detected corners."""
    fields = {"fx": 476, "fy": 476, "cx": 320, "cy": 240, "corners": np.linspace(0, 640, entry_count).tolist()}
    (directory / "a.json").write_text(json.dumps(fields))
    (directory / "a.yaml").write_text("".join(f"{key}: {value}\n" for key, value in fields.items()))


# Each input's writer, its reader, and its small and large size.
_INPUTS = {
    "Depth, 320 and 1,280 pixels wide": (write_depth_files, read_depth, (320, 1280)),
    "Clouds of 50,000 and 500,000 points": (write_cloud_files, read_points, (50_000, 500_000)),
    "Photographs, 640 and 4,000 pixels wide": (
        write_photograph_files,
        partial(read_frame, prefer_image=True),
        (640, 4000),
    ),
    "Cameras among 10 and 100,000 values": (write_calibration_files, Camera.parse, (10, 100_000)),
}


def benchmark_readers(directory, reference_job):
    for title, (write_files, read_file, sizes) in _INPUTS.items():
        columns = []
        for size in sizes:
            (size_directory := directory / f"{write_files.__name__}{size}").mkdir()
            write_files(size_directory, size)
            jobs = {path.name: partial(read_file, path) for path in sorted(size_directory.iterdir())}
            columns.append(measure_interleaved_ms(jobs, rounds=3))
        rows = [[name, *(column[name] for column in columns)] for name in columns[0]]
        print_table([title, "small, ms", "large, ms"], rows)
