"""Adaptive low-pass filtering of joints."""

import math
from typing import Any, NamedTuple

import numpy as np

_SPEED_CUTOFF_HZ = 1.5
# A product with this sums x, y and z into each column, which is faster than a reduction and a broadcast.
_SUM_COORDINATES = np.ones((3, 3), np.float32)


class OneEuroFilter(NamedTuple):
    """The state of a low-pass filter whose cutoff rises with each joint's speed.

    Reference: Casiez, Roussel and Vogel, "1 Euro Filter", CHI 2012.
    """

    joints_mm: np.ndarray
    velocity: np.ndarray

    def add_sample(
        self, joints_mm: np.ndarray, elapsed_s: float, cutoff_hz: float, hz_per_speed: float, xp: Any = np
    ) -> "OneEuroFilter":
        """Return the state after `joints_mm` (J, 3), which come `elapsed_s` after the last.

        Args:
            cutoff_hz: The cutoff at rest. Lower values reduce jitter.
            hz_per_speed: The increase in cutoff for each mm/s of speed. Higher values reduce lag.
        """
        step = joints_mm - self.joints_mm
        velocity = self.velocity + _compute_weight(_SPEED_CUTOFF_HZ, elapsed_s) * (step / elapsed_s - self.velocity)
        speeds = xp.sqrt((velocity * velocity) @ _SUM_COORDINATES)
        weights = _compute_weight(cutoff_hz + hz_per_speed * speeds, elapsed_s)
        return OneEuroFilter(self.joints_mm + weights * step, velocity)


def _compute_weight(cutoff_hz: Any, elapsed_s: float) -> Any:
    """Return the weight of a new sample in a first-order low-pass filter."""
    return cutoff_hz / (cutoff_hz + 1 / (2 * math.pi * elapsed_s))
