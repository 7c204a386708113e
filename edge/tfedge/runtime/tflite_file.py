"""The layout of a `.tflite` file. The JSON metadata is an entry of TFLite's metadata table."""

import struct
from typing import Any

import flatbuffers
import numpy as np

from tfedge.errors import InputError
from tfedge.runtime.metadata import METADATA_NAME, Span, decode_metadata, encode_metadata, fill_checksum

# Field slots of the TFLite schema's Model, Metadata and Buffer tables.
_BUFFERS_SLOT, _METADATA_SLOT, _NAME_SLOT, _BUFFER_SLOT, _DATA_SLOT = 12, 16, 4, 6, 4


def read_metadata(content: bytes) -> dict[str, Any]:
    """Return the metadata of `content`, after verifying its checksum. Format 1 has no checksum."""
    metadata = decode_metadata(content, _find_metadata_span(content))
    if metadata["format"] != 1 and metadata.get("checksum") is None:
        raise InputError("the model's metadata is damaged: it has no checksum")
    return metadata


def with_metadata(content: bytes, metadata: dict[str, Any]) -> bytes:
    """Return `content` with `metadata` set or replaced, and a new checksum."""
    from ai_edge_litert import schema_py_generated as schema

    model = schema.ModelT.InitFromPackedBuf(content, 0)
    model.metadata = model.metadata or []
    entry = next((entry for entry in model.metadata if entry.name == METADATA_NAME.encode()), None)
    if entry is None:
        entry = schema.MetadataT(name=METADATA_NAME, buffer=len(model.buffers))
        model.metadata.append(entry)
        model.buffers.append(schema.BufferT())
    model.buffers[entry.buffer].data = np.frombuffer(encode_metadata(metadata), np.uint8)
    packed = serialize_model(model)
    return fill_checksum(packed, _find_metadata_span(packed))


def strip_metadata(content: bytes) -> bytes:
    """Invert `with_metadata`. The result is byte-identical if `serialize_model` produced the original."""
    from ai_edge_litert import schema_py_generated as schema

    try:
        model = schema.ModelT.InitFromPackedBuf(content, 0)
        del model.metadata[-1], model.buffers[-1]
        return serialize_model(model)
    except (struct.error, IndexError, TypeError, ValueError, AttributeError) as error:
        raise InputError("the .tflite file is damaged or cut short") from error


def serialize_model(model: Any) -> bytes:
    """Serialize `model`, a `ModelT` of the TFLite schema's object API."""
    builder = flatbuffers.Builder(2**20)
    builder.Finish(model.Pack(builder), file_identifier=b"TFL3")
    return bytes(builder.Output())


def list_operators(content: bytes) -> list[tuple[str, str]]:
    """Return the name and the output type of every op in `content`."""
    from ai_edge_litert import schema_py_generated as schema

    names, types = ({v: k for k, v in vars(enum).items()} for enum in (schema.BuiltinOperator, schema.TensorType))
    model = schema.ModelT.InitFromPackedBuf(content, 0)
    codes = [max(code.builtinCode, code.deprecatedBuiltinCode) for code in model.operatorCodes]
    return [
        (names[codes[op.opcodeIndex]], types[graph.tensors[op.outputs[0]].type])
        for graph in model.subgraphs
        for op in graph.operators
    ]


def _find_metadata_span(content: bytes) -> Span:
    """Return the metadata's span in `content`, without the generated schema, whose import slows start-up."""
    if content[4:8] != b"TFL3":
        raise InputError("not a .tflite file")
    try:
        model = flatbuffers.Table(content, struct.unpack_from("<I", content)[0])
        for entry in _read_table_vector(model, _METADATA_SLOT):
            if entry.String(entry.Pos + entry.Offset(_NAME_SLOT)) == METADATA_NAME.encode():
                index = entry.GetSlot(_BUFFER_SLOT, 0, flatbuffers.number_types.Uint32Flags)
                buffer = _read_table_vector(model, _BUFFERS_SLOT)[index]
                start = buffer.Vector(buffer.Offset(_DATA_SLOT))
                return start, start + buffer.VectorLen(buffer.Offset(_DATA_SLOT))
    except (struct.error, IndexError, TypeError) as error:
        raise InputError("the .tflite file is damaged or cut short") from error
    raise InputError("this .tflite file was not written by `tfhand export` or `tfpalm export`")


def _read_table_vector(table: flatbuffers.Table, slot: int) -> list[flatbuffers.Table]:
    offset = table.Offset(slot)
    if not offset:
        return []
    start = table.Vector(offset)
    return [flatbuffers.Table(table.Bytes, table.Indirect(start + 4 * i)) for i in range(table.VectorLen(offset))]
