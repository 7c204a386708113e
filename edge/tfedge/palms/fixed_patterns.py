"""Defense against a pattern that is fixed to the camera, such as projector dots, stripes, dirt or fixed-pattern noise.

Such a pattern is in every subject's image, so impostors score with it. Two checks raise the threshold above what it
can score. Neither needs more than the probe and a stored template.

- `estimate_pattern` analyzes one image. Skin has curved lines of many orientations. Spots, a periodic pattern and
  isotropic noise each differ from that in the Hessian. An image that one of them dominates is a failure to acquire.
- `measure_camera_alignment` analyzes a comparison of crops, and detects a pattern of any form by its position.

The model file's signatures are traced from the functions that take the array namespace `xp`.
"""

import math
from enum import Enum
from functools import cache
from typing import NamedTuple

import numpy as np

from tfedge.palms.filters import apply_gaussian_blur, build_resampling_matrix, soft_clip
from tfedge.palms.matching.array_ops import NUMPY, Array, ArrayOps


class PatternKind(Enum):
    """Each value describes the pattern in an error message."""

    BRIGHT_SPOTS = "bright dots, such as those of an infrared projector; turn the projector off"
    DARK_SPOTS = "dark dots, such as dirt on the camera's glass; clean the glass"
    PERIODIC = "stripes or a grid, such as flicker, moire or a scanner's ripples; change the lighting or the sensor"
    ISOTROPIC = "a texture without lines, such as dense dots or a dirty glass; clean the glass and add steady light"


# Each scale's size, and its Gaussian sigma in pixels of the 120x120 image.
_SCALES = ((60, 1.3), (40, 2.4))
# Each range runs from the limit of clean palms in the development data to the value at which a pattern dominates.
# Gaussian noise has 0.31 of its energy in spots of each polarity, and straight lines have none.
_BRIGHT_SPOT_RANGE, _DARK_SPOT_RANGE, _COHERENCE_RANGE = (0.36, 0.45), (0.37, 0.46), (0.31, 0.15)
_PEAK_FRACTION_RANGES, _PEAK_BIN_COUNT = ((0.14, 0.6), (0.19, 0.6)), 4
_COHERENCE_GRID_SIZE, _COHERENCE_SIGMA_FRACTION = 12, 0.075
# The margin at a strength of 1. The matcher itself discounts most of a periodic pattern.
_MAX_MARGINS = {
    PatternKind.BRIGHT_SPOTS: 0.15,
    PatternKind.DARK_SPOTS: 0.15,
    PatternKind.PERIODIC: 0.06,
    PatternKind.ISOTROPIC: 0.3,
}
# Fusion removes temporal noise, so the isotropic texture that remains is mostly fixed, and its margin starts earlier.
# With simulated fixed noise and equal ROIs, fused impostors score up to 0.21 at a coherence of 0.42, 0.24 at 0.35, and
# 0.51 below 0.3. Each range of the coherence adds its margin.
_FUSED_ISOTROPY_RAMPS = (((0.5, 0.43), 0.04), ((0.36, 0.29), 0.31))
# Some genuine pairs are aligned at zero shift too, so the margin is small for an image with coherent lines.
_MIN_ALIGNMENT_MARGIN, _MAX_ALIGNMENT_MARGIN, _ALIGNMENT_COHERENCE_RANGE = 0.14, 0.44, (0.32, 0.15)
# For pixels that `prepare` has not masked: the level of no signal, the sigma of the lighting, and the spots' limit.
_BLACK_LEVEL, _LIGHTING_SIGMA, MAX_UNMASKED_SPOT_FRACTION = 10, 5.0, 0.42

