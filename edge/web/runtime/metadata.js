// Reading and validating a model file's metadata.
import { InputError } from "../errors.js";
import { findMetadata } from "./tflite_file.js";

const MAX_FORMAT_VERSION = 2;
const CORRUPT_FILE_MESSAGE = "the file is damaged or cut short; copy it again";

/** Return the metadata in the model file `bytes`. Throw an InputError if the file is corrupt or unsupported. */
export async function readMetadata(bytes) {
  let metadata;
  try {
    metadata = findMetadata(bytes);
  } catch {
    throw new InputError(CORRUPT_FILE_MESSAGE);
  }
  if (!metadata) throw new InputError("this is no tfhand model; choose a .tflite from tfhand export or tfpalm export");
  if (metadata.format > MAX_FORMAT_VERSION)
    throw new InputError("the model is newer than this page; build the page again");
  if (metadata.kind === "hand" && !metadata.pipelines?.includes("track"))
    throw new InputError("this hand model is an earlier export, without `track`; run tfhand export again");
  // `crypto.subtle` is available only in a secure context: HTTPS or localhost.
  if (metadata.format > 1 && isSecureContext && !(await verifyChecksum(bytes, metadata.checksum))) {
    throw new InputError(CORRUPT_FILE_MESSAGE);
  }
  return metadata;
}

/** Return whether `checksum` is the SHA-256 of `bytes` with the checksum's own characters replaced by "0". */
async function verifyChecksum(bytes, checksum) {
  const position = new TextDecoder("latin1").decode(bytes).lastIndexOf(checksum);
  const digest = new Uint8Array(
    await crypto.subtle.digest("SHA-256", bytes.slice().fill(0x30, position, position + 64)),
  );
  return Array.from(digest, (byte) => byte.toString(16).padStart(2, "0")).join("") === checksum;
}
