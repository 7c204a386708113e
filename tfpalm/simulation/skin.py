"""Simulated skin textures and patch images, for training the feature-map network.

A texture has two log-reflectance layers: `coarse` creases, whose positions are similar across subjects, and `fine`
wrinkles, which are unique to a subject.
"""

from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw

from tfedge.palms.acquisition.landmarks import RotatedRoi
from tfpalm.simulation import artifacts
from tfpalm.simulation.imaging import (
    apply_blur,
    apply_camera_response,
    compute_roi_coordinates,
    sample_bilinear,
    sample_smooth_noise,
)

TEXTURE_PIXELS, PATCH_PIXELS = 176, 80
_FLOAT32 = np.float32
_SCAN_FRACTION = 0.25
# Bézier control points of the heart, head and life lines, and of the fate line, which only some subjects have.
_CREASES = np.array([[176 + 52j, 96 + 56j, 56 + 16j], [8 + 48j, 84 + 64j, 148 + 108j], [8 + 52j, 92 + 88j, 76 + 176j]])
_FATE_LINE = np.array([[96 + 170j, 100 + 100j, 88 + 40j]])


class CaptureConditions(NamedTuple):
    """The creases and sensor artifacts that a group of palms shares, so that they are not discriminative."""

    coarse: np.ndarray
    roi: RotatedRoi
    is_scan: bool
    pattern: np.ndarray
    occlusion: np.ndarray
    occlusion_intensity: np.ndarray
    blur: float


