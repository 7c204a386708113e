"""Real recordings from a stereo camera and a noisy time-of-flight camera. All of them are development data."""

import numpy as np

from benchmarks.common.hand_datasets import UNLABELED_CLIPS, Clip
from tfedge import Camera, read_depth

SENZ3D_CAMERA = Camera(224.502, 230.494, 160, 120)
# Whether the index, middle, ring and little finger are extended in the gestures G1 to G11.
SENZ3D_FINGERS = ["1111", "1100", "1100", "1111", "0000", "1001", "1000", "1111", "0111", "0000", "0001"]
# In every Senz3D frame, the hand is nearer than this and the subject's body is farther.
SENZ3D_MAX_HAND_DEPTH_MM = 600


def read_d435_clips(data):
    """Yield one clip for each camera. The labels are NaN where the hand is not wholly in view."""
    for path in sorted((data / "d435").glob("*/joints_mm.npy")):
        joints = np.load(path)
        frames = [read_depth(file) for file in sorted(path.with_name("depth").glob("*.png"))[: len(joints)]]
        yield Clip(path.parent.name, Camera.parse(path.with_name("camera.json")), frames, joints)


def read_senz3d_frames(data, variant):
    """Yield each frame of the `variant` "raw" or "masked", with its gesture's extended fingers."""
    for path in sorted((data / "senz3d" / variant).glob("*/G*/*.png")):
        yield read_depth(path), SENZ3D_FINGERS[int(path.parent.name[1:]) - 1]


def read_kinect_clip(data):
    """Return the camera and the frames of the Kinect v2 clip."""
    return UNLABELED_CLIPS["kinect2"][0], [read_depth(path) for path in sorted((data / "kinect2").glob("*.png"))]


def translate_frame(depth_mm, camera, shift_mm):
    """Return the frame rendered by `camera` after translating the whole scene by `shift_mm` along z."""
    columns, rows, depths = camera.project(camera.to_point_cloud(depth_mm) + np.array([0, 0, shift_mm])).T
    translated = np.full(depth_mm.shape, np.inf, np.float32)
    np.minimum.at(translated, (np.rint(rows).astype(int), np.rint(columns).astype(int)), depths)
    return np.where(np.isfinite(translated), np.rint(translated), 0)
