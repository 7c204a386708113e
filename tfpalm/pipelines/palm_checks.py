"""The quality checks on a palm ROI, around the signature `prepare`."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from tfedge.palms.acquisition.checks import PHOTO_CHECKS, Check, Measurement
from tfedge.palms.acquisition.landmarks import PALM_PIXELS
from tfedge.palms.acquisition.quality_thresholds import QualityThresholds
from tfedge.palms.filters import build_resampling_matrix
from tfedge.palms.fixed_patterns import (
    MAX_UNMASKED_SPOT_FRACTION,
    PatternKind,
    PatternMeasurement,
    measure_bright_spots,
    measure_pattern,
)
from tfexport.pipeline import call_signature
from tfhand.layers.portable_ops import Tensor
from tfpalm.pipelines.graph_ops import GRAPH, clamp_to_unit, select_structure

LIMITS = QualityThresholds()
_SATURATION_LEVEL, _MAX_SATURATED_FRACTION = 245, 0.2
# `prepare` masks strong spots, so its input is checked for them when the skin fraction is below this.
_MIN_SKIN_FRACTION_WITHOUT_SPOT_CHECK = 0.85
# A whole hand's finest detail counts as sensor noise in a palm darker than the first limit whose `sharpness` is above
# the second. A well-lit one is not blurred, since that also lets a fixed pattern correlate over a wider misalignment.
_MAX_DIM_BRIGHTNESS, _MIN_NOISY_SHARPNESS = 100, 0.53
# A noisy ROI is blurred by the first sigma, in pixels, or by the second above `max_sharpness`.
_DENOISING_SIGMAS = (1.0, 1.6)
# The failure of a blurred image is deferred down to this fraction of `min_sharpness`.
_MIN_DEFERRED_SHARPNESS_FRACTION = 0.8

# These functions have no control flow, and AutoGraph would take seconds to convert them.
_measure_pattern = tf.autograph.experimental.do_not_convert(measure_pattern)
_measure_bright_spots = tf.autograph.experimental.do_not_convert(measure_bright_spots)


class Outcome(NamedTuple):
    """The result of a sequence of checks.

    Attributes:
        failure: The first failure's index in `PHOTO_CHECKS`, its value and its limit, or zeros.
        is_fatal: Whether any failure prevents a comparison.
    """

    failure: Tensor
    is_fatal: Tensor

    def append(self, later: "Outcome") -> "Outcome":
        return Outcome(tf.where(self.failure[0] > 0, self.failure, later.failure), self.is_fatal | later.is_fatal)


class Palm(NamedTuple):
    """The `image` for `embed`, two outputs of `prepare`, the margins against a fixed pattern, and the outcome."""

    image: Tensor
    area: Tensor
    sharpness: Tensor
    margin: Tensor
    alignment_margin: Tensor
    structured_margin: Tensor
    outcome: Outcome


class _Prepared(NamedTuple):
    image: Tensor
    area: Tensor
    sharpness: Tensor
    grain: Tensor
    pattern: PatternMeasurement


@tf.autograph.experimental.do_not_convert
def apply_checks(measurements: Sequence[Measurement]) -> Outcome:
    """Return the outcome of `measurements`, in their order. A value that is not a number fails."""
    checks, values, limits, are_deferred, are_active = zip(*measurements, strict=True)
    values, limits = (tf.stack([tf.cast(number, tf.float32) for number in column]) for column in (values, limits))
    passes = (values - limits) * np.array([-1 if check.is_minimum else 1 for check in checks], np.float32) <= 0
    has_failed = tf.cast(~passes, tf.float32) * tf.stack([tf.cast(flag, tf.float32) for flag in are_active])
    rows = tf.stack([np.array([PHOTO_CHECKS.index(check) for check in checks], np.float32), values, limits], 1)
    first = tf.argmax(has_failed * np.arange(len(checks), 0, -1, dtype=np.float32), 0, tf.int32)
    failure = tf.where(tf.reduce_max(has_failed) > 0, tf.gather(rows, first), tf.zeros(3))
    return Outcome(failure, tf.reduce_max(has_failed * np.logical_not(are_deferred).astype(np.float32)) > 0)


def assess_palm(pixels: Tensor, is_crop: Tensor, is_valid: Tensor) -> Palm:
    """Prepare and check the `pixels` of a palm ROI or a crop. Unless `is_valid`, costly steps are skipped."""
    prepared, central = _prepare_pixels(pixels), slice(PALM_PIXELS // 4, -PALM_PIXELS // 4)
    # The converter merges the steps that the two estimates share.
    crop_pattern = _measure_pattern(prepared.image, True, GRAPH)
    prepared = prepared._replace(pattern=select_structure(is_crop, crop_pattern, prepared.pattern))
    brightness, spot_fraction = tf.reduce_mean(pixels[central, central]), tf.constant(0.0)
    is_oversharp = prepared.sharpness > LIMITS.max_sharpness
    if is_valid & (is_oversharp | (prepared.area < _MIN_SKIN_FRACTION_WITHOUT_SPOT_CHECK)):
        spot_fraction = _measure_bright_spots(pixels, GRAPH)
    has_glare = tf.reduce_mean(clamp_to_unit(pixels - _SATURATION_LEVEL)) > _MAX_SATURATED_FRACTION
    outcome = apply_checks(
        [
            Measurement(Check.DARK_PALM, brightness, LIMITS.min_brightness),
            Measurement(Check.GLARE, prepared.area, LIMITS.min_skin_fraction, is_active=has_glare),
            Measurement(Check.BRIGHT_SPOTS, spot_fraction, MAX_UNMASKED_SPOT_FRACTION),
        ]
    )
    # A blur hides spots and stripes from the estimate more than from the matcher, so their margin is kept.
    original_margin = prepared.pattern.structured_margin
    is_noisy = is_oversharp | ((brightness < _MAX_DIM_BRIGHTNESS) & (prepared.sharpness > _MIN_NOISY_SHARPNESS))
    if is_valid & is_noisy & ~is_crop:
        noise_checks = [*_measure_noise(prepared, is_deferred=True), *_measure_dominance(prepared)[:-1]]
        outcome = outcome.append(apply_checks(noise_checks))
        prepared = _prepare_pixels(_denoise_pixels(pixels, is_oversharp))
    final_checks = [
        Measurement(Check.OCCLUDED, prepared.area, LIMITS.min_skin_fraction),
        Measurement(Check.BLURRED, prepared.sharpness, LIMITS.min_sharpness, is_deferred=True),
        Measurement(Check.BLURRED, prepared.sharpness, _MIN_DEFERRED_SHARPNESS_FRACTION * LIMITS.min_sharpness),
        *_measure_noise(prepared, is_deferred=False),
        *_measure_dominance(prepared),
    ]
    return Palm(
        image=prepared.image,
        area=prepared.area,
        sharpness=prepared.sharpness,
        margin=tf.maximum(prepared.pattern.margin, original_margin),
        alignment_margin=prepared.pattern.alignment_margin,
        structured_margin=tf.maximum(prepared.pattern.structured_margin, original_margin),
        outcome=outcome.append(apply_checks(final_checks)),
    )


def _prepare_pixels(pixels: Tensor) -> _Prepared:
    names = "area", "sharpness", "grain"
    shapes = {"image": (1, *pixels.shape, 1), **dict.fromkeys(names, (1, 1))}
    outputs = call_signature("prepare", shapes, pixels=tf.reshape(pixels, (1, *pixels.shape)))
    image = tf.reshape(outputs["image"], pixels.shape)
    area, sharpness, grain = (tf.reshape(outputs[name], ()) for name in names)
    return _Prepared(image, area, sharpness, grain, _measure_pattern(image, False, GRAPH))


def _measure_noise(prepared: _Prepared, is_deferred: bool) -> list[Measurement]:
    return [
        Measurement(Check.GRAIN, prepared.grain, LIMITS.max_noise_ratio, is_deferred),
        Measurement(Check.OVERSHARP, prepared.sharpness, LIMITS.max_sharpness, is_deferred),
    ]


def _measure_dominance(prepared: _Prepared) -> list[Measurement]:
    """Return a check for each `PatternKind`, which fails at a strength of 1. The isotropic one is last."""
    strengths = tf.unstack(tf.floor(prepared.pattern.strengths + 1e-6))
    return [Measurement(Check[kind.name], value, 0) for kind, value in zip(PatternKind, strengths, strict=True)]


def _denoise_pixels(pixels: Tensor, is_strong: Tensor) -> Tensor:
    """Blur `pixels`, except those outside the image or saturated, so that `prepare` still masks them."""
    weak, strong = (build_resampling_matrix(PALM_PIXELS, PALM_PIXELS, sigma) for sigma in _DENOISING_SIGMAS)
    kernel = tf.where(is_strong, strong, weak)
    blurred = tf.matmul(kernel @ pixels, kernel, transpose_b=True)
    return pixels + (blurred - pixels) * clamp_to_unit(tf.minimum(pixels, 255 - pixels))
