"""Corruptions of real depth frames at three severities, in the manner of ImageNet-C.

They share no code with the simulator. Each takes a random generator, a float32 frame in millimeters with 0 for no
depth, the size of a pixel at the hand in millimeters, and a strength.
"""

import cv2
import numpy as np
from scipy import fft, ndimage


def add_white_noise(rng, depth, pixel_mm, sigma_mm):
    return depth + (depth > 0) * rng.normal(0, sigma_mm, depth.shape)


def add_outliers(rng, depth, pixel_mm, fraction):
    return np.where(rng.random(depth.shape) < fraction, rng.uniform(1, 3000, depth.shape), depth)


def add_background_noise(rng, depth, pixel_mm, fraction):
    is_replaced = ((depth == 0) | (depth > 1500)) & (rng.random(depth.shape) < fraction)
    return np.where(is_replaced, rng.uniform(1, 3000, depth.shape), depth)


def drop_pixels(rng, depth, pixel_mm, fraction):
    return depth * (rng.random(depth.shape) > fraction)


def add_holes(rng, depth, pixel_mm, fraction):
    noise = _sample_smooth_noise(rng, depth.shape, 5 / pixel_mm)
    return depth * (noise > np.quantile(noise[::3, ::3], fraction))


def add_ripple(rng, depth, pixel_mm, amplitude_mm):
    return depth + (depth > 0) * amplitude_mm * _sample_smooth_noise(rng, depth.shape, 12 / pixel_mm)


def quantize_depth(rng, depth, pixel_mm, step_mm):
    return np.rint(depth / step_mm) * step_mm


def reduce_resolution(rng, depth, pixel_mm, coarse_pixel_mm):
    scale = min(pixel_mm / coarse_pixel_mm, 1)
    coarse = cv2.resize(depth, None, fx=scale, fy=scale, interpolation=cv2.INTER_NEAREST_EXACT)
    return cv2.resize(coarse, depth.shape[::-1], interpolation=cv2.INTER_NEAREST_EXACT)


def erode_edges(rng, depth, pixel_mm, radius_mm):
    filled, kernel = np.where(depth > 0, depth, np.float32(9000)), _build_disk(radius_mm / pixel_mm)
    return depth * (cv2.dilate(filled, kernel) - filled < 60)


def dilate_edges(rng, depth, pixel_mm, radius_mm):
    nearest = cv2.erode(np.where(depth > 0, depth, np.float32(9000)), _build_disk(radius_mm / pixel_mm))
    return cv2.bilateralFilter(nearest, -1, 25, radius_mm / pixel_mm) * (nearest < 9000)


def add_motion_blur(rng, depth, pixel_mm, length_mm):
    """Average the valid depth along a line, as a time-of-flight exposure of a moving scene does."""
    angle = rng.uniform(0, np.pi)
    offsets = np.outer(np.linspace(-0.5, 0.5, 5) * length_mm / pixel_mm, (np.sin(angle), np.cos(angle)))
    frames = np.array([np.roll(depth, offset, (0, 1)) for offset in np.rint(offsets).astype(int)])
    # Near surfaces return more light, so they get a higher weight.
    weights = (frames > 0) / np.maximum(frames, 1) ** 2
    return (frames * weights).sum(axis=0) / (weights.sum(axis=0) + 1e-20) * ((frames > 0).sum(axis=0) > 1)


def drop_scan_lines(rng, depth, pixel_mm, fraction):
    return depth * (rng.random((len(depth), 1)) > fraction)


def add_interference(rng, depth, pixel_mm, amplitude_mm):
    """Add the nearly horizontal bands that a second time-of-flight camera causes."""
    rows, columns = np.indices(depth.shape)
    phase = (rows + rng.uniform(-0.3, 0.3) * columns) * pixel_mm / rng.uniform(15, 40) + rng.random()
    return depth + (depth > 0) * amplitude_mm * np.sin(2 * np.pi * phase)


def compress_depth(rng, depth, pixel_mm, step_mm):
    """Quantize the DCT of 8x8 blocks, as a lossy video codec does. The validity mask is sent losslessly."""
    padded = np.pad(depth, [(0, -length % 8) for length in depth.shape], mode="edge")
    coefficients = fft.dctn(padded.reshape(len(padded) // 8, 8, -1, 8), axes=(1, 3), norm="ortho")
    decoded = fft.idctn(np.rint(coefficients / step_mm) * step_mm, axes=(1, 3), norm="ortho").reshape(padded.shape)
    return decoded[: depth.shape[0], : depth.shape[1]] * (depth > 0)


# Each corruption's function, and its strength at the three severities.
SIMULATED = {
    "white noise, mm": (add_white_noise, (3, 6, 10)),
    "outliers, fraction": (add_outliers, (0.01, 0.03, 0.08)),
    "background noise, fraction": (add_background_noise, (0.1, 0.4, 1)),
    "dropped pixels, fraction": (drop_pixels, (0.1, 0.25, 0.45)),
    "holes, fraction": (add_holes, (0.05, 0.12, 0.25)),
    "ripple, mm": (add_ripple, (2, 4, 8)),
    "quantization, mm": (quantize_depth, (6, 12, 20)),
    "low resolution, mm a pixel": (reduce_resolution, (5, 7, 10)),
    "eroded edges, mm": (erode_edges, (1.5, 3, 5)),
    "fattening, mm": (dilate_edges, (2, 4, 7)),
}
NEVER_SIMULATED = {
    "motion blur, mm": (add_motion_blur, (6, 12, 24)),
    "missing scan lines, fraction": (drop_scan_lines, (0.1, 0.2, 0.35)),
    "interference bands, mm": (add_interference, (4, 8, 14)),
    "compression, mm": (compress_depth, (25, 60, 140)),
}


def _sample_smooth_noise(rng, shape, sigma_px):
    step = max(int(sigma_px / 2), 1)
    coarse = ndimage.gaussian_filter(rng.normal(size=np.array(shape) // step + 1), sigma_px / step)
    return cv2.resize(coarse / coarse.std(), shape[::-1])


def _build_disk(radius_px):
    offsets = np.arange(-int(radius_px + 0.5), int(radius_px + 0.5) + 1)
    return (np.hypot(offsets, offsets[:, None]) <= max(radius_px, len(offsets) // 2)).astype(np.uint8)
