"""Deferred imports of training libraries and optional dependencies."""

import importlib
import os
import platform
import re
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from tfedge.errors import InputError
from tfedge.output_redirection import suppress_stderr


def load_keras() -> str:
    """Import Keras with its backend's startup logs suppressed and full float32 precision. Return the backend's name."""
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    # TensorFlow enables oneDNN only with AVX-512 VNNI or newer, although it trains faster on older x86 CPUs too.
    if platform.machine() == "x86_64":
        os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")
    with suppress_stderr():
        backend = importlib.import_module("keras").backend.backend()
        # On a GPU, TensorFloat-32 would round the geometry's products to 10 bits, and so move joints by millimeters.
        if backend == "tensorflow":
            config = importlib.import_module("tensorflow").config
            config.list_physical_devices()
            config.experimental.enable_tensor_float_32_execution(False)
        elif backend == "jax":
            importlib.import_module("jax").config.update("jax_default_matmul_precision", "float32")
    return backend


def load_training_libraries() -> None:
    """Import Keras with the TensorFlow backend, which training runs and exports require.

    Raises:
        InputError: If Keras is already loaded with another backend.
    """
    if "keras" not in sys.modules:
        os.environ["KERAS_BACKEND"] = "tensorflow"
    if (backend := load_keras()) != "tensorflow":
        raise InputError(
            f"this needs Keras on TensorFlow, and this process has it on {backend}; "
            "save your model as a .keras file, and use the command for it"
        )


def import_extra(module: str, extra: str, needed_for: str) -> Any:
    """Import and return the optional dependency `module`.

    Args:
        module: The module's name.
        extra: The package extra that installs it.
        needed_for: The feature that requires it, for the error message.

    Raises:
        InputError: If the import fails. The message says what to install.
    """
    try:
        return importlib.import_module(module)
    except ImportError as error:
        if library := find_missing_library(str(error)):
            hint = f"install the system's package that has it, which `apt-file search {library}` names"
            raise InputError(f"{needed_for} needs {module}, which needs the library {library}: {hint}") from error
        raise InputError(f"{needed_for} needs {module}: {format_install_command(extra)} ({error})") from error


def format_install_command(extra: str) -> str:
    """Return the command that adds `extra` to this environment, from any directory and for any origin of tfhand."""
    # This interpreter's pip finds tfhand installed. Another would look the name up on the package index.
    return f'{sys.executable} -m pip install "tfhand[{extra}]"'


def find_missing_library(message: str) -> str | None:
    """Return the shared library that the dynamic loader's error `message` reports as missing, or None."""
    match = re.search(r"(lib[\w.+-]+): cannot open shared object file", message)
    return match[1] if match else None


@contextmanager
def add_install_hint() -> Iterator[None]:
    """Add the install command of the training extra to a `ModuleNotFoundError` raised in the block."""
    try:
        yield
    except ModuleNotFoundError as error:
        message = f"this needs {error.name}: {format_install_command('train')}"
        raise ModuleNotFoundError(message, name=error.name) from error


def create_lazy_getattr(
    package: str,
    *,
    on_tensorflow: Mapping[str, str],
    on_any_backend: Mapping[str, str],
    without_keras: Mapping[str, str],
) -> Callable[[str], Any]:
    """Return a module `__getattr__` that imports each public name on first access.

    Args:
        package: The package's name. Each mapping gives the module of a public name, relative to it.
        on_tensorflow: Names that require Keras with the TensorFlow backend.
        on_any_backend: Names that require Keras with any backend.
        without_keras: Names that do not require Keras.
    """
    modules = {**on_tensorflow, **on_any_backend, **without_keras}

    def get_attribute(name: str) -> Any:
        if name not in modules:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        with add_install_hint():
            if name in on_tensorflow:
                load_training_libraries()
            elif name in on_any_backend:
                load_keras()
            return getattr(importlib.import_module(f"{package}.{modules[name]}"), name)

    return get_attribute
