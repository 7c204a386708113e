"""Running the server on a socket until a signal stops it."""

import socket
import ssl
import sys
import threading
from collections.abc import Callable
from pathlib import Path
from types import FrameType

import uvicorn

from tfedge.errors import InputError
from tfedge.io.files import validate_file
from tfedge.server.app import create_app
from tfedge.server.config import ServerConfig
from tfedge.server.data_directory import DataDirectory
from tfedge.server.site import Site

_SHUTDOWN_TIMEOUT_S = 5
# A door's thread releases the GIL many times in each frame, and by default waits up to 5 ms to get it back.
_SWITCH_INTERVAL_S = 0.0005


class _SiteServer(uvicorn.Server):
    """Stops the site on a signal. That ends the event streams, for which uvicorn would otherwise wait."""

    def __init__(self, config: uvicorn.Config, site: Site) -> None:
        super().__init__(config)
        self._site = site

    async def on_tick(self, counter: int) -> bool:
        return await super().on_tick(counter) or self._site.stop.is_set()

    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        self._site.stop.set()
        super().handle_exit(sig, frame)


def run_server(
    config: ServerConfig, data_path: Path, stop: threading.Event, on_ready: Callable[[str, DataDirectory], None]
) -> None:
    """Serve until `stop` is set, or until SIGINT or SIGTERM, which uvicorn raises again after its shutdown.

    Args:
        config: Settings from `load_config`.
        data_path: The data directory.
        stop: Ends the server, also if it was set while the gallery was loading.
        on_ready: Called with the server's URL and its files, once it is listening.

    Raises:
        InputError: If the certificate, the address or the data directory is unusable.
    """
    _validate_certificate(config)
    with _open_socket(config) as listener:
        directory = DataDirectory(data_path, config.key)
        site = Site(config, directory, stop)
        uvicorn_config = uvicorn.Config(
            create_app(site),
            ssl_certfile=config.certificate,
            ssl_keyfile=config.private_key,
            # Paths hold names, which must not outlive a removal in the system's journal.
            access_log=False,
            log_config=None,
            lifespan="off",
            ws="none",
            proxy_headers=False,
            server_header=False,
            timeout_graceful_shutdown=_SHUTDOWN_TIMEOUT_S,
        )
        sys.setswitchinterval(_SWITCH_INTERVAL_S)
        with site:
            on_ready(_format_url(config, listener.getsockname()[1]), directory)
            _SiteServer(uvicorn_config, site).run([listener])


def _validate_certificate(config: ServerConfig) -> None:
    if not config.certificate:
        return
    paths = [validate_file(path) for path in (config.certificate, config.private_key or config.certificate)]
    try:
        # Without a password, OpenSSL would prompt for that of an encrypted key.
        ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(paths[0], paths[1], password="")
    except OSError as error:
        raise InputError(f"{paths[0]}, {paths[1]}: expected a PEM certificate and its private key ({error})") from error


def _open_socket(config: ServerConfig) -> socket.socket:
    family = socket.AF_INET6 if ":" in config.host else socket.AF_INET
    try:
        listener = socket.create_server((config.host, config.port), family=family)
    except OSError as error:
        raise InputError(f"cannot listen on {config.host}, port {config.port} ({error}); try `port=`") from error
    # Accepted sockets inherit this. Without it, a response's body waits 40 ms for the acknowledgement of its headers.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def _format_url(config: ServerConfig, port: int) -> str:
    host = socket.gethostname() if config.host in ("", "0.0.0.0", "::") else config.host
    return f"{'https' if config.certificate else 'http'}://{f'[{host}]' if ':' in host else host}:{port}/"
