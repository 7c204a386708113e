"""Corruptions of real photographs at three severities, in the manner of ImageNet-C.

They share no code with the simulator. Each takes a random generator, a float32 gray image of at most 640 pixels with
levels in [0, 255], and a strength.
"""

import cv2
import numpy as np


def darken_image(rng, image, gain):
    return gain * image + rng.normal(0, 3, image.shape)


def overexpose_image(rng, image, gain):
    return gain * image


def reduce_contrast(rng, image, gain):
    return gain * image + (1 - gain) * 150


def add_white_noise(rng, image, sigma):
    return image + rng.normal(0, sigma, image.shape)


def apply_defocus(rng, image, sigma_px):
    return cv2.GaussianBlur(image, (0, 0), sigma_px)


def add_motion_blur(rng, image, length_px):
    kernel = np.eye(length_px, dtype=np.float32)[:: rng.choice([-1, 1])]
    return cv2.filter2D(image, -1, kernel / length_px)


def compress_jpeg(rng, image, quality):
    _, encoded = cv2.imencode(".jpg", image.astype(np.uint8), [cv2.IMWRITE_JPEG_QUALITY, quality])
    return cv2.imdecode(encoded, cv2.IMREAD_GRAYSCALE)


def add_shadow(rng, image, attenuation):
    rows, columns = np.indices(image.shape) - np.reshape(image.shape, (2, 1, 1)) / 2
    angle = rng.uniform(0, 2 * np.pi)
    return image * (1 - attenuation * (0.5 + 0.5 * np.tanh((np.cos(angle) * columns + np.sin(angle) * rows) / 8)))


def add_impulse_noise(rng, image, fraction):
    return np.where(rng.random(image.shape) < fraction, rng.choice([0, 255], image.shape), image)


def posterize_image(rng, image, step):
    return (image // step + 0.5) * step


def pixelate_image(rng, image, block_px):
    coarse = cv2.resize(image, None, fx=1 / block_px, fy=1 / block_px, interpolation=cv2.INTER_AREA)
    return cv2.resize(coarse, image.shape[::-1], interpolation=cv2.INTER_NEAREST_EXACT)


def add_flicker_bands(rng, image, amplitude):
    """Add the bands that a rolling shutter records under a flickering lamp."""
    return image * (1 + amplitude * np.sin(np.arange(len(image)) / 5 + rng.uniform(0, 6)))[:, None]


def equalize_locally(rng, image, clip_limit):
    return cv2.createCLAHE(clip_limit).apply(image.astype(np.uint8))


def denoise_image(rng, image, kernel_px):
    return cv2.medianBlur(image.astype(np.uint8), kernel_px)


# Each corruption's function, and its strength at the three severities.
COMMON = {
    "dim light, gain": (darken_image, (0.5, 0.3, 0.15)),
    "overexposure, gain": (overexpose_image, (1.2, 1.45, 1.8)),
    "low contrast, gain": (reduce_contrast, (0.5, 0.3, 0.15)),
    "white noise, levels": (add_white_noise, (5, 10, 20)),
    "defocus, sigma in pixels": (apply_defocus, (1, 2, 3)),
    "motion blur, diagonal pixels": (add_motion_blur, (4, 7, 11)),
    "JPEG, quality": (compress_jpeg, (40, 20, 10)),
    "shadow, attenuation": (add_shadow, (0.3, 0.5, 0.7)),
}
NEVER_SIMULATED = {
    "impulse noise, fraction": (add_impulse_noise, (0.005, 0.02, 0.05)),
    "posterization, step": (posterize_image, (8, 16, 32)),
    "pixelation, pixels": (pixelate_image, (2, 4, 6)),
    "flicker bands, amplitude": (add_flicker_bands, (0.05, 0.1, 0.2)),
    "local equalization, clip limit": (equalize_locally, (1.5, 3, 6)),
    "median denoising, pixels": (denoise_image, (3, 5, 9)),
}
