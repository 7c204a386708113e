"""A batched kinematic model of a right hand and forearm.

The hand's local frame has the wrist crease at the origin, y along the fingers, z out of the back of the hand, and the
thumb toward -x. Lengths are in millimeters and angles in degrees. Joints are in MediaPipe's order.
"""

from typing import Any, NamedTuple

import numpy as np

from tfedge.hands.rigid.forward_kinematics import (
    FINGER_LIMITS_DEG,
    build_rotation,
    compute_base_rotations,
    compute_bone_frames,
    compute_chain_joints,
)


class HandProportions(NamedTuple):
    """Mean dimensions per digit, thumb first: its base position, three bone lengths and four joint radii."""

    bases: np.ndarray
    bones: np.ndarray
    radii: np.ndarray


ADULT_PROPORTIONS = HandProportions(
    np.array([[-21, 22, -8], [-24, 84, 0], [-2, 86, 2], [17, 80, 0], [34, 71, -3]], float),
    np.array([[40, 32, 23], [41, 24, 18], [45, 28, 19], [42, 26, 19], [33, 19, 17]], float),
    np.array([[15, 12, 9.6, 7.6], [11, 9, 7.7, 6.3], [11, 9.2, 7.9, 6.5], [10.5, 8.7, 7.4, 6.2], [10, 7.8, 6.8, 5.7]]),
)
# Simulated palms use these proportions, with a short palm. Existing galleries and models require that a seed keeps
# generating the same subject.
PALM_PROPORTIONS = HandProportions(
    np.array([[-22, 19, -7], [-24, 72, 0], [-3, 74, 2], [16, 69, 0], [33, 62, -3]], float),
    np.array([[38, 32, 23], [44, 27, 19], [49, 31, 20], [46, 29, 20], [36, 22, 18]], float),
    np.array(
        [[16, 12.5, 10.5, 8.5], [11.5, 9.5, 8.3, 7.2], [11.5, 9.7, 8.5, 7.4], [11, 9.2, 8, 7], [10.5, 8.2, 7.3, 6.4]]
    ),
)
# Limits of the thumb's abduction and three flexions. Unlike in a fitted skeleton, its abduction is in the palm's plane,
# and its first flexion lifts it off the palm.
THUMB_LIMITS = np.array([[-12, -8, -15, -35], [80, 58, 60, 80]], float)
WRIST_LIMITS = np.array([[-38, -65], [30, 60]], float)
ARM_CAPSULES = 5
_PADS = np.array([[[17, 20, -9, 15], [4, 0, -3, 11.5]], [[-10, 18, -11, 14], [4, 4, -3, 12]]])


class HandShape(NamedTuple):
    """Pose-independent dimensions: `bases` (B, 5, 3), `bones` (B, 5, 3), `radii` (B, 5, 4), `scale`, `girth` (B,)."""

    bases: np.ndarray
    bones: np.ndarray
    radii: np.ndarray
    scale: np.ndarray
    girth: np.ndarray

    def select_rows(self, index: np.ndarray) -> "HandShape":
        return HandShape(*(part[index] for part in self))


def sample_shapes(
    rng: np.random.Generator, scale: np.ndarray, variation: float = 1.0, proportions: HandProportions = PALM_PROPORTIONS
) -> HandShape:
    """Sample a hand shape for each of `scale` (1 is an average adult). `variation` scales the random deviations."""
    count = len(scale)

    def sample_factor(relative_std: float, *shape: int) -> np.ndarray:
        return 1 + variation * relative_std * rng.standard_normal((count, *shape)).clip(-2.5, 2.5)

    girth = sample_factor(0.11) * (1 + 0.06 * variation)
    size = scale[:, None, None]
    bases = proportions.bases * sample_factor(0.05, 1, 3) * sample_factor(0.025, 5, 3) * size
    bases[..., 0] *= np.sqrt(girth)[:, None] * sample_factor(0.075, 1) * (1 + 0.05 * variation)
    bones = (
        proportions.bones * sample_factor(0.05, 1, 1) * sample_factor(0.025, 5, 1) * sample_factor(0.035, 5, 3) * size
    )
    radii = proportions.radii * girth[:, None, None] * sample_factor(0.05, 1, 4) * sample_factor(0.025, 5, 4) * size
    return HandShape(bases, bones, radii, scale, girth)


def clip_joint_angles(angles: np.ndarray) -> np.ndarray:
    """Clip digit `angles` (B, 5, 4) to the anatomical limits."""
    return np.concatenate([angles[:, :1].clip(*THUMB_LIMITS), angles[:, 1:].clip(*FINGER_LIMITS_DEG)], axis=1)


def compute_joints(shape: HandShape, angles: np.ndarray) -> np.ndarray:
    """Return the joints (B, 21, 3) for digit `angles` (B, 5, 4): abduction toward the thumb, then three flexions."""
    digits = compute_digit_joints(shape.bases, shape.bones, angles).reshape(-1, 20, 3)
    return np.concatenate([np.zeros((len(digits), 1, 3)), digits], axis=1)


def compute_digit_joints(bases: np.ndarray, bones: np.ndarray, angles: np.ndarray) -> np.ndarray:
    """Return the joints (B, D, 4, 3) of the first D digits, by forward kinematics."""
    frame = compute_base_rotations(angles)
    # The thumb pronates during opposition, so that it flexes across the palm and then toward the fingers.
    frame[:, 0] = frame[:, 0] @ build_rotation(1, -62 - 0.6 * angles[:, 0, 1])
    return compute_chain_joints(bases, bones, compute_bone_frames(frame, angles))


