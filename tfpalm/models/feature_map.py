"""The pre- and postprocessing of the feature-map network, shared by training and export."""

from typing import Any

from keras import ops

from tfhand.layers.portable_ops import Tensor, apply_step
from tfpalm.layers.skin_lines import CELL_PIXELS

_NEIGHBORHOOD_CELLS = 7


def resize_to_cells(image: Tensor, size: int) -> Tensor:
    """Resize a batch of square images to the edge length `size`, rounded down to a multiple of `CELL_PIXELS`."""
    size -= size % CELL_PIXELS
    return image if size == image.shape[1] else ops.image.resize(image, (size, size))


def compute_feature_map(network: Any, image: Tensor, size: int, training: bool = False) -> Tensor:
    """Compute the feature map (B, size / 4, size / 4, C) of an `image` from `SkinLines`, resized to `size`."""
    image = resize_to_cells(image, size)
    mask = apply_step(ops.average_pool(ops.abs(image), CELL_PIXELS, CELL_PIXELS))
    features = ops.cast(network(image, training=training), "float32") * mask
    # The local mean comes from the sensor or from a long crease, so impostors share it.
    local_mean = features
    for window in ((_NEIGHBORHOOD_CELLS, 1), (1, _NEIGHBORHOOD_CELLS)):
        local_mean = ops.average_pool(local_mean, window, 1, "same")
    features = features - local_mean
    # Limit each cell's norm to 1, so that a deep crease has no more weight than a distinct wrinkle.
    return features * (mask * ops.rsqrt(ops.sum(features * features, axis=-1, keepdims=True) + 0.5))
