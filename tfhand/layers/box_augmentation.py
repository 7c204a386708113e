from typing import Any

import keras
import numpy as np
from keras import ops

from tffit.keras_schema import register_stored_class
from tfhand.layers.oriented_box import Box
from tfhand.layers.portable_ops import Tensor


@register_stored_class("tfhand>BoxAugmentation")
class BoxAugmentation(keras.layers.Layer):
    """Randomly rotates, scales and translates a `Box` during training (paper, section 4.1).

    It follows `OrientedBox`, which would otherwise undo it. Points and labels use the same box, so they stay aligned.

    Args:
        turn_deg: The maximum rotation about the box's third axis.
        half_turn: The probability of an additional 180° rotation.
        stretch: The maximum relative scale jitter, sampled per axis.
        shift_mm: The maximum translation along each axis.
        tilt_deg: The maximum rotation about each of the other two axes. The paper uses 0.
        stretch_evenly: Whether all three axes share one scale factor.
    """

    def __init__(
        self,
        turn_deg: float = 67.5,
        half_turn: float = 0.5,
        stretch: float = 0.1,
        shift_mm: float = 10,
        tilt_deg: float = 0,
        stretch_evenly: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(**{**kwargs, "dtype": "float32"})
        self.turn_deg, self.half_turn, self.stretch, self.shift_mm = turn_deg, half_turn, stretch, shift_mm
        self.tilt_deg, self.stretch_evenly = tilt_deg, stretch_evenly
        self.seed_generator = keras.random.SeedGenerator()

    def call(self, box: Box, training: bool = False) -> Box:
        if not training:
            return box

        def sample_uniform(width: int) -> Tensor:
            return keras.random.uniform((ops.shape(box.origin)[0], 1, width), -1, 1, seed=self.seed_generator)

        is_flipped = ops.cast(sample_uniform(1) < 2 * self.half_turn - 1, "float32")
        axes = ops.matmul(
            box.axes, _build_rotation(2, sample_uniform(1) * float(np.radians(self.turn_deg)) + np.pi * is_flipped)
        )
        for axis in (0, 1) if self.tilt_deg else ():
            axes = ops.matmul(axes, _build_rotation(axis, sample_uniform(1) * float(np.radians(self.tilt_deg))))
        scale = box.scale / (1 + self.stretch * sample_uniform(1 if self.stretch_evenly else 3))
        return Box(box.origin + self.shift_mm * sample_uniform(3), axes, scale)

    def get_config(self) -> dict[str, Any]:
        names = ("turn_deg", "half_turn", "stretch", "shift_mm", "tilt_deg", "stretch_evenly")
        return {**super().get_config(), **{name: getattr(self, name) for name in names}}


def _build_rotation(axis: int, angle: Tensor) -> Tensor:
    """Return rotation matrices for `angle` (B, 1, 1) about the coordinate `axis`, by Rodrigues' formula."""
    skew = np.cross(np.eye(3), np.eye(3)[axis]).astype(np.float32)
    return ops.sin(angle) * skew + (1 - ops.cos(angle)) * (skew @ skew) + np.eye(3, dtype=np.float32)
