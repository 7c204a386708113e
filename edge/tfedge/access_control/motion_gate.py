"""Frame differencing that skips hand detection on an empty scene: the slowest input, and the most frequent."""

import math

import numpy as np

# The number of cells along the image's shorter edge, and of sampled pixels along each edge of a cell.
_GRID_SIZE, _SAMPLES_PER_CELL = 24, 4
# A cell has changed if it differs by this fraction of 255 or, for other types than uint8, of the brightest cell.
_MIN_CHANGE = 0.025
# The detector may miss a hand in one frame and find it in the next, so it runs this often even on a static scene.
_DETECTION_INTERVAL_S = 0.25


class MotionGate:
    """A comparison of each image with the background: the last image in which the detector found no hand."""

    def __init__(self) -> None:
        self._background, self._last_detection_s = np.zeros(0), -math.inf

    def set_background(self, image: np.ndarray | None, now_s: float) -> None:
        if image is not None:
            self._background, self._last_detection_s = _compute_cell_means(image), now_s

    def is_static_background(self, image: np.ndarray | None, now_s: float) -> bool:
        """Return whether `image` equals a recent background, so that detection can be skipped."""
        if image is None or now_s - self._last_detection_s >= _DETECTION_INTERVAL_S:
            return False
        cells = _compute_cell_means(image)
        if cells.shape != self._background.shape or not cells.size:
            return False
        white_level = 255 if image.dtype == np.uint8 else self._background.max()
        return bool(np.abs(cells - self._background).max() < _MIN_CHANGE * white_level)


def _compute_cell_means(image: np.ndarray) -> np.ndarray:
    step = max(1, min(image.shape[:2]) // (_GRID_SIZE * _SAMPLES_PER_CELL))
    samples = image[::step, ::step]
    row_count, column_count = (length // _SAMPLES_PER_CELL for length in samples.shape[:2])
    cropped = samples[: row_count * _SAMPLES_PER_CELL, : column_count * _SAMPLES_PER_CELL].astype(np.float32)
    return (
        cropped.reshape(row_count, _SAMPLES_PER_CELL, column_count, _SAMPLES_PER_CELL, *image.shape[2:])
        .mean(axis=1)
        .mean(axis=2)
    )
