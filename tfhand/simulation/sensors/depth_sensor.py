"""The noise model that converts a clean rendering to a depth sensor's output."""

from typing import NamedTuple

import numba
import numpy as np

from tfhand.simulation.sensors.degradations import Degradation
from tfhand.simulation.sensors.noise_textures import TEXTURE_SIZE, get_noise_textures
from tfhand.simulation.sensors.stereo import StereoEffects, add_matching_errors, mix_blocks

_TIME_OF_FLIGHT_PROBABILITY = 0.55
_F = np.float32


class Sensor(NamedTuple):
    """The noise parameters of one sensor.

    Attributes:
        dilation_mm: The dilation of outlines, or their erosion if negative.
        smoothing: The pass count of an edge-preserving blur, which flattens the grooves between fingers.
        edge_mm: The minimum depth step that this blur preserves.
        edge_jitter: The random displacement of outlines, in pixels.
        mixing: The weight of neighboring pixels' light in a pixel, which causes flying pixels at edges.
        falloff: The attenuation of that light with distance (0 is inverse square, 1 is inverse cube).
        discontinuity_mm: Pixels beside a larger depth step are dropped.
        shadow: Baseline times focal length, in pixel millimeters, for the projector's shadow beside near objects.
        noise_mm, ripple_mm: The amplitudes of white and correlated noise.
        holes: Pixels are dropped where smooth noise exceeds this many standard deviations.
        step_mm: The quantization step.
        range_mm: The distance around which depth drops out in patches.
        fading_mm: Additional noise at that distance, where the returned signal is weak.
        speckle: The fraction of pixels without depth that get a spurious value.
        stereo: The artifacts of block matching, for a stereo camera.
        degradations: Further effects, applied last and in order.
    """

    dilation_mm: float = 0.0
    smoothing: int = 0
    edge_mm: float = 16.0
    edge_jitter: float = 0.0
    mixing: float = 0.0
    falloff: float = 1.0
    discontinuity_mm: float = 1e5
    shadow: float = 0.0
    noise_mm: float = 0.0
    ripple_mm: float = 0.0
    holes: float = 9.0
    step_mm: float = 1.0
    range_mm: float = 6000.0
    fading_mm: float = 0.0
    speckle: float = 0.0
    stereo: StereoEffects | None = None
    degradations: tuple[Degradation, ...] = ()


class _UniformSamples(NamedTuple):
    """One uniform sample in [0, 1) for each random parameter of a sensor."""

    noise: float
    ripple: float
    holes: float
    range: float
    speckle: float
    kind: float
    dilation: float
    edge_jitter: float
    mixing_or_shadow: float
    falloff_or_step: float
    discontinuity: float
    has_discontinuity: float
    smoothing: float
    edge: float
    fading: float


def sample_base_sensor(rng: np.random.Generator, distance_mm: float, focal_px: float, reduction: float = 1.0) -> Sensor:
    """Sample a time-of-flight, structured-light or stereo sensor, for an image subsampled by `reduction`."""
    draw = _UniformSamples(*rng.random(len(_UniformSamples._fields)).tolist())
    pixel_mm, noise_scale = distance_mm / focal_px, 0.4 + distance_mm / 900
    common = Sensor(
        smoothing=int(4 * draw.smoothing * min(1.0, 3.5 / pixel_mm) ** 2 + 0.3),
        edge_mm=12 + 25 * draw.edge**2,
        noise_mm=1.8 * noise_scale * draw.noise**2,
        ripple_mm=2.2 * noise_scale * draw.ripple**2,
        holes=1.6 + 5 * draw.holes,
        range_mm=distance_mm + 260 + 4000 * draw.range**2.5,
        fading_mm=14 * draw.fading,
        speckle=max(0.0, draw.speckle - 0.6) ** 2,
    )
    if draw.kind < _TIME_OF_FLIGHT_PROBABILITY:
        return common._replace(
            dilation_mm=-1.8 + 8.5 * draw.dilation**1.2,
            edge_jitter=0.45 * draw.edge_jitter / reduction,
            mixing=(0.1 + 0.9 * draw.mixing_or_shadow) / reduction**2,
            falloff=draw.falloff_or_step,
            discontinuity_mm=(30 + 300 * draw.discontinuity**2) * reduction**2 if draw.has_discontinuity < 0.7 else 1e5,
        )
    return common._replace(
        dilation_mm=-1.3 + 5 * draw.dilation,
        edge_jitter=min(0.9, 2.5 * noise_scale / pixel_mm) * draw.edge_jitter,
        discontinuity_mm=pixel_mm * (5 + 20 * draw.discontinuity) if draw.has_discontinuity < 0.3 / reduction else 1e5,
        shadow=focal_px * 150 * (draw.mixing_or_shadow - 0.5),
        # A Kinect v1 has steps of 3 mm at a meter, and a decimated stereo camera several times that.
        step_mm=max(1.0, 10 * draw.falloff_or_step**1.5 * (distance_mm / 1000) ** 2),
    )


def apply_sensor_noise(rng: np.random.Generator, depth: np.ndarray, sensor: Sensor) -> np.ndarray:
    """Return the rendering `depth` with the noise of `sensor` applied. 0 marks invalid pixels."""
    offsets = rng.integers(TEXTURE_SIZE, size=(6, 2))
    for _ in range(sensor.smoothing):
        depth = _smooth_surfaces(depth, _F(sensor.edge_mm))
    if sensor.stereo:
        depth = mix_blocks(rng, depth, sensor.stereo)
    depth = _apply_pixel_noise(depth, get_noise_textures(), offsets, *np.array(sensor[3:-2], _F))
    if sensor.stereo:
        depth = add_matching_errors(rng, depth, sensor.stereo)
    for degrade in sensor.degradations:
        depth = degrade(rng, depth)
    return depth


