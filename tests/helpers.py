"""Paths, constants and process helpers that the test modules share."""

import json
import os
import subprocess
import sys
from importlib import import_module
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
from typer.testing import CliRunner

from tfedge.shipped import get_bundled_model_path

ROOT = Path(__file__).parents[1]
DATA_DIRECTORY = Path(os.environ.get("TFHAND_DATA", ROOT.parent / "shared" / "data"))
FORMAT1_DIRECTORY = ROOT / "tests" / "format1"
BUNDLED_HAND_MODEL = get_bundled_model_path("hand")
FORMAT1_PALM_MODEL = FORMAT1_DIRECTORY / "palm.tflite"
BIN = Path(sys.executable).parent
SAMPLE_CAMERA_TEXT = "476,476,319.5,239.5"

# Indices into `palm_photo_directory`: the subjects of `presentation_video` in order, and those that are enrolled.
PRESENTED_SUBJECTS, ENROLLED_SUBJECTS = [0, 8, 2, 2, 10, 4, 9, 6], [0, 2, 4, 6]

TINY_HAND_OVERRIDES = {
    "window_pixels": 32,
    "points": 64,
    "centroids": (16, 8),
    "neighbours": (4, 4, 4),
    "encoder_widths": ((8, 8), (8, 16), (16, 32)),
    "global_widths": (32, 16),
    "local_widths": (16, 16),
    "head_widths": (),
    "local_folds": 1,
    "verdict_width": 8,
    "batch_size": 8,
    "xla": False,
}


def run_command(*argv):
    """Run the command line `argv`, whose first item is tfhand, tfpalm or tfedge, in this process."""
    program, *arguments = map(str, argv)
    return CliRunner().invoke(import_module(f"{program}.cli").app, arguments, catch_exceptions=False)


def parse_json_lines(result):
    return [json.loads(line) for line in result.stdout.splitlines()]


def run_python(code, *arguments, check=True, **environment):
    """Run `code` in a subprocess that can import these helpers. With `check`, assert an exit status of 0."""
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join([str(ROOT / "tests"), *sys.path]), **environment}
    result = subprocess.run(
        [sys.executable, "-c", code, *map(str, arguments)], env=environment, capture_output=True, text=True, timeout=600
    )
    assert not (check and result.returncode), result.stderr[-3000:]
    return result


def skip_checkpoints_before(epoch_count):
    """Return a context in which training saves no checkpoint before `epoch_count`. Saving outweighs a tiny epoch."""
    from tffit.run import Run

    save_checkpoint = Run.save_checkpoint

    def save_late_checkpoint(run, model, history):
        if len(history) >= epoch_count:
            save_checkpoint(run, model, history)

    return mock.patch.object(Run, "save_checkpoint", save_late_checkpoint)


def require_program(is_available, description):
    """Skip the test unless `is_available`. In CI, which installs every system program, fail it instead."""
    if not is_available:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs {description}")


def generate_fake_photo(subject, sample_index):
    """Return a 64x64 image in [0, 255]: the line pattern of `subject`, with per-sample shift, brightness and noise."""
    from scipy.ndimage import gaussian_filter

    pattern = gaussian_filter(np.random.default_rng(subject).standard_normal((80, 80)), 5)
    rng = np.random.default_rng((subject, sample_index))
    top, left = rng.integers(7, 9, 2)
    lines = -np.exp(-((pattern / pattern.std() / 0.4) ** 2))[top : top + 64, left : left + 64]
    return rng.uniform(130, 180) + 50 * lines + rng.normal(0, 3, lines.shape)


def get_scan_path(directory, subject, sample_index):
    return directory / f"person77-{subject:04d}" / f"{sample_index}.npy"


def get_recognizer_options(recognizer):
    return "--model", recognizer.model.file.path, "--gallery", recognizer.gallery.path, "--simulated", "--json"


def to_unit_embeddings(vectors):
    """Normalize `vectors` (..., D) and return them as single-cell feature maps (..., 1, 1, D)."""
    return (vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)).astype("float32")[..., None, None, :]


def get_photo_path(directory, subject, sample_index):
    return directory / f"person77-{subject:04d}" / f"{sample_index}.jpg"
