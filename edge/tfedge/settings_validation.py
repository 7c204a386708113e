"""Validation of user-supplied settings."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import fields
from typing import Any

from tfedge.errors import InputError
from tfedge.schema import validate_setting


def check_setting_names(names: Iterable[str], known: Collection[str]) -> None:
    """Raise `InputError` if any of `names` is not in `known`."""
    if unknown := set(names) - set(known):
        raise InputError(f"unknown setting {min(unknown)!r}; the settings are {', '.join(known)}")


def check_fields(settings: Any, choices: Mapping[str, tuple[Any, ...]], positive: Collection[str] = ()) -> None:
    """Raise `InputError` unless each field of the dataclass `settings` fits its type and its `choices`.

    Numbers must be non-negative, and the fields named in `positive` must be non-zero.
    """
    for field in fields(settings):
        value = getattr(settings, field.name)
        if field.name in choices and value not in choices[field.name]:
            raise InputError(f"{field.name}: expected one of {', '.join(map(str, choices[field.name]))}, got {value!r}")
        validate_setting(field.name, value, field.type)
        if field.name in positive and value == 0:
            raise InputError(f"{field.name}: expected more than 0")
