"""Source URLs, and the removal of their credentials from text."""

import re

_URL_PATTERN = re.compile(r"[a-z][a-z0-9+.-]+://", re.IGNORECASE)
# `Path` collapses the scheme's two slashes into one.
_URL_START = r"(?<![a-z0-9+.-])[a-z][a-z0-9+.-]+:/+"
_CREDENTIAL_PATTERNS = (
    # Users leave `@`, `/` and spaces in a password unescaped, so this extends to the last `@` before the next URL.
    re.compile(rf"{_URL_START}((?:(?!\s{_URL_START}).)*)@", re.IGNORECASE),
    # Some cameras take credentials in the query or the path, as in /user=admin&password=secret&channel=1.
    re.compile(
        rf"{_URL_START}\S*?(?:pas|pwd|psw|token|secret|key|auth)\w{{0,20}}=(\S+?)(?=(?:#\d+)?:?(?:\s|$))", re.IGNORECASE
    ),
)


def is_url(source: object) -> bool:
    """Return whether `source` is a string that starts with a scheme, such as rtsp://."""
    return isinstance(source, str) and _URL_PATTERN.match(source) is not None


def redact_urls(text: object) -> str:
    """Return `str(text)` with the credentials of each URL in it replaced by `***`. Other text is unchanged.

    Example:
        >>> redact_urls("rtsp://admin:secret@camera/stream")
        'rtsp://***@camera/stream'
    """
    text = str(text)
    if ":/" not in text:
        return text
    # Both patterns are matched against the original text, as a password can contain the other's delimiter.
    spans = sorted(match.span(1) for pattern in _CREDENTIAL_PATTERNS for match in pattern.finditer(text))
    parts, position = [], 0
    for start, end in spans:
        if start >= position:
            parts += [text[position:start], "***"]
        position = max(position, end)
    return "".join(parts) + text[position:]
