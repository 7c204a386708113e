"""Upright sprites of right hands, for compositing into simulated images."""

from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw

from tfedge.hands.rigid.forward_kinematics import build_rotation
from tfedge.hands.skeleton import MCP_JOINTS
from tfedge.io.camera import Camera
from tfhand.simulation import anatomy
from tfhand.simulation.anatomy import HandShape
from tfhand.simulation.gestures import sample_joint_angles
from tfhand.simulation.render import FAR_MM, render_depth
from tfpalm.simulation.imaging import apply_blur, sample_smooth_noise

SPRITE_PIXELS, SPRITE_PIXEL_MM = 256, 1.6
# The row of the wrist. The forearm fills the rows below.
_WRIST_ROW = 156
# Bézier control points of the heart, head and life lines, in palm lengths from the wrist. The thumb is toward -x.
_CREASES = np.array(
    [
        [[0.42, 0.66], [0.05, 0.66], [-0.18, 0.88]],
        [[-0.38, 0.72], [-0.02, 0.6], [0.3, 0.42]],
        [[-0.38, 0.7], [0.06, 0.52], [-0.04, 0.04]],
    ]
)


class HandSprite(NamedTuple):
    """An 8-bit image of a hand with an alpha channel.

    Attributes:
        intensity: The gray levels, premultiplied by `opacity`.
        landmarks: Coordinates as column + row * 1j.
        pose: "palm", "back", "closed", or "none" for a hand-sized distractor.
        is_height_map: Whether the sprite is rendered like a 3-D scan, which requires a black background.
    """

    intensity: np.ndarray
    opacity: np.ndarray
    landmarks: np.ndarray
    pose: str
    is_height_map: bool


class _PosedHand(NamedTuple):
    """A posed hand in its local frame, with the `rotation` and `translation` to the frame of `camera`."""

    shape: HandShape
    joints: np.ndarray
    rotation: np.ndarray
    translation: np.ndarray
    camera: Camera

    @property
    def digits(self) -> np.ndarray:
        """The (5, 4, 3) joints of each digit, with each finger's first joint moved to the edge of the palm."""
        digits = self.joints[1:].reshape(5, 4, 3).copy()
        first_bones = digits[1:, 1] - digits[1:, 0]
        digits[1:, 0] += 0.3 * first_bones + 7 * first_bones / np.linalg.norm(first_bones, axis=1, keepdims=True)
        return digits

    def project_points(self, points: np.ndarray) -> np.ndarray:
        projected = self.camera.project(points @ self.rotation.T + self.translation)
        return projected[..., 0] + 1j * projected[..., 1]


def render_sprite(rng: np.random.Generator, pose: str, is_height_map: bool) -> HandSprite:
    return render_sprite_with_depth(rng, pose, is_height_map)[0]


def render_sprite_with_depth(
    rng: np.random.Generator, pose: str, is_height_map: bool = False
) -> tuple[HandSprite, np.ndarray]:
    """Render a sprite in `pose`, and its depth map in millimeters, which is 0 outside the hand."""
    hand, capsules = _sample_posed_hand(rng, pose)
    depth = render_depth(
        hand.camera, (SPRITE_PIXELS, SPRITE_PIXELS), _sample_distractor(rng, hand) if pose == "none" else capsules
    )
    mask = depth < FAR_MM
    surface_mm = depth * mask
    local = np.zeros((SPRITE_PIXELS, SPRITE_PIXELS, 3), np.float32)
    local[mask] = (hand.camera.to_point_cloud(surface_mm) - hand.translation) @ hand.rotation
    palm_length = float(hand.digits[1:, 0, 1].mean())
    # Skin smooths over the grooves between the palm's capsules, although tendons are visible on some dorsal sides.
    palm_weight = np.clip((palm_length - local[..., 1]) / 10, 0, 1) * (local[..., 2] > -28)
    if is_height_map or rng.random() < 0.3:
        depth += palm_weight * rng.uniform(0.85 if pose == "palm" else 0.2, 1) * (_blur_masked(depth, mask, 3) - depth)
    else:
        # Smooth until both sides have the same shape, so that only texture distinguishes the palmar from the dorsal
        # side.
        depth += palm_weight * (_blur_masked(depth, mask, 9) - depth)
        depth += rng.uniform(0, 1.5) * sample_smooth_noise(rng, SPRITE_PIXELS, 16)
    marks = _render_palm_marks(rng, hand) if hand.rotation[2, 2] > 0 else _render_dorsal_marks(rng, hand)
    marks = marks * (local[..., 2] > -28 if pose == "closed" else pose != "none")

    if is_height_map:
        mask &= local[..., 1] > -rng.uniform(0, 60)
        intensity = _render_height_map(rng, depth + rng.uniform(0, 3) * np.maximum(marks, 0) * (pose != "back"), mask)
    else:
        intensity = _render_shading(rng, depth, mask) * np.exp(-marks)
        if rng.random() < 0.4:
            cuff = local[..., 1] + rng.normal(0, 0.15) * local[..., 0] < -rng.exponential(25) + 5
            intensity = np.where(
                cuff,
                intensity * rng.uniform(0.05, 1.3) ** 2 * np.exp(0.2 * sample_smooth_noise(rng, SPRITE_PIXELS, 30)),
                intensity,
            )

    order = slice(None, None, -1) if hand.rotation[2, 2] > 0 else slice(None)
    landmarks = hand.project_points(
        np.concatenate([np.zeros((1, 3)), hand.digits[1:, 0][order], hand.digits[1:, 3][order]])
    )
    intensity, opacity = ((255 * (layer * mask).clip(0, 1)).astype(np.uint8) for layer in (intensity, 1.0))
    return HandSprite(intensity, opacity, landmarks, pose, is_height_map), surface_mm


