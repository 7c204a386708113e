"""The position and orientation of each joint, with the conventions of OpenXR's XR_EXT_hand_tracking.

A joint's +z axis points along its bone away from the fingertip, +y out of the back of the hand or the nail, and +x
completes a right-handed frame, for either hand. Joints (21, 3) are in camera millimeters, in MediaPipe's order.
"""

import numpy as np

from tfedge.hands.rigid.forward_kinematics import compute_digit_frames
from tfedge.hands.rigid.inverse_kinematics import compute_joint_angles_deg, compute_palm_frame
from tfedge.hands.skeleton import MCP_JOINTS, MIDDLE_MCP, WRIST

# Rotates the camera frame (y down, z forward) into a view space (y up, z backward), as OpenXR and animation tools use.
CAMERA_TO_VIEW = np.diag([1.0, -1.0, -1.0])
# The network has no joint at the base of a finger's metacarpal. It lies at these fractions of the offset from the wrist
# to the MCP joint, in the palm frame.
_METACARPAL_BASE_FRACTIONS = np.array([0.5, 0.25, 0.5])
# Where `XrHandJointEXT` has the palm and the four fingers' metacarpals, as insertion indices in MediaPipe's order.
_EXTRA_JOINT_INDICES = [WRIST, *MCP_JOINTS]


def compute_wrist_pose(joints_mm: np.ndarray, handedness: float) -> np.ndarray:
    """Return the transform (4, 4) from the wrist's frame to the camera's, in millimeters."""
    ulnar, distal, dorsal = compute_palm_frame(np.asarray(joints_mm, float), handedness)
    pose = np.eye(4)
    pose[:3] = np.array([handedness * ulnar, dorsal, -distal, joints_mm[WRIST]]).T
    return pose


def compute_joint_rotations(joints_mm: np.ndarray, handedness: float) -> np.ndarray:
    """Return each joint's axes (21, 3, 3) as columns in the camera frame. A tip has those of the joint before it."""
    joints_mm = np.asarray(joints_mm, float)
    palm_frame = compute_palm_frame(joints_mm, handedness)
    dorsal = compute_digit_frames(compute_joint_angles_deg(joints_mm, handedness))[..., 2] @ palm_frame
    rotations = _build_rotations(np.diff(joints_mm[1:].reshape(5, 4, 3), axis=1), dorsal)[:, [0, 1, 2, 2]]
    return np.concatenate([_build_rotations(palm_frame[1:2], palm_frame[2:]), rotations.reshape(20, 3, 3)])


def compute_openxr_joints(joints_mm: np.ndarray, handedness: float) -> np.ndarray:
    """Return the 26 joints of `XrHandJointEXT` in the camera's view space: x, y, z in meters, then qx, qy, qz, qw."""
    joints_mm = np.asarray(joints_mm, float)
    palm_frame, wrist_mm, mcp_mm = compute_palm_frame(joints_mm, handedness), joints_mm[WRIST], joints_mm[MCP_JOINTS]
    bases_mm = wrist_mm + ((mcp_mm - wrist_mm) @ palm_frame.T * _METACARPAL_BASE_FRACTIONS) @ palm_frame
    palm_mm = (bases_mm[1] + joints_mm[MIDDLE_MCP]) / 2
    metacarpal_rotations = _build_rotations(mcp_mm - bases_mm, palm_frame[2])
    positions_mm = np.insert(joints_mm, _EXTRA_JOINT_INDICES, [palm_mm, *bases_mm], axis=0)
    rotations = np.insert(
        compute_joint_rotations(joints_mm, handedness),
        _EXTRA_JOINT_INDICES,
        [metacarpal_rotations[1], *metacarpal_rotations],
        axis=0,
    )
    return np.hstack([positions_mm @ CAMERA_TO_VIEW.T / 1000, to_quaternions(CAMERA_TO_VIEW @ rotations)])


def to_quaternions(rotations: np.ndarray) -> np.ndarray:
    """Return `rotations` (N, 3, 3) as unit quaternions (N, 4): x, y, z, then a non-negative w."""
    traces = np.trace(rotations, axis1=1, axis2=2)
    # This is four times each quaternion's outer product with itself. Its largest row loses the least precision.
    products = np.empty((len(rotations), 4, 4))
    products[:, :3, :3] = rotations + rotations.swapaxes(1, 2) + (1 - traces)[:, None, None] * np.eye(3)
    products[:, 3, :3] = products[:, :3, 3] = (rotations - rotations.swapaxes(1, 2))[:, [2, 0, 1], [1, 2, 0]]
    products[:, 3, 3] = 1 + traces
    quaternions = _normalize_vectors(products[np.arange(len(products)), products.diagonal(0, 1, 2).argmax(axis=1)])
    return np.where(quaternions[:, 3:] < 0, -quaternions, quaternions)


def _build_rotations(distal: np.ndarray, dorsal: np.ndarray) -> np.ndarray:
    """Return the rotations (..., 3, 3) with -z along `distal` and +y nearest to `dorsal`."""
    z = -_normalize_vectors(distal)
    x = _normalize_vectors(np.cross(dorsal, z))
    return np.stack([x, np.cross(z, x), z], axis=-1)


def _normalize_vectors(vectors: np.ndarray) -> np.ndarray:
    return vectors / (np.linalg.norm(vectors, axis=-1, keepdims=True) + 1e-12)
