"""Deferred shading of G-buffers, in linear radiance."""

from typing import Any, NamedTuple

import numba
import numpy as np

from tfedge.palms.acquisition.landmarks import LOCATOR_INPUT_PIXELS
from tfpalm.simulation.surfaces import (
    ALBEDO,
    AMBIENT_ACCESS,
    CHANNEL_COUNT,
    CLOTH,
    DEPTH,
    NORMAL_X,
    NORMAL_Y,
    OPACITY,
    SKIN_ALBEDO,
    ZERO_LEVEL,
)

# Numba keeps arithmetic in single precision only if the constants are.
_F: Any = np.float32
_SIZE = LOCATOR_INPUT_PIXELS
_MAX_SUPERSAMPLING = 3


class Lighting(NamedTuple):
    """Two directional lights and ambient light. Directions point to the light: x right, y down, z to the camera.

    Attributes:
        wrap: How far subsurface scattering and the light's size carry the key light past the terminator.
        occlusion: The strength of ambient occlusion.
        rim: The gain at grazing angles: positive under backlight, and negative for a flash.
        falloff: The relative loss of light per G-buffer pixel of depth.
    """

    key_x: float
    key_y: float
    key_z: float
    fill_x: float
    fill_y: float
    fill_z: float
    key: float
    fill: float
    ambient: float
    wrap: float
    specular: float
    shininess: float
    occlusion: float
    rim: float
    falloff: float


def sample_lighting(rng: np.random.Generator) -> Lighting:
    """Sample frontal, side or back light, scaled so that a surface that faces the camera has a radiance near 1."""
    values = rng.random(14).tolist()
    key_z = 1 - 0.5 * values[0] if values[1] < 0.4 else 0.8 - 1.25 * values[0]
    fill_z = 1 - 1.1 * values[2]
    key_xy, fill_xy = ((1 - z * z) ** 0.5 * np.exp(2j * np.pi * rng.random()) for z in (key_z, fill_z))
    key, fill, ambient = 0.1 + 0.9 * values[3] ** 0.5, 0.5 * values[4] ** 2, 0.03 + 0.6 * values[5] ** 2
    wrap = 0.05 + 0.5 * values[6]
    gain = 1 / (key * max((key_z + wrap) / (1 + wrap), 0.12) + fill * max(fill_z, 0) + ambient)
    return Lighting(
        *(float(key_xy.real), float(key_xy.imag), key_z, float(fill_xy.real), float(fill_xy.imag), fill_z),
        *(key * gain, fill * gain, ambient * gain),
        wrap=wrap,
        specular=0.7 * values[7] ** 3,
        shininess=6 + 34 * values[8],
        occlusion=0.4 + 0.9 * values[9],
        rim=-0.75 * values[10] if values[11] < 0.75 else 1.2 * values[10] ** 2,
        falloff=0.015 * values[12] ** 3,
    )


@numba.njit(cache=True, fastmath=True, error_model="numpy")
def warp_gbuffer(gbuffer: np.ndarray, center: complex, x_axis: complex, y_axis: complex) -> np.ndarray:
    """Resample `gbuffer` to the locator's input, as float32 with opacity in [0, 1] and unit normals in its frame.

    `x_axis` and `y_axis` lead from `center` to the input's right and bottom edges. Depth is in output pixels.
    """
    result = np.zeros((_SIZE, _SIZE, CHANNEL_COUNT), _F)
    max_y, max_x = _F(gbuffer.shape[0] - 1), _F(gbuffer.shape[1] - 1)
    scale, one = _F(abs(x_axis) * 2 / _SIZE), _F(1)
    count = min(int(scale / 1.7) + 1, _MAX_SUPERSAMPLING)
    x_step, y_step = np.complex64(x_axis * 2 / _SIZE / count), np.complex64(y_axis * 2 / _SIZE / count)
    origin = np.complex64(center - (x_step + y_step) * (_SIZE * count - 1) / 2)
    x_unit, y_unit = np.complex64(x_axis / abs(x_axis) / 127), np.complex64(y_axis / abs(y_axis) / 127)
    for i in range(_SIZE):
        for j in range(_SIZE):
            total = nx = ny = albedo = access = cloth = depth = _F(0)
            for row in range(i * count, (i + 1) * count):
                for column in range(j * count, (j + 1) * count):
                    x = origin.real + _F(row) * y_step.real + _F(column) * x_step.real
                    y = origin.imag + _F(row) * y_step.imag + _F(column) * x_step.imag
                    if not (_F(0) <= x < max_x and _F(0) <= y < max_y):
                        continue
                    # Unsigned indices skip the check for negative ones.
                    left, top = np.uint32(x), np.uint32(y)
                    right, bottom, x, y = np.uint32(left + 1), np.uint32(top + 1), x - _F(left), y - _F(top)
                    for v, u, fraction in (
                        (top, left, (one - x) * (one - y)),
                        (top, right, x * (one - y)),
                        (bottom, left, (one - x) * y),
                        (bottom, right, x * y),
                    ):
                        # Weighting by opacity keeps the empty pixels' values out of the contour.
                        if gbuffer[v, u, OPACITY]:
                            weight = fraction * _F(gbuffer[v, u, OPACITY])
                            total += weight
                            nx += weight * _F(gbuffer[v, u, NORMAL_X])
                            ny += weight * _F(gbuffer[v, u, NORMAL_Y])
                            albedo += weight * _F(gbuffer[v, u, ALBEDO])
                            access += weight * _F(gbuffer[v, u, AMBIENT_ACCESS])
                            cloth += weight * _F(gbuffer[v, u, CLOTH])
                            depth += weight * _F(gbuffer[v, u, DEPTH])
            if total > _F(0.01):
                weight, level_weight = one / total, _F(1 / 255) / total
                nx, ny = nx * weight - _F(ZERO_LEVEL), ny * weight - _F(ZERO_LEVEL)
                result[i, j, OPACITY] = total / _F(255 * count * count)
                result[i, j, NORMAL_X] = nx * x_unit.real + ny * x_unit.imag
                result[i, j, NORMAL_Y] = nx * y_unit.real + ny * y_unit.imag
                result[i, j, ALBEDO], result[i, j, CLOTH] = albedo * level_weight, cloth * level_weight
                result[i, j, AMBIENT_ACCESS] = access * level_weight
                result[i, j, DEPTH] = (depth * weight - _F(ZERO_LEVEL)) / scale
    return result


