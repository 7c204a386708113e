"""Video files and Azure Kinect's recordings, through PyAV."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from tfedge.errors import InputError
from tfedge.io.camera import Camera
from tfedge.io.formats.arrays import MAX_VALUES, check_value_count
from tfedge.io.formats.camera_calibration import parse_calibration_text
from tfedge.io.frames import Frame, array_to_frame
from tfedge.io.sources.live import FrameStream
from tfedge.lazy_imports import import_extra

# FFmpeg detects the format from the content, and a playlist would make it open other files and URLs.
_CONTAINER_OPTIONS = {"format_whitelist": "mov,matroska,avi,mpegts,mpeg,flv,asf,h264,hevc,m4v,mjpeg"}
_DECODER_OPTIONS = {"err_detect": "crccheck+explode", "max_pixels": str(MAX_VALUES)}
# For each variant of a transport stream, a packet's size and its sync byte's offset: plain, M2TS, and DVB with parity.
_TRANSPORT_PACKET_LAYOUTS = ((188, 0), (192, 4), (204, 0))
_TRANSPORT_SYNC_BYTE, _CHECKED_PACKET_COUNT = b"\x47", 3


def read_video_frames(path: Path, camera: Camera | None, depth_unit_mm: float | None, images: bool) -> FrameStream:
    """Yield the frames of the video at `path`. If it is damaged, raise `InputError` after the intact ones.

    Args:
        path: The file.
        camera, depth_unit_mm: Override the values in a recording of depth.
        images: Whether to decode Azure Kinect's infrared, and to read a 16-bit grayscale video as images.
    """
    av = import_extra("av", "video", "a video file")
    # Demuxers report most damage only in the log, which PyAV discards by default.
    if av.logging.get_level() is None:
        av.logging.set_level(av.logging.ERROR)
    av.logging.set_skip_repeated(False)
    try:
        with av.logging.Capture():
            # A relative path such as "http:x.mp4" would be parsed as a URL.
            container = av.open(str(path.absolute()), container_options=_CONTAINER_OPTIONS)
        with container:
            if not container.streams.video:
                raise InputError("it has no video stream")
            tracks = {stream.metadata.get("title"): stream for stream in container.streams.video}
            if "DEPTH" in tracks:
                streams = [tracks["DEPTH"], *([tracks["IR"]] if images and "IR" in tracks else [])]
                yield from _read_kinect_frames(av, container, streams, camera, depth_unit_mm)
                return
            for _, frame in _decode_streams(av, container, [container.streams.best("video")]):
                if frame.format.name.startswith("gray16") and (camera or not images):
                    depth = array_to_frame(_read_16_bit_plane(frame), camera, depth_unit_mm)
                    yield replace(depth, time_s=frame.time)
                else:
                    yield Frame(image=_convert_to_display(frame), time_s=frame.time)
    except av.FFmpegError as error:
        raise InputError(f"not a readable video; it may be damaged or cut short ({error.strerror})") from error


def _decode_streams(av: Any, container: Any, streams: list[Any]) -> Iterator[tuple[Any, Any]]:
    """Yield each intact `av.VideoFrame` of `streams` with its stream, then raise `InputError` if any was damaged."""
    for stream in streams:
        if stream.codec_context is None:
            raise InputError("its video codec is unknown; it may be damaged or cut short")
        check_value_count(stream.codec_context.width * stream.codec_context.height)
        stream.codec_context.options = dict(_DECODER_OPTIONS)
    packets, causes, frame_count = container.demux(streams), [], 0
    packet_count, last_dts = 0, -1
    while True:
        # The capture belongs to the thread, so it must not stay open across a `yield`.
        frames: list[Any] = []
        with av.logging.Capture() as messages:
            packet = next(packets, None)
            try:
                frames = packet.decode() if packet is not None else []
            except av.FFmpegError as error:
                causes.append(error.strerror)
        causes += [
            text.strip()
            for level, name, text in messages
            if level <= av.logging.ERROR and name == container.format.name
        ]
        if packet is None:
            break
        if packet.is_corrupt or any(frame.is_corrupt for frame in frames):
            causes.append("a frame is corrupt")
        if packet.dts is not None and packet.stream.index == streams[0].index:
            packet_count, last_dts = packet_count + 1, packet.dts
        for frame in (frame for frame in frames if not frame.is_corrupt):
            frame_count += 1
            yield packet.stream, frame
    # An MP4 or an AVI can end between two frames without a message. An AVI's index is at its end, so it is lost too,
    # but its timestamps are frame numbers.
    is_avi = container.format.name == "avi"
    if (is_avi or container.format.name.startswith("mov")) and packet_count < len(streams[0].index_entries):
        causes.append(f"its index has {len(streams[0].index_entries)} frames")
    elif is_avi and last_dts + 1 < streams[0].frames:
        causes.append(f"its header states {streams[0].frames} frames")
    elif container.format.name == "mpegts" and not _ends_with_whole_packets(Path(container.name)):
        causes.append("it ends inside a transport packet")
    if causes:
        raise InputError(f"the video is damaged or cut short ({causes[0]}); {frame_count} frames were read")


def _ends_with_whole_packets(path: Path) -> bool:
    """Return whether the transport stream at `path` does. FFmpeg drops a partial packet without a message."""
    with path.open("rb") as file:
        file.seek(max(0, path.stat().st_size - 1024))
        tail = file.read(1024)
    return any(
        tail[offset - _CHECKED_PACKET_COUNT * size :: size] == _TRANSPORT_SYNC_BYTE * _CHECKED_PACKET_COUNT
        for size, offset in _TRANSPORT_PACKET_LAYOUTS
    )


def _convert_to_display(frame: Any) -> np.ndarray:
    """Return `frame` as RGB, rotated and mirrored by its display matrix."""
    image = frame.to_ndarray(format="rgb24")
    matrix = frame.side_data.get("DISPLAYMATRIX")
    if matrix is None:
        return image
    # The matrix maps the pixel (x, y) to (a x + c y, b x + d y).
    (a, b), (c, d) = np.frombuffer(matrix, np.int32).reshape(3, 3)[:2, :2].tolist()
    if abs(b) > abs(a):
        image, a, d = image.swapaxes(0, 1), c, b
    return np.ascontiguousarray(image[:: -1 if d < 0 else 1, :: -1 if a < 0 else 1])


def _read_kinect_frames(
    av: Any, container: Any, streams: list[Any], camera: Camera | None, depth_unit_mm: float | None
) -> FrameStream:
    """Yield the frames of the depth stream, `streams[0]`, with the infrared of `streams[1]` if it is given."""
    attachment = next((stream for stream in container.streams.attachments if stream.name == "calibration.json"), None)
    if camera is None and attachment is not None:
        camera = Camera.from_modes(parse_calibration_text(attachment.data.rstrip(b"\0").decode(errors="replace")))
    depth, infrared = None, None
    for stream, frame in _decode_streams(av, container, streams):
        if stream.index == streams[0].index:
            if depth is not None:
                yield depth
            depth = replace(array_to_frame(_read_16_bit_plane(frame), camera, depth_unit_mm or 1), time_s=frame.time)
        else:
            infrared = frame
        # The two images of a capture have the same pixels and timestamp, in either order.
        if depth is not None and (len(streams) == 1 or (infrared is not None and infrared.time == depth.time_s)):
            yield replace(depth, image=None if infrared is None else _read_16_bit_plane(infrared))
            depth = None
    if depth is not None:
        yield depth


def _read_16_bit_plane(frame: Any) -> np.ndarray:
    """Return the samples of `frame`. The recorder's are big-endian, and remain so when remuxing loses their tag."""
    plane = frame.planes[0]
    if frame.format.padded_bits_per_pixel != 16:
        raise InputError(f"its depth track is {frame.format.name}, not 16-bit grayscale, so the depth is lost")
    # The first versions of Azure Kinect's recorder tagged little-endian depth as YUY2.
    dtype = "<u2" if frame.format.name in ("gray16le", "yuyv422") else ">u2"
    return np.ndarray((frame.height, frame.width), dtype, plane, strides=(plane.line_size, 2)).astype(np.uint16)
