"""The `Frame` type, and the decoder that builds one from a file or an array for both hands and palms."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image

from tfedge.errors import InputError, add_error_context
from tfedge.io.camera import Camera
from tfedge.io.depth import DEPTH_EXPORT_HINT, fit_camera_to_xyz, is_xyz_image, to_millimeters
from tfedge.io.file_types import DEPTH_FRAME_TYPES, POINT_CLOUD_TYPES, FileType, require_file_type
from tfedge.io.files import PathLike, validate_file
from tfedge.io.formats.arrays import check_value_count, read_arrays, select_main_array
from tfedge.io.formats.camera_calibration import has_calibration, parse_calibration, parse_depth_unit_mm
from tfedge.io.formats.depth_grids import read_depth_grid
from tfedge.io.formats.images import has_16_bits, read_image
from tfedge.io.formats.point_clouds import (
    is_depth_grid,
    is_point_cloud,
    read_points,
    read_table_points,
    validate_points,
)
from tfedge.io.formats.tables import Table

_MAX_NYU_HIGH_BYTE = 64


@dataclass(frozen=True)
class Frame:
    """The output of a camera at one instant. A field is None if the source does not provide it.

    Attributes:
        depth_mm: (H, W) depth in millimetres, 0 where invalid.
        image: (H, W, 3) RGB or (H, W) grayscale. If there is also depth, the two are aligned pixel for pixel.
        camera: The intrinsics.
        time_s: The timestamp, on the source's clock.
        points: (N, 3) point cloud, in the unit of its file.
        name: The label for messages: the file path, or the source and the frame number.
        has_explicit_unit: Whether the source or the caller specified the depth unit, so that it was not inferred.
    """

    depth_mm: np.ndarray | None = None
    image: np.ndarray | None = None
    camera: Camera | None = None
    time_s: float | None = None
    points: np.ndarray | None = None
    name: str = "the frame"
    has_explicit_unit: bool = False

    def require_depth(self) -> np.ndarray:
        """Return `depth_mm`, or raise `InputError` if it is None."""
        if self.depth_mm is None:
            content = "an image" if self.points is None else "a point cloud"
            raise InputError(f"this is {content}, which holds no depth frame; {DEPTH_EXPORT_HINT}")
        return self.depth_mm


def read_depth(path: PathLike, depth_unit_mm: float | None = None, camera: Camera | None = None) -> np.ndarray:
    """Read a depth file.

    Args:
        path: The file.
        depth_unit_mm: Millimetres per stored unit. Defaults to the unit of the file or of `camera`, or else 1.
        camera: The intrinsics, which also give the size of a .raw file.

    Returns:
        (H, W) float32 depth in millimetres, 0 where invalid.

    Raises:
        InputError: If the file is unreadable or holds no depth frame.
    """
    with add_error_context(path):
        return read_frame(path, camera, depth_unit_mm).require_depth()


def read_frame(
    path: PathLike,
    camera: Camera | None = None,
    depth_unit_mm: float | None = None,
    *,
    prefer_image: bool = False,
    grayscale: bool = False,
) -> Frame:
    """Decode a file that holds a depth frame, a point cloud or an image.

    Args:
        path: The file.
        camera, depth_unit_mm: Override the values in the file.
        prefer_image: As in `array_to_frame`. Ignored if the format or the metadata identifies the file as depth.
        grayscale: Decode a color image file to one channel, which avoids two copies of the RGB pixels.

    Raises:
        InputError: If the file is missing, damaged, too large or of an unsupported type.
    """
    with add_error_context(path):
        file = validate_file(path)
        file_type = require_file_type(
            file, (*DEPTH_FRAME_TYPES, *POINT_CLOUD_TYPES, FileType.PHOTO), "a depth frame, a point cloud or an image"
        )
        may_be_image = False
        if file_type is FileType.ARRAY:
            arrays = read_arrays(file)
            values = select_main_array(arrays)
            stored_unit_mm = None
            if values.dtype.kind in "ui" and (prefer_image or not depth_unit_mm):
                stored_unit_mm = parse_depth_unit_mm(arrays)
            may_be_image = not (has_calibration(arrays) or stored_unit_mm)
            camera = camera or (Camera(*parse_calibration(arrays)) if has_calibration(arrays) else None)
            depth_unit_mm = depth_unit_mm or stored_unit_mm
        elif file_type is FileType.RAW_DEPTH:
            values, stored_camera = _read_raw_depth(file, camera)
            camera = camera or stored_camera
        elif file_type is FileType.MSRA_DEPTH:
            values = _read_msra_depth(file)
        elif file_type is FileType.TEXT:
            table = Table(file, 3)
            values = read_depth_grid(table) if is_depth_grid(table) else read_table_points(table)
        elif file_type in POINT_CLOUD_TYPES:
            values = read_points(file)
        else:
            image = read_image(file)
            depth = _unpack_nyu_depth(image, prefer_image)
            if depth is None and not has_16_bits(image):
                mode = "L" if grayscale or image.mode == "L" else "RGB"
                pixels = np.asarray(image if image.mode == mode else image.convert(mode))
                return Frame(image=pixels, camera=camera, name=str(path))
            values, may_be_image = (np.asarray(image), True) if depth is None else (depth, False)
        return array_to_frame(values, camera, depth_unit_mm, str(path), prefer_image=prefer_image and may_be_image)


def array_to_frame(
    array: np.ndarray,
    camera: Camera | None,
    depth_unit_mm: float | None,
    name: str = Frame.name,
    *,
    prefer_image: bool = False,
) -> Frame:
    """Classify `array` as a point cloud, an image or depth, by its shape, dtype and values.

    Args:
        array: (N, 3) points, (H, W) pixels, or (H, W, 3 or 4) color or XYZ coordinates. An image keeps its dtype.
        camera, depth_unit_mm: As in `to_millimeters`.
        name: The label of the frame.
        prefer_image: Decode an ambiguous array as an image instead of depth. One channel of more than 8 bits is
            ambiguous, as it may be infrared.

    Raises:
        InputError: If `array` is none of these.
    """
    array = np.squeeze(array) if array.ndim > 2 else array
    if is_point_cloud(array):
        return Frame(points=validate_points(array), camera=camera, name=name)
    if array.dtype.kind not in "uif" or not (array.ndim == 2 or (array.ndim == 3 and array.shape[2] in (3, 4))):
        raise InputError(
            f"expected (N, 3) points, an image or a 2-D array of depth, got {array.dtype} of shape {array.shape}"
        )
    if _is_image(array, prefer_image):
        return Frame(image=array if array.ndim == 2 else array[..., :3], camera=camera, name=name)
    if is_xyz_image(array):
        camera = camera or fit_camera_to_xyz(array)
    camera = camera and camera.select_mode(array.shape)
    has_explicit_unit = depth_unit_mm is not None or bool(camera and camera.depth_unit_mm)
    depth_mm = to_millimeters(array, depth_unit_mm, camera)
    return Frame(depth_mm, camera=camera, name=name, has_explicit_unit=has_explicit_unit)


def _is_image(array: np.ndarray, prefer_image: bool) -> bool:
    """Return whether a (H, W) or (H, W, 3 or 4) `array` holds intensities, as opposed to depth or XYZ coordinates."""
    if array.itemsize == 1:
        return True
    if array.ndim == 2:
        return prefer_image
    channels = array[..., :3]
    if (channels < 0).any():
        return False
    # Coordinates in one quadrant are not negative either, but z is then the largest of the three at every pixel.
    return prefer_image or bool((channels[..., :2] > channels[..., 2:]).any() and np.isfinite(channels).all())


def _unpack_nyu_depth(image: Image.Image, prefer_image: bool) -> np.ndarray | None:
    """Return the uint16 millimetres that the NYU data set packs into green and blue, or None for any other `image`."""
    if image.format != "PNG" or has_16_bits(image) or image.mode == "L":
        return None
    # The first pixel rules out most color images without a copy.
    if np.asarray(image.crop((0, 0, 1, 1)).convert("RGB"))[0, 0, 0]:
        return None
    red, green, blue = np.moveaxis(np.asarray(image.convert("RGB")), 2, 0)
    # No color map has zero red and so little green. A black image is ambiguous.
    if red.any() or green.max() > _MAX_NYU_HIGH_BYTE or (prefer_image and not green.any()):
        return None
    return green.astype(np.uint16) * 256 + blue


def _read_raw_depth(path: Path, camera: Camera | None) -> tuple[np.ndarray, Camera]:
    """Read headerless little-endian 16-bit depth, and the camera from RealSense Viewer's sidecar file if it exists."""
    metadata_path = path.with_name(f"{path.stem}_metadata.csv")
    camera = Camera.parse(metadata_path) if metadata_path.exists() else camera
    if not (camera and camera.size):
        raise InputError(
            f"a .raw file does not state its size; put {metadata_path.name} beside it, or give `camera=` a file"
        )
    width, height = camera.size
    check_value_count(width * height)
    if path.stat().st_size != 2 * width * height:
        raise InputError(f"expected the {2 * width * height:,} bytes of 16-bit depth at {width}x{height}")
    return np.fromfile(path, "<u2").reshape(height, width), camera


def _read_msra_depth(path: Path) -> np.ndarray:
    """Read an MSRA .bin file: the frame size, a bounding box, and the float32 depth inside the box."""
    content = path.read_bytes()
    width, height, left, top, right, bottom = np.frombuffer(content[:24].ljust(24), "<i4").tolist()
    is_box_valid = 0 <= left <= right <= width and 0 <= top <= bottom <= height
    if not is_box_valid or len(content) != 24 + 4 * (right - left) * (bottom - top):
        raise InputError("not an MSRA depth file: its header does not match its length")
    check_value_count(width * height)
    depth = np.zeros((height, width), np.float32)
    depth[top:bottom, left:right] = np.frombuffer(content, "<f4", offset=24).reshape(bottom - top, right - left)
    return depth
