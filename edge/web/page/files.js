// Reading image, depth and model files.
import { decode } from "fast-png";
import { InputError, withErrorContext } from "../errors.js";
import { Model } from "../runtime/model.js";

// MAX_PIXELS is Python's limit.
const [MAX_PIXELS, MAX_BYTES] = [64e6, 2 ** 28];
const [PNG_SIGNATURE, INVALID_DEPTH_VALUES] = [0x89504e47, [32001, 65535]];
const canvas = document.createElement("canvas");

/** Fetch the page asset `name` as a File. */
export async function downloadFile(name) {
  const response = await fetch(name).catch(() => null);
  const content = response?.ok && (await response.blob().catch(() => null));
  if (!content)
    throw new InputError(`${name}: did not download; check the connection and try again`, "download_failed");
  return new File([content], name);
}

export const readModel = (file) => withErrorContext(file.name, async () => Model.open(await readBytes(file)));

export async function readImage(file, maxPixels) {
  const bitmap = await createImageBitmap(validateFileSize(file), { colorSpaceConversion: "none" }).catch(() => {
    throw new InputError("this is not an image that the browser can decode; choose a JPEG or a PNG");
  });
  try {
    checkPixelCount(bitmap.width, bitmap.height);
    return toGrayscaleImage(bitmap, bitmap.width, bitmap.height, maxPixels);
  } finally {
    bitmap.close();
  }
}

/** Convert `source`, a bitmap or a video's current frame, to a grayscale image of at most `maxPixels`. */
export function toGrayscaleImage(source, sourceWidth, sourceHeight, maxPixels) {
  const scale = Math.min(1, Math.sqrt(maxPixels / (sourceWidth * sourceHeight)));
  const [width, height] = [sourceWidth, sourceHeight].map((length) => Math.floor(length * scale) || 1);
  const context = Object.assign(canvas, { width, height }).getContext("2d", { willReadFrequently: true });
  context.imageSmoothingQuality = "high";
  context.drawImage(source, 0, 0, width, height);
  const [{ data }, values] = [context.getImageData(0, 0, width, height), new Uint8Array(width * height)];
  for (let i = 0; i < values.length; i++) {
    values[i] = 0.299 * data[4 * i] + 0.587 * data[4 * i + 1] + 0.114 * data[4 * i + 2] + 0.5;
  }
  return { values, width, height };
}

/** Decode the 16-bit PNG `file` to depth in millimeters. `unitMm` is the size of one stored unit. */
export async function readDepth(file, unitMm) {
  const bytes = await readBytes(file);
  const [header, remedy] = [new DataView(bytes.buffer), "export the camera's raw depth as a 16-bit PNG"];
  if (bytes.length < 24 || header.getUint32(0) !== PNG_SIGNATURE) {
    throw new InputError(`this is not a PNG, and a JPEG cannot hold depth; ${remedy}`);
  }
  checkPixelCount(header.getUint32(16), header.getUint32(20));
  const { data, width, height, depth: bits, channels } = decodePng(bytes);
  if (bits !== 16 || channels !== 1) {
    throw new InputError(`this is not a single-channel 16-bit image, so it holds no depth; ${remedy}`);
  }
  const depth = new Float32Array(data).map((value) => (INVALID_DEPTH_VALUES.includes(value) ? 0 : value * unitMm));
  return { depth, width, height };
}

function decodePng(bytes) {
  try {
    return decode(bytes);
  } catch {
    throw new InputError("the file is damaged or cut short; copy it again");
  }
}

async function readBytes(file) {
  const buffer = await validateFileSize(file)
    .arrayBuffer()
    .catch(() => {
      throw new InputError("the file has changed or gone; choose it again");
    });
  return new Uint8Array(buffer);
}

function validateFileSize(file) {
  if (!file.size) throw new InputError("the file is empty; choose another");
  if (file.size > MAX_BYTES) throw new InputError(`it is over the limit of ${MAX_BYTES >> 20} MB; choose another`);
  return file;
}

function checkPixelCount(width, height) {
  if (width * height > MAX_PIXELS) {
    throw new InputError(`it is over the limit of ${MAX_PIXELS / 1e6} megapixels; save it smaller`);
  }
}
