"""Selecting the biometric sample in a file, an array or a frame. No network runs here."""

from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

from tfedge.errors import AcquisitionError, InputError
from tfedge.io.camera import Camera
from tfedge.io.depth import validate_depth_frame
from tfedge.io.file_types import PALM_SAMPLE_TYPES, FileType, require_file_type
from tfedge.io.files import PathLike, validate_file
from tfedge.io.formats.point_clouds import validate_points
from tfedge.io.frames import Frame, array_to_frame, read_frame
from tfedge.palms.modalities import MODALITIES

PalmSource = PathLike | np.ndarray | Frame
MISSING_CAMERA_MESSAGE = "a depth image, which needs a camera: pass `camera=`"
_POLYU_PIXELS = 128
# A palm covers at least one block of this grid.
_BLOCKS_PER_SIDE, _SAMPLES_PER_BLOCK_SIDE = 12, 8
# The brightest skin is within this factor of the brightest block's median.
_MAX_HIGHLIGHT_RATIO = 1.5
# A block whose maximum exceeds its median by this factor has a glint or its halo.
_MAX_BLOCK_CONTRAST = 3


class Capture(NamedTuple):
    """A biometric sample before acquisition.

    Attributes:
        modality: A key of `MODALITIES`.
        values: 8-bit grayscale for "photo", and a height map for "heights". For "scan", (N, 3) points or, if
            `is_depth_frame`, (H, W) millimetres from which `segment_capture` extracts the points.
        may_be_depth: The input was a 16-bit image, decoded as infrared only because no camera was given.
        depth_mm: The depth that is aligned to a photo, if any.
        camera: The intrinsics of `depth_mm`, or of a depth frame.
    """

    modality: str
    values: np.ndarray
    may_be_depth: bool = False
    depth_mm: np.ndarray | None = None
    camera: Camera | None = None

    @property
    def is_depth_frame(self) -> bool:
        """Whether `values` is a depth frame that has yet to be segmented."""
        return self.modality == "scan" and self.camera is not None


@dataclass
class PalmReader:
    """Converts a file, an array or a frame to a `Capture`, with the decoder in `tfedge.io.frames`.

    Attributes:
        modality: The only modality to accept, or None for any.
        camera: The intrinsics, required for depth that does not include them.
        depth_unit_mm: Millimetres per stored depth unit.
    """

    modality: str | None = None
    camera: Camera | None = None
    depth_unit_mm: float | None = None

    def read(self, source: PalmSource) -> Capture:
        """Return the sample in `source`.

        Raises:
            InputError: If `source` is unreadable, is of another modality, or is depth without a camera.
        """
        if isinstance(source, Frame):
            capture = self._select_sample(source)
        else:
            capture = self._read_array(source) if isinstance(source, np.ndarray) else self._read_file(source)
        self._check_modality(capture.modality)
        return capture

    @property
    def _prefers_image(self) -> bool:
        """Whether 16-bit pixels are intensities. Only the modality and the camera distinguish infrared from depth."""
        return self.modality == "photo" or (self.modality != "scan" and self.camera is None)

    def _check_modality(self, modality: str) -> None:
        if self.modality not in (None, modality):
            raise InputError(f"the model takes {MODALITIES[str(self.modality)]}, not {MODALITIES[modality]}")

    def _read_file(self, source: PathLike) -> Capture:
        path = validate_file(source)
        file_type = require_file_type(path, PALM_SAMPLE_TYPES, "an image, a 3-D scan or a depth frame")
        if file_type is FileType.POLYU_HEIGHTS:
            return Capture("heights", _read_polyu_heights(path))
        frame = read_frame(source, self.camera, self.depth_unit_mm, prefer_image=self._prefers_image, grayscale=True)
        return self._select_decoded_sample(frame, is_array=file_type is FileType.ARRAY)

    def _read_array(self, array: np.ndarray) -> Capture:
        if array.size == 0:
            return Capture("scan", np.zeros((0, 3), np.float32))
        frame = array_to_frame(array, self.camera, self.depth_unit_mm, prefer_image=self._prefers_image)
        return self._select_decoded_sample(frame, is_array=True)

    def _select_decoded_sample(self, frame: Frame, is_array: bool) -> Capture:
        """Return the sample in a decoded `frame`, where a single channel may also be a height map or depth."""
        pixels = frame.image
        if pixels is None or pixels.ndim == 3:
            return self._select_sample(frame)
        if self.modality == "heights" and is_array and self.camera is None and pixels.dtype != np.uint16:
            return Capture("heights", pixels)
        return Capture("photo", _to_uint8(pixels), may_be_depth=self.modality is None and pixels.itemsize > 1)

    def _select_sample(self, frame: Frame) -> Capture:
        """Return the image of `frame` if the modality permits, and otherwise its points or its depth."""
        if frame.image is not None and (frame.depth_mm is None or self.modality in (None, "photo")):
            pixels = _to_uint8(frame.image)
            photo = Capture("photo", pixels if pixels.ndim == 2 else np.asarray(Image.fromarray(pixels).convert("L")))
            return photo if frame.depth_mm is None else self._attach_depth(photo, frame)
        if frame.points is not None:
            return Capture("scan", validate_points(frame.points))
        depth_mm, camera = frame.require_depth(), self.camera or frame.camera
        self._check_modality("scan")
        if camera is None:
            raise InputError(f"this is {MISSING_CAMERA_MESSAGE}")
        return Capture("scan", depth_mm, camera=camera.select_mode(depth_mm.shape))

    def _attach_depth(self, photo: Capture, frame: Frame) -> Capture:
        depth_mm, camera = validate_depth_frame(frame.require_depth()), self.camera or frame.camera
        if camera is None:
            raise InputError(f"the frame has {MISSING_CAMERA_MESSAGE}")
        if depth_mm.shape != photo.values.shape:
            raise InputError(f"depth_mm has shape {depth_mm.shape} and image {photo.values.shape}; align the two")
        camera = camera.select_mode(depth_mm.shape)
        camera.check_frame_shape(depth_mm.shape)
        return photo._replace(depth_mm=np.ascontiguousarray(depth_mm), camera=camera)


