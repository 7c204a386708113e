"""Exit statuses of the commands, and escaping of terminal output."""

import os
import shutil
import subprocess

import pytest

from helpers import BIN, SAMPLE_CAMERA_TEXT, get_recognizer_options, get_scan_path, run_command, run_python
from tfedge import PalmRecognizer
from tfedge.hands.sample_data import SAMPLE_FRAME

TITLE_ESCAPE = "\x1b]0;title\x07"


def test_uncaught_exception_exits_with_status_3(scan_recognizer, scan_directory, monkeypatch):
    def raise_error(*_):
        raise ZeroDivisionError(TITLE_ESCAPE)

    monkeypatch.setattr(PalmRecognizer, "identify", raise_error)
    result = run_command(
        "tfpalm", "identify", get_scan_path(scan_directory, 0, 4), *get_recognizer_options(scan_recognizer)
    )
    assert result.exit_code == 3 and "ZeroDivisionError" in result.stderr and "\x1b" not in result.stderr


def test_closed_pipe_exits_silently_with_status_141(scan_recognizer, scan_directory):
    reader, writer = os.pipe()
    os.close(reader)
    argv = [BIN / "tfpalm", "identify", get_scan_path(scan_directory, 0, 4), *get_recognizer_options(scan_recognizer)]
    result = subprocess.run(argv, stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert (result.returncode, result.stderr) == (141, b"")


def test_overlong_line_exits_with_status_2(scan_recognizer, tmp_path):
    (tmp_path / "a.txt").write_text("x" * 140_000)
    result = run_command("tfpalm", "identify", tmp_path / "a.txt", *get_recognizer_options(scan_recognizer))
    assert result.exit_code == 2 and "a.txt: line 1: expected text within the limit of" in result.stderr


@pytest.mark.parametrize("argv", [["identify"], ["enroll", "--from"], ["verify", "staff 0", "a.npy"]], ids=" ".join)
def test_control_characters_in_file_names_are_escaped(scan_recognizer, tmp_path, argv):
    (directory := tmp_path / TITLE_ESCAPE).mkdir()
    (directory / f"{TITLE_ESCAPE}.npy").write_text("no array")
    result = subprocess.run(
        [BIN / "tfpalm", *argv, directory, *get_recognizer_options(scan_recognizer)], capture_output=True, text=True
    )
    assert result.returncode == 2 and "title" in result.stderr and "\x1b]" not in result.stderr


def test_name_outside_the_output_encoding_is_escaped(tmp_path):
    shutil.copy(SAMPLE_FRAME, path := tmp_path / "größe.png")
    arguments = "predict", path, "--camera", SAMPLE_CAMERA_TEXT
    result = run_python("from tfhand.cli import app; app()", *arguments, PYTHONIOENCODING="ascii")
    assert r"gr\xf6\xdfe.png" in result.stdout
