import numpy as np
import pytest

from tfedge import Camera, Hand, Skeleton
from tfedge.hands.roi import DepthCropConfig, HandRoi
from tfedge.hands.sample_data import SAMPLE_CAMERA
from tfedge.hands.visualization import DIGIT_COLORS, draw_overlay

CAMERA = Camera(410, 390, 330, 228)


@pytest.mark.parametrize(("rotation", "scale", "handedness"), [(0, 1, 1), (0.7, 1.3, 1), (-2.5, 0.7, -1)])
def test_roi_samples_of_slanted_plane_lie_on_plane(rotation, scale, handedness):
    normal, (rows, columns) = np.array([0.3, -0.2, 1]), np.indices((480, 640))
    depth = 600 / (CAMERA.unproject(np.stack([columns, rows, rows * 0 + 1], axis=-1)) @ normal)
    roi = HandRoi(np.array([70, -40, 560.0]), rotation, scale, handedness)
    inputs = DepthCropConfig(41, 200).sample_roi(depth, CAMERA, roi)
    points = roi.to_camera(Camera(*inputs["camera"]).to_point_cloud(inputs["window"]))
    assert len(points) == 41 * 41 and np.abs(points @ normal - 600).max() < 0.6
    np.testing.assert_allclose(Camera(*inputs["camera"]).project(roi.to_local(roi.center_mm))[:2], 20, atol=1e-3)


def test_roi_from_joints_rotates_fingers_upward():
    joints = np.random.default_rng(0).normal((50, 20, 500), 40, (21, 3))
    roi = HandRoi.from_joints(joints, -1)
    wrist, mcp = CAMERA.project(roi.to_local(joints[[0, 9]]))
    assert mcp[0] == pytest.approx(wrist[0], abs=1e-3) and mcp[1] < wrist[1]


def test_overlay_colors_each_finger():
    joints = np.array([(0, 90, 500), *((40 * digit - 80, -25 * i, 500) for digit in range(5) for i in range(4))], float)
    hand = Hand("right", 0.9, joints, SAMPLE_CAMERA.project(joints)[:, :2], joints[9])
    image = draw_overlay(np.full((480, 640), 900.0), [hand], Skeleton.from_spec("mediapipe"))
    assert [image.getpixel(tuple(tip)) for tip in hand.pixels[4::4].round()] == list(DIGIT_COLORS.values())