def _sample_posed_hand(rng: np.random.Generator, pose: str) -> tuple[_PosedHand, np.ndarray]:
    shape = anatomy.sample_shapes(rng, np.ones(1))
    # A real palm extends further along the fingers than the depth simulator's, and its fingers touch.
    realism = rng.uniform(-0.2, 1.3)
    bones = shape.bones * np.where(
        np.arange(5)[:, None] > 0, [1 - 0.2 * realism, 1 - 0.03 * realism, 1], 1 + 0.05 * realism
    )
    radii = shape.radii * (1 + realism * np.array([0, 0.06, 0.1, 0.12]))
    shape = shape._replace(bases=shape.bases * (1 + 0.03 * realism, 1 + 0.15 * realism, 1), bones=bones, radii=radii)
    joints = anatomy.compute_joints(
        shape, _sample_closed_angles(rng, shape) if pose == "closed" else _sample_open_angles(rng)
    )
    wrist = build_rotation(2, rng.normal(0, 11, 1)) @ build_rotation(0, rng.normal(0, 15, 1))
    hand_capsules, arm = (
        anatomy.build_hand_capsules(shape, joints)[0],
        anatomy.sample_arm_capsules(rng, shape, wrist)[0],
    )
    # The edge of the hand below the little finger.
    hypothenar = [[rng.uniform(14, 27), 18, -5, 15], [*(shape.bases[0, 4] * (1, 0.8, 1)), 12]]
    capsules = np.concatenate([hand_capsules, arm, [hypothenar]])

    pitch, roll = rng.normal(0, 24 if pose == "closed" else 14, 2).clip(-50, 50)
    shows_back = pose == "back" or (pose == "closed" and rng.random() < 0.4)
    rotation = build_rotation(0, 180 + pitch) @ build_rotation(1, roll + (0 if shows_back else 180))
    distance = rng.uniform(300, 900)
    translation = np.array([0, 70, distance])
    capsules[..., :3] = capsules[..., :3] @ rotation.T + translation
    camera = Camera(
        distance / SPRITE_PIXEL_MM, distance / SPRITE_PIXEL_MM, SPRITE_PIXELS / 2, _WRIST_ROW - 70 / SPRITE_PIXEL_MM
    )
    return _PosedHand(shape, joints[0], rotation, translation, camera), capsules


def _sample_distractor(rng: np.random.Generator, hand: _PosedHand) -> np.ndarray:
    """Sample up to five wide capsules at the position of `hand`, resembling a bottle, a head or an elbow."""
    count = rng.integers(1, 6)
    ends = hand.translation + np.array([0, -80, 0]) + rng.normal(0, (35, 60, 15), (count, 2, 3))
    radii = rng.uniform(10, 75, (count, 1, 1)) * rng.uniform(0.7, 1, (count, 2, 1))
    return np.concatenate([ends, radii], axis=2)


def _sample_open_angles(rng: np.random.Generator) -> np.ndarray:
    angles = np.zeros((1, 5, 4))
    angles[0, 0] = rng.uniform((12, -5, -12, -30), (72, 28, 30, 25))
    abduction = rng.uniform(-0.22, 0.1) if rng.random() < 0.35 else rng.uniform(0, 1.2)
    angles[0, 1:, 0] = (
        abduction * np.array([15, 2, -11, -27]) + rng.normal(0, 1 + 2 * abs(abduction), 4) + rng.normal(0, 3)
    )
    angles[0, 1:, 1:] = rng.uniform(-4, 14) + rng.normal(0, 3.5, (4, 3))
    return anatomy.clip_joint_angles(angles)


