"""Installation into fresh virtual environments outside the checkout."""

import json
import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from helpers import BIN, FORMAT1_DIRECTORY, ROOT, SAMPLE_CAMERA_TEXT, get_photo_path, to_unit_embeddings
from tfedge import HandTracker, PalmRecognizer, read_depth
from tfedge.cli.inspection import open_model
from tfedge.hands.model import HandModel
from tfedge.hands.sample_data import SAMPLE_CAMERA, SAMPLE_FRAME
from tfedge.palms.gallery.store import EnrolledPalm
from tffit.run import Run

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("install")]


def run_process(*argv, cwd, **environment):
    environment = {**os.environ, **environment}
    result = subprocess.run(argv, cwd=cwd, env=environment, capture_output=True, text=True, timeout=600)
    assert result.returncode == 0, result.stderr[-3000:]
    return result.stdout


@pytest.fixture(scope="module")
def sources(tmp_path_factory):
    directory = tmp_path_factory.mktemp("dist")
    run_process(BIN / "uv", "build", "--wheel", "--python", sys.executable, "--out-dir", directory, ROOT, cwd=directory)
    return {"wheel": next(directory.glob("*.whl")).as_uri(), "git": f"git+{ROOT.as_uri()}"}


PLATFORMS = {
    "Linux x86-64": "x86_64-manylinux_2_35",
    "Linux aarch64": "aarch64-manylinux_2_35",
    "macOS arm64": "aarch64-apple-darwin",
    "Windows x86-64": "x86_64-pc-windows-msvc",
}


def read_documented_extras(platform, minor):
    """Return the extras that docs/install.md lists as supported on `platform` with Python 3.`minor`."""
    lines = (ROOT / "docs" / "install.md").read_text().splitlines()
    header, _, *rows = ([cell.strip(" `") for cell in line.split("|")] for line in lines if line.startswith("|"))
    version_ranges = {row[1]: re.findall(r"3\.(\d+)(?:-3\.(\d+))?", row[header.index(platform)]) for row in rows}
    return [
        extra
        for extra in version_ranges
        if any(int(low) <= minor <= int(high or low) for low, high in version_ranges[extra])
    ]


def test_documented_extras_resolve_to_wheels(tmp_path):
    def resolve_extras(platform, minor):
        extras = set(read_documented_extras(platform, minor))
        assert "video" in extras
        target = "--python-platform", PLATFORMS[platform], "--python-version", f"3.{minor}", "--only-binary", ":all:"
        # tflite-runtime requires NumPy 1, so it is resolved separately.
        for group in filter(None, (extras - {"tflite-runtime"}, extras & {"tflite-runtime"})):
            argv = "pip", "compile", ROOT / "pyproject.toml", *target, *(f"--extra={name}" for name in group)
            assert "ai-edge-litert==" in run_process(BIN / "uv", *argv, cwd=tmp_path, MACOSX_DEPLOYMENT_TARGET="14.0")

    # Resolution is I/O-bound on the package index.
    with ThreadPoolExecutor(8) as pool:
        for job in [
            pool.submit(resolve_extras, platform, minor) for platform in PLATFORMS for minor in (10, 11, 12, 13)
        ]:
            job.result()


def test_make_reports_required_python_version(tmp_path):
    (tmp_path / "pyproject.toml").touch()
    result = subprocess.run(
        ["make", "-f", ROOT / "Makefile", "demo", "PYTHON=false"], cwd=tmp_path, capture_output=True
    )
    assert result.returncode and result.stderr.startswith(b"This needs Python 3.11, 3.12 or 3.13")


def install_package(directory, source, extras="", lowest=False):
    install_argv = BIN / "uv", "pip", "install", "--python", "env/bin/python"
    run_process(BIN / "uv", "venv", "--python", sys.executable, "env", cwd=directory)
    if lowest:
        lowest_options = "--resolution", "lowest-direct", "--only-binary", ":all:"
        run_process(*install_argv, *lowest_options, "--requirements", ROOT / "pyproject.toml", cwd=directory)
    run_process(*install_argv, f"tfhand{extras} @ {source}", cwd=directory)
    return directory / "env" / "bin"


