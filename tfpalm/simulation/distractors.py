"""People and objects that stand behind a hand, or that must not be mistaken for one."""

import numpy as np

from tfedge.hands.rigid.forward_kinematics import build_rotation
from tfpalm.simulation.imaging import sample_bilinear, sample_smooth_noise
from tfpalm.simulation.surfaces import Projection, Solid, SurfaceSprite, VisibleSurface

_HAIR_GROUP, _TORSO_GROUP, _ARM_GROUP = 1, 2, 3
# Stand-ins for the wrist and the finger bases, so that a distractor is framed like a hand: the chin and the eyes.
_FACE_LANDMARKS_MM = np.array([[0, 105, -60], *[[0, 0, -60]] * 4], float)


def render_person_surface(rng: np.random.Generator) -> SurfaceSprite:
    """Render a head and a torso. Their frame has its origin between the ears, y down, and the face toward -z."""
    solid = Solid(6)
    head_rotation = build_rotation(2, rng.normal(0, 8)) @ build_rotation(1, rng.normal(0, 28))
    head_rotation = head_rotation @ build_rotation(0, rng.normal(0, 12))
    head_scale = rng.normal(1, 0.05, 3)

    def add_head_part(start: tuple[float, ...], end: tuple[float, ...], blend_mm: float, group: int = 0) -> None:
        """Add a capsule and, if it is off the midline, its mirror image."""
        ends = np.array([start, end]) + rng.normal(0, (0, 2, 2, 1), (2, 4))
        for side in (1, -1) if start[0] else (1,):
            centers = ends[:, :3] * head_scale * (side, 1, 1) @ head_rotation.T
            first, second = np.column_stack([centers, ends[:, 3]])
            solid.add_capsule(first, second, blend_mm, group)

    add_head_part((0, -32, -12, 68), (0, -28, 22, 72), 0)
    add_head_part((0, 10, -15, 58), (0, 68, -42, 36), 14)
    add_head_part((48, 45, -5, 16), (10, 94, -62, 16), 16)
    add_head_part((40, 24, -50, 19), (32, 46, -54, 19), 12)
    add_head_part((44, -20, -60, 11), (12, -20, -74, 11), 10)
    add_head_part((0, -4, -76, 6), (0, 32, -94, 10), 8)
    add_head_part((12, 37, -82, 8), (4, 37, -86, 8), 4)
    add_head_part((20, 63, -70, 5), (2, 62, -81, 7), 4)
    add_head_part((76, 0, 10, 11), (70, 26, 4, 7), 3)
    solid.add_capsule((0, 50, 15, rng.uniform(44, 56)), (0, 170, 25, rng.uniform(48, 62)), 8)
    if rng.random() < 0.9:
        add_head_part((0, -42, -2, rng.uniform(68, 80)), (0, -28, 28, rng.uniform(76, 88)), 0, _HAIR_GROUP)
    if rng.random() < 0.4:
        add_head_part((45, -45, 0, 42), (rng.uniform(50, 85), rng.uniform(60, 230), 10, 36), 20, _HAIR_GROUP)
    shoulder_x = rng.uniform(135, 180)
    for side in (-1, 1):
        shoulder = (side * shoulder_x, rng.uniform(205, 230), 25, rng.uniform(45, 58))
        solid.add_capsule((0, 175, 35, 55), shoulder, 25, _TORSO_GROUP)
        solid.add_capsule((side * 62, 260, 15, 98), (side * 58, 640, 20, rng.uniform(90, 120)), 40, _TORSO_GROUP)
        elbow = (side * (shoulder_x + rng.uniform(10, 130)), rng.uniform(420, 520), rng.uniform(-90, 40), 40)
        solid.add_capsule(shoulder, elbow, 0, _ARM_GROUP)
        solid.add_capsule(elbow, (elbow[0] - side * rng.uniform(0, 200), 690, -100, 30), 8, _ARM_GROUP)
    rotation = build_rotation(1, rng.normal(0, 18)) @ build_rotation(0, rng.normal(0, 8))
    surface = VisibleSurface(solid, Projection(rotation, np.zeros(3), 1500, 3.2, 112 + 46j, (248, 224)))

    points, groups = surface.points, surface.groups
    head_points = points @ head_rotation / head_scale
    coordinates = ((points[:, 0] + 1j * points[:, 1]) / 7 + 64 + 24j)[None]

    def sample_noise(cells: int, vertical_scale: float = 1) -> np.ndarray:
        stretched = coordinates.real + 1j * vertical_scale * coordinates.imag
        return sample_bilinear(sample_smooth_noise(rng, 128, cells), stretched)[0]

    hair_albedo = rng.uniform(-3.5, -1) if rng.random() < 0.75 else rng.uniform(-1, 0.5)
    log_albedo = _compute_face_albedo(rng, head_points, hair_albedo) * (groups == 0) + 0.06 * sample_noise(50)
    strands, is_hair = sample_noise(120, rng.uniform(0.1, 0.6)), groups == _HAIR_GROUP
    log_albedo[is_hair] = hair_albedo + rng.uniform(0.1, 0.5) * strands[is_hair]
    neckline = points[:, 1] > rng.uniform(140, 270) - np.abs(points[:, 0]) ** 2 / rng.uniform(30, 90)
    is_cloth = (groups == _TORSO_GROUP) & neckline | (groups == _ARM_GROUP) & (points[:, 1] < rng.uniform(200, 900))
    bump_mm = is_cloth * rng.uniform(1, 6) * sample_noise(int(rng.integers(20, 50)), 0.5) + is_hair * 2 * strands
    return surface.build_sprite(log_albedo, bump_mm, is_cloth, _FACE_LANDMARKS_MM, "none")


