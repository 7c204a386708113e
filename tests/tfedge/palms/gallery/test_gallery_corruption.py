"""A gallery that is replaced or damaged while a recognizer uses it."""

import os
import shutil
import sqlite3
import time
from contextlib import closing, suppress

import pytest

from helpers import FORMAT1_DIRECTORY, FORMAT1_PALM_MODEL, get_scan_path, run_command
from tfedge import InputError, PalmRecognizer


def create_recognizer(path, name, scan_directory, subject_index):
    recognizer = PalmRecognizer(FORMAT1_PALM_MODEL, path, simulated=True)
    recognizer.enroll(name, [get_scan_path(scan_directory, subject_index, i) for i in range(4)])
    return recognizer


@pytest.mark.parametrize("delay_s", [0, 0.1], ids=["at once", "later"])
def test_overwritten_gallery_is_reloaded_despite_equal_size_counter_and_mtime(scan_directory, tmp_path, delay_s):
    create_recognizer(tmp_path / "new.db", "bob", scan_directory, 1)
    recognizer = create_recognizer(tmp_path / "active.db", "ada", scan_directory, 0)
    time.sleep(delay_s)
    assert recognizer.identify(get_scan_path(scan_directory, 0, 4)).name == "ada"
    original = recognizer.gallery.path.stat()
    shutil.copyfile(tmp_path / "new.db", recognizer.gallery.path)
    os.utime(recognizer.gallery.path, ns=(original.st_atime_ns, original.st_mtime_ns))
    assert recognizer.gallery.path.stat().st_size == original.st_size
    names = [recognizer.identify(get_scan_path(scan_directory, subject_index, 4)).name for subject_index in (0, 1)]
    assert names == [None, "bob"]
    with pytest.raises(InputError, match="not enrolled"):
        recognizer.verify("ada", get_scan_path(scan_directory, 0, 4))


@pytest.mark.parametrize("kept_bytes", [None, 0, 100, 5000], ids=["deleted", "emptied", "header", "first page"])
def test_deleted_or_truncated_gallery_accepts_no_probe(scan_directory, tmp_path, kept_bytes):
    recognizer = create_recognizer(tmp_path / "active.db", "ada", scan_directory, 0)
    time.sleep(0.1)
    assert recognizer.identify(get_scan_path(scan_directory, 0, 4))
    recognizer.gallery.path.unlink() if kept_bytes is None else os.truncate(recognizer.gallery.path, kept_bytes)
    for _ in range(2):
        with suppress(InputError):
            assert not recognizer.identify(get_scan_path(scan_directory, 0, 4))


@pytest.mark.parametrize(
    ("is_format_1", "bit"), [(True, 0x40), (False, 0x40), (False, 0x80)], ids=["format 1", "size", "sign"]
)
def test_template_bit_flip_is_error_until_subject_is_removed(scan_directory, tmp_path, is_format_1, bit):
    path = tmp_path / "g.db"
    if is_format_1:
        shutil.copyfile(FORMAT1_DIRECTORY / "gallery.db", path)
    else:
        create_recognizer(path, "ada", scan_directory, 0)
    with closing(sqlite3.connect(path)) as database:
        query = f"SELECT template FROM {'people' if is_format_1 else 'palms'} WHERE name = ?"
        (template,) = database.execute(query, (b"ada",)).fetchone()
    content = bytearray(path.read_bytes())
    content[content.index(template[:64]) + 3] ^= bit
    path.write_bytes(content)
    recognizer = PalmRecognizer(FORMAT1_PALM_MODEL, path, simulated=True)
    for decide in (recognizer.identify, lambda palm: recognizer.verify("ada", palm)):
        with pytest.raises(InputError, match=r"g\.db: the template of 'ada' is damaged"):
            decide(get_scan_path(scan_directory, 7, 0))
    assert run_command("tfpalm", "remove", "ada", "--gallery", path).exit_code == 0
    assert not recognizer.identify(get_scan_path(scan_directory, 7, 0))


def test_enrollment_into_format_1_gallery_keeps_subjects(scan_directory, tmp_path):
    path = shutil.copyfile(FORMAT1_DIRECTORY / "gallery.db", tmp_path / "g.db")
    recognizer = PalmRecognizer(FORMAT1_PALM_MODEL, path, simulated=True)
    original = recognizer.verify("ada", get_scan_path(scan_directory, 0, 4))
    assert path.read_bytes() == (FORMAT1_DIRECTORY / "gallery.db").read_bytes()
    recognizer = create_recognizer(path, "eve", scan_directory, 5)
    assert recognizer.gallery.people() == {"Zoë": 4, "ada": 4, "eve": 4}
    after = recognizer.verify("ada", get_scan_path(scan_directory, 0, 4))
    assert original and after and after.score == pytest.approx(original.score, abs=1e-6)
