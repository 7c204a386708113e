"""Compare the simulator's stereo artifacts with block matching on simulated image pairs, and with a real D435.

Usage: python -m benchmarks stereo-imitation DATA [MONTAGE.png]
"""

import sys
from pathlib import Path

import cv2
import numpy as np
from matplotlib import pyplot
from scipy import ndimage

from benchmarks.common.noisy_recordings import read_d435_clips
from benchmarks.common.timing import print_table
from tfedge import Camera
from tfhand.simulation.hands import sample_hands
from tfhand.simulation.primitives import Primitives
from tfhand.simulation.scenes import Scene
from tfhand.simulation.sensors.depth_sensor import Sensor
from tfhand.simulation.sensors.mixture import sample_stereo_sensor
from tfhand.simulation.viewpoints import VIEWPOINT_PRIORS

# A crop of a D435's 848x480 depth stream.
CAMERA, SHAPE, BASELINE_MM = Camera(425, 425, 160, 100), (200, 320), 50
HAND_DEPTH_MM, WALL_DEPTH_MM = 650, 750
_SCENE_COUNT, _PATCH_MM = 60, 70


def build_scene(hand, camera_x_mm=0):
    wall = Primitives(boxes=np.array([[*np.eye(3), (0, 0, WALL_DEPTH_MM + 20), (3000, 3000, 20)]]))
    return Scene([hand.apply_transform(np.eye(3), np.array([-camera_x_mm, 0, HAND_DEPTH_MM]))], wall)


def match_image_pair(rng, hand):
    """Render two infrared images of a projected dot pattern, and return the depth that OpenCV's matcher finds."""
    dots = ndimage.gaussian_filter((rng.random((SHAPE[0], SHAPE[1] + 100)) < 0.04).astype(float), 0.9)
    rows, columns = np.indices(SHAPE)
    images = []
    for camera_x_mm in (0, BASELINE_MM):
        depth = build_scene(hand, camera_x_mm).render_depth(rng, CAMERA, SHAPE, Sensor(step_mm=0.01))
        projector_columns = columns + 50 + CAMERA.fx * (camera_x_mm - BASELINE_MM / 2) / depth
        pattern = ndimage.map_coordinates(dots, [rows, projector_columns], order=1)
        brightness = (25 + 400 * pattern) * (HAND_DEPTH_MM / depth) ** 2 + rng.normal(0, 2, SHAPE)
        images.append(brightness.clip(0, 255).astype(np.uint8))
    block = int(rng.choice([5, 7, 9, 11]))
    matcher = cv2.StereoSGBM_create(0, 48, block, 8 * block**2, 32 * block**2, disp12MaxDiff=1, uniquenessRatio=10)
    disparity = matcher.compute(*images) / 16
    return np.where(disparity > 0, CAMERA.fx * BASELINE_MM / np.maximum(disparity, 1e-3), 0)


def measure_ripple(patch, pixel_mm):
    """Return the RMS of a planar patch's residual, and the lag at which its autocorrelation halves, in millimeters."""
    is_valid = patch > 0
    basis = np.column_stack([*np.nonzero(is_valid), np.ones(is_valid.sum())])
    residual = np.zeros(patch.shape)
    residual[is_valid] = patch[is_valid] - 1 / (basis @ np.linalg.lstsq(basis, 1 / patch[is_valid], rcond=None)[0])
    power = np.mean(residual**2) + 1e-9
    lags = range(1, len(patch) // 2)
    lag = next((lag for lag in lags if np.mean(residual[:, lag:] * residual[:, :-lag]) < power / 2), lags.stop)
    return np.sqrt(power), lag * pixel_mm


def measure_hole_fraction(depth, camera, center_mm):
    column, row, distance_mm = camera.project(center_mm)
    radius = 100 * camera.fx / distance_mm
    top, left = (max(int(center - radius), 0) for center in (row, column))
    return np.mean(depth[top : int(row + radius), left : int(column + radius)] == 0)


def measure_simulated_frame(depth, clean):
    """Return the ripple RMS and length, the hole fraction, and the silhouette dilation in millimeters."""
    threshold_mm, pixel_mm = WALL_DEPTH_MM - 40, HAND_DEPTH_MM / CAMERA.fx
    silhouette = clean < threshold_mm
    dilation = ((depth > 0) & (depth < threshold_mm) & ~silhouette).sum() / (
        silhouette ^ ndimage.binary_erosion(silhouette)
    ).sum()
    size = int(_PATCH_MM * CAMERA.fx / WALL_DEPTH_MM)
    ripple = measure_ripple(depth[:size, -size - 30 : -30], WALL_DEPTH_MM / CAMERA.fx)
    return *ripple, measure_hole_fraction(depth, CAMERA, (0, 0, HAND_DEPTH_MM)), dilation * pixel_mm


def measure_d435_frames(data):
    """Yield the same metrics for real frames, with NaN for the dilation, since the true silhouette is unknown.

    The ripple is measured in the frame center, which shows only the table until the hand enters.
    """
    for clip in read_d435_clips(data):
        distance_mm = np.median(clip.frames[0][230:250, 310:330])
        size = int(_PATCH_MM * clip.camera.fx / distance_mm)
        for index in np.flatnonzero(np.isfinite(clip.joints).all(axis=(1, 2))):
            patch = clip.frames[index % 8][240 : 240 + size, 200 : 200 + size]
            ripple = measure_ripple(patch, distance_mm / clip.camera.fx)
            yield *ripple, measure_hole_fraction(clip.frames[index], clip.camera, clip.joints[index, 9]), np.nan


def main(data, montage_path=None):
    rng = np.random.default_rng(0)
    hands = [hand for hand in sample_hands(rng, 8 * _SCENE_COUNT) if hand.viewpoint is VIEWPOINT_PRIORS["facing"]]
    frames = []
    for hand in hands[:_SCENE_COUNT]:
        sensors = Sensor(), sample_stereo_sensor(rng, HAND_DEPTH_MM, CAMERA.fx)
        rendered = [build_scene(hand).render_depth(rng, CAMERA, SHAPE, sensor) for sensor in sensors]
        frames.append([*rendered, match_image_pair(rng, hand)])
    measurements = {
        "The simulator": [measure_simulated_frame(simulated, clean) for clean, simulated, _ in frames],
        "OpenCV's StereoSGBM": [measure_simulated_frame(matched, clean) for clean, _, matched in frames],
        "A real D435": list(measure_d435_frames(Path(data))),
    }
    rows = []
    for name, values in measurements.items():
        ranges = np.percentile(values, (10, 90), 0).T
        rows.append([name, *(None if np.isnan(low) else f"{low:.2g} to {high:.2g}" for low, high in ranges)])
    print_table(["10th to 90th percentile", "ripple, mm", "its length, mm", "holes, fraction", "fattening, mm"], rows)
    if montage_path:
        montage = np.hstack([np.vstack(row)[:, 60:-60] for row in frames[:7]])
        pyplot.imsave(montage_path, montage, vmin=HAND_DEPTH_MM - 80, vmax=WALL_DEPTH_MM + 30, cmap="turbo")


if __name__ == "__main__":
    main(*sys.argv[1:])
