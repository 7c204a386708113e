"""Access control rejects images without depth and stale samples, and survives a lost gallery and failed output."""

import json
import os
import shlex
import shutil
import subprocess
import sys
import threading
import time
from contextlib import closing, suppress
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

from benchmarks.common.recording_writers import write_video
from error_helpers import expect_code
from helpers import BIN, get_photo_path, parse_json_lines, run_command
from tfedge import Frame, PalmRecognizer, watch
from tfedge.access_control import backoff, directory_watcher, watch_loop
from tfedge.access_control.presentation import process_presentations
from tfedge.errors import AcquisitionError, Reason
from tfpalm.simulation.hand_images import create_subject
from tfpalm.simulation.presentations import generate_rgbd_frames


@pytest.fixture
def video_path(palm_photo_directory, tmp_path):
    return write_video(tmp_path / "palm.mp4", [np.asarray(Image.open(get_photo_path(palm_photo_directory, 0, 2)))] * 4)


@pytest.fixture
def submit_samples(enrolled_recognizer, tmp_path, monkeypatch):
    """Return a function that copies files into a watched directory, and returns the iterator of events."""
    (watched_directory := tmp_path / "inbox").mkdir()
    stop = threading.Event()
    watcher = directory_watcher.DirectoryWatcher(watched_directory, stop, on_repeat=stop.set)
    monkeypatch.setattr(watch_loop, "DirectoryWatcher", lambda *_, **__: watcher)

    def submit_files(*paths, age_s=0, **options):
        for path in paths:
            copy = shutil.copyfile(path, watched_directory / f"{path.parent.name}-{path.name}")
            os.utime(copy, (time.time() - age_s,) * 2)
        return watch(enrolled_recognizer, watched_directory, stop, **options)

    return submit_files


def test_watch_rejects_sources_without_depth(enrolled_recognizer, video_path):
    for source in (video_path, "webcam", "webcam:99"):
        with expect_code("no_depth") as caught:
            next(watch(enrolled_recognizer, source))
        assert caught.match("allow_2d=True")
    arguments = "tfpalm", "identify", "--watch", video_path, "--gallery", enrolled_recognizer.gallery.path
    result = run_command(*arguments)
    assert result.exit_code == 2 and "--allow-2d" in result.stderr and not result.stdout
    assert [line["name"] for line in parse_json_lines(run_command(*arguments, "--allow-2d"))] == ["staff 0"]


def test_match_hook_on_live_camera_requires_watch_or_allow_2d(tmp_path):
    result = run_command("tfpalm", "identify", "webcam:99", "--on-match", "true", "--gallery", tmp_path / "g.db")
    assert result.exit_code == 2 and "[no_depth]" in result.stderr


def test_watch_rejects_crops_and_frames_that_lose_depth(enrolled_recognizer, monkeypatch):
    with_depth = generate_rgbd_frames(np.random.default_rng(3), create_subject(0, 77), 5)
    gap = [Frame(image=np.full((480, 640), 120, np.uint8))] * 20
    frames = with_depth + gap + [replace(frame, depth_mm=None) for frame in with_depth]
    monkeypatch.setattr(type(enrolled_recognizer.model), "open_frames", lambda *_, **__: (frame for frame in frames))
    outcomes = [(line["name"], line["code"]) for line in watch(enrolled_recognizer, "a.bag")]
    assert outcomes == [("staff 0", None), (None, "no_depth")]
    with expect_code("no_depth"):
        next(watch(PalmRecognizer(None, enrolled_recognizer.gallery.path, cropped=True), "a.bag"))


def test_watched_directory_rejects_photos(enrolled_recognizer, palm_photo_directory, submit_samples):
    event = next(submit_samples(get_photo_path(palm_photo_directory, 0, 2), max_age_s=600))
    assert (event["match"], event["code"]) == (False, "no_depth")
    assert enrolled_recognizer.gallery.log.read_events()[-1]["code"] == "no_depth"
    assert (
        next(submit_samples(get_photo_path(palm_photo_directory, 2, 2), allow_2d=True, max_age_s=600))["name"]
        == "staff 2"
    )


def test_sample_with_old_mtime_is_stale(enrolled_recognizer, palm_photo_directory, submit_samples):
    event = next(submit_samples(get_photo_path(palm_photo_directory, 0, 2), age_s=29, allow_2d=True))
    assert (event["match"], event["code"]) == (False, "stale_sample")
    assert enrolled_recognizer.gallery.log.read_events()[-1]["code"] == "stale_sample"


def test_sample_that_expires_during_comparison_is_stale(
    enrolled_recognizer, palm_photo_directory, submit_samples, monkeypatch
):
    compare_probe, monotonic = enrolled_recognizer.compare_probe, time.monotonic

    def compare_with_delay(*arguments):
        monkeypatch.setattr(time, "monotonic", lambda: monotonic() + 900)
        return compare_probe(*arguments)

    monkeypatch.setattr(enrolled_recognizer, "compare_probe", compare_with_delay)
    # The file's time is in the future, as from a scanner with a wrong clock.
    events = submit_samples(get_photo_path(palm_photo_directory, 0, 2), age_s=-9000, allow_2d=True, max_age_s=600)
    assert next(events)["code"] == "stale_sample"
    assert "admitted" not in [event["event"] for event in enrolled_recognizer.gallery.log.read_events()]


