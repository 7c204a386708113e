"""The generated API reference."""

import ast

import pytest

from scripts import generate_api_reference as generator


def test_api_reference_matches_docstrings():
    is_current = generator.OUTPUT_PATH.read_text(encoding="utf-8") == generator.build_reference()
    assert is_current, "docs/api.md is stale: run `make docs`"


def test_signature_keeps_defaults_and_keyword_only_parameters():
    (function,) = ast.parse("def scale(self, x: int, y: int = 2, *, z: bool = False, **rest: int) -> int: ...").body
    assert generator.format_signature(function) == "scale(x: int, y: int = 2, *, z: bool = False, **rest: int) -> int"


def test_docstring_sections_become_markdown():
    docstring = "Summary.\n\nArgs:\n    x: First\n        continued.\n    y: Second.\n\nNote.\n\nReturns:\n    The sum."
    assert list(generator.format_docstring(docstring)) == [
        "Summary.",
        "**Args:**\n\n- `x`: First continued.\n- `y`: Second.",
        "Note.",
        "**Returns:** The sum.",
    ]


def test_public_name_without_docstring_is_an_error():
    (function,) = ast.parse("def scale(): ...").body
    with pytest.raises(LookupError, match="scale"):
        list(generator.format_definition("### scale", function))
