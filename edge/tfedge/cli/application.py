"""The Typer application class of the three CLI programs: exit status, logging and signal handling."""

import functools
import logging
import os
import signal
import sys
import threading
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from tfedge.cli.options import add_rectified_option
from tfedge.cli.printing import format_message, print_error
from tfedge.cli.standard_streams import prepare_streams, redirect_to_nonblocking_writers
from tfedge.errors import InputError, escape_control_characters
from tfedge.io.urls import redact_urls
from tfedge.lazy_imports import add_install_hint

# Python exits with status 1 on an uncaught exception, which a script would misread as `NO_MATCH`.
NO_MATCH, BAD_INPUT, CRASHED, INTERRUPTED, OUTPUT_CLOSED = 1, 2, 3, 130, 141


class _RedactingGroup(TyperGroup):
    """Redacts URLs in usage errors, which quote the offending argument."""

    def invoke(self, ctx: Any) -> Any:
        try:
            return super().invoke(ctx)
        except Exception as error:
            # Typer's versions differ in where their usage errors are defined.
            if hasattr(error, "message"):
                error.message = redact_urls(error.message)
            raise


class App(typer.Typer):
    """A Typer application that exits with a message and `BAD_INPUT` on invalid input, and with `CRASHED` on a bug."""

    def __init__(self, summary: str) -> None:
        super().__init__(
            cls=_RedactingGroup,
            help=summary,
            no_args_is_help=True,
            add_completion=False,
            pretty_exceptions_enable=False,
        )
        if summary:
            self.callback()(_declare_common_options)

    def register_command(self, name: str | None = None) -> Callable[[Callable[..., None]], Callable[..., None]]:
        """Return a decorator that registers a command as `name`, and maps its exceptions to exit statuses."""

        def register_function(function: Callable[..., None]) -> Callable[..., None]:
            function = add_rectified_option(function)

            @functools.wraps(function)
            def run_command(**arguments: Any) -> None:
                prepare_streams()
                _log_to_stderr()
                try:
                    with add_install_hint():
                        function(**arguments)
                except typer.Exit:
                    raise
                except BrokenPipeError:
                    # Python flushes standard output again at exit, which would report the broken pipe.
                    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
                    raise typer.Exit(OUTPUT_CLOSED) from None
                except (InputError, OSError, ModuleNotFoundError) as error:
                    print_error(error)
                    raise typer.Exit(BAD_INPUT) from None
                except Exception:
                    lines = redact_urls(traceback.format_exc()).splitlines()
                    print(*map(escape_control_characters, lines), sep="\n", file=sys.stderr)
                    raise typer.Exit(CRASHED) from None

            return self.command(name)(run_command)

        return register_function


def _print_version(is_requested: bool) -> None:
    if is_requested:
        from importlib.metadata import version

        print(f"tfhand {version('tfhand')}")
        raise typer.Exit()


def _declare_common_options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    pass


@contextmanager
def stop_on_signals() -> Iterator[threading.Event]:
    """Yield an event that SIGINT and SIGTERM set, so that work stops between steps.

    The first signal restores the previous handlers, so a second Ctrl-C interrupts immediately.
    """
    stop, signal_numbers = threading.Event(), (signal.SIGINT, signal.SIGTERM)
    previous_handlers = {signal_number: signal.getsignal(signal_number) for signal_number in signal_numbers}

    def restore_handlers() -> None:
        for signal_number, handler in previous_handlers.items():
            signal.signal(signal_number, handler)

    def handle_signal(*_: object) -> None:
        stop.set()
        restore_handlers()

    for signal_number in signal_numbers:
        signal.signal(signal_number, handle_signal)
    try:
        yield stop
    finally:
        restore_handlers()


@contextmanager
def tolerate_output_failures() -> Iterator[None]:
    """Within this context, no write to standard output or error, logging included, can block or raise."""
    try:
        with redirect_to_nonblocking_writers():
            _log_to_stderr()
            yield
    finally:
        _log_to_stderr()


class _TerminalFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return format_message(super().format(record))


def _log_to_stderr() -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_TerminalFormatter())
    for package in ("tfedge", "tffit", "tfexport", "tfhand", "tfpalm"):
        logger = logging.getLogger(package)
        logger.handlers, logger.propagate = [handler], False
        logger.setLevel(logging.INFO)
