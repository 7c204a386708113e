"""Fixtures and scheduling for the whole suite. Nothing here imports TensorFlow until a test needs it."""

import fcntl
import gc
import os
import shutil
import sys

import numpy as np
import pytest
from hypothesis import settings
from PIL import Image

from benchmarks.common.recording_writers import write_video
from helpers import (
    DATA_DIRECTORY,
    ENROLLED_SUBJECTS,
    FORMAT1_PALM_MODEL,
    PRESENTED_SUBJECTS,
    TINY_HAND_OVERRIDES,
    generate_fake_photo,
    get_photo_path,
    get_scan_path,
    skip_checkpoints_before,
)
from tfedge import PalmRecognizer
from tfedge.lazy_imports import load_training_libraries
from tfedge.shipped import get_bundled_model_path

settings.register_profile("quick", max_examples=40, derandomize=True, deadline=None, database=None)
settings.load_profile("quick")
# Test modules import Keras directly, before `load_training_libraries` can set these.
os.environ["KERAS_BACKEND"] = "tensorflow"
os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")

# The xdist groups, longest first. Ungrouped slow tests follow, and the fast ones fill whichever worker becomes idle.
GROUP_ORDER = ["hand", "palm", "code", "install", "scale", "browser", "onnx", "kotlin", "custom-fit"]
# A test that needs one of these fixtures is marked `slow`.
SLOW_FIXTURES = {"tiny_run", "photo_run", "presentation_video"}
# So is one whose ID starts with one of these. They run many frames through the bundled models, or start processes.
SLOW_TEST_PREFIXES = (
    "tests/tfedge/access_control/test_directory_watcher.py",
    "tests/tfedge/access_control/test_fail_closed.py",
    "tests/tfedge/access_control/test_match_hook.py",
    "tests/tfedge/access_control/test_presentation.py",
    "tests/tfedge/hands/test_input_validation.py::test_valid_far_frames",
    "tests/tfedge/hands/tracking/test_tracker.py::test_output_is_independent_of_thread_count",
    "tests/tfedge/palms/acquisition/test_multiple_hands.py",
    "tests/tfedge/palms/enrollment/test_guided_capture.py",
    "tests/tfedge/palms/gallery/test_expiry.py",
    "tests/tfedge/palms/gallery/test_gallery.py::test_concurrent_enrollment",
    "tests/tfedge/palms/pad/test_depth_pad.py",
    "tests/tfedge/palms/test_pretrained_model.py",
    "tests/tfedge/test_threads.py::test_concurrent",
)


def get_schedule_rank(item):
    marker = item.get_closest_marker("xdist_group")
    return GROUP_ORDER.index(marker.args[0]) if marker else len(GROUP_ORDER) + (not item.get_closest_marker("slow"))


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if SLOW_FIXTURES.intersection(item.fixturenames) or item.nodeid.startswith(SLOW_TEST_PREFIXES):
            item.add_marker(pytest.mark.slow)
    items.sort(key=get_schedule_rank)


def pytest_collection_finish():
    if "keras" in sys.modules:
        load_training_libraries()
    # The imported modules are about a million objects, which every full collection would otherwise traverse.
    gc.freeze()


