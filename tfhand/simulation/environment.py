"""The background of a hand: the subject's body, furniture and clutter."""

import numpy as np

from tfedge.hands.rigid.forward_kinematics import build_rotation
from tfhand.simulation.distractors import sample_distractor
from tfhand.simulation.hands import SimulatedHand
from tfhand.simulation.primitives import Primitives, concatenate_primitives

_SLAB_HALF_THICKNESS_MM = 20.0
_DISTRACTOR_RADIUS_MM = 230.0
# A seated adult with the base of the neck at the origin, facing the camera.
_BODY = np.array(
    [
        [[0, -185, 0, 80], [0, -110, -25, 58]],
        [[0, -160, -72, 9], [0, -128, -88, 14]],
        [[0, -100, 10, 52], [0, 0, 15, 58]],
        [[-160, 50, 15, 55], [160, 50, 15, 55]],
        [[-70, 110, 10, 98], [-55, 520, 10, 100]],
        [[0, 110, 0, 100], [0, 520, 0, 108]],
        [[70, 110, 10, 98], [55, 520, 10, 100]],
        [[-185, 60, 15, 52], [-235, 400, 0, 40]],
        [[185, 60, 15, 52], [235, 400, 0, 40]],
        [[-90, 540, 0, 88], [-130, 540, -440, 56]],
        [[90, 540, 0, 88], [130, 540, -440, 56]],
    ],
    float,
)
_LIMB_COUNT = 4


def sample_environment(rng: np.random.Generator, hand: SimulatedHand) -> Primitives:
    camera_pitch_deg = rng.normal(*hand.viewpoint.camera_pitch)
    parts = [_sample_clutter(rng, hand.center), _sample_furniture(rng, hand, camera_pitch_deg)]
    pitch_rotation = build_rotation(0, np.array(camera_pitch_deg))
    positions = _sample_positions(rng, hand.center, np.full(rng.choice([0, 0, 1, 2, 4]), _DISTRACTOR_RADIUS_MM))
    parts += [sample_distractor(rng).apply_transform(pitch_rotation, position) for position in positions]
    if rng.random() < hand.viewpoint.body_probability:
        parts.append(build_body(rng, hand, camera_pitch_deg))
    return concatenate_primitives(parts)


def sample_desk(rng: np.random.Generator, hand: SimulatedHand) -> Primitives:
    """Sample a surface on which `hand` and its forearm rest, with a small random gap."""
    forearm = hand.arm.capsules[1]
    forearm_axis = hand.center - forearm[1, :3]
    forearm_axis /= np.linalg.norm(forearm_axis)
    normal = (
        hand.dorsal_normal * np.sign(hand.dorsal_normal @ hand.center)
        + rng.normal(0, 0.15, 3)
        + 0.6 * hand.center / hand.center[2]
    )
    normal -= forearm_axis * (normal @ forearm_axis)
    normal /= np.linalg.norm(normal)
    ends = np.concatenate([hand.hand_primitives.capsules.reshape(-1, 4), forearm[:1]])
    desk_center = hand.center + normal * (_compute_clearance_mm(hand, ends, normal) - 5 + rng.exponential(14))
    lateral_axis = normal[[1, 2, 0]] * forearm_axis[[2, 0, 1]] - normal[[2, 0, 1]] * forearm_axis[[1, 2, 0]]
    return Primitives(
        boxes=np.array(
            [[forearm_axis, lateral_axis, normal, desk_center, (*rng.uniform(120, 700, 2), _SLAB_HALF_THICKNESS_MM)]]
        )
    )


