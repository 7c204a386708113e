"""The stored form of a gesture file: JSON with the joints of each gesture's examples.

Joints are stored, and not features, so that a later release can compare them differently.
"""

import json
from collections.abc import Mapping
from typing import Annotated

import msgspec
import numpy as np

from tfedge.errors import InputError
from tfedge.schema import NewerFormatError, convert_stored

GESTURE_FORMAT = 1
_KIND = "tfhand gestures"
_Coordinate = Annotated[float, msgspec.Meta(ge=-1e4, le=1e4)]
_Joints = Annotated[list[tuple[_Coordinate, _Coordinate, _Coordinate]], msgspec.Meta(min_length=21, max_length=21)]


class _StoredGesture(msgspec.Struct, forbid_unknown_fields=True):
    name: str
    # Each example is 21 joints in MediaPipe's order and the camera's axes, in millimeters from the wrist.
    examples: Annotated[list[_Joints], msgspec.Meta(min_length=1)]


class _StoredHeader(msgspec.Struct):
    format: Annotated[int, msgspec.Meta(ge=1)]


class _StoredFile(_StoredHeader):
    gestures: list[_StoredGesture]


def encode_gestures(examples: Mapping[str, np.ndarray]) -> bytes:
    """Return the file's content for `examples`, the (N, 21, 3) joints of each gesture by name."""
    gestures = [_StoredGesture(name, joints.tolist()) for name, joints in examples.items()]
    return msgspec.json.encode({"kind": _KIND, "format": GESTURE_FORMAT, "gestures": gestures}) + b"\n"


def decode_gestures(content: bytes) -> list[tuple[str, np.ndarray]]:
    """Return each gesture's name and examples (N, 21, 3).

    Raises:
        NewerFormatError: If a newer release wrote `content`.
        InputError: If it is not a gesture file, or is damaged.
    """
    try:
        document = json.loads(content)
    except (ValueError, RecursionError) as error:
        raise InputError(f"not a gesture file, or a damaged one: expected JSON ({error})") from error
    if not isinstance(document, dict) or document.get("kind") != _KIND:
        raise InputError(f'not a gesture file: expected a JSON object with "kind": "{_KIND}"')
    version = convert_stored(document, _StoredHeader, "the gesture file").format
    if version > GESTURE_FORMAT:
        raise NewerFormatError.from_finding(f"gesture format {version}")
    stored = convert_stored(document, _StoredFile, "the gesture file")
    return [(gesture.name, np.array(gesture.examples)) for gesture in stored.gestures]
