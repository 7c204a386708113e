"""Complete simulated hands in camera orientation: shape, pose, arm and an optional held object."""

from typing import NamedTuple

import numpy as np

from tfedge.hands.rigid.forward_kinematics import build_rotation
from tfedge.hands.skeleton import INDEX_MCP, INDEX_TIP, MIDDLE_MCP, THUMB_TIP
from tfhand.simulation import anatomy
from tfhand.simulation.anatomy import HandShape
from tfhand.simulation.gestures import find_closed_fingers, sample_joint_angles
from tfhand.simulation.grasps import sample_grasps
from tfhand.simulation.primitives import NO_PRIMITIVES, Primitives
from tfhand.simulation.viewpoints import ViewpointPrior, sample_hand_rotations, sample_viewpoint_priors

_GRASP_PROBABILITY, _EXTRA_FIST_PROBABILITY = 0.11, 0.1
_PINCHED_OBJECT_PROBABILITY, _PINCH_GAPS_MM = 0.13, (28, 85)
# How far the base of each digit moves in a fully cupped palm.
_PALM_ARCH_OFFSETS_MM = np.array([[2, 0, -2], [0, 0, -1], [0, 0, 0], [-1, 0, -4], [-4, -1, -10]])


class SimulatedHand(NamedTuple):
    """One hand. `handedness` is +1 for right and -1 for left, and `dorsal_normal` is the direction out of its back."""

    joints: np.ndarray
    hand_primitives: Primitives
    arm: Primitives
    held_object: Primitives
    dorsal_normal: np.ndarray
    handedness: float
    scale: float
    viewpoint: ViewpointPrior

    @property
    def center(self) -> np.ndarray:
        return self.joints[MIDDLE_MCP]

    def apply_transform(self, matrix: np.ndarray, shift: np.ndarray) -> "SimulatedHand":
        """Return the hand transformed by the rotation or reflection `matrix`, then translated by `shift`."""
        hand_primitives, arm, held_object = (
            primitives.apply_transform(matrix, shift)
            for primitives in (self.hand_primitives, self.arm, self.held_object)
        )
        joints = self.joints @ matrix.T + shift
        return self._replace(
            joints=joints,
            hand_primitives=hand_primitives,
            arm=arm,
            held_object=held_object,
            dorsal_normal=matrix @ self.dorsal_normal,
        )


def sample_hands(rng: np.random.Generator, count: int) -> list[SimulatedHand]:
    """Sample `count` right hands of 0.6 to 1.5 times adult size, each with its middle MCP joint at the origin."""
    scale = np.where(rng.random(count) < 0.65, rng.normal(0.97, 0.11, count), rng.uniform(0.6, 1.5, count))
    scale = scale.clip(0.6, 1.5)
    shape = _sample_adult_shapes(rng, scale)
    angles = sample_joint_angles(rng, shape)
    # A blurred fist is easily confused with a smaller, half-open hand or with no hand, so fists are oversampled.
    fists = angles[find_closed_fingers(angles).all(axis=1)]
    is_replaced = (rng.random(count) < _EXTRA_FIST_PROBABILITY) & (len(fists) > 0)
    angles[is_replaced] = rng.choice(fists, is_replaced.sum())
    grasp_indices = np.flatnonzero(rng.random(count) < _GRASP_PROBABILITY)
    grasps = sample_grasps(rng, shape.select_rows(grasp_indices))
    angles[grasp_indices] = grasps.angles
    shape = _apply_palm_arch(rng, shape, angles)
    joints = _apply_finger_convergence(rng, anatomy.compute_joints(shape, angles), angles)

    priors = sample_viewpoint_priors(rng, find_closed_fingers(angles).sum(axis=1) == 4, angles[:, 0, 0] > 45)
    # The wrist extends as the hand closes.
    wrists = rng.normal(0, (14, 24), (count, 2)) - np.outer(4 + 0.18 * angles[:, 2, 1], (0, 1))
    deviation, flexion = wrists.clip(*anatomy.WRIST_LIMITS).T
    max_elbow_flexion = np.array([prior.max_elbow_flexion for prior in priors])
    arms = anatomy.sample_arm_capsules(
        rng, shape, build_rotation(2, deviation) @ build_rotation(0, flexion), max_elbow_flexion=max_elbow_flexion
    )
    arms = _randomize_arms(rng, arms, scale)
    capsules = np.concatenate(
        [anatomy.build_hand_capsules(shape, joints), anatomy.sample_palm_pads(rng, shape, joints), arms], 1
    )

    rotations, origins = sample_hand_rotations(rng, priors), joints[:, MIDDLE_MCP]
    # Time-of-flight cameras have a depth scale error, which changes a hand's ratio of width to depth.
    transforms = rotations.transpose(0, 2, 1).copy()
    transforms[..., 2] *= rng.normal(0.97, 0.085, (count, 1))
    capsules[..., :3] = (capsules[..., :3] - origins[:, None, None]) @ transforms[:, None]
    joints = (joints - origins[:, None]) @ transforms
    held_objects = [_sample_pinched_block(rng, hand_joints) for hand_joints in joints]
    for i, capsule, box, is_box in zip(grasp_indices, grasps.capsules, grasps.boxes, grasps.is_box, strict=True):
        held_object = Primitives(boxes=box[None]) if is_box else Primitives(capsule[None])
        held_objects[i] = held_object.apply_transform(rotations[i], -rotations[i] @ origins[i])
    hand_capsules, arms = np.split(capsules, [-anatomy.ARM_CAPSULES], axis=1)
    return [
        SimulatedHand(
            joints[i],
            Primitives(hand_capsules[i]),
            Primitives(arms[i]),
            held_objects[i],
            rotations[i, :, 2],
            1.0,
            scale[i],
            priors[i],
        )
        for i in range(count)
    ]


