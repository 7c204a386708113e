"""Quantization-aware training (QAT) and pruning through tensorflow-model-optimization.

tfmot accepts only tf-keras models, so a flat Keras 3 model is rebuilt in tf-keras layer by layer. Fine-tuning distills
the original into the rebuilt model, which needs no labels.
"""

import importlib
import os
from collections.abc import Callable
from typing import Any
from unittest import mock

import keras
import numpy as np
import tensorflow as tf
import tf_keras

from tfedge.errors import InputError

# Importing tfmot sets TF_USE_LEGACY_KERAS for the whole process and its children.
with mock.patch.dict(os.environ):
    tfmot = importlib.import_module("tensorflow_model_optimization")

_PRUNABLE_LAYERS = (tf_keras.layers.Conv2D, tf_keras.layers.Dense)
_MIN_PRUNED_WEIGHTS = 1000


def rebuild_in_tf_keras(model: keras.Model) -> tf_keras.Model:
    """Return a tf-keras copy of the flat functional `model`, with its batch normalization frozen."""
    inputs = tf_keras.Input(model.input_shape[1:])
    tensors = {id(model.inputs[0]): inputs}
    for layer in model.layers[1:]:
        layer_class = getattr(tf_keras.layers, type(layer).__name__, None)
        if layer_class is None or isinstance(layer, keras.Model):
            raise InputError(
                f"tfmot does not support the layer {layer.name}; QAT and pruning need a flat model of built-in layers"
            )
        # These config keys have different formats in the two libraries, and do not affect the copy.
        ignored_keys = ("dtype", "_initializer", "quantization_config", "renorm")
        config = {
            key: value
            for key, value in layer.get_config().items()
            if not any(ignored in key for ignored in ignored_keys)
        }
        layer_copy = layer_class.from_config(
            {**config, "trainable": layer_class is not tf_keras.layers.BatchNormalization}
        )
        tensors[id(layer.output)] = layer_copy(tf.nest.map_structure(lambda tensor: tensors[id(tensor)], layer.input))
        layer_copy.set_weights(layer.get_weights())
    return tf_keras.Model(inputs, tensors[id(model.outputs[0])])


def compress_model(
    model: keras.Model, batches: Callable[[], np.ndarray], *, qat: bool, sparsity: float, steps: int
) -> tf_keras.Model:
    """Prune and quantize a copy of `model`, fine-tuning it by distillation.

    Args:
        model: A flat functional model of built-in layers.
        batches: Returns a batch of inputs on each call.
        qat: Train with fake quantization, after pruning.
        sparsity: The fraction of weights to prune, from 0 to 0.95.
        steps: The batch count of each stage.

    Returns:
        The compressed tf-keras model.

    Raises:
        InputError: If `sparsity` is out of range, or `model` has an unsupported layer.
    """
    if not 0 <= sparsity <= 0.95:
        raise InputError(f"sparsity: expected 0 to 0.95, got {sparsity}")
    teacher, student = tf.function(rebuild_in_tf_keras(model), autograph=False), rebuild_in_tf_keras(model)
    if sparsity:
        student = _prune_model(student, teacher, batches, sparsity, steps)
    if qat:
        quantization, float_model = tfmot.quantization.keras, student
        if sparsity:
            scheme = tfmot.experimental.combine.Default8BitPrunePreserveQuantizeScheme()
            student = quantization.quantize_apply(quantization.quantize_annotate_model(float_model), scheme)
        else:
            student = quantization.quantize_model(float_model)
        _init_activation_ranges(student, float_model, [batches() for _ in range(4)])
        _distill(student, teacher, batches, steps, 2e-5, [])
    return student


def _prune_model(model: Any, teacher: Any, batches: Callable[[], np.ndarray], sparsity: float, steps: int) -> Any:
    pruning = tfmot.sparsity.keras
    schedule = pruning.PolynomialDecay(sparsity / 2, sparsity, 0, max(steps // 2, 1), frequency=1)

    def wrap_layer(layer: Any) -> Any:
        is_prunable = type(layer) in _PRUNABLE_LAYERS and np.prod(layer.kernel.shape) >= _MIN_PRUNED_WEIGHTS
        return pruning.prune_low_magnitude(layer, schedule) if is_prunable else layer

    wrapped = tf_keras.models.clone_model(model, clone_function=wrap_layer)
    _distill(wrapped, teacher, batches, steps, 1e-3, [pruning.UpdatePruningStep()])
    # The stripped model shares its layers with the earlier graphs, so return a copy.
    stripped = pruning.strip_pruning(wrapped)
    copy = tf_keras.models.clone_model(stripped)
    copy.set_weights(stripped.get_weights())
    return copy


def _init_activation_ranges(quantized: Any, float_model: Any, batches: list[np.ndarray]) -> None:
    """Initialize activation ranges from `float_model`. tfmot's default of ±6 takes thousands of steps to converge."""
    probe = tf_keras.Model(float_model.input, {layer.name: layer.output for layer in float_model.layers[1:]})
    extremes = [{name: (np.min(v), np.max(v)) for name, v in probe(batch).items()} for batch in batches]
    for wrapper in quantized.layers:
        name = wrapper.layer.name if hasattr(wrapper, "layer") else None
        for variable in wrapper.weights if name in extremes[0] else ():
            if variable.name.split("/")[-1].startswith(("output_m", "post_activation_m")):
                lows, highs = np.transpose([ranges[name] for ranges in extremes])
                variable.assign(min(lows.min(), 0) if "_min" in variable.name else max(highs.max(), 1e-3))


def _distill(
    student: Any, teacher: Any, batches: Callable[[], np.ndarray], steps: int, learning_rate: float, callbacks: Any
) -> None:
    pairs = ((inputs, teacher(inputs)) for inputs in (batches() for _ in range(steps + 1)))
    # The legacy optimizer updates a variable with one fused op, so its graph is much quicker to build.
    schedule = tf_keras.optimizers.schedules.CosineDecay(learning_rate, steps)
    student.compile(tf_keras.optimizers.legacy.Adam(schedule), "mse")
    # TensorFlow traces a step twice if the first trace creates variables.
    student.optimizer._create_all_weights(student.trainable_variables)
    student.fit(pairs, steps_per_epoch=steps, callbacks=callbacks, verbose=0)
