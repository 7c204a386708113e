"""Cropping rotated ROIs from an image of any size."""

import math

import numpy as np
from PIL import Image

from tfedge.palms.acquisition.landmarks import RotatedRoi


def crop_rotated_roi(image: Image.Image, roi: RotatedRoi, size: int) -> np.ndarray:
    """Return `roi` of a grayscale `image` as (size, size) float32, with 0 outside the image.

    The source region is first reduced to about the output's scale, to avoid aliasing.
    """
    scale = roi.edge_length / size
    radius = abs(roi.half_axis.real) + abs(roi.half_axis.imag) + scale
    x, y = roi.center.real + 0.5, roi.center.imag + 0.5
    left, top = max(math.floor(x - radius), 0), max(math.floor(y - radius), 0)
    right, bottom = min(math.ceil(x + radius), image.width), min(math.ceil(y + radius), image.height)
    if left >= right or top >= bottom:
        return np.zeros((size, size), np.float32)
    # Integer factors are much faster than others. The rotation then samples at a step of under two pixels, which is
    # fine enough.
    factor = max(1, round(scale - 0.1))
    region = image.reduce(factor, (left, top, right, bottom))
    pixel_step = roi.half_axis * 2 / size / factor
    corner = complex(x - left, y - top) / factor - pixel_step * (1 + 1j) * size / 2
    matrix = pixel_step.real, -pixel_step.imag, corner.real, pixel_step.imag, pixel_step.real, corner.imag
    crop = region.transform((size, size), Image.Transform.AFFINE, matrix, Image.Resampling.BILINEAR)
    return np.asarray(crop, np.float32)
