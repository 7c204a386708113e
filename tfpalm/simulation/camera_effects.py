"""The optics, exposure, noise and compression of cheap cameras, at the scale of the locators' input."""

import io

import numpy as np
from PIL import Image

from tfpalm.simulation.imaging import apply_blur, sample_smooth_noise

_F = np.float32


def capture_scene(rng: np.random.Generator, scene: np.ndarray, is_magnified: bool) -> np.ndarray:
    """Convert the square linear `scene`, in which skin has a radiance near 1, to gray levels in [0, 255].

    `is_magnified` is set for a crop. Downsampling a whole frame hides most of its blur and compression.
    """
    size, visibility = len(scene), 1 if is_magnified else 0.25
    if rng.random() < 0.1 * visibility:
        scene = _apply_motion_blur(rng, scene)
    if rng.random() < 0.2:
        # Bloom and veiling glare.
        scene = (
            scene
            + _F(rng.uniform(0, 0.2)) * apply_blur(np.minimum(scene, 8), int(rng.integers(2, 12)))
            + _F(rng.uniform(0, 0.3))
        )
    selector = rng.random()
    is_dim = selector < 0.22
    skin_level = (
        rng.uniform(0.06, 0.3) if is_dim else rng.uniform(0.3, 0.8) if selector < 0.88 else rng.uniform(0.8, 1.15)
    )
    # Rounding in compositing can leave a black pixel just below 0.
    image = _F(skin_level) * np.maximum(scene, 0) ** _F(rng.uniform(0.36, 0.7))
    if rng.random() < 0.5:
        # A tone curve's shoulder.
        image = image / np.sqrt(np.sqrt(1 + np.square(np.square(image)))) * _F(1.1)
    image = apply_blur(
        np.minimum(image, 1), rng.uniform(0.6, 1.6) if rng.random() < 0.18 * visibility else 0.6 * rng.random()
    )
    if rng.random() < 0.25:
        image = image + _F(rng.uniform(0.3, 1.5)) * (image - apply_blur(image, rng.uniform(0.8, 2.5)))
    image = image * _F(255)
    if rng.random() < 0.12:
        image = image * _F(rng.uniform(0.3, 0.8)) + _F(rng.uniform(0, 60))
    noise_std = _F((3 if is_dim else 7) * visibility**0.5 * rng.random() ** 3)
    cells = size if rng.random() < 0.6 else int(rng.integers(30, 80))
    noise = rng.standard_normal((size, size), _F) if cells == size else sample_smooth_noise(rng, size, cells)
    image = np.rint(image + noise_std * noise).clip(0, 255)
    return _apply_jpeg(rng, image) if rng.random() < 0.12 * visibility else image


def _apply_motion_blur(rng: np.random.Generator, scene: np.ndarray) -> np.ndarray:
    size, displacement = len(scene), rng.uniform(1, 3.5) * np.exp(2j * np.pi * rng.random())
    padded, offsets = np.pad(scene, 4, "edge"), np.rint(np.linspace(-1, 1, 6) * displacement + 4 + 4j)
    return np.mean([padded[int(o.imag) :, int(o.real) :][:size, :size] for o in offsets], axis=0)


def _apply_jpeg(rng: np.random.Generator, image: np.ndarray) -> np.ndarray:
    """Compress `image` at a random scale, since a crop's pixels are not the camera's."""
    size, stream = len(image), io.BytesIO()
    source_size = int(size * rng.uniform(0.7, 2))
    source = Image.fromarray(image.astype(np.uint8)).resize((source_size, source_size), Image.Resampling.BILINEAR)
    source.save(stream, "JPEG", quality=int(rng.integers(20, 80)))
    return np.asarray(Image.open(stream).resize((size, size), Image.Resampling.BILINEAR), _F)
