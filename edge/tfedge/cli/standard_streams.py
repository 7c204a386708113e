"""Standard streams that tolerate a full disk, a closed pipe or a stalled reader."""

import io
import os
import queue
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, redirect_stderr, redirect_stdout, suppress
from pathlib import Path
from typing import TextIO

_MAX_QUEUED_LINES = 10_000
_DRAIN_TIMEOUT_S = 2.0


class NonBlockingWriter(io.TextIOBase):
    """Writes whole lines to a file descriptor from a background thread. `write` never blocks and never raises.

    A line is dropped if the write fails or `_MAX_QUEUED_LINES` are waiting.

    Args:
        stream: The stream whose descriptor and encoding to use.
        warning: Written to standard error once, when lines start to be dropped.
    """

    def __init__(self, stream: TextIO, warning: str = "") -> None:
        # A duplicate is unaffected by `tfedge.output_redirection`, which temporarily redirects descriptors 1 and 2.
        self._descriptor, self._encoding, self._warning = os.dup(stream.fileno()), stream.encoding, warning
        self._lines: queue.SimpleQueue[bytes | None] = queue.SimpleQueue()
        self._lock, self._pending, self._is_dropping = threading.RLock(), "", False
        self._thread = threading.Thread(target=self._write_lines, daemon=True)
        self._thread.start()

    def write(self, text: str) -> int:
        with self._lock:
            *lines, self._pending = (self._pending + text).split("\n")
            for line in lines:
                if self._lines.qsize() < _MAX_QUEUED_LINES:
                    self._lines.put(f"{line}\n".encode(self._encoding, "backslashreplace"))
                else:
                    self._report_drop("its reader has stalled")
        return len(text)

    def drain_output(self) -> None:
        """Wait for the queued lines, unless none is written for `_DRAIN_TIMEOUT_S`, and end the thread."""
        self._lines.put(None)
        while self._thread.is_alive():
            line_count = self._lines.qsize()
            self._thread.join(_DRAIN_TIMEOUT_S)
            if self._thread.is_alive() and self._lines.qsize() >= line_count:
                self._report_drop("its reader has stalled")
                return

    def _write_lines(self) -> None:
        is_mid_line = False
        while (line := self._lines.get()) is not None:
            # A line that a full disk truncated must not corrupt the next one.
            remaining = b"\n" * is_mid_line + line
            try:
                while remaining:
                    byte_count = os.write(self._descriptor, remaining)
                    is_mid_line, remaining = not remaining[:byte_count].endswith(b"\n"), remaining[byte_count:]
                self._is_dropping = False
            except OSError as error:
                self._report_drop(error.strerror)
        os.close(self._descriptor)

    def _report_drop(self, cause: str | None) -> None:
        if self._warning and not self._is_dropping:
            print(f"{self._warning} ({cause})", file=sys.stderr)
        self._is_dropping = True


def prepare_streams() -> None:
    """Open the null device for each missing standard stream, and escape what standard output cannot encode."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        if getattr(sys, name) is None:
            # It takes the lowest free descriptor, which is the closed one, and stays open until the process exits.
            setattr(sys, name, Path(os.devnull).open(mode))  # noqa: SIM115


@contextmanager
def redirect_to_nonblocking_writers() -> Iterator[None]:
    """Replace `sys.stdout` and `sys.stderr`. A stream without a file descriptor is left as it is."""
    with ExitStack() as stack:
        for stream, redirect, warning in (
            (sys.stderr, redirect_stderr, ""),
            (sys.stdout, redirect_stdout, "standard output cannot be written, so its lines are dropped"),
        ):
            with suppress(io.UnsupportedOperation):
                writer = NonBlockingWriter(stream, warning)
                stack.enter_context(redirect(writer))
                stack.callback(writer.drain_output)
        yield
