"""Write recordings with the libraries that the cameras' own tools use."""

import io
import struct
import time
from itertools import groupby

import numpy as np
from PIL import Image


def write_realsense(
    path, frames, camera, unit_mm, image=None, baseline_mm=0, lens=("none", [0] * 5), image_camera=None
):
    """Write `frames` to `path` through a RealSense software device.

    `image` is a color or infrared image from a sensor `baseline_mm` to the right. It is shifted down one row per frame.
    `image_camera` has its intrinsics, if they are not the depth's.
    """
    import pyrealsense2 as rs

    device = rs.software_device()
    device.register_info(rs.camera_info.serial_number, "123")

    def add_stream(name, type_id, pixel_format, images, camera=camera):
        intrinsics = rs.intrinsics()
        intrinsics.height, intrinsics.width = images[0].shape[:2]
        intrinsics.fx, intrinsics.fy, intrinsics.ppx, intrinsics.ppy = camera.values
        intrinsics.model, intrinsics.coeffs = getattr(rs.distortion, lens[0]), lens[1]
        stream, sensor = rs.video_stream(), device.add_sensor(name)
        stream.type, stream.fmt, stream.uid, stream.fps, stream.index = type_id, pixel_format, len(streams), 30, 0
        stream.height, stream.width = images[0].shape[:2]
        stream.bpp, stream.intrinsics = images[0][0, 0].nbytes, intrinsics
        streams.append((sensor, sensor.add_video_stream(stream, True), images))

    streams = []
    add_stream("Depth", rs.stream.depth, rs.format.z16, frames)
    streams[0][0].add_read_only_option(rs.option.depth_units, unit_mm / 1000)
    if image is not None:
        type_id = (rs.stream.color, rs.format.rgb8) if image.ndim == 3 else (rs.stream.infrared, rs.format.y8)
        images = [np.roll(image, index, axis=0) for index in range(len(frames))]
        add_stream("Picture", *type_id, images, image_camera or camera)
        extrinsics = rs.extrinsics()
        extrinsics.rotation, extrinsics.translation = np.eye(3).ravel().tolist(), [-baseline_mm / 1000, 0, 0]
        streams[0][1].register_extrinsics_to(streams[1][1], extrinsics)

    recorder = rs.recorder(str(path), device)
    for sensor, profile, _ in streams:
        sensor.open(profile)
        sensor.start(lambda frame: None)
    for index in range(len(frames)):
        for sensor, profile, images in streams:
            frame = rs.software_video_frame()
            frame.pixels, frame.bpp = np.ascontiguousarray(images[index]), images[0][0, 0].nbytes
            frame.stride, frame.profile = images[0][0].nbytes, profile.as_video_stream_profile()
            frame.timestamp, frame.domain = 1000 + index * 1000 / 30, rs.timestamp_domain.hardware_clock
            frame.frame_number, frame.depth_units = index + 1, unit_mm / 1000
            sensor.on_video_frame(frame)
        # The recorder writes in a background thread, and drops frames that arrive too fast.
        time.sleep(0.03)
    for sensor, _, _ in streams:
        sensor.stop()
        sensor.close()
    del recorder
    return path


