"""Settings and data directories that the command refuses."""

import sys

import pytest

from gallery_helpers import KEY, create_gallery
from helpers import run_command, run_python
from tfedge import InputError
from tfedge.server.config import load_config
from tfedge.server.data_directory import DataDirectory

URL = "rtsp://admin:s3cret@127.0.0.1/stream?channel=1"


@pytest.mark.parametrize(
    ("toml", "doors", "message"),
    [
        ('host = "0.0.0.0"', [], "not a loopback address"),
        ('host = ""', [], "not a loopback address"),
        ('proxies = ["*"]', [], "proxies"),
        ("doors.front.alow_2d = true", ["front=webcam"], "unknown field `alow_2d`"),
        ("doors.front.allow_2d = true", [], "door front: has no source"),
        ('mqtt = { host = "localhost", prefix = "a/#" }', [], "mqtt.prefix"),
        (f"doors.front.source = {URL}", [], "line 1"),
        ("port = 0", [URL], "a door's name"),
        ("port = 0", ["a/#=webcam"], "a door's name"),
        ("port = 0", ["front=admin:s3cret@camera"], "no such camera"),
        ("port = 0", ["front=."], "expected a camera or a recording"),
        ("port = 0", ["front=webcam", "front=realsense"], "given twice"),
    ],
)
def test_invalid_settings_are_refused_without_their_password(tmp_path, toml, doors, message):
    (tmp_path / "site.toml").write_text(toml)
    with pytest.raises(InputError, match=message) as raised:
        load_config(tmp_path / "site.toml", doors)
    assert "s3cret" not in str(raised.value)


def test_missing_key_or_gallery_is_not_replaced(tmp_path):
    directory = DataDirectory(tmp_path)
    create_gallery(directory.gallery_path, "ada", key=KEY)
    with pytest.raises(InputError, match=r"gallery\.key: no such file"):
        directory.load_key()
    directory.gallery_path.unlink()
    with pytest.raises(InputError, match="is missing or empty"):
        directory.needs_gallery()


def test_missing_extra_is_named(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "fastapi", None)
    result = run_command("tfpalm", "serve", "--data", tmp_path / "data")
    assert result.exit_code == 2 and '"tfhand[server]"' in result.stderr and not list(tmp_path.iterdir())


@pytest.mark.slow
def test_other_commands_do_not_import_the_server():
    run_python("import sys, tfpalm.cli; assert not {'fastapi', 'tfedge.server', 'paho'} & sys.modules.keys()")
