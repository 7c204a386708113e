"""Simulated subjects and 3-D scans of their palms.

Proportions, height residual and creases are fixed per subject. Everything else is sampled per scan from distributions
that all subjects share, so that only the hand carries identity.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from scipy.ndimage import distance_transform_edt, gaussian_filter, map_coordinates

from tfedge.hands.rigid.forward_kinematics import build_rotation
from tfedge.io.camera import Camera
from tfhand.simulation import anatomy
from tfhand.simulation.anatomy import HandShape
from tfhand.simulation.render import FAR_MM, render_depth

_IMAGE_PIXELS = 400
# The height residual map covers the palm at two cells per millimeter of an average hand.
_MAP_CORNER, _MAP_CELLS = np.array([-70.0, -25.0]), 270
# Bézier control points of the heart, head and life lines and of the wrist crease.
_CREASES = np.array(
    [
        [[42, 52], [8, 50], [-15, 70]],
        [[-35, 58], [0, 50], [30, 32]],
        [[-35, 56], [2, 42], [-5, 0]],
        [[-25, -6], [0, -3], [25, -6]],
    ],
    float,
)


class ScanSubject(NamedTuple):
    shape: HandShape
    height_residual_mm: np.ndarray


def sample_subject(rng: np.random.Generator, sizes: tuple[float, float] | None = None) -> ScanSubject:
    """Sample an adult or, if `sizes` is given, a subject with a hand scale in that range (average adult: 1)."""
    scale = rng.normal(1, 0.055, 1).clip(0.85, 1.15) if sizes is None else rng.uniform(*sizes, 1)
    shape = anatomy.sample_shapes(rng, scale, variation=0.7)
    height_residual: Any = sum(
        depth * (noise := gaussian_filter(rng.standard_normal((_MAP_CELLS,) * 2), 2 * mm, mode="wrap")) / noise.std()
        for mm, depth in ((9, 1.1), (3.5, 0.3))
    )
    minor_creases = rng.uniform((-30, 5), (35, 65), (5, 1, 2)) + rng.normal(0, 10, (5, 3, 2))
    t = np.linspace(0, 1, 200)[:, None]
    for i, (start, control, end) in enumerate([*(_CREASES + rng.normal(0, 4.5, _CREASES.shape)), *minor_creases]):
        curve = (1 - t) ** 2 * start + 2 * t * (1 - t) * control + t**2 * end
        background_mask = np.ones((_MAP_CELLS,) * 2, bool)
        background_mask[tuple(((curve - _MAP_CORNER) * 2).clip(0, _MAP_CELLS - 1).astype(int).T)] = False
        depth_mm, width_mm = rng.uniform((0.7, 1.0), (1.4, 1.7)) * (1 if i < len(_CREASES) else 0.6)
        height_residual = height_residual - depth_mm * np.exp(
            -0.5 * (distance_transform_edt(background_mask) / 2 / width_mm) ** 2
        )
    return ScanSubject(shape, height_residual)


def generate_scan(rng: np.random.Generator, subject: ScanSubject) -> np.ndarray:
    """Generate a scan of an open right palm: tens of thousands of points in camera coordinates, in millimeters."""
    depth, camera = generate_scan_depth(rng, subject)
    points = camera.to_point_cloud(depth)
    outliers = points.mean(axis=0) + rng.normal(0, 120, (rng.integers(40), 3))
    return np.concatenate([points, outliers]).astype(np.float32)


def generate_scan_depth(rng: np.random.Generator, subject: ScanSubject) -> tuple[np.ndarray, Camera]:
    """Generate a scan of `subject` as a depth image, cropped just below the wrist, and return it with its camera."""
    angles = np.zeros((1, 5, 4))
    angles[0, 0] = rng.uniform((32, 5, -5, -10), (60, 20, 15, 15))
    angles[0, 1:, 0] = rng.uniform(0.35, 1.1) * np.array([15, 2, -11, -27]) + rng.normal(0, 2, 4)
    angles[0, 1:, 1:] = rng.uniform(-2, 9) + rng.normal(0, 3, (4, 3))
    joints = anatomy.compute_joints(subject.shape, anatomy.clip_joint_angles(angles))
    wrist = build_rotation(2, rng.normal(0, 6, 1)) @ build_rotation(0, rng.normal(0, 8, 1))
    parts = (
        anatomy.build_hand_capsules(subject.shape, joints),
        anatomy.sample_arm_capsules(rng, subject.shape, wrist, sleeve_probability=0)[:, :3],
    )
    capsules = np.concatenate(parts, axis=1)[0]

    orientation, pitch, roll = rng.normal(0, (15, 10, 10)).clip(-25, 25)
    rotation = build_rotation(2, orientation) @ build_rotation(0, 180 + pitch) @ build_rotation(1, 180 + roll)
    distance = rng.uniform(450, 650)
    translation = np.array([0, 0, distance]) + rng.normal(0, 8, 3) - rotation @ (0, 70, 0)
    capsules[..., :3] = capsules[..., :3] @ rotation.T + translation
    focal = distance / rng.uniform(0.66, 0.85)
    camera = Camera(focal, focal, _IMAGE_PIXELS / 2, _IMAGE_PIXELS / 2, (_IMAGE_PIXELS, _IMAGE_PIXELS))
    depth = render_depth(camera, (_IMAGE_PIXELS, _IMAGE_PIXELS), capsules)

    # Skin smooths over the grooves between capsules.
    mask = depth < FAR_MM
    rows, columns = np.nonzero(mask)
    fine, coarse = (
        gaussian_filter(depth * mask, s)[mask] / gaussian_filter(mask * np.float32(1), s)[mask] for s in (1, 5)
    )
    local = (camera.unproject(np.column_stack([columns, rows, fine])) - translation) @ rotation / subject.shape.scale
    palm_weight = np.clip((82 - local[:, 1]) / 12, 0, 1) * (distance_transform_edt(mask)[mask] / 10).clip(0, 1)
    height_residual = map_coordinates(subject.height_residual_mm, ((local[:, :2] - _MAP_CORNER) * 2).T, order=1)
    cupping = rng.normal(0, 1.5) * np.exp(-np.square((local[:, :2] - (3, 40)) / 25).sum(axis=1))
    ripple, dropout_noise = (
        gaussian_filter(rng.standard_normal(mask.shape, np.float32), s)[mask] * s * 3.5 for s in (2, 4)
    )
    z = fine + palm_weight * (coarse - fine - height_residual * rng.uniform(0.75, 1.1) + cupping)
    z += rng.uniform(0.1, 0.4) * rng.standard_normal(len(z)) + rng.uniform(0.03, 0.15) * ripple
    valid = (local[:, 1] > -rng.uniform(8, 45)) & (dropout_noise < rng.uniform(1.9, 3.2))
    depth = np.zeros_like(depth)
    depth[rows[valid], columns[valid]] = z[valid]
    return depth, camera


def generate_subject_scans(
    count: int, scans: int, seed: int = 0, *, hand: str = "right", sizes: tuple[float, float] | None = None
) -> Iterator[tuple[str, list[np.ndarray]]]:
    """Yield the name and the scans of `count` subjects, which `seed` selects. `hand="mixed"` alternates handedness."""
    for index in range(count):
        subject = sample_subject(np.random.default_rng((seed, index)), sizes)
        point_clouds = [generate_scan(np.random.default_rng((seed, index, i + 1)), subject) for i in range(scans)]
        if hand == "left" or (hand == "mixed" and index % 2):
            point_clouds = [points * np.array([-1, 1, 1], np.float32) for points in point_clouds]
        yield f"person{seed}-{index:04d}", point_clouds
