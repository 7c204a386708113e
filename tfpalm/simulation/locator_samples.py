"""Training samples for the two locators: simulated hands, people and rooms, under random light and cameras."""

import multiprocessing
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from typing import Any

import numpy as np

from tfedge.palms.acquisition.landmarks import (
    FINGER_BASES,
    HAND_CLASSES,
    LOCATOR_INPUT_PIXELS,
    MIRRORED_LANDMARKS,
    WRIST,
    RotatedRoi,
    compute_hand_roi,
    compute_palm_roi,
)
from tfedge.palms.filters import build_centered_grid
from tfpalm.simulation import hand_sprites
from tfpalm.simulation.backgrounds import add_finger_like_pattern, sample_background_texture
from tfpalm.simulation.camera_effects import capture_scene
from tfpalm.simulation.distractors import render_object_surface, render_person_surface
from tfpalm.simulation.hand_surfaces import render_hand_surface
from tfpalm.simulation.imaging import apply_blur, compute_roi_coordinates, sample_bilinear, sample_smooth_noise
from tfpalm.simulation.lighting import Lighting, composite_surface, sample_lighting, warp_gbuffer
from tfpalm.simulation.surfaces import (
    ALBEDO,
    AMBIENT_ACCESS,
    CHANNEL_COUNT,
    CLOTH,
    NORMAL_X,
    NORMAL_Y,
    OPACITY,
    ZERO_LEVEL,
    SurfaceSprite,
)

_FLOAT32 = np.float32
_SIZE = LOCATOR_INPUT_PIXELS
_GRID = build_centered_grid(_SIZE) / (_SIZE / 2)
# The fractions of the pre-rendered hands that are capsule sprites, as height maps and as images.
_HEIGHT_MAP_FRACTION, _CAPSULE_FRACTION = 0.1, 0.16
_NO_HAND_PROBABILITY = 0.25