def test_sample_is_throttled_if_backoff_exceeds_max_age(palm_photo_directory, submit_samples, monkeypatch):
    monkeypatch.setattr(backoff, "MIN_FAILURES_TO_DELAY", 1)
    for constant in ("_INITIAL_DELAY_S", "MAX_DELAY_S"):
        monkeypatch.setattr(backoff, constant, 61)
    events = submit_samples(get_photo_path(palm_photo_directory, 8, 2), allow_2d=True, max_age_s=30)
    assert next(events)["code"] == "no_match"
    submit_samples(get_photo_path(palm_photo_directory, 0, 2))
    assert next(events)["code"] == "throttled"


@pytest.mark.parametrize(("code", "next_code"), [("presentation_attack", "throttled"), ("blurred", "blurred")])
def test_watched_directory_counts_attacks_but_not_poor_samples_as_failures(
    enrolled_recognizer, palm_photo_directory, submit_samples, monkeypatch, code, next_code
):
    def raise_acquisition_error(samples):
        raise AcquisitionError("rejected", Reason(code))

    monkeypatch.setattr(enrolled_recognizer, "compare_hands", raise_acquisition_error)
    monkeypatch.setattr(backoff, "MIN_FAILURES_TO_DELAY", 1)
    for constant in ("_INITIAL_DELAY_S", "MAX_DELAY_S"):
        monkeypatch.setattr(backoff, constant, 61)
    events = submit_samples(*(get_photo_path(palm_photo_directory, index, 2) for index in (0, 2)), max_age_s=30)
    assert [next(events)["code"], next(events)["code"]] == [code, next_code]


@pytest.mark.parametrize("fault", ["moved", "truncated", "all removed"])
def test_unavailable_gallery_is_error(enrolled_recognizer, palm_photo_directory, submit_samples, fault):
    if fault == "moved":
        enrolled_recognizer.gallery.path.rename(enrolled_recognizer.gallery.path.with_name("moved.db"))
    elif fault == "truncated":
        enrolled_recognizer.gallery.path.write_bytes(b"")
    else:
        for name in enrolled_recognizer.list_names():
            enrolled_recognizer.remove(name)
    frames = [Frame(image=np.asarray(Image.open(get_photo_path(palm_photo_directory, 0, 2))))] * 3
    events = [
        *process_presentations(enrolled_recognizer, frames),
        next(submit_samples(get_photo_path(palm_photo_directory, 0, 2), allow_2d=True, max_age_s=600)),
    ]
    outcomes = [(event["code"], "staff.db" in event["error"]) for event in events]
    assert outcomes == [("gallery_unavailable", True)] * 2
    if fault != "all removed":
        with expect_code("gallery_unavailable"):
            enrolled_recognizer.identify(get_photo_path(palm_photo_directory, 0, 2))


def test_one_shot_json_includes_reason_code(enrolled_recognizer, tmp_path):
    Image.new("L", (640, 480), 120).save(blank_path := tmp_path / "wall.png")
    for arguments in (["identify"], ["verify", "staff 0"]):
        result = run_command("tfpalm", *arguments, blank_path, "--gallery", enrolled_recognizer.gallery.path, "--json")
        (line,) = parse_json_lines(result)
        assert result.exit_code == 2 and (line["match"], line["code"]) == (False, "no_hand")
        assert "--cropped" in line["error"] and "[no_hand: " in result.stderr


@pytest.mark.skipif(sys.platform != "linux", reason="needs /dev/full")
@pytest.mark.parametrize("fault", ["full disk", "closed pipe", "stalled pipe", "closed descriptors"])
@pytest.mark.slow
def test_watch_and_hook_survive_unwritable_output(enrolled_recognizer, palm_photo_directory, tmp_path, fault):
    first, second = (
        np.asarray(Image.open(get_photo_path(palm_photo_directory, subject_index, 2))) for subject_index in (0, 2)
    )
    video_path = write_video(tmp_path / "two.mp4", [first] * 4 + [second] * 6)
    hook = shlex.join(["sh", "-c", 'echo out && echo error >&2 && cat >> "$0"', str(tmp_path / "matches")])
    arguments = [
        BIN / "tfpalm",
        "identify",
        "--watch",
        video_path,
        "--allow-2d",
        "--gallery",
        enrolled_recognizer.gallery.path,
    ]
    read_descriptor, write_descriptor = os.pipe()
    with closing(os.fdopen(read_descriptor)) as reader, os.fdopen(write_descriptor, "w") as writer:
        if fault == "closed pipe":
            reader.close()
        elif fault == "stalled pipe":
            os.set_blocking(write_descriptor, False)
            with suppress(BlockingIOError):
                while os.write(write_descriptor, bytes(4096)):
                    pass
            os.set_blocking(write_descriptor, True)
        redirection = {"full disk": ">/dev/full 2>&1", "closed descriptors": ">&- 2>&-"}.get(fault, "")
        shell = ["sh", "-c", f'exec "$@" {redirection}', "sh", *arguments, "--on-match", hook]
        assert subprocess.run(shell, stdout=writer, stderr=writer, timeout=120).returncode == 0
    names = [json.loads(line)["name"] for line in (tmp_path / "matches").read_text().splitlines()]
    assert sorted(names) == ["staff 0", "staff 2"]
