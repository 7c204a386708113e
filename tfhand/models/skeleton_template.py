"""The flat template and the joint adjacency of a skeleton, which the folds take as input."""

from collections.abc import Mapping, Sequence

import numpy as np

from tfedge.hands.skeleton import DIGITS, Skeleton


def find_adjacent_joints(skeleton: Skeleton) -> list[tuple[int, int]]:
    """Return each joint's parent and child.

    A fingertip is its own child. The root is paired with the bases of the thumb and the little finger.
    """
    pairs = []
    for joint, parent in enumerate(skeleton.parents):
        children = _sort_by_digit(skeleton, skeleton.get_children(joint)) or [joint]
        pairs.append((parent, children[0]) if parent >= 0 else (children[0], children[-1]))
    return pairs


def build_skeleton_template(
    skeleton: Skeleton,
    joints_mm: np.ndarray | None = None,
    fixed_positions: Mapping[str, Sequence[float]] | None = None,
) -> np.ndarray:
    """Return `skeleton` unfolded into a planar fan, as (J, 2) in box units (paper, section 3.3).

    Bones have their mean length over `joints_mm` (frames, J, 3), or equal lengths if it is None. Joints named in
    `fixed_positions` keep those coordinates, so that trained weights transfer to another skeleton.
    """
    parents = np.array(skeleton.parents)
    lengths = np.ones(len(skeleton))
    if joints_mm is not None:
        lengths = np.linalg.norm(joints_mm - joints_mm[:, parents], axis=-1).mean(axis=0)
    order, angles, root_distances = [skeleton.parents.index(-1)], np.zeros(len(skeleton)), np.zeros(len(skeleton))
    for joint in order:
        children = _sort_by_digit(skeleton, skeleton.get_children(joint))
        angles[children] = angles[joint] + (np.linspace(-0.8, 0.8, len(children)) if len(children) > 1 else 0)
        root_distances[children] = root_distances[joint] + lengths[children]
        order += children
    steps = 0.7 / root_distances.max() * lengths[:, None] * np.column_stack([np.sin(angles), np.cos(angles)])
    template = np.zeros((len(skeleton), 2), np.float32)
    for joint in order:
        unfolded = template[parents[joint]] + steps[joint] if parents[joint] >= 0 else 0
        template[joint] = (fixed_positions or {}).get(skeleton.names[joint], unfolded)
    return template


def _sort_by_digit(skeleton: Skeleton, joints: list[int]) -> list[int]:
    """Sort `joints` from the thumb to the little finger by name. Unrecognized names sort with the middle finger."""

    def get_digit_index(joint: int) -> int:
        return next((i for i, digit in enumerate(DIGITS) if skeleton.names[joint].startswith(digit)), 2)

    return sorted(joints, key=get_digit_index)
