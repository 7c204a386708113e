"""Real recordings for evaluating a hand model. `DEVELOPMENT_SET` names those that were inspected during development."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy import ndimage

import tfhand
from tfedge import Camera, read_depth
from tfedge.hands.skeleton import MIDDLE_MCP, WRIST

DEVELOPMENT_SET = {"P1", "P4", "P6", "p01", "p02", "p03", "p04", "p05", "a", "f", "l", "v", "kinect2"}
OVERHEAD_CAMERA, KITCHEN_CAMERA = Camera(365.5, 365.5, 256, 212), Camera(585, 585, 320, 240)
UNLABELED_CLIPS = {
    "kinect2": (Camera(363.9, 363.9, 255.4, 206.3), 1),
    "sr305": (Camera(476.007, 476.007, 313.683, 242.755), 0.125),
}
# Whether the index, middle, ring and little finger are extended in each fingerspelled letter.
LETTERS = {"a": "0000", "b": "1111", "f": "0111", "i": "0001", "l": "1000", "u": "1100", "v": "1100"}
_ERASE_RADIUS_MM = 40


class Clip(NamedTuple):
    """A CVAR sequence, with its labels (frames, 21, 3) in MediaPipe's order."""

    name: str
    camera: Camera
    frames: list[np.ndarray]
    joints: np.ndarray

    def rotate_quarters(self, quarter_turns):
        """Return the clip with the camera rotated about its optical axis by `quarter_turns` times 90 degrees."""
        clip = self
        for _ in range(quarter_turns):
            fx, fy, cx, cy = clip.camera.values
            camera = Camera(fy, fx, cy, clip.frames[0].shape[1] - 1 - cx)
            frames = [np.rot90(frame) for frame in clip.frames]
            clip = Clip(clip.name, camera, frames, clip.joints[..., [1, 0, 2]] * (1, -1, 1))
        return clip

    def erase_hand(self):
        """Return the clip with depth set to 0 within `_ERASE_RADIUS_MM` of any labeled joint. The forearm is kept."""
        pairs = zip(self.frames, self.joints, strict=True)
        return self._replace(frames=[_erase_near_joints(frame, joints, self.camera) for frame, joints in pairs])


def load_cvar(data: Path, names):
    for recording in tfhand.HandDataSource(data / "cvar", names).find_recordings("test"):
        frames = list(recording.iter_frames())
        joints = np.array([frame.joints_mm[recording.skeleton.mediapipe_order] for frame in frames])
        yield Clip(recording.subject, recording.camera, [recording.load_depth(frame) for frame in frames], joints)


def find_labeled_hand(hands, joints):
    """Return the hand whose center is nearest to the middle MCP of `joints`, or None if none is within 50 mm."""
    distances = [np.linalg.norm(hand.center - joints[MIDDLE_MCP]) for hand in hands]
    return hands[np.argmin(distances)] if distances and min(distances) <= 50 else None


def load_overhead_fists(data: Path):
    """Yield the subject, the depth and the fist center of each overhead frame.

    The frames are unlabeled. An arm enters from the top and is the largest near component, so the fist center is
    estimated as the centroid of its last 80 mm.
    """
    for path in sorted((data / "overhead").glob("*.png")):
        depth = read_depth(path)
        is_near = (depth > 450) & (depth < 680)
        is_near[:, :175] = is_near[340:] = False
        components, _ = ndimage.label(is_near)
        arm = OVERHEAD_CAMERA.to_point_cloud(depth * (components == 1 + np.bincount(components.ravel())[1:].argmax()))
        yield path.name[:3], depth, arm[arm[:, 1] > arm[:, 1].max() - 80].mean(axis=0)


def load_signs(data: Path):
    """Yield the letter, depth, camera and hand center of each crop.

    The center is 20 mm behind the 35th percentile of the depth in the central region.
    """
    for path in sorted((data / "signs").glob("*/*.png")):
        depth = read_depth(path)
        height, width = depth.shape
        central_region = depth[height // 4 : 3 * height // 4, width // 4 : 3 * width // 4]
        center = width / 2, height / 2, np.percentile(central_region[central_region > 0], 35) + 20
        yield path.parent.name, depth, Camera(580, 580, width / 2, height / 2), center


def encode_extended_fingers(joints):
    """Return one digit per finger: 1 if its tip is beyond its MCP joint, along the palm axis, by over 0.6 of its
    length.
    """
    fingers, palm_axis = joints[5:].reshape(4, 4, 3), joints[MIDDLE_MCP] - joints[WRIST]
    lengths = np.linalg.norm(np.diff(fingers, axis=1), axis=2).sum(axis=1)
    extensions = (fingers[:, 3] - fingers[:, 0]) @ palm_axis / np.linalg.norm(palm_axis)
    return "".join(str(int(is_extended)) for is_extended in extensions > 0.6 * lengths)


def _erase_near_joints(depth_mm, joints_mm, camera):
    rows, columns = np.nonzero(np.abs(depth_mm - joints_mm[:, 2].mean()) < 200)
    points = camera.unproject(np.column_stack([columns, rows, depth_mm[rows, columns]]))
    squared_distances = (
        np.square(points).sum(axis=1)[:, None] - 2 * points @ joints_mm.T + np.square(joints_mm).sum(axis=1)
    )
    is_on_hand = squared_distances.min(axis=1) < _ERASE_RADIUS_MM**2
    erased = depth_mm.copy()
    erased[rows[is_on_hand], columns[is_on_hand]] = 0
    return erased


def is_selected(name, development_only):
    return name in DEVELOPMENT_SET or not development_only
