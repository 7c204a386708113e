"""Sampling of natural hand poses, as digit angles."""

import numpy as np

from tfhand.simulation import anatomy
from tfhand.simulation.anatomy import HandShape

# The flexion of a finger's three joints.
_FLEXIONS = {
    "straight": (0, 3, 1),
    "relaxed": (16, 22, 12),
    "round a ball": (30, 48, 30),
    "pinching": (42, 52, 28),
    "hooked": (4, 82, 58),
    "bent flat": (68, 10, 5),
    "tucked": (40, 102, 62),
    "folded": (62, 100, 45),
    "flat on the palm": (80, 98, 15),
    "clenched": (84, 100, 62),
}
_FINGER_STATES = np.array(list(_FLEXIONS.values()), float)
_PINCHING_STATE, _FIRST_CLOSED_STATE = list(_FLEXIONS).index("pinching"), list(_FLEXIONS).index("tucked")
# Thumb angles: extended, adducted, relaxed, palmar abducted, across the palm, and over a fist.
_THUMB_STATES = np.array(
    [[62, 8, 0, -10], [22, 12, 18, 8], [38, 25, 12, 12], [25, 48, 8, 15], [5, 28, 45, 45], [20, 38, 38, 45]], float
)
_MIN_CLOSED_FLEXION_DEG = 150
_IK_CANDIDATE_COUNT = 32


def sample_joint_angles(rng: np.random.Generator, shape: HandShape) -> np.ndarray:
    """Sample digit angles (B, 5, 4): gestures, fingerspelling, interpolations between two of those, and pinches."""
    count = len(shape.scale)
    angles = _sample_gestures(rng, count)
    blend_fraction = rng.random((count, 1, 1)) * (rng.random((count, 1, 1)) < 0.3)
    angles += blend_fraction * (_sample_gestures(rng, count) - angles)
    # Closed fingers constrain each other, so they vary less than extended ones.
    noise_scale = np.where(find_closed_fingers(angles)[..., None], rng.uniform(0.15, 1, (count, 1, 1)), 1)
    angles[:, 1:, 1:] += noise_scale * rng.normal(0, (7, 7, 6), (count, 4, 3)) + rng.normal(0, (9, 5, 7), (count, 1, 3))
    angles[:, 0] += rng.normal(0, (11, 9, 10, 14), (count, 4))

    pinching = np.flatnonzero(rng.random(count) < 0.17)
    finger = rng.choice([1, 2, 3, 4], len(pinching), p=[0.58, 0.18, 0.12, 0.12])
    angles[pinching, finger, 1:] = rng.normal(_FINGER_STATES[_PINCHING_STATE], (12, 16, 12), (len(pinching), 3))
    _set_random_abduction(rng, angles)
    angles = anatomy.clip_joint_angles(angles)

    digits = anatomy.compute_digit_joints(shape.bases, shape.bones, angles)
    targets = _sample_thumb_targets(rng, digits, angles, shape.scale)
    gaps = rng.uniform(4, 16, len(pinching)) + rng.exponential(25, len(pinching)) * (rng.random(len(pinching)) < 0.3)
    targets[pinching] = digits[pinching, finger, 3] + gaps[:, None] * (-0.3, -0.9, -0.3)
    return solve_thumb_ik(rng, shape, angles, targets)


