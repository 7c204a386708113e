"""Write recordings in the layouts of Azure Kinect's and Orbbec's SDKs."""

import json
import struct

import av
import numpy as np
from rosbags.rosbag1 import Writer
from rosbags.typesys import Stores, get_typestore


def add_stream(container, codec, shape, pixel_format):
    stream = container.add_stream(codec, 25)
    context = stream.codec_context
    context.height, context.width, context.pix_fmt = *shape, pixel_format
    return stream


def build_azure_calibration(distortion=(0,) * 10):
    def build_camera(purpose, parameters):
        intrinsics = {"ModelParameters": parameters, "ModelType": "CALIBRATION_LensDistortionModelBrownConrady"}
        return {"Intrinsics": intrinsics, "Purpose": f"CALIBRATION_CameraPurpose{purpose}"}

    depth_camera = build_camera("Depth", [512.5 / 1024, 468.5 / 1024, 476 / 1024, 476 / 1024, *distortion])
    return json.dumps({"CalibrationInformation": {"Cameras": [build_camera("PhotoVideo", [0.4] * 14), depth_camera]}})


def write_azure(path, frames):
    """Write uint16 `frames` as the track DEPTH, beside a black COLOR, and an IR that is the depth plus 7."""
    with av.open(path, "w", options={"allow_raw_vfw": "1"}) as container:
        container.add_attachment("calibration.json", "application/octet-stream", build_azure_calibration().encode())
        streams = [add_stream(container, "rawvideo", frames[0].shape, "gray16be") for _ in range(3)]
        for stream, title in zip(streams, ("COLOR", "DEPTH", "IR"), strict=True):
            stream.metadata["title"], stream.codec_context.codec_tag = title, "b16g"
        for depth in frames:
            for stream, pixels in zip(streams, (depth * 0, depth, depth + 7), strict=True):
                frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(pixels), format="gray16be")
                container.mux(stream.encode(frame))
    return path


def write_orbbec_bag(path, frames, records=()):
    """Write `frames` with the fields that Orbbec's SDK appends to an Image, and the (topic, body) `records`."""

    def pack_header(index):
        return struct.pack("<4I", index + 1, 100 + index // 30, index % 30 * 10**9 // 30, 1) + b"0"

    appended = struct.pack("<f4QI12xIB", 0, 1, 10**8, 10**8, 0, 12, 12, 16)
    with Writer(path) as writer:
        connections = [
            writer.add_connection(topic, "sensor_msgs/msg/Image", typestore=get_typestore(Stores.ROS1_NOETIC))
            for topic in ("/cam/sensor_1/frameType_1", "/cam/sensor_3/frameType_3")
        ]
        for index, depth in enumerate(frames):
            layout = struct.pack("<3I6sBII", *depth.shape, 6, b"mono16", 0, 2 * depth.shape[1], depth.nbytes)
            for connection in connections:
                message = pack_header(index) + layout + depth.tobytes() + appended
                writer.write(connection, 10**11 + index * 33_000_000, message)
        for index, (topic, body) in enumerate(records):
            # The SDK's definitions match neither their checksums nor their messages.
            connection = writer.add_connection(topic, "custom_msg/msg/OB", msgdef="uint8 id", md5sum=f"{index:032}")
            writer.write(connection, 10**11, pack_header(0) + body)
    return path
