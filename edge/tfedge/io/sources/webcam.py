"""Webcams, through OpenCV."""

import io
import threading
import time
from contextlib import suppress
from typing import Any

import numpy as np
from PIL import JpegImagePlugin

from tfedge.errors import InputError
from tfedge.io.frames import Frame
from tfedge.io.sources.capture_settings import DEFAULT_IMAGE_SIZE, CaptureSettings
from tfedge.io.sources.live import CameraLostError, FrameStream, drop_stale_frames
from tfedge.lazy_imports import import_extra
from tfedge.output_redirection import suppress_stderr


def read_webcam_frames(device: str, settings: CaptureSettings, stop: threading.Event) -> FrameStream:
    """Yield the latest frame of `device`, an index or a Video4Linux device's path, until `stop` is set."""
    if not (device.startswith("/") or (device.isdecimal() and len(device) < 3)):
        raise InputError("expected webcam, webcam:N with a number from 0 to 99, or webcam:/dev/NAME")
    cv2 = import_extra("cv2", "video", "a webcam")
    return drop_stale_frames(_capture_frames(cv2, device, settings), stop)


def _capture_frames(cv2: Any, device: str, settings: CaptureSettings) -> FrameStream:
    with suppress_stderr():
        capture = cv2.VideoCapture(int(device)) if device.isdecimal() else cv2.VideoCapture(device, cv2.CAP_V4L2)
    if not capture.isOpened():
        raise CameraLostError("no such camera is connected, or it is in use, or this user may not open it")
    try:
        _configure_capture(cv2, capture, settings)
        while (pixels := capture.read()[1]) is not None:
            # A frame that lost USB packets is skipped.
            with suppress(OSError, SyntaxError):
                yield Frame(image=_decode_image(cv2, pixels), time_s=time.time())
    finally:
        capture.release()


def _configure_capture(cv2: Any, capture: Any, settings: CaptureSettings) -> None:
    """Request Motion JPEG in the mode of `settings`. The driver selects its nearest."""
    motion_jpeg = cv2.VideoWriter_fourcc(*"MJPG")
    width, height = settings.size or settings.image_size or DEFAULT_IMAGE_SIZE
    capture.set(cv2.CAP_PROP_FOURCC, motion_jpeg)
    capture.set(cv2.CAP_PROP_FRAME_WIDTH, width)
    capture.set(cv2.CAP_PROP_FRAME_HEIGHT, height)
    if settings.fps:
        capture.set(cv2.CAP_PROP_FPS, settings.fps)
    # Many webcams pad their frames, for which OpenCV's libjpeg prints a warning each time. Pillow's is silent.
    if capture.get(cv2.CAP_PROP_FOURCC) == motion_jpeg and capture.getBackendName() == "V4L2":
        capture.set(cv2.CAP_PROP_CONVERT_RGB, 0)


def _decode_image(cv2: Any, pixels: np.ndarray) -> np.ndarray:
    """Return RGB from OpenCV's BGR, or from the one row of bytes that it returns for an undecoded frame."""
    if pixels.ndim == 3:
        return cv2.cvtColor(pixels, cv2.COLOR_BGR2RGB)
    return np.array(JpegImagePlugin.JpegImageFile(io.BytesIO(pixels.tobytes())).convert("RGB"))
