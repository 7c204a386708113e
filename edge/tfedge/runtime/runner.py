"""The runner protocols, and the `.tflite` runner."""

import importlib
import os
import threading
from typing import Any, Protocol

import numpy as np

from tfedge.errors import InputError
from tfedge.lazy_imports import format_install_command
from tfedge.output_redirection import suppress_stderr

RUNTIMES = {"litert": "ai_edge_litert.interpreter", "tflite-runtime": "tflite_runtime.interpreter"}
Arrays = dict[str, np.ndarray]
Shapes = dict[str, dict[str, dict[str, list[int]]]]


class InferenceFn(Protocol):
    """Calls a model's `signature` on unbatched `inputs`, in any runtime."""

    def __call__(self, signature: str, **inputs: np.ndarray) -> Arrays: ...


class ModelRunner(InferenceFn, Protocol):
    """A model loaded on a `device`, with its serialized `content`."""

    content: bytes
    device: str
    runtime: str

    def get_shapes(self) -> Shapes: ...


class TfliteRunner:
    """Runs the signatures of a `.tflite` model on one unbatched example at a time. A lock serializes calls.

    It runs on the CPU, or through a classic `delegate` library. The environment variable TFEDGE_RUNTIME selects LiteRT,
    the default, or tflite-runtime.
    """

    def __init__(self, content: bytes, threads: int = 1, delegate: str | None = None) -> None:
        check_threads(threads)
        self.content, self.device, self.runtime = content, delegate or "cpu", _get_runtime_name()
        runtime = _import_runtime(self.runtime)
        try:
            with suppress_stderr():
                delegates = [runtime.load_delegate(delegate)] if delegate else None
                self._interpreter = runtime.Interpreter(
                    model_content=content, num_threads=threads, experimental_delegates=delegates
                )
                self._interpreter.allocate_tensors()
        except (ValueError, RuntimeError, OSError, AttributeError) as error:
            raise InputError(f"the model does not load{f' with {delegate}' if delegate else ''} ({error})") from error
        self._lock = threading.Lock()
        self._signatures = {
            name: self._interpreter.get_signature_runner(name) for name in self._interpreter.get_signature_list()
        }

    def __call__(self, signature: str, **inputs: np.ndarray) -> Arrays:
        # An interpreter has one set of tensors, so concurrent calls would read each other's outputs.
        with self._lock:
            return self._invoke(signature, inputs)

    def _invoke(self, signature: str, inputs: Arrays) -> Arrays:
        outputs = self._signatures[signature](**{name: value[None] for name, value in inputs.items()})
        return {name: value[0] for name, value in outputs.items()}

    def get_shapes(self) -> Shapes:
        """Return the input and output shapes of each signature."""

        def extract_shapes(details: dict[str, Any]) -> dict[str, list[int]]:
            return {name: tensor["shape"].tolist() for name, tensor in details.items()}

        return {
            name: {
                "inputs": extract_shapes(runner.get_input_details()),
                "outputs": extract_shapes(runner.get_output_details()),
            }
            for name, runner in self._signatures.items()
        }


def check_threads(threads: int) -> None:
    if threads < 1:
        raise InputError(f"threads: expected 1 or more, got {threads}")


def _get_runtime_name() -> str:
    name = os.environ.get("TFEDGE_RUNTIME", "litert")
    if name not in RUNTIMES:
        raise InputError(f"TFEDGE_RUNTIME: expected {' or '.join(RUNTIMES)}, got {name!r}")
    return name


def _import_runtime(name: str) -> Any:
    try:
        return importlib.import_module(RUNTIMES[name])
    except ImportError as error:
        hint = "TFEDGE_RUNTIME chooses another" if name == "litert" else format_install_command("tflite-runtime")
        raise InputError(f"the runtime {name} does not import ({error}); {hint}") from error
