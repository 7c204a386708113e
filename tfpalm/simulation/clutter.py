"""Cluttered backgrounds from a dead-leaves model, which has the statistics of natural images."""

import numpy as np
from PIL import Image, ImageDraw

from tfpalm.simulation.imaging import apply_blur, sample_smooth_noise

CLUTTER_PIXELS = 256
_GRID = np.indices((CLUTTER_PIXELS, CLUTTER_PIXELS), np.float32) / CLUTTER_PIXELS


def sample_clutter(rng: np.random.Generator) -> np.ndarray:
    """Sample a square uint8 image that composites shape, stripe and noise layers through random masks."""
    image = _sample_layer(rng)
    for _ in range(rng.integers(1, 4)):
        mask = _sample_dead_leaves(rng, int(rng.integers(2, 14)), 30) > rng.uniform(0.3, 0.7)
        image = np.where(mask, _sample_layer(rng), image)
    image = image * np.exp(
        rng.uniform(0, 0.3) * sample_smooth_noise(rng, CLUTTER_PIXELS, 5)
        + rng.uniform(0, 0.15) * sample_smooth_noise(rng, CLUTTER_PIXELS, 20)
    )
    return (255 * apply_blur(image.astype(np.float32), rng.uniform(0.4, 1.6))).clip(0, 255).astype(np.uint8)


def _sample_layer(rng: np.random.Generator) -> np.ndarray:
    selector, level, contrast = rng.random(), rng.uniform(0.1, 0.9), rng.uniform(0.05, 0.5)
    if selector < 0.55:
        return level + 2 * contrast * (
            _sample_dead_leaves(rng, int(np.exp(rng.uniform(2, 6))), rng.uniform(2, 12)) - 0.5
        )
    if selector < 0.8:
        scales = rng.choice([4, 8, 16, 32, 64, 128], 3)
        return level + 0.3 * contrast * np.sum(
            [sample_smooth_noise(rng, CLUTTER_PIXELS, int(cells)) for cells in scales], axis=0
        )
    angle, count = rng.uniform(0, np.pi), rng.uniform(4, 50)
    warp = rng.uniform(0, 0.03) * sample_smooth_noise(rng, CLUTTER_PIXELS, 6)
    waves = [
        np.sin(2 * np.pi * count * (np.cos(a) * _GRID[0] + np.sin(a) * _GRID[1] + warp)) for a in (angle, angle + 1.6)
    ]
    pattern = waves[0] if rng.random() < 0.6 else np.maximum(*waves)
    return level + 0.6 * contrast * np.tanh(rng.uniform(1, 6) * (pattern - rng.uniform(0, 0.8)))


def _sample_dead_leaves(rng: np.random.Generator, count: int, min_size: float) -> np.ndarray:
    """Draw `count` boxes, discs, bars and polygons with gray levels in [0, 1]. Small shapes are the most frequent."""
    image = Image.new("L", (CLUTTER_PIXELS, CLUTTER_PIXELS), int(rng.integers(256)))
    draw, orientation = ImageDraw.Draw(image), rng.uniform(0, np.pi)
    for size in np.sort(min_size / rng.uniform(min_size / CLUTTER_PIXELS, 1, count) ** 0.8)[::-1]:
        center, gray_level, selector = complex(*rng.uniform(0, CLUTTER_PIXELS, 2)), int(rng.integers(256)), rng.random()
        aspect = rng.uniform(0.3, 1) if rng.random() < 0.65 else rng.uniform(0.02, 0.2)
        if selector < 0.55:
            outline = np.array([1 + 1j, 1 - 1j, -1 - 1j, -1 + 1j])
        else:
            outline = np.exp(1j * np.sort(rng.uniform(0, 2 * np.pi, 5 if selector < 0.7 else 30)))
        rotation = orientation + np.pi / 2 * rng.integers(2) if selector < 0.35 else rng.uniform(0, 2 * np.pi)
        corners = center + size * np.exp(1j * rotation) * (outline.real + 1j * aspect * outline.imag)
        draw.polygon(list(zip(corners.real, corners.imag, strict=True)), gray_level)
    return np.asarray(image, np.float32) / 255
