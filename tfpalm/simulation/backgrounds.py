"""Backgrounds that resemble rooms: walls, furniture, curtains, wallpaper and tiles."""

import string
from collections.abc import Sequence
from functools import cache

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from tfpalm.simulation.clutter import CLUTTER_PIXELS, sample_clutter
from tfpalm.simulation.imaging import apply_blur, sample_smooth_noise
from tfpalm.simulation.skin import sample_palm_texture

_SIZE = CLUTTER_PIXELS
_load_font = cache(ImageFont.load_default)


def sample_background_texture(rng: np.random.Generator, photos: Sequence[np.ndarray] = ()) -> np.ndarray:
    """Sample a square uint8 image: a room, abstract clutter, a close-up of skin, or a crop of one of `photos`."""
    selector = rng.random()
    if selector < 0.3:
        return sample_clutter(rng)
    if selector < 0.35:
        skin = Image.fromarray(sample_palm_texture(rng).astype(np.float32)).resize((_SIZE, _SIZE))
        image = 0.5 * np.exp(np.asarray(skin) + rng.uniform(0.02, 0.15) * sample_smooth_noise(rng, _SIZE, 5))
    elif selector < 0.45 and photos:
        photo = photos[int(rng.integers(len(photos)))]
        edge = int(min(photo.shape) * rng.uniform(0.3, 1))
        top, left = (rng.integers(length - edge + 1) for length in photo.shape)
        return np.asarray(Image.fromarray(photo[top : top + edge, left : left + edge]).resize((_SIZE, _SIZE)))
    else:
        image = _sample_room(rng)
    return (255 * image).clip(0, 255).astype(np.uint8)


def add_finger_like_pattern(rng: np.random.Generator, scene: np.ndarray) -> np.ndarray:
    """Return the square linear `scene` with a row of letters or strokes in its upper half, often above a smooth region.

    Print on a shirt, hair, folds and railings have this layout, which is also that of fingers above a palm.
    """
    size = len(scene)
    strokes, region = (Image.new("L", (size, size)) for _ in range(2))
    draw, base_y = ImageDraw.Draw(strokes), size * rng.uniform(0.42, 0.6)
    if rng.random() < 0.35:
        text = "".join(rng.choice(list(string.ascii_uppercase), rng.integers(3, 9)))
        font = _load_font(int(rng.integers(size // 6, size // 2)))
        draw.text((size / 2, base_y), text, 255, font, "ms", stroke_width=int(rng.integers(3)))
    else:
        count, spacing = rng.integers(3, 14), size * rng.uniform(0.05, 0.16)
        fan, lean, bend = rng.normal((0.3, 0, 0), (0.6, 0.3, 0.4))
        for x in spacing * (np.arange(count) - (count - 1) / 2 + rng.normal(0, 0.2, count)):
            angles = lean + fan * x / size + (bend + rng.normal(0, 0.2)) * np.linspace(-1, 1, 5)
            steps = -1j * np.exp(1j * angles) * size * rng.uniform(0.04, 0.16)
            path = size / 2 + x + 1j * (base_y + rng.normal(0, 2)) + np.append(0, np.cumsum(steps))
            draw.line(path.view(float).tolist(), int(rng.integers(120, 256)), int(spacing * rng.uniform(0.1, 0.8)) + 1)
    if rng.random() < 0.7:
        radii = size * rng.uniform(0.25, 0.8, 7)
        corners = size / 2 + 1j * base_y + radii * np.exp(1j * np.linspace(0, np.pi, 7)) + rng.normal(0, 3, 7) * 1j
        ImageDraw.Draw(region).polygon(corners.view(float).tolist(), 255)
    mean, rotation_deg = scene.mean(), rng.normal(0, 12)
    for mask, level in ((region, rng.lognormal(0, 0.7)), (strokes, rng.lognormal(-0.2, 1.2))):
        opacity = apply_blur(np.asarray(mask.rotate(rotation_deg), np.float32) / 255, rng.uniform(0.5, 1.3))
        shading = np.exp(rng.uniform(0.05, 0.4) * sample_smooth_noise(rng, size, int(rng.integers(3, 12))))
        scene = scene + opacity * (mean * level * shading - scene)
    return scene.astype(np.float32)


def _sample_room(rng: np.random.Generator) -> np.ndarray:
    image = _sample_material(rng)
    for _ in range(rng.integers(0, 7)):
        (left, right), (top, bottom) = np.sort(rng.integers(-60, _SIZE + 60, (2, 2)).clip(0, _SIZE))
        image[top:bottom, left:right] = _sample_material(rng)[top:bottom, left:right]
    canvas = Image.fromarray(image.astype(np.float32))
    draw = ImageDraw.Draw(canvas)
    for _ in range(rng.integers(0, 25)):
        start, level, selector = rng.uniform(0, _SIZE, 2), rng.random(), rng.random()
        extent = rng.exponential(25, 2) + 2
        box = [*start, *(start + extent)]
        if selector < 0.4:
            direction = np.exp(1j * (rng.integers(4) * np.pi / 2 + rng.normal(0, rng.choice([0.03, 0.6]))))
            end = start + rng.uniform(30, 250) * np.array([direction.real, direction.imag])
            draw.line([*start, *end], level, int(rng.integers(1, 5)))
        elif selector < 0.85:
            draw.rectangle(box, level if selector < 0.7 else None, rng.random(), int(rng.integers(1, 4)))
        else:
            draw.ellipse(box, level)
    shading = np.exp(rng.uniform(0, 0.25) * sample_smooth_noise(rng, _SIZE, 4))
    return apply_blur(np.asarray(canvas) * shading, rng.uniform(0.5, 1.4))


def _sample_material(rng: np.random.Generator) -> np.ndarray:
    """Sample paint, a curtain, wallpaper, a checkerboard or a blotched print."""
    selector, level, contrast = rng.random(), rng.uniform(0.1, 0.9), np.exp(rng.uniform(-3, -0.5))
    if selector < 0.35:
        return level * np.exp(0.03 * rng.random() * sample_smooth_noise(rng, _SIZE, 100))
    if selector < 0.58:
        noise = sample_smooth_noise(rng, _SIZE, int(rng.integers(15, 90)))
        pattern = np.asarray(Image.fromarray(noise[: rng.integers(2, 24)]).resize((_SIZE, _SIZE), 2))
        pattern = pattern if rng.random() < 0.75 else pattern.T
    elif selector < 0.76:
        period = int(rng.choice([8, 16, 32, 64]))
        motif = np.tanh(rng.uniform(1, 4) * (sample_smooth_noise(rng, period, int(rng.integers(3, 12))) - rng.random()))
        pattern = np.tile(motif, (_SIZE // period,) * 2)
    elif selector < 0.82:
        wave = np.sign(np.sin(np.arange(_SIZE) * rng.uniform(0.15, 0.9) + 0.1))
        pattern = 1.5 * np.outer(wave, wave)
    else:
        pattern = 1.5 * np.tanh(
            rng.uniform(1, 5) * (sample_smooth_noise(rng, _SIZE, int(rng.integers(12, 90))) - rng.random())
        )
    return level * np.exp(contrast * pattern)
