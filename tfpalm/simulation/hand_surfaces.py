"""Right hands with the relief of real ones: pads and a hollow on the palm, knuckles on the back, webs and a forearm.

The frame is that of `tfhand.simulation.anatomy`: y along the fingers, z out of the back, and the thumb toward -x.
"""

from itertools import pairwise

import numpy as np

from tfedge.hands.rigid.forward_kinematics import build_rotation
from tfhand.simulation import anatomy
from tfhand.simulation.anatomy import HandShape
from tfhand.simulation.gestures import sample_joint_angles
from tfpalm.simulation.hand_materials import SLEEVE_GROUP, HandSkeleton, sample_hand_material
from tfpalm.simulation.surfaces import Projection, Solid, SurfaceSprite, VisibleSurface

_PIXEL_MM, _SHAPE, _PALM_PIXEL = 1.7, (272, 240), 120 + 108j
_MAX_TILT_DEG = 52
# A hand is closed if the flexions of any finger sum to more than this. An open one's sum to about half of it at most.
_MIN_CLOSED_FLEXION_DEG = 105


def render_hand_surface(rng: np.random.Generator, pose: str) -> SurfaceSprite:
    """Render a random right hand whose `pose` is "palm", "back" or "closed"."""
    shape = _sample_shape(rng)
    angles = _sample_closed_angles(rng, shape) if pose == "closed" else _sample_open_angles(rng, pose)
    # The palm narrows and cups as the thumb and the fingers adduct.
    cupping = np.clip(rng.uniform(0, 0.6) + (30 - angles[0, 0, 0]) / 50, 0, 1.2) * rng.uniform(0.3, 1)
    arch = np.array([[3, 0, -2], [1, 0, -1], [0, 0, 1], [-1, 0, -2], [-3, 0, -6]])
    shape = shape._replace(bases=shape.bases + cupping * arch)
    digits = anatomy.compute_digit_joints(shape.bases, shape.bones, angles)[0]
    bent_angles = angles + np.array([0, 0, 0, 90])
    bent_tips = anatomy.compute_digit_joints(shape.bases, shape.bones, bent_angles)[0, :, 3]
    flexion_axes = np.cross(bent_tips - digits[:, 2], digits[:, 3] - digits[:, 2]) / shape.bones[0, :, 2:] ** 2
    skeleton = HandSkeleton(
        digits,
        shape.radii[0],
        flexion_axes,
        _compute_finger_bases(shape, angles),
        build_rotation(2, np.clip(rng.normal(0, 14), -32, 32)) @ build_rotation(0, rng.normal(-8, 20)),
        cupping,
    )
    shows_back = pose == "back" or (pose == "closed" and rng.random() < 0.35)
    projection = _sample_projection(rng, shows_back, pose == "closed")
    surface = VisibleSurface(_build_solid(rng, skeleton, float(shape.girth[0])), projection)
    y_mm = surface.points[:, 1]
    is_palm = (surface.groups == 0) | (surface.groups == 1) & (pose != "closed") & (surface.points[:, 2] > -30)
    taper = ((skeleton.finger_bases[:, 1].mean() - y_mm) / 15).clip(0, 1) * ((y_mm + 30) / 15).clip(0, 1)
    surface.smooth_relief(is_palm * taper * rng.uniform(0.6, 1), rng.uniform(3, 8))

    # The landmarks lie on the visible skin, so that the palm ROI stays on the same skin when the hand tilts.
    # Their offsets along y keep the ROI's size and position on real hands equal to those of enrolled templates.
    order, side = (slice(None), 1) if shows_back else (slice(None, None, -1), -1)
    landmarks = np.concatenate(
        [[(0, 5, 13 * side)], skeleton.finger_bases[order] + (0, -2, 8 * side), digits[1:, 3][order]]
    )
    return surface.build_sprite(*sample_hand_material(rng, skeleton, surface), landmarks, pose)


