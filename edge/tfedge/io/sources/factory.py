"""Classify and open frame sources."""

import os
import re
import threading
from collections.abc import Callable, Generator, Iterable
from contextlib import closing
from dataclasses import replace
from functools import partial
from pathlib import Path

from tfedge.errors import InputError, add_error_context
from tfedge.io.camera import Camera
from tfedge.io.file_types import DEPTH_FRAME_TYPES, POINT_CLOUD_TYPES, FileType, get_file_type
from tfedge.io.files import PathLike, find_files
from tfedge.io.frames import Frame, read_frame
from tfedge.io.sources import realsense, ros, rtsp, video, webcam
from tfedge.io.sources.bags import is_bag_directory
from tfedge.io.sources.capture_settings import parse_capture_settings
from tfedge.io.sources.live import FrameStream, read_with_reconnect
from tfedge.io.urls import is_url, redact_urls

_CAMERA_NAME_PATTERN = re.compile(r"(realsense|webcam)(?::([^,]+))?(?:,(.*))?")
_DEVICE_PATH_PATTERN = re.compile(r"/dev/(video\d+|v4l/.+)")
_DEVICE_SETTINGS_PATTERN = re.compile(r"(/dev/.+?)(?:,(\w+=.*))?")
_DIRECTORY_FILE_TYPES = (
    *DEPTH_FRAME_TYPES,
    *(file_type for file_type in POINT_CLOUD_TYPES if file_type is not FileType.TEXT),
)
_TOPIC_SEARCH_BYTES = 2**20


def open_source(
    source: PathLike,
    *,
    camera: Camera | None = None,
    depth_unit_mm: float | None = None,
    topic: str | None = None,
    images: bool = True,
    reconnect: bool = False,
    stop: threading.Event | None = None,
) -> Generator[Frame, None, None]:
    """Iterate over the frames of a source. A live source drops stale frames, and is released when iteration ends.

    Args:
        source: `realsense[:SERIAL]`, `webcam[:N]`, a path under /dev/v4l, an RTSP URL, a RealSense recording, a ROS
            bag, a video, a file or a directory. `,size=WxH,fps=N` may follow a RealSense or a webcam.
        camera, depth_unit_mm: Override the source's own values.
        topic: The depth topic to read, if a bag has several.
        images: If false, a depth camera gives only its own depth. If true, the depth is aligned to its images.
        reconnect: Wait for a live camera that is absent or unplugged, instead of raising.
        stop: When set, ends a camera's or a recording's stream, also while waiting to reconnect.

    Yields:
        Each `Frame`.

    Raises:
        InputError: If the source cannot be read. The message names it, without any password, and gives the cause.

    Example:
        >>> for frame in open_source("realsense"):
        ...     hands = tracker(frame)
    """
    name = redact_urls(source)
    if not is_stream(source):
        yield from (read_frame(path, camera, depth_unit_mm) for path in _find_source_files(source, FileType.PHOTO))
        return
    stop = stop or threading.Event()
    open_stream = partial(_open_stream, source, camera, depth_unit_mm, topic, images, stop)
    should_reconnect = reconnect and is_live(source)
    with (
        add_error_context(name),
        closing(read_with_reconnect(open_stream, name, stop) if should_reconnect else open_stream()) as frames,
    ):
        index = -1
        for index, frame in enumerate(frames):
            if stop.is_set():
                break
            frame_camera = camera if frame.depth_mm is None else camera and camera.select_mode(frame.depth_mm.shape)
            yield replace(frame, camera=frame_camera or frame.camera, name=f"{name}#{index}")
        if index < 0 and not stop.is_set():
            raise InputError("it has no frames")


def find_sources(inputs: Iterable[PathLike], on_error: Callable[[Exception], None] | None = None) -> list[PathLike]:
    """Return `inputs`, with each directory expanded to its recordings, depth frames and point clouds.

    Args:
        inputs: Files, directories and cameras.
        on_error: Called with the error of an input that cannot be expanded, instead of raising it.
    """
    sources: list[PathLike] = []
    for source in inputs:
        try:
            sources += [source] if is_stream(source) else _group_bags(_find_source_files(source, FileType.RECORDING))
        except (InputError, OSError) as error:
            if on_error is None:
                raise
            on_error(error)
    return sources