@numba.njit(cache=True, fastmath=True, error_model="numpy")
def composite_surface(
    scene: np.ndarray, surface: np.ndarray, light: Lighting, scale: float, skin: float, cloth: np.ndarray
) -> None:
    """Shade `surface`, from `warp_gbuffer`, over the linear image `scene`, in place.

    Args:
        scale: G-buffer pixels per pixel of `scene`.
        skin: The radiance of plain skin that faces the camera.
        cloth: The image of that radiance for cloth.
    """
    planar = max(np.sqrt(light.key_x**2 + light.key_y**2), 1e-3)
    shadow_x, shadow_y, light_slope = light.key_x / planar, light.key_y / planar, max(light.key_z / planar, 0.05)
    half_norm = 1 / np.sqrt(2 + 2 * light.key_z)
    for i in range(_SIZE):
        for j in range(_SIZE):
            opacity = surface[i, j, OPACITY]
            if opacity == 0:
                continue
            nx, ny, depth = surface[i, j, NORMAL_X], surface[i, j, NORMAL_Y], surface[i, j, DEPTH]
            nz = np.sqrt(max(1 - nx * nx - ny * ny, 0))
            cosine = nx * light.key_x + ny * light.key_y + nz * light.key_z
            key = max(cosine + light.wrap, 0) / (1 + light.wrap)
            if key > 0:
                # A soft shadow, from the steepest rise of the depth map toward the light.
                max_slope = -10.0
                for distance in (2, 3, 5, 8, 12, 18):
                    y, x = int(i + distance * shadow_y + 0.5), int(j + distance * shadow_x + 0.5)
                    if 0 <= y < _SIZE and 0 <= x < _SIZE and surface[y, x, OPACITY] > 0.9:
                        max_slope = max(max_slope, (depth - surface[y, x, DEPTH]) / distance)
                key *= min(max(0.75 + (light_slope - max_slope) / (0.3 + 2 * light.wrap), 0.1), 1)
            occlusion = min(light.occlusion * (1 - surface[i, j, AMBIENT_ACCESS]), 0.95)
            fill = light.fill * max(nx * light.fill_x + ny * light.fill_y + nz * light.fill_z + 0.2, 0) / 1.2
            irradiance = light.key * key * (1 - 0.6 * occlusion) + (light.ambient + fill) * (1 - occlusion)
            irradiance *= (1 + light.rim * (1 - nz)) / max(1 + light.falloff * depth * scale, 0.5) ** 2
            # Schlick's approximation of a power of the cosine to the half vector.
            alignment = min(max((cosine + nz) * half_norm, 0) ** 2, 1)
            highlight = (alignment / (light.shininess * (1 - alignment) / 4 + alignment + 1e-6)) ** 2
            cloth_weight = surface[i, j, CLOTH]
            albedo = (surface[i, j, ALBEDO] / SKIN_ALBEDO) ** 2 * (skin + cloth_weight * (cloth[i, j] - skin))
            radiance = albedo * irradiance + (1 - cloth_weight) * skin * light.specular * light.key * key * highlight
            scene[i, j] += opacity * (radiance - scene[i, j])
