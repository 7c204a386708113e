"""RealSense cameras and their recordings, through pyrealsense2."""

import re
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from tfedge.errors import InputError
from tfedge.io.camera import Camera
from tfedge.io.depth import to_millimeters
from tfedge.io.formats.camera_calibration import parse_calibration
from tfedge.io.frames import Frame
from tfedge.io.sources.bags import open_bag
from tfedge.io.sources.capture_settings import CaptureSettings
from tfedge.io.sources.live import FRAME_TIMEOUT_S, CameraLostError, FrameStream
from tfedge.io.sources.realsense_profiles import list_profiles, select_profiles
from tfedge.lazy_imports import import_extra
from tfedge.output_redirection import suppress_stderr

_POLL_MS, _SYNC_TOLERANCE_MS = 20, 17
_IMAGE_TOPIC_PATTERN = re.compile(r"/device_0/sensor_\d+/(\w+)_(\d+)/image/data(/\w+)?")


def _import_realsense() -> Any:
    return import_extra("pyrealsense2", "realsense", "a RealSense camera or recording")


def read_live_frames(
    serial: str, settings: CaptureSettings, depth_unit_mm: float | None, images: bool, stop: threading.Event
) -> FrameStream:
    """Yield the latest frame of the camera `serial`, or of the first one if it is empty, until `stop` is set."""
    rs = _import_realsense()
    try:
        context = rs.context()
        devices = {device.get_info(rs.camera_info.serial_number): device for device in context.devices}
        serial = serial or next(iter(devices), "")
        if serial not in devices:
            hint = f"connected cameras have the serial numbers {', '.join(devices)}"
            raise CameraLostError(
                f"no such camera is connected; {hint if devices else 'only the D400 and D500 series are supported'}"
            )
        profiles = select_profiles(rs, devices[serial], settings, images)
        config, pipeline, align = (
            _create_config(rs, profiles),
            rs.pipeline(context),
            rs.align(profiles[-1].stream_type()),
        )
        config.enable_device(serial)
        with ExitStack() as stack:
            if profiles[-1].stream_type() == rs.stream.infrared:
                stack.enter_context(_disable_emitter(rs, devices[serial]))
            pipeline.start(config)
            stack.callback(pipeline.stop)
            for frames in _deduplicate_framesets(_poll_framesets(pipeline, stop)):
                yield _convert_frameset(rs, align, frames, depth_unit_mm)
    except RuntimeError as error:
        raise CameraLostError(f"the camera has stopped, or is in use; is it unplugged? ({error})") from error


def read_recorded_frames(path: Path, depth_unit_mm: float | None, images: bool) -> FrameStream:
    """Yield every depth frame of the recording at `path` with the image nearest in time, at the consumer's rate.

    librealsense drops frames when it synchronizes streams, so each stream is played on its own. Its status cannot tell
    the end from a late start or a read error, so the frames are counted against the bag's index.
    """
    rs, frame_counts = _import_realsense(), _count_recorded_frames(path)
    try:
        with ExitStack() as stack:
            with suppress_stderr():
                device = rs.context().load_device(str(path))
            depth_profile, image_profile = _select_recorded_profiles(rs, device, frame_counts)

            def play_stream(profile: Any) -> Iterator[Any]:
                pipeline = stack.enter_context(_start_playback(rs, path, profile))
                return _read_recorded_stream(pipeline, frame_counts[_get_stream_key(profile)])

            if image_profile is None or not images:
                for depth in play_stream(depth_profile):
                    yield _convert_depth_frame(depth, depth_unit_mm)
                return
            align, composer = rs.align(image_profile.stream_type()), _FramesetComposer(rs)
            extrinsics = depth_profile.get_extrinsics_to(image_profile)
            for index, pair in enumerate(_pair_frames(rs, play_stream(depth_profile), play_stream(image_profile))):
                if index == 0:
                    pair[0].profile.register_extrinsics_to(pair[1].profile, extrinsics)
                yield _convert_frameset(rs, align, composer.compose_frameset(pair), depth_unit_mm)
    except RuntimeError as error:
        raise InputError(f"librealsense cannot play it; it may be damaged or cut short ({error})") from error


