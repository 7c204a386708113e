"""Hand detection in an image, without acquiring the palm."""

import numpy as np
from PIL import Image

from tfedge.palms.acquisition.acquire_call import Mode, Request, run_acquire
from tfedge.palms.acquisition.cropping import crop_rotated_roi
from tfedge.palms.acquisition.landmarks import LOCATOR_INPUT_PIXELS, MIRRORED_LANDMARKS, HandDetection, RotatedRoi
from tfedge.runtime.runner import InferenceFn

# Landmarks are unreliable if their ROI differs from the network's input by more than this many half axes.
MAX_ROI_SHIFT = 0.16
_MAX_TRACKING_INFERENCES = 2


def find_hand(run: InferenceFn, image: Image.Image) -> HandDetection | None:
    """Return the first open palm in the grayscale `image`, or else any other hand, or None."""
    return run_acquire(run, np.asarray(image), Request(Mode.LOCATE)).hand


def track_hand(run: InferenceFn, pixels: np.ndarray, previous_roi: RotatedRoi) -> HandDetection | None:
    """Return the open palm near the `previous_roi` of a hand, or None. It costs a third as much as `acquire`."""
    image, roi = Image.fromarray(pixels), previous_roi
    for _ in range(_MAX_TRACKING_INFERENCES):
        hand = estimate_landmarks(run, crop_rotated_roi(image, roi, LOCATOR_INPUT_PIXELS), roi)
        if hand.get_probability("right", "left") <= 0.5:
            break
        if roi.distance_to(hand.roi) <= MAX_ROI_SHIFT:
            return hand
        roi = hand.roi
    return None


def contains_whole_hand(run: InferenceFn, pixels: np.ndarray) -> bool:
    """Return whether the grayscale `pixels` contain a whole hand, as opposed to a crop of a palm."""
    return run_acquire(run, pixels, Request(Mode.CROP)).hand is not None


def estimate_landmarks(run: InferenceFn, crop: np.ndarray, roi: RotatedRoi) -> HandDetection:
    """Run the signature `landmarks` on `crop`, which holds the pixels of `roi` with a roughly upright hand."""
    outputs = run("landmarks", view=crop)
    return HandDetection(roi.to_image_coordinates(outputs["points"]), outputs["verdict"])


def estimate_averaged_landmarks(run: InferenceFn, crop: np.ndarray, roi: RotatedRoi) -> HandDetection:
    """Return the result of `estimate_landmarks`, with its landmarks averaged with those of the flipped `crop`."""
    hand, flipped = estimate_landmarks(run, crop, roi), run("landmarks", view=np.ascontiguousarray(crop[:, ::-1]))
    unflipped_landmarks = roi.to_image_coordinates(flipped["points"][MIRRORED_LANDMARKS] * (-1, 1))
    return hand._replace(landmarks=(hand.landmarks + unflipped_landmarks) / 2)
