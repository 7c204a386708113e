"""`tfpalm serve` in a child process on loopback, with a client for it."""

import json
import re
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import httpx

TIMEOUT_S = 120


class ServerProcess(NamedTuple):
    """A running server. `client` sends the admin token."""

    process: subprocess.Popen
    url: str
    token: str
    client: httpx.Client
    data_directory: Path


@contextmanager
def start_server(data_directory, *arguments, verify=True, **popen_options):
    """Yield a `ServerProcess` on a free port. On exit, stop it with SIGTERM unless it has ended."""
    argv = [Path(sys.executable).parent / "tfpalm", "serve", "--data", data_directory, "--port", "0", *arguments]
    with subprocess.Popen(argv, stdout=subprocess.PIPE, text=True, **popen_options) as process:
        try:
            match = re.search(r"https?://[^/]+", process.stdout.readline())
            assert match, f"the server exited with status {process.wait()}"
            token = (data_directory / "admin-token").read_text().strip()
            options = {"headers": {"Authorization": f"Bearer {token}"}, "timeout": TIMEOUT_S, "verify": verify}
            with httpx.Client(base_url=match[0], trust_env=False, **options) as client:
                yield ServerProcess(process, match[0], token, client, data_directory)
            process.terminate()
            process.wait(TIMEOUT_S)
        finally:
            process.kill()


def wait_until(condition):
    """Return the first true result of `condition()`, or raise `TimeoutError` after `TIMEOUT_S`."""
    deadline_s = time.monotonic() + TIMEOUT_S
    while not (result := condition()):
        if time.monotonic() > deadline_s:
            raise TimeoutError(f"the condition was false for {TIMEOUT_S} s")
        time.sleep(0.1)
    return result


@contextmanager
def subscribe_to_decisions(client):
    """Yield an iterator over the decisions from now on, which raises `TimeoutError` after `TIMEOUT_S` without one."""

    def parse_decisions(lines):
        deadline_s = time.monotonic() + TIMEOUT_S
        for line in lines:
            if line == "event: decision":
                yield json.loads(next(lines).removeprefix("data: "))
                deadline_s = time.monotonic() + TIMEOUT_S
            elif time.monotonic() > deadline_s:
                raise TimeoutError(f"no decision for {TIMEOUT_S} s")

    with client.stream("GET", "/api/events") as response:
        lines = response.raise_for_status().iter_lines()
        # The first line is sent once the subscription exists.
        next(lines)
        yield parse_decisions(lines)


def upload_photographs(client, name, *paths, **fields):
    files = [("images", (path.name, path.read_bytes())) for path in paths]
    return client.post("/api/people", data={"name": name, **fields}, files=files)