def get_source_name(source: PalmSource) -> object:
    """Return the label of `source` for error messages."""
    return "the palm" if isinstance(source, np.ndarray) else source.name if isinstance(source, Frame) else source


def _read_polyu_heights(path: Path) -> np.ndarray:
    if path.stat().st_size != 4 * _POLYU_PIXELS**2:
        raise InputError("expected the 65,536 bytes of a PolyU 3D Palmprint file")
    return np.fromfile(path, "<f4").reshape(_POLYU_PIXELS, _POLYU_PIXELS)


def _to_uint8(pixels: np.ndarray) -> np.ndarray:
    """Convert `pixels` to uint8. They are rescaled if their maximum is at most 1, or exceeds 255."""
    if pixels.dtype == np.uint8:
        return pixels
    if not np.isfinite(pixels).all():
        raise AcquisitionError("the image has values that are not finite")
    max_value = float(pixels.max())
    scale = 255 if max_value <= 1 else 1 if max_value < 256 else 240 / _estimate_white_level(pixels, max_value)
    return np.rint(pixels * np.float32(scale)).clip(0, 255).astype(np.uint8)


def _estimate_white_level(pixels: np.ndarray, max_value: float) -> float:
    """Return `max_value`, unless it belongs to a glint or a saturated area that would leave the hand too dark."""
    length = _BLOCKS_PER_SIDE * _SAMPLES_PER_BLOCK_SIDE
    samples = pixels[np.ix_(*(np.linspace(0, size - 1, length).astype(int) for size in pixels.shape[:2]))]
    blocks = samples.reshape(_BLOCKS_PER_SIDE, _SAMPLES_PER_BLOCK_SIDE, _BLOCKS_PER_SIDE, -1)
    medians = np.median(np.where(blocks < max_value, blocks, 0), axis=(1, 3))
    is_even = blocks.max(axis=(1, 3)) < _MAX_BLOCK_CONTRAST * medians
    return min(max_value, _MAX_HIGHLIGHT_RATIO * float(medians.max(initial=0, where=is_even))) or max_value
