"""Writing simulated subjects in the directory layout of a palm data set."""

from pathlib import Path

import numpy as np
from PIL import Image
from rich.console import Console
from rich.progress import track

from tfedge.errors import InputError
from tfedge.io.files import PathLike, check_directory_name, check_overwrite
from tfedge.palms.enrollment.directory_dataset import SIMULATED_MARKER_FILE
from tfpalm.simulation.hand_images import generate_subject_images
from tfpalm.simulation.scans import generate_subject_scans

MAX_SAMPLES = 1_000_000
_MIN_SIZE, _MAX_SIZE = 0.6, 1.3


def simulate(
    out: PathLike,
    count: int = 114,
    scans: int = 5,
    *,
    hand: str = "right",
    sizes: tuple[float, float] | None = None,
    photographs: bool = False,
    seed: int = 0,
    force: bool = False,
) -> Path:
    """Write one directory of NPY scans per simulated subject, each with a marker file that labels it simulated.

    Args:
        out: The output directory.
        count: The number of subjects.
        scans: The number of samples per subject.
        hand: "right", "left" or "mixed".
        sizes: The minimum and maximum hand scale, where an average adult's is 1. Default: the adult distribution.
        photographs: Whether to write JPEG images of whole hands instead of scans. These are of different subjects.
        seed: Selects the subjects.
        force: Whether to write into an existing `out`.

    Returns:
        The path of `out`.

    Raises:
        InputError: If `hand`, `sizes` or the sample count is out of range, or `out` would be overwritten.
    """
    if hand not in ("right", "left", "mixed"):
        raise InputError(f"hand: expected right, left or mixed, got {hand!r}")
    if sizes and not _MIN_SIZE <= sizes[0] <= sizes[1] <= _MAX_SIZE:
        raise InputError(f"sizes: expected an ascending pair from {_MIN_SIZE} to {_MAX_SIZE}, got {sizes}")
    if not (count > 0 and scans > 0 and count * scans <= MAX_SAMPLES):
        raise InputError(f"expected 1 to {MAX_SAMPLES:,} samples in total, got count={count} and scans={scans}")
    check_directory_name(Path(out))
    check_overwrite(Path(out), force)
    console = Console(stderr=True)
    if photographs:
        subjects = generate_subject_images(count, scans, seed, hand)
    else:
        subjects = generate_subject_scans(count, scans, seed, hand=hand, sizes=sizes)
    for name, captures in track(subjects, "Simulating", count, console=console, transient=True):
        directory = Path(out) / name
        directory.mkdir(parents=True, exist_ok=True)
        (directory / SIMULATED_MARKER_FILE).write_text("These scans are simulated. Keep this file with them.\n")
        for index, capture in enumerate(captures):
            if photographs:
                Image.fromarray(capture).save(directory / f"{index}.jpg", quality=92)
            else:
                np.save(directory / f"{index}.npy", capture)
    return Path(out)