def _count_recorded_frames(path: Path) -> dict[tuple[str, int], int]:
    """Return the number of frames of each stream, by `_get_stream_key`."""
    with open_bag(path, "realsense") as bag:
        matches = ((_IMAGE_TOPIC_PATTERN.fullmatch(name), topic.msgcount) for name, topic in bag.topics.items())
        return {(match[1].lower(), int(match[2])): count for match, count in matches if match and count}


def _get_stream_key(profile: Any) -> tuple[str, int]:
    return profile.stream_type().name, profile.stream_index()


def _select_recorded_profiles(rs: Any, device: Any, frame_counts: dict[tuple[str, int], int]) -> tuple[Any, Any]:
    """Return the depth profile, and the color or else the infrared profile, or None."""
    depth, color, infrared = (
        sorted(
            (p for p in list_profiles(device, stream_type) if _get_stream_key(p) in frame_counts), key=_get_stream_key
        )
        for stream_type in (rs.stream.depth, rs.stream.color, rs.stream.infrared)
    )
    if not depth:
        raise InputError("it has no depth stream")
    return depth[0], next(iter(color + infrared), None)


def _create_config(rs: Any, profiles: list[Any]) -> Any:
    config = rs.config()
    for p in profiles:
        config.enable_stream(p.stream_type(), p.stream_index(), p.width(), p.height(), p.format(), p.fps())
    return config


@contextmanager
def _start_playback(rs: Any, path: Path, profile: Any) -> Iterator[Any]:
    with suppress_stderr():
        config, pipeline = _create_config(rs, [profile]), rs.pipeline()
        config.enable_device_from_file(str(path), repeat_playback=False)
        config.resolve(pipeline).get_device().as_playback().set_real_time(False)
        pipeline.start(config)
    try:
        yield pipeline
    finally:
        pipeline.stop()


def _read_recorded_stream(pipeline: Any, frame_count: int) -> Iterator[Any]:
    for index in range(frame_count):
        has_frames, frames = pipeline.try_wait_for_frames(int(2000 * FRAME_TIMEOUT_S))
        if not has_frames:
            raise RuntimeError(f"it gave {index} of {frame_count} frames")
        yield frames[0]


def _pair_frames(rs: Any, depth_frames: Iterator[Any], image_frames: Iterator[Any]) -> Iterator[tuple[Any, Any]]:
    """Yield each of `depth_frames` with the nearest in time of `image_frames`, which has at least one."""

    def compute_offset_ms(image: Any, depth: Any) -> float:
        # Without kernel support for metadata, one sensor may have the camera's clock and the other the host's.
        if image.frame_timestamp_domain == depth.frame_timestamp_domain:
            return image.get_timestamp() - depth.get_timestamp()
        arrival = rs.frame_metadata_value.time_of_arrival
        return image.get_frame_metadata(arrival) - depth.get_frame_metadata(arrival)

    image, next_image = next(image_frames), next(image_frames, None)
    for depth in depth_frames:
        while next_image is not None and compute_offset_ms(image, depth) + compute_offset_ms(next_image, depth) < 0:
            image, next_image = next_image, next(image_frames, None)
        yield depth, image


class _FramesetComposer:
    """Joins frames into the frameset that `rs.align` takes. librealsense allocates one only in a processing block."""

    def __init__(self, rs: Any) -> None:
        frames: list[Any] = []
        self._frames, self._queue = frames, rs.frame_queue(1)
        self._block = rs.processing_block(lambda _, source: source.frame_ready(source.allocate_composite_frame(frames)))
        self._block.start(self._queue.enqueue)

    def compose_frameset(self, frames: tuple[Any, ...]) -> Any:
        self._frames[:] = frames
        self._block.invoke(frames[0])
        return self._queue.wait_for_frame().as_frameset()


