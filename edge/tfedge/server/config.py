"""The server's settings, from a TOML file and from flags."""

import ipaddress
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated

import msgspec
from msgspec import Meta, Struct, field

from tfedge.errors import InputError, add_error_context
from tfedge.io.files import validate_file
from tfedge.io.sources import is_live, is_stream
from tfedge.io.urls import redact_urls
from tfedge.palms.gallery.permissions import validate_door_name

_TopicPrefix = Annotated[str, Meta(pattern=r"^[A-Za-z0-9_-]+(/[A-Za-z0-9_-]+)*\Z", max_length=100)]


class DoorConfig(Struct, forbid_unknown_fields=True):
    """A table `[doors.NAME]`. docs/server.md describes the keys of all tables."""

    source: str = ""
    allow_2d: bool = False
    require_badge: bool = False
    badge_timeout_s: Annotated[float, Meta(gt=0, le=60)] = 8.0
    on_match: str | None = None


class MqttConfig(Struct, forbid_unknown_fields=True):
    """The table `[mqtt]`."""

    host: Annotated[str, Meta(pattern=r"^[^/@\s]+\Z")]
    port: Annotated[int, Meta(ge=1, le=65535)] | None = None
    username: str | None = None
    password: str | None = None
    tls: bool = False
    ca_file: str | None = None
    prefix: _TopicPrefix = "tfpalm"
    discovery: bool = True
    discovery_prefix: _TopicPrefix = "homeassistant"


class ServerConfig(Struct, forbid_unknown_fields=True):
    """The top-level keys."""

    host: str = "127.0.0.1"
    port: Annotated[int, Meta(ge=0, le=65535)] = 8000
    certificate: str | None = None
    private_key: str | None = None
    proxies: list[str] = field(default_factory=list)
    key: str | None = None
    model: str | None = None
    device: str = "cpu"
    on_match: str | None = None
    session_hours: Annotated[float, Meta(gt=0, le=24 * 365)] = 12.0
    max_upload_mb: Annotated[int, Meta(ge=1)] = 32
    max_requests_per_s: Annotated[int, Meta(ge=1)] = 50
    doors: dict[str, DoorConfig] = field(default_factory=dict)
    mqtt: MqttConfig | None = None


def load_config(path: Path | None, door_arguments: Iterable[str] = (), **overrides: object) -> ServerConfig:
    """Return the validated settings.

    Args:
        path: A TOML file, or None for the defaults.
        door_arguments: Each is NAME=SOURCE, which adds a door or overrides the `source` of one in the file.
        overrides: Values of top-level keys. None leaves a key unchanged.

    Raises:
        InputError: If a key or a value is invalid, or if the settings would expose tokens on a network.
    """
    config = _read_config(path) if path else ServerConfig()
    for key, value in overrides.items():
        if value is not None:
            setattr(config, key, value)
    seen_names = set()
    for argument in door_arguments:
        name, separator, source = argument.partition("=")
        if not separator:
            raise InputError("`door=`: expected NAME=SOURCE, such as front=realsense")
        if validate_door_name(name) in seen_names:
            raise InputError(f"`door=`: {name} is given twice")
        seen_names.add(name)
        config.doors.setdefault(name, DoorConfig()).source = source
    for name, door in config.doors.items():
        with add_error_context(f"door {validate_door_name(name)}"):
            _validate_source(door.source)
    _validate_network(config)
    return config


def is_loopback(host: str) -> bool:
    """Return whether `host` is localhost or a loopback address. No name is resolved."""
    try:
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


def _read_config(path: Path) -> ServerConfig:
    content = validate_file(path).read_bytes()
    try:
        return msgspec.toml.decode(content.removeprefix(b"\xef\xbb\xbf"), type=ServerConfig)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise InputError(f"{path}: {redact_urls(error)}") from None


def _validate_source(source: str) -> None:
    if not source:
        raise InputError("has no source")
    if not is_live(source) and not Path(source).exists():
        # A URL whose scheme is mistyped is not recognized as one, so its password would not be redacted.
        raise InputError(f"{redact_urls(source).rpartition('@')[2]}: no such camera, file or directory")
    if not is_stream(source):
        raise InputError(f"{source}: expected a camera or a recording; `tfpalm identify --watch` watches a directory")


def _validate_network(config: ServerConfig) -> None:
    if config.private_key and not config.certificate:
        raise InputError("private_key is set without certificate")
    for proxy in config.proxies:
        try:
            ipaddress.ip_network(proxy)
        except ValueError as error:
            raise InputError(f"proxies: {error}") from None
    if not (is_loopback(config.host) or config.certificate or config.proxies):
        raise InputError(
            f"host {config.host!r} is not a loopback address, so tokens and images would cross the network "
            "unencrypted; set certificate and private_key in the `config=` file, or list an HTTPS proxy in proxies"
        )
