"""The distribution of depth cameras used in training, which is deliberately wider than any one real camera."""

from functools import partial

import numpy as np

from tfhand.simulation.sensors import degradations
from tfhand.simulation.sensors.degradations import Degradation
from tfhand.simulation.sensors.depth_sensor import Sensor, sample_base_sensor
from tfhand.simulation.sensors.stereo import StereoEffects

_STEREO_PROBABILITY, _RAW_PHASE_PROBABILITY = 0.36, 0.1
_DEGRADATION_PROBABILITY = 0.45


def sample_sensor(rng: np.random.Generator, distance_mm: float, focal_px: float, reduction: float = 1.0) -> Sensor:
    """Sample a time-of-flight, structured-light or stereo camera, with or without further degradations.

    Args:
        rng: The random generator.
        distance_mm: The depth of the hand, at which the strength of each effect is chosen.
        focal_px: The focal length of the image that will be rendered.
        reduction: The subsampling factor of that image, relative to the camera's resolution.
    """
    draw = rng.random()
    if draw < _STEREO_PROBABILITY:
        sensor = sample_stereo_sensor(rng, distance_mm, focal_px)
    else:
        sensor = sample_base_sensor(rng, distance_mm, focal_px, reduction)
    is_raw = draw > 1 - _RAW_PHASE_PROBABILITY
    effects = sample_degradations(rng, distance_mm, focal_px) if rng.random() < _DEGRADATION_PROBABILITY else []
    if is_raw:
        sensor = sensor._replace(discontinuity_mm=1e5, shadow=0.0, holes=9.0, speckle=0.0)
        effects = [*effects[:1], _sample_phase_noise(rng, distance_mm)]
    return sensor._replace(degradations=tuple(effects))


def sample_stereo_sensor(rng: np.random.Generator, distance_mm: float, focal_px: float) -> Sensor:
    """Sample a block-matching stereo camera. The arguments are as in `sample_sensor`."""
    block, fattening, blur, bridge, ripple, ripple_size, dropout, edge_jitter, holes, step = rng.random(10).tolist()
    baseline_mm, alignment_mm = rng.uniform((-100, -55), (100, 55)).tolist()
    pixel_mm, relative_distance = distance_mm / focal_px, distance_mm / 700
    block_mm = min(relative_distance**0.7 * (2 + 7 * block), 12)
    effects = StereoEffects(
        block_px=block_mm * (0.35 + 1.15 * blur) / pixel_mm,
        gap_px=int(block_mm * rng.uniform(0, 1.1) / pixel_mm + 0.3),
        outline_px=block_mm * rng.uniform(0, 0.35) / pixel_mm,
        bridge_mm=min(relative_distance**0.7 * (20 + 100 * bridge), 150),
        ripple_mm=min(relative_distance**1.6 * (0.5 + 6 * ripple**2), 11),
        ripple_px=max((2 + block_mm) * (0.5 + 1.3 * ripple_size) / pixel_mm, 0.8),
        distance_mm=distance_mm,
        edge_step_mm=30 + 60 * bridge,
        edge_dropout=4 * dropout - 2,
        alignment_px_mm=alignment_mm * focal_px * (rng.random() < 0.5),
    )
    return Sensor(
        dilation_mm=block_mm * (0.7 * fattening - 0.1),
        edge_jitter=min(0.2 * block_mm / pixel_mm, 0.8) * edge_jitter,
        shadow=baseline_mm * focal_px,
        noise_mm=0.3,
        holes=1.4 + 4 * holes,
        step_mm=max(1.0, 6 * step**3 * (distance_mm / 1000) ** 2),
        range_mm=distance_mm + 1500 + 4000 * holes,
        stereo=effects,
    )


def _sample_phase_noise(rng: np.random.Generator, distance_mm: float) -> Degradation:
    return partial(
        degradations.add_phase_noise,
        sigma_mm=0.6 * 12 ** rng.random(),
        distance_mm=distance_mm,
        exponent=rng.uniform(1.5, 3.2),
        wrap_mm=distance_mm + rng.uniform(900, 4500),
        background_mm=distance_mm * rng.uniform(3, 14),
    )


def sample_degradations(rng: np.random.Generator, distance_mm: float, focal_px: float) -> list[Degradation]:
    """Sample one to three degradations, in the order in which a camera's pipeline would apply them."""
    pixel_mm = distance_mm / focal_px
    # Mild effects are the more common, and each sample shares one severity among its effects.
    severity, variant = rng.random() ** 1.2, rng.random()
    outlier_range_mm = 100 * 40**variant
    candidates = [
        partial(degradations.add_warp, amplitude_mm=8 * severity, sigma_px=(12 + 40 * variant) / pixel_mm),
        partial(degradations.add_white_noise, relative_sigma=(1 + 11 * severity) / distance_mm),
        partial(degradations.erode_edges, step_mm=25 + 80 * variant, threshold=(3 * severity - 1) * (pixel_mm < 6)),
        partial(degradations.add_holes, sigma_px=max(3 * 7**variant / pixel_mm, 0.7), threshold=1.9 - 1.5 * severity),
        partial(degradations.add_outliers, fraction=0.45 * severity**1.5, limits_mm=(0, 0)),
        partial(degradations.fill_holes, max_width_px=int(1 + 70 * severity / pixel_mm), mode=int(3 * variant)),
        partial(degradations.dilate_surfaces, width_px=round(1 + (2 + 8 * severity) / pixel_mm)),
        partial(degradations.reduce_resolution, factor=max((4 + 7 * severity) / pixel_mm, 1.0)),
        partial(degradations.blur_across_edges, strength=0.9 * severity * min(3 / pixel_mm, 1) ** 2),
        partial(degradations.quantize_depth, step_mm=3 + 19 * severity),
        partial(
            degradations.add_outliers,
            fraction=0.1 * severity**1.5,
            limits_mm=(max(distance_mm - outlier_range_mm, 1), distance_mm + outlier_range_mm),
        ),
        partial(
            degradations.fill_with_noise,
            density=min(0.02 + 1.3 * severity, 1),
            min_depth_mm=distance_mm + 200 + 2000 * variant**2,
            max_noise_mm=distance_mm + rng.uniform(500, 4000),
        ),
    ]
    indices = rng.permutation(len(candidates))[: 1 + (rng.random(2) < (0.45, 0.15)).sum()]
    return [candidates[index] for index in sorted(indices)]