def _sample_closed_angles(rng: np.random.Generator, shape: HandShape) -> np.ndarray:
    while True:
        angles = sample_joint_angles(rng, shape)
        if np.sum(angles[0, 1:, 1:].sum(axis=1) > 125) >= 2:
            return angles


class _MarkRenderer:
    """Renders curves that darken a hand, or lighten it for a negative strength, supersampled 2x for thin lines."""

    def __init__(self, hand: _PosedHand) -> None:
        self._hand, self._image = hand, Image.new("F", (2 * SPRITE_PIXELS, 2 * SPRITE_PIXELS))

    def draw_curve(self, points: np.ndarray, strength: float, width_mm: float) -> None:
        """Draw a quadratic Bézier curve with the three control `points`, given in the hand's frame."""
        t = np.linspace(0, 1, 12)
        start, control, end = 2 * self._hand.project_points(points) + 0.5 + 0.5j
        line = (1 - t) ** 2 * start + 2 * t * (1 - t) * control + t**2 * end
        width = max(1, round(2 * width_mm / SPRITE_PIXEL_MM))
        ImageDraw.Draw(self._image).line(list(zip(line.real, line.imag, strict=True)), strength, width)

    def draw_transverse_line(
        self, position: np.ndarray, direction: np.ndarray, half_mm: float, bow_mm: float, strength: float
    ) -> None:
        """Draw a short curve at `position`, perpendicular to the digit's `direction`."""
        direction = direction / np.linalg.norm(direction)
        half_axis = np.cross(direction, (0, 0, 1)) * half_mm
        self.draw_curve(
            np.array([position - half_axis, position + bow_mm * direction, position + half_axis]), strength, 0.9
        )

    def render_attenuation(self) -> np.ndarray:
        return apply_blur(np.asarray(self._image.reduce(2)), 0.4)


def _render_palm_marks(rng: np.random.Generator, hand: _PosedHand) -> np.ndarray:
    marks, digits = _MarkRenderer(hand), hand.digits
    length, strength = digits[1:, 0, 1].mean(), np.exp(rng.uniform(-2.7, -0.2))

    def to_hand_coordinates(points: np.ndarray) -> np.ndarray:
        return np.column_stack([points * (92, length), np.full(3, -12)])

    for _ in range(rng.integers(30)):
        wrinkle = rng.uniform((-0.4, 0.05), (0.4, 0.9)) + np.outer([-1, 0, 1], rng.normal(0, 0.1, 2))
        marks.draw_curve(
            to_hand_coordinates(wrinkle + rng.normal(0, 0.015, (3, 2))), strength * rng.uniform(0.1, 0.6), 0.8
        )
    for crease in _CREASES + rng.normal(0, 0.04, _CREASES.shape):
        marks.draw_curve(to_hand_coordinates(crease), strength * rng.uniform(0.5, 1.3), rng.uniform(0.8, 2))
    marks.draw_transverse_line(
        np.array([0, rng.normal(-2, 3), -14]), np.array([0, 1, 0]), 26, 4, strength * rng.uniform(0, 1)
    )
    for index, (digit, radii) in enumerate(zip(digits, hand.shape.radii[0], strict=True)):
        for joint in range(0 if index else 1, 3):
            direction = digit[joint + 1] - digit[joint]
            for gap_mm in (0, 2.5)[: rng.integers(1, 3)]:
                position = digit[joint] + (0, gap_mm, -6)
                marks.draw_transverse_line(
                    position, direction, 0.9 * radii[joint], rng.normal(0, 1.5), strength * rng.uniform(0.4, 1.4)
                )
    _add_ring(rng, marks, digits)
    # The pads and the hollow of the palm differ slightly in redness, and so in gray level.
    return marks.render_attenuation() + rng.uniform(0, 0.05) * sample_smooth_noise(rng, SPRITE_PIXELS, 22)


