"""The host's side of the signature `acquire`: its inputs and outputs, and images that exceed its buffer."""

import math
import threading
from collections.abc import Sequence
from enum import IntEnum
from typing import NamedTuple

import numpy as np
from PIL import Image

from tfedge.palms.acquisition.landmarks import PALM_PIXELS, HandDetection, RotatedRoi, compute_palm_roi
from tfedge.runtime.runner import Arrays, InferenceFn

# 1920x1080 in either orientation, with padded rows.
BUFFER_LENGTH = 2048 * 1088
MAX_HANDS = 4
SIDES = ("", "right", "left")
# The fields of the input `roi`. Each ROI is the x and y of its center and of its half axis, or zeros for none.
TRACKED_ROI, MODE, EXTRA_TILE_LEVELS, KNOWN_ROIS, REQUEST_LENGTH = slice(0, 4), 4, 5, slice(6, 18), 18
# Small hands are detected in overlapping tiles of this fraction of the image's shorter edge.
TILE_FRACTION = 0.7
# An exhaustive search halves the tiles once, and again while they exceed this, so that it finds any usable palm.
MAX_FINEST_TILE_PIXELS, MAX_TILE_LEVELS = 450, 4
# The half edge of the window around a hand in a large image, in half axes of its ROI, which may be rotated.
_WINDOW_HALF_AXES = 1.6

_thread_state = threading.local()


class Mode(IntEnum):
    """What `acquire` does.

    Attributes:
        PALM: Track or find a hand, and acquire its palm.
        CROP: The image is a crop of a palm.
        LOCATE: Track or find a hand, without its palm.
        SKIP: Search for nothing, as after the last of `MAX_HANDS`.
    """

    PALM = 0
    CROP = 1
    LOCATE = 2
    SKIP = 3


class Request(NamedTuple):
    """The input `roi`.

    Attributes:
        mode: What to do.
        tracked_roi: A hand's ROI in the previous frame.
        known_rois: Up to `MAX_HANDS - 1` hands to ignore. Any further one must be open.
        extra_tile_levels: The number of times that the search halves its tiles.
    """

    mode: Mode = Mode.PALM
    tracked_roi: RotatedRoi | None = None
    known_rois: Sequence[RotatedRoi] = ()
    extra_tile_levels: int = 0

    def encode(self, origin: complex = 0, factor: int = 1) -> np.ndarray:
        """Return the tensor for an image whose pixel (0, 0) is at `origin`, and that is reduced by `factor`."""
        values = np.zeros(REQUEST_LENGTH, np.float32)
        values[MODE], values[EXTRA_TILE_LEVELS] = self.mode, self.extra_tile_levels
        for field, rois in ((TRACKED_ROI, filter(None, [self.tracked_roi])), (KNOWN_ROIS, self.known_rois)):
            points = [point / factor for roi in rois for point in (roi.center - origin, roi.half_axis)]
            values[field].view(np.complex64)[: len(points)] = points
        return values


class AcquireResult(NamedTuple):
    """The `outputs` of `acquire`, and its `hand` in the pixels of the original image."""

    outputs: Arrays
    hand: HandDetection | None


def run_acquire(run: InferenceFn, pixels: np.ndarray, request: Request) -> AcquireResult:
    """Run `acquire` on the 8-bit grayscale `pixels`, of any size.

    An image that exceeds the buffer is searched at a lower resolution. If that loses the palm's detail, the palm is
    acquired again from a window around the hand.
    """
    if pixels.size <= BUFFER_LENGTH:
        return _run_on_buffer(run, pixels, request, 0, 1)
    image = Image.fromarray(pixels)
    result, factor = _run_on_window(run, image, (0, 0, *image.size), 1, request)
    if request.mode is not Mode.PALM or result.hand is None:
        return result
    min_factor = max(int(compute_palm_roi(result.hand.landmarks).edge_length / PALM_PIXELS), 1)
    if min_factor >= factor:
        return result
    roi = result.hand.roi
    radius = _WINDOW_HALF_AXES * abs(roi.half_axis)
    corners = np.add.outer([-radius, radius], [roi.center.real, roi.center.imag])
    left, top, right, bottom = (
        corners.clip([[0, 0], [1, 1]], np.subtract(image.size, [[1], [0]])).astype(int).ravel().tolist()
    )
    refined, _ = _run_on_window(run, image, (left, top, right, bottom), min_factor, Request(tracked_roi=roi))
    is_same_hand = refined.hand and abs(refined.hand.roi.center - roi.center) < abs(roi.half_axis) / 2
    return refined if is_same_hand else result


def count_exhaustive_levels(pixels: np.ndarray) -> int:
    """Return the `extra_tile_levels` that find any hand in `pixels` whose palm is large enough to use."""
    halvings = math.ceil(math.log2(TILE_FRACTION * min(pixels.shape) / MAX_FINEST_TILE_PIXELS))
    return min(max(halvings, 1), MAX_TILE_LEVELS - 1)


def _run_on_window(
    run: InferenceFn, image: Image.Image, box: tuple[int, int, int, int], factor: int, request: Request
) -> tuple[AcquireResult, int]:
    """Run `acquire` on `box` of `image`, reduced by `factor` or by more if it must be. Return that factor too."""
    left, top, right, bottom = box
    while math.ceil((right - left) / factor) * math.ceil((bottom - top) / factor) > BUFFER_LENGTH:
        factor += 1
    origin = complex(left, top) + (factor - 1) / 2 * (1 + 1j)
    return _run_on_buffer(run, np.asarray(image.reduce(factor, box)), request, origin, factor), factor


def _run_on_buffer(
    run: InferenceFn, pixels: np.ndarray, request: Request, origin: complex, factor: int
) -> AcquireResult:
    # A new buffer would cost a page fault for every 4 kB.
    if not hasattr(_thread_state, "buffer"):
        _thread_state.buffer = np.zeros(BUFFER_LENGTH, np.uint8)
    height, width = pixels.shape
    _thread_state.buffer[: pixels.size].reshape(height, width)[:] = pixels
    size = np.array([width, height, width], np.int32)
    outputs = run("acquire", pixels=_thread_state.buffer, size=size, roi=request.encode(origin, factor))
    if not outputs["verdict"].any():
        return AcquireResult(outputs, None)
    landmarks = origin + factor * (outputs["landmarks"] @ np.array([1, 1j]))
    return AcquireResult(outputs, HandDetection(landmarks, outputs["verdict"]))
