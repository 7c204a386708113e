"""The bags of OrbbecViewer and Orbbec's SDK. Their messages do not follow the definitions that they embed."""

import struct

from tfedge.errors import InputError
from tfedge.io.camera import Camera
from tfedge.io.formats.camera_calibration import parse_calibration
from tfedge.io.sources.bags import Bag

DEPTH_TOPIC = "/cam/sensor_3/frameType_3"
_PROFILE_TOPIC, _PROPERTY_TOPIC, _DISPARITY_TOPIC = "/cam/streamProfileType_3", "/cam/property", "/cam/disparityParam"
# After the stream type, the format and the extrinsics: the size, the rate, the intrinsics and the distortion.
_PROFILE_LAYOUT = struct.Struct("<50x2H2x4f8f")
_PROFILE_FIELDS = ("width", "height", "fx", "fy", "cx", "cy", "k1", "k2", "k3", "k4", "k5", "k6", "p1", "p2")
_HARDWARE_DISPARITY_TO_DEPTH, _DEPTH_UNIT_MM = 85, 176


def read_camera(bag: Bag) -> Camera | None:
    """Return the depth camera of `bag`, or None if it has no profile."""
    for _, data in bag.iter_records(_PROFILE_TOPIC):
        fields = dict(zip(_PROFILE_FIELDS, _PROFILE_LAYOUT.unpack_from(_strip_header(data)), strict=True))
        return Camera(*parse_calibration(fields)) if fields["fx"] > 0 else None
    return None


def read_depth_unit_mm(bag: Bag) -> float | None:
    """Return the depth unit among the device's properties, or None. Raise `InputError` if the frames are disparity."""
    bodies = (_strip_header(data) for _, data in bag.iter_records(_PROPERTY_TOPIC))
    # Each is an ID, the value's length, and the value.
    properties = {int.from_bytes(body[:4], "little"): body[8:12] for body in bodies}
    if _DISPARITY_TOPIC in bag.topics and properties.get(_HARDWARE_DISPARITY_TO_DEPTH) == bytes(4):
        raise InputError("its frames are disparity; record with the camera's hardware conversion to depth turned on")
    unit_mm = struct.unpack("<f", properties.get(_DEPTH_UNIT_MM, bytes(4)))[0]
    return float(f"{unit_mm:.6g}") if unit_mm > 0 else None


def _strip_header(data: bytes) -> bytes:
    """Return the ROS 1 message `data` without its std_msgs/Header, which ends with a string."""
    return data[16 + int.from_bytes(data[12:16], "little") :]
