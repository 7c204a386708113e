"""`identify --watch` on a directory, in a subprocess."""

import io
import json
import shutil
import signal
import subprocess
import time

import numpy as np
import open3d
import pytest

from helpers import BIN, get_recognizer_options, get_scan_path
from tfedge import Gallery


@pytest.fixture
def watched_directory(scan_directory, tmp_path):
    (watched_directory := tmp_path / "inbox").mkdir()
    shutil.copy(get_scan_path(scan_directory, 0, 4), watched_directory / "old.npy")
    return watched_directory


@pytest.fixture
def read_event(scan_recognizer, watched_directory):
    """Yield a function that reads the next event. At teardown, assert no further output and a clean exit."""
    arguments = [BIN / "tfpalm", "identify", "--watch", watched_directory, *get_recognizer_options(scan_recognizer)]
    with subprocess.Popen(arguments, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        try:
            assert process.stderr.readline().startswith("Watching")
            yield lambda: json.loads(process.stdout.readline())
            time.sleep(0.6)
        finally:
            process.send_signal(signal.SIGTERM)
        assert process.wait(20) == 0 and process.stdout.read() == ""


def format_xyz_lines(path):
    np.savetxt(text := io.StringIO(), np.random.default_rng(0).permutation(np.load(path)), "%.2f")
    return text.getvalue().splitlines(keepends=True)


@pytest.mark.slow
def test_only_new_files_are_processed_and_partial_file_is_retried(
    read_event, scan_recognizer, scan_directory, watched_directory
):
    (watched_directory / "old.npy").touch()
    shutil.copy(watched_directory / "old.npy", watched_directory / "copy.npy")
    content = get_scan_path(scan_directory, 1, 4).read_bytes()
    (watched_directory / "new.npy").write_bytes(content[:5000])
    partial_event = read_event()
    assert partial_event["match"] is False and "new.npy" in partial_event["error"]
    (watched_directory / "new.npy").write_bytes(content)
    complete_event = read_event()
    assert complete_event["name"] == "staff 1" and complete_event["time"].endswith("+00:00")
    Gallery(scan_recognizer.gallery.path).remove("staff 2")
    shutil.copy(get_scan_path(scan_directory, 2, 4), watched_directory / "new.npy")
    assert read_event()["name"] is None
    events = [event["event"] for event in scan_recognizer.gallery.log.read_events()[4:]]
    assert sorted(events[:3]) == ["refused", "repeated", "repeated"]
    assert events[3:] == ["admitted", "removed", "turned away"]


@pytest.mark.slow
def test_stalled_writer_delays_processing(read_event, scan_directory, watched_directory):
    lines = format_xyz_lines(get_scan_path(scan_directory, 1, 4))
    with (watched_directory / "a.xyz").open("w") as file:
        for chunk in (lines[:100], lines[100:-100], lines[-100:]):
            file.writelines(chunk)
            file.flush()
            time.sleep(0.7)
    assert read_event()["name"] == "staff 1"


@pytest.mark.slow
def test_file_that_grows_after_its_event_is_not_reprocessed(read_event, scan_directory, watched_directory):
    lines = format_xyz_lines(get_scan_path(scan_directory, 1, 4))
    (watched_directory / "a.xyz").write_text("".join(lines[:-100]))
    assert read_event()["name"] == "staff 1"
    with (watched_directory / "a.xyz").open("a") as file:
        file.writelines(lines[-100:])


@pytest.mark.slow
def test_malformed_files_do_not_terminate_watcher(read_event, scan_directory, watched_directory, tmp_path):
    cloud = open3d.geometry.PointCloud(open3d.utility.Vector3dVector(np.load(get_scan_path(scan_directory, 1, 4))))
    open3d.io.write_point_cloud(str(tmp_path / "good.pcd"), cloud, compressed=True)
    valid_content = (tmp_path / "good.pcd").read_bytes()
    invalid_files = {
        "long.txt": b"1" * 140_000,
        "digits.csv": b"1" * 99_000 + b"x",
        "nul.csv": b"1,2,\0\n",
        "false header.pcd": valid_content.replace(b"COUNT 1 1 1", b"COUNT 99999 1 1"),
    }
    for name, content in invalid_files.items():
        (watched_directory / name).write_bytes(content)
        assert name in read_event()["error"]
    shutil.rmtree(watched_directory)
    time.sleep(0.2)
    watched_directory.mkdir()
    (watched_directory / "good.pcd").write_bytes(valid_content)
    assert read_event()["name"] == "staff 1"