@contextmanager
def _disable_emitter(rs: Any, device: Any) -> Iterator[None]:
    """Turn the projector off, as its dots are the same on every palm, and restore it on exit.

    Depth continues as passive stereo, from the same ambient light that the infrared image needs.
    """
    option = rs.option.emitter_enabled
    previous = [(sensor, sensor.get_option(option)) for sensor in device.query_sensors() if sensor.supports(option)]
    try:
        for sensor, _ in previous:
            sensor.set_option(option, 0)
        yield
    finally:
        # The setting outlives the pipeline. An unplugged camera raises here, and resets itself.
        for sensor, value in previous:
            with suppress(RuntimeError):
                sensor.set_option(option, value)


def _poll_framesets(pipeline: Any, stop: threading.Event) -> Iterator[Any]:
    last_frame_time = time.monotonic()
    while not stop.is_set():
        has_frames, frames = pipeline.try_wait_for_frames(_POLL_MS)
        if has_frames:
            yield frames
            last_frame_time = time.monotonic()
        elif time.monotonic() - last_frame_time > FRAME_TIMEOUT_S:
            raise RuntimeError(f"no frame received for {FRAME_TIMEOUT_S:g} s")


def _deduplicate_framesets(framesets: Iterator[Any]) -> Iterator[Any]:
    """Yield one frameset per depth frame, with its simultaneous image. The pipeline emits one whenever either stream
    updates.
    """
    pending, last_ms = None, None
    for frames in framesets:
        depth_ms = frames.get_depth_frame().get_timestamp()
        is_new = depth_ms != last_ms
        if is_new and pending:
            yield pending
        if is_new or pending:
            is_image_stale = min(frame.get_timestamp() for frame in frames) < depth_ms - _SYNC_TOLERANCE_MS
            pending, last_ms = frames if is_image_stale else None, depth_ms
            if not pending:
                yield frames


def _convert_frameset(rs: Any, align: Any, frames: Any, depth_unit_mm: float | None) -> Frame:
    """Return the image of `frames` at its full resolution, with the depth reprojected to its pixels."""
    depth, image = frames.get_depth_frame(), frames.get_color_frame() or frames.get_infrared_frame()
    if not image:
        return _convert_depth_frame(depth, depth_unit_mm)
    is_aligned = _get_camera(depth) == _get_camera(image) and not any(
        depth.profile.get_extrinsics_to(image.profile).translation
    )
    aligned_depth = depth if is_aligned else align.process(frames).get_depth_frame()
    frame = _convert_depth_frame(aligned_depth, depth_unit_mm or 1000 * depth.get_units())
    return replace(frame, image=_decode_image(rs, image), camera=_get_camera(image))


def _convert_depth_frame(depth: Any, depth_unit_mm: float | None) -> Frame:
    unit_mm = depth_unit_mm or 1000 * depth.as_depth_frame().get_units()
    depth_mm = to_millimeters(np.asarray(depth.get_data()), unit_mm)
    return Frame(depth_mm, camera=_get_camera(depth), time_s=depth.get_timestamp() / 1000, has_explicit_unit=True)


def _decode_image(rs: Any, frame: Any) -> np.ndarray:
    pixels, pixel_format = np.array(frame.get_data()), frame.profile.format()
    if pixel_format in (rs.format.rgb8, rs.format.rgba8):
        return pixels[..., :3]
    if pixel_format in (rs.format.bgr8, rs.format.bgra8):
        return pixels[..., 2::-1]
    if pixel_format in (rs.format.y8, rs.format.y16):
        return pixels
    raise InputError(f"its image format is {pixel_format.name}; record RGB8, or open it with images=False")


def _get_camera(frame: Any) -> Camera:
    k = frame.profile.as_video_stream_profile().get_intrinsics()
    return _create_camera(k.fx, k.fy, k.ppx, k.ppy, k.width, k.height, k.model.name, tuple(k.coeffs))


@lru_cache(8)
def _create_camera(*values: Any) -> Camera:
    names = "fx", "fy", "ppx", "ppy", "width", "height", "model", "coeffs"
    return Camera(*parse_calibration(dict(zip(names, values, strict=True))))