def _sample_shape(rng: np.random.Generator) -> HandShape:
    shape = anatomy.sample_shapes(rng, np.ones(1), 0.85, anatomy.ADULT_PROPORTIONS)
    bones = shape.bones * rng.uniform(0.92, 1.06)
    bones[:, 0] *= rng.uniform(0.86, 1.06)
    radii = shape.radii * rng.uniform(0.9, 1.06) * (1 + rng.uniform(0, 1) * np.array([0, 0.05, 0.12, 0.14]))
    return shape._replace(bases=shape.bases * (1, rng.uniform(0.93, 1.02), 1), bones=bones, radii=radii)


def _sample_open_angles(rng: np.random.Generator, pose: str) -> np.ndarray:
    angles = np.zeros((1, 5, 4))
    is_adducted = rng.random() < 0.42
    spread = rng.uniform(0, 0.12) if is_adducted else rng.uniform(0.1, 1.35)
    gaps = spread * np.array([16, 12, 20]) * rng.uniform(0.55, 1.4, 3) + rng.normal(-3.2, 0.8, 3)
    gaps[2] += rng.exponential(8) * (rng.random() < 0.2)
    angles[0, 1:, 0] = np.array([gaps[0], 0, -gaps[1], -gaps[1] - gaps[2]]) + 0.3 * gaps[1] + rng.normal(0, 3)
    flexion = rng.uniform((-14, -4, -4), (12, 10, 8)) if rng.random() < 0.75 else rng.uniform(0, (22, 22, 14))
    angles[0, 1:, 1:] = flexion + rng.normal(0, 2 if is_adducted else 4, (4, 3))
    if rng.random() < (0.65 if is_adducted else 0.15):
        angles[0, 0] = rng.uniform((14, 0, 0, -30), (34, 28, 36, 30))
    else:
        angles[0, 0] = rng.uniform((28, -5, -15, -35), (72, 32, 25, 30))
    if pose == "back" and rng.random() < 0.1:
        angles[0, 0] = rng.normal((10, 28, 40, 40), 8)
    return anatomy.clip_joint_angles(angles)


def _sample_closed_angles(rng: np.random.Generator, shape: HandShape) -> np.ndarray:
    """Sample a gesture, a hand with some fingers folded, a curled hand, or one with its thumb across the palm."""
    selector = rng.random()
    while selector < 0.5:
        angles = sample_joint_angles(rng, shape)
        if angles[0, 1:, 1:].sum(axis=1).max() > _MIN_CLOSED_FLEXION_DEG:
            return angles
    angles = _sample_open_angles(rng, "closed")
    if selector < 0.8:
        # The indices of the folded fingers.
        patterns = ([1], [4], [3, 4], [3, 4], [2, 3], [2, 3, 4], [2, 3, 4], [1, 2, 3], [1, 2, 3, 4])
        folded = patterns[rng.integers(len(patterns))]
        angles[0, folded, 1:] = rng.uniform((30, 70, 20), (85, 105, 65)) + rng.normal(0, 5, (len(folded), 3))
        angles[0, folded, 0] = np.array([0, -5, 0, 5, 12])[folded]
        if rng.random() < 0.65:
            angles[0, 0] = rng.normal((8, 34, 35, 35), (9, 8, 12, 18))
    elif selector < 0.93:
        angles[0, 1:, 1:] = rng.uniform((10, 45, 25), (50, 85, 55)) + rng.normal(0, 6, (4, 3))
    else:
        angles[0, 0] = rng.uniform((-12, 15, 40, 25), (8, 35, 60, 75))
    return anatomy.clip_joint_angles(angles)


def _compute_finger_bases(shape: HandShape, angles: np.ndarray) -> np.ndarray:
    """Return the centers (4, 3) of the fingers at the edge of the palm. The skin there follows half their abduction."""
    abduction = np.radians(0.5 * angles[0, 1:, 0])
    directions = np.column_stack([-np.sin(abduction), np.cos(abduction), np.zeros(4)])
    return shape.bases[0, 1:] + directions * (0.3 * shape.bones[0, 1:, :1] + 7)


