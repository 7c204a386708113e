"""Thread-safe suppression and capture of output from native libraries. The streams are process-wide state."""

import ctypes
import io
import os
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, redirect_stderr, redirect_stdout
from functools import cache
from pathlib import Path
from typing import Any, TextIO


class _RefCountedContext:
    """A reference-counted context: entered by the first thread, and exited after the last.

    If each thread saved and restored a stream itself, out-of-order exits would restore another thread's replacement.
    """

    def __init__(self, context: Callable[[], AbstractContextManager[Any]]) -> None:
        self._context, self._lock, self._stack, self._reference_count = context, threading.Lock(), ExitStack(), 0

    def __enter__(self) -> None:
        with self._lock:
            if not self._reference_count:
                self._stack.enter_context(self._context())
            self._reference_count += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._reference_count -= 1
            if not self._reference_count:
                self._stack.close()


@contextmanager
def suppress_stderr() -> Iterator[TextIO]:
    """Discard what C++ libraries write to file descriptor 2. Python's `sys.stderr`, which is yielded, still works."""
    with _STDERR_SUPPRESSION:
        yield sys.stderr


@contextmanager
def suppress_stdout() -> Iterator[None]:
    """Discard writes to file descriptor 1."""
    sys.stdout.flush()
    with _STDOUT_SUPPRESSION:
        yield


@contextmanager
def capture_stdout() -> Iterator[io.StringIO]:
    """Yield a buffer that captures this thread's writes to `sys.stdout`. Other threads are unaffected."""
    with _STDOUT_PROXY_CONTEXT:
        _STDOUT_PROXY.local.capture = capture = io.StringIO()
        try:
            yield capture
        finally:
            del _STDOUT_PROXY.local.capture


class _ThreadLocalStdout:
    """A `sys.stdout` proxy that forwards to the current thread's capture buffer, or else to the original stream."""

    def __init__(self) -> None:
        self.local, self.stream = threading.local(), sys.stdout

    def __getattr__(self, name: str) -> Any:
        return getattr(getattr(self.local, "capture", self.stream), name)

    def install_proxy(self) -> AbstractContextManager[Any]:
        self.stream = sys.stdout
        return redirect_stdout(self)  # type: ignore[type-var]


@contextmanager
def _redirect_to_devnull(descriptor: int) -> Iterator[None]:
    with os.fdopen(os.dup(descriptor), "w") as saved, Path(os.devnull).open("w") as devnull:
        os.dup2(devnull.fileno(), descriptor)
        try:
            yield
        finally:
            if os.name == "posix":
                ctypes.CDLL(None).fflush(None)
            os.dup2(saved.fileno(), descriptor)


@contextmanager
def _suppress_native_stderr() -> Iterator[None]:
    sys.stderr.flush()
    with redirect_stderr(_duplicate_stderr() if sys.stderr is sys.__stderr__ else sys.stderr), _redirect_to_devnull(2):
        yield


@cache
def _duplicate_stderr() -> TextIO:
    """Return a duplicate of descriptor 2. It is never closed, since a library may keep a reference to it."""
    return os.fdopen(os.dup(2), "w", buffering=1, errors="backslashreplace")


_STDOUT_PROXY = _ThreadLocalStdout()
_STDOUT_PROXY_CONTEXT = _RefCountedContext(_STDOUT_PROXY.install_proxy)
_STDOUT_SUPPRESSION = _RefCountedContext(lambda: _redirect_to_devnull(1))
_STDERR_SUPPRESSION = _RefCountedContext(_suppress_native_stderr)
