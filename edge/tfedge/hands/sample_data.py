"""A fixed scene, with which devices are timed and compared."""

import numpy as np

from tfedge.io.camera import Camera
from tfedge.io.frames import read_depth
from tfedge.shipped import MODELS

# A simulated scene with an open right hand.
SAMPLE_FRAME = MODELS / "sample.png"
SAMPLE_CAMERA = Camera(476.0, 476.0, 319.5, 239.5)
SAMPLE_CENTER_MM = np.array([40.0, -10.0, 520.0], np.float32)


def load_sample_points() -> np.ndarray:
    """Return the point cloud of the sample frame's hand, in millimeters."""
    points = SAMPLE_CAMERA.to_point_cloud(read_depth(SAMPLE_FRAME)).astype(np.float32)
    return points[np.linalg.norm(points - SAMPLE_CENTER_MM, axis=1) < 115]
