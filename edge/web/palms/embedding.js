// What a global-embedding model's file lacks: `project_photo` of tfedge/palms/embedding/projection.py, and a matcher.
import { AcquisitionError } from "../errors.js";
import { dot, range, sum } from "../math.js";

const computeMeanSquare = (values) => dot(values, values) / values.length;

/** Compute the signature `match` or `fuse` for embeddings. Their lengths are arbitrary. */
export function runEmbeddingSignature(signature, { probe, template, count, code }) {
  const normalize = (values, norm = Math.sqrt(dot(values, values))) => values.map((value) => value / norm);
  if (signature === "fuse") {
    const addend = normalize(code);
    return { template: (count[0] > 1 ? template : normalize(template)).map((value, i) => value + addend[i]) };
  }
  const score = [dot(probe, template) / Math.sqrt(dot(probe, probe) * dot(template, template))];
  return { score, forward_score: score, alignment: [0] };
}

export function projectPhoto(image, size) {
  const createGaussianKernel = (sigma) => (d) => (d < 4 * sigma ? Math.exp(-0.5 * (d / sigma) ** 2) : 0);
  const applyBlur = (values, sigma) =>
    resampleImage({ values, width: size, height: size }, size, createGaussianKernel(sigma)).values;
  const applyHighPass = (values, sigma) => applyBlur(values, sigma).map((lowPass, i) => values[i] - lowPass);

  const resized = resampleImage(image, size, (d) => Math.max(1 - d, 0)).values;
  const maxValue = resized.reduce((a, b) => Math.max(a, b));
  const lines = applyHighPass(resized, size / 20).map((value) => value / maxValue);
  const [energy, blurred] = [computeMeanSquare(lines), applyBlur(lines, size / 80)];
  const isInner = (position) => position >= Math.floor(size / 8) && position < size + Math.floor(-size / 8);
  const bandPass = applyHighPass(blurred, size / 30).filter(
    (_, i) => isInner(i % size) && isInner(Math.floor(i / size)),
  );
  if (!(bandPass.map(Math.abs).sort()[bandPass.length >> 1] >= 1e-3 && computeMeanSquare(blurred) >= 0.25 * energy)) {
    throw new AcquisitionError("low_quality");
  }
  const squares = lines.map((value) => value * value);
  return applyBlur(squares, size / 12).map((local, i) => lines[i] / Math.sqrt(local + 0.1 * energy));
}

/** Resample `image` to `size` x `size`. `kernel` maps a distance to a weight, and the weights are normalized. */
function resampleImage(image, size, kernel) {
  function resampleRowsAndTranspose({ values, width, height }) {
    const [scale, result] = [width / size, new Float32Array(size * height)];
    for (const i of range(size)) {
      const weights = range(width).map((x) => kernel(Math.abs((i + 0.5) * scale - 0.5 - x) / Math.max(scale, 1)));
      const [support, total] = [range(width).filter((x) => weights[x]), sum(weights)];
      for (const y of range(height)) {
        for (const x of support) result[i * height + y] += (values[y * width + x] * weights[x]) / total;
      }
    }
    return { values: result, width: height, height: size };
  }
  return resampleRowsAndTranspose(resampleRowsAndTranspose(image));
}