def _sample_pinched_block(rng: np.random.Generator, joints_mm: np.ndarray) -> Primitives:
    """Randomly return a block between the thumb and index fingertips, if their distance is in `_PINCH_GAPS_MM`."""
    if rng.random() > _PINCHED_OBJECT_PROBABILITY:
        return NO_PRIMITIVES
    thumb_tip, index_tip = joints_mm[[THUMB_TIP, INDEX_TIP]]
    gap_mm = np.linalg.norm(index_tip - thumb_tip)
    if not _PINCH_GAPS_MM[0] < gap_mm < _PINCH_GAPS_MM[1]:
        return NO_PRIMITIVES
    axes = np.linalg.qr(np.column_stack([index_tip - thumb_tip, rng.normal(size=(3, 2))]))[0].T
    center = (thumb_tip + index_tip) / 2 + rng.normal(0, 7, 2) @ axes[1:]
    return Primitives(boxes=np.array([[*axes, center, (gap_mm / 2 - 6, *rng.uniform(7, 32, 2))]]))


def _sample_adult_shapes(rng: np.random.Generator, scale: np.ndarray) -> HandShape:
    shape = anatomy.sample_shapes(rng, scale, proportions=anatomy.ADULT_PROPORTIONS)
    # Vary the palm's aspect ratio.
    width_bias = (rng.uniform(-0.4, 0.5, len(scale)) * (rng.random(len(scale)) < 0.5))[:, None, None]
    bones = shape.bones * (1 - 0.1 * width_bias)
    # Thumbs vary more than fingers do, and a long one is easily confused with the index finger.
    bones[:, 0] *= rng.normal(1.05, 0.08, (len(scale), 1))
    return shape._replace(bones=bones, bases=shape.bases * (1 + width_bias * (0.3, -0.25, 0)))


def _randomize_arms(rng: np.random.Generator, arms: np.ndarray, scale: np.ndarray) -> np.ndarray:
    """Return `arms` with random thickness, up to nearly a fist's. On some bare arms, a watch replaces the sleeve."""
    count = len(arms)
    arms = arms.copy()
    is_bare = (arms[:, 3] == arms[:, 1]).all(axis=(1, 2))
    arms[..., 3] *= rng.lognormal(0.02, 0.09, (count, 1, 1))
    forearm_axis = arms[:, 1]
    watch_centers = forearm_axis[:, 0] + (forearm_axis[:, 1] - forearm_axis[:, 0]) * rng.uniform(0.04, 0.25, (count, 1))
    watches = watch_centers[:, None] + scale[:, None, None] * rng.normal((0, 0, 0, 4), (7, 7, 7, 2), (count, 2, 4))
    has_watch = is_bare & (rng.random(count) < 0.3)
    arms[has_watch, 3] = watches[has_watch]
    return arms


def _apply_palm_arch(rng: np.random.Generator, shape: HandShape, angles: np.ndarray) -> HandShape:
    """Return `shape` with the palm arched in proportion to little finger flexion and thumb opposition."""
    arch = (angles[:, 4, 1] / 90 + angles[:, 0, 1] / 90) * rng.uniform(0, 1, len(angles)) * shape.scale
    return shape._replace(bases=shape.bases + arch[:, None, None] * _PALM_ARCH_OFFSETS_MM)


def _apply_finger_convergence(rng: np.random.Generator, joints: np.ndarray, angles: np.ndarray) -> np.ndarray:
    """Return `joints` with the fingers shifted toward the middle one as they flex, which closes the gaps."""
    fingers = joints[:, INDEX_MCP:].reshape(-1, 4, 4, 3).copy()
    closure = (angles[:, 1:, 1:3].sum(axis=2) / 170).clip(0, 1) * rng.uniform(0.3, 1.3, (len(joints), 1))
    lateral_offsets = fingers[:, :, 0, 0] - fingers[:, 1:2, 0, 0]
    fingers[..., 0] -= (closure * lateral_offsets)[..., None] * (0, 0.13, 0.22, 0.28)
    return np.concatenate([joints[:, :INDEX_MCP], fingers.reshape(-1, 16, 3)], axis=1)
