"""The albedo and the fine relief of a simulated hand: creases, folds, tendons, veins, nails, jewelry and sleeves."""

from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw

from tfpalm.simulation.imaging import apply_blur, sample_bilinear, sample_smooth_noise
from tfpalm.simulation.surfaces import VisibleSurface

# Groups 1 to 5 of a hand's solid are its digits.
SLEEVE_GROUP = 6
# The palm's and the back's textures have one pixel per millimeter, with the wrist at this pixel.
_TEXTURE_PIXELS, _TEXTURE_ORIGIN = 160, 85 + 35j
# Bézier control points of the heart, head, life and fate lines, in palm widths and lengths from the wrist.
_CREASES = np.array(
    [
        [0.5 + 0.66j, 0.08 + 0.68j, -0.16 + 0.9j],
        [-0.42 + 0.74j, -0.02 + 0.63j, 0.32 + 0.44j],
        [-0.42 + 0.72j, 0.08 + 0.54j, -0.04 + 0.04j],
        [0.02 + 0.05j, 0.04 + 0.4j, 0.0 + 0.8j],
    ]
)
_BEZIER_PARAMETERS = np.linspace(0, 1, 10)
_BEZIER_WEIGHTS = np.array(
    [(1 - _BEZIER_PARAMETERS) ** 2, 2 * _BEZIER_PARAMETERS * (1 - _BEZIER_PARAMETERS), _BEZIER_PARAMETERS**2]
)


class HandSkeleton(NamedTuple):
    """A posed hand, in millimeters.

    Attributes:
        digits, radii: The joints (5, 4, 3) of each digit, and their radii (5, 4).
        flexion_axes: (5, 3) Each digit's lateral unit vector.
        finger_bases: (4, 3) The centers of the fingers at the edge of the palm.
        wrist: The rotation of the forearm.
        cupping: 0 for a flat palm, and about 1 for one that is folded along its length.
    """

    digits: np.ndarray
    radii: np.ndarray
    flexion_axes: np.ndarray
    finger_bases: np.ndarray
    wrist: np.ndarray
    cupping: float