@pytest.mark.parametrize(
    ("source", "runtime", "versions"),
    [("wheel", "litert", "lowest"), ("git", "litert", "newest"), ("wheel", "tflite-runtime", "newest")],
)
def test_device_install_predicts_and_identifies_without_tensorflow(
    sources, source, runtime, versions, scan_directory, palm_photo_directory, tmp_path
):
    if runtime == "tflite-runtime" and sys.version_info >= (3, 12):
        pytest.skip("tflite-runtime has no wheel after Python 3.11")
    bin_directory = install_package(
        tmp_path, sources[source], "" if runtime == "litert" else "[tflite-runtime]", versions == "lowest"
    )
    assert bool(list(bin_directory.parent.glob("lib/*/site-packages/typer-0.19.2.*"))) == (versions == "lowest")
    assert not list(bin_directory.parent.glob("lib/*/site-packages/tensorflow"))

    def run_program(name, *argv):
        output = run_process(bin_directory / name, *argv, "--json", cwd=tmp_path, TFEDGE_RUNTIME=runtime)
        return json.loads(output.splitlines()[-1])

    (hand,) = run_program("tfhand", "predict", SAMPLE_FRAME, "--camera", SAMPLE_CAMERA_TEXT)["hands"]
    (expected,) = HandTracker(SAMPLE_CAMERA)(read_depth(SAMPLE_FRAME))
    assert np.linalg.norm(hand["joints"] - expected.joints, axis=1).mean() < 1.5

    legacy_options = "--model", FORMAT1_DIRECTORY / "palm.tflite", "--gallery", "g.db", "--simulated"
    scans = sorted(scan_directory.glob("*0/*.npy"))
    run_program("tfpalm", "enroll", "ada", *scans[:4], *legacy_options)
    recognizer = PalmRecognizer(FORMAT1_DIRECTORY / "palm.tflite", tmp_path / "g.db", simulated=True)
    # From the second scan on, a gallery this large is prefiltered in int8.
    impostor_templates = to_unit_embeddings(np.random.default_rng(0).normal(size=(2500, 256)))
    recognizer.gallery.add(
        [EnrolledPalm(str(i), template) for i, template in enumerate(impostor_templates)], recognizer.gallery.model()
    )
    event = run_program("tfpalm", "identify", scans[1], scans[0], *legacy_options)
    assert event["name"] == "ada" and event["score"] == pytest.approx(recognizer.identify(scans[0]).score, abs=0.01)

    (tmp_path / "key").touch(0o600)
    (tmp_path / "key").write_bytes(bytes(range(64, 96)))
    encrypted_options = "--gallery", "staff.db", "--key", "key"
    photos = [get_photo_path(palm_photo_directory, 0, index) for index in range(3)]
    run_program("tfpalm", "enroll", "ada", *photos[:2], *encrypted_options)
    assert run_program("tfpalm", "identify", photos[2], *encrypted_options)["name"] == "ada"
    (tmp_path / "camera.yaml").write_text("{fx: 476, fy: 476, cx: 319.5, cy: 239.5}")
    assert run_program("tfhand", "predict", SAMPLE_FRAME, "--camera", "camera.yaml", "--overlay", "out.gif")["hands"]
    assert "--on-match" in run_process(bin_directory / "tfpalm", "identify", "--help", cwd=tmp_path)

    for argv in (["train", "x", "--out", "y"], ["simulate", "--out", "y"]):
        result = subprocess.run([bin_directory / "tfhand", *argv], cwd=tmp_path, capture_output=True, text=True)
        assert result.returncode == 2 and f'{bin_directory}/python -m pip install "tfhand[train]"' in result.stderr


@pytest.fixture(scope="module")
def training_directory(sources, tmp_path_factory):
    """A directory with a training install in `env`, and `m.tflite`, which that install distilled and exported."""
    directory = tmp_path_factory.mktemp("training")
    executable = install_package(directory, sources["git"], "[train]") / "tfhand"
    training_options = "--init", "shipped", "--distill", "--epochs", "1", "--set", "batch_size=4", "--set", "xla=false"
    run_process(executable, "simulate", "--out", "frames", "--frames", "24", cwd=directory)
    run_process(executable, "train", "frames", "--out", "run", *training_options, cwd=directory)
    run_process(executable, "export", "run", "--out", "m.tflite", cwd=directory)
    return directory


def test_training_install_simulates_trains_exports_and_predicts(training_directory):
    argv = "predict", SAMPLE_FRAME, "--model", "m.tflite", "--camera", SAMPLE_CAMERA_TEXT
    assert "hands: right" in run_process(training_directory / "env" / "bin" / "tfhand", *argv, cwd=training_directory)


def test_distilled_student_tracks_moving_hand_through_pose_fast(training_directory):
    epoch = Run.open(training_directory / "run").history[-1]
    assert epoch["student_error_mm"] > 1 and epoch["val_student_error_mm"] > 1
    (runner, metadata), signatures = open_model(training_directory / "m.tflite"), []

    def record_call(signature, **inputs):
        signatures.append(signature)
        return runner(signature, **inputs)

    tracker = HandTracker(SAMPLE_CAMERA, HandModel(record_call, metadata), hand="right")
    for shift in range(0, 120, 12):
        signatures.clear()
        (hand,) = tracker(depth := np.roll(read_depth(SAMPLE_FRAME), shift, axis=1))
    assert set(signatures) == {"pose_fast"}
    (expected,) = HandTracker(SAMPLE_CAMERA, training_directory / "m.tflite")(depth)
    assert np.linalg.norm(hand.joints - expected.joints, axis=1).mean() < 10
