"""Hand landmarks in an image, and the ROIs that are derived from them.

Image coordinates are complex numbers, column + row * 1j, so that rotation and scaling are one multiplication.
"""

from typing import NamedTuple

import numpy as np

LOCATOR_INPUT_PIXELS, PALM_PIXELS = 96, 120
# The locator's output classes. The first two are open palms.
HAND_CLASSES = ("right", "left", "back", "closed", "none")
# The wrist, the bases of the four fingers, and their tips. Fingers are ordered from left to right when they point up,
# for either hand, so that an error in handedness moves no landmark.
WRIST, FINGER_BASES, MIDDLE_TIPS = 0, slice(1, 5), slice(6, 8)
LANDMARK_COUNT = 9
# The index of each landmark after a horizontal flip.
MIRRORED_LANDMARKS = [0, 4, 3, 2, 1, 8, 7, 6, 5]
# The distance from the index finger's base to the little finger's, in palm lengths.
_FINGER_BASE_SPAN = 0.63


class RotatedRoi(NamedTuple):
    """A rotated square: its `center`, and the vector `half_axis` from there to the midpoint of its right edge."""

    center: complex
    half_axis: complex

    @property
    def edge_length(self) -> float:
        return 2 * abs(self.half_axis)

    def distance_to(self, other: "RotatedRoi") -> float:
        """Return the larger of the changes in `center` and `half_axis` to `other`, as a fraction of `half_axis`."""
        return max(abs(other.center - self.center), abs(other.half_axis - self.half_axis)) / abs(self.half_axis)

    def to_image_coordinates(self, points: np.ndarray) -> np.ndarray:
        """Convert (N, 2) `points`, normalized to [-1, 1] across the ROI, to complex image coordinates."""
        return self.center + self.half_axis * (points[:, 0] + 1j * points[:, 1])


class HandDetection(NamedTuple):
    """A detected hand: its `landmarks` as column + row * 1j, and the probability of each of `HAND_CLASSES`."""

    landmarks: np.ndarray
    class_probabilities: np.ndarray

    def get_probability(self, *hand_classes: str) -> float:
        """Return the total probability of `hand_classes`."""
        return float(sum(self.class_probabilities[HAND_CLASSES.index(hand_class)] for hand_class in hand_classes))

    @property
    def length(self) -> float:
        """The distance from the wrist to the tips of the middle and ring fingers, in the unit of `landmarks`."""
        return float(abs(self.landmarks[MIDDLE_TIPS].mean() - self.landmarks[WRIST]))

    @property
    def roi(self) -> RotatedRoi:
        """The upright ROI of the whole hand."""
        return compute_hand_roi(complex(self.landmarks[WRIST]), complex(self.landmarks[FINGER_BASES].mean()))

    def compute_shape_distance(self, other: "HandDetection") -> float:
        """Return the largest distance between corresponding landmarks, each within its hand's ROI, in half axes."""
        first, second = ((hand.landmarks - hand.roi.center) / hand.roi.half_axis for hand in (self, other))
        return float(np.abs(first - second).max())


def compute_hand_roi(wrist: complex, finger_base_center: complex) -> RotatedRoi:
    """Return the upright ROI of a whole hand, given its `wrist` and the mean of its finger bases."""
    palm_axis = finger_base_center - wrist
    return RotatedRoi(wrist + 0.88 * palm_axis, 1.15j * palm_axis)


def compute_palm_roi(landmarks: np.ndarray) -> RotatedRoi:
    """Return the upright ROI of the skin that is matched.

    The image border or a sleeve often hides the wrist, so the row of finger bases has the same weight in the axis.
    """
    bases = landmarks[FINGER_BASES]
    base_center = bases.mean()
    base_axis = (3 * (bases[3] - bases[0]) + bases[2] - bases[1]) * 0.3
    palm_axis = (base_center - landmarks[WRIST] - 1j * base_axis / _FINGER_BASE_SPAN) / 2
    return RotatedRoi(complex(base_center - 0.43 * palm_axis), complex(0.36j * palm_axis))
