"""Writing simulated frames in the layout of custom recordings."""

import csv
import json
from pathlib import Path

import numpy as np
from PIL import Image
from rich.console import Console
from rich.progress import track

from tfedge.errors import InputError
from tfedge.hands.skeleton import SKELETONS
from tfedge.io.camera import Camera
from tfedge.io.files import PathLike, atomic_write, check_directory_name, check_overwrite
from tfhand.simulation.examples import generate_hand_frame
from tfhand.simulation.scenes import SceneSampler

DEFAULT_CAMERA = Camera(241.42, 241.42, 159.5, 119.5, (320, 240))
MAX_FRAMES = 10_000_000


def simulate(out: PathLike, frames: int, *, camera: Camera | None = None, seed: int = 0, force: bool = False) -> Path:
    """Write independent scenes with one right hand each, as 16-bit PNG files with labels.csv and recording.json.

    Args:
        out: The output directory.
        frames: The frame count.
        camera: The intrinsics. The default is `DEFAULT_CAMERA`, of 320x240 pixels.
        seed: The random seed.
        force: Whether to write into a non-empty directory.

    Returns:
        The output directory.

    Raises:
        InputError: If `frames` is out of range, or `out` is not empty and `force` is false.
    """
    directory, camera = Path(out), camera or DEFAULT_CAMERA
    if not 1 <= frames <= MAX_FRAMES:
        raise InputError(f"frames: expected 1 to {MAX_FRAMES:,}, got {frames:,}")
    check_directory_name(directory)
    check_overwrite(directory, force)
    camera = Camera(*camera.values, camera.size or (2 * round(camera.cx + 0.25), 2 * round(camera.cy + 0.25)))
    sampler = SceneSampler(np.random.default_rng(seed))
    with atomic_write(directory / "labels.csv") as temporary_path, temporary_path.open("w", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["file", *SKELETONS["mediapipe"].columns])
        for frame_index in track(range(frames), "Simulating", console=Console(stderr=True), transient=True):
            depth_mm, joints_mm = generate_hand_frame(sampler, camera)
            name = f"{frame_index:06d}.png"
            Image.fromarray(depth_mm.astype(np.uint16)).save(directory / name, compress_level=1)
            writer.writerow([name, *joints_mm.ravel().round(2)])
        metadata = {"camera": camera.values, "skeleton": "mediapipe", "hand": "right", "simulated": True}
        (directory / "recording.json").write_text(json.dumps(metadata))
    return directory
