"""The prompt for each reason code. The browser page reads the same table, prompts.json."""

import json
from functools import cache
from pathlib import Path


def get_prompt(code: str) -> str:
    """Return the plain text to show the person at the camera.

    Args:
        code: The `code` of an `InputError`, a `Match` or an access event.

    Raises:
        KeyError: If `code` is not a `Reason`.
    """
    return _load_prompts()[code]


@cache
def _load_prompts() -> dict[str, str]:
    return json.loads(Path(__file__).with_suffix(".json").read_text(encoding="utf-8"))
