"""The keys that every `run.json` has. `tfhand.schema` and `tfpalm.schema` have those of each kind of run."""

import json
from collections.abc import Collection
from typing import Any, ClassVar, Protocol

import msgspec

from tfedge.errors import InputError
from tfedge.schema import NewerFormatError, Schema

RUN_FORMAT = 1


class RunConfig(Protocol):
    """A dataclass that is stored as the `run.json` of runs of one `KIND`."""

    KIND: ClassVar[str]
    SCHEMA: ClassVar[Schema]


class _Version(msgspec.Struct):
    format: int


class _Header(_Version):
    kind: str
    seed: Any
    folds: int = 0


def parse_run_file(content: bytes, kinds: Collection[str]) -> dict[str, Any]:
    """Parse the `content` of a `run.json`, and validate its header.

    Raises:
        NewerFormatError: If its format is above `RUN_FORMAT`.
        InputError: If it is damaged, or describes no run of one of the `kinds`.
    """
    try:
        stored = json.loads(content)
        # A newer format may have another header, so the version is read first.
        version = msgspec.convert(stored, _Version).format
        kind = msgspec.convert(stored, _Header).kind if version <= RUN_FORMAT else None
    except ValueError as error:
        raise InputError(f"damaged or written by another program, so it is not modified ({error})") from error
    if version > RUN_FORMAT:
        raise NewerFormatError.from_finding(f"run format {version}")
    if kind not in kinds:
        raise InputError("was written by another program, so it is not modified; choose another directory")
    return stored


def encode_run_config(config: RunConfig | dict[str, Any]) -> dict[str, Any]:
    """Return `config` as `parse_run_file` would read it back. A dict already has stored keys, `kind` among them."""
    stored = config if isinstance(config, dict) else {"kind": config.KIND, **config.SCHEMA.encode(config)}
    return json.loads(json.dumps({"format": RUN_FORMAT, "notes": {}, **stored}))