def _compute_face_albedo(rng: np.random.Generator, points: np.ndarray, hair_albedo: float) -> np.ndarray:
    """Return the log albedo of the eyes, brows, nostrils, lips, beard and glasses at `points` of a head."""
    x, y = np.abs(points[:, 0]), points[:, 1]

    def compute_ellipse(center_x: float, center_y: float, half_width: float, half_height: float) -> np.ndarray:
        return np.exp(-(np.minimum(((x - center_x) / half_width) ** 2 + ((y - center_y) / half_height) ** 2, 7) ** 2))

    eye_x, eye_height = rng.normal(31, 2), rng.uniform(3, 6)
    log_albedo = (
        -rng.uniform(0.1, 0.7) * compute_ellipse(eye_x, -1, 22, 15)
        - rng.uniform(0.5, 2) * compute_ellipse(eye_x, -eye_height, 15, 2.5)
        + rng.uniform(0, 0.7) * compute_ellipse(eye_x, 1, 13, eye_height)
        - rng.uniform(1, 3) * compute_ellipse(eye_x, 0, 6, eye_height + 1)
        + min(hair_albedo, -0.5) * rng.uniform(0.3, 0.9) * compute_ellipse(eye_x + 2, -19, 22, rng.uniform(3, 6))
        - rng.uniform(0.5, 2) * compute_ellipse(10, 43, 6, 3.5)
        - rng.uniform(0.1, 0.9) * compute_ellipse(0, 64, 25, 9)
        - rng.uniform(0.5, 2) * compute_ellipse(0, 64, 26, rng.uniform(1.5, 4))
    )
    if rng.random() < 0.25:
        beard = compute_ellipse(0, 100, 75, rng.uniform(30, 55)) + compute_ellipse(0, 53, 28, 6)
        log_albedo += rng.uniform(0.2, 0.8) * min(hair_albedo, -0.5) * beard * rng.uniform(0.6, 1.4, len(x))
    if rng.random() < 0.25:
        lens_distance = (((x - eye_x - 2) / 26) ** 4 + ((y - 2) / rng.uniform(14, 22)) ** 4) ** 0.25
        is_frame = (np.abs(lens_distance - 1) < rng.uniform(0.06, 0.14)) | (np.abs(y + 6) < 2) & (lens_distance > 1)
        log_albedo[is_frame] = rng.uniform(-3.5, -0.5)
    return log_albedo * (points[:, 2] < -25)


def render_object_surface(rng: np.random.Generator) -> SurfaceSprite:
    """Render a few capsules of about a hand's size, which resemble a bottle, a cushion, a lamp, a plant or an elbow."""
    solid, max_radius = Solid(rng.uniform(1, 15)), np.exp(rng.uniform(2.3, 4.3))
    for index in range(rng.integers(1, 9)):
        ends = rng.normal((0, 40, 0), (50, 75, 20), (2, 3))
        radii = rng.uniform(0.3, 1) * max_radius * rng.uniform(0.7, 1, 2)
        start, end = np.column_stack([ends, radii])
        solid.add_capsule(start, end, rng.uniform(0, 20), index % 3)
    surface = VisibleSurface(solid, Projection(np.eye(3), np.zeros(3), 900, 3, 88 + 76j, (176, 176)))
    log_albedo = rng.normal(0, rng.uniform(0, 0.8), 3)[surface.groups]
    is_cloth = (rng.random(3) < 0.4)[surface.groups]
    return surface.build_sprite(log_albedo, np.zeros_like(log_albedo), is_cloth, _FACE_LANDMARKS_MM, "none")