# Each range runs from no evidence of the camera's alignment to full evidence. In the development data, 99% of the
# impostor pairs that share a pattern have an asymmetry below 0.11. That holds for maps of 30x30x8 values.
_UNSHIFTED_FRACTION_RANGE, _ASYMMETRY_RANGE, _ASYMMETRY_MAP_SIZE = (0.55, 0.85), (0.14, 0.1), 7200
# Skin deforms smoothly, so pooling keeps its displacement and averages out the random correlation of single cells.
_ASYMMETRY_GRID_SIZE, _ASYMMETRY_SIGMA_FRACTION = 6, 0.12
# Feature maps that correlate this well come from copies of one image.
_CORRELATION_RANGE = (0.88, 0.78)


class PatternMeasurement(NamedTuple):
    """A `PatternEstimate` as arrays. `strengths` has a value for each `PatternKind`, which is 1 if that dominates."""

    strengths: Array
    margin: Array
    alignment_margin: Array
    structured_margin: Array


class PatternEstimate(NamedTuple):
    """The fixed pattern that an image's statistics indicate. The defaults mean no pattern.

    Attributes:
        dominant: The kind of pattern that hides the palm's lines, or None.
        margin: The threshold increase for every comparison.
        alignment_margin: A further increase, multiplied by `measure_camera_alignment`. It is 0 except for a crop.
        structured_margin: The part of `margin` that is due to spots or a periodic pattern, which noise does not cause.
    """

    dominant: PatternKind | None = None
    margin: float = 0.0
    alignment_margin: float = 0.0
    structured_margin: float = 0.0

    def keep_structured_margin(self, original: "PatternEstimate") -> "PatternEstimate":
        """Return this estimate of a filtered image, with at least the `structured_margin` of the `original` one.

        A blur or an average hides spots and stripes from the estimate more than from the matcher.
        """
        margin = max(self.structured_margin, original.structured_margin)
        return self._replace(margin=max(self.margin, margin), structured_margin=margin)

    def compute_margin(self, probe: np.ndarray, template: np.ndarray, score: float) -> float:
        """Return the threshold increase for this image's features `probe`, which have `score` against `template`."""
        if not self.alignment_margin or len(probe) == 1:
            return self.margin
        return self.margin + self.alignment_margin * float(measure_camera_alignment(probe, template, score))


def estimate_pattern(image: np.ndarray, cropped: bool = False, is_fused: bool = False) -> PatternEstimate:
    """Estimate how much of a palm image is a pattern and not skin.

    Args:
        image: (120, 120) float32: the output of the signature `prepare`.
        cropped: The image's pixels are fixed to the camera, and not to a ROI that follows the hand's landmarks.
        is_fused: The image is the mean of several frames.

    Returns:
        The dominant pattern, if any, and the threshold margins.
    """
    strengths, *margins = measure_pattern(image, cropped, is_fused=is_fused)
    dominant = next((kind for kind, strength in zip(PatternKind, strengths, strict=True) if strength == 1), None)
    return PatternEstimate(dominant, *map(float, margins))


