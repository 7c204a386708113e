"""One real server and broker on loopback, and the videos that stand in for its cameras."""

import json
import shutil
import socket
import subprocess
import threading
from contextlib import closing, suppress
from urllib.parse import quote

import numpy as np
import pytest
from paho.mqtt.client import Client
from paho.mqtt.enums import CallbackAPIVersion

from benchmarks.common.door_videos import generate_swaying_presentation
from benchmarks.common.recording_writers import write_video
from benchmarks.common.server_process import start_server, wait_until
from helpers import get_photo_path, require_program
from rtsp_server import PASSWORD, USER
from tfpalm.simulation.hand_images import create_subject

# The index in `palm_photo_directory` of the subject in the videos.
VIDEO_SUBJECT, FPS = 0, 5


def reserve_port():
    """Return a socket that is bound to a free port. It refuses connections, and keeps other processes off the port."""
    reservation = socket.socket()
    reservation.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    reservation.bind(("127.0.0.1", 0))
    return reservation


class Broker:
    """mosquitto, which can be stopped and restarted on one port."""

    def __init__(self, directory, port):
        self.port, self._config_path, self._process = port, directory / "mosquitto.conf", None
        self._program = shutil.which("mosquitto") or shutil.which("/usr/sbin/mosquitto")
        require_program(self._program, "mosquitto")
        self._config_path.write_text(f"listener {port} 127.0.0.1\nallow_anonymous true\nlog_dest none\n")

    def start(self):
        self._process = subprocess.Popen([self._program, "-c", self._config_path])

        def is_listening():
            with suppress(OSError), socket.create_connection(("127.0.0.1", self.port)):
                return True

        wait_until(is_listening)

    def close(self):
        self._process.kill()
        self._process.wait()


class Subscriber:
    """Collects all messages of a broker."""

    def __init__(self, broker):
        self.messages, self._client, subscribed = [], Client(CallbackAPIVersion.VERSION2), threading.Event()
        self._client.on_message = lambda client, userdata, message: self.messages.append(message)
        self._client.on_subscribe = lambda *_: subscribed.set()
        self._client.connect("127.0.0.1", broker.port)
        self._client.subscribe("#")
        self._client.loop_start()
        wait_until(subscribed.is_set)

    def get_payloads(self, topic):
        return [message.payload.decode() for message in self.messages if message.topic == topic]

    def get_decisions(self, door_name):
        return [json.loads(payload) for payload in self.get_payloads(f"tfpalm/{door_name}/decision")]

    def close(self):
        self._client.disconnect()
        self._client.loop_stop()


class Cameras:
    """Connects videos to doors. A door whose file is absent is offline, and uses no CPU."""

    def __init__(self, directory):
        self.directory = directory
        images = list(generate_swaying_presentation(np.random.default_rng(0), create_subject(VIDEO_SUBJECT, 77), 11, 1))
        write_video(directory / "hand.mp4", images[:-1], FPS)
        write_video(directory / "empty.mp4", images[-1:] * 2, FPS)
        write_video(directory / "presentation.mp4", images[:8] + images[-1:] * 6, FPS)

    def connect_video(self, door_name, video_name):
        link_path = self.directory / "link"
        link_path.symlink_to(self.directory / f"{video_name}.mp4")
        link_path.replace(self.directory / f"{door_name}.mp4")

    def disconnect_videos(self):
        for door_name in ("front", "back"):
            (self.directory / f"{door_name}.mp4").unlink(missing_ok=True)


@pytest.fixture(scope="package")
def site_directory(tmp_path_factory):
    return tmp_path_factory.mktemp("site")


@pytest.fixture(scope="package")
def cameras(site_directory):
    return Cameras(site_directory)


@pytest.fixture(scope="package")
def broker(site_directory):
    with reserve_port() as reservation, closing(Broker(site_directory, reservation.getsockname()[1])) as broker:
        broker.start()
        yield broker


@pytest.fixture
def subscriber(broker):
    with closing(Subscriber(broker)) as subscriber:
        yield subscriber


@pytest.fixture(scope="package")
def rtsp_port():
    with reserve_port() as reservation:
        yield reservation.getsockname()[1]


@pytest.fixture(scope="package")
def shared_server(site_directory, cameras, broker, rtsp_port):
    """`front` takes a palm alone, `back` has no depth and so needs a badge, and `lab` has an RTSP camera."""
    (config_path := site_directory / "site.toml").write_text(
        f"""
        max_requests_per_s = 10000
        proxies = ["127.0.0.1"]
        doors.front.allow_2d = true
        doors.back.badge_timeout_s = 60
        doors.lab.source = "rtsp://{USER}:{PASSWORD}@127.0.0.1:{rtsp_port}/stream"
        mqtt = {{ host = "127.0.0.1", port = {broker.port} }}
        """
    )
    arguments = ["--config", config_path, "--on-match", f"sh -c 'cat >> {site_directory}/matches.jsonl'"]
    for door_name in ("front", "back"):
        cameras.connect_video(door_name, "empty")
        arguments += ["--door", f"{door_name}={site_directory}/{door_name}.mp4"]
    with (
        (site_directory / "stderr.txt").open("w") as stderr,
        start_server(site_directory / "data", *arguments, stderr=stderr) as server,
    ):
        cameras.disconnect_videos()
        yield server
    output = (site_directory / "stderr.txt").read_text()
    assert server.process.returncode == 0 and "Traceback" not in output and "w0rd" not in output, output


@pytest.fixture
def server(shared_server, cameras):
    """The shared server, with nobody enrolled and no camera connected."""
    yield shared_server
    cameras.disconnect_videos()
    for person in shared_server.client.get("/api/people").json():
        shared_server.client.delete(f"/api/people/{quote(person['name'], safe='')}").raise_for_status()


@pytest.fixture
def get_photos(palm_photo_directory):
    """Return a function from a subject's index to the paths of their three photographs."""
    return lambda subject: [get_photo_path(palm_photo_directory, subject, index) for index in range(3)]


def get_door(server, door_name):
    return next(door for door in server.client.get("/api/doors").json() if door["name"] == door_name)