def _group_bags(paths: list[Path]) -> list[Path]:
    """Replace the storage files of each ROS 2 bag among `paths` with its directory."""
    bag_files = {path for path in paths if get_file_type(path) is FileType.RECORDING and is_bag_directory(path.parent)}
    return list(dict.fromkeys(path.parent if path in bag_files else path for path in paths))


def _find_source_files(source: PathLike, extra_type: FileType) -> list[Path]:
    reported_types = FileType.UNKNOWN, FileType.VIDEO, FileType.RECORDING
    try:
        paths = find_files([source], (*_DIRECTORY_FILE_TYPES, extra_type), reported_types)
    except InputError:
        # Text files next to frames are labels or notes. They count as frames only if there are no others.
        return find_files([source], (*_DIRECTORY_FILE_TYPES, extra_type, FileType.TEXT), reported_types)
    # So does a mesh, which next to depth frames is a fitted hand model.
    has_depth_frames = any(get_file_type(path) in DEPTH_FRAME_TYPES for path in paths)
    return [path for path in paths if not (has_depth_frames and get_file_type(path) is FileType.OBJ_MESH)]


def is_live(source: PathLike) -> bool:
    """Return whether `source` names a live camera. Pass a path of the same name as a `Path`, or as ./realsense."""
    return _parse_live_source(source) is not None


def can_have_depth(source: PathLike) -> bool:
    """Return whether frames of `source` can have depth, without opening it. If so, only a frame tells if they do."""
    if live_source := _parse_live_source(source):
        return live_source[0] == "realsense"
    # Azure Kinect records depth in Matroska.
    return get_file_type(os.fspath(source)) is not FileType.VIDEO or Path(source).suffix.lower() == ".mkv"


def _parse_live_source(source: PathLike) -> tuple[str, str, str] | None:
    """Return the camera type ("realsense", "webcam" or "rtsp"), its ID and its settings, or None if not live."""
    name = os.fspath(source)
    if is_url(source):
        return "rtsp", name, ""
    if isinstance(source, str) and (match := _CAMERA_NAME_PATTERN.fullmatch(source)):
        return match[1], match[2] or "", match[3] or ""
    # The link is resolved for the names that udev rules add. An unplugged camera has no link.
    match = _DEVICE_SETTINGS_PATTERN.fullmatch(name)
    if match and any(map(_DEVICE_PATH_PATTERN.fullmatch, (match[1], os.path.realpath(match[1])))):
        return "webcam", match[1], match[2] or ""
    return None


def is_stream(source: PathLike) -> bool:
    """Return whether `source` is a camera or a recording, as opposed to a single-frame file or a directory of them."""
    if is_live(source):
        return True
    file_type = get_file_type(os.fspath(source))
    if file_type is not FileType.UNKNOWN:
        return file_type in (FileType.RECORDING, FileType.VIDEO)
    return is_bag_directory(Path(source))


def _open_stream(
    source: PathLike,
    camera: Camera | None,
    depth_unit_mm: float | None,
    topic: str | None,
    images: bool,
    stop: threading.Event,
) -> FrameStream:
    if live_source := _parse_live_source(source):
        camera_type, device_id, settings_text = live_source
        settings = parse_capture_settings(settings_text)
        if camera_type == "rtsp":
            return rtsp.read_rtsp_frames(device_id, stop)
        if camera_type == "webcam":
            return webcam.read_webcam_frames(device_id or "0", settings, stop)
        return realsense.read_live_frames(device_id, settings, depth_unit_mm, images, stop)
    path = Path(source)
    if not (path.is_file() or path.is_dir()):
        raise InputError("no such file or directory")
    if get_file_type(path) is FileType.VIDEO:
        return video.read_video_frames(path, camera, depth_unit_mm, images)
    if path.is_file() and _is_realsense_recording(path):
        return realsense.read_recorded_frames(path, depth_unit_mm, images)
    return ros.read_bag_frames(path, topic, camera, depth_unit_mm)


def _is_realsense_recording(path: Path) -> bool:
    """Return whether the bag at `path` has librealsense's topics. A bag's topic index is near its start or end."""
    with path.open("rb") as file:
        start = file.read(_TOPIC_SEARCH_BYTES)
        file.seek(max(0, file.seek(0, os.SEEK_END) - _TOPIC_SEARCH_BYTES))
        return b"/device_0/sensor_" in start + file.read()
