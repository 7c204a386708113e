"""Device selection: the CPU, a classic TFLite delegate, or a GPU that passes a parity check."""

from pathlib import Path

from tfedge.errors import InputError, add_error_context
from tfedge.runtime.device_probe import ParityCheck, probe_gpu
from tfedge.runtime.loader import load_runner
from tfedge.runtime.model_file import ModelFile
from tfedge.runtime.runner import ModelRunner, TfliteRunner

_TFLITE_GPUS, _ONNX_GPUS = ("gpu",), ("cuda", "tensorrt")


def get_gpu_devices(file: ModelFile) -> tuple[str, ...]:
    """Return the non-CPU devices for the format of `file`. "auto" probes the first."""
    return _ONNX_GPUS if file.is_onnx else _TFLITE_GPUS


def open_runner(file: ModelFile, parity_check: ParityCheck, *, threads: int = 1, device: str = "cpu") -> ModelRunner:
    """Load `file` on a device.

    Args:
        file: The model.
        parity_check: Validates a GPU's outputs against the CPU's.
        threads: The CPU thread count.
        device: "cpu", "auto", one of `get_gpu_devices(file)`, or the path of a classic TFLite delegate.

    Returns:
        The runner.

    Raises:
        InputError: If `device` does not support the file, or fails the parity check.
    """
    with add_error_context(file.path):
        if device == "auto":
            gpu = get_gpu_devices(file)[0]
            device = gpu if probe_gpu(file, parity_check, gpu, threads).preferred else "cpu"
        elif device in get_gpu_devices(file):
            report = probe_gpu(file, parity_check, device, threads)
            if not report.works:
                raise InputError(f"cannot run on the GPU: {report.reason}")
        elif device != "cpu":
            return TfliteRunner(file.content, threads, _resolve_delegate_path(file, device))
        return load_runner(file.content, device, threads, pipelines=file.pipelines)


def _resolve_delegate_path(file: ModelFile, device: str) -> str:
    if file.is_onnx:
        raise InputError(f"device: expected cpu, cuda, tensorrt or auto for an .onnx model, got {device!r}")
    if device in _ONNX_GPUS:
        raise InputError(
            f"device: {device} runs only .onnx models; write one with `tf{file.fields['kind']} export`, "
            "and give it as `model=`"
        )
    if not Path(device).is_file():
        raise InputError(f"device: expected cpu, gpu, auto or a delegate library's path, got {device!r}")
    return str(Path(device).resolve())
