"""Simulated images of whole hands, for the demo and the tests. Each subject has a unique skin texture."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from PIL import Image

from tfedge.palms.acquisition.landmarks import FINGER_BASES, WRIST, RotatedRoi, compute_palm_roi
from tfpalm.simulation import hand_sprites
from tfpalm.simulation.clutter import sample_clutter
from tfpalm.simulation.hand_sprites import HandSprite
from tfpalm.simulation.imaging import (
    apply_camera_response,
    compute_roi_coordinates,
    sample_bilinear,
    sample_smooth_noise,
)
from tfpalm.simulation.skin import TEXTURE_PIXELS, sample_palm_texture

WIDTH, HEIGHT = 640, 480
_ROWS = slice((WIDTH - HEIGHT) // 2, (WIDTH + HEIGHT) // 2)
_FLOAT32 = np.float32


class SimulatedSubject(NamedTuple):
    """A subject's open right `hand`, its depth map in millimeters, and the `skin` texture of its palm."""

    hand: HandSprite
    depth_mm: np.ndarray
    skin: np.ndarray


def create_subject(index: int, seed: int = 0) -> SimulatedSubject:
    """Create the subject that `index` and `seed` determine."""
    rng = np.random.default_rng((seed, index, 0, 1))
    return SimulatedSubject(*hand_sprites.render_sprite_with_depth(rng, "palm"), sample_palm_texture(rng))


def generate_subject_images(
    count: int, image_count: int, seed: int = 0, hand: str = "right"
) -> Iterator[tuple[str, list[np.ndarray]]]:
    """Yield the name and the uint8 grayscale images of `count` subjects. `hand="mixed"` alternates handedness."""
    for index in range(count):
        sprite, _, skin = create_subject(index, seed)
        images = [
            render_hand_image(np.random.default_rng((seed, index, i + 1, 1)), sprite, skin) for i in range(image_count)
        ]
        is_left = hand == "left" or (hand == "mixed" and index % 2)
        yield f"person{seed}-{index:04d}", [image[:, ::-1] if is_left else image for image in images]


def render_hand_image(
    rng: np.random.Generator, hand: HandSprite, skin: np.ndarray | None = None, tilt_deg: float = 25
) -> np.ndarray:
    """Render `hand` on a random background, with random position, rotation and lighting. `skin` textures its palm."""
    intensity, opacity = warp_sprite(hand, skin, compute_sprite_coordinates(sample_image_roi(rng, hand, tilt_deg)))
    background, illumination = sample_background(rng)
    return apply_camera_response(
        rng, ((background * (1 - opacity) + intensity) * illumination).astype(_FLOAT32), 3
    ).astype(np.uint8)


def sample_image_roi(rng: np.random.Generator, hand: HandSprite, tilt_deg: float = 25) -> RotatedRoi:
    """Sample the ROI of the sprite `hand` that spans the image width, rotated by at most `tilt_deg`."""
    wrist, top = hand.landmarks[WRIST], hand.landmarks[FINGER_BASES].mean()
    half_size = abs(top - wrist) * WIDTH / 2 / rng.uniform(150, 200)
    center = wrist + 0.8 * (top - wrist) + complex(*rng.normal(0, 4, 2))
    return RotatedRoi(center, half_size * np.exp(1j * np.radians(rng.uniform(-tilt_deg, tilt_deg))))


def compute_sprite_coordinates(roi: RotatedRoi) -> np.ndarray:
    """Return the sprite coordinates of each pixel of the image that `roi` defines."""
    return compute_roi_coordinates(roi, WIDTH)[_ROWS]


def warp_sprite(hand: HandSprite, skin: np.ndarray | None, coordinates: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the intensity and the opacity of `hand` at `coordinates`, with the palm texture `skin`."""
    intensity, opacity = (
        sample_bilinear(layer, coordinates) / _FLOAT32(255) for layer in (hand.intensity, hand.opacity)
    )
    if skin is not None:
        palm = compute_palm_roi(hand.landmarks)
        intensity *= np.exp(
            sample_bilinear(skin, (coordinates - palm.center) / palm.half_axis * 60 + TEXTURE_PIXELS / 2 * (1 + 1j))
        )
    return intensity, opacity


def sample_background(rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Sample a background image, and the illumination of both the background and the hand."""
    wall = np.asarray(Image.fromarray(sample_clutter(rng)).resize((WIDTH, WIDTH)), _FLOAT32)[_ROWS] / 255
    background = rng.choice([0.05, 0.9]) + rng.uniform(0, 0.4) * (wall - 0.5)
    return background, rng.uniform(0.75, 1) * np.exp(0.08 * sample_smooth_noise(rng, WIDTH, 3)[_ROWS])
