// The layout of a .tflite file, which is a flatbuffer. These are field slots of its tables.
const MODEL = { subgraphs: 8, buffers: 12, metadata: 16, signatures: 18 };
const [METADATA, BUFFER, SIGNATURE] = [{ name: 4, buffer: 6 }, { data: 4 }, { key: 8, subgraph: 12 }];

function createReader(bytes) {
  const view = new DataView(bytes.buffer);
  const readUint32 = (offset) => offset && view.getUint32(offset, true);
  const followOffset = (offset) => offset + view.getUint32(offset, true);
  const readVector = (field) => [followOffset(field) + 4, readUint32(followOffset(field))];
  // The offset is 0 for a field that has its default value.
  const findField = (table, slot) => {
    const vtable = table - view.getInt32(table, true);
    const offset = slot < view.getUint16(vtable, true) ? view.getUint16(vtable + slot, true) : 0;
    return offset && table + offset;
  };
  const readString = (table, slot) =>
    new TextDecoder().decode(new Uint8Array(bytes.buffer, ...readVector(findField(table, slot))));
  const readTables = (slot) => {
    const field = findField(followOffset(0), slot);
    const [start, length] = field ? readVector(field) : [0, 0];
    return Object.assign(
      Array.from({ length }, (_, i) => followOffset(start + 4 * i)),
      { start },
    );
  };
  return { view, readUint32, findField, readString, readTables };
}

/** Parse the metadata entry named "tfhand", if `bytes` are a .tflite file that has one. */
export function findMetadata(bytes) {
  if (new TextDecoder().decode(bytes.subarray(4, 8)) !== "TFL3") return null;
  const { readUint32, findField, readString, readTables } = createReader(bytes);
  const entry = readTables(MODEL.metadata).find((table) => readString(table, METADATA.name) === "tfhand");
  return (
    entry &&
    JSON.parse(readString(readTables(MODEL.buffers)[readUint32(findField(entry, METADATA.buffer))], BUFFER.data))
  );
}

/** Return a copy of `bytes` that has only the signature `key`, which must call no other subgraph. */
export function extractSignature(bytes, key) {
  const { view, readUint32, findField, readString, readTables } = createReader(bytes.slice());
  const [subgraphs, signatures] = [MODEL.subgraphs, MODEL.signatures].map(readTables);
  const signature = signatures.find((table) => readString(table, SIGNATURE.key) === key);
  const indexField = findField(signature, SIGNATURE.subgraph);
  const keepOnly = ({ start }, table) =>
    [1, table - start].forEach((value, i) => view.setUint32(start - 4 + 4 * i, value, true));
  keepOnly(subgraphs, subgraphs[readUint32(indexField)]);
  keepOnly(signatures, signature);
  if (indexField) view.setUint32(indexField, 0, true);
  return new Uint8Array(view.buffer);
}
