"""Randomly perturbed ROIs for training, which imitate those that a tracker produces."""

from dataclasses import dataclass

import numpy as np

from tfedge.hands.roi import DepthCropConfig, HandRoi
from tfedge.hands.skeleton import WRIST

_DETECTION_ROI_PROBABILITY = 0.27


@dataclass(frozen=True)
class RoiJitter:
    """Samples ROIs for `window` with a center error of about `jitter_mm`. `upright` normalizes rotation and scale."""

    window: DepthCropConfig
    jitter_mm: float
    upright: bool = False

    def sample_roi(self, rng: np.random.Generator, center_mm: np.ndarray, joints_mm: np.ndarray) -> HandRoi:
        """Sample an ROI as from the previous frame or, less often, a detection. `joints_mm` has MediaPipe's order."""
        shift = rng.normal(0, self.jitter_mm, 3)
        if not self.upright:
            return HandRoi(center_mm + shift * rng.uniform(0.3, 1.8))
        # Wrist noise rotates the ROI most when the hand points at the camera, as in tracking.
        noisy_joints = joints_mm.copy()
        noisy_joints[WRIST] += rng.normal(0, 12, 3)
        _, rotation, scale, _ = HandRoi.from_joints(noisy_joints)
        if rng.random() > _DETECTION_ROI_PROBABILITY:
            # A network that relied on its ROI would propagate a wrong depth or scale from frame to frame.
            noise_scale = 2.2 if rng.random() < 0.25 else 1
            center_mm = center_mm + shift * (1, 1, 1.2 * noise_scale) * scale * rng.uniform(0.3, 1.4)
            return HandRoi(
                center_mm, rotation + rng.normal(0, 0.12 * noise_scale), scale * rng.lognormal(0, 0.06 * noise_scale)
            )
        rotation += rng.normal(0, 0.6) if rng.random() < 0.3 else rng.uniform(-np.pi, np.pi)
        scale = 1.0 if rng.random() < 0.7 else scale * rng.lognormal(0, 0.17)
        return HandRoi(center_mm + shift * rng.uniform(0.8, 3.0), rotation, scale)
