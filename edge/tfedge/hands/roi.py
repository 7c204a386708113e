"""Sampling a hand model's inputs from a depth frame."""

from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from tfedge.hands.kinematics import compute_hand_scale
from tfedge.hands.skeleton import MIDDLE_MCP, WRIST
from tfedge.io.camera import Camera
from tfedge.runtime.array_ops import EAGER_OPS, ArrayOps

DETECTOR_SHAPE = (96, 128)
# The width and height of a tile in the search for far hands, as a fraction of the frame's.
TILE_FRACTION = 0.56
WHOLE_FRAME = (0.0, 0.0)
_MAX_DEPTH_MM = 65535


class HandRoi(NamedTuple):
    """A region of interest in which the hand appears as an upright right hand of adult size.

    Attributes:
        center_mm: The point at the center of the crop.
        rotation: Radians, clockwise, from the top of the frame to the top of the crop.
        scale: The hand's scale, with 1 for an adult. The crop's extent is multiplied by it, and its depth divided.
        handedness: +1 for a right hand, and -1 for a left, which is mirrored.
    """

    center_mm: np.ndarray
    rotation: float = 0.0
    scale: float = 1.0
    handedness: float = 1.0

    @classmethod
    def from_joints(cls, joints_mm: np.ndarray, handedness: float = 1.0, ops: ArrayOps = EAGER_OPS) -> "HandRoi":
        """Return the ROI that fits `joints_mm` (21, 3) in MediaPipe's order."""
        center_mm = joints_mm[MIDDLE_MCP]
        (x, y, z), (wrist_x, wrist_y, wrist_z) = ops.to_list(center_mm), ops.to_list(joints_mm[WRIST])
        rotation = ops.atan2(x * wrist_z - wrist_x * z, wrist_y * z - y * wrist_z)
        return cls(center_mm, rotation, compute_hand_scale(ops.to_list(joints_mm), ops), handedness)

    def _compute_axes(self, scale: float, ops: ArrayOps) -> np.ndarray:
        """Return the ROI's x, y and z in the camera's frame as rows, each of length `scale`."""
        cos, sin = scale * ops.cos(self.rotation), scale * ops.sin(self.rotation)
        return ops.xp.array(
            [[self.handedness * cos, self.handedness * sin, 0.0], [-sin, cos, 0.0], [0.0, 0.0, scale]], "float32"
        )

    def flip_handedness(self) -> "HandRoi":
        """Return the same ROI for the opposite handedness."""
        return self._replace(handedness=-self.handedness)

    def to_local(self, points_mm: np.ndarray) -> np.ndarray:
        """Transform `points_mm` (..., 3) from the camera's frame to the ROI's."""
        return points_mm @ self._compute_axes(1 / self.scale, EAGER_OPS).T

    def to_camera(self, points_mm: np.ndarray, ops: ArrayOps = EAGER_OPS) -> np.ndarray:
        """Transform `points_mm` (..., 3) from the ROI's frame to the camera's."""
        return points_mm @ self._compute_axes(self.scale, ops)


@dataclass(frozen=True)
class DepthCropConfig:
    """A square crop, `pixels` wide, that spans `size_mm` at the depth of the hand's center."""

    pixels: int
    size_mm: float

    def cut(self, depth_mm: np.ndarray, camera: Camera, center_mm: np.ndarray) -> dict[str, np.ndarray]:
        """Crop a depth frame around a hand.

        Args:
            depth_mm: The frame, with 0 for no depth.
            camera: Its intrinsics.
            center_mm: The hand's middle MCP joint, in the camera's frame.

        Returns:
            The model's inputs `window` and `camera`. The crop's intrinsics imply its center.
        """
        return self.sample_roi(depth_mm, camera, HandRoi(center_mm))

    def sample_roi(
        self, depth_mm: np.ndarray, camera: Camera, roi: HandRoi, ops: ArrayOps = EAGER_OPS
    ) -> dict[str, np.ndarray]:
        """Return the same inputs as `cut`, rotated, mirrored and scaled according to `roi`."""
        pitch = self.size_mm * roi.scale / self.pixels / ops.to_list(roi.center_mm)[2]
        window, intrinsics = _sample_grid(depth_mm, camera, roi, pitch, (self.pixels, self.pixels), ops)
        return {"window": window, "camera": intrinsics}


