"""Runner selection by model format and device."""

from collections.abc import Collection

from tfedge.runtime.gpu_runner import GpuRunner
from tfedge.runtime.onnx_files import is_bundle
from tfedge.runtime.onnx_runner import OnnxRunner
from tfedge.runtime.runner import ModelRunner, TfliteRunner


def load_runner(
    content: bytes, device: str = "cpu", threads: int = 1, *, pipelines: Collection[str] = (), quiet: bool = True
) -> ModelRunner:
    """Return a runner for the TFLite or ONNX `content` on `device`, without a parity check.

    The signatures in `pipelines` run on the CPU, whatever the device.
    """
    if is_bundle(content):
        return OnnxRunner(content, threads, device, pipelines, quiet)
    return GpuRunner(content, pipelines, quiet) if device == "gpu" else TfliteRunner(content, threads)
