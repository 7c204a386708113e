"""Depth arrays: their shapes, units and invalid values."""

import numpy as np

from tfedge.errors import InputError
from tfedge.io.camera import Camera
from tfedge.io.formats.arrays import check_value_count

DEPTH_EXPORT_HINT = "export the raw depth as a 16-bit PNG, TIFF or PGM, or as NPY"
_INVALID_DEPTH_VALUES = (32001, 65535)
_MAX_DEPTH_METERS = 70
_SAMPLED_ROWS = 16
_MAX_REPROJECTION_ERROR_PIXELS = 0.5


def to_millimeters(depth: np.ndarray, depth_unit_mm: float | None = None, camera: Camera | None = None) -> np.ndarray:
    """Convert stored `depth` to float32 millimetres, with 0 where invalid.

    Args:
        depth: As in `validate_depth_frame`.
        depth_unit_mm: Millimetres per stored unit. If None, small floats are metres, integers are in the unit of
            `camera` if it has one, and all else is millimetres.
        camera: Provides the default unit.

    Raises:
        InputError: If `depth` is not a depth frame or is byte-swapped, or `depth_unit_mm` is not positive.
    """
    depth = validate_depth_frame(depth)
    if depth_unit_mm is not None and not 0 < depth_unit_mm < np.inf:
        raise InputError(f"expected a positive depth unit, got {depth_unit_mm}")
    if depth.dtype.kind in "ui" and depth.itemsize == 2:
        _check_byte_order(depth[:: max(1, len(depth) // _SAMPLED_ROWS)].astype(np.uint16))
    with np.errstate(over="ignore"):
        values = depth.astype(np.float32)
    values[(values == _INVALID_DEPTH_VALUES[0]) | (values == _INVALID_DEPTH_VALUES[1])] = 0
    if depth.dtype.kind in "fi":
        values[~((values > 0) & (values < np.inf))] = 0
    if depth_unit_mm is None and depth.dtype.kind == "f":
        depth_unit_mm = 1000 if 2 * np.count_nonzero(values >= _MAX_DEPTH_METERS) < np.count_nonzero(values) else 1
    unit_mm = depth_unit_mm or (camera and camera.depth_unit_mm) or 1
    if unit_mm != 1:
        values *= np.float32(unit_mm)
    return values


def decode_depth16(buffer: bytes, width: int, height: int, row_stride: int) -> np.ndarray:
    """Decode Android's DEPTH16 `buffer` to millimetres. The top three bits are a confidence, where 1 is invalid."""
    samples = np.ndarray((height, width), "<u2", buffer, strides=(row_stride, 2))
    return np.where(samples >> 13 == 1, 0, samples & 0x1FFF).astype(np.uint16)


def validate_depth_frame(depth: np.ndarray) -> np.ndarray:
    """Return `depth` as a 2-D array, taking z from an XYZ image. Raise `InputError` if it cannot be depth."""
    depth = np.asarray(depth)
    depth = np.squeeze(depth) if depth.ndim > 2 else depth
    if is_xyz_image(depth):
        depth = np.abs(depth[..., 2])
    if depth.itemsize == 1:
        raise InputError(f"8 bits cannot hold depth: this is a visualization of it; {DEPTH_EXPORT_HINT}")
    if depth.ndim != 2 or min(depth.shape) < 8 or depth.dtype.kind not in "uif":
        raise InputError(f"expected a 2-D array of depth, at least 8x8, got {depth.dtype} of shape {depth.shape}")
    check_value_count(depth.size)
    return depth


def is_xyz_image(array: np.ndarray) -> bool:
    """Return whether `array` has the shape and the dtype of an x, y and z for each pixel."""
    return array.ndim == 3 and array.shape[2] in (3, 4) and array.itemsize > 1 and array.dtype.kind in "uif"


def fit_camera_to_xyz(xyz: np.ndarray) -> Camera | None:
    """Return the pinhole camera that fits the (H, W, 3) image `xyz`, or None. y and z may both be negated."""
    step = max(1, min(xyz.shape[:2]) // 100)
    subsampled = xyz[::step, ::step, :3].astype(float)
    rows, columns = np.nonzero(np.isfinite(subsampled).all(axis=2) & (subsampled[..., 2] != 0))
    x, y, z = subsampled[rows, columns].T
    fits = []
    for normalized, pixels in ((x / np.abs(z), columns * step), (y / z, rows * step)):
        if len(normalized) < 16 or np.ptp(normalized) < 1e-3:
            return None
        focal_length, principal_point = np.polyfit(normalized, pixels, 1)
        if (
            focal_length <= 0
            or np.median(np.abs(focal_length * normalized + principal_point - pixels)) > _MAX_REPROJECTION_ERROR_PIXELS
        ):
            return None
        fits.append((float(focal_length), float(principal_point)))
    (fx, cx), (fy, cy) = fits
    return Camera(fx, fy, cx, cy, (xyz.shape[1], xyz.shape[0]))


def _check_byte_order(rows: np.ndarray) -> None:
    """Raise `InputError` if adjacent pixels of `rows` differ in the high byte, where a surface varies the low one."""

    def count_discontinuities(values: np.ndarray) -> int:
        return int(np.count_nonzero(np.abs(np.diff(values.astype(np.int32))) > 200))

    discontinuity_count = count_discontinuities(rows)
    if discontinuity_count > max(20, np.count_nonzero(rows) / 200) and discontinuity_count > 3 * count_discontinuities(
        rows.byteswap()
    ):
        raise InputError(
            "the byte order is wrong: the depth is continuous only with the two bytes of each value swapped. "
            "PNG and PGM are big-endian, and a camera's buffer is little-endian"
        )
