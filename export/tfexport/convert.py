"""Conversion of Keras functions to TFLite."""

import io
import logging
import tempfile
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from dataclasses import dataclass
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

from tfedge.output_redirection import suppress_stderr


@dataclass(frozen=True)
class Signature:
    """One entry point of an exported model.

    Attributes:
        function: Maps a dict of batched inputs to a dict of outputs. A `tf.function` keeps the conversion's trace, so
            that it is not traced again for validation.
        examples: Stacked representative inputs, which determine the shapes and calibrate int8.
    """

    function: Callable[[dict[str, Any]], dict[str, Any]]
    examples: Mapping[str, np.ndarray]

    def iter_examples(self) -> Iterator[dict[str, np.ndarray]]:
        """Yield each example as a float32 batch of size 1."""
        for values in zip(*self.examples.values(), strict=True):
            yield {name: np.asarray(value[None], np.float32) for name, value in zip(self.examples, values, strict=True)}


def convert_signatures(signatures: Mapping[str, Signature], fake_quantized: bool = False) -> bytes:
    """Convert `signatures` to TFLite with batch size 1 and built-in ops only: float32, or int8 if `fake_quantized`."""
    module = tf.Module()
    with tempfile.TemporaryDirectory() as directory, suppress_converter_output():
        functions = {name: _freeze_function(signature) for name, signature in signatures.items()}
        # Custom gradients, such as Swish's, cannot be saved from a frozen graph.
        tf.saved_model.save(
            module, directory, functions, tf.saved_model.SaveOptions(experimental_custom_gradients=False)
        )
        converter = tf.lite.TFLiteConverter.from_saved_model(directory)
        converter.optimizations = [tf.lite.Optimize.DEFAULT] if fake_quantized else []
        return converter.convert()


def _freeze_function(signature: Signature) -> Any:
    """Return `signature.function` with its weights as constants, so that the converter can constant-fold them."""
    specs = {name: tf.TensorSpec(value.shape, name=name) for name, value in next(signature.iter_examples()).items()}
    function = signature.function
    if not isinstance(function, tf.types.experimental.PolymorphicFunction):
        function = tf.function(function, autograph=False)
    traced = function.get_concrete_function(specs)
    frozen = convert_variables_to_constants_v2(traced)

    def call_frozen(**inputs: Any) -> dict[str, Any]:
        return tf.nest.pack_sequence_as(traced.structured_outputs, frozen(*tf.nest.flatten(inputs)))

    return tf.function(call_frozen, autograph=False).get_concrete_function(**specs)


@contextmanager
def suppress_converter_output() -> Iterator[None]:
    """Suppress the converter's and the quantizer's output on both streams, and their warnings and logs."""
    sink = io.StringIO()
    with suppress_stderr(), redirect_stdout(sink), redirect_stderr(sink), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        logging.root.addHandler(handler := logging.NullHandler())
        logging.disable()
        try:
            yield
        finally:
            logging.disable(logging.NOTSET)
            logging.root.removeHandler(handler)
