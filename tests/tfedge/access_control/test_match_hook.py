"""`--on-match`."""

import json
import shlex
import sys
import time

import pytest

from helpers import get_photo_path, parse_json_lines, run_command
from tfedge.access_control import match_hook

APPEND_STDIN_CODE = "import sys; open(sys.argv[1], 'a').write(sys.stdin.read())"


def build_python_command(*arguments):
    return shlex.join([sys.executable, "-c", *map(str, arguments)])


def run_identify(recognizer, photo_directory, command, *subject_indices):
    paths = [get_photo_path(photo_directory, index, 2) for index in subject_indices]
    options = "--gallery", recognizer.gallery.path, "--json", "--on-match", command
    return run_command("tfpalm", "identify", *paths, *options)


def test_hook_receives_each_match_as_json_without_shell(
    enrolled_recognizer, palm_photo_directory, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    enrolled_recognizer.enroll("$(touch by-name); `touch by-name`", get_photo_path(palm_photo_directory, 1, 0))
    command = build_python_command(APPEND_STDIN_CODE, "got it.txt") + " ; touch by-shell"
    result = run_identify(enrolled_recognizer, palm_photo_directory, command, 1, 8)
    received = [json.loads(line) for line in (tmp_path / "got it.txt").read_text().splitlines()]
    assert received == parse_json_lines(result)[:1]
    assert not list(tmp_path.glob("by-*"))


@pytest.mark.parametrize(
    ("code", "expected_warning"),
    [("import time; time.sleep(600)", "was stopped after"), ("raise SystemExit(7)", "status 7")],
)
def test_hook_timeout_or_failure_does_not_stop_identification(
    enrolled_recognizer, palm_photo_directory, monkeypatch, code, expected_warning
):
    monkeypatch.setattr(match_hook, "_PROCESS_TIMEOUT_S", 3)
    start_s = time.monotonic()
    result = run_identify(enrolled_recognizer, palm_photo_directory, build_python_command(code), 0, 2, 4)
    assert result.exit_code == 0 and len(parse_json_lines(result)) == 3 and result.stderr.count(expected_warning) == 3
    assert time.monotonic() - start_s < 300


def test_concurrent_hook_processes_are_limited(monkeypatch, tmp_path):
    monkeypatch.setattr(match_hook, "_PROCESS_TIMEOUT_S", 2)
    hook = match_hook.MatchHook(shlex.join(["sh", "-c", 'echo >> "$0"; sleep 600', str(tmp_path / "runs")]))
    for _ in range(20):
        hook.start_process({})
    hook.wait_for_processes()
    assert len((tmp_path / "runs").read_text()) == 8


@pytest.mark.parametrize("command", ["no-such-program", "", "echo 'open"])
def test_invalid_hook_command_is_rejected_at_startup(enrolled_recognizer, palm_photo_directory, command):
    result = run_identify(enrolled_recognizer, palm_photo_directory, command, 0)
    assert result.exit_code == 2 and "--on-match" in result.stderr and not result.stdout
