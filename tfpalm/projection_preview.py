"""A preview image of the network input."""

from pathlib import Path

import numpy as np
from PIL import Image

from tfedge.errors import add_error_context
from tfedge.io.camera import Camera
from tfedge.io.files import PathLike, atomic_write, check_overwrite
from tfedge.lazy_imports import load_keras
from tfedge.palms.acquisition.locator import contains_whole_hand
from tfedge.palms.acquisition.point_cloud.segmenter import segment_capture
from tfedge.palms.acquisition.reader import PalmReader
from tfedge.palms.embedding.projection import PROJECTIONS
from tfedge.palms.encoder import load_bundled_acquirer

_COLUMN_COUNT = 6


def draw_projections(
    scan: PathLike,
    out: PathLike,
    *,
    views: int = 5,
    size: int = 224,
    camera: Camera | None = None,
    depth_unit_mm: float | None = None,
    force: bool = False,
) -> Path:
    """Write the Basic Projection of `scan`, followed by `views` random Multi-View Projections, to the PNG `out`."""
    check_overwrite(Path(out), force)
    images = [_load_network_input(scan, size, PalmReader(None, camera, depth_unit_mm))]
    if views:
        load_keras()
        from tfpalm.layers.multi_view_projection import MultiViewProjection

        images += list(np.asarray(MultiViewProjection()(np.stack(images * views)[..., None], training=True))[..., 0])
    low, high = images[0].min(), images[0].max()
    montage = Image.new("L", (size * min(len(images), _COLUMN_COUNT), size * -(-len(images) // _COLUMN_COUNT)))
    for i, image in enumerate(images):
        tile = Image.fromarray(((image - low) / (high - low) * 255).clip(0, 255).astype(np.uint8))
        montage.paste(tile, (i % _COLUMN_COUNT * size, i // _COLUMN_COUNT * size))
    with atomic_write(Path(out)) as temporary_path:
        montage.save(temporary_path, "PNG")
    return Path(out)


def _load_network_input(scan: PathLike, size: int, reader: PalmReader) -> np.ndarray:
    """Return the Basic Projection of `scan` or, for an image of a whole hand, the line image of its palm ROI."""
    with add_error_context(scan):
        capture = segment_capture(reader.read(scan))
        if capture.modality == "photo":
            acquire = load_bundled_acquirer()
            if contains_whole_hand(acquire.run, capture.values):
                return np.asarray(Image.fromarray(acquire(capture).image).resize((size, size)))
        return PROJECTIONS[capture.modality](capture.values, size)