def _render_dorsal_marks(rng: np.random.Generator, hand: _PosedHand) -> np.ndarray:
    marks, digits = _MarkRenderer(hand), hand.digits
    strength = np.exp(rng.uniform(-2.4, -0.6))
    nail = rng.uniform(-0.5, 0) if rng.random() < 0.8 else rng.uniform(0, 1)
    for digit, radii in zip(digits, hand.shape.radii[0], strict=True):
        direction = digit[3] - digit[2]
        for joint, lines in ((1, 5), (2, 2)):
            for bow_mm in np.linspace(-1, 1, lines) * lines:
                position = digit[joint] + (0, 0.8 * bow_mm, 6)
                marks.draw_transverse_line(
                    position, direction, 0.6 * radii[joint], bow_mm, strength * rng.uniform(0.4, 1.2)
                )
        marks.draw_curve(digit[3] + np.outer([-0.4, 0, 0.25], direction) + (0, 0, 5), nail, 1.3 * radii[3])
        marks.draw_transverse_line(digit[3] - 0.45 * direction + (0, 0, 5), direction, 0.7 * radii[3], -3, strength)
    sharp = marks.render_attenuation()
    # MCP joints, tendons and veins have blurred edges.
    marks = _MarkRenderer(hand)
    for mcp_joint in hand.joints[MCP_JOINTS] + np.array([0, 0, 10]):
        marks.draw_curve(np.outer([0.35, 0.6, 0.95], mcp_joint), rng.normal(0, 0.4) * strength, 4)
        marks.draw_curve(mcp_joint + np.outer([-5, 0, 5], (0, 1, 0)), rng.uniform(-0.3, 1) * strength, 11)
        marks.draw_curve(rng.uniform((-30, 0, 12), (30, 70, 12), (3, 3)), rng.uniform(0, 0.4) * strength, 3)
    for digit, radii in zip(digits, hand.shape.radii[0], strict=True):
        for joint in (1, 2):
            patch = digit[joint] + np.outer([-6, 0, 6], (0, 1, 0)) / joint + (0, 0, 6)
            marks.draw_curve(patch, rng.uniform(0.1, 0.8) * strength, 1.3 * radii[joint])
    soft = apply_blur(marks.render_attenuation(), 1.4)
    _add_ring(rng, marks := _MarkRenderer(hand), digits)
    return sharp + soft + marks.render_attenuation()


def _add_ring(rng: np.random.Generator, marks: _MarkRenderer, digits: np.ndarray) -> None:
    if rng.random() < 0.25:
        base, joint = digits[rng.integers(1, 5), :2]
        center = base + 0.25 * (joint - base)
        marks.draw_curve(center + np.outer([-10, 0, 10], (1, 0, 0)), rng.uniform(-0.5, 1.5), rng.uniform(2, 7))


def _render_shading(rng: np.random.Generator, depth: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """Shade `depth` with directional and ambient light and ambient occlusion. The median within `mask` is 0.6."""
    background = np.where(mask, depth, depth[mask].max())
    gradient_y, gradient_x = (
        slope.clip(-3, 3)
        for slope in np.gradient(_blur_masked(depth, mask, 0.6) * mask + background * ~mask, SPRITE_PIXEL_MM)
    )
    normal_z = 1 / np.sqrt(1 + gradient_y**2 + gradient_x**2)
    x, y = rng.normal(0, 0.55, 2).tolist()
    diffuse = ((1 + x * gradient_x + y * gradient_y) * normal_z / (1 + x * x + y * y) ** 0.5).clip(0, 1)
    direct_fraction, concavity = rng.uniform(0.05, 0.8), (depth - _blur_masked(depth, mask, 2.5)).clip(0, 8)
    matte = (1 - direct_fraction + direct_fraction * diffuse) * normal_z ** rng.uniform(0, 0.5)
    intensity = matte + rng.uniform(0, 0.25) * np.exp((diffuse - 1) * rng.uniform(10, 60))
    coarse_noise = rng.uniform(0, 0.1) * sample_smooth_noise(rng, SPRITE_PIXELS, 14)
    albedo_noise = coarse_noise + rng.uniform(0, 0.04) * sample_smooth_noise(rng, SPRITE_PIXELS, 60)
    # A camera-mounted illuminator, as in infrared cameras, falls off with distance.
    falloff = rng.uniform(0, 0.006) * (depth - np.median(depth[mask])).clip(-60, 300)
    intensity *= np.exp(albedo_noise - rng.uniform(0, 0.3) * concavity - falloff)
    return 0.6 * intensity / np.median(intensity[mask])


def _render_height_map(rng: np.random.Generator, depth: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """Render `depth` as Basic Projection does, with its range of 0 to 2.5 scaled to [0, 1]."""
    depth = (
        depth
        + rng.uniform(0, 1) * sample_smooth_noise(rng, SPRITE_PIXELS, 25)
        + rng.uniform(0, 0.3) * sample_smooth_noise(rng, SPRITE_PIXELS, 128)
    )
    residual = _blur_masked(depth, mask, rng.uniform(2, 3.5)) - _blur_masked(depth, mask, rng.uniform(0.5, 1.2))
    level = ((_blur_masked(depth, mask, 25) - depth) / rng.uniform(60, 140)).clip(-0.25, 0.25)
    return (1.25 + level + residual / np.sqrt(1 + residual**2)) / 2.5


def _blur_masked(values: np.ndarray, mask: np.ndarray, sigma: float) -> np.ndarray:
    weights = mask.astype(np.float32)
    return apply_blur((values * weights).astype(np.float32), sigma) / (apply_blur(weights, sigma) + 1e-9)
