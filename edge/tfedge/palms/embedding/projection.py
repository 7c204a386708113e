"""Basic Projection: the input image of the paper's classifier and of global-embedding models."""

import numpy as np
from PIL import Image

from tfedge.errors import AcquisitionError
from tfedge.io.formats.point_clouds import filter_valid_points
from tfedge.palms.acquisition.point_cloud.height_map import rasterize_point_cloud
from tfedge.palms.filters import apply_gaussian_blur, soft_clip

# The preprocessing version, stored in models and galleries. Any change to the images computed here must change it.
PROJECTION_PREPROCESSING = 1
FIELD_MM = 130.0


def project_scan(points: np.ndarray, size: int) -> np.ndarray:
    """Project a hand's (N, 3) `points` to a (size, size) image: plane-aligned, palm to the camera, fingers up.

    The scale in millimetres per pixel is fixed, since hand size is discriminative. Each pixel is the mean height of
    its points, normalized by the hand's height range (the paper's Eq. 1), plus the high-pass residual, which is
    otherwise negligible against that range. Empty pixels are 0. The points are rotated and never reflected.
    """
    return rasterize_point_cloud(points, size).crop_upright(FIELD_MM, size)


def align_points(points: np.ndarray) -> np.ndarray:
    """Transform `points` to the frame of `project_scan`'s image, in millimetres from its center, without outliers."""
    height_map = rasterize_point_cloud(points, 120)
    plane, rotation, center_mm = height_map.plane, height_map.rotation, height_map.center_mm
    aligned = ((filter_valid_points(points) - plane.mean) @ plane.axes.T - (*center_mm, 0)) @ rotation
    return aligned[(np.abs(aligned) < (150, 150, plane.max_height_mm * 1.5)).all(axis=1)].astype(np.float32)


def project_heights(heights: np.ndarray, size: int) -> np.ndarray:
    """Convert aligned `heights` of the center of a palm, in any unit, to a (size, size) image."""
    heights = _validate_and_resize(heights, size, "height map")
    design_matrix = np.column_stack([*np.indices(heights.shape).reshape(2, -1), np.ones(heights.size)])
    detrended = heights - (design_matrix @ np.linalg.lstsq(design_matrix, heights.ravel(), rcond=None)[0]).reshape(
        heights.shape
    )
    low, high = np.percentile(detrended, (1, 99))
    if high - low < 1e-3 * np.ptp(heights):
        raise AcquisitionError("the height map is flat")
    detrended = np.clip((detrended - low) / (high - low), 0, 1)
    return (1 + 0.5 * detrended + soft_clip(30 * (detrended - apply_gaussian_blur(detrended, size / 25)))).astype(
        np.float32
    )


def project_photo(pixels: np.ndarray, size: int) -> np.ndarray:
    """Convert the grayscale `pixels` of a palm crop to a (size, size) image with normalized local contrast."""
    image = _validate_and_resize(pixels, size, "image")
    image /= np.abs(image).max()
    high_pass = image - apply_gaussian_blur(image, size / 20)
    energy = float(np.mean(high_pass * high_pass))
    # Blank images, gradients and noise differ from a palm in their fraction of energy at the scale of palm lines.
    smoothed = apply_gaussian_blur(high_pass, size / 80)
    band_pass = (smoothed - apply_gaussian_blur(smoothed, size / 30))[size // 8 : -size // 8, size // 8 : -size // 8]
    if np.median(np.abs(band_pass)) < 1e-3 or np.mean(smoothed * smoothed) < 0.25 * energy:
        raise AcquisitionError("the image is blank, or has no palm lines")
    return high_pass / np.sqrt(apply_gaussian_blur(high_pass * high_pass, size / 12) + 0.1 * energy)


def _validate_and_resize(pixels: np.ndarray, size: int, description: str) -> np.ndarray:
    if min(pixels.shape) < 32 or not np.isfinite(pixels).all() or pixels.min() == pixels.max():
        raise AcquisitionError(f"the {description} is blank, not finite, or smaller than 32x32 pixels")
    return np.array(Image.fromarray(pixels.astype(np.float32)).resize((size, size), Image.Resampling.BILINEAR))


PROJECTIONS = {"scan": project_scan, "photo": project_photo, "heights": project_heights}
