"""Execution of a user's command on each match."""

import json
import logging
import os
import shlex
import shutil
import signal
import subprocess
import sys
import threading
from contextlib import suppress

from tfedge.access_control.events import AccessEvent
from tfedge.errors import InputError

_PROCESS_TIMEOUT_S, _MAX_CONCURRENT_PROCESSES = 30, 8
_FORWARD_TIMEOUT_S, _MAX_LINE_LENGTH = 0.5, 4096
log = logging.getLogger(__name__)


class MatchHook:
    """A command that runs in the background, with an event as one JSON line on its standard input.

    No shell runs it, so a subject's name cannot inject a command. Its output is forwarded to standard error.

    Args:
        command: A program and its arguments, quoted as in a shell.

    Raises:
        InputError: If `command` cannot be parsed, or its program is not an executable.
    """

    def __init__(self, command: str) -> None:
        try:
            self._argv = [command] if shutil.which(command) else shlex.split(command, posix=os.name == "posix")
        except ValueError as error:
            raise InputError(f"`on_match=`: {command!r} cannot be split into arguments ({error})") from error
        if not (self._argv and shutil.which(self._argv[0])):
            raise InputError(f"`on_match=`: {command!r} does not start with an executable that this user can run")
        self._threads: list[threading.Thread] = []

    def start_process(self, event: AccessEvent) -> None:
        """Start the command with `event` on its standard input, without waiting for it."""
        self._threads = [thread for thread in self._threads if thread.is_alive()]
        if len(self._threads) >= _MAX_CONCURRENT_PROCESSES:
            log.warning(
                "%s was not started, as %d earlier runs have not ended", self._argv[0], _MAX_CONCURRENT_PROCESSES
            )
            return
        self._threads.append(threading.Thread(target=self._run_process, args=(json.dumps(event) + "\n",)))
        self._threads[-1].start()

    def wait_for_processes(self) -> None:
        """Wait for all started processes, so that a relay is not left closed."""
        for thread in self._threads:
            thread.join()

    def _run_process(self, line: str) -> None:
        program = self._argv[0]
        # The program writes to a pipe of its own, so that a full or closed standard error cannot block or kill it.
        read_descriptor, write_descriptor = os.pipe()
        forwarder = threading.Thread(target=_forward_to_stderr, args=(read_descriptor,), daemon=True)
        forwarder.start()
        try:
            process = subprocess.Popen(
                self._argv,
                stdin=subprocess.PIPE,
                stdout=write_descriptor,
                stderr=write_descriptor,
                start_new_session=True,
            )
        except OSError as error:
            log.warning("%s could not be started (%s)", program, error)
            return
        finally:
            os.close(write_descriptor)
        try:
            process.communicate(line.encode(), _PROCESS_TIMEOUT_S)
        except subprocess.TimeoutExpired:
            _kill_process_group(process)
            log.warning("%s was stopped after %g s", program, _PROCESS_TIMEOUT_S)
        else:
            if process.returncode:
                log.warning("%s failed with status %d", program, process.returncode)
        # A background process that the program started may hold the pipe open.
        forwarder.join(_FORWARD_TIMEOUT_S)


def _forward_to_stderr(descriptor: int) -> None:
    with open(descriptor, errors="replace") as pipe:
        while line := pipe.readline(_MAX_LINE_LENGTH):
            with suppress(OSError, ValueError):
                sys.stderr.write(line.removesuffix("\n") + "\n")


def _kill_process_group(process: "subprocess.Popen[bytes]") -> None:
    with suppress(OSError):
        if os.name == "posix":
            os.killpg(process.pid, signal.SIGKILL)
        process.kill()
    process.communicate()
