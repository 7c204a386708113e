"""The layout of an `.onnx` model.

ONNX has no signatures, so each has its own file: `M.onnx` is the primary file, and `M.NAME.onnx` is a secondary file (a
*part*). The primary file's metadata is authoritative, and has a digest of each part. In memory and in a gallery, the
files are one zip archive, a *bundle*.
"""

import hashlib
import io
import re
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tfedge.errors import InputError, add_error_context
from tfedge.io.files import validate_file
from tfedge.lazy_imports import import_extra
from tfedge.runtime.metadata import (
    METADATA_NAME,
    Header,
    Span,
    decode_header,
    decode_metadata,
    encode_metadata,
    fill_checksum,
)

# An output that has the name of an input, such as `state`, gets this suffix.
OUTPUT_SUFFIX = "_out"
# In the protobuf encoding, the metadata is last in the file, preceded by its key, its field tag and its varint length.
_METADATA_KEY = METADATA_NAME.encode() + b"\x12"
_METADATA_PREFIX = re.compile(_METADATA_KEY + rb"[\x80-\xff]*[\x00-\x7f]")


def is_bundle(content: bytes) -> bool:
    return content.startswith(b"PK\x03\x04")


def pack_bundle(graphs: Mapping[str, bytes]) -> bytes:
    """Zip `graphs`, the ONNX bytes by signature with the primary first, into a bundle."""
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for signature, graph in graphs.items():
            archive.writestr(zipfile.ZipInfo(signature), graph)
    return buffer.getvalue()


def unpack_bundle(bundle: bytes) -> dict[str, bytes]:
    """Return the ONNX bytes of each signature in `bundle`."""
    try:
        with zipfile.ZipFile(io.BytesIO(bundle)) as archive:
            return {signature: archive.read(signature) for signature in archive.namelist()}
    except (zipfile.BadZipFile, NotImplementedError, RuntimeError, ValueError, EOFError) as error:
        raise InputError(f"the model is damaged ({error})") from error


def read_bundle(path: Path) -> bytes:
    """Read the primary file at `path` and the parts in its directory into a bundle."""
    content = validate_file(path).read_bytes()
    with add_error_context(path):
        header = decode_header(decode_metadata(content, _find_metadata_span(content)))
        if header.is_part:
            raise InputError(f"is one part of a model; give {Path(path.stem).stem}.onnx")
        primary, *parts = header.graphs or _get_legacy_signatures(header)
        graphs = {primary: content}
        for signature in parts:
            part = _get_part_path(path, signature)
            if not part.exists():
                raise InputError(f"needs its part {part.name} beside it; copy all the files that export wrote")
            graphs[signature] = validate_file(part).read_bytes()
    return pack_bundle(graphs)


def get_bundle_files(bundle: bytes, path: Path) -> dict[Path, bytes]:
    """Return the content of each file of `bundle`, by path, with the primary file at `path`."""
    (_, primary), *parts = unpack_bundle(bundle).items()
    return {**{_get_part_path(path, signature): graph for signature, graph in parts}, path: primary}


def read_metadata(bundle: bytes) -> dict[str, Any]:
    """Return the metadata of `bundle`, after verifying the primary file's checksum and each part's digest."""
    (_, primary), *parts = unpack_bundle(bundle).items()
    metadata = decode_metadata(primary, _find_metadata_span(primary))
    header = decode_header(metadata)
    for signature, graph in parts:
        if header.checksum and header.digests.get(signature) != _compute_digest(graph):
            raise InputError(f"its part .{signature}.onnx is damaged, or of another export; copy them all again")
    return metadata


def with_metadata(bundle: bytes, metadata: dict[str, Any]) -> bytes:
    """Return `bundle` with `metadata` set. Parts keep existing metadata, so only the primary file changes."""
    graphs = unpack_bundle(bundle)
    primary, *parts = graphs
    for signature in parts:
        if not _parse_graph(graphs[signature]).metadata_props:
            graphs[signature] = _embed_metadata(graphs[signature], {**metadata, "is_part": True})
    manifest = {
        "graphs": list(graphs),
        "digests": {signature: _compute_digest(graphs[signature]) for signature in parts},
    }
    graphs[primary] = _embed_metadata(graphs[primary], metadata | manifest)
    return pack_bundle(graphs)


def list_operators(bundle: bytes) -> list[str]:
    """Return the type of every op in `bundle`."""
    return [node.op_type for graph in unpack_bundle(bundle).values() for node in _parse_graph(graph).graph.node]


def read_shapes(content: bytes) -> dict[str, dict[str, list[int]]]:
    """Return the input and output shapes of one signature's `content`, which is much faster than loading it."""
    graph = _parse_graph(content).graph
    return {
        direction: {
            value.name.removesuffix(OUTPUT_SUFFIX): [axis.dim_value for axis in value.type.tensor_type.shape.dim]
            for value in values
        }
        for direction, values in (("inputs", graph.input), ("outputs", graph.output))
    }


def _get_legacy_signatures(header: Header) -> list[str]:
    if header.kind == "hand":
        return ["pose", "detect", "points"]
    return ["embed"] if header.preprocessing == 1 else ["embed", "find", "landmarks", "prepare"]


def _get_part_path(path: Path, signature: str) -> Path:
    return path.with_suffix(f".{signature}.onnx")


def _compute_digest(graph: bytes) -> str:
    return hashlib.sha256(graph).hexdigest()


def _embed_metadata(graph: bytes, metadata: dict[str, Any]) -> bytes:
    model = _parse_graph(graph)
    del model.metadata_props[:]
    # Concatenated messages parse as one. This keeps the metadata last, after any local functions.
    trailer = type(model)()
    trailer.metadata_props.add(key=METADATA_NAME, value=encode_metadata(metadata))
    content = model.SerializeToString() + trailer.SerializeToString()
    return fill_checksum(content, _find_metadata_span(content))


def _find_metadata_span(graph: bytes) -> Span:
    """Return the metadata's span in `graph`, without `onnx`, whose import would add almost a second to start-up."""
    header = _METADATA_PREFIX.match(graph, graph.rfind(_METADATA_KEY))
    if not header:
        raise InputError("not an .onnx file from `tfhand export` or `tfpalm export`, or damaged or cut short")
    return header.end(), len(graph)


def _parse_graph(graph: bytes) -> Any:
    onnx = import_extra("onnx", "onnxruntime", "an .onnx model")
    from google.protobuf.message import DecodeError

    try:
        return onnx.load_from_string(graph)
    except DecodeError as error:
        raise InputError("the model is damaged") from error
