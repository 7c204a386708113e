"""A fixed image, for timing devices and comparing their outputs."""

from PIL import Image

from tfedge.io.formats.images import read_image
from tfedge.palms.acquisition.landmarks import RotatedRoi
from tfedge.shipped import MODELS

# A simulated open right hand, and the approximate ROIs of the hand and its palm.
SAMPLE_IMAGE = MODELS / "sample.jpg"
SAMPLE_HAND_ROI, SAMPLE_PALM_ROI = RotatedRoi(315 + 225j, 215), RotatedRoi(312 + 285j, 66)


def load_sample_image() -> Image.Image:
    """Load `SAMPLE_IMAGE` as grayscale."""
    return read_image(SAMPLE_IMAGE).convert("L")
