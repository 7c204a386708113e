"""A small U-Net over cells of 4x4 pixels, whose outputs `Votes` converts to points."""

from collections.abc import Sequence

import keras
from keras import layers

from tffit.batch_normalization import BatchNormalization
from tfhand.layers.portable_ops import Tensor
from tfhand.layers.window_cells import CELL_PIXELS


def build_voting_encoder(
    shape: Sequence[int], cell_outputs: int, global_outputs: int, widths: Sequence[int], name: str
) -> keras.Model:
    """Build a model from an image of `shape` to `cell_outputs` values per cell and `global_outputs` per image."""
    image = keras.Input(tuple(shape))
    cells, global_features = build_u_net(image, widths, CELL_PIXELS)
    cells = layers.Conv2D(cell_outputs, 1, kernel_initializer="zeros")(cells)
    return keras.Model(image, [cells, layers.Conv2D(global_outputs, 1)(global_features)], name=name)


def build_u_net(image: Tensor, widths: Sequence[int], cell_pixels: int = 1, blocks: int = 0) -> tuple[Tensor, Tensor]:
    """Apply a U-Net to `image`. Return per-cell features (B, H, W, widths[0]) and global ones (B, 1, 1, widths[-1]).

    Each of `widths` is one level, at half the resolution of the previous. The coarsest has `blocks` additional residual
    layers. All are standard convolutions, which have the highest arithmetic throughput on a CPU.
    """
    x = _apply_conv_block(image, widths[0], cell_pixels, cell_pixels)
    levels = []
    for level, width in enumerate(widths):
        x = _apply_conv_block(_apply_conv_block(x, width, strides=2) if level else x, width)
        levels.append(x)
    for _ in range(blocks):
        x = layers.Add()([x, _apply_conv_block(x, widths[-1])])
    global_features = _apply_conv_block(
        layers.GlobalAveragePooling2D(keepdims=True)(_apply_conv_block(x, 2 * widths[-1], 1)), widths[-1], 1
    )
    # LiteRT's GPU accelerator cannot broadcast in an int8 sum.
    x = layers.Add()([x, layers.UpSampling2D(x.shape[1:3], interpolation="bilinear")(global_features)])
    for skip_features in reversed(levels[:-1]):
        width = skip_features.shape[-1]
        x = layers.UpSampling2D(interpolation="bilinear")(_apply_conv_block(x, width, 1))
        x = _apply_conv_block(layers.Add()([x, skip_features]), width)
    return x, global_features


def _apply_conv_block(x: Tensor, width: int, size: int = 3, strides: int = 1) -> Tensor:
    x = layers.Conv2D(width, size, strides, "same", use_bias=False)(x)
    return layers.ReLU()(BatchNormalization(momentum=0.95)(x))
