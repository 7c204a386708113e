"""Depth frames and their camera in ROS 1 and ROS 2 bags and MCAP files."""

import io
import re
import struct
from collections.abc import Iterator
from dataclasses import asdict, replace
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from tfedge.errors import InputError
from tfedge.io.camera import Camera
from tfedge.io.depth import to_millimeters
from tfedge.io.formats.camera_calibration import is_calibrated, parse_calibration
from tfedge.io.formats.images import has_16_bits, read_image
from tfedge.io.formats.rvl import decode_rvl
from tfedge.io.frames import Frame
from tfedge.io.sources import orbbec
from tfedge.io.sources.bags import Bag, open_bag
from tfedge.io.sources.live import FrameStream

_IMAGE_TYPES = ("sensor_msgs/msg/Image", "sensor_msgs/msg/CompressedImage")
_CAMERA_INFO_TYPE = "sensor_msgs/msg/CameraInfo"
# The dtype of each encoding, in lowercase. REP 118 has only 16UC1 and 32FC1; drivers also use the others.
_DEPTH_DTYPES = {"16uc1": "u2", "16sc1": "i2", "32sc1": "i4", "32fc1": "f4", "64fc1": "f8", "z16": "u2"}
# These are as often infrared, so they are depth only in a topic that is named or chosen as depth.
_AMBIGUOUS_DTYPES = dict.fromkeys(("mono16", "y16", "png", "tiff", "jpeg", "jpg", "rvl", ""), "u2")
_DTYPES = _DEPTH_DTYPES | _AMBIGUOUS_DTYPES
_NON_DEPTH_TOPIC = re.compile(r"(?<![a-z])ir(?![a-z])|infra|confidence|amplitude|intensity|disparity", re.IGNORECASE)
_TRANSPORT_SUFFIX = re.compile(r"/compressed(Depth)?$")
_PNG_SIGNATURE, _JPEG_SIGNATURE = b"\x89PNG", b"\xff\xd8"
_COMPRESSED_DEPTH_HEADER_BYTES = 12
# Some drivers publish an empty CameraInfo until the device has answered.
_MAX_EMPTY_CAMERA_INFOS = 100


def read_bag_frames(path: Path, topic: str | None, camera: Camera | None, depth_unit_mm: float | None) -> FrameStream:
    """Yield the depth frames of `topic` in the bag at `path`. `topic` may be None if the bag has one depth topic."""
    with open_bag(path) as bag:
        first_images = {
            name: message
            for name in _list_topics(bag, _IMAGE_TYPES)
            for message in islice(_iter_messages(bag, name), 1)
        }
        topic = _select_depth_topic(first_images, topic)
        if topic == orbbec.DEPTH_TOPIC:
            stored_unit_mm = orbbec.read_depth_unit_mm(bag)
            camera, depth_unit_mm = camera or orbbec.read_camera(bag), depth_unit_mm or stored_unit_mm
        camera = camera or _read_camera(bag, topic, first_images[topic])
        for recorded_ns, data in bag.iter_records(topic):
            message = bag.decode_message(topic, data)
            stored = _decode_depth_message(message)
            time_s = message.header.stamp.sec + message.header.stamp.nanosec / 1e9 or recorded_ns / 1e9
            # Some drivers publish integers in the camera's native unit, so their unit is still validated.
            has_explicit_unit = depth_unit_mm is not None or stored.dtype.kind == "f"
            depth_mm = to_millimeters(stored, depth_unit_mm)
            yield Frame(depth_mm, None, camera, time_s, has_explicit_unit=has_explicit_unit)


def _list_topics(bag: Bag, message_types: tuple[str, ...]) -> list[str]:
    return [name for name, topic in bag.topics.items() if topic.msgtype in message_types]


def _iter_messages(bag: Bag, topic: str) -> Iterator[Any]:
    return (bag.decode_message(topic, data) for _, data in bag.iter_records(topic))


def _get_encoding(message: Any) -> str:
    return message.encoding if hasattr(message, "encoding") else message.format.partition(";")[0].strip()


def _normalize_encoding(message: Any) -> str:
    """Return the key of `message` for `_DTYPES`. TYPE_16UC1, CV_16UC1, 16UC and 16U are all 16uc1."""
    encoding = re.sub(r"^(type|cv)_", "", _get_encoding(message).strip().lower())
    return re.sub(r"^(\d+[usf])c?$", r"\1c1", encoding)


def _select_depth_topic(first_images: dict[str, Any], requested_topic: str | None) -> str:
    encodings = {name: _normalize_encoding(message) for name, message in first_images.items()}
    candidates = [name for name, encoding in encodings.items() if encoding in _DTYPES]
    if requested_topic is not None:
        candidates = [name for name in candidates if name.strip("/") == requested_topic.strip("/")]
    else:
        candidates = [name for name in candidates if not _is_other_modality(name)]
        candidates = [name for name in candidates if encodings[name] in _DEPTH_DTYPES] or [
            name for name in candidates if "depth" in name.lower() or name == orbbec.DEPTH_TOPIC
        ]
        # One stream that is recorded in several transports is not ambiguous. The raw one is exact, and JPEG useless.
        if len({_TRANSPORT_SUFFIX.sub("", name) for name in candidates}) == 1:
            candidates = [min(candidates, key=lambda name: (name.endswith("/compressed"), len(name)))]
    if len(candidates) == 1:
        return candidates[0]
    topic_list = ", ".join(f"{name} ({_get_encoding(message)})" for name, message in first_images.items()) or "none"
    problem = (
        "several depth topics" if candidates else f"no depth topic{f' {requested_topic}' if requested_topic else ''}"
    )
    raise InputError(f"it has {problem}; choose a 16UC1 or 32FC1 one with `topic=`. Its image topics are: {topic_list}")


