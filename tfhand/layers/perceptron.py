from contextlib import nullcontext
from typing import Any, NamedTuple

import keras
import numpy as np
from keras import ops

from tffit.keras_schema import register_stored_class
from tfhand.layers.portable_ops import Tensor, take_rows

# Ops created in this name scope are quantized to int8 on export. All others, notably the geometry, stay float.
QUANTIZED_SCOPE = "quantized"
_MOMENTUM, _EPSILON = 0.9, 1e-5


class Groups(NamedTuple):
    """Neighborhoods in factored form, before the gather.

    They represent the (B, M, K, C) tensor of [center context, offset from the center, point features]. The center
    context is the center's position and `context`, or is absent if `context` is None.
    """

    centers: Tensor
    points: Tensor
    index: Tensor
    features: Tensor = None
    context: Tensor = None


@register_stored_class("tfhand>Perceptron")
class Perceptron(keras.layers.Layer):
    """One layer of a shared MLP: linear with bias, batch norm, ReLU, and optionally a max over axis -2.

    It takes a tensor, a `(positions, features)` pair to be read as concatenated, or `Groups`. The layer is
    linear, so for `Groups` it transforms each point and each center once, before the gather, and adds.
    Positions are multiplied apart from features so that they never share an int8 scale with them.
    A `precise` layer stays float32 on export.
    """

    def __init__(self, units: int, channels: int, pool: bool = False, precise: bool = False, **kwargs: Any) -> None:
        super().__init__(**{"autocast": False, **kwargs})
        self.units, self.channels, self.pool, self.precise = units, channels, pool, precise
        self.kernel = self.add_weight((channels, units), "glorot_uniform", name="kernel", autocast=False)

        def add_vector(name: str, initializer: str, trainable: bool = True) -> keras.Variable:
            return self.add_weight((units,), initializer, name=name, trainable=trainable, autocast=False)

        self.bias, self.gamma, self.beta = (
            add_vector("bias", "zeros"),
            add_vector("gamma", "ones"),
            add_vector("beta", "zeros"),
        )
        self.mean, self.variance = add_vector("mean", "zeros", False), add_vector("variance", "ones", False)
        self.built = True

    def call(self, inputs: Any, training: bool = False) -> Tensor:
        if training and self.trainable:
            return self._call_training(inputs)
        scale = self.gamma * ops.rsqrt(self.variance + _EPSILON)
        x = self._apply_linear(inputs, self.kernel * scale, (self.bias - self.mean) * scale + self.beta)
        # A group's offsets are small differences of large terms, below int8 resolution, so that sum stays float.
        with nullcontext() if isinstance(inputs, tuple) else self._enter_quantized_scope():
            x = ops.relu(x)
        with self._enter_quantized_scope():
            return _apply_max_pool(x) if self.pool else x

    def _enter_quantized_scope(self) -> Any:
        return nullcontext() if self.precise else keras.name_scope(QUANTIZED_SCOPE)

    def _call_training(self, inputs: Any) -> Tensor:
        # With the signs of gamma folded into the kernel, the normalization is increasing, so it can follow the max and
        # process K times fewer values.
        sign = ops.stop_gradient(ops.where(self.gamma < 0, -1.0, 1.0))
        x = self._apply_linear(inputs, self.kernel * sign, 0.0)
        # A layer that widens before a max produces the network's largest tensor, which this avoids storing.
        is_widening = self.pool and self.units > self.channels and not isinstance(inputs, tuple)
        mean, mean_square = _compute_product_moments(inputs, self.kernel * sign) if is_widening else _compute_moments(x)
        variance = ops.maximum(mean_square - mean * mean, 0.0)
        # Normalization cancels the bias, so only the moving mean needs it.
        biased_mean = mean * sign + self.bias
        self.mean.assign(_MOMENTUM * self.mean + (1 - _MOMENTUM) * biased_mean)
        self.variance.assign(_MOMENTUM * self.variance + (1 - _MOMENTUM) * variance)
        scale = self.gamma * sign * ops.rsqrt(variance + _EPSILON)
        shift = self.beta + (self.bias - biased_mean) * sign * scale
        x = _reduce_max_for_training(x) if self.pool else x
        return ops.relu(x * ops.cast(scale, x.dtype) + ops.cast(shift, x.dtype))

    def _apply_linear(self, inputs: Any, kernel: Tensor, bias: Tensor) -> Tensor:
        def project_inputs(
            positions: Tensor, position_kernel: Tensor, features: Tensor, feature_kernel: Tensor, bias: Tensor = 0.0
        ) -> Tensor:
            x = ops.cast(ops.matmul(positions, position_kernel) + bias, self.compute_dtype)
            return x if features is None else x + self._multiply_features(features, feature_kernel)

        if isinstance(inputs, Groups):
            offset_row = 0 if inputs.context is None else 3 + inputs.context.shape[-1]
            offset, feature_rows = kernel[offset_row : offset_row + 3], kernel[offset_row + 3 :]
            center_kernel = kernel[:3] - offset if offset_row else -offset
            if inputs.features is not None and inputs.features.shape[-1] <= 3:
                # Normals: a product this narrow gains nothing from int8.
                per_point = project_inputs(
                    ops.concatenate([inputs.points, inputs.features], -1), kernel[offset_row:], None, None
                )
            else:
                per_point = project_inputs(inputs.points, offset, inputs.features, feature_rows)
            per_center = project_inputs(inputs.centers, center_kernel, inputs.context, kernel[3:offset_row], bias)
            return take_rows(per_point, inputs.index) + ops.expand_dims(per_center, 2)
        if isinstance(inputs, tuple):
            width = inputs[0].shape[-1]
            return project_inputs(inputs[0], kernel[:width], inputs[1], kernel[width:], bias)
        return self._multiply_features(inputs, kernel, bias)

    def _multiply_features(self, x: Tensor, kernel: Tensor, bias: Tensor = 0.0) -> Tensor:
        x, kernel, bias = (ops.cast(value, self.compute_dtype) for value in (x, kernel, bias))
        if x.shape[0] != 1:
            return ops.matmul(x, kernel) + bias
        # Export uses batch size 1. The GPU misreads the shapes of int8 matrix products, but not of 1x1 convolutions.
        with self._enter_quantized_scope():
            image = ops.reshape(x, (1, *(1,) * (4 - len(x.shape)), *x.shape[1:]))
            return ops.reshape(ops.conv(image, kernel[None, None]) + bias, (*x.shape[:-1], self.units))

    def get_config(self) -> dict[str, Any]:
        names = ("units", "channels", "pool", "precise")
        return {**super().get_config(), **{name: getattr(self, name) for name in names}}


