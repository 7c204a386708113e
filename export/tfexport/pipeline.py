"""Pipelines: signatures with control flow, which call a model's networks.

A pipeline is converted on its own, with a placeholder op for each call, and is linked to the networks afterwards. So
its conversion does not depend on their weights, and their quantization does not depend on it.
"""

import tempfile
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import tensorflow as tf

from tfexport.convert import suppress_converter_output

# The TensorFlow op that marks a call. Its attribute `token` is the name of the callee.
PLACEHOLDER_OP = "PyFuncStateless"


@dataclass(frozen=True)
class Pipeline:
    """A `function` from the tensors of `inputs`, as keyword arguments, to a dict of tensors. AutoGraph traces it."""

    function: Callable[..., dict[str, Any]]
    inputs: Mapping[str, tf.TensorSpec]


@dataclass(frozen=True)
class UnlinkedPipelines:
    """A TFLite model with placeholder ops. Signatures that are not among `names` are only called by the others."""

    content: bytes
    names: Collection[str]


def call_signature(name: str, output_shapes: Mapping[str, Sequence[int]], **inputs: Any) -> dict[str, Any]:
    """Inside a pipeline, call the network or pipeline `name`.

    Args:
        name: The callee's signature.
        output_shapes: The shape of every output of the callee, with the batch axis. All are float32.
        inputs: Every input of the callee, with its exact shape.

    Returns:
        The outputs, by name.
    """
    names = sorted(output_shapes)
    arguments = [tf.convert_to_tensor(inputs[key]) for key in sorted(inputs)]
    outputs = tf.raw_ops.PyFuncStateless(input=arguments, token=name, Tout=[tf.float32] * len(names))
    return {key: tf.reshape(output, output_shapes[key]) for key, output in zip(names, outputs, strict=True)}


def convert_pipelines(
    pipelines: Mapping[str, Pipeline], subroutines: Mapping[str, Pipeline] | None = None
) -> UnlinkedPipelines:
    """Convert `pipelines`, and `subroutines` that they call but that get no signature in the linked model."""
    functions = {
        name: tf.function(pipeline.function).get_concrete_function(
            **{key: tf.TensorSpec(spec.shape, spec.dtype, key) for key, spec in pipeline.inputs.items()}
        )
        for name, pipeline in {**pipelines, **(subroutines or {})}.items()
    }
    with tempfile.TemporaryDirectory() as directory, suppress_converter_output():
        tf.saved_model.save(tf.Module(), directory, functions)
        converter = tf.lite.TFLiteConverter.from_saved_model(directory)
        converter.allow_custom_ops = True
        return UnlinkedPipelines(converter.convert(), tuple(pipelines))