def sample_isolated_distractor(rng: np.random.Generator, center: np.ndarray) -> Primitives:
    """Sample a hand-sized object at `center`: a box, a mug, a ball or a cluster of them, optionally on a table."""
    count = rng.choice([0, 0, 1, 2, 3, 6])
    ends = rng.normal(0, rng.uniform(8, 40), (count, 2, 3)) * (1, 1.4, 0.7)
    radii = rng.uniform(9, 50 if count < 3 else 28, (count, 1, 1)) * rng.uniform(0.75, 1, (count, 2, 1))
    boxes = np.zeros((2, 5, 3))
    boxes[:, :3] = np.eye(3)
    boxes[0, 4] = rng.uniform(18, 55) * rng.uniform(0.45, 1.3, 3)
    boxes[1, 3:] = (0, 0, rng.uniform(40, 90)), (*rng.uniform(40, 400, 2), _SLAB_HALF_THICKNESS_MM)
    is_present = [not count or rng.random() < 0.2, rng.random() < 0.35]
    tilt, roll = rng.uniform(0, 75), rng.uniform(0, 360, 2)
    distractor = Primitives(np.concatenate([ends, radii], axis=2), boxes[is_present])
    return distractor.apply_transform(
        build_rotation(2, roll[0]) @ build_rotation(0, np.array(tilt)) @ build_rotation(2, roll[1]), center
    )


def sample_table_scene(rng: np.random.Generator, center: np.ndarray, max_count: int = 5) -> Primitives:
    """Sample up to `max_count` household objects, usually with a table and a wall. The first is at `center`."""
    count = rng.integers(1, max_count + 1)
    positions = rng.normal(0, 65 * np.sqrt(count), (count, 3)) * (1, 0, 0.8)
    distractors = [sample_distractor(rng) for _ in positions]
    if rng.random() < 0.2:
        distractors[0] = distractors[0].apply_transform(
            build_rotation(0, rng.uniform(0, 180)) @ build_rotation(2, rng.uniform(0, 360)), np.zeros(3)
        )
    anchor = positions[0] + _sample_interior_point(rng, distractors[0])
    slabs = np.zeros((2, 5, 3))
    slabs[:, :3] = np.eye(3)
    slabs[0, 3:] = (
        rng.normal((0, _SLAB_HALF_THICKNESS_MM, 0), (150, 0, 120)),
        (rng.uniform(200, 900), _SLAB_HALF_THICKNESS_MM, rng.uniform(150, 500)),
    )
    slabs[1, 3:] = (0, 0, positions[:, 2].max() + 60 + rng.exponential(350)), (3000, 3000, _SLAB_HALF_THICKNESS_MM)
    parts = [
        distractor.apply_transform(np.eye(3), position)
        for distractor, position in zip(distractors, positions, strict=True)
    ]
    table = concatenate_primitives([*parts, Primitives(boxes=slabs[rng.random(2) < (0.8, 0.6)])])
    roll = rng.normal(0, 10) if rng.random() < 0.6 else rng.uniform(0, 360)
    rotation = (
        build_rotation(2, np.array(roll))
        @ build_rotation(0, rng.uniform(-5, 75))
        @ build_rotation(1, rng.normal(0, 25))
    )
    return table.apply_transform(rotation, center - rotation @ anchor)


def _sample_interior_point(rng: np.random.Generator, distractor: Primitives) -> np.ndarray:
    positions = np.concatenate([distractor.capsules[..., :3].reshape(-1, 3), distractor.boxes[:, 3]])
    return positions[rng.integers(len(positions), size=3)].mean(axis=0)


def _compute_clearance_mm(hand: SimulatedHand, ends: np.ndarray, normal: np.ndarray) -> float:
    """Return the offset along `normal` from the hand's center at which a slab clears the capsule `ends`."""
    return ((ends[:, :3] - hand.center) @ normal + ends[:, 3]).max() + _SLAB_HALF_THICKNESS_MM


