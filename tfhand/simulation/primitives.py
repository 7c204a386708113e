"""The geometric primitives of a scene."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np


class Primitives(NamedTuple):
    """`capsules` (K, 2, 4) and `boxes` (M, 5, 3), in the layout that `render_depth` takes."""

    capsules: np.ndarray = np.empty((0, 2, 4))
    boxes: np.ndarray = np.empty((0, 5, 3))

    def apply_transform(self, matrix: np.ndarray, shift: np.ndarray) -> "Primitives":
        """Return the primitives transformed by the rotation or reflection `matrix`, then translated by `shift`."""
        capsules, boxes = self
        if len(capsules):
            capsules = capsules.copy()
            capsules[..., :3] = (capsules[..., :3].reshape(-1, 3) @ matrix.T + shift).reshape(-1, 2, 3)
        if len(boxes):
            boxes = boxes.copy()
            boxes[:, :4] = boxes[:, :4] @ matrix.T
            boxes[:, 3] += shift
        return Primitives(capsules, boxes)


NO_PRIMITIVES = Primitives()


def concatenate_primitives(parts: Iterable[Primitives]) -> Primitives:
    capsules, boxes = zip(NO_PRIMITIVES, *parts, strict=True)
    return Primitives(np.concatenate(capsules), np.concatenate(boxes))