def _is_other_modality(topic: str) -> bool:
    """Return whether `topic` names infrared or the like. In aligned_depth_to_infra1, depth is the subject."""
    return bool(_NON_DEPTH_TOPIC.search(topic)) and "depth_to_" not in topic


def _read_camera(bag: Bag, topic: str, first_image: Any) -> Camera | None:
    """Return the camera from the CameraInfo in `topic`'s namespace, or else from the one with its `frame_id`."""
    infos = {name: _read_camera_fields(bag, name) for name in _list_topics(bag, (_CAMERA_INFO_TYPE,))}
    namespace, _, name = _TRANSPORT_SUFFIX.sub("", topic).rpartition("/")
    frame_id = first_image.header.frame_id.strip("/")
    same_frame = [key for key, fields in infos.items() if fields and fields["frame_id"].strip("/") == frame_id]
    candidate_groups = (
        [key for key in infos if key == f"{namespace}/{name}/camera_info"],
        [key for key in infos if key == f"{namespace}/camera_info"],
        same_frame,
        [key for key in same_frame if "depth" in key.lower()],
    )
    fields = next((infos[keys[0]] for keys in candidate_groups if len(keys) == 1 and infos[keys[0]]), None)
    if fields is None:
        return None
    height, width = _decode_depth_message(first_image).shape[:2]
    return _fit_camera_to_size(Camera(*parse_calibration(fields, rectified="rect" in name)), width, height)


def _read_camera_fields(bag: Bag, topic: str) -> dict[str, Any] | None:
    for info in islice(_iter_messages(bag, topic), _MAX_EMPTY_CAMERA_INFOS):
        fields = {key.lower(): value for key, value in asdict(info).items()}
        if is_calibrated(fields["k"]) or is_calibrated(fields["p"]):
            return fields | {"frame_id": info.header.frame_id}
    return None


def _fit_camera_to_size(camera: Camera, width: int, height: int) -> Camera:
    """Resolve a CameraInfo whose size is not the images'. The principal point tells which size its matrix is for."""
    if camera.size in (None, (width, height)):
        return camera
    if camera.is_centered(width, height) and not camera.is_centered(*camera.size):
        return replace(camera, size=(width, height))
    step = camera.size[0] / width
    if camera.is_centered(*camera.size) and step >= 1.5 and abs(camera.size[1] / step - height) < 1:
        return replace(camera.resample_grid((step - 1) / 2, (step - 1) / 2, step, step), size=(width, height))
    return camera


def _decode_depth_message(message: Any) -> np.ndarray:
    """Return the stored values of the depth image `message`."""
    dtype = np.dtype(_DTYPES[_normalize_encoding(message)])
    if not hasattr(message, "encoding"):
        return _decode_compressed_depth(message.data.tobytes(), message.format, dtype.kind == "f")
    # Some drivers leave `step` at 0, or give it in pixels.
    step = max(message.step, message.width * dtype.itemsize)
    step = step if step * (message.height - 1) < len(message.data) else message.width * dtype.itemsize
    dtype = dtype.newbyteorder(">" if message.is_bigendian else "<")
    return np.ndarray((message.height, message.width), dtype, message.data, strides=(step, dtype.itemsize))


def _decode_compressed_depth(data: bytes, format_name: str, is_float: bool) -> np.ndarray:
    """Decode an image file or, after a header, compressedDepth. For floats, that has inverse depth and its scale."""
    if data.startswith(_JPEG_SIGNATURE):
        raise InputError("its depth is compressed as JPEG, which has 8 bits, so it is lost; record the raw topic")
    if "rvl" in format_name.lower():
        has_header, pixels = True, decode_rvl(data[_COMPRESSED_DEPTH_HEADER_BYTES:])
    else:
        has_header = data.startswith(_PNG_SIGNATURE, _COMPRESSED_DEPTH_HEADER_BYTES)
        image = read_image(io.BytesIO(data[_COMPRESSED_DEPTH_HEADER_BYTES:] if has_header else data))
        if not has_16_bits(image):
            raise InputError(
                f"its depth is compressed to 8 bits as {format_name!r}, so it is lost; record the raw topic"
            )
        pixels = np.asarray(image)
    if not (is_float and has_header):
        return pixels
    scale, offset = struct.unpack_from("<ff", data, 4)
    with np.errstate(divide="ignore"):
        return np.where(pixels > 0, scale / (pixels.astype(np.float32) - offset), 0)
