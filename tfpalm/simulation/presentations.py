"""Simulated camera frames of bona fide presentations and print attacks."""

from collections.abc import Iterable, Iterator

import numpy as np

from tfedge.io.camera import Camera
from tfedge.io.frames import Frame
from tfedge.palms.acquisition.landmarks import FINGER_BASES, WRIST, RotatedRoi
from tfhand.simulation.sensors.depth_sensor import apply_sensor_noise, sample_base_sensor
from tfpalm.simulation.hand_images import (
    HEIGHT,
    WIDTH,
    SimulatedSubject,
    compute_sprite_coordinates,
    sample_background,
    sample_image_roi,
    warp_sprite,
)
from tfpalm.simulation.hand_sprites import SPRITE_PIXEL_MM, SPRITE_PIXELS
from tfpalm.simulation.imaging import apply_camera_response, sample_bilinear, sample_smooth_noise

CAMERA = Camera(615, 615, (WIDTH - 1) / 2, (HEIGHT - 1) / 2, (WIDTH, HEIGHT))
PRINT_ATTACK_TYPES = ("flat sheet", "bent sheet", "flat cut-out", "bent cut-out")
_SHEET_MASK = np.pad(np.ones((SPRITE_PIXELS - 50, SPRITE_PIXELS - 110), bool), ((10, 40), (55, 55)))
_FLOAT32 = np.float32


def generate_video_frames(
    rng: np.random.Generator, subjects: Iterable[SimulatedSubject], hold_frames: int = 20, gap_frames: int = 20
) -> Iterator[np.ndarray]:
    """Yield grayscale frames of a static scene in which each of `subjects` presents a hand.

    Each hand enters from below, stays for `hold_frames` frames, and is followed by `gap_frames` empty frames.
    """
    background, illumination = sample_background(rng)

    def render_frame(intensity: np.ndarray | float, opacity: np.ndarray | float) -> np.ndarray:
        # The camera response is constant across frames, and the noise is not.
        values = 255 * (background * (1 - opacity) + intensity) * illumination + 1.5 * rng.standard_normal(
            background.shape, _FLOAT32
        )
        return values.clip(0, 255).astype(np.uint8)

    for hand, _, skin in subjects:
        roi = sample_image_roi(rng, hand)
        random_walk = np.cumsum(rng.normal(0, 0.004, (hold_frames + 8, 4)), axis=0).view(complex)
        for (shift, rotation), vertical_offset in zip(
            random_walk, [1, 0.6, 0.3, 0.1, *[0] * hold_frames, 0.1, 0.3, 0.6, 1], strict=True
        ):
            center = roi.center + roi.half_axis * (shift - 1j * vertical_offset)
            coordinates = compute_sprite_coordinates(RotatedRoi(center, roi.half_axis * np.exp(rotation)))
            yield render_frame(*warp_sprite(hand, skin, coordinates))
        yield from (render_frame(0, 0) for _ in range(gap_frames))


def generate_rgbd_frames(
    rng: np.random.Generator, subject: SimulatedSubject, count: int, presentation_type: str = "hand"
) -> list[Frame]:
    """Generate `count` frames of a static presentation, with the noise of a random depth sensor.

    `presentation_type` is "hand" or one of `PRINT_ATTACK_TYPES`. A print is life-size and has the same image as the
    hand, so only depth distinguishes them.
    """
    hand, depth_mm, skin = subject
    roi = sample_image_roi(rng, hand)
    roi = roi._replace(half_axis=roi.half_axis * rng.uniform(1, 1.35))
    coordinates, distance_mm = compute_sprite_coordinates(roi), CAMERA.fx * SPRITE_PIXEL_MM * roi.edge_length / WIDTH
    intensity, opacity = warp_sprite(hand, skin, coordinates)
    palm = (hand.landmarks[WRIST] + hand.landmarks[FINGER_BASES].mean()) / 2
    if presentation_type == "hand":
        heights, surface_mask = depth_mm - depth_mm[round(palm.imag), round(palm.real)], depth_mm > 0
    else:
        rows, columns = np.indices((SPRITE_PIXELS, SPRITE_PIXELS))
        heights = sample_print_surface(
            rng, (columns + 1j * rows - palm) * SPRITE_PIXEL_MM, bent="bent" in presentation_type
        )
        surface_mask = depth_mm > 0 if "cut-out" in presentation_type else _SHEET_MASK
    coverage = sample_bilinear(surface_mask.astype(_FLOAT32), coordinates)
    surface = distance_mm + sample_bilinear((heights * surface_mask).astype(_FLOAT32), coordinates) / np.maximum(
        coverage, 1e-3
    )
    clean_depth = np.where(coverage > 0.5, surface, distance_mm + rng.uniform(120, 1500)).astype(_FLOAT32)

    background, illumination = sample_background(rng)
    image = apply_camera_response(
        rng, ((background * (1 - opacity) + intensity) * illumination).astype(_FLOAT32), 3
    ).astype(np.uint8)
    sensor = sample_base_sensor(rng, distance_mm, CAMERA.fx)
    return [
        Frame(apply_sensor_noise(rng, clean_depth, sensor), image, CAMERA, has_explicit_unit=True) for _ in range(count)
    ]


def sample_print_surface(rng: np.random.Generator, coordinates_mm: np.ndarray, bent: bool) -> np.ndarray:
    """Sample the heights in millimeters of a tilted sheet at `coordinates_mm`, given as x + y * 1j.

    If `bent` is set, the sheet is also rolled, waved or creased.
    """
    heights = (coordinates_mm * complex(*rng.normal(0, 0.17, 2))).real
    if not bent:
        return heights
    axis_mm = (coordinates_mm * np.exp(2j * np.pi * rng.random())).real
    deformations = (
        axis_mm**2 / (2 * rng.uniform(90, 400)),
        rng.uniform(3, 12) * np.sin(axis_mm / rng.uniform(25, 60) + rng.uniform(0, 6)),
        rng.uniform(0.08, 0.3) * np.abs(axis_mm - rng.normal(0, 30)),
    )
    deformation = rng.choice([-1, 1]) * deformations[rng.integers(len(deformations))].clip(max=120)
    return (
        heights
        + deformation
        + 0.7 * sample_smooth_noise(rng, max(heights.shape), 6)[: len(heights), : heights.shape[1]]
    )
