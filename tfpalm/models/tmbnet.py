"""TMBNet, the "Tiny-MobileNet" of its paper's section 3.3, as a flat functional model."""

from typing import Any

import keras
from keras import layers

from tfedge.errors import InputError
from tffit.backend import should_jit_compile
from tffit.batch_normalization import BatchNormalization

Tensor = Any
_WIDTHS = (32, 64, 128, 256, 512)
_FLATTENED_FEATURE_COUNT = 784
FEATURE_MAP_NETWORK_NAME, FEATURE_MAP_POOL_NAME, FEATURE_MAP_CHANNELS = "tmbnet_code", "average", 8


def TMBNet(size: int = 224, classes: int | None = None, channels: int = 1) -> keras.Model:
    """Build TMBNet: a stem followed by light inverted residual blocks.

    Args:
        size: The edge length of the input, from 32 to 1024 pixels.
        classes: The class count of the paper's classifier: five blocks, global average pooling and a softmax, compiled
            for `fit` on `(image, class index)`. None gives open-set features. Global pooling would discard line
            positions, so four blocks then end in a narrow feature map that is flattened.
        channels: The number of input channels.

    Returns:
        A functional model on (size, size, channels) images.

    Raises:
        InputError: If `size` is out of range.

    Example:
        >>> model = TMBNet(size=120, classes=114)
        >>> model.fit(palms.inputs, palms.labels)

    Reference: Zhang, Cheng, Lin, Lee and Fan, Information 14(7), 381, 2023.
    """
    if not 32 <= size <= 1024:
        raise InputError(f"size: expected 32 to 1024, got {size}")
    image = keras.Input((size, size, channels), name="image")
    x = _apply_norm_relu(layers.Conv2D(16, 3, strides=2, padding="same", use_bias=False)(image))
    for block, width in enumerate(_WIDTHS if classes else _WIDTHS[:-1]):
        x = lirb(layers.MaxPooling2D()(x) if block else x, width)
    if not classes:
        x = layers.Conv2D(max(1, round(_FLATTENED_FEATURE_COUNT / x.shape[1] ** 2)), 1, use_bias=False)(x)
        return keras.Model(image, layers.Flatten()(x), name="tmbnet")
    model = build_classifier(image, layers.GlobalAveragePooling2D()(x), classes, "tmbnet")
    # XLA's depthwise convolution is several times slower than TensorFlow's own on a CPU.
    model.compile(
        "adam", "sparse_categorical_crossentropy", metrics=["accuracy"], jit_compile=should_jit_compile(False)
    )
    return model


def build_feature_map_network(channels: int = FEATURE_MAP_CHANNELS, folded: bool = False) -> keras.Model:
    """Build TMBNet's first two blocks, with `channels` outputs per 4x4 pixels of an image of any size.

    The small receptive field prevents memorizing whole palms, so features learned on simulated skin transfer to real
    skin. `folded` selects the export form, in which a bias replaces the last batch normalization.
    """
    image = keras.Input((None, None, 1), name="image")
    x = _apply_norm_relu(layers.Conv2D(16, 5, strides=2, padding="same", use_bias=False)(image))
    # XNNPACK has no int8 average pool, so a depthwise convolution replaces it.
    pool = (
        layers.DepthwiseConv2D(2, 2, use_bias=False, name=FEATURE_MAP_POOL_NAME)
        if folded
        else layers.AveragePooling2D(2)
    )
    x = lirb(pool(lirb(x, _WIDTHS[0])), _WIDTHS[1])
    x = layers.Conv2D(channels, 1, use_bias=folded)(x)
    if not folded:
        x = BatchNormalization(momentum=0.9, center=False, scale=False)(x)
    return keras.Model(image, x, name=FEATURE_MAP_NETWORK_NAME)


def lirb(x: Tensor, width: int) -> Tensor:
    """Apply the light inverted residual block, derived from the five terms of the paper's Eq. 4.

    Args:
        x: A (B, H, W, C) tensor.
        width: The number of output channels, which should be even.

    Returns:
        A (B, H, W, width) tensor.
    """
    chain = [_apply_depthwise(x)]
    chain += [_apply_depthwise(chain[-1])]
    chain += [_apply_depthwise(chain[-1])]
    separable = _apply_pointwise(_apply_depthwise(layers.Concatenate()(chain)), width // 2)
    return layers.Concatenate()([separable, ghost(x, width // 2)])


def ghost(x: Tensor, width: int) -> Tensor:
    """Apply the ghost branch of `lirb`: a pointwise and then a depthwise convolution.

    Args:
        x: A (B, H, W, C) tensor.
        width: The number of output channels.

    Returns:
        A (B, H, W, width) tensor.
    """
    return _apply_depthwise(_apply_pointwise(x, width))


def apply_inverted_residual(x: Tensor, width: int) -> Tensor:
    """Apply MobileNetV2's block with expansion factor 2, which Eq. 4 compares with `lirb`."""
    return _apply_pointwise(_apply_depthwise(_apply_pointwise(x, 2 * x.shape[-1])), width)


def build_classifier(inputs: Tensor, features: Tensor, classes: int, name: str) -> keras.Model:
    logits = layers.Dense(classes, name="logits")(features)
    return keras.Model(inputs, layers.Activation("softmax", dtype="float32")(logits), name=name)


def _apply_depthwise(x: Tensor) -> Tensor:
    return _apply_norm_relu(layers.DepthwiseConv2D(3, padding="same", use_bias=False)(x))


def _apply_pointwise(x: Tensor, width: int) -> Tensor:
    return _apply_norm_relu(layers.Conv2D(width, 1, use_bias=False)(x))


def _apply_norm_relu(x: Tensor) -> Tensor:
    return layers.ReLU()(BatchNormalization(momentum=0.9)(x))