def _sample_projection(rng: np.random.Generator, shows_back: bool, is_closed: bool) -> Projection:
    tilt_deg = rng.uniform(0, _MAX_TILT_DEG) if rng.random() < 0.45 else min(rng.rayleigh(11), _MAX_TILT_DEG)
    if is_closed and rng.random() < 0.3:
        tilt_deg = rng.uniform(30, 72)
    azimuth = build_rotation(2, rng.uniform(0, 360))
    frontal = build_rotation(0, 180) @ build_rotation(1, 0 if shows_back else 180)
    rotation = azimuth @ build_rotation(0, tilt_deg) @ azimuth.T @ frontal
    distance_mm = np.exp(rng.uniform(np.log(170), np.log(1200)))
    return Projection(rotation, np.array([0, 60, 0]), distance_mm, _PIXEL_MM, _PALM_PIXEL, _SHAPE)


def _build_solid(rng: np.random.Generator, skeleton: HandSkeleton, girth: float) -> Solid:
    solid = Solid(rng.uniform(2, 5))
    joints = np.concatenate([skeleton.digits, skeleton.radii[..., None]], axis=2)
    thumb, knuckles = joints[0], joints[1:, 0]

    def sample_offset(*mean: float) -> np.ndarray:
        return girth * rng.normal(mean, (1.5, 2, 1.3, 0.8))

    rays = np.concatenate([knuckles, (knuckles[:-1] + knuckles[1:]) / 2]) - (0, 0, 0, 1)
    for ray in rays:
        solid.add_capsule(ray * (0.45, 0.12, 0, 0) + (-2, 0, 1, 12 * girth), ray, 3)
    knuckle_height = rng.uniform(1, 5)
    for knuckle in knuckles:
        start, end = knuckle + np.array([[0, -4, knuckle_height, -2], [0, 0, knuckle_height, -1.5]])
        solid.add_capsule(start, end, 3)
    pads = 0.5 * (knuckles + 0.22 * (joints[1:, 1] - knuckles))
    pads[:, :3] += 0.5 * (0.5 * knuckles[:, :3] + 0.5 * skeleton.finger_bases)
    pads[:, 3] = knuckles[:, 3] - 2
    pads += sample_offset(0, 0, -4, 0) * (0, 0.7, 1, 0.5)
    for start, end in pairwise(pads):
        solid.add_capsule(start, end, 4)
    muscle_blend = rng.uniform(4, 10)
    solid.add_capsule(sample_offset(19, 17, -6, 13), knuckles[3] + sample_offset(0, -16, -2, 0), muscle_blend)
    thenar_end = 0.3 * thumb[0] + 0.7 * thumb[1] + sample_offset(5, 0, 0, 0.5)
    solid.add_capsule(sample_offset(-12, 18, -8, 13.5), thenar_end, muscle_blend)
    solid.add_capsule(sample_offset(0, 12, -4, 13), sample_offset(2, 55, 0, 12), muscle_blend)
    solid.add_capsule(thumb[0] - (0, 0, 0, 2), thumb[1] - (0, 0, 0, 0.5), 6)
    solid.add_capsule(thumb[1] - (0, 0, 0, 5), knuckles[0] + sample_offset(-1, -20, -2, -4), 7)
    solid.add_capsule(0.5 * (thumb[0] + thumb[1]) - (0, 0, 0, 3), knuckles[0] * (0.9, 0.6, 0, 1) + (0, 0, 2, 0), 6)
    for index, digit in enumerate(joints):
        for bone in range(0 if index else 1, 3):
            solid.add_capsule(digit[bone], digit[bone + 1], 1.2, index + 1)

    def add_arm_capsule(start: tuple[float, ...], end: tuple[float, ...], blend_mm: float, group: int = 0) -> None:
        rotated = [np.append(skeleton.wrist @ point[:3], point[3]) for point in (start, end)]
        solid.add_capsule(rotated[0], rotated[1], blend_mm, group)

    wrist_radius, elbow_radius = girth * rng.uniform(13, 17.5), girth * rng.uniform(25, 35)
    for x in girth * np.array([-8, 0, 8]):
        add_arm_capsule((1.2 * x - 1, -10, 1, wrist_radius), (x, -240, 0, elbow_radius), 7)
    if rng.random() < 0.4:
        cuff_radius = girth * rng.uniform(29, 44)
        cuff_y = -0.7 * cuff_radius - rng.exponential(30) + 4
        add_arm_capsule((0, cuff_y, 0, cuff_radius), (0, -240, 0, elbow_radius + rng.uniform(14, 28)), 0, SLEEVE_GROUP)
    return solid
