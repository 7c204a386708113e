"""GPU probing in a child process, which isolates driver crashes."""

import json
import re
import subprocess
import sys
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from tfedge.errors import InputError
from tfedge.lazy_imports import find_missing_library
from tfedge.runtime.loader import load_runner
from tfedge.runtime.model_file import ModelFile
from tfedge.runtime.onnx_runner import PROVIDERS, check_has_provider
from tfedge.runtime.runner import Arrays
from tfedge.runtime.timing import measure_median_ms

# TensorRT builds its engines during a model's first probe.
_TIMEOUTS_S = {"gpu": 120, "cuda": 120, "tensorrt": 1800}
# Python prepends the working directory to `sys.path` as "", from which an untrusted numpy.py would be imported.
_PROBE_SCRIPT = (
    f"import sys; sys.path[:] = filter(None, sys.path); from {__name__} import _run_probe; _run_probe(*sys.argv[1:])"
)
_SOFTWARE_ADAPTER = re.compile(r"llvmpipe|lavapipe|swiftshader|software|\bcpu\b", re.IGNORECASE)


class ParityCheck(Protocol):
    """Sample inputs and an output comparison for validating a device. Each model's metadata implements it."""

    def build_sample_inputs(self) -> dict[str, Arrays]:
        """Return inputs for each signature, starting with the most frequently called."""

    def compare_outputs(self, expected: Arrays, actual: Arrays) -> str | None:
        """Describe how `actual` differs from `expected`, or return None if it is within int8 quantization error."""


@dataclass(frozen=True)
class GpuReport:
    """A probe's result. `works`: the outputs match the CPU's. `preferred`: also hardware, and faster than the CPU."""

    works: bool = False
    preferred: bool = False
    reason: str | None = None
    adapter: str | None = None
    hardware: bool = False
    cpu_ms: float | None = None
    gpu_ms: float | None = None


def probe_gpu(file: ModelFile, parity_check: ParityCheck, device: str = "gpu", threads: int = 1) -> GpuReport:
    """Run `file` on `device` in a child process, and compare its outputs and latency with the CPU's on `threads`."""
    samples = parity_check.build_sample_inputs()
    try:
        if file.is_onnx:
            check_has_provider(device)
        outputs, adapter, (cpu_ms, gpu_ms) = _run_probe_subprocess(file, samples, device, threads)
    except InputError as error:
        return GpuReport(reason=str(error))
    cpu = load_runner(file.content, pipelines=file.pipelines)
    mismatches = (parity_check.compare_outputs(cpu(name, **inputs), outputs[name]) for name, inputs in samples.items())
    mismatch = next(filter(None, mismatches), None)
    hardware = adapter is not None and not _SOFTWARE_ADAPTER.search(adapter)
    return GpuReport(
        works=not mismatch,
        preferred=not mismatch and hardware and gpu_ms < cpu_ms,
        reason=mismatch and f"its outputs differ from the CPU's: {mismatch}",
        adapter=adapter,
        hardware=hardware,
        cpu_ms=cpu_ms,
        gpu_ms=gpu_ms,
    )


def _run_probe_subprocess(
    file: ModelFile, samples: dict[str, Arrays], device: str, threads: int
) -> tuple[dict[str, Arrays], str | None, list[float]]:
    """Return the outputs on `device`, the adapter name, and the CPU and device latencies in milliseconds."""
    with tempfile.TemporaryDirectory() as directory_name:
        directory, timeout_s = Path(directory_name), _TIMEOUTS_S[device]
        (directory / "model").write_bytes(file.content)
        _save_arrays(directory / "inputs.npz", samples)
        command = [sys.executable, "-c", _PROBE_SCRIPT, directory_name, device, str(threads), *file.pipelines]
        try:
            child = subprocess.run(command, capture_output=True, text=True, errors="replace", timeout=timeout_s)
        except subprocess.TimeoutExpired:
            raise InputError(f"the driver timed out after {timeout_s} s") from None
        adapter_match = re.search(r"Selected adapter: ([^\n]*)", child.stderr)
        adapter = adapter_match[1] if adapter_match else PROVIDERS.get(device)
        if child.returncode < 0:
            raise InputError(f"the driver crashed (signal {-child.returncode})")
        if child.returncode:
            reason = (
                _extract_error_lines(child.stderr) if adapter else "no usable adapter; LiteRT needs a Vulkan driver"
            )
            raise InputError(reason)
        return _load_arrays(directory / "outputs.npz"), adapter, json.loads((directory / "times.json").read_text())


def _run_probe(directory_name: str, device: str, threads: str, *pipelines: str) -> None:
    """Run the model in `directory_name` on the inputs stored there, and write its outputs and latencies."""
    directory = Path(directory_name)
    content, samples = (directory / "model").read_bytes(), _load_arrays(directory / "inputs.npz")
    cpu = load_runner(content, threads=int(threads), pipelines=pipelines)
    gpu = load_runner(content, device, pipelines=pipelines, quiet=False)
    _save_arrays(directory / "outputs.npz", {name: gpu(name, **inputs) for name, inputs in samples.items()})
    name, inputs = next(iter(samples.items()))
    times = [measure_median_ms(partial(runner, name, **inputs), 5) for runner in (cpu, gpu)]
    (directory / "times.json").write_text(json.dumps(times))


def _extract_error_lines(stderr: str) -> str:
    """Return the first two and the last error lines of `stderr`, or the name of a missing library."""
    if library := find_missing_library(stderr):
        return f"the library {library} is not installed"
    # onnxruntime adds ANSI colors, and prefixes its lines with source locations.
    lines = [re.sub(r".*\[ONNXRuntimeError\] : \d+ : |\x1b\[[\d;]*m", "", line) for line in stderr.splitlines()]
    error_lines = [line for line in lines if re.search("error|fail|not supported", line, re.I) and line[:1] != " "]
    return " | ".join(dict.fromkeys(error_lines[:2] + error_lines[-1:]))[:600]


def _save_arrays(path: Path, signatures: Mapping[str, Arrays]) -> None:
    flat: Any = {f"{key}.{name}": value for key, arrays in signatures.items() for name, value in arrays.items()}
    np.savez(path, **flat)


def _load_arrays(path: Path) -> dict[str, Arrays]:
    signatures: dict[str, Arrays] = {}
    with np.load(path) as flat:
        for label, value in flat.items():
            key, name = label.split(".")
            signatures.setdefault(key, {})[name] = value
    return signatures
