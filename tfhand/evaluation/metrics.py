"""The standard metrics of hand pose error."""

from collections.abc import Sequence
from typing import TypedDict

import numpy as np

THRESHOLDS_MM = (5, 10, 15, 20, 25, 30, 40, 50, 60, 80)


class JointErrors(TypedDict):
    """Error metrics. Means are None if every frame was missed. `success_rate` is a fraction of frames per threshold."""

    frames: int
    missed: int
    joints_scored: int
    mean_error_mm: float | None
    per_joint_mm: dict[str, float | None]
    success_rate: dict[str, dict[str, float]]


class Evaluation(JointErrors):
    """Metrics of a data set. `crop` is the source of the hand's position; `skipped` counts frames with no image."""

    sequences: dict[str, dict[str, float | None]]
    skipped: int
    crop: str
    camera: list[float]
    simulated: bool


def compute_success_rate(frame_errors_mm: np.ndarray, thresholds_mm: Sequence[float] | np.ndarray) -> np.ndarray:
    """Return the fraction of frames below each of `thresholds_mm`. A missed frame (NaN) fails at every threshold."""
    return np.sort(frame_errors_mm).searchsorted(thresholds_mm) / len(frame_errors_mm)


def summarize_errors(errors_mm: np.ndarray, names: Sequence[str]) -> JointErrors:
    """Summarize `errors_mm` (frames, joints). NaN rows are counted as missed frames and excluded from the means."""
    detected = errors_mm[~np.isnan(errors_mm).any(axis=1)]
    per_joint = detected.mean(axis=0).tolist() if len(detected) else [None] * len(names)

    def compute_curve(frame_errors_mm: np.ndarray) -> dict[str, float]:
        return dict(
            zip(map(str, THRESHOLDS_MM), compute_success_rate(frame_errors_mm, THRESHOLDS_MM).tolist(), strict=True)
        )

    return {
        "frames": len(errors_mm),
        "missed": len(errors_mm) - len(detected),
        "joints_scored": len(names),
        "mean_error_mm": float(detected.mean()) if len(detected) else None,
        "per_joint_mm": dict(zip(names, per_joint, strict=True)),
        "success_rate": {
            "by_mean_error": compute_curve(errors_mm.mean(axis=1)),
            "by_worst_joint": compute_curve(errors_mm.max(axis=1)),
        },
    }