class SkinTextureBank:
    """Pre-rendered texture layers to combine at random, since rendering is slow and cropping is fast."""

    def __init__(self, seed: int, count: int) -> None:
        rngs = [np.random.default_rng((seed, i)) for i in range(count)]
        self._fine = [_sample_fine_layer(rng) for rng in rngs]
        self._coarse = [_sample_coarse_layer(rng) for rng in rngs[: count // 2 + 1]]

    def sample_conditions(self, rng: np.random.Generator, size: int = PATCH_PIXELS) -> CaptureConditions:
        """Sample capture conditions for patches of `size` x `size` pixels."""
        occlusion = artifacts.sample_occlusion(rng, size) if rng.random() < 0.25 else np.zeros((size, size), _FLOAT32)
        coarse, is_scan = self._coarse[rng.integers(len(self._coarse))], rng.random() < _SCAN_FRACTION
        return CaptureConditions(
            coarse=apply_blur(coarse, 1.8) if is_scan else coarse,
            roi=sample_patch_roi(rng, TEXTURE_PIXELS, size),
            is_scan=is_scan,
            pattern=artifacts.sample_fixed_pattern(rng, size) if rng.random() < 0.35 else 0 * occlusion,
            occlusion=occlusion,
            occlusion_intensity=rng.choice([0, 1, rng.random()])
            * np.exp(rng.uniform(0, 0.1) * sample_smooth_noise(rng, size, 6)),
            blur=rng.uniform(0, 1.2) if rng.random() < 0.85 else rng.uniform(1, 2.4),
        )

    def sample_pair(self, rng: np.random.Generator, conditions: CaptureConditions) -> np.ndarray:
        """Render two images of the same patch of a new palm under `conditions`."""
        size = len(conditions.occlusion)
        subject_layer = (
            self._sample_height_residual(rng) if conditions.is_scan else self._fine[rng.integers(len(self._fine))]
        )
        subject_layer = subject_layer * _FLOAT32(rng.lognormal(0, 0.35))
        layers = (subject_layer, sample_patch_roi(rng, TEXTURE_PIXELS, size)), (conditions.coarse, conditions.roi)
        patches = []
        for _ in range(2):
            displacement = _FLOAT32(1.1) * (sample_smooth_noise(rng, size, 4) + 1j * sample_smooth_noise(rng, size, 4))
            skin = np.zeros((size, size), _FLOAT32)
            for layer, roi in layers:
                coordinates = compute_roi_coordinates(roi, size) + displacement * np.complex64(roi.half_axis * 2 / size)
                skin += sample_bilinear(layer, coordinates) * np.exp(_FLOAT32(0.3) * sample_smooth_noise(rng, size, 4))
            patches.append(render_skin_patch(rng, skin, conditions))
        return np.array(patches)

    def _sample_height_residual(self, rng: np.random.Generator) -> np.ndarray:
        """Sample the texture that a 3-D scanner resolves: low-frequency bumps and creases, without fine wrinkles."""
        creases = apply_blur(self._coarse[rng.integers(len(self._coarse))], rng.uniform(1.2, 2.5))
        return creases + _FLOAT32(0.03) * sample_smooth_noise(rng, TEXTURE_PIXELS, int(rng.integers(14, 26)))


def _sample_complex_normal(rng: np.random.Generator, std: float, *shape: int) -> np.ndarray:
    return rng.normal(0, std, shape) + 1j * rng.normal(0, std, shape)


def render_skin_patch(rng: np.random.Generator, skin: np.ndarray, conditions: CaptureConditions) -> np.ndarray:
    """Render the log-reflectance patch `skin` as 8-bit levels, under `conditions` and random illumination."""
    size = len(skin)
    if conditions.is_scan:
        skin = skin + sum(
            _FLOAT32(rng.uniform(0.002, 0.015)) * sample_smooth_noise(rng, size, cells) for cells in (20, 50)
        )
    else:
        # Oblique light brightens one side of each groove and darkens the other.
        gradient_y, gradient_x = np.gradient(skin)
        skin = (
            skin * _FLOAT32(rng.uniform(0.6, 1.3))
            + _FLOAT32(rng.normal(0, 0.5)) * gradient_y
            + _FLOAT32(rng.normal(0, 0.5)) * gradient_x
        )
        skin = apply_blur(skin, float(np.hypot(conditions.blur, rng.uniform(0, 1.1)))) + _sample_folds(rng, size)
    shading = sum(
        _FLOAT32(max_amplitude * rng.random()) * sample_smooth_noise(rng, size, cells)
        for cells, max_amplitude in ((2, 0.15), (6, 0.03), (16, 0.012))
    )
    intensity = _FLOAT32(rng.uniform(0.2, 0.7)) * np.exp(skin + shading + conditions.pattern)
    intensity += conditions.occlusion * (conditions.occlusion_intensity - intensity)
    return apply_camera_response(rng, intensity.astype(_FLOAT32), 1 if conditions.is_scan else 3.5)


def _sample_folds(rng: np.random.Generator, size: int) -> np.ndarray:
    """Sample the long, low-frequency folds that vary with the cupping of a palm."""
    coordinates = compute_roi_coordinates(RotatedRoi(0, np.exp(2j * np.pi * rng.random())), size)
    noise = sample_smooth_noise(rng, 48, 16)
    folds = sample_bilinear(
        noise,
        (24 + 24j)
        + _FLOAT32(rng.uniform(5, 16)) * coordinates.real
        + 1j * _FLOAT32(rng.uniform(1, 4)) * coordinates.imag,
    )
    return _FLOAT32(0.06 * rng.random() ** 2) * folds


def sample_patch_roi(
    rng: np.random.Generator, texture_pixels: int, size: int, max_log_scale: float = 0.22
) -> RotatedRoi:
    """Sample a rotated ROI of about `size` pixels within a texture of `texture_pixels` pixels."""
    half_size = size / 2 * np.exp(rng.uniform(-max_log_scale, max_log_scale))
    max_offset = max(texture_pixels / 2 - 1.3 * half_size, 0)
    center = (texture_pixels - 1) / 2 * (1 + 1j) + complex(*rng.uniform(-max_offset, max_offset, 2))
    return RotatedRoi(center, half_size * np.exp(2j * np.pi * rng.random()))


def sample_palm_texture(rng: np.random.Generator) -> np.ndarray:
    """Sample both layers of one palm, summed. The palm ROI spans 120 pixels of the texture."""
    return 0.5 * _sample_coarse_layer(rng) + _sample_fine_layer(rng)


def _sample_coarse_layer(rng: np.random.Generator) -> np.ndarray:
    creases = np.concatenate([_CREASES, _FATE_LINE][: rng.integers(1, 3)])
    creases = creases + _sample_complex_normal(rng, 9, *creases.shape)
    roots = _evaluate_bezier(creases).ravel()
    count = int(rng.integers(4, 20))
    branches = (
        rng.choice(roots, (count, 1))
        + _sample_complex_normal(rng, 11, count, 1) * np.arange(3)
        + _sample_complex_normal(rng, 2, count, 3)
    )
    count = int(rng.integers(5, 50))
    wrinkles = (
        _sample_positions(rng, count)[:, None]
        + _sample_complex_normal(rng, 12, count, 1) * np.arange(-1, 2)
        + _sample_complex_normal(rng, 2.5, count, 3)
    )
    deep = _render_grooves(rng, creases, 0.3, rng.uniform(0.8, 1.8)) * np.exp(
        0.3 * sample_smooth_noise(rng, TEXTURE_PIXELS, 10)
    )
    shallow = _render_grooves(rng, np.concatenate([branches, wrinkles]), 0.11, rng.uniform(0.5, 1))
    return (-(deep + shallow) * rng.lognormal(0, 0.25)).astype(_FLOAT32)


def _sample_fine_layer(rng: np.random.Generator) -> np.ndarray:
    """Sample short wrinkles along three smooth orientation fields, plus low-amplitude noise."""
    count = int(rng.integers(60, 520))
    centers = _sample_positions(rng, count)
    orientations = np.array(
        [rng.uniform(0, np.pi) + 0.4 * sample_smooth_noise(rng, TEXTURE_PIXELS, 3) for _ in range(3)]
    )
    angles = orientations[rng.integers(3, size=count), centers.imag.astype(int), centers.real.astype(int)]
    half_axes = (2.5 + rng.exponential(rng.uniform(3, 8), count)) * np.exp(1j * (angles + rng.normal(0, 0.15, count)))
    controls = centers + 1j * half_axes * rng.normal(0, 0.15, count)
    wrinkles = _render_grooves(
        rng, np.column_stack([centers - half_axes, controls, centers + half_axes]), 0.07, rng.uniform(0.4, 0.9)
    )
    noise = sum(
        max_amplitude * rng.random() * sample_smooth_noise(rng, TEXTURE_PIXELS, cells)
        for cells, max_amplitude in ((130, 0.008), (50, 0.014), (28, 0.008))
    )
    return (noise - wrinkles).astype(_FLOAT32)


def _sample_positions(rng: np.random.Generator, count: int) -> np.ndarray:
    return rng.uniform(0, TEXTURE_PIXELS, (count, 2)) @ (1, 1j)


def _evaluate_bezier(controls: np.ndarray, points: int = 16) -> np.ndarray:
    t = np.linspace(0, 1, points)
    return controls @ np.array([(1 - t) ** 2, 2 * t * (1 - t), t**2])


def _render_grooves(rng: np.random.Generator, controls: np.ndarray, depth: float, width: float) -> np.ndarray:
    """Render the Bézier curves `controls` (N, 3) as grooves of about `depth`, antialiased by 2x supersampling."""
    image = Image.new("F", (2 * TEXTURE_PIXELS,) * 2)
    draw, curves = ImageDraw.Draw(image), 2 * _evaluate_bezier(controls, 16 if len(controls) < 60 else 5)
    lines = curves.view(float).tolist()
    for line, strength in zip(lines, rng.lognormal(0, 0.45, len(lines)).tolist(), strict=True):
        draw.line(line, strength, 2)
    return depth * max(1, 1.6 * width) * apply_blur(np.asarray(image.reduce(2)), width)
