"""Scenes of hands, bodies and furniture in front of a camera."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from tfedge.hands.rigid.forward_kinematics import build_rotation
from tfedge.io.camera import Camera
from tfhand.simulation.environment import sample_desk, sample_environment
from tfhand.simulation.hands import SimulatedHand, sample_hands
from tfhand.simulation.primitives import NO_PRIMITIVES, Primitives, concatenate_primitives
from tfhand.simulation.render import FAR_MM, render_depth
from tfhand.simulation.sensors.depth_sensor import Sensor, apply_sensor_noise
from tfhand.simulation.tabletop import build_tabletop

DISTANCES_MM = (200, 2400)
# Most hands are nearer than this, since users stand close and far hands show less detail to learn from.
_NEAR_LIMIT_MM, _FAR_PROBABILITY = 1500, 0.1
# Width, height and focal length of common cameras: Senz3D, SR300, Kinect v2 and v1, D435, Azure Kinect, a phone.
_CAMERAS = [(320, 240, 228), (320, 240, 241), (640, 480, 476), (512, 424, 365), (640, 480, 585), (848, 480, 425)]
_CAMERAS += [(1280, 720, 640), (640, 576, 504), (256, 192, 212), (640, 480, 606), (640, 480, 385)]
_UPRIGHT_PROBABILITY, _DESK_PROBABILITY, _TOUCHING_PROBABILITY = 0.4, 0.04, 0.3
_TABLETOP_PROBABILITY, _DARK_SLEEVE_PROBABILITY, _FRAME_EDGE_PROBABILITY = 0.07, 0.12, 0.1
_NO_SHIFT = np.zeros(3)


class Scene(NamedTuple):
    """`hands`, the `background`, and the `dark` primitives, which occlude but return no depth."""

    hands: list[SimulatedHand]
    background: Primitives
    dark: Primitives = NO_PRIMITIVES

    def remove_hand(self, hand: SimulatedHand) -> "Scene":
        """Return the scene without `hand`. Its arm remains, and ends at the wrist."""
        other_hands = [other for other in self.hands if other is not hand]
        return Scene(other_hands, concatenate_primitives([self.background, hand.arm]), self.dark)

    def render_depth(
        self, rng: np.random.Generator, camera: Camera, shape: tuple[int, int], sensor: Sensor
    ) -> np.ndarray:
        capsules, boxes = concatenate_primitives(
            [
                self.background,
                *(part for hand in self.hands for part in (hand.hand_primitives, hand.arm, hand.held_object)),
            ]
        )
        # A sensor dilates outlines without reducing depth, so each dilated capsule is also moved back along its ray.
        capsules[..., :3] *= 1 + sensor.dilation_mm / np.linalg.norm(capsules[..., :3], axis=-1, keepdims=True)
        capsules[..., 3] += sensor.dilation_mm
        depth_mm = render_depth(camera, shape, capsules, boxes)
        if len(self.dark.capsules):
            sleeves = self.dark.capsules + np.array([0, 0, 0, max(sensor.dilation_mm, 0)])
            depth_mm[render_depth(camera, shape, sleeves) < depth_mm] = FAR_MM
        return apply_sensor_noise(rng, depth_mm, sensor)


def sample_camera(rng: np.random.Generator) -> Camera:
    width, height, focal = _CAMERAS[rng.integers(len(_CAMERAS))]
    focal_scale, x, y = rng.uniform((0.9, 0.48, 0.48), (1.1, 0.52, 0.52)).tolist()
    return Camera(focal * focal_scale, focal * focal_scale, width * x, height * y, (width, height))


class SceneSampler:
    """Samples random scenes. Hands are posed `batch_size` at a time, which is much faster than individually."""

    def __init__(self, rng: np.random.Generator, batch_size: int = 128) -> None:
        self.rng = rng
        self._hands = self._generate_hands(batch_size)

    def _generate_hands(self, batch_size: int) -> Iterator[SimulatedHand]:
        while True:
            yield from sample_hands(self.rng, batch_size)

    def sample_scene(
        self,
        camera: Camera,
        second_hand_probability: float = 0.3,
        handedness: float | None = None,
        no_background_probability: float = 0,
    ) -> Scene:
        """Sample a scene with one or two hands in the frame of `camera`.

        Args:
            camera: The intrinsics, which must have a size.
            second_hand_probability: The probability of a second hand.
            handedness: +1 or -1 for the first hand. None is random.
            no_background_probability: The probability of omitting the body, furniture and clutter.
        """
        rng = self.rng
        assert camera.size
        # Beyond about 6 mm a pixel, fingers are no longer resolved.
        max_depth_mm = min(DISTANCES_MM[1], 6 * camera.fx)
        if rng.random() < _FAR_PROBABILITY:
            z = max_depth_mm * rng.uniform(0.55, 1)
        else:
            z = DISTANCES_MM[0] * (min(max_depth_mm, _NEAR_LIMIT_MM) / DISTANCES_MM[0]) ** rng.beta(1.7, 1.7)
        pixel = (0.03 + 0.94 * rng.beta(2, 2, 2)) * camera.size
        if rng.random() < _FRAME_EDGE_PROBABILITY:
            axis, margin_px = rng.integers(2), rng.uniform(-15, 60) * camera.fx / z
            pixel[axis] = margin_px if rng.random() < 0.5 else camera.size[axis] - margin_px
        u, v = pixel
        # The scene is set up for an upright camera, which is then rotated about its optical axis.
        roll = build_rotation(
            2, np.array(rng.normal(0, 8) if rng.random() < _UPRIGHT_PROBABILITY else rng.uniform(0, 360))
        )
        first_hand = self._take_next_hand(
            camera.unproject([u, v, z]) @ roll, handedness or (1.0 if rng.random() < 0.5 else -1.0)
        )
        hands = (
            [first_hand, self._sample_second_hand(first_hand)]
            if rng.random() < second_hand_probability
            else [first_hand]
        )
        if rng.random() < _TABLETOP_PROBABILITY + first_hand.viewpoint.table_probability:
            parts, no_background_probability = [build_tabletop(rng, first_hand)], max(no_background_probability, 0.7)
        else:
            parts = [sample_desk(rng, first_hand)] if rng.random() < _DESK_PROBABILITY else []
        if rng.random() >= no_background_probability:
            parts.append(sample_environment(rng, first_hand))
        hands = [hand.apply_transform(roll, _NO_SHIFT) for hand in hands]
        sleeves = [_build_dark_sleeve(rng, hand) for hand in hands if rng.random() < _DARK_SLEEVE_PROBABILITY]
        return Scene(
            hands, concatenate_primitives(parts).apply_transform(roll, _NO_SHIFT), concatenate_primitives(sleeves)
        )

    def _take_next_hand(self, center: np.ndarray, handedness: float) -> SimulatedHand:
        return next(self._hands).apply_transform(np.diag([handedness, 1, 1]), center)._replace(handedness=handedness)

    def _sample_second_hand(self, first_hand: SimulatedHand) -> SimulatedHand:
        """Sample a hand of the opposite handedness, near or touching `first_hand`."""
        rng = self.rng
        distance_mm = rng.uniform(75, 130) if rng.random() < _TOUCHING_PROBABILITY else 125 + rng.exponential(110)
        angle, direction = rng.normal(0, 0.6), np.sign(rng.normal(-first_hand.center[0], 80))
        offset = first_hand.scale * distance_mm * np.array([np.cos(angle) * direction, np.sin(angle), 0])
        offset[2] = max(rng.normal(15, 0.35 * min(distance_mm, 200)), DISTANCES_MM[0] - first_hand.center[2])
        return self._take_next_hand(first_hand.center + offset, -first_hand.handedness)


def _build_dark_sleeve(rng: np.random.Generator, hand: SimulatedHand) -> Primitives:
    """Return capsules that cover the arm from near the wrist to the shoulder."""
    sleeve = hand.arm.capsules[[1, -1]].copy()
    sleeve[..., 3] = 1.1 * sleeve[..., 3] + hand.scale * np.array([[12, 10], [2, 2]])
    sleeve[0, 0] += (sleeve[0, 1] - sleeve[0, 0]) * rng.uniform(0.05, 0.3)
    return Primitives(sleeve)
