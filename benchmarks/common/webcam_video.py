"""Simulated webcam video of real hands from 11k Hands, before real faces, torsos and rooms that training never saw."""

import io
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import cv2
import numpy as np
from PIL import Image, ImageOps

WIDTH, HEIGHT, FOCAL_LENGTH_PIXELS = 640, 480, 600
FRAME_INTERVAL_S = 0.1
# 11k Hands' 1600x1200 images are reduced to this, which gives a palm ROI of about 130 pixels.
_SPRITE_SIZE = (533, 400)
_JPEG_QUALITY = 80
# Regions without a hand, model-labeled: a file of the data directory, and (left, top, right, bottom) as fractions.
BACKGROUND_REGIONS = {
    "room": [
        ("senz3d/palms/S1/01.jpg", (0, 0.3, 0.39, 1)),
        ("senz3d/palms/S3/26.jpg", (0, 0.4, 0.22, 1)),
        ("hagrid/stop/stop_00006.jpg", (0.52, 0, 1, 0.7)),
        ("hagrid/palm/palm_00012.jpg", (0, 0.05, 0.75, 0.5)),
        ("hagrid/stop/stop_00014.jpg", (0, 0.3, 0.42, 1)),
    ],
    "face": [
        ("senz3d/palms/S1/01.jpg", (0.68, 0.05, 1, 0.7)),
        ("senz3d/palms/S3/11.jpg", (0.62, 0.12, 1, 0.72)),
        ("hagrid/palm/palm_00004.jpg", (0, 0.15, 0.45, 0.85)),
        ("hagrid/fist/fist_00002.jpg", (0.55, 0.05, 1, 0.65)),
        ("hagrid/fist/fist_00012.jpg", (0, 0, 0.45, 0.8)),
        ("hagrid/stop_inverted/stop_inverted_00000.jpg", (0, 0.1, 0.6, 0.8)),
        ("hagrid/stop_inverted/stop_inverted_00002.jpg", (0.55, 0.1, 1, 0.8)),
    ],
    "torso": [
        ("senz3d/palms/S3/01.jpg", (0, 0, 0.33, 0.5)),
        ("senz3d/palms/S1/01.jpg", (0.68, 0.55, 0.95, 1)),
        ("senz3d/palms/S3/11.jpg", (0.58, 0.55, 0.98, 1)),
        ("hagrid/fist/fist_00014.jpg", (0.4, 0.5, 0.9, 1)),
    ],
}


@dataclass(frozen=True)
class Condition:
    """The capture conditions of a presentation.

    Attributes:
        background: A key of `BACKGROUND_REGIONS`, or None for a plain wall.
        tilt_deg: The hand's rotation out of the image plane, about a random axis.
        exposure: The factor on all intensities.
        noise_std: The sensor's temporal noise, in gray levels.
        blur_pixels: The length of the motion blur in every frame. Its direction follows the hand's movement.
        is_mirrored: Whether the camera flips its image.
    """

    background: str | None = None
    tilt_deg: float = 0.0
    exposure: float = 1.0
    noise_std: float = 1.5
    blur_pixels: int = 0
    is_mirrored: bool = False


CONDITIONS = {
    "plain wall": Condition(),
    "room": Condition("room"),
    "face": Condition("face"),
    "torso": Condition("torso"),
    "tilted by 40°": Condition(tilt_deg=40),
    "dim": Condition(exposure=0.3, noise_std=4),
    "motion blur": Condition(blur_pixels=9),
    "mirrored": Condition(is_mirrored=True),
}


