"""Skeletons as plain data. Joints take MediaPipe's names, and skeletons are matched by joint name."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from tfedge.errors import InputError

# Indices in MediaPipe's order. A finger is its MCP joint and the three joints after it.
WRIST, INDEX_MCP, MIDDLE_MCP, RING_MCP, PINKY_MCP = 0, 5, 9, 13, 17
THUMB_TIP, INDEX_TIP = 4, 8
DIGITS = ("thumb", "index", "middle", "ring", "pinky")
MCP_JOINTS = [INDEX_MCP, MIDDLE_MCP, RING_MCP, PINKY_MCP]


@dataclass(frozen=True)
class Skeleton:
    """Joint `names`, and the index of each one's parent, with -1 for the root."""

    names: tuple[str, ...]
    parents: tuple[int, ...]

    def __post_init__(self) -> None:
        count = len(self.names)
        if count < 2 or len(set(self.names)) != count or len(self.parents) != count:
            raise InputError("a skeleton needs two or more distinct names, and one parent for each")
        visited = [joint for joint, parent in enumerate(self.parents) if parent == -1][:1]
        for joint in visited:
            visited += self.get_children(joint)
        if len(visited) != count:
            raise InputError(f"a skeleton's parents must form one tree with -1 at its root, got {self.parents}")

    @classmethod
    def from_spec(cls, source: Any) -> "Skeleton":
        """Return the skeleton that `source` specifies.

        Args:
            source: "mediapipe", "msra", "icvl", "nyu", a mapping with `names` and `parents`, or a `Skeleton`.

        Raises:
            InputError: If `source` is none of these, or its parents do not form a tree.
        """
        if isinstance(source, Skeleton):
            return source
        if isinstance(source, dict) and {"names", "parents"} <= source.keys():
            return cls(tuple(source["names"]), tuple(source["parents"]))
        if isinstance(source, str) and source.lower() in SKELETONS:
            return SKELETONS[source.lower()]
        raise InputError(f"skeleton: expected one of {', '.join(SKELETONS)}, or names and parents, got {source!r}")

    def __len__(self) -> int:
        return len(self.names)

    def get_children(self, joint: int) -> list[int]:
        return [child for child, parent in enumerate(self.parents) if parent == joint]

    @property
    def columns(self) -> list[str]:
        """The names of the joints' coordinates in a table."""
        return [f"{name}_{axis}" for name in self.names for axis in "xyz"]

    @property
    def bones(self) -> list[tuple[int, int]]:
        return [(parent, joint) for joint, parent in enumerate(self.parents) if parent >= 0]

    @cached_property
    def center_weights(self) -> np.ndarray:
        """Weights of the joints that give the hand's center: the middle MCP joint, else the palm, else the mean."""
        for name in ("middle_finger_mcp", "palm"):
            if name in self.names:
                return np.eye(len(self), dtype=np.float32)[self.names.index(name)]
        return np.full(len(self), 1 / len(self), np.float32)

    @cached_property
    def mediapipe_order(self) -> np.ndarray | None:
        """The index in this skeleton of each of MediaPipe's 21 joints, or None if any is missing."""
        indices, _ = self.find_common_joints(SKELETONS["mediapipe"])
        return np.array(indices) if len(indices) == len(SKELETONS["mediapipe"]) else None

    @cached_property
    def mediapipe_inverse_order(self) -> np.ndarray:
        """The first index of each joint in the concatenation of MediaPipe's joints and this skeleton's."""
        names = SKELETONS["mediapipe"].names + self.names
        return np.array([names.index(name) for name in self.names])

    def to_mediapipe(self, values: Any, xp: Any = np) -> Any:
        """Return the rows of `values`, one for each joint, in MediaPipe's order. `mediapipe_order` must not be None."""
        return values if self.names == SKELETONS["mediapipe"].names else xp.take(values, self.mediapipe_order, 0)

    def find_common_joints(self, other: "Skeleton") -> tuple[list[int], list[int]]:
        """Return the indices, in this skeleton and in `other`, of the joints that both have."""
        names = [name for name in other.names if name in self.names]
        return [self.names.index(name) for name in names], [other.names.index(name) for name in names]


def _build_skeleton(root: str, chains: Sequence[Sequence[str]], order: Sequence[str] | None = None) -> Skeleton:
    parent = {joint: parent_name for chain in chains for parent_name, joint in zip([root, *chain], chain, strict=False)}
    names = tuple(order or [root, *parent])
    return Skeleton(names, tuple(names.index(parent[name]) if name != root else -1 for name in names))


_THUMB = [f"thumb_{part}" for part in ("cmc", "mcp", "ip", "tip")]
_FINGERS = [
    [f"{finger}_{part}" for part in ("mcp", "pip", "dip", "tip")]
    for finger in ("index_finger", "middle_finger", "ring_finger", "pinky")
]
# NYU's inner joints are the centres of a hand model's spheres, so they keep names of their own.
_NYU_DIGITS = [[tip.replace("tip", "mid"), tip] for *_, tip in reversed(_FINGERS)]
_NYU_DIGITS += [["thumb_root", "thumb_mid", "thumb_tip"], ["wrist_pinky_side"], ["wrist_thumb_side"]]

SKELETONS = {
    "mediapipe": _build_skeleton("wrist", [_THUMB, *_FINGERS]),
    "msra": _build_skeleton("wrist", [*_FINGERS, _THUMB]),
    "icvl": _build_skeleton("palm", [_THUMB[1:], *([mcp, pip, tip] for mcp, pip, _, tip in _FINGERS)]),
    "nyu": _build_skeleton("palm", _NYU_DIGITS, [*(name for chain in _NYU_DIGITS for name in chain[::-1]), "palm"]),
}
