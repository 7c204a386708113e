"""RTSP cameras, against a real server on loopback, and the redaction of their URLs."""

import logging
import signal
import socket
import threading
import traceback
from pathlib import Path
from urllib.parse import urlsplit

import numpy as np
import pytest

from helpers import run_command
from rtsp_server import PASSWORD, serve_rtsp
from tfedge import InputError, PalmRecognizer, open_source
from tfedge.io.sources import can_have_depth, is_live, is_stream, live, redact_urls
from tfedge.palms.sample_data import load_sample_image


@pytest.fixture(scope="module")
def jpeg_path(tmp_path_factory):
    path = tmp_path_factory.mktemp("rtsp") / "palm.jpg"
    load_sample_image().convert("RGB").save(path, quality=95)
    return path


@pytest.fixture(scope="module")
def url(jpeg_path):
    with serve_rtsp(jpeg_path) as (_, url):
        yield url


@pytest.fixture
def silent_url():
    """The URL of a loopback socket that accepts connections and never responds."""
    with socket.create_server(("127.0.0.1", 0)) as server:
        yield f"rtsp://admin:{PASSWORD}@127.0.0.1:{server.getsockname()[1]}/stream"


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("rtsp://admin:secret@camera:554/a", "rtsp://***@camera:554/a"),
        ("RTSPS://admin:p@s/s #w?@camera/a#3", "RTSPS://***@camera/a#3"),
        (Path("rtsp://admin:secret@camera/a"), "rtsp:/***@camera/a"),
        ("rtsp://a:b@one/ and http://c:d@two/: failed", "rtsp://***@one/ and http://***@two/: failed"),
        ("rtsp://camera/user=admin&password=secret&channel=1: failed", "rtsp://camera/user=admin&password=***: failed"),
        ("rtsp://camera/a?token=secret#12", "rtsp://camera/a?token=***#12"),
        ("rtsp://camera/a?password=sec@ret", "rtsp://***"),
        ("rtsp://camera:554/a?channel=1", "rtsp://camera:554/a?channel=1"),
        ("C:/staff/ada@example.org/key=1.jpg", "C:/staff/ada@example.org/key=1.jpg"),
    ],
)
def test_redact_urls_removes_only_credentials(text, expected):
    assert redact_urls(text) == redact_urls(expected) == expected


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("realsense:12", (True, True, True)),
        ("webcam", (True, True, False)),
        ("rtsp://camera/live.png", (True, True, False)),
        ("/dev/v4l/by-id/usb-046d_C270_1.0-video-index0", (True, True, False)),
        (Path("/dev/video2"), (True, True, False)),
        ("webcam.mp4", (False, True, False)),
        ("azure.mkv", (False, True, True)),
        ("/dev/shm/frames", (False, False, True)),
        (Path("webcam"), (False, False, True)),
    ],
)
def test_source_is_classified_without_opening_it(source, expected):
    assert (is_live(source), is_stream(source), can_have_depth(source)) == expected


@pytest.mark.slow
def test_stream_yields_frames_without_logging_password(url, caplog, capfd):
    import av

    caplog.set_level(logging.DEBUG)
    av.logging.set_level(av.logging.TRACE)
    try:
        frames = open_source(url)
        frame = next(frames)
        frames.close()
    finally:
        av.logging.set_level(None)
    assert frame.name == f"rtsp://***@127.0.0.1:{urlsplit(url).port}/stream#0"
    assert np.abs(frame.image[..., 1] - np.asarray(load_sample_image().convert("L"), float)).mean() < 2
    assert PASSWORD not in caplog.text + "".join(capfd.readouterr())


@pytest.mark.slow
def test_commands_take_url_and_never_print_password(url, jpeg_path, tmp_path):
    PalmRecognizer("shipped", tmp_path / "g.db").enroll("ada", jpeg_path)
    gallery, wrong_url = ("--gallery", tmp_path / "g.db", "--json"), url.replace("admin", "other")
    for arguments, status, expected in [
        (("tfpalm", "verify", "ada", url, *gallery), 0, '"match": true'),
        (("tfpalm", "identify", "--watch", url, *gallery), 2, "without depth"),
        (("tfpalm", "identify", "--watch", wrong_url, "--allow-2d", *gallery), 2, "rejected the user name"),
        (("tfpalm", "enroll", "bob", wrong_url, *gallery), 2, "rejected the user name"),
        (("tfpalm", "identify", url + "2", *gallery), 2, "404"),
        (("tfpalm", "identify", url.replace("rtsp", "http"), *gallery), 2, "expected a URL that starts"),
        (("tfpalm", "verify", "ada", "extra", url, *gallery), 2, "rtsp://***@"),
        (("tfhand", "predict", url), 2, "holds no depth"),
    ]:
        result = run_command(*arguments)
        output = result.stdout + result.stderr
        assert result.exit_code == status and expected in output and "s3cr" not in output, output


@pytest.mark.slow
def test_stalled_stream_times_out_and_reconnects(jpeg_path, monkeypatch, caplog):
    monkeypatch.setattr(logging.getLogger("tfedge"), "handlers", [caplog.handler])
    with serve_rtsp(jpeg_path) as (server, url):
        monkeypatch.setattr(live, "FRAME_TIMEOUT_S", 2)
        monkeypatch.setattr(live, "_RETRY_INTERVAL_S", 0.05)
        frames = open_source(url, reconnect=True)
        next(frames)
        caplog.clear()
        server.send_signal(signal.SIGSTOP)
        caplog.handler.addFilter(lambda _: server.send_signal(signal.SIGCONT) or True)
        assert any("is back" in caplog.text for _ in zip(range(100), frames, strict=False))
        frames.close()
    assert "waiting for rtsp://***@" in caplog.text and PASSWORD not in caplog.text


def test_open_times_out_and_traceback_has_no_password(silent_url, monkeypatch):
    monkeypatch.setattr(live, "FRAME_TIMEOUT_S", 0.5)
    with pytest.raises(InputError, match=r"rtsp://\*\*\*@127.0.0.1:\d+/stream: no (response|frame)") as caught:
        next(open_source(silent_url))
    assert PASSWORD not in "".join(traceback.format_exception(caught.value))


def test_stop_event_ends_wait_for_silent_camera(silent_url, monkeypatch):
    monkeypatch.setattr(live, "_RETRY_INTERVAL_S", 0.05)
    threading.Timer(0.1, (stop := threading.Event()).set).start()
    assert list(open_source(silent_url, stop=stop)) == []
