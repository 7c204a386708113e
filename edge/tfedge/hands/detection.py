"""Detection of hands in a depth frame: the detector's views, and the candidates that they give."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import product
from typing import NamedTuple

import numpy as np

from tfedge.hands.hand import MIN_DEPTH_MM
from tfedge.hands.roi import WHOLE_FRAME, HandRoi, downsample_frame, sample_depth_nearest
from tfedge.hands.working_range import WORKING_RANGE_MM
from tfedge.io.camera import Camera
from tfedge.runtime.array_ops import EAGER_OPS, ArrayOps
from tfedge.runtime.runner import InferenceFn

# The detector gives this many candidates for each view.
CANDIDATE_COUNT = 3
# Beyond this depth a hand spans too few of the detector's pixels, unless the frame is searched in tiles.
MIN_TILED_DEPTH_MM = 1000.0
_MIN_TILED_PIXEL_COUNT = 20
_TILES = tuple(product((-1.0, 1.0), (-1.0, 1.0)))
# The left half of a frame is sampled at these fractions of its height and width, and to this depth.
_SAMPLE_ROWS, _SAMPLE_COLUMNS = np.mgrid[0.5 / 16 : 1 : 1 / 16, 0.5 / 24 : 0.5 : 1 / 24].astype(np.float32)
_MAX_SAMPLE_DEPTH_MM = 3000
_ERASED_RADIUS_MM = 110.0


class Candidates(NamedTuple):
    """Detections, with `scores` (N,), `centers_mm` (N, 3) and `handedness` (N,). A score of 0 marks an unused entry."""

    scores: np.ndarray
    centers_mm: np.ndarray
    handedness: np.ndarray

    def discard_near(self, center_mm: np.ndarray, radius_mm: float, ops: ArrayOps) -> "Candidates":
        offsets = self.centers_mm - center_mm
        return self._select_by_mask(ops.xp.sum(offsets * offsets, axis=1) > radius_mm**2, ops)

    def select_depths(self, min_depth_mm: float, max_depth_mm: float, ops: ArrayOps) -> "Candidates":
        depths_mm = self.centers_mm[:, 2]
        return self._select_by_mask((depths_mm > min_depth_mm) & (depths_mm < max_depth_mm), ops)

    def get_best_roi(self, ops: ArrayOps) -> HandRoi:
        """Return a coarse ROI for the candidate with the highest score."""
        index = ops.argmax(self.scores)
        return HandRoi(self.centers_mm[index], handedness=ops.to_scalar(self.handedness[index, None]))

    def _select_by_mask(self, mask: np.ndarray, ops: ArrayOps) -> "Candidates":
        return self._replace(scores=ops.xp.where(mask, self.scores, 0))


@dataclass
class FrameDetector:
    """Runs the signature `detect` on one frame. A frame and its mirror image give mirrored candidates."""

    run: InferenceFn
    depth_mm: np.ndarray
    camera: Camera
    ops: ArrayOps = EAGER_OPS

    def detect_in_both_views(self) -> Candidates:
        """Detect in the frame and in its mirror image, as the detector may miss in one what it finds in the other."""
        return self._merge_views([self.detect_in_view(mirror_sign, WHOLE_FRAME) for mirror_sign in (1.0, -1.0)])

    def detect_in_one_view(self) -> Candidates:
        """Detect in the frame or in its mirror image, whichever has the nearer left half."""
        (height, width), xp = self.depth_mm.shape, self.ops.xp
        rows, columns = _SAMPLE_ROWS * height, xp.floor(_SAMPLE_COLUMNS * width)
        left, right = (
            xp.sum(xp.minimum(sample_depth_nearest(self.depth_mm, rows, half, self.ops), _MAX_SAMPLE_DEPTH_MM))
            for half in (columns, width - 1 - columns)
        )
        return self.detect_in_view(-1.0 if left > right else 1.0, WHOLE_FRAME)

    def detect_in_tiles(self) -> Candidates:
        """Detect hands beyond `MIN_TILED_DEPTH_MM` in four overlapping tiles. The right-hand tiles are mirrored."""
        return self._merge_views([self.detect_in_view(-tile[0], tile) for tile in _TILES])

    def detect_in_view(self, mirror_sign: float, tile: tuple[float, float]) -> Candidates:
        """Run the detector once, with the arguments of `downsample_frame`, unless `tile` has no far surface."""
        ops, xp = self.ops, self.ops.xp
        inputs = downsample_frame(self.depth_mm, self.camera, mirror_sign, tile, ops)
        min_depth_mm, is_empty = MIN_DEPTH_MM, False
        if tile[0] != 0:
            is_far = (inputs["frame"] > MIN_TILED_DEPTH_MM) & (inputs["frame"] < WORKING_RANGE_MM[1])
            min_depth_mm, is_empty = MIN_TILED_DEPTH_MM, xp.count_nonzero(is_far) < _MIN_TILED_PIXEL_COUNT
        if is_empty:
            return create_empty_candidates(CANDIDATE_COUNT)
        outputs = self.run("detect", **inputs)
        centers_mm = outputs["centers"] * xp.array([mirror_sign, 1.0, 1.0])
        candidates = Candidates(
            outputs["scores"], centers_mm, xp.where(outputs["sides"] > 0, mirror_sign, -mirror_sign)
        )
        return candidates.select_depths(min_depth_mm, np.inf, ops)

    def _merge_views(self, views: list[Candidates]) -> Candidates:
        return Candidates(*[self.ops.xp.concatenate([view[i] for view in views]) for i in range(len(views[0]))])


def create_empty_candidates(count: int) -> Candidates:
    return Candidates(np.zeros(count, np.float32), np.zeros((count, 3), np.float32), np.zeros(count, np.float32))


def erase_hands(depth_mm: np.ndarray, camera: Camera, centers_mm: Iterable[np.ndarray]) -> np.ndarray:
    """Return a copy of `depth_mm` without the depth near `centers_mm`, so that the detector's candidates are new."""
    erased = depth_mm.copy()
    for column, row, z in map(camera.project, centers_mm):
        radius_px = _ERASED_RADIUS_MM * camera.fx / z
        rows, columns = (slice(max(int(x - radius_px), 0), max(int(x + radius_px), 0)) for x in (row, column))
        region = erased[rows, columns]
        region[abs(region - z) < _ERASED_RADIUS_MM] = 0
    return erased
