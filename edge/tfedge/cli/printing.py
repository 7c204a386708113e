"""Printing results and errors."""

import json
import re
import sys
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from tfedge.errors import AcquisitionError, InputError, Reason, escape_control_characters
from tfedge.io.urls import redact_urls
from tfedge.palms.prompts import get_prompt

# Matches a parameter in a library message, such as `cropped=True` or `camera=`. `_FLAG_NAMES` has the flags whose names
# differ from their parameters'.
_PARAMETER = re.compile(r"`([a-z][a-z0-9_]*)=(?:True)?`")
_FLAG_NAMES = {"replace": "force", "depth_unit_mm": "depth-unit", "max_age_s": "max-age"}


def format_message(message: object) -> str:
    """Return a library message for the terminal: each parameter in backticks as its flag, and URLs redacted."""
    text = redact_urls(message)
    return escape_control_characters(
        _PARAMETER.sub(lambda match: "--" + _FLAG_NAMES.get(match[1], match[1].replace("_", "-")), text)
    )


def print_error(error: object) -> None:
    """Print `error` to standard error, with its reason code and, for a failure to acquire, its user prompt."""
    suffix = ""
    if isinstance(error, AcquisitionError):
        suffix = f" [{error.code}: {get_prompt(error.code)}]"
    elif isinstance(error, InputError) and error.code is not Reason.BAD_INPUT:
        suffix = f" [{error.code}]"
    print(f"error: {format_message(error)}{suffix}", file=sys.stderr)


def print_result(result: Mapping[str, Any], as_json: bool) -> None:
    """Print `result` as a JSON object if `as_json`, or else as aligned name-value lines."""
    if as_json:
        print(json.dumps(result), flush=True)
        return
    rows = list(_flatten_result(result))
    width = max(len(name) for name, _ in rows)
    print("\n".join(f"{name:<{width}}  {value}".rstrip() for name, value in rows), flush=True)


def print_row(row: Mapping[str, Any], as_json: bool) -> None:
    """Print `row` on one line, as JSON if `as_json`, and flush."""
    line = json.dumps(row) if as_json else "  ".join(f"{name}: {_format_value(value)}" for name, value in row.items())
    print(line, flush=True)


def print_table(rows: Iterable[Mapping[str, Any]], columns: Sequence[str], as_json: bool) -> None:
    """Print the `columns` of `rows` as a table or, if `as_json`, all their keys as JSON lines."""
    if as_json:
        for row in rows:
            print_row(row, True)
        return
    from rich.console import Console
    from rich.table import Table

    table = Table(*columns, box=None)
    for row in rows:
        table.add_row(*(_format_value(row.get(column)) for column in columns))
    Console(markup=False, emoji=False, width=160).print(table)


def _flatten_result(result: Mapping[str, Any], indent: str = "") -> Iterable[tuple[str, str]]:
    for name, value in result.items():
        if isinstance(value, Mapping):
            yield indent + _format_value(name), ""
            yield from _flatten_result(value, indent + "  ")
        else:
            yield indent + _format_value(name), _format_value(value)


def _format_value(value: Any) -> str:
    """Format `value` for the terminal, escaping control characters, which user-supplied names may contain."""
    if isinstance(value, list | tuple):
        return ", ".join(map(_format_value, value))
    text = "-" if value is None else f"{value:.5g}" if isinstance(value, float) else str(value)
    return escape_control_characters(text)
