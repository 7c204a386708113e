"""Competitive Coding (Kong and Zhang, 2004), a training-free palmprint baseline for the block matcher."""

import numpy as np
from scipy.signal import fftconvolve

from tfedge.palms.matching.block_matcher import normalize_features

ANGLES = np.arange(6) * np.pi / 6
# In pixels of a 120x120 palm ROI.
SIGMA, WAVELENGTH, KERNEL_RADIUS = 2.6, 11.0, 12


def build_gabor_kernel(angle):
    """Return the zero-mean even Gabor kernel for a line at `angle`, with an aspect ratio of 2."""
    y, x = np.mgrid[-KERNEL_RADIUS : KERNEL_RADIUS + 1, -KERNEL_RADIUS : KERNEL_RADIUS + 1]
    across, along = x * np.cos(angle) + y * np.sin(angle), y * np.cos(angle) - x * np.sin(angle)
    envelope = np.exp(-(across**2 + (along / 2) ** 2) / (2 * SIGMA**2))
    carrier = np.cos(2 * np.pi * across / WAVELENGTH)
    return envelope * (carrier - np.sum(envelope * carrier) / envelope.sum())


def compute_compcodes(images):
    """Return (N, 30, 30, 3) feature maps of `images` (N, 120, 120, 1): the orientation of the darkest line in each
    cell.

    An orientation is encoded as three signs, whose dot product decreases linearly with the angular difference.
    """
    images = images[..., 0].astype(np.float32)
    responses = [
        fftconvolve(images, build_gabor_kernel(angle)[None], "same", axes=(1, 2))[:, 2::4, 2::4] for angle in ANGLES
    ]
    signs = np.where((np.argmin(responses, axis=0)[..., None] + np.arange(3)) % 6 < 3, 1, -1)
    return normalize_features((signs * (images[:, 2::4, 2::4, None] != 0)).astype(np.float32))
