"""A description of the training device, with a diagnosis if an installed GPU is unused."""

import os
import re
import shutil
import subprocess
import sys
from functools import cache
from pathlib import Path

import tensorflow as tf

from tfedge.lazy_imports import format_install_command

_LIST_DEVICES_CODE = "import tensorflow as tf; tf.config.list_physical_devices()"
_PROBE_TIMEOUT_S = 120


@cache
def describe_hardware() -> str:
    gpus = tf.config.get_visible_devices("GPU")
    if gpus:
        return ", ".join(tf.config.experimental.get_device_details(gpu).get("device_name", gpu.name) for gpu in gpus)
    # /dev/nvmap is the device file of a Jetson.
    if not (shutil.which("nvidia-smi") or any(Path(name).exists() for name in ("/dev/nvidia0", "/dev/nvmap"))):
        return "the CPU"
    return f"the CPU, and not on this machine's NVIDIA GPU: {_diagnose_unused_gpu()}"


def _diagnose_unused_gpu() -> str:
    if os.environ.get("CUDA_VISIBLE_DEVICES", "0").strip() in ("", "-1"):
        return "CUDA_VISIBLE_DEVICES hides it"
    if not tf.test.is_built_with_cuda():
        return "this platform's TensorFlow is built without CUDA"
    # TensorFlow logs the cause only at startup, when stderr was suppressed, so start it again in a subprocess.
    environment = {**os.environ, "TF_CPP_MIN_LOG_LEVEL": "0", "TF_CPP_VMODULE": "dso_loader=1"}
    command = sys.executable, "-I", "-c", _LIST_DEVICES_CODE
    try:
        stderr = subprocess.run(
            command, env=environment, capture_output=True, text=True, timeout=_PROBE_TIMEOUT_S
        ).stderr
    except subprocess.TimeoutExpired:
        return "its driver timed out; check that nvidia-smi responds"
    missing = dict.fromkeys(re.findall(r"Could not load dynamic library '(lib(?!nvinfer)[^']+)'", stderr))
    if init_failure := None if missing else re.search(r"failed call to cuInit: (.*)", stderr):
        return f"its driver failed to initialize ({init_failure[1].strip()}); check that nvidia-smi works"
    libraries = ", ".join(missing) or "CUDA's libraries"
    install_command = format_install_command("gpu")
    return f"TensorFlow cannot load {libraries}. NVIDIA's driver has libcuda; for the others, run {install_command}"