@pytest.fixture(scope="session", autouse=True)
def isolated_cache(tmp_path_factory):
    os.environ["TFHAND_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="session")
def build_once(tmp_path_factory):
    """Return `build_directory(name, populate)`, which calls `populate(directory)` once for all xdist workers.

    The directories are shared, so tests must not modify them.
    """
    base_directory = tmp_path_factory.getbasetemp()
    root = (base_directory.parent if "PYTEST_XDIST_WORKER" in os.environ else base_directory) / "shared"
    root.mkdir(exist_ok=True)

    def build_directory(name, populate):
        directory, completion_marker = root / name, root / f"{name}.complete"
        with (root / f"{name}.lock").open("w") as lock_file:
            fcntl.flock(lock_file, fcntl.LOCK_EX)
            if not completion_marker.exists():
                # A build that failed in the other worker may have left partial output.
                shutil.rmtree(directory, ignore_errors=True)
                directory.mkdir()
                populate(directory)
                # Close unreferenced SQLite connections now, so that no WAL file disappears while a test copies it.
                gc.collect()
                completion_marker.touch()
            # Closing is not enough: a forked data worker would keep holding the lock.
            fcntl.flock(lock_file, fcntl.LOCK_UN)
        return directory

    return build_directory


@pytest.fixture(scope="session")
def data_directory():
    if not DATA_DIRECTORY.is_dir():
        pytest.skip(f"the research data is not at {DATA_DIRECTORY}; set TFHAND_DATA")
    return DATA_DIRECTORY


@pytest.fixture(scope="session")
def recording_directory(build_once):
    """A simulated, labeled depth recording of 48 frames."""
    import tfhand

    return build_once("frames", lambda directory: tfhand.simulate(directory, 48, seed=5))


@pytest.fixture(scope="session")
def tiny_run(recording_directory, build_once):
    """A hand pose run of 2 epochs with `TINY_HAND_OVERRIDES`."""
    import tfhand
    from tffit.run import Run

    def train_model(directory):
        tfhand.train(recording_directory, directory, preset="lite", epochs=2, **TINY_HAND_OVERRIDES)

    return Run.open(build_once("tiny-run", train_model))


@pytest.fixture
def networks_only_export(monkeypatch):
    """Make hand exports omit `track` and `smooth`, which do not depend on the weights and are slow to convert."""
    monkeypatch.setattr("tfhand.exporter.convert_track_signature", lambda metadata, run: None)


@pytest.fixture(scope="session")
def scan_directory(build_once):
    """3-D scans of 8 simulated subjects, 5 each. No stored model was trained on these subjects."""
    import tfpalm

    return build_once("scans", lambda directory: tfpalm.simulate(directory, 8, 5, seed=77))


@pytest.fixture(scope="session")
def palm_crop_directory(build_once):
    """Synthetic palm crops of 64 subjects, 4 each."""

    def write_crops(directory):
        for subject, sample_index in np.ndindex(64, 4):
            path = directory / f"p{subject:02d}" / f"{sample_index}.png"
            path.parent.mkdir(exist_ok=True)
            Image.fromarray(generate_fake_photo(subject, sample_index).astype(np.uint8)).save(path)

    return build_once("crops", write_crops)


@pytest.fixture(scope="session")
def photo_run(palm_crop_directory, build_once):
    """A run that trained a 64-dimensional embedding on `palm_crop_directory`."""
    import tfpalm
    from tffit.run import Run

    def train_model(directory):
        with skip_checkpoints_before(25):
            tfpalm.train(palm_crop_directory, directory, size=48, epochs=25, dimensions=64)

    return Run.open(build_once("photo-run", train_model))


@pytest.fixture(scope="session")
def photo_model(photo_run, build_once):
    """The path of the int8 export of `photo_run`."""
    import tfpalm

    def export_model(directory):
        tfpalm.export(photo_run.directory, directory / "palm.tflite")

    return build_once("photo-model", export_model) / "palm.tflite"


def enroll_scan_subjects(model, scan_directory, gallery_path):
    recognizer = PalmRecognizer(model, gallery_path, simulated=True)
    for subject in range(4):
        recognizer.enroll(f"staff {subject}", [get_scan_path(scan_directory, subject, index) for index in range(4)])


@pytest.fixture(scope="session")
def scan_gallery(scan_directory, build_once):
    """The gallery that `scan_recognizer` copies with its log, so that its scans are acquired once."""
    return (
        build_once("scan-gallery", lambda path: enroll_scan_subjects("shipped", scan_directory, path / "g.db")) / "g.db"
    )


@pytest.fixture
def scan_recognizer(scan_gallery, tmp_path):
    """A recognizer with the bundled model, and subjects 0 to 3 of `scan_directory` enrolled."""
    shutil.copytree(scan_gallery.parent, tmp_path, dirs_exist_ok=True)
    return PalmRecognizer(get_bundled_model_path("palm"), tmp_path / scan_gallery.name, simulated=True)


@pytest.fixture
def legacy_recognizer(scan_directory, build_once, tmp_path):
    """The same as `scan_recognizer`, with the stored embedding model of format 1."""

    def create_gallery(directory):
        enroll_scan_subjects(FORMAT1_PALM_MODEL, scan_directory, directory / "g.db")

    shutil.copytree(build_once("legacy-gallery", create_gallery), tmp_path, dirs_exist_ok=True)
    return PalmRecognizer(FORMAT1_PALM_MODEL, tmp_path / "g.db", simulated=True)


@pytest.fixture(scope="session")
def palm_photo_directory(build_once):
    """Whole-hand images of 12 simulated subjects, 3 each. Odd-numbered subjects present the left hand."""
    import tfpalm

    return build_once("hands", lambda path: tfpalm.simulate(path, 12, 3, hand="mixed", photographs=True, seed=77))


@pytest.fixture(scope="session")
def presentation_video(build_once):
    """The path of a video in which each of `PRESENTED_SUBJECTS` presents the right hand."""
    from tfpalm.simulation.hand_images import create_subject
    from tfpalm.simulation.presentations import generate_video_frames

    def render_video(directory):
        subjects = [create_subject(subject, 77) for subject in PRESENTED_SUBJECTS]
        write_video(directory / "visits.mp4", generate_video_frames(np.random.default_rng(0), subjects))

    return build_once("presentations", render_video) / "visits.mp4"


@pytest.fixture
def enrolled_recognizer(palm_photo_directory, build_once, tmp_path):
    """A recognizer with the bundled model, and each of `ENROLLED_SUBJECTS` enrolled from 2 images."""

    def create_gallery(directory):
        recognizer = PalmRecognizer("shipped", directory / "staff.db")
        for subject in ENROLLED_SUBJECTS:
            recognizer.enroll(f"staff {subject}", [get_photo_path(palm_photo_directory, subject, i) for i in (0, 1)])

    shutil.copytree(build_once("photo-gallery", create_gallery), tmp_path, dirs_exist_ok=True)
    return PalmRecognizer("shipped", tmp_path / "staff.db")