def load_hand_sprite(path: Path) -> np.ndarray:
    """Return the (intensity, opacity) channels of a hand on white, fingers up, with its last row repeated as an arm."""
    image = Image.open(path)
    image.draft("RGB", _SPRITE_SIZE)
    image = image.resize(_SPRITE_SIZE, Image.Resampling.LANCZOS).rotate(180)
    red, _, blue = np.moveaxis(np.asarray(image, np.float32), 2, 0)
    # Skin has a higher red-blue difference than the white background and its shadows. A sleeve is dark.
    mask = cv2.morphologyEx(((red - blue > 18) | (red < 150)).astype(np.uint8), cv2.MORPH_CLOSE, np.ones((3, 3)))
    opacity = cv2.GaussianBlur(cv2.erode(mask, np.ones((2, 2))).astype(np.float32), (0, 0), 0.8)
    sprite = np.dstack([0.85 * np.asarray(image.convert("L"), np.float32), opacity])
    return np.pad(sprite, ((0, HEIGHT // 2), (0, 0), (0, 0)), mode="edge")


def sample_background(data: Path, kind: str | None, rng: np.random.Generator) -> np.ndarray:
    """Return a scene of `kind`. A face or a torso is pasted at the center of a room, so the hand covers part of it."""
    if kind is None:
        return np.tile(np.linspace(*rng.uniform(70, 230, 2), WIDTH, dtype=np.float32), (HEIGHT, 1))
    scene = ImageOps.fit(_sample_region(data, "room", rng), (WIDTH, HEIGHT))
    if kind != "room":
        subject = ImageOps.contain(_sample_region(data, kind, rng), (WIDTH, HEIGHT))
        scene.paste(subject, ((WIDTH - subject.width) // 2 + int(rng.integers(-130, 131)), 0))
    return np.asarray(scene, np.float32)


def generate_presentation(
    sprite: np.ndarray | None, background: np.ndarray, condition: Condition, rng: np.random.Generator, frame_count: int
) -> Iterator[np.ndarray]:
    """Yield grayscale frames in which the hand `sprite`, if any, sways before `background`."""
    # The roll in radians, the offsets in pixels and the logarithm of the scale.
    pose = rng.normal(0, (0.15, 25, 8, 0.05))
    tilt_axis_angle, velocity = rng.uniform(0, 2 * np.pi), rng.normal(0, 1, 4)
    for _ in range(frame_count):
        velocity = 0.7 * velocity + 0.7 * rng.normal(0, 1, 4)
        pose = pose + velocity * (0.012, 3, 3, 0.006)
        scene = background
        if sprite is not None:
            homography = _build_homography(pose, np.radians(condition.tilt_deg), tilt_axis_angle)
            intensity, opacity = cv2.split(cv2.warpPerspective(sprite, homography, (WIDTH, HEIGHT)))
            scene = background + opacity * (intensity - background)
        if condition.blur_pixels:
            scene = cv2.filter2D(scene, -1, _build_motion_kernel(condition.blur_pixels, velocity[1:3]))
        noisy = condition.exposure * scene + condition.noise_std * rng.standard_normal(scene.shape, np.float32)
        image = Image.fromarray(noisy.clip(0, 255).astype(np.uint8))
        (ImageOps.mirror(image) if condition.is_mirrored else image).save(
            file := io.BytesIO(), "JPEG", quality=_JPEG_QUALITY
        )
        yield np.asarray(Image.open(file))


def _sample_region(data: Path, kind: str, rng: np.random.Generator) -> Image.Image:
    file_name, box = BACKGROUND_REGIONS[kind][rng.integers(len(BACKGROUND_REGIONS[kind]))]
    return _load_region(data / file_name, box)


@cache
def _load_region(path: Path, box: tuple[float, ...]) -> Image.Image:
    image = Image.open(path).convert("L")
    return image.crop(tuple(np.multiply(box, image.size * 2).round()))


def _build_homography(pose: np.ndarray, tilt: float, tilt_axis_angle: float) -> np.ndarray:
    """Return the map from a sprite's pixels to the frame's, for a plane that is rotated about the palm's center."""
    roll, x, y, log_scale = pose
    tilt_vector = tilt * np.array([np.cos(tilt_axis_angle), np.sin(tilt_axis_angle), 0])
    rotation = cv2.Rodrigues(tilt_vector)[0] @ cv2.Rodrigues(np.array([0, 0, roll]))[0]
    to_palm_center = np.array([[1, 0, -_SPRITE_SIZE[0] / 2], [0, 1, -0.7 * _SPRITE_SIZE[1]], [0, 0, 1]])
    to_camera = np.column_stack([rotation[:, :2], (x, y + 70, FOCAL_LENGTH_PIXELS * np.exp(-log_scale))])
    intrinsics = np.array([[FOCAL_LENGTH_PIXELS, 0, WIDTH / 2], [0, FOCAL_LENGTH_PIXELS, HEIGHT / 2], [0, 0, 1]])
    return intrinsics @ to_camera @ to_palm_center


def _build_motion_kernel(length: int, direction: np.ndarray) -> np.ndarray:
    line = np.zeros((length, length), np.float32)
    line[length // 2] = 1
    matrix = cv2.getRotationMatrix2D((length // 2, length // 2), -np.degrees(np.arctan2(direction[1], direction[0])), 1)
    kernel = cv2.warpAffine(line, matrix, (length, length))
    return kernel / kernel.sum()