def build_body(rng: np.random.Generator, hand: SimulatedHand, camera_pitch_deg: float) -> Primitives:
    """Return capsules for the head, nose, neck, shoulders, torso, arms and thighs of the subject of `hand`."""
    body = _BODY * rng.uniform(0.8, 1.15) + rng.normal(0, (10, 10, 10, 3), _BODY.shape)
    body[-_LIMB_COUNT:, 1, :3] += rng.normal(0, 70, (_LIMB_COUNT, 3))
    yaw, lean = rng.normal(0, (25, 8))
    if camera_pitch_deg > 50:
        # From above, the arm is visible up to the shoulder.
        neck = hand.arm.capsules[-1, 1, :3] + (170 * hand.handedness, 0, -40)
        neck[1] = min(neck[1], hand.center[1] - 300)
    else:
        neck = hand.center + rng.normal((0, -90, 0), (220, 170, 0))
        is_lateral = abs(neck[0] - hand.center[0]) > 380
        neck[2] += rng.uniform(-150, 400) if is_lateral else 170 + rng.exponential(210)
        body = body[:-2]
    return Primitives(body).apply_transform(
        build_rotation(0, np.array(camera_pitch_deg)) @ build_rotation(1, yaw) @ build_rotation(2, lean), neck
    )


def _sample_positions(rng: np.random.Generator, center: np.ndarray, radii_mm: np.ndarray) -> np.ndarray:
    """Sample positions in the field of view at which objects of `radii_mm` do not occlude the hand at `center`."""
    count = len(radii_mm)
    normalized_coordinates = rng.uniform(-0.7, 0.7, (count, 2))
    z = center[2] * rng.uniform(0.55, 1.3, count) + rng.exponential(300, count)
    is_occluding = (
        np.linalg.norm(normalized_coordinates - center[:2] / center[2], axis=1) < 120 / center[2] + radii_mm / z
    )
    z = np.where(is_occluding, np.maximum(z, center[2] + 60 + radii_mm), z)
    return np.column_stack([normalized_coordinates * z[:, None], z])


def _sample_clutter(rng: np.random.Generator, center: np.ndarray) -> Primitives:
    """Sample capsules for bottles, balls, cables and poles. Half of them form a cluster."""
    count = int(rng.integers(14) * (rng.random() < 0.7))
    radii = 5 * 14 ** rng.random((count, 1)) * rng.uniform(0.7, 1.2, (count, 2))
    half_lengths = rng.normal(0, (1, 1.5, 0.7), (count, 3)) * rng.exponential(55, (count, 1))
    positions = _sample_positions(rng, center, np.linalg.norm(half_lengths, axis=1) + radii[:, 0])
    positions[count // 2 :] = positions[-1:] + rng.normal(0, 35, (count - count // 2, 3))
    return Primitives(
        np.concatenate(
            [np.stack([positions - half_lengths, positions + half_lengths], axis=1), radii[..., None]], axis=-1
        )
    )


def _sample_furniture(rng: np.random.Generator, hand: SimulatedHand, camera_pitch_deg: float) -> Primitives:
    """Sample boxes, a wall or floor behind `hand` and a table under it, none of which intersects it."""
    count = int(rng.integers(9) * (rng.random() < 0.7))
    boxes = np.empty((count + 2, 5, 3))
    angles = rng.normal(0, (25, 40, 12), (count + 2, 3))
    angles[-2:] = rng.normal([(0, 0, 0), (np.clip(90 - camera_pitch_deg, 0, 85), 0, 0)], [(16, 20, 5), (8, 8, 8)])
    boxes[:, :3] = build_rotation(0, angles[:, 0]) @ build_rotation(1, angles[:, 1]) @ build_rotation(2, angles[:, 2])
    boxes[:-2, 4] = 8 * 30 ** rng.random((count, 3))
    boxes[:-2, 3] = _sample_positions(rng, hand.center, np.linalg.norm(boxes[:-2, 4], axis=1))
    boxes[-2:, 4] = (3000, 3000, _SLAB_HALF_THICKNESS_MM), (*rng.uniform(200, 800, 2), _SLAB_HALF_THICKNESS_MM)
    ends = hand.hand_primitives.capsules.reshape(-1, 4)
    for slab, gap in zip(boxes[-2:], (30 + rng.exponential(650), rng.exponential(220)), strict=True):
        slab[3] = (
            hand.center
            + slab[2] * (_compute_clearance_mm(hand, ends, slab[2]) + gap)
            + rng.normal(0, 130, 2) @ slab[:2]
        )
    return Primitives(boxes=boxes[np.concatenate([np.ones(count, bool), rng.random(2) < (0.6, 0.45)])])