def _compute_moments(x: Tensor) -> tuple[Tensor, Tensor]:
    """Return the per-channel mean and mean square of `x`."""
    rows = _flatten_to_rows(x)
    return ops.mean(rows, axis=0), ops.mean(rows * rows, axis=0)


def _compute_product_moments(x: Tensor, kernel: Tensor) -> tuple[Tensor, Tensor]:
    """Return the per-channel mean and mean square of `x @ kernel`, computed from the moments of `x`."""
    rows = _flatten_to_rows(x)
    second_moments = ops.matmul(ops.transpose(rows), rows) / ops.cast(ops.shape(rows)[0], "float32")
    mean = ops.matmul(ops.mean(rows, axis=0, keepdims=True), kernel)[0]
    return mean, ops.sum(kernel * ops.matmul(second_moments, kernel), axis=0)


def _flatten_to_rows(x: Tensor) -> Tensor:
    return ops.cast(ops.reshape(x, (-1, x.shape[-1])), "float32")


@ops.custom_gradient
def _reduce_max_for_training(x: Tensor) -> Any:
    """Return the max over axis -2. The gradient stores only the argmax, whereas the built-in op stores all of `x`."""
    # This is faster than `argmax`. XLA on a CPU upcasts float16, and a GPU, which trains in float16, has no int16 max.
    index_dtype = "float16" if keras.backend.standardize_dtype(x.dtype) == "float16" else "int16"
    maximum, indices = ops.max(x, axis=-2), np.arange(x.shape[-2], dtype=index_dtype)[:, None]
    max_index = ops.max(ops.where(x == ops.expand_dims(maximum, -2), indices, 0 * indices), axis=-2, keepdims=True)

    def compute_gradient(upstream: Tensor) -> Tensor:
        return ops.where(max_index == indices, ops.expand_dims(upstream, -2), ops.zeros((), upstream.dtype))

    return maximum, compute_gradient


def _apply_max_pool(x: Tensor) -> Tensor:
    """Return the max over axis -2 as a pooling op, which every delegate supports in int8."""
    *leading, count, channels = x.shape[1:]
    pooled = ops.max_pool(ops.reshape(x, (-1, leading[0] if leading else 1, count, channels)), (1, count), (1, count))
    return ops.reshape(pooled, (-1, *leading, channels))


def build_mlp(
    channels: int, widths: Any, pool_after: int = 0, name: str = "mlp", precise: bool = False
) -> list[Perceptron]:
    """Build one `Perceptron` for each of `widths`, with max pooling after the first `pool_after` layers, if any.

    Layers after the pooling stay float32: they are cheap, and quantizing them causes the largest joint error.
    """
    layers = []
    for index, width in enumerate(widths):
        is_pooled, follows_max = index + 1 == pool_after, 0 < pool_after <= index
        layers.append(
            Perceptron(width, channels, pool=is_pooled, precise=precise or follows_max, name=f"{name}_{index}")
        )
        channels = width
    return layers


def run_mlp(layers: list[Perceptron], x: Any, training: bool) -> Tensor:
    for layer in layers:
        x = layer(x, training=training)
    return x


def build_dense(channels: int, units: int, **options: Any) -> keras.layers.Dense:
    """A built stock layer that is float32 under any policy."""
    layer = keras.layers.Dense(units, dtype="float32", **options)
    layer.build((None, None, channels))
    return layer
