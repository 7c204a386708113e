"""The command that runs a site's doors. It imports the server only when it runs."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from tfedge.cli.application import App, stop_on_signals, tolerate_output_failures
from tfedge.lazy_imports import import_extra

if TYPE_CHECKING:
    from tfedge.server.data_directory import DataDirectory

_SERVER_MODULES = ("fastapi", "uvicorn", "python_multipart", "paho.mqtt.client")
app = App("")


@app.register_command()
def serve(
    data: Annotated[Path, typer.Option(help="The directory of the gallery, its key and the tokens. It is created.")],
    doors: Annotated[
        list[str] | None,
        typer.Option("--door", metavar="NAME=SOURCE", help="A door and its camera or recording. May be repeated."),
    ] = None,
    config_path: Annotated[
        Path | None, typer.Option("--config", help="A TOML file, for MQTT, HTTPS and each door's settings.")
    ] = None,
    host: Annotated[
        str | None, typer.Option(help="Default: 127.0.0.1. Any other network needs a certificate or a proxy.")
    ] = None,
    port: Annotated[int | None, typer.Option(min=0, max=65535, help="Default: 8000. 0 selects a free port.")] = None,
    on_match: Annotated[
        str | None, typer.Option(help="A program to run on each match, with the decision and its door as JSON.")
    ] = None,
) -> None:
    """Run several doors on one gallery, with an admin page, an HTTP API and MQTT."""
    for module in _SERVER_MODULES:
        import_extra(module, "server", "`tfpalm serve`")
    from tfedge.server.config import load_config
    from tfedge.server.runner import run_server

    config = load_config(config_path, doors or (), host=host, port=port, on_match=on_match)
    with tolerate_output_failures(), stop_on_signals() as stop:
        run_server(config, data, stop, _print_address)


def _print_address(url: str, directory: "DataDirectory") -> None:
    print(f"Open {url} and log in with the token in {directory.admin_token_path}")
    print(f"Keep a copy of {directory.key_path} elsewhere: no backup opens without it", file=sys.stderr)
