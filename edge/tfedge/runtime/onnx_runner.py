"""Running an `.onnx` model in onnxruntime, on the CPU or on an NVIDIA GPU."""

import hashlib
import os
from collections.abc import Collection
from contextlib import nullcontext
from typing import Any

import numpy as np

from tfedge.errors import InputError
from tfedge.io.files import get_cache_directory
from tfedge.lazy_imports import import_extra
from tfedge.output_redirection import capture_stdout, suppress_stderr
from tfedge.runtime.onnx_files import OUTPUT_SUFFIX, read_shapes, unpack_bundle
from tfedge.runtime.runner import Arrays, Shapes, check_threads

PROVIDERS = {"cpu": "CPUExecutionProvider", "cuda": "CUDAExecutionProvider", "tensorrt": "TensorrtExecutionProvider"}
_ERROR_LOG_SEVERITY = 3


class OnnxRunner:
    """Runs the signatures of an ONNX bundle on one unbatched example at a time. It is thread-safe.

    GPUs compute in float32: hand coordinates in millimeters overflow float16, and TensorFloat-32 has too little
    precision for them. `pipelines` run on the CPU, and are loaded at their first call, as a host may never need them.
    """

    runtime = "onnxruntime"

    def __init__(
        self, content: bytes, threads: int = 1, device: str = "cpu", pipelines: Collection[str] = (), quiet: bool = True
    ) -> None:
        check_threads(threads)
        self.content, self.device, self._threads = content, device, threads
        self._graphs = unpack_bundle(content)
        with suppress_stderr() if quiet else nullcontext(), capture_stdout():
            self._sessions = {
                name: _create_session(graph, threads, device)
                for name, graph in self._graphs.items()
                if name not in pipelines
            }

    def __call__(self, signature: str, **inputs: np.ndarray) -> Arrays:
        session = self._get_session(signature)
        values = session.run(None, {name: value[None] for name, value in inputs.items()})
        return {
            tensor.name.removesuffix(OUTPUT_SUFFIX): value[0]
            for tensor, value in zip(session.get_outputs(), values, strict=True)
        }

    def _get_session(self, signature: str) -> Any:
        if signature not in self._sessions:
            self._sessions[signature] = _create_session(self._graphs[signature], self._threads, "cpu")
        return self._sessions[signature]

    def get_shapes(self) -> Shapes:
        """Return the input and output shapes of each signature."""
        return {name: read_shapes(graph) for name, graph in self._graphs.items()}


def _import_onnxruntime() -> Any:
    return import_extra("onnxruntime", "onnxruntime", "an .onnx model")


def check_has_provider(device: str) -> None:
    """Raise `InputError` unless the installed onnxruntime has the execution provider for `device`."""
    if PROVIDERS[device] not in _import_onnxruntime().get_available_providers():
        raise InputError(f"this onnxruntime has no {PROVIDERS[device]}; install onnxruntime-gpu instead")


def _create_session(graph: bytes, threads: int, device: str) -> Any:
    onnxruntime = _import_onnxruntime()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, _ERROR_LOG_SEVERITY
    providers = _configure_providers(graph, device)
    try:
        session = onnxruntime.InferenceSession(graph, options, providers)
    # onnxruntime's exceptions have no common base class.
    except Exception as error:
        raise InputError(f"the model does not load ({error})") from error
    # By default, onnxruntime silently falls back from a provider that fails, at load or in a later call.
    session.disable_fallback()
    if session.get_providers()[0] != PROVIDERS[device]:
        raise InputError(f"onnxruntime's {PROVIDERS[device]} failed to start")
    return session


def _configure_providers(graph: bytes, device: str) -> list[Any]:
    """Return the execution providers and their options for `device`, in order of priority for op assignment."""
    if device == "cpu":
        return [PROVIDERS["cpu"]]
    # Load the CUDA libraries that pip installed.
    _import_onnxruntime().preload_dlls()
    cuda = [(PROVIDERS["cuda"], {"use_tf32": 0}), PROVIDERS["cpu"]]
    if device == "cuda":
        return cuda
    # TensorRT's provider has no option for this.
    os.environ["NVIDIA_TF32_OVERRIDE"] = "0"
    # Engines take minutes to build, so they are cached. The key includes the graph's digest, since TensorRT's provider
    # does not detect changed weights.
    engine_directory = (
        get_cache_directory()
        / "tensorrt"
        / f"{_import_onnxruntime().__version__}-{hashlib.sha256(graph).hexdigest()[:24]}"
    )
    engine_directory.mkdir(parents=True, exist_ok=True)
    cache_options = {"trt_engine_cache_enable": True, "trt_engine_cache_path": str(engine_directory)}
    return [(PROVIDERS["tensorrt"], {"trt_fp16_enable": False, **cache_options}), *cuda]
