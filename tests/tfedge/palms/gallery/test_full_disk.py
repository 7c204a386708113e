"""Revocation and decisions without free disk space."""

import shutil
import signal
import sqlite3
import subprocess
from contextlib import closing, contextmanager

import pytest

from gallery_helpers import KEY, create_gallery, enroll_names, list_events, read_related_bytes
from helpers import ROOT, parse_json_lines, run_command
from tfedge import Gallery, InputError

resource = pytest.importorskip("resource")
NAMES = [f"subject-{index:02d}" for index in range(20)]


@pytest.fixture
def tmpfs_directory(tmp_path):
    """Yield the mount point of a 4 MB tmpfs."""
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=4m", "tmpfs", tmp_path], capture_output=True).returncode:
        pytest.skip("mounting a tmpfs needs root; run pytest under `unshare -rm`")
    yield tmp_path
    subprocess.run(["umount", "--lazy", tmp_path], check=True)


def fill_disk(directory, free_bytes=0):
    (directory / "ballast").write_bytes(bytes(shutil.disk_usage(directory).free - free_bytes))


@contextmanager
def limit_file_size(max_bytes):
    limits, handler = resource.getrlimit(resource.RLIMIT_FSIZE), signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (max_bytes, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)


@pytest.mark.parametrize("key", [None, KEY], ids=["plain", "encrypted"])
@pytest.mark.parametrize("free_kb", [0, 8, 40, 120])
def test_removal_revokes_and_redacts_on_a_full_disk(tmpfs_directory, key, free_kb):
    path = create_gallery(tmpfs_directory / "g.db", *NAMES, key=key).path
    fill_disk(tmpfs_directory, free_kb * 1024)
    result = run_command("tfpalm", "remove", NAMES[7], "--gallery", path, "--json")
    assert parse_json_lines(result) == [{"removed": NAMES[7], "log_redacted": True, "compacted": False}]
    assert result.exit_code == 0 and "repeat the removal" in result.stderr
    gallery = Gallery(path, key=key)
    assert gallery.contents().names == set(NAMES) - {NAMES[7]}
    assert list_events(gallery)[-1] == ("removed", None) and len(gallery.log.read_events()) == len(NAMES) + 1
    assert NAMES[7].encode() not in read_related_bytes(gallery)


@pytest.mark.parametrize("stored_path", ["format1/gallery.db", "format2/gallery.db", "format3/event-log/plain.db"])
def test_removal_from_a_stored_gallery_on_a_full_disk(tmpfs_directory, stored_path):
    for path in (ROOT / "tests").glob(f"{stored_path}*"):
        shutil.copy(path, tmpfs_directory)
    fill_disk(tmpfs_directory)
    gallery = Gallery(tmpfs_directory / stored_path.split("/")[-1])
    assert gallery.remove("ada").log_redacted
    assert "ada" not in gallery.contents().names and all(name != "ada" for _, name in list_events(gallery))


def test_open_gallery_reads_and_detects_removal_on_a_full_disk(tmpfs_directory):
    reader_gallery = create_gallery(tmpfs_directory / "g.db", *NAMES, until="2999-01-01")
    fill_disk(tmpfs_directory)
    for _ in range(20):
        reader_gallery.log.record_event("admitted", NAMES[0])
        assert reader_gallery.check_access(reader_gallery.contents().palms[0]) is None
    with pytest.raises(InputError, match="disk is full"):
        enroll_names(reader_gallery, "eve")
    with pytest.raises(InputError, match="unchanged"):
        reader_gallery.backup(tmpfs_directory / "backup.db")
    Gallery(reader_gallery.path).remove(NAMES[0])
    assert reader_gallery.contents().names == set(NAMES[1:])


def test_failed_redaction_is_reported_and_done_by_a_later_read(tmp_path, monkeypatch):
    monkeypatch.setattr("tfedge.palms.gallery.log_file._BUSY_TIMEOUT_S", 0.01)
    path = create_gallery(tmp_path / "g.db", "ada", "mallory").path
    with closing(sqlite3.connect(f"{path}-log")) as other_writer:
        other_writer.execute("BEGIN IMMEDIATE")
        result = run_command("tfpalm", "remove", "mallory", "--gallery", path, "--json")
    assert parse_json_lines(result) == [{"removed": "mallory", "log_redacted": False, "compacted": False}]
    assert "still in the log" in result.stderr
    gallery = Gallery(path)
    assert list(gallery.people()) == ["ada"] and b"mallory" not in read_related_bytes(gallery)


@pytest.mark.parametrize("max_kb", [0, 4, 40, 120, 200])
def test_removal_under_a_file_size_limit_reports_actual_outcome(tmp_path, max_kb):
    path = create_gallery(tmp_path / "g.db", *NAMES).path
    with limit_file_size(max_kb * 1024):
        result = run_command("tfpalm", "remove", NAMES[0], "--gallery", path)
    is_enrolled = NAMES[0] in Gallery(path).contents().names
    assert (result.exit_code, "was not removed" in result.stderr) == ((2, True) if is_enrolled else (0, False))
