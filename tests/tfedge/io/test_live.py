"""Live cameras, mocked by real-time librealsense playback and by OpenCV reading a file."""

import io
import itertools
import threading
import time
from unittest.mock import Mock

import numpy as np
import pytest
from PIL import Image

from benchmarks.common.recording_writers import write_realsense, write_video
from tfedge import Frame, InputError, open_source
from tfedge.hands.sample_data import SAMPLE_CAMERA
from tfedge.io.sources import live, realsense


def test_realsense_yields_latest_frame_and_raises_on_timeout(tmp_path, monkeypatch):
    import pyrealsense2 as rs

    depths = [np.full((48, 64), 4 * (400 + index), np.uint16) for index in range(20)]
    context = rs.context()
    device = context.load_device(str(write_realsense(tmp_path / "a.db3", depths, SAMPLE_CAMERA, 0.25)))
    monkeypatch.setattr(rs, "context", lambda: context)
    monkeypatch.setattr(realsense, "FRAME_TIMEOUT_S", 1.5)
    with pytest.raises(InputError, match=r"realsense:9: no such camera.*serial numbers 123"):
        next(open_source("realsense:9"))
    assert device.is_real_time()

    frames = open_source("realsense")
    assert next(frames).depth_mm[0, 0] < 419
    time.sleep(3)
    frame = next(frames)
    assert frame.depth_mm[0, 0] == 419 and frame.camera.fx == 476
    with pytest.raises(InputError, match=r"realsense: .*unplugged"):
        next(frames)


def test_slow_consumer_gets_latest_frame_and_close_releases_camera():
    captured, released = [], threading.Event()

    def generate_frames():
        try:
            for index in itertools.count():
                time.sleep(0.001)
                captured.append(index)
                yield Frame(time_s=index)
        finally:
            released.set()

    frames = live.drop_stale_frames(generate_frames())
    next(frames)
    while len(captured) < 50:
        time.sleep(0.01)
    assert next(frames).time_s >= 48
    frames.close()
    assert released.wait(5)


@pytest.fixture
def webcam(tmp_path, monkeypatch):
    """Mock the webcam. Each open pops one flag of the returned list: True gives five frames, and False no camera."""
    import cv2

    video, capture = str(write_video(tmp_path / "a.mp4", [np.full((48, 64, 3), 99, np.uint8)] * 5)), cv2.VideoCapture
    connected = []

    class ThrottledCapture:
        def __init__(self, *arguments):
            self.capture = capture(video if connected.pop(0) else str(tmp_path / "absent.mp4"))

        def __getattr__(self, name):
            time.sleep(0.03)
            return getattr(self.capture, name)

    monkeypatch.setattr(cv2, "VideoCapture", ThrottledCapture)
    monkeypatch.setattr(live, "_RETRY_INTERVAL_S", 0.05)
    return connected


def test_disconnected_webcam_error_names_source(webcam):
    webcam += [True, False]
    with pytest.raises(InputError, match="webcam:2: the camera has stopped"):
        list(open_source("webcam:2"))
    with pytest.raises(InputError, match="webcam: no such camera"):
        list(open_source("webcam"))
    with pytest.raises(InputError, match="webcam:front: expected"):
        list(open_source("webcam:front"))


def test_device_path_is_opened_as_webcam(webcam):
    webcam += [False, *[True] * 20]
    frame = next(open_source("/dev/v4l/by-id/usb-camera-video-index0", reconnect=True))
    assert frame.name == "/dev/v4l/by-id/usb-camera-video-index0#0" and frame.image.shape == (48, 64, 3)


def test_webcam_settings_are_requested_and_padded_jpeg_decodes_silently(monkeypatch, capfd):
    import cv2

    Image.new("RGB", (64, 48), (200, 100, 50)).save(buffer := io.BytesIO(), "JPEG")
    # As Logitech's C270 does, this leaves bytes before a marker.
    padded = np.frombuffer(buffer.getvalue()[:-2] + b"\1" * 40 + b"\xff\xd9", np.uint8)[None]
    properties = {}

    def read_frame():
        time.sleep(0.01)
        return True, cv2.imdecode(padded, cv2.IMREAD_COLOR) if properties.get(cv2.CAP_PROP_CONVERT_RGB, 1) else padded

    read_frame()
    assert "Corrupt JPEG data" in capfd.readouterr().err
    capture = Mock(read=read_frame, set=properties.__setitem__, get=properties.get, getBackendName=lambda: "V4L2")
    monkeypatch.setattr(cv2, "VideoCapture", lambda *_: capture)
    frame = next(open_source("/dev/v4l/by-id/camera,size=1920x1080,fps=15"))
    assert frame.image[0, 0].tolist() == pytest.approx([200, 100, 50], abs=3) and not capfd.readouterr().err
    assert (properties[cv2.CAP_PROP_FRAME_HEIGHT], properties[cv2.CAP_PROP_FPS]) == (1080, 15)
    with pytest.raises(InputError, match=r"expected size=WxH.*'rate=15'"):
        next(open_source("webcam,rate=15"))


def test_reconnect_resumes_stream_after_disconnect(webcam):
    webcam += [False, False, True, False, *[True] * 20]
    frames = list(itertools.islice(open_source("webcam", reconnect=True), 7))
    assert len(webcam) < 20 and frames[-1].name == "webcam#6" and frames[-1].image.shape == (48, 64, 3)


def test_stop_event_cancels_reconnect(webcam):
    webcam += [False] * 200
    threading.Timer(0.2, (stop := threading.Event()).set).start()
    assert list(open_source("webcam", reconnect=True, stop=stop)) == [] and webcam


@pytest.mark.parametrize(
    ("image_shape", "images", "expected_emitter"), [((48, 64), True, 0), ((48, 64), False, 1), ((48, 64, 3), True, 1)]
)
def test_emitter_is_off_only_while_infrared_images_are_streamed(
    tmp_path, monkeypatch, image_shape, images, expected_emitter
):
    import pyrealsense2 as rs

    depths, image = [np.full((48, 64), 1600, np.uint16)] * 8, np.full(image_shape, 90, np.uint8)
    context = rs.context()
    device = context.load_device(str(write_realsense(tmp_path / "a.db3", depths, SAMPLE_CAMERA, 0.25, image)))
    monkeypatch.setattr(rs, "context", lambda: context)
    # A recording has no writable option, so the depth sensor's are mocked.
    options = {rs.option.emitter_enabled: 1}
    monkeypatch.setattr(rs.sensor, "supports", lambda sensor, option: sensor.is_depth_sensor() and option in options)
    monkeypatch.setattr(rs.sensor, "get_option", lambda _, option: options[option])
    monkeypatch.setattr(rs.sensor, "set_option", lambda _, option, value: options.update({option: value}))

    frames = open_source(f"realsense:{device.get_info(rs.camera_info.serial_number)}", images=images)
    assert next(frames).depth_mm[0, 0] == 400
    assert options[rs.option.emitter_enabled] == expected_emitter
    frames.close()
    assert options[rs.option.emitter_enabled] == 1
