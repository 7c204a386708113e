"""`Hand.joint_angles_deg`, `wrist_pose` and `openxr_joints`."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from rigid_hands import FLAT_DEG, build_hand, sample_angles_deg
from tfedge.hands.rigid.forward_kinematics import JOINT_LIMITS_DEG
from tfedge.hands.rigid.joint_poses import to_quaternions
from tfedge.hands.skeleton import SKELETONS

pytestmark = pytest.mark.parametrize("side", ["right", "left"])
# XrHandJointEXT: palm, wrist, the thumb's metacarpal to tip, then each finger's metacarpal to tip.
PALM, WRIST, MIDDLE_METACARPAL, MIDDLE_PROXIMAL = 0, 1, 11, 12
OPENXR_DIGITS = [range(2, 6), range(6, 11), range(11, 16), range(16, 21), range(21, 26)]
MEDIAPIPE_INDICES = [WRIST, *(index for digit in OPENXR_DIGITS for index in digit[-4:])]


def test_joint_angles_recover_pose(side):
    for seed in range(30):
        hand = build_hand(sample_angles_deg(seed), side, rotation_deg=(23 * seed, -50, 11 * seed))
        np.testing.assert_allclose(list(hand.joint_angles_deg.values()), sample_angles_deg(seed).ravel(), atol=0.02)


def test_angle_names_and_signs(side):
    angles_deg = FLAT_DEG.copy()
    angles_deg[0, 0], angles_deg[1, 0], angles_deg[2, 1], angles_deg[4, 3] = 40, 20, 30, -8
    hand, flat = build_hand(angles_deg, side), build_hand(FLAT_DEG, side)
    expected = {"thumb_cmc_abduction": 40, "index_mcp_abduction": 20, "middle_mcp_flexion": 30, "pinky_dip_flexion": -8}
    assert hand.joint_angles_deg == pytest.approx(dict.fromkeys(JOINT_LIMITS_DEG, 0) | expected, abs=0.01)
    displacements = hand.joints - flat.joints
    assert displacements[8] @ (flat.joints[5] - flat.joints[17]) > 0
    assert np.sign(displacements[[4, 12, 20]] @ hand.normal).tolist() == [1, 1, -1]


def test_wrist_pose_is_rigid_transform_with_openxr_axes(side):
    # The fingers point up the image, and the back of the hand faces the camera.
    pose = build_hand(FLAT_DEG, side, rotation_deg=(180, 0, 0), wrist_mm=(10, 20, 500)).wrist_pose
    np.testing.assert_allclose(pose, [[1, 0, 0, 10], [0, 0, 1, 20], [0, -1, 0, 500], [0, 0, 0, 1]], atol=1e-5)


def test_openxr_reference_pose_has_identity_orientations(side):
    # The specification defines the axes on an open hand that faces down. Here its fingers point forward.
    joints = build_hand(FLAT_DEG, side, rotation_deg=(90, 0, 0), wrist_mm=(10, 20, 500)).openxr_joints
    phalanges = [index for digit in OPENXR_DIGITS[1:] for index in digit[1:]]
    np.testing.assert_allclose(joints[[PALM, WRIST, *phalanges], 3:], [(0, 0, 0, 1)] * 18, atol=1e-5)
    np.testing.assert_allclose(joints[WRIST, :3], (0.01, -0.02, -0.5), atol=1e-6)
    # The thumb's nail faces away from the fingers.
    thumb_up_axis = Rotation.from_quat(joints[5, 3:]).apply((0, 1, 0))
    np.testing.assert_allclose(thumb_up_axis, (-1 if side == "right" else 1, 0, 0), atol=1e-5)


@pytest.mark.parametrize("noise_mm", [0, 3], ids=["fitted", "raw"])
def test_openxr_z_axes_point_backward_along_bones(side, noise_mm):
    hand = build_hand(sample_angles_deg(1), side, rotation_deg=(30, 140, -70))
    hand = replace(hand, joints=hand.joints + np.random.default_rng(0).normal(0, noise_mm, (21, 3)))
    positions, quaternions = np.split(hand.openxr_joints, [3], axis=1)
    assert positions.shape == (26, 3)
    np.testing.assert_allclose(positions[MEDIAPIPE_INDICES] * (1000, -1000, -1000), hand.joints, atol=1e-3)
    np.testing.assert_allclose(positions[PALM], positions[[MIDDLE_METACARPAL, MIDDLE_PROXIMAL]].mean(axis=0))
    bones = [(WRIST, MIDDLE_METACARPAL), (PALM, MIDDLE_PROXIMAL)]
    for joint, next_joint in bones + [(index, index + 1) for digit in OPENXR_DIGITS for index in digit[:-1]]:
        backward = positions[joint] - positions[next_joint]
        z_axis = Rotation.from_quat(quaternions[joint]).apply((0, 0, 1))
        np.testing.assert_allclose(z_axis, backward / np.linalg.norm(backward), atol=1e-5)
    for digit in OPENXR_DIGITS:
        np.testing.assert_array_equal(quaternions[digit[-1]], quaternions[digit[-2]])


def test_other_skeletons_are_reordered_or_give_none(side):
    hand, msra = build_hand(sample_angles_deg(0), side), SKELETONS["msra"]
    reordered = replace(hand, joints=hand.joints[np.argsort(msra.mediapipe_order)], skeleton=msra)
    assert reordered.joint_angles_deg == hand.joint_angles_deg
    np.testing.assert_array_equal(reordered.openxr_joints, hand.openxr_joints)
    np.testing.assert_array_equal(reordered.wrist_pose, hand.wrist_pose)
    partial = replace(hand, joints=hand.joints[:16], skeleton=SKELETONS["icvl"])
    assert partial.joint_angles_deg is partial.wrist_pose is partial.openxr_joints is None


def test_quaternions_match_scipy_also_at_half_turns(side):
    rng = np.random.default_rng(len(side))
    matrices = Rotation.from_rotvec(np.vstack([np.pi * np.eye(3), rng.normal(0, 2, (50, 3))])).as_matrix()
    np.testing.assert_allclose(Rotation.from_quat(to_quaternions(matrices)).as_matrix(), matrices, atol=1e-9)