def measure_pattern(image: Array, cropped: bool, xp: ArrayOps = NUMPY, is_fused: bool = False) -> PatternMeasurement:
    """Return the arrays of `estimate_pattern`."""
    scale_strengths, coherences = [], []
    for (size, sigma), peak_fraction_range in zip(_SCALES, _PEAK_FRACTION_RANGES, strict=True):
        xx, yy, xy = _compute_hessian(image, size, sigma)
        laplacian = xx + yy
        fractions = [*_compute_spot_fractions(laplacian, xx * yy - xy * xy, xp), _compute_peak_fraction(laplacian, xp)]
        limits = np.array([_BRIGHT_SPOT_RANGE, _DARK_SPOT_RANGE, peak_fraction_range], np.float32).T
        scale_strengths.append(_apply_ramp(xp.stack(fractions), limits, xp))
        if cropped or size == _SCALES[-1][0]:
            coherences.append(_compute_coherence(laplacian, xx - yy, xy, xp))
    # At the coarse scale only: a sensor's temporal noise, which adds no score, hides the lines at the fine one.
    isotropy = _apply_ramp(coherences[-1], _COHERENCE_RANGE, xp)
    strengths = xp.concatenate([xp.maximum(*scale_strengths), xp.stack([isotropy])])
    margins = strengths * np.array([_MAX_MARGINS[kind] for kind in PatternKind], np.float32)
    if not cropped:
        margin = xp.max(margins)
        if is_fused:
            steps = [step * _apply_ramp(coherences[-1], limits, xp) for limits, step in _FUSED_ISOTROPY_RAMPS]
            margin = xp.maximum(margin, sum(steps))
        return PatternMeasurement(strengths, margin, xp.to_float(0), xp.max(margins[:3]))
    # In a crop only a periodic pattern agrees at other shifts than zero, so mottled skin gets no margin there.
    isotropy = _apply_ramp(sum(coherences) / len(coherences), _ALIGNMENT_COHERENCE_RANGE, xp)
    alignment_margin = _MIN_ALIGNMENT_MARGIN + (_MAX_ALIGNMENT_MARGIN - _MIN_ALIGNMENT_MARGIN) * isotropy
    return PatternMeasurement(strengths, margins[2], alignment_margin + xp.max(margins[:2]), xp.to_float(0))


def measure_bright_spots(pixels: Array, xp: ArrayOps = NUMPY) -> Array:
    """Return the fraction of the energy in bright dots of the input of `prepare`, which masks the strongest ones."""
    # The edge of the frame would outweigh the dots, and so would a single highlight without the soft clip.
    log_intensity = xp.log(pixels + xp.to_float(pixels < _BLACK_LEVEL) * (xp.mean(pixels) - pixels) + 4)
    detail = log_intensity - apply_gaussian_blur(log_intensity, _LIGHTING_SIGMA)
    detail = soft_clip(detail / (4 * xp.mean(xp.abs(detail)) + 1e-6), xp)
    hessians = (_compute_hessian(detail, size, sigma) for size, sigma in _SCALES)
    return xp.maximum(*(_compute_spot_fractions(xx + yy, xx * yy - xy * xy, xp)[0] for xx, yy, xy in hessians))


def measure_camera_alignment(probe: Array, template: Array, score: Array, xp: ArrayOps = NUMPY) -> Array:
    """Return the evidence, from 0 to 1, that the `score` of two crops is due to a pattern fixed to the camera.

    Such a pattern correlates at a shift of exactly zero in every cell. Skin deforms, so even a hand that returns to
    the same position is displaced by a fraction of a cell somewhere.
    """
    template = xp.to_float(template)
    unshifted_score = xp.sum(probe * template)
    correlation = unshifted_score / xp.sqrt(xp.sum(probe * probe) * xp.sum(template * template) + 1e-12)
    evidence = _apply_ramp(unshifted_score / xp.maximum(score, 1e-6), _UNSHIFTED_FRACTION_RANGE, xp)
    evidence *= _apply_ramp(correlation, _CORRELATION_RANGE, xp)
    # Without a displacement, the asymmetry is noise from the part that the maps do not share. A smaller map has more.
    size_ratio = max(1, _ASYMMETRY_MAP_SIZE / math.prod(probe.shape))
    noise_scale = xp.sqrt(xp.maximum(1 - correlation * correlation, 1e-6) * size_ratio)
    return evidence * _apply_ramp(_compute_asymmetry(probe, template, xp) / noise_scale, _ASYMMETRY_RANGE, xp)