def write_bag(
    path, frames, camera, encoding="16UC1", topics=("/camera/depth/image_raw",), info=None, compression=None, **image
):
    """Write `frames` (mm) as a ROS 1 bag if `path` ends in .bag, else as a ROS 2 bag, in MCAP if its name has "mcap".

    `info` and `image` override fields of the CameraInfo and the Image. With no `camera`, there is no CameraInfo.
    `compression` is "FILE" or "MESSAGE", for ROS 2.
    """
    from rosbags import rosbag1, rosbag2
    from rosbags.typesys import Stores, get_typestore

    is_ros1 = path.suffix == ".bag"
    store = get_typestore(Stores.ROS1_NOETIC if is_ros1 else Stores.ROS2_HUMBLE)
    storage = rosbag2.StoragePlugin.MCAP if "mcap" in path.name else rosbag2.StoragePlugin.SQLITE3

    def build_message(name, **fields):
        package = {"Header": "std_msgs", "Time": "builtin_interfaces"}.get(name, "sensor_msgs")
        return store.types[f"{package}/msg/{name}"](**fields)

    def build_header(index):
        stamp = build_message("Time", sec=100 + index // 30, nanosec=round(index % 30 * 1e9 / 30))
        return build_message("Header", stamp=stamp, frame_id="optical", **({"seq": index} if is_ros1 else {}))

    def build_camera_info():
        fx, fy, cx, cy = camera.values
        fields = {"height": frames[0].shape[0], "width": frames[0].shape[1], "binning_x": 0, "binning_y": 0}
        fields |= {"d": [0] * 5, "k": [fx, 0, cx, 0, fy, cy, 0, 0, 1], "r": np.eye(3).ravel()}
        fields |= {"p": [fx, 0, cx, 0, 0, fy, cy, 0, 0, 0, 1, 0], "distortion_model": "plumb_bob", **(info or {})}
        matrices = {key.upper() if is_ros1 else key: np.array(fields.pop(key), float) for key in "dkrp"}
        full_roi = build_message("RegionOfInterest", x_offset=0, y_offset=0, height=0, width=0, do_rectify=False)
        return build_message("CameraInfo", header=build_header(0), roi=full_roi, **fields, **matrices)

    writer = rosbag1.Writer(path) if is_ros1 else rosbag2.Writer(path, version=9, storage_plugin=storage)
    if compression:
        writer.set_compression(rosbag2.CompressionMode[compression], rosbag2.CompressionFormat.ZSTD)
    with writer:
        connections = {}

        def write_message(topic, index, content):
            type_id = content.__msgtype__
            if topic not in connections:
                connections[topic] = writer.add_connection(topic, type_id, typestore=store)
            data = (store.serialize_ros1 if is_ros1 else store.serialize_cdr)(content, type_id)
            writer.write(connections[topic], 10**11 + index * 33_000_000, data)

        for index, depth_mm in enumerate(frames):
            name, fields = _encode_image_fields(depth_mm, encoding, **image)
            for topic in topics:
                write_message(topic, index, build_message(name, header=build_header(index), **fields))
            if camera:
                write_message("/camera/depth/camera_info", index, build_camera_info())
    return path


def _encode_image_fields(depth_mm, encoding, is_bigendian=0, padding=0, overrides=None):
    is_float = encoding.startswith("32FC1")
    values = np.where(depth_mm > 0, depth_mm / 1000, np.nan) if is_float else depth_mm.round()
    if "compressedDepth" in encoding:
        # The plugin's defaults: a quantization of 100, and depth up to 10 m.
        scale, offset = 100 * 101, 1 - 100 * 101 / 10
        pixels = np.nan_to_num(scale / values + offset) if is_float else values
        Image.fromarray(pixels.round().astype(np.uint16)).save(png := io.BytesIO(), "PNG")
        data = struct.pack("<iff", 0, scale, offset) + png.getvalue()
        return "CompressedImage", {"format": encoding, "data": np.frombuffer(data, np.uint8), **(overrides or {})}
    rows = np.pad(values, ((0, 0), (0, padding))).astype("<>"[is_bigendian] + ("f4" if is_float else "u2"))
    layout = {
        "height": values.shape[0],
        "width": values.shape[1],
        "step": rows.strides[0],
        "is_bigendian": is_bigendian,
    }
    return "Image", {"encoding": encoding, "data": rows.view(np.uint8).ravel(), **layout, **(overrides or {})}


def encode_rvl(pixels):
    """Return the size and the RVL stream of `pixels`, as compressed_depth_image_transport writes them."""
    runs = [list(run) for _, run in groupby(pixels.ravel().tolist(), bool)]
    runs = [[]] * bool(runs[0][0]) + runs + [[]]
    values, previous = [], 0
    for zeros, nonzeros in zip(runs[::2], runs[1::2], strict=False):
        values += [len(zeros), len(nonzeros)]
        for pixel in nonzeros:
            values.append(2 * abs(pixel - previous) - (pixel < previous))
            previous = pixel
    digits = ""
    for value in values:
        *continued, last = reversed(f"{value:o}")
        digits += "".join(f"{int(digit) + 8:x}" for digit in continued) + last
    words = [int(digits[start : start + 8].ljust(8, "0"), 16) for start in range(0, len(digits), 8)]
    return struct.pack(f"<{2 + len(words)}I", *pixels.shape[::-1], *words)


def write_video(path, images, fps=25):
    """Write RGB or grayscale `images` to `path` as an MPEG-4 video at `fps` frames a second."""
    import cv2

    writer = None
    for image in images:
        writer = writer or cv2.VideoWriter(str(path), cv2.VideoWriter_fourcc(*"mp4v"), fps, image.shape[1::-1])
        writer.write(
            cv2.cvtColor(np.ascontiguousarray(image), cv2.COLOR_GRAY2BGR if image.ndim == 2 else cv2.COLOR_RGB2BGR)
        )
    writer.release()
    return path