@numba.njit(cache=True, nogil=True, fastmath=True, error_model="numpy")
def _smooth_surfaces(depth: np.ndarray, edge_mm: np.float32) -> np.ndarray:
    """Blend each pixel with those of its four neighbors whose depth differs by less than `edge_mm`."""
    smoothed = depth.copy()
    for row in range(1, depth.shape[0] - 1):
        above, line, below, result = depth[row - 1, 1:], depth[row], depth[row + 1, 1:], smoothed[row, 1:]
        center, right = line[1:], line[2:]
        for i in range(len(right)):
            z = center[i]
            correction = _gate_depth_step(above[i] - z, edge_mm) + _gate_depth_step(below[i] - z, edge_mm)
            correction += _gate_depth_step(line[i] - z, edge_mm) + _gate_depth_step(right[i] - z, edge_mm)
            result[i] = z + _F(0.2) * correction
    return smoothed


@numba.njit(inline="always")
def _gate_depth_step(step_mm: np.float32, edge_mm: np.float32) -> np.float32:
    return step_mm if abs(step_mm) < edge_mm else _F(0)


@numba.njit(inline="always")
def _mix_neighbors(padded: np.ndarray, row: int, column: int, mixing: float) -> float:
    horizontal_sum = padded[row + 1, column] + padded[row + 1, column + 2]
    return padded[row + 1, column + 1] + mixing * (
        horizontal_sum + padded[row, column + 1] + padded[row + 2, column + 1]
    )


@numba.njit(cache=True, nogil=True, fastmath=True, error_model="numpy")
def _apply_pixel_noise(
    clean: np.ndarray,
    textures: np.ndarray,
    offsets: np.ndarray,
    edge_jitter: float,
    mixing: float,
    falloff: float,
    discontinuity_mm: float,
    shadow: float,
    noise_mm: float,
    ripple_mm: float,
    holes: float,
    step_mm: float,
    range_mm: float,
    fading_mm: float,
    speckle: float,
) -> np.ndarray:
    height, width = clean.shape

    def read_noise(layer: int, stream: int, row: int, column: int) -> float:
        # Unsigned indices let Numba skip its check for negative ones.
        r, c = (row + offsets[stream, 0]) & (TEXTURE_SIZE - 1), (column + offsets[stream, 1]) & (TEXTURE_SIZE - 1)
        return textures[layer, np.uint32(r), np.uint32(c)]

    # A one-pixel border removes the bounds checks from the loops below.
    depth = np.empty((height + 2, width + 2), _F)
    for row in range(height + 2):
        for column in range(width + 2):
            r = int(row - 0.5 + edge_jitter * read_noise(1, 0, row, column))
            c = int(column - 0.5 + edge_jitter * read_noise(1, 1, row, column))
            source = clean[np.uint32(min(max(r, 0), height - 1)), np.uint32(min(max(c, 0), width - 1))]
            depth[row, column] = min(source, range_mm * _F(1.6))
    if mixing > 0:
        inverse_depth = _F(400) / depth
        intensity = inverse_depth * inverse_depth * (falloff * inverse_depth + _F(1) - falloff)
        weighted_depth = intensity * depth
        for row in range(height):
            for column in range(width):
                depth[row + 1, column + 1] = _mix_neighbors(weighted_depth, row, column, mixing) / _mix_neighbors(
                    intensity, row, column, mixing
                )

    sensed = np.zeros((height, width), _F)
    for row in range(height):
        max_position = -1e9
        for i in range(width):
            column = i if shadow < 0 else width - 1 - i
            z = depth[row + 1, column + 1]
            white, coarse = read_noise(0, 2, row, column), read_noise(2, 3, row, column)
            if z > range_mm * (1 + 0.07 * coarse + 0.02 * white):
                if speckle > 0 and coarse > 1.2 and abs(white) < 3 * speckle:
                    sensed[row, column] = range_mm * (0.8 + 0.15 * read_noise(0, 4, row, column))
                continue
            # A pixel is in the projector's shadow if a previous pixel projects beyond it.
            position = i + abs(shadow) / z
            is_shadowed, max_position = position < max_position - 0.5, max(max_position, position)
            horizontal_step = abs(depth[row + 1, column + 2] - depth[row + 1, column])
            vertical_step = abs(depth[row + 2, column + 1] - depth[row, column + 1])
            ripple = read_noise(1, 4, row, column)
            if not (
                is_shadowed
                or max(horizontal_step, vertical_step) > discontinuity_mm
                or 0.8 * read_noise(2, 5, row, column) + 0.6 * ripple > holes
            ):
                # A pixel that mixes two surfaces has a random depth between them.
                z += (
                    mixing
                    * 0.2
                    * min(max(horizontal_step + vertical_step - 40, 0), 150)
                    * abs(read_noise(0, 5, row, column))
                )
                z += fading_mm * (z / range_mm) ** 6 * (0.6 * white + 0.8 * ripple)
                z += noise_mm * white + ripple_mm * (0.6 * ripple + 0.8 * coarse)
                sensed[row, column] = np.rint(z / step_mm) * step_mm
    return sensed