def _compute_asymmetry(probe: Array, template: Array, xp: ArrayOps) -> Array:
    """Return the RMS difference of the local cosines at shifts of +1 and -1 cell, over both axes.

    It grows with the sub-cell displacement of the two maps. Both shifts use the same pairs of cells, so a component
    that is identical in `probe` and `template` cancels exactly.
    """
    (cell_count, _, channel_count), origin = probe.shape, np.s_[:-1, :-1]
    window = build_resampling_matrix(_ASYMMETRY_GRID_SIZE, cell_count - 1, _ASYMMETRY_SIGMA_FRACTION * (cell_count - 1))
    column_window, pooled = np.repeat(window.T, channel_count, axis=0), []
    for neighbor in (np.s_[:-1, 1:], np.s_[1:, :-1]):
        difference = probe[neighbor] * template[origin] - probe[origin] * template[neighbor]
        pooled.append(window @ (xp.reshape(difference, (cell_count - 1, -1)) @ column_window))
    differences = xp.concatenate(pooled)
    return cell_count**2 * xp.sqrt(xp.mean(differences * differences))


def _compute_hessian(image: Array, size: int, sigma: float) -> tuple[Array, Array, Array]:
    """Return the second differences xx, yy and xy of the interior pixels, after a Gaussian resampling to `size`."""
    blur, first, second = _build_difference_matrices(size, image.shape[0], sigma)
    return blur @ (image @ second.T), second @ (image @ blur.T), first @ (image @ first.T)


@cache
def _build_difference_matrices(size: int, source_size: int, sigma: float) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the resampling matrix for the interior pixels, and its central first and second differences."""
    kernel = build_resampling_matrix(size, source_size, sigma)
    return kernel[1:-1], (kernel[2:] - kernel[:-2]) / 2, kernel[2:] + kernel[:-2] - 2 * kernel[1:-1]


def _compute_spot_fractions(laplacian: Array, determinant: Array, xp: ArrayOps) -> tuple[Array, Array]:
    """Return the fractions of the Laplacian's energy that are in bright spots and in dark spots."""
    # Four times the determinant is the squared Laplacian at the center of a round spot, and 0 along a line.
    spots, scale = xp.maximum(determinant, 0), 4 / (xp.sum(laplacian * laplacian) + 1e-12)
    bright = xp.sum(spots * xp.to_float(laplacian < 0))
    return scale * bright, scale * (xp.sum(spots) - bright)


def _compute_peak_fraction(laplacian: Array, xp: ArrayOps) -> Array:
    """Return the fraction of the energy that is in the strongest few spatial frequencies."""
    size = laplacian.shape[0]
    cosines, sines = _build_fourier_matrices(size)
    even, odd = (laplacian @ matrix[:, : size // 2 + 1] for matrix in (cosines, sines))
    real, imaginary = cosines @ even - sines @ odd, cosines @ odd + sines @ even
    power = xp.reshape(real * real + imaginary * imaginary, (-1,))
    return xp.sum_largest(power, _PEAK_BIN_COUNT) / (xp.sum(power) + 1e-12)


@cache
def _build_fourier_matrices(size: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the real and imaginary parts of the DFT matrix. At these sizes a product is faster than an FFT."""
    fourier = np.fft.fft(np.eye(size))
    return fourier.real.astype(np.float32), fourier.imag.astype(np.float32)


def _compute_coherence(laplacian: Array, xx_minus_yy: Array, xy: Array, xp: ArrayOps) -> Array:
    """Return the fraction of the energy that has a locally constant orientation: 1 for straight lines."""
    size = laplacian.shape[0]
    window = build_resampling_matrix(_COHERENCE_GRID_SIZE, size, _COHERENCE_SIGMA_FRACTION * (size + 2))
    cosine, sine, energy = (window @ ((laplacian * part) @ window.T) for part in (xx_minus_yy, 2 * xy, laplacian))
    return xp.sum(xp.sqrt(cosine * cosine + sine * sine)) / (xp.sum(energy) + 1e-12)


def _apply_ramp(value: Array, limits: Array, xp: ArrayOps) -> Array:
    """Return 0 at or before `limits[0]`, 1 at or beyond `limits[1]`, and a linear value in between."""
    return xp.minimum(xp.maximum((value - limits[0]) / (limits[1] - limits[0]), 0.0), 1.0)
