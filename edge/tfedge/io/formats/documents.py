"""JSON, YAML and XML calibration documents, parsed in bounded time."""

import json
import re
from contextlib import suppress
from typing import Any

from tfedge.errors import InputError

_MAX_NODES, _MAX_NESTING = 200_000, 32


def parse_document(text: str, is_xml: bool = False) -> Any:
    """Return the mappings, lists and scalars in `text`. Numbers may be strings. Raise `InputError` if it is invalid."""
    from xml.etree import ElementTree

    import yaml

    try:
        if is_xml:
            _check_node_count(text.count("<"))
            return _convert_element(ElementTree.fromstring(text))
        # OpenCV's JSON is not strictly valid, but is valid YAML.
        with suppress(ValueError):
            document = json.loads(text)
            _check_node_count(text.count(":"))
            return document
        return _parse_yaml(yaml, text)
    except InputError:
        raise
    except (yaml.YAMLError, ElementTree.ParseError, RecursionError, ValueError) as error:
        raise InputError(f"expected JSON, YAML or XML ({' '.join(str(error).split())[:160]})") from error


def normalize_key(key: Any) -> str:
    """Return `key` in lowercase without punctuation, so that cameraMatrix and camera_matrix are equal."""
    return re.sub(r"[^a-z0-9]", "", str(key).lower())


def _convert_element(element: Any) -> Any:
    return {child.tag: _convert_element(child) for child in element} if len(element) else (element.text or "").split()


def _parse_yaml(yaml: Any, text: str) -> Any:
    """Return the first document that is not empty. `rostopic echo` prints one for each message."""
    # The base loader ignores tags, such as OpenCV's. That also writes a non-standard directive, and JSON with tabs.
    loader, text = yaml.CBaseLoader, re.sub(r"%YAML[: ]1\.\d", "", text).expandtabs(2)
    # libyaml composes recursively, so the nesting is checked on its events first.
    nesting, has_content = 0, False
    for node_count, event in enumerate(yaml.parse(text, loader)):
        nesting += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
        has_content = has_content or nesting > 0
        _check_node_count(node_count)
        if isinstance(event, yaml.AliasEvent) or nesting > _MAX_NESTING:
            raise InputError(f"expected YAML without aliases, and with at most {_MAX_NESTING} levels")
        if has_content and not nesting:
            return next(document for document in yaml.load_all(text, loader) if not isinstance(document, str))
    return {}


def _check_node_count(node_count: int) -> None:
    if node_count > _MAX_NODES:
        raise InputError(f"it has more than the limit of {_MAX_NODES:,} entries for a calibration")
