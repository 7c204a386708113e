"""Sampling of a flat pixel buffer, whose width, height and row stride are tensors, so that no shape is dynamic."""

from typing import NamedTuple

import numpy as np
import tensorflow as tf

from tfedge.palms.acquisition.landmarks import LOCATOR_INPUT_PIXELS, PALM_PIXELS
from tfhand.layers.portable_ops import Tensor
from tfpalm.pipelines.geometry import build_grid, compute_half_edge
from tfpalm.pipelines.graph_ops import clamp, clamp_to_unit, round_half_up, round_up

# The distance between the four pixels that make one of a locator's input, as a fraction of that pixel's size.
_VIEW_TAP_SPACING = 0.6
# A box filter reads at most this many pixels along each axis.
_MAX_BOX_TAPS = 3
# A larger crop is first reduced by an integer factor.
_MAX_UNREDUCED_CROP_PIXELS = 2 * PALM_PIXELS


class ImageBuffer(NamedTuple):
    """The uint8 `pixels` (1, length) of a grayscale image, and its dimensions as float32 scalars."""

    pixels: Tensor
    width: Tensor
    height: Tensor
    stride: Tensor

    def read(self, indices: Tensor) -> Tensor:
        """Return the pixels at the float32 `indices`, which are exact since the buffer has under 2 ** 24 pixels."""
        values = tf.gather(self.pixels, tf.cast(tf.reshape(indices, (-1,)), tf.int32), axis=1)
        return tf.reshape(tf.cast(values, tf.float32), indices.shape)

    def compute_inside_mask(self, x: Tensor, y: Tensor) -> Tensor:
        """Return 1 at the positions that are within the image, and 0 elsewhere."""
        x_margin, y_margin = (
            length / 2 - tf.abs(position - (length - 1) / 2) for position, length in ((x, self.width), (y, self.height))
        )
        return clamp_to_unit(tf.minimum(x_margin, y_margin) * 1e3)


def sample_view(image: ImageBuffer, roi: Tensor) -> Tensor:
    """Return `roi` as a locator's input, with 0 outside the image. Each pixel interpolates four that are spread out."""
    x, y = build_grid(roi, LOCATOR_INPUT_PIXELS)
    spacing = tf.maximum(round_half_up(compute_half_edge(roi) * (2 * _VIEW_TAP_SPACING / LOCATOR_INPUT_PIXELS)), 1)

    def locate_taps(position: Tensor, length: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        step = tf.minimum(spacing, length - 1)
        first = clamp(tf.floor(position - (spacing - 1) / 2), 0, length - 1 - step)
        return first, step, clamp_to_unit((position - first) * (1 / spacing))

    (left, x_step, x_weight), (top, y_step, y_weight) = locate_taps(x, image.width), locate_taps(y, image.height)
    indices = top * image.stride + left
    upper, lower = (
        _interpolate(image.read(indices + offset), image.read(indices + (offset + x_step)), x_weight)
        for offset in (0.0, y_step * image.stride)
    )
    return _interpolate(upper, lower, y_weight) * image.compute_inside_mask(x, y)


def sample_palm(image: ImageBuffer, roi: Tensor) -> Tensor:
    """Return `roi` as the input of `prepare`, with 0 outside the image.

    Stored templates were made with `crop_rotated_roi`, so this has the same steps and rounding: a reduction of the
    ROI's bounding box by an integer factor, then bilinear interpolation.
    """
    x, y = build_grid(roi, PALM_PIXELS)
    center_x, center_y, axis_x, axis_y = tf.unstack(roi)
    scale = compute_half_edge(roi) * (2 / PALM_PIXELS)
    radius = tf.abs(axis_x) + tf.abs(axis_y) + scale
    factor = clamp(round_half_up(scale - 0.1), 1, tf.minimum(image.width, image.height))

    def locate_cells(position: Tensor, center: Tensor, length: Tensor) -> tuple[list[Tensor], Tensor]:
        origin = tf.maximum(tf.floor(center + 0.5 - radius), 0)
        cell_position = (position - (origin + (factor - 1) / 2)) / factor
        cell = tf.floor(cell_position)
        starts = [clamp(cell * factor + start, 0, length - factor) for start in (origin, origin + factor)]
        return starts, cell_position - cell

    (columns, x_weight), (rows, y_weight) = (
        locate_cells(x, center_x, image.width),
        locate_cells(y, center_y, image.height),
    )
    corners = tf.concat([row * image.stride + column for row in rows for column in columns], 0)
    a, b, c, d = tf.split(_read_box_means(image, corners, factor), 4)
    values = _interpolate(_interpolate(a, b, x_weight), _interpolate(c, d, x_weight), y_weight)
    return tf.floor(values * image.compute_inside_mask(x, y) + 1e-4)


def resize_crop(image: ImageBuffer) -> Tensor:
    """Return the whole image as the input of `prepare`, with the bicubic filter and the rounding of Pillow."""
    factor = round_up(tf.maximum(image.width, image.height) / _MAX_UNREDUCED_CROP_PIXELS)
    factor = tf.minimum(factor, tf.minimum(image.width, image.height))
    cells = np.arange(_MAX_UNREDUCED_CROP_PIXELS, dtype=np.float32)[None]

    def build_weights(length: Tensor) -> Tensor:
        cell_count = length / factor
        scale = cell_count / PALM_PIXELS
        centers = (np.arange(PALM_PIXELS, dtype=np.float32)[:, None] + 0.5) * scale
        distance = tf.minimum(tf.abs(cells + 0.5 - centers) / tf.maximum(scale, 1), 2)
        near, far = tf.minimum(distance, 1), tf.maximum(distance, 1)
        # Both pieces of the kernel are 0 at a distance of 1.
        weights = (1.5 * near - 2.5) * near * near + 1 + ((2.5 - 0.5 * far) * far - 4) * far + 2
        weights *= clamp_to_unit(cell_count - cells)
        return weights / (tf.reduce_sum(weights, 1, keepdims=True) + 1e-12)

    rows, columns = (
        tf.minimum(c * factor, length - factor) for c, length in ((cells.T, image.height), (cells, image.width))
    )
    values = _read_box_means(image, rows * image.stride + columns, factor)
    for length in (image.width, image.height):
        values = clamp(round_half_up(tf.matmul(build_weights(length), values, transpose_b=True)), 0, 255)
    return values


def _read_box_means(image: ImageBuffer, corners: Tensor, factor: Tensor) -> Tensor:
    """Return the rounded mean of the square of `factor` pixels whose top left pixel is at each index in `corners`."""
    tap_count = tf.minimum(factor, _MAX_BOX_TAPS)

    def read_tap(index: Tensor) -> Tensor:
        row = tf.floor((index + 0.5) / tap_count)
        y, x = (tf.floor((tap + 0.5) * factor / tap_count) for tap in (row, index - row * tap_count))
        return image.read(corners + (y * image.stride + x))

    total = read_tap(tf.constant(0.0))
    if factor > 1:
        index = tf.constant(1.0)
        while index < tap_count * tap_count:
            total, index = total + read_tap(index), index + 1
        total = round_half_up(total / (tap_count * tap_count))
    return total


def _interpolate(start: Tensor, end: Tensor, fraction: Tensor) -> Tensor:
    return start + (end - start) * fraction