def sample_hand_material(
    rng: np.random.Generator, skeleton: HandSkeleton, surface: VisibleSurface
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the log albedo, the bump height in millimeters and the cloth mask of each point of `surface`."""
    points, groups = surface.points, surface.groups
    # Dark skin has a lighter palm, with pigmented creases.
    pigment = rng.uniform(0, 0.25) if rng.random() < 0.6 else rng.uniform(0.2, 1.1)
    crease_strength = np.exp(rng.uniform(-3.2, -0.8)) + 0.25 * pigment * rng.random()
    coordinates = (points[:, 0] + 1j * points[:, 1] + _TEXTURE_ORIGIN)[None]
    dorsal_weight = _compute_smoothstep(surface.normals[:, 2] + 0.02 * (points[:, 2] + 2), 0.5)
    log_albedo, bump_mm = np.zeros((2, len(points)))
    for weight, render_textures in ((1 - dorsal_weight, _render_palm_textures), (dorsal_weight, _render_back_textures)):
        albedo_texture, bump_texture = render_textures(rng, skeleton, crease_strength)
        log_albedo += weight * sample_bilinear(albedo_texture, coordinates)[0]
        bump_mm += weight * sample_bilinear(bump_texture, coordinates)[0]

    style = _sample_digit_style(rng, crease_strength, pigment)
    for index in range(5):
        selected = np.flatnonzero(groups == index + 1)
        digit_albedo, digit_bump, dorsal_weight[selected], extent = _compute_digit_material(
            rng, skeleton, index, points[selected], surface.normals[selected], style
        )
        log_albedo[selected] += extent * (digit_albedo - log_albedo[selected]) if index else digit_albedo
        bump_mm[selected] += extent * (digit_bump - bump_mm[selected])

    arm_points = points @ skeleton.wrist
    arm_y, is_trunk = arm_points[:, 1], groups == 0
    log_albedo -= pigment * np.maximum(dorsal_weight, rng.uniform(0.4, 1) * is_trunk * _compute_smoothstep(-arm_y, 10))
    noise_coordinates = ((points[:, 0] + 0.5 * points[:, 2] + 1j * points[:, 1]) / 4 + 64 + 75j)[None]

    def sample_noise(cells: int) -> np.ndarray:
        return sample_bilinear(sample_smooth_noise(rng, 128, cells), noise_coordinates)[0]

    log_albedo += sum(rng.uniform(0, std) * sample_noise(cells) for cells, std in ((12, 0.12), (40, 0.07), (110, 0.05)))
    bump_mm += rng.uniform(0, 0.5) * sample_noise(32)
    if rng.random() < 0.2:
        is_band = is_trunk & (
            np.abs(arm_y + rng.uniform(12, 45) + rng.normal(0, 0.1) * arm_points[:, 0]) < rng.uniform(2, 12)
        )
        log_albedo[is_band] = rng.uniform(-4, 1)
    is_sleeve = groups == SLEEVE_GROUP
    log_albedo[is_sleeve], bump_mm[is_sleeve] = 0, rng.uniform(0.5, 4) * sample_noise(36)[is_sleeve]
    return log_albedo, bump_mm, is_sleeve


class _DigitStyle(NamedTuple):
    """The appearance that the digits of one hand share. All but `pad_mm` and `nail_mm` are log albedos."""

    crease: float
    wrinkle: float
    knuckle: float
    fingertip: float
    nail: float
    pad_mm: float
    nail_mm: float


def _sample_digit_style(rng: np.random.Generator, crease_strength: float, pigment: float) -> _DigitStyle:
    is_polished = rng.random() < 0.18
    return _DigitStyle(
        crease=crease_strength * rng.uniform(0.6, 1.5),
        wrinkle=np.exp(rng.uniform(-2.8, -0.9)),
        knuckle=rng.uniform(0.02, 0.3) + 0.3 * pigment * rng.random(),
        fingertip=rng.normal(-0.05, 0.08),
        nail=rng.uniform(-3, 1) if is_polished else rng.normal(0.1, 0.15) + 0.8 * pigment,
        pad_mm=rng.uniform(0.2, 1.5),
        nail_mm=rng.uniform(11, 17),
    )


def _compute_digit_material(
    rng: np.random.Generator,
    skeleton: HandSkeleton,
    index: int,
    points: np.ndarray,
    normals: np.ndarray,
    style: _DigitStyle,
) -> tuple[np.ndarray, ...]:
    """Return the log albedo, bump height and dorsal weight of `points` on a digit, and their blend weight."""
    joints, axis = skeleton.digits[index], skeleton.flexion_axes[index]
    bones = np.diff(joints, axis=0)
    lengths = np.linalg.norm(bones, axis=1)
    directions, offsets = bones / lengths[:, None], points[:, None] - joints[:3]
    along = np.einsum("nbi,bi->nb", offsets, directions)
    residuals = offsets - along.clip(0, lengths)[..., None] * directions
    bone = np.einsum("nbi,nbi->nb", residuals, residuals).argmin(axis=1)
    _, middle_mm, distal_mm, tip_mm = joint_positions = np.append(0, np.cumsum(lengths))
    position = joint_positions[bone] + along[np.arange(len(bone)), bone]
    lateral = (points - joints[0]) @ axis
    facing = np.einsum("ni,ni->n", normals, np.cross(axis, directions)[bone])
    dorsal = _compute_smoothstep(facing, 0.5)

    base_mm = 0.3 * lengths[0] + 7
    crease_positions = np.array([base_mm, middle_mm - 1, middle_mm + rng.uniform(0, 2.5), distal_mm - 1])
    crease_offsets = position[:, None] + rng.normal(0, 0.08, 4) * lateral[:, None] - crease_positions
    creases = np.exp(-((crease_offsets / rng.uniform(1, 1.7)) ** 2)) @ (rng.uniform(0.5, 1.2, 4) * (1, 0.8, 0.6, 0.8))
    grooves = np.exp(-np.abs(crease_offsets).min(axis=1) / 3.5)
    palmar_albedo = style.fingertip * _compute_smoothstep(position - distal_mm, 8) - style.crease * creases

    knuckles = _compute_gaussian(position - middle_mm, 7) + 0.6 * _compute_gaussian(position - distal_mm, 4.5)
    wrinkle_phase = np.abs(position - middle_mm) * (1 + 0.006 * lateral**2) * rng.uniform(1.1, 1.7)
    wrinkles = knuckles * np.cos(wrinkle_phase + rng.uniform(0, 6)) * facing.clip(0, 1)
    radius = skeleton.radii[index, 3]
    nail_center = tip_mm + radius - style.nail_mm / 2
    nail_distance = ((position - nail_center) / (style.nail_mm / 2)) ** 4 + (lateral / (0.78 * radius)) ** 4
    nail, nail_edge = _compute_smoothstep(1 - nail_distance, 0.5), _compute_gaussian(nail_distance - 1.3, 0.7)
    dorsal_albedo = style.nail * nail - style.wrinkle * (wrinkles + nail_edge) - style.knuckle * knuckles

    log_albedo = palmar_albedo + dorsal * (dorsal_albedo - palmar_albedo)
    bump_mm = dorsal * (0.7 * knuckles + 0.25 * wrinkles - 0.4 * nail_edge) - (1 - dorsal) * style.pad_mm * grooves
    if index and rng.random() < 0.07:
        is_ring = np.abs(position - base_mm - rng.uniform(3, 8)) < rng.uniform(1.5, 4.5)
        log_albedo[is_ring] = rng.uniform(-2, 0.8) + rng.normal(0, 0.5, is_ring.sum())
    return log_albedo, bump_mm, dorsal, _compute_smoothstep(position - (base_mm - 5 if index else middle_mm), 4)


def _render_palm_textures(
    rng: np.random.Generator, skeleton: HandSkeleton, crease_strength: float
) -> tuple[np.ndarray, np.ndarray]:
    """Return the log albedo and the bump height of the palm."""
    bases = skeleton.finger_bases[:, 0] + 1j * skeleton.finger_bases[:, 1]
    width, length = 1.4 * (bases[3] - bases[0]).real, bases.imag.mean()

    def sample_points(mean: np.ndarray, std: float) -> np.ndarray:
        points = mean + rng.normal(0, std, (*np.shape(mean), 2)) @ (1, 1j)
        return points.real * width + 3 + 1j * points.imag * length

    creases = sample_points(_CREASES, 0.035)
    weights = rng.uniform((0.6, 0.5, 0.5, -0.3), (1.3, 1.2, 1.2, 0.7)).clip(0)
    wrinkle_count = rng.integers(4, 36)
    wrinkles = sample_points(np.full((wrinkle_count, 1), 0.45j), 0.22) + np.outer(
        rng.normal(0, 9, (wrinkle_count, 2)) @ (1, 1j), (-1, 0, 1)
    )
    wrist_lines = np.array([-26 - 2j, 5j, 26 - 3j]) + 1j * rng.normal((-1, -9), 2)[:, None]
    base_lines = bases[:, None] + np.outer(np.exp(1j * np.array([0.2, 0, -0.2, -0.4])), (-9, -2j, 9))
    lines = _draw_curves(
        np.concatenate([wrinkles, wrist_lines, base_lines, creases]),
        np.concatenate([rng.uniform(0.1, 0.6, wrinkle_count), rng.uniform(0, 1, 6), 1.4 * weights]),
        1,
    )
    lines = apply_blur(lines, rng.uniform(0.6, 1.1)) * 2
    # Skin bulges beside the creases, and a cupped palm folds from the wrist toward the fingers.
    folds = sample_points(np.array([[0.02j, 0.02 + 0.3j, 0.6j], [0.1j, 0.05 + 0.4j, 0.15 + 0.75j]]), 0.04)
    fold_depths = np.append(weights * rng.uniform(0, 2.2), skeleton.cupping * rng.uniform(0, (6, 3)))
    valleys = apply_blur(_draw_curves(np.concatenate([creases, folds]), fold_depths, 3), rng.uniform(1.5, 3.5))
    # The mounds between the fingers' tendons.
    mounds = np.outer((bases[:-1] + bases[1:]) / 2, (0.76, 0.84, 0.9))
    tendons = np.outer(bases, (0.35, 0.6, 0.8))
    heights = np.append(rng.uniform(0.5, 1, 3) * rng.uniform(0, 3), rng.uniform(0, 1, 4) * rng.normal(0, 0.8))
    relief = apply_blur(_draw_curves(np.concatenate([mounds, tendons]), heights, 7), 2.5)
    x, y = np.arange(_TEXTURE_PIXELS) - _TEXTURE_ORIGIN.real, np.arange(_TEXTURE_PIXELS) - _TEXTURE_ORIGIN.imag
    hollow = np.outer(_compute_gaussian(y - 0.52 * length, 22), _compute_gaussian(x - 3, 19))
    log_albedo = rng.normal(0, 0.12) * hollow + rng.normal(0, 0.04) * relief - crease_strength * lines
    bump_mm = relief - valleys - rng.uniform(0, 0.4) * lines - rng.uniform(-1.5, 3) * hollow
    # A stretched palm has almost no relief. Without such palms, the network classifies any smooth hand as a back.
    return log_albedo.astype(np.float32), (rng.uniform(0.1, 1) * bump_mm).astype(np.float32)


def _render_back_textures(
    rng: np.random.Generator, skeleton: HandSkeleton, crease_strength: float
) -> tuple[np.ndarray, np.ndarray]:
    """Return the log albedo and the bump height of the back of the hand."""
    knuckles = skeleton.digits[1:, 0, 0] + 1j * skeleton.digits[1:, 0, 1]
    tendons = apply_blur(_draw_curves(np.outer(knuckles, (0.25, 0.6, 1.08)), rng.uniform(0.4, 1, 4), 4), 1.8)
    vein_points = rng.uniform((-30, 0), (35, 25), (6, 3, 2)) @ (1, 1j) + (0, 25j, 50j)
    veins = apply_blur(_draw_curves(vein_points, rng.uniform(0, 1, 6), 3), 1.3)
    spots = apply_blur(_draw_curves(knuckles[:, None] + (-4j, 0, 5j), rng.uniform(0.5, 1, 4), 10), 2.5)
    vein_strength, hair = rng.random() ** 2, 0.1 * rng.random() ** 3 * sample_smooth_noise(rng, _TEXTURE_PIXELS, 70)
    log_albedo = hair + rng.normal(0.02, 0.05) * tendons - 0.2 * vein_strength * veins
    log_albedo -= rng.uniform(-0.4, 1) * min(crease_strength + 0.1, 0.4) * spots
    bump_mm = 1.8 * rng.random() ** 2 * tendons + vein_strength * veins + rng.uniform(-1, 1.5) * spots
    return log_albedo.astype(np.float32), bump_mm.astype(np.float32)


def _draw_curves(controls: np.ndarray, values: np.ndarray, width: int) -> np.ndarray:
    """Draw quadratic Bézier curves, given as (N, 3) complex `controls` in millimeters, on an empty texture."""
    image = Image.new("F", (_TEXTURE_PIXELS, _TEXTURE_PIXELS))
    draw, curves = ImageDraw.Draw(image), controls @ _BEZIER_WEIGHTS + _TEXTURE_ORIGIN + (0.5 + 0.5j)
    for curve, value in zip(curves.view(float).tolist(), values.tolist(), strict=True):
        draw.line(curve, value, width)
    return np.asarray(image)


def _compute_smoothstep(values: np.ndarray, half_width: float) -> np.ndarray:
    """Rise from 0 to 1 as `values` go from -`half_width` to `half_width`."""
    fraction = (0.5 + values * (0.5 / half_width)).clip(0, 1)
    return fraction * fraction * (3 - 2 * fraction)


def _compute_gaussian(values: np.ndarray, sigma: float) -> np.ndarray:
    return np.exp(-0.5 * np.minimum((values / sigma) ** 2, 50))