def solve_thumb_ik(rng: np.random.Generator, shape: HandShape, angles: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Return `angles` with each thumb tip near its row of `targets` (B, 3), by random search. NaN skips a hand."""
    hand_indices = np.flatnonzero(~np.isnan(targets[:, 0]))
    candidates = rng.uniform((-12, 10, -5, -15), (45, 58, 55, 65), (len(hand_indices), _IK_CANDIDATE_COUNT, 4))
    repeated_indices = np.repeat(hand_indices, _IK_CANDIDATE_COUNT)
    tips = anatomy.compute_digit_joints(
        shape.bases[repeated_indices, :1], shape.bones[repeated_indices, :1], candidates.reshape(-1, 1, 4)
    )[:, 0, 3]
    best_indices = (
        np.square(tips - targets[repeated_indices]).sum(axis=1).reshape(-1, _IK_CANDIDATE_COUNT).argmin(axis=1)
    )
    angles = angles.copy()
    angles[hand_indices, 0] = candidates[np.arange(len(hand_indices)), best_indices]
    return angles


def find_closed_fingers(angles: np.ndarray) -> np.ndarray:
    """Return a mask (B, 4) of the fingers whose total flexion in `angles` exceeds 150 degrees."""
    return angles[:, 1:, 1:].sum(axis=2) > _MIN_CLOSED_FLEXION_DEG


def _sample_gestures(rng: np.random.Generator, count: int) -> np.ndarray:
    """Sample `count` poses: an open hand, uniform flexion, a fist, some fingers extended, or independent fingers."""
    kind = rng.choice(5, (count, 1), p=[0.22, 0.17, 0.19, 0.34, 0.08])
    uniform_state = rng.choice(_FIRST_CLOSED_STATE, (count, 1), p=[0, 0.42, 0.23, 0.11, 0.12, 0.12])
    fist_state = rng.choice(np.arange(_FIRST_CLOSED_STATE, len(_FLEXIONS)), (count, 1), p=[0.17, 0.31, 0.16, 0.36])
    counting_states = np.where(rng.random((count, 4)) < (0.68, 0.45, 0.27, 0.38), 0, fist_state)
    states = np.choose(
        kind, [0, uniform_state, fist_state, counting_states, rng.integers(len(_FLEXIONS), size=(count, 4))]
    )
    is_closed = (states >= _FIRST_CLOSED_STATE).sum(axis=1) >= 2
    thumbs = np.where(
        is_closed,
        rng.choice(len(_THUMB_STATES), count, p=[0.44, 0.2, 0.05, 0.03, 0.1, 0.18]),
        rng.choice(len(_THUMB_STATES), count, p=[0.36, 0.15, 0.23, 0.11, 0.15, 0]),
    )
    angles = np.zeros((count, 5, 4))
    angles[:, 0], angles[:, 1:, 1:] = _THUMB_STATES[thumbs], _FINGER_STATES[states]
    return angles


def _set_random_abduction(rng: np.random.Generator, angles: np.ndarray) -> None:
    """Set the abduction in `angles`, in place: fingers spread, adducted, or with the first two crossed."""
    count = len(angles)
    abducted_gaps = rng.uniform(0, 1.35, (count, 1)) * rng.uniform(0.55, 1.45, (count, 3)) * (14, 12, 17)
    has_two_extended = (angles[:, 2, 1:].sum(axis=1) < 60) & find_closed_fingers(angles)[:, 2]
    abducted_gaps[has_two_extended, 0] = rng.uniform(6, 36, has_two_extended.sum())
    is_adducted = rng.random(count) < np.where(has_two_extended, 0.5, 0.25)
    gaps = np.where(is_adducted[:, None], rng.normal(-3, 1.8, (count, 3)), abducted_gaps)
    is_crossed = has_two_extended & is_adducted & (rng.random(count) < 0.25)
    gaps[is_crossed, 0] = rng.uniform(-30, -16, is_crossed.sum())
    angles[is_crossed, 1, 1] = angles[is_crossed, 2, 1] + 18
    abductions = np.column_stack([gaps[:, 0] / 2, -gaps[:, 0] / 2, -gaps[:, :2] @ (0.5, 1), -gaps @ (0.5, 1, 1)])
    abductions += 0.35 * gaps[:, 1:2] * ~has_two_extended[:, None] + rng.normal(0, 4, (count, 1))
    # Only extended fingers can abduct. Flexed ones converge on the base of the thumb.
    angles[:, 1:, 0] = abductions * (1 - angles[:, 1:, 1] / 90).clip(0, 1)


def _sample_thumb_targets(
    rng: np.random.Generator, digits: np.ndarray, angles: np.ndarray, scale: np.ndarray
) -> np.ndarray:
    """Sample thumb tip targets (B, 3) on, under or beside a closed finger. An unconstrained thumb has NaN."""
    count = len(angles)
    is_closed = find_closed_fingers(angles)
    finger = 1 + (is_closed * rng.random((count, 4)) * (1, 1, 0.9, 0.5)).argmax(axis=1)
    intermediate_phalanx = digits[np.arange(count), finger, 1:3]
    bone_fraction = rng.random((count, 1))
    offset = np.where(rng.random((count, 1)) < 0.8, (0, -4, -17), (9, 8, 8)) * scale[:, None]
    targets = intermediate_phalanx[:, 0] * (1 - bone_fraction) + intermediate_phalanx[:, 1] * bone_fraction + offset
    is_lateral = is_closed[:, 0] & (rng.random(count) < 0.35)
    targets[is_lateral] = (digits[:, 1, 1] + rng.normal((-19, 4, 8), 5, (count, 3)) * scale[:, None])[is_lateral]
    is_resting = is_closed.any(axis=1) & (rng.random(count) < np.where(is_closed[:, 0], 0.42, 0.45))
    return np.where(is_resting[:, None], targets, np.nan)
