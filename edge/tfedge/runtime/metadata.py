"""The JSON metadata embedded in a model file, and its checksum."""

import hashlib
import json
from typing import Any

import msgspec

from tfedge.errors import InputError
from tfedge.schema import NewerFormatError, convert_stored

FORMAT_VERSION = 2
METADATA_NAME = "tfhand"
# The checksum is the SHA-256 of the whole file, with this placeholder in the checksum field.
_CHECKSUM_PLACEHOLDER = "0" * 64

# The start and end byte offsets of the metadata in a file.
Span = tuple[int, int]


class _Version(msgspec.Struct):
    format: int


class Header(_Version):
    """The stored keys that the runtime reads from every model. `hands.schema` and `palms.schema` define the others.

    Attributes:
        pipelines: The signatures that are not networks. They have control flow or integer inputs, and run on the CPU.
        graphs: For ONNX, the signature names in order.
        digests: For ONNX, the SHA-256 of each secondary signature file.
        is_part: For ONNX, whether this is a secondary signature file.
    """

    kind: str | None = None
    checksum: str | None = None
    preprocessing: int | None = None
    pipelines: list[str] = []
    graphs: list[str] = []
    digests: dict[str, str] = {}
    is_part: bool = False


def decode_header(metadata: Any) -> Header:
    """Validate the header of parsed `metadata`. The version is read first, since a newer header may differ."""
    if (version := convert_stored(metadata, _Version, "the model's metadata").format) > FORMAT_VERSION:
        raise NewerFormatError.from_finding(f"model format {version}")
    return convert_stored(metadata, Header, "the model's metadata")


def decode_metadata(content: bytes, span: Span) -> dict[str, Any]:
    """Parse the metadata at `span` of `content`, and verify the file's checksum if it has one."""
    try:
        metadata = json.loads(content[slice(*span)])
    except ValueError as error:
        raise InputError("the model's metadata is damaged") from error
    stored_checksum = decode_header(metadata).checksum
    if (
        stored_checksum is not None
        and _compute_checksum(content, content.rfind(stored_checksum.encode(), *span)) != stored_checksum
    ):
        raise InputError("the file is damaged: its checksum does not match its content; copy it again")
    return metadata


def encode_metadata(metadata: dict[str, Any]) -> bytes:
    """Serialize `metadata` with the format version and a placeholder checksum, which `fill_checksum` replaces."""
    return json.dumps(
        {**metadata, "format": FORMAT_VERSION, "checksum": _CHECKSUM_PLACEHOLDER}, allow_nan=False
    ).encode()


def fill_checksum(content: bytes, span: Span) -> bytes:
    """Return `content` with the placeholder checksum within `span` replaced by the file's checksum."""
    key = b'"checksum": "'
    offset = content.rindex(key + _CHECKSUM_PLACEHOLDER.encode(), *span) + len(key)
    return (
        content[:offset] + _compute_checksum(content, offset).encode() + content[offset + len(_CHECKSUM_PLACEHOLDER) :]
    )


def _compute_checksum(content: bytes, offset: int) -> str:
    view = memoryview(content)
    digest = hashlib.sha256(view[:offset])
    digest.update(_CHECKSUM_PLACEHOLDER.encode())
    digest.update(view[offset + len(_CHECKSUM_PLACEHOLDER) :])
    return digest.hexdigest()
