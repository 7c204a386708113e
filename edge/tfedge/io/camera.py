"""The pinhole camera model, with optional lens distortion."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from tfedge.errors import InputError, add_error_context
from tfedge.io.distortion import DistortionModel
from tfedge.io.files import PathLike, validate_file
from tfedge.io.formats.calibration_tables import check_pixel_values
from tfedge.io.formats.camera_calibration import CameraFields, read_calibration

# The maximum of x / z for a plausible pinhole camera: about 80 degrees from the optical axis.
_MAX_NORMALIZED_COORDINATE = 6


@dataclass(frozen=True)
class Camera:
    """Intrinsics in pixels. Camera coordinates are x right, y down, z forward, in millimeters.

    Attributes:
        fx, fy: The focal lengths.
        cx, cy: The principal point.
        size: The (width, height) of the calibration, if known.
        lens: The distortion of the frames, or None.
        depth_unit_mm: Millimeters per unit of integer depth frames, if the calibration specifies it.
    """

    fx: float
    fy: float
    cx: float
    cy: float
    size: tuple[int, int] | None = None
    lens: DistortionModel | None = None
    depth_unit_mm: float | None = None

    def __post_init__(self) -> None:
        if not (all(map(math.isfinite, self.values)) and self.fx > 0 and self.fy > 0):
            raise InputError(f"a camera needs finite values and positive focal lengths, got {self.values}")

    @property
    def values(self) -> tuple[float, float, float, float]:
        return self.fx, self.fy, self.cx, self.cy

    @classmethod
    def parse(cls, source: PathLike, *, rectified: bool = False) -> "Camera":
        """Parse a camera from text or from a calibration file.

        Args:
            source: "fx,fy,cx,cy", a data set name in `CAMERAS`, or the path of a calibration file.
            rectified: Use the file's projection matrix and ignore its distortion.

        Returns:
            The camera.

        Raises:
            InputError: If `source` is none of these, or the calibration is invalid.
        """
        text = str(source)
        if text.lower() in CAMERAS:
            return CAMERAS[text.lower()]
        if Path(text).is_file():
            with add_error_context(text):
                return cls.from_modes(read_calibration(validate_file(text), rectified))
        try:
            fx, fy, cx, cy = map(float, re.split(r"[,;\s]+", text.strip()))
        except ValueError:
            raise InputError(
                f"camera: expected fx,fy,cx,cy, a calibration file or one of {', '.join(CAMERAS)}, got {text!r}"
            ) from None
        with add_error_context("camera"):
            check_pixel_values({"fx": fx, "fy": fy, "cx": cx, "cy": cy})
        return cls(fx, fy, cx, cy)

    @staticmethod
    def from_modes(modes: Sequence[CameraFields]) -> "Camera":
        """Return the camera of the first of `modes`, from which `select_mode` gives the others."""
        return Camera(*modes[0]) if len(modes) == 1 else _MultiModeCamera(*modes[0], modes=tuple(modes))

    def select_mode(self, shape: tuple[int, ...]) -> "Camera":
        """Return the camera for frames of `shape`. Only Azure Kinect's calibration has several, one per depth mode."""
        return self

    def is_centered(self, width: int, height: int) -> bool:
        """Return whether the principal point is plausible for an uncropped frame of this size."""
        return max(abs(self.cx / width - 0.5), abs(self.cy / height - 0.5)) <= 0.14

    def unproject(self, uvz: Any) -> np.ndarray:
        """Convert `uvz` (..., 3), as column, row and depth, to camera coordinates in millimeters."""
        xyz = np.array(uvz, np.float64)
        normalized = (xyz[..., :2] - (self.cx, self.cy)) / (self.fx, self.fy)
        if self.lens:
            normalized = np.stack(self.lens.undistort(normalized[..., 0], normalized[..., 1]), axis=-1)
        xyz[..., :2] = normalized * xyz[..., 2:]
        return xyz

    def project(self, xyz: Any) -> np.ndarray:
        """Convert `xyz` (..., 3), in camera coordinates, to column, row and depth."""
        uvz = np.array(xyz, np.float64)
        x, y = uvz[..., 0] / uvz[..., 2], uvz[..., 1] / uvz[..., 2]
        if self.lens:
            x, y = self.lens.distort(x, y)
        uvz[..., 0], uvz[..., 1] = x * self.fx + self.cx, y * self.fy + self.cy
        return uvz

    def to_point_cloud(self, depth_mm: np.ndarray) -> np.ndarray:
        """Return the (N, 3) points of the pixels of `depth_mm` that have valid depth."""
        rows, columns = np.nonzero(depth_mm > 0)
        return self.unproject(np.column_stack([columns, rows, depth_mm[rows, columns]]))

    def resample_grid(self, left: float, top: float, step_x: float, step_y: float) -> "Camera":
        """Return the camera of an image whose pixel (i, j) is this camera's (left + i * step_x, top + j * step_y)."""
        cx, cy = (self.cx - left) / step_x, (self.cy - top) / step_y
        return Camera(self.fx / step_x, self.fy / step_y, cx, cy, lens=self.lens)

    def flip_horizontally(self, width: int) -> "Camera":
        """Return the camera of a horizontally flipped frame that is `width` pixels wide."""
        return replace(self, cx=width - 1 - self.cx, lens=self.lens and self.lens.flip_horizontally())

    @property
    def geometry(self) -> tuple[float, ...]:
        """The intrinsics and distortion coefficients, for fingerprints."""
        return (*self.values, *vars(self.lens).values()) if self.lens else self.values

    def check_frame_shape(self, shape: tuple[int, ...]) -> None:
        """Raise `InputError` if the intrinsics are implausible for a frame of `shape` (height, width)."""
        height, width = shape
        if max(width / self.fx, height / self.fy) > 2 * _MAX_NORMALIZED_COORDINATE:
            raise InputError(
                f"the camera's focal length of {self.fx:g} is impossible for a frame of {width}x{height}: "
                "`camera=` takes it in pixels, not in millimetres or as a fraction of the width"
            )
        if self.size and max(abs(self.size[0] - width), abs(self.size[1] - height)) > 2:
            raise InputError(f"the frame is {width}x{height}, but the camera is for {self.size[0]}x{self.size[1]}")
        if not (self.size or self.is_centered(width, height)):
            raise InputError(
                f"the frame is {width}x{height}, but the camera's centre ({self.cx:g}, {self.cy:g}) suggests "
                f"{2 * self.cx:.0f}x{2 * self.cy:.0f}; give the intrinsics for this resolution or, for cropped "
                "frames, a calibration file that states their size"
            )


@dataclass(frozen=True)
class _MultiModeCamera(Camera):
    """A camera whose calibration covers several frame sizes."""

    modes: tuple[CameraFields, ...] = ()

    def select_mode(self, shape: tuple[int, ...]) -> Camera:
        mode = next((mode for mode in self.modes if mode.size == (shape[1], shape[0])), None)
        return self if mode is None or mode.size == self.size else _MultiModeCamera(*mode, modes=self.modes)


CAMERAS = {
    "msra": Camera(241.42, 241.42, 160, 120, (320, 240)),
    "icvl": Camera(241.42, 241.42, 160, 120, (320, 240)),
    "nyu": Camera(588.03, 587.07, 320, 240, (640, 480)),
    "cvar": Camera(224.5, 230.5, 160, 120, (320, 240)),
}