class LocatorSampleGenerator:
    """Lights and composites pre-rendered surfaces, since rendering is slow and compositing is fast.

    Args:
        seed: Determines the surfaces and the backgrounds.
        sprite_count: The number of hands. There are a quarter as many backgrounds, and fewer people and objects.
        photos: Grayscale photographs without hands, as additional backgrounds.
        worker_count: The number of processes that render.
    """

    def __init__(
        self, seed: int, sprite_count: int = 8000, photos: Sequence[np.ndarray] = (), worker_count: int = 1
    ) -> None:
        def render_all(render: Callable[[np.random.Generator], Any], stream: int, count: int) -> list[Any]:
            rngs = [np.random.default_rng((seed, i, stream)) for i in range(count)]
            # The first call compiles the renderer, which the forked workers inherit.
            first = render(rngs[0])
            if worker_count == 1:
                return [first, *map(render, rngs[1:])]
            with ProcessPoolExecutor(worker_count, multiprocessing.get_context("fork")) as pool:
                return [first, *pool.map(render, rngs[1:], chunksize=32)]

        self._people = render_all(render_person_surface, 2, sprite_count // 16 + 1)
        self._objects = render_all(render_object_surface, 3, sprite_count // 24 + 1)
        self._backgrounds = render_all(partial(sample_background_texture, photos=photos), 1, sprite_count // 4 + 1)
        self._hands = render_all(_render_hand, 0, sprite_count)
        self._photo_hands = [hand for hand in self._hands if not hand.is_height_map]

    def generate_sample(self, rng: np.random.Generator, upright: bool) -> tuple[np.ndarray, dict[str, np.ndarray]]:
        """Generate an image and its labels: a jittered detector ROI if `upright`, else any position and rotation."""
        has_hand = rng.random() > _NO_HAND_PROBABILITY
        # Only the landmark network is run on scans.
        hand = _choose_item(rng, self._hands if upright else self._photo_hands)
        wrist, top = hand.landmarks[WRIST], hand.landmarks[FINGER_BASES].mean()
        roi = _sample_upright_roi(rng, wrist, top) if upright else _sample_detection_roi(rng, wrist, top)
        axes = _sample_axes(rng, roi)
        points = _to_roi_coordinates(hand.landmarks, roi.center, axes)
        if not has_hand:
            roi = _sample_negative_roi(rng, hand, roi, upright)
            axes = _sample_axes(rng, roi)
        surface = warp_gbuffer(hand.gbuffer, complex(roi.center), *axes)
        wrist, top = points[WRIST], points[FINGER_BASES].mean()
        if hand.is_height_map:
            holes = sample_smooth_noise(rng, _SIZE, 32) > rng.uniform(1.8, 4)
            image = 255 * apply_blur(surface[..., ALBEDO] * surface[..., OPACITY] * ~holes, rng.uniform(0, 0.8))
        else:
            scene = self._render_scene(rng, surface, roi, (wrist, top), has_hand, upright)
            image = capture_scene(rng, scene, upright)
        if not upright and rng.random() < 0.05:
            image = _mask_other_hand(rng, image, top if has_hand else 1e3)

        in_frame = _sample_frame_mask(rng, wrist, top, upright) if upright or rng.random() < 0.4 else True
        if not upright and rng.random() < 0.45:
            in_frame = in_frame & _sample_letterbox_mask(rng, top)
        image, opacity = image * in_frame, surface[..., OPACITY] * in_frame * has_hand
        mirrored = rng.random() < 0.5
        if mirrored:
            image, opacity, points = image[:, ::-1], opacity[:, ::-1], -points.conj()[MIRRORED_LANDMARKS]
        if not upright:
            points = np.array([points[WRIST], points[FINGER_BASES].mean()])
        hand_class = "none" if not has_hand else hand.pose if hand.pose != "palm" else "left" if mirrored else "right"
        return image, {
            "points": np.column_stack([points.real, points.imag]),
            "verdict": np.array(HAND_CLASSES.index(hand_class)),
            "silhouette": (opacity[1::4, 2::4] + opacity[2::4, 1::4]) / 2,
        }

    def _render_scene(
        self,
        rng: np.random.Generator,
        surface: np.ndarray,
        roi: RotatedRoi,
        palm_ends: tuple[complex, complex],
        has_hand: bool,
        upright: bool,
    ) -> np.ndarray:
        """Return the linear radiance of a hand's `surface` in front of a background, people and objects."""
        wrist, top = palm_ends
        light, palm_length = sample_lighting(rng), abs(top - wrist)
        # A background as bright as the skin is the hard case, so it is the most frequent.
        brightness = np.exp(rng.normal(0, 0.6 if rng.random() < 0.35 else 1.6))
        scene = self._sample_texture(rng, 0.15 if has_hand else 0.03) * _FLOAT32(brightness)
        has_pattern = rng.random() < (0.45 if upright and not has_hand else 0.1)
        if has_pattern:
            scene = add_finger_like_pattern(rng, scene)
        cloth = self._sample_texture(rng, 0.45) * _FLOAT32(np.exp(rng.normal(-0.6, 1.4)))
        up = (top - wrist) / palm_length * np.exp(1j * rng.normal(0, 0.35 if rng.random() < 0.85 else 2))

        def add_sprite(sprite: SurfaceSprite, center: complex, length: float, direction: complex, skin: float) -> None:
            """Composite `sprite` with its first landmarks' midpoint at `center`, `length` apart along `direction`."""
            start, end = sprite.landmarks[WRIST], sprite.landmarks[FINGER_BASES].mean()
            half_axis = complex((end - start) / (length * direction))
            origin = complex((start + end) / 2 - center * half_axis)
            sprite_light: Lighting = light if rng.random() < 0.6 else sample_lighting(rng)
            layer = warp_gbuffer(sprite.gbuffer, origin, half_axis, 1j * half_axis)
            composite_surface(scene, layer, sprite_light, abs(half_axis) * 2 / _SIZE, skin, cloth)

        def sample_offset(std: float) -> complex:
            return complex(*rng.normal(0, std, 2))

        if rng.random() < (0.2 if has_hand else 0.3):
            length, skin = palm_length * rng.lognormal(0, 0.4), rng.lognormal(0, 0.8)
            add_sprite(_choose_item(rng, self._objects), top + sample_offset(0.5), length, up, skin)
        if rng.random() < (0.2 if has_pattern else 0.45 if has_hand else 0.7):
            length = palm_length * np.exp(rng.uniform(-0.9, 0.15 if has_hand else 0.6))
            # The hand is before the face, beside it, or before the torso.
            offset = sample_offset(0.5) if rng.random() < 0.4 else rng.normal(0, 1.8) + 1j * rng.uniform(-3, 0.7)
            center = (wrist + top) / 2 + 1j * up * offset * length
            add_sprite(_choose_item(rng, self._people), center, length, up, rng.lognormal(-0.15, 0.35))
        if has_hand and rng.random() < 0.06:
            # The labels are those of the larger hand.
            offset = rng.uniform(1.2, 3) * palm_length * up * rng.choice([1j, -1j]) * np.exp(1j * rng.normal(0, 0.5))
            length, direction = palm_length * rng.uniform(0.4, 0.92), up * np.exp(1j * rng.normal(0, 0.5))
            add_sprite(_choose_item(rng, self._photo_hands), top + offset, length, direction, rng.lognormal(0, 0.3))
        if rng.random() < 0.35:
            scene = apply_blur(scene, rng.uniform(0.4, 1.8 if upright else 1))
        if rng.random() < 0.35:
            shift = np.rint(np.array([light.key_y, light.key_x]) * -rng.uniform(3, 25) * palm_length).astype(int)
            shadow = apply_blur(np.roll(surface[..., OPACITY], shift, (0, 1)), round(rng.uniform(1, 8)) / 2)
            scene *= 1 - _FLOAT32(rng.uniform(0.2, 0.85)) * shadow
        sleeve = cloth if rng.random() < 0.6 else cloth[::-1] * _FLOAT32(rng.lognormal(0, 1))
        if rng.random() < 0.3:
            # Diffuse light and the scattering within skin leave almost no shading.
            surface[..., NORMAL_X : NORMAL_Y + 1] *= rng.uniform(0.25, 0.8)
            light = light._replace(occlusion=light.occlusion * rng.random(), falloff=0.0)
        composite_surface(scene, surface, light, roi.edge_length / _SIZE, 1.0, sleeve)

        illumination = _FLOAT32(rng.uniform(0, 0.4)) * sample_smooth_noise(rng, _SIZE, 3)
        if rng.random() < 0.15:
            # The shadow of something outside the image, such as the phone that takes it.
            edge = np.tanh(_FLOAT32(rng.uniform(1.5, 10)) * sample_smooth_noise(rng, _SIZE, int(rng.integers(2, 5))))
            illumination += _FLOAT32(rng.uniform(0.2, 0.9)) * edge
        return scene * np.exp(illumination)

    def _sample_texture(self, rng: np.random.Generator, plain_probability: float) -> np.ndarray:
        """Sample a linear image with a mean of 1."""
        if rng.random() < plain_probability:
            return np.exp(_FLOAT32(rng.uniform(0, 0.2)) * sample_smooth_noise(rng, _SIZE, 4))
        texture, radius = _choose_item(rng, self._backgrounds), rng.uniform(30, 89)
        center = complex(*rng.uniform(1.42 * radius, len(texture) - 1 - 1.42 * radius, 2))
        angle = rng.normal(0, 0.2) if rng.random() < 0.6 else rng.uniform(0, 2 * np.pi)
        coordinates = compute_roi_coordinates(RotatedRoi(center, radius * np.exp(1j * angle)), _SIZE)
        image = (sample_bilinear(texture, coordinates) + _FLOAT32(8)) ** _FLOAT32(rng.uniform(0.7, 2.6))
        return image / image.mean()


def _choose_item(rng: np.random.Generator, items: Sequence[Any]) -> Any:
    return items[int(rng.integers(len(items)))]


def _render_hand(rng: np.random.Generator) -> SurfaceSprite:
    selector = rng.random()
    pose = str(rng.choice(["palm", "back", "closed"], p=[0.52, 0.26, 0.22]))
    if selector > _HEIGHT_MAP_FRACTION + _CAPSULE_FRACTION:
        return render_hand_surface(rng, pose)
    # These are already shaded, so they become flat surfaces.
    sprite = hand_sprites.render_sprite(rng, pose, is_height_map=selector < _HEIGHT_MAP_FRACTION)
    gbuffer = np.full((*sprite.opacity.shape, CHANNEL_COUNT), ZERO_LEVEL, np.uint8)
    gbuffer[..., OPACITY], gbuffer[..., ALBEDO] = sprite.opacity, sprite.intensity
    gbuffer[..., AMBIENT_ACCESS], gbuffer[..., CLOTH] = 255, 0
    return SurfaceSprite(gbuffer, sprite.landmarks, pose, sprite.is_height_map)


def _sample_upright_roi(rng: np.random.Generator, wrist: complex, top: complex) -> RotatedRoi:
    roi, jitter = compute_hand_roi(wrist, top), (0.4, 0.5, 1, 1, 2)[rng.integers(5)]
    shift, log_scale, angle = complex(*rng.normal(0, 0.07, 2)), rng.normal(0, 0.1), rng.normal(0, 0.15)
    if rng.random() < 0.02:
        angle *= 4
    return RotatedRoi(
        roi.center + roi.half_axis * shift * jitter,
        roi.half_axis * np.exp(complex(log_scale, angle) * jitter),
    )


def _sample_detection_roi(rng: np.random.Generator, wrist: complex, top: complex) -> RotatedRoi:
    """Sample an ROI in which the palm length is 0.09 to 0.75 of the edge length. Half of the hands point up."""
    half_size = abs(top - wrist) / 2 / np.exp(rng.uniform(np.log(0.09), np.log(0.75)))
    half_axis = half_size * np.exp(1j * (rng.normal(0, 0.45) if rng.random() < 0.5 else rng.uniform(0, 2 * np.pi)))
    max_offset = max(1 - 0.6 * abs(top - wrist) / half_size, 0.3)
    return RotatedRoi(
        wrist + 0.75 * (top - wrist) + half_axis * complex(*rng.uniform(-max_offset, max_offset, 2)), half_axis
    )


def _sample_negative_roi(rng: np.random.Generator, hand: SurfaceSprite, roi: RotatedRoi, upright: bool) -> RotatedRoi:
    """Move `roi` so that it has no whole hand: only a crop of the palm, the forearm, fingertips, or nothing.

    If `upright`, an inverted hand is a negative too, since the refinement cannot converge from it.
    """
    selector, palm_axis = rng.random(), hand.landmarks[FINGER_BASES].mean() - hand.landmarks[WRIST]
    if selector < 0.15 and hand.pose == "palm":
        palm_roi = compute_palm_roi(hand.landmarks)
        scale, quarter_turns = rng.uniform(0.7, 1.5 if upright else 1.15), rng.uniform(0, 4)
        return palm_roi._replace(half_axis=palm_roi.half_axis * scale * 1j**quarter_turns)
    if upright and selector > 0.9 and hand.pose != "closed":
        rotation = -np.exp(1j * rng.uniform(-1.3, 1.3))
        return RotatedRoi(roi.center - 0.3 * palm_axis, roi.half_axis * rng.uniform(0.45, 1) * rotation)
    if selector < 0.3:
        distance = abs(roi.half_axis) * 1.3 + 0.3 * abs(palm_axis)
        start = hand.landmarks[WRIST] + 0.3 * palm_axis if selector < 0.25 else hand.landmarks[WRIST] + 1.1 * palm_axis
        return roi._replace(center=start + (-1 if selector < 0.25 else 1) * distance * palm_axis / abs(palm_axis))
    return roi._replace(center=1e5)


def _sample_axes(rng: np.random.Generator, roi: RotatedRoi) -> tuple[complex, complex]:
    """Return the half axes of `roi` with a random stretch and shear, which vary the shape of a pre-rendered hand."""
    distortion = complex(*rng.normal(0, (0.03, 0.015))) * np.conj(roi.half_axis)
    return complex(roi.half_axis + distortion), complex(1j * (roi.half_axis - distortion))


def _to_roi_coordinates(positions: np.ndarray, center: complex, axes: tuple[complex, complex]) -> np.ndarray:
    x_axis, y_axis = axes
    offsets = positions - center
    determinant = (x_axis.conjugate() * y_axis).imag
    return ((offsets.conj() * y_axis).imag + 1j * (x_axis.conjugate() * offsets).imag) / determinant


def _mask_other_hand(rng: np.random.Generator, image: np.ndarray, hand_position: complex) -> np.ndarray:
    """Fill an ellipse away from `hand_position`, as the search for additional hands does with the known ones."""
    center, half_axis = complex(*rng.uniform(-0.8, 0.8, 2)), rng.uniform(0.25, 0.7) * np.exp(1j * rng.normal(0, 0.7))
    if abs(center - hand_position) < 1.6 * abs(half_axis):
        return image
    local = (_GRID[0] + 1j * _GRID[1] - center) / half_axis
    mask = ((local.real / 0.65) ** 2 + local.imag**2 < 1).reshape(image.shape)
    return np.where(mask, image[~mask].mean(), image)


def _sample_frame_mask(rng: np.random.Generator, wrist: complex, top: complex, any_angle: bool) -> np.ndarray:
    """Sample the mask of ROI pixels inside the source image, whose border often crops the wrist, or the fingers."""
    inside, up = np.ones(_SIZE**2, bool), top - wrist or -1j
    # A close-up is cropped on all four sides.
    is_close_up, rotation = any_angle and rng.random() < 0.15, rng.normal(0, 0.3)
    for probability, direction, min_distance in ((0.35, -1, 0.25), (0.1, 1, 0.85), (0.1, 1j, 0.5), (0.1, -1j, 0.5)):
        if is_close_up or rng.random() < probability:
            angle = np.angle(up * direction) + rotation
            normal = np.exp(1j * (angle if any_angle else np.round(angle / (np.pi / 2)) * np.pi / 2))
            edge_distance = ((wrist + up / 2) * normal.conjugate()).real + abs(up) * (
                min_distance + rng.exponential(0.35)
            )
            inside &= _GRID[0] * _FLOAT32(normal.real) + _GRID[1] * _FLOAT32(normal.imag) < edge_distance
    return inside.reshape(_SIZE, _SIZE)


def _sample_letterbox_mask(rng: np.random.Generator, required_point: complex) -> np.ndarray:
    """Sample the mask of a non-square image that is letterboxed into the input. It contains `required_point`."""
    axis = rng.integers(2)
    half_size = max(rng.uniform(0.55, 0.8), abs((required_point.real, required_point.imag)[axis]) + 0.15)
    return (np.abs(_GRID[axis]) < half_size).reshape(_SIZE, _SIZE)
