"""Normalization and storage encoding of subjects' names."""

import unicodedata

from tfedge.errors import InputError

MAX_NAME_LENGTH = 1000


def normalize_name(name: str) -> str:
    """Return `name` in NFC, so that composed and decomposed accents are equal. Raise `InputError` for a bad length."""
    if not 0 < len(name) <= MAX_NAME_LENGTH:
        raise InputError(f"expected a name of 1 to {MAX_NAME_LENGTH} characters, got {len(name)}")
    return unicodedata.normalize("NFC", name)


def fold_text(text: str) -> str:
    """Return `text` in lower case and without accents, for searching and sorting."""
    if text.isascii():
        return text.lower()
    return "".join(part for part in unicodedata.normalize("NFKD", text.casefold()) if not unicodedata.combining(part))


def encode_name(name: str) -> bytes:
    """Encode the normalized `name` as UTF-8. A BLOB can hold any text, including NUL."""
    return normalize_name(name).encode("utf-8", "surrogatepass")


def decode_name(stored: bytes) -> str:
    return stored.decode("utf-8", "surrogatepass")