def build_hand_capsules(shape: HandShape, joints: np.ndarray) -> np.ndarray:
    """Return the hand's surface as tapered capsules (B, K, 2, 4). Each end is x, y, z and a radius."""
    digits = np.concatenate([joints[:, 1:].reshape(-1, 5, 4, 3), shape.radii[..., None]], axis=-1)
    size = (shape.scale * shape.girth)[:, None]
    thumb, mcp_joints = digits[:, 0], digits[:, 1:, 0]

    def interpolate_ends(a: np.ndarray, b: np.ndarray, fraction: float) -> np.ndarray:
        return a + fraction * (b - a)

    def offset_ends(ends: np.ndarray, *offset: float) -> np.ndarray:
        return ends + size * offset if ends.ndim == 2 else ends + size[..., None] * offset

    rays = np.concatenate([mcp_joints, interpolate_ends(mcp_joints[:, :-1], mcp_joints[:, 1:], 0.5)], axis=1)
    heels = offset_ends(rays * (0.5, 0.02, 0, 0), -2, 0, -1, 16)
    webs = offset_ends(interpolate_ends(mcp_joints, digits[:, 1:, 1], 0.3), 0, 0, -2, -2)
    pads = offset_ends(mcp_joints, 0, 2, -4, -0.5)
    index_ray = interpolate_ends(heels[:, 0], mcp_joints[:, 0], 0.75)
    pairs = [
        (digits[:, :, :-1].reshape(-1, 15, 4), digits[:, :, 1:].reshape(-1, 15, 4)),
        (heels, rays),
        (webs[:, :-1], webs[:, 1:]),
        (pads[:, :-1], pads[:, 1:]),
        (offset_ends(heels[:, 3], 4, 12, -6, -1), offset_ends(mcp_joints[:, 3], 1, -10, -4, 0)),
        (
            offset_ends(heels[:, 1], -5, 12, -8, 0),
            offset_ends(interpolate_ends(thumb[:, 0], thumb[:, 1], 0.8), 3, 0, -1, 0),
        ),
        (heels[:, 0], thumb[:, 0]),
        (offset_ends(thumb[:, 1], 0, 0, 0, -4), offset_ends(index_ray, 0, 4, -2, -4)),
        (
            offset_ends(interpolate_ends(thumb[:, 0], thumb[:, 1], 0.6), 0, 0, 0, -1),
            offset_ends(index_ray, 0, -14, -1, 0),
        ),
    ]
    return np.concatenate([np.stack(pair, axis=-2).reshape(len(joints), -1, 2, 4) for pair in pairs], axis=1)


def sample_palm_pads(rng: np.random.Generator, shape: HandShape, joints: np.ndarray) -> np.ndarray:
    """Sample capsules (B, 2, 2, 4) for the hypothenar and thenar muscles, which vary widely between subjects."""
    size = (shape.scale * shape.girth)[:, None, None]
    pads = size[..., None] * rng.normal(_PADS, (3, 3, 2, 1.5), (len(joints), 2, 2, 4))
    pads[:, 0, 1, :3] += 0.8 * joints[:, 17]
    pads[:, 1, 1, :3] += 0.7 * joints[:, 2]
    return pads


def sample_arm_capsules(
    rng: np.random.Generator,
    shape: HandShape,
    wrist: np.ndarray,
    sleeve_probability: float = 0.35,
    max_elbow_flexion: Any = 115,
) -> np.ndarray:
    """Sample forearm, sleeve and upper arm capsules (B, ARM_CAPSULES, 2, 4), for `wrist` rotations (B, 3, 3)."""
    count = len(wrist)
    size = shape.scale * shape.girth * rng.uniform(0.88, 1.12, count)
    length, elbow_radius = 250 * shape.scale * rng.uniform(0.85, 1.1, count), size * rng.uniform(27, 38, count)
    ends = np.zeros((count, ARM_CAPSULES, 2, 4))
    for strand, x in enumerate((-1, 0, 1)):
        ends[:, strand, :, 0] = np.outer(size, (10 * x, 8 * x))
        ends[:, strand, :, 1] = -np.column_stack([12 * size, length])
        ends[:, strand, :, 3] = np.column_stack([size * (17 if x else 18.5), elbow_radius])
    cuff_radius = size * rng.uniform(28, 46, count)
    sleeve = np.zeros((count, 2, 4))
    sleeve[..., 1] = -np.column_stack([cuff_radius * 0.6 + rng.exponential(35, count), length])
    sleeve[..., 2] = rng.normal(0, 4, (count, 1))
    sleeve[..., 3] = np.column_stack([cuff_radius, np.maximum(cuff_radius, elbow_radius) * 1.25])
    ends[:, 3] = np.where(rng.random((count, 1, 1)) < sleeve_probability, sleeve, ends[:, 1])
    elbow_rotation = build_rotation(1, rng.uniform(0, 360, count)) @ build_rotation(
        0, rng.uniform(0, max_elbow_flexion, count)
    )
    ends[:, 4] = ends[:, 3, 1:]
    ends[:, 4, 1, :3] -= elbow_rotation[..., 1] * (280 * shape.scale[:, None])
    ends[:, 4, 1, 3] *= 1.25
    ends[..., :3] = ends[..., :3] @ wrist.transpose(0, 2, 1)[:, None]
    return ends
