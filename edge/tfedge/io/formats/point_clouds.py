"""Point cloud readers and validation."""

from functools import partial
from itertools import chain
from pathlib import Path

import numpy as np

from tfedge.errors import AcquisitionError, InputError, add_error_context
from tfedge.io.file_types import POINT_CLOUD_TYPES, FileType, require_file_type
from tfedge.io.files import PathLike, validate_file
from tfedge.io.formats.arrays import MAX_POINTS, check_point_count, read_arrays, select_main_array
from tfedge.io.formats.ply_pcd import read_ply_or_pcd
from tfedge.io.formats.tables import MAX_LINE_LENGTH, MIN_GRID_COLUMNS, Table


def is_point_cloud(array: np.ndarray) -> bool:
    """Return whether `array` has the shape of a point list (x, y, z, and optional normals or color), not of a frame."""
    return array.ndim == 2 and 3 <= array.shape[1] <= 10


def is_depth_grid(table: Table) -> bool:
    """Return whether `table` has too many columns for a point list, and so is a depth frame."""
    return len(table.first_row) >= MIN_GRID_COLUMNS


def read_points(path: PathLike) -> np.ndarray:
    """Read a point cloud.

    Args:
        path: A PLY, PCD, OBJ, NumPy or text file.

    Returns:
        The (N, 3) float32 points, in the file's own unit.

    Raises:
        InputError: If the file is missing, malformed, or has more than `MAX_POINTS` points.
    """
    with add_error_context(path):
        file = validate_file(path)
        file_type = require_file_type(file, (*POINT_CLOUD_TYPES, FileType.ARRAY), "a point cloud")
        if file_type is FileType.PLY_OR_PCD:
            return validate_points(read_ply_or_pcd(file))
        if file_type is FileType.ARRAY:
            array = select_main_array(read_arrays(file))
            return validate_points(array.reshape(-1, 3) if array.ndim > 2 and array.shape[-1] == 3 else array)
        return validate_points(
            _read_vertices(file) if file_type is FileType.OBJ_MESH else read_table_points(Table(file, 3))
        )


def read_table_points(table: Table) -> np.ndarray:
    if is_depth_grid(table):
        raise InputError(f"has {len(table.first_row)} columns, so it is a depth frame and not a list of points")
    return table.read_array(table.find_axis_columns(), MAX_POINTS + 1)


def validate_points(points: np.ndarray) -> np.ndarray:
    """Validate `points`, and return their x, y, z columns as float32. Rows may be NaN."""
    points = np.asarray(points)
    if not is_point_cloud(points) or points.dtype.kind not in "uif":
        raise InputError(f"expected points of shape (N, 3), got {points.dtype} of shape {points.shape}")
    check_point_count(len(points))
    with np.errstate(over="ignore"):
        return points[:, :3].astype(np.float32, copy=False)


def filter_valid_points(points: np.ndarray) -> np.ndarray:
    """Return the valid rows of `points`. Cameras write NaN or the origin for a missing measurement."""
    l1_norm = np.abs(points) @ np.ones(3, np.float32)
    return points.compress((l1_norm > 0) & (l1_norm < np.inf), axis=0)


def to_optical_frame(points: np.ndarray) -> np.ndarray:
    """Return valid `points` with x right, y down and z forward, converting from RealSense Viewer's or OpenGL's axes.

    Raises:
        InputError: If the cloud is in neither coordinate frame.
    """
    subsample = points[:: len(points) // 2000 + 1]
    x, y, z = np.median(subsample, axis=0).tolist()
    low, high = np.percentile(subsample[:, 2], (2, 98))
    if low * high > 0 and max(abs(x), abs(y)) < 2.5 * abs(z):
        return points if z > 0 else points * np.array([1, -1, -1], np.float32)
    if max(abs(x), abs(y)) < 2 * (high - low):
        diagnosis = "it lies round the origin, as a scanner's or a centred cloud does"
    elif abs(x) > abs(y):
        diagnosis = "it lies along x, as in ROS's camera_link or base_link; use the optical frame"
    else:
        diagnosis = "it lies along y, as in Blender's axes or a world's with z up"
    raise InputError(f"expected a cloud in its camera's axes, where z is the distance, but {diagnosis}")


def infer_unit_mm(radius: float, min_radius_mm: float, max_radius_mm: float) -> float:
    """Return the millimeters per unit of a hand cloud, from `radius`, its points' median distance to their center."""
    unit_mm = 1000.0 if radius < 1 else 1.0
    if not min_radius_mm < radius * unit_mm < max_radius_mm:
        raise AcquisitionError(
            f"expected a cloud of one hand in metres or millimetres, but its median radius is {radius:g}; "
            "crop it to the hand, or check the unit"
        )
    return unit_mm


def _read_vertices(path: Path) -> np.ndarray:
    """Read the vertices of the OBJ file `path`. Mesh libraries drop those without a face, and scanners write none."""
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        bounded_lines = iter(partial(file.readline, MAX_LINE_LENGTH), "")
        lines = (line for line in bounded_lines if line.split(maxsplit=1)[:1] == ["v"])
        try:
            return np.loadtxt(chain([next(lines)], lines), usecols=(1, 2, 3), ndmin=2, max_rows=MAX_POINTS + 1)
        except (StopIteration, ValueError) as error:
            raise InputError(f"expected vertices as lines of `v x y z` ({str(error) or 'it has none'})") from error