def downsample_frame(
    depth_mm: np.ndarray,
    camera: Camera,
    handedness: float = 1.0,
    tile: tuple[float, float] = WHOLE_FRAME,
    ops: ArrayOps = EAGER_OPS,
) -> dict[str, np.ndarray]:
    """Return the detector's inputs `frame` and `camera`: the frame in square pixels, padded to `DETECTOR_SHAPE`.

    A `handedness` of -1 mirrors it. A `tile` of (-1 or 1, -1 or 1) selects that corner, at a finer scale.
    """
    height, width = depth_mm.shape
    u, v = (width - 1) / 2, (height - 1) / 2
    positions = [(u, v, 1.0), (-0.5, v, 1.0), (width - 0.5, v, 1.0), (u, -0.5, 1.0), (u, height - 0.5, 1.0)]
    center, left, right, top, bottom = ops.to_list(camera.unproject(positions))
    extent_x, extent_y = right[0] - left[0], bottom[1] - top[1]
    inset = (1 - TILE_FRACTION) * abs(tile[0])
    pitch = ops.max(extent_y / DETECTOR_SHAPE[0], extent_x / DETECTOR_SHAPE[1]) * (1 - inset)
    ray = ops.xp.array([center[0] + inset * extent_x / 2 * tile[0], center[1] + inset * extent_y / 2 * tile[1], 1.0])
    frame, intrinsics = _sample_grid(depth_mm, camera, HandRoi(ray, handedness=handedness), pitch, DETECTOR_SHAPE, ops)
    return {"frame": frame, "camera": intrinsics}


def _sample_grid(
    depth_mm: np.ndarray, camera: Camera, roi: HandRoi, pitch: float, shape: tuple[int, int], ops: ArrayOps
) -> tuple[np.ndarray, np.ndarray]:
    """Sample the nearest pixels to a grid of rays `pitch` apart. Return the image and the grid's intrinsics.

    The grid has no distortion, whatever the lens. Interpolation would invent depth between objects.
    """
    x, y, z = ops.to_list(roi.center_mm)
    x, y = x / z, y / z
    cos, sin, handedness = ops.cos(roi.rotation), ops.sin(roi.rotation), roi.handedness
    center_row, center_column = (shape[0] - 1) / 2, (shape[1] - 1) / 2
    # Each row maps a grid position (column, row, 1) to one of a ray's normalized coordinates.
    rays = [(pitch * handedness * cos, -pitch * sin, x), (pitch * handedness * sin, pitch * cos, y)]
    # The epsilon breaks the tie for a ray exactly between two pixels, identically in a frame and its mirror image.
    origin_x, origin_y = camera.cx + 0.5 + 1e-7 * handedness, camera.cy + 0.5 + 1e-7
    if camera.lens:
        distorted_x, distorted_y = camera.lens.distort(*np.array(_transform_grid(rays, shape, ops), np.float32))
        image = sample_depth_nearest(depth_mm, distorted_y * camera.fy + origin_y, distorted_x * camera.fx + origin_x)
    else:
        axes = (rays[0], camera.fx, origin_x), (rays[1], camera.fy, origin_y)
        transform = [(focal * a, focal * b, focal * c + origin) for (a, b, c), focal, origin in axes]
        is_inside = ops.is_eager and all(
            abs(c - size / 2) + abs(a) * center_column + abs(b) * center_row < size / 2 - 1
            for (a, b, c), size in zip(transform, depth_mm.shape[::-1], strict=True)
        )
        columns, rows = _transform_grid(transform, shape, ops)
        image = sample_depth_nearest(depth_mm, rows, columns, ops, is_inside=is_inside)
    image *= 1 / roi.scale
    principal_point = center_column - handedness * (x * cos + y * sin) / pitch, center_row - (y * cos - x * sin) / pitch
    return image, ops.xp.array([1 / pitch, 1 / pitch, *principal_point], "float32")


def _transform_grid(transform: list[tuple[float, float, float]], shape: tuple[int, int], ops: ArrayOps) -> Any:
    """Return `a * column + b * row + c` for each (a, b, c) in `transform`, on a grid of `shape` centered on zero."""
    rows, columns = _get_grid_axes(shape)
    return ops.unstack(rows @ ops.xp.array([[[0.0, b], [a, c]] for a, b, c in transform]) @ columns)


@cache
def _get_grid_axes(shape: tuple[int, int]) -> tuple[np.ndarray, np.ndarray]:
    """Return the centered positions in homogeneous form: (rows, 2) and (2, columns)."""
    rows, columns = (np.stack([np.arange(size) - (size - 1) / 2, np.ones(size)]) for size in shape)
    return rows.T.copy(), columns


def sample_depth_nearest(
    depth_mm: np.ndarray, rows: np.ndarray, columns: np.ndarray, ops: ArrayOps = EAGER_OPS, *, is_inside: bool = False
) -> np.ndarray:
    """Return the float32 depth at coordinates that are rounded down, with 0 outside the frame.

    `is_inside` skips the bounds check, for a caller that knows every coordinate to be in the frame.
    """
    height, width = depth_mm.shape
    image = ops.take_pixels(depth_mm, rows, columns)
    if is_inside and depth_mm.dtype.kind == "u":
        return image
    # The comparison drops NaN; the ceiling keeps infinity out of the network's arithmetic.
    is_valid = image > 0
    if not is_inside:
        is_valid &= (rows >= 0) & (rows < height) & (columns >= 0) & (columns < width)
    return ops.xp.where(is_valid, ops.xp.minimum(image, _MAX_DEPTH_MM), 0)
