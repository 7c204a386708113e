"""Converting dataclasses to and from stored JSON, by tables of keys that are independent of Python names."""

import sys
from collections.abc import Callable, Mapping
from dataclasses import MISSING, dataclass, field, fields, is_dataclass
from functools import cache
from types import UnionType
from typing import Annotated, Any, Literal, TypeVar, Union, get_args, get_origin, get_type_hints

import msgspec

from tfedge.errors import InputError

T = TypeVar("T")

# Numeric settings are finite and non-negative. `--set` accepts `false` for 0 and 0 for `false`, so files hold both.
_SETTING_TYPES: dict[Any, Any] = {
    int: Annotated[int, msgspec.Meta(ge=0)] | bool,
    float: Annotated[float, msgspec.Meta(ge=0, le=sys.float_info.max)] | bool,
    bool: bool | Literal[0, 1],
}


class NewerFormatError(InputError):
    """A file was written by a newer release."""

    @classmethod
    def from_finding(cls, finding: str) -> "NewerFormatError":
        """Build the error for a `finding` such as "run format 2"."""
        return cls(f"{finding} is newer than this release reads; upgrade tfhand")


@dataclass(frozen=True, eq=False)
class Schema:
    """The stored form of a dataclass. Types come from the dataclass's annotations, and msgspec validates them.

    To add a field, give it a default and append its key to `keys`. To rename one, add `{key: new_name}` to `renamed`.

    Attributes:
        description: What the object is, for error messages.
        keys: The stored keys, separated by white space. A released key never changes.
        renamed: The field name of each key that differs from it.
        nested: The schema of each key whose value is or contains a dataclass.
        defaults: The value of a key in files that predate it, where the field's default is free to change.
        is_settings: Numbers are validated as in `validate_setting`.
        ignores_unknown_keys: For the top level of a file. Elsewhere, an unknown key means a newer release.
    """

    description: str
    keys: str
    renamed: Mapping[str, str] = field(default_factory=dict)
    nested: Mapping[str, "Schema"] = field(default_factory=dict)
    defaults: Mapping[str, Any] = field(default_factory=dict)
    is_settings: bool = False
    ignores_unknown_keys: bool = False

    def encode(self, instance: Any) -> dict[str, Any]:
        """Return the fields of the dataclass `instance` under their stored keys."""
        stored = {}
        for name, key in _get_stored_keys(self, instance.__class__).items():
            value = getattr(instance, name)
            stored[key] = _map_leaves(self.nested[key].encode, value) if key in self.nested else value
        return stored

    def decode(self, stored: Any, target: type[T]) -> T:
        """Validate parsed JSON and construct the dataclass `target` from it.

        Raises:
            NewerFormatError: If `stored` has a key that this schema lacks.
            InputError: If a required key is missing, or a value is invalid.
        """
        struct = _define_struct(self, target)  # type: ignore[arg-type]
        return _construct_dataclass(convert_stored(stored, struct, self.description))


def convert_stored(stored: Any, target: type[T], description: str) -> T:
    """Validate parsed JSON as the msgspec type `target`. `description` and the errors are as in `Schema`."""
    try:
        return msgspec.convert(stored, target)
    except msgspec.ValidationError as error:
        if str(error).startswith("Object contains unknown field"):
            raise NewerFormatError.from_finding(f"{description} ({error})") from error
        raise InputError(f"{description} is damaged ({error})") from error


def validate_setting(name: str, value: Any, annotation: Any) -> None:
    """Raise `InputError` unless `value` fits `annotation`, with every number finite and non-negative."""
    try:
        builtin = msgspec.to_builtins(value, enc_hook=lambda scalar: scalar.item())  # NumPy scalars
        msgspec.convert(builtin, _get_setting_type(annotation))
    except (ValueError, AttributeError) as error:
        type_name = annotation.__name__ if annotation in _SETTING_TYPES else annotation
        raise InputError(f"{name}: expected a value of type {type_name}, and none below 0, got {value!r}") from error


@cache
def _get_stored_keys(schema: Schema, target: type) -> dict[str, str]:
    """Return the stored key of each field of `target`, by field name."""
    keys = {schema.renamed.get(key, key): key for key in schema.keys.split()}
    names = [entry.name for entry in fields(target)]
    if orphans := sorted(keys.keys() - names):
        raise TypeError(f"{target.__name__} has no field {orphans[0]!r}; map its key in the schema's `renamed`")
    return {name: keys.get(name, name) for name in names}


@cache
def _define_struct(schema: Schema, target: type) -> Any:
    """Define the msgspec type that validates the stored form of `target`."""
    keys, annotations, members = _get_stored_keys(schema, target), get_type_hints(target), []
    for entry in fields(target):
        key, annotation = keys[entry.name], annotations[entry.name]
        if key in schema.nested:
            annotation = _get_nested_type(schema.nested[key], annotation)
        elif schema.is_settings:
            annotation = _get_setting_type(annotation)
        is_required = entry.default is MISSING and entry.default_factory is MISSING
        default = schema.defaults.get(key, msgspec.NODEFAULT if is_required else msgspec.UNSET)
        members.append((entry.name, annotation, default))
    return msgspec.defstruct(
        target.__name__,
        members,
        namespace={"_target": target},
        rename=keys,
        kw_only=True,
        forbid_unknown_fields=not schema.ignores_unknown_keys,
    )


def _construct_dataclass(value: Any) -> Any:
    """Convert a struct from `_define_struct` to its dataclass. Unset fields take the dataclass's defaults."""
    if not isinstance(value, msgspec.Struct):
        return value
    present = {name: item for name, item in msgspec.structs.asdict(value).items() if item is not msgspec.UNSET}
    return value._target(**_map_leaves(_construct_dataclass, present))  # type: ignore[attr-defined]


def _map_leaves(function: Callable[[Any], Any], value: Any) -> Any:
    """Apply `function` to `value`, or to the values of a dict recursively. None is kept."""
    if isinstance(value, dict):
        return {key: _map_leaves(function, item) for key, item in value.items()}
    return None if value is None else function(value)


def _get_nested_type(schema: Schema, annotation: Any) -> Any:
    def replace_dataclass(leaf: Any) -> Any:
        return _define_struct(schema, leaf) if is_dataclass(leaf) else leaf  # type: ignore[arg-type]

    return _map_types(replace_dataclass, annotation)


@cache
def _get_setting_type(annotation: Any) -> Any:
    return _map_types(lambda leaf: _SETTING_TYPES.get(leaf, leaf), annotation)


def _map_types(function: Callable[[Any], Any], annotation: Any) -> Any:
    """Apply `function` to each non-generic type in `annotation`."""
    origin: Any = get_origin(annotation)
    if origin is None:
        return function(annotation)
    arguments = tuple(_map_types(function, argument) for argument in get_args(annotation))
    return (Union if origin is UnionType else origin)[arguments]
