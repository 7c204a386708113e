// Runs a model's signatures on LiteRT.js. `embed` moves to WebGPU after a parity check, and the rest stay on the CPU.
import { getWebGpuDevice, loadAndCompile, loadLiteRt, Tensor } from "@litertjs/core";
import { InputError } from "../errors.js";
import { dot } from "../math.js";
import { readMetadata } from "./metadata.js";
import { extractSignature } from "./tflite_file.js";

// The parity limit is Python's. A GPU is also rejected if it is slower than both the CPU and the frame interval.
const [MIN_COSINE, FRAME_MS] = [0.995, 33];
const ARRAY_TYPES = { float32: Float32Array, int32: Int32Array, uint8: Uint8Array };
const countElements = (shape) => shape.reduce((a, b) => a * b, 1);
let runtime;

export class Model {
  #bytes;
  #cpuModel;
  #gpuModel;

  static async open(bytes) {
    const model = Object.assign(new Model(), { metadata: await readMetadata(bytes) });
    await (runtime ??= loadLiteRt("./")).catch(() => {
      runtime = undefined;
      const message = "its runtime, litert_wasm_internal.wasm, did not download; check the connection and try again";
      throw new InputError(message, "download_failed");
    });
    model.#bytes = bytes;
    model.#cpuModel = await loadAndCompile(bytes, { accelerator: "wasm" }).catch(() => {
      throw new InputError("the model does not load, so it may be damaged; export or copy it again");
    });
    return model;
  }

  getInputLength(signature, name) {
    return countElements(
      this.#cpuModel.signatures[signature].getInputDetails().find((input) => input.name === name).shape,
    );
  }

  /** Run `signature`. `inputs` and the result map tensor names to flat arrays. A short input is padded with zeros. */
  run(signature, inputs) {
    return invokeSignature(this.#gpuModel?.signatures[signature] ?? this.#cpuModel.signatures[signature], inputs);
  }

  /** Move `embed` to WebGPU if that agrees with the CPU on `image`. Return a description of the device. */
  async selectDevice(image, forceGpu) {
    const gpu = getWebGpuDevice();
    if (!gpu || (gpu.adapterInfo?.isFallbackAdapter && !forceGpu)) return "the CPU, as this browser offers no GPU";
    // The accelerator takes every subgraph of a file, and fails on the loops of the other signatures.
    const options = { accelerator: "webgpu", gpuOptions: { precision: "fp32" } };
    const compiled = await loadAndCompile(extractSignature(this.#bytes, "embed"), options);
    const rejectionReason = await checkGpuParity(this.#cpuModel, compiled, image, forceGpu);
    if (rejectionReason) compiled.delete();
    else this.#gpuModel = compiled;
    gpu.lost.then(() => (this.#gpuModel = null));
    return rejectionReason ? `the CPU, as WebGPU ${rejectionReason}` : "WebGPU";
  }
}

async function invokeSignature(signature, arrays) {
  const inputs = {};
  for (const { name, dtype, shape } of signature.getInputDetails()) {
    const array = new ARRAY_TYPES[dtype](countElements(shape));
    array.set(arrays[name]);
    inputs[name] = new Tensor(array, shape);
  }
  const [outputs, values] = [await signature.run(inputs), {}];
  for (const [name, output] of Object.entries(outputs)) values[name] = await output.data();
  for (const tensor of [...Object.values(inputs), ...Object.values(outputs)]) tensor.delete();
  return values;
}

/** Return the reason to reject `gpuModel`, or null. */
async function checkGpuParity(cpuModel, gpuModel, image, forceGpu) {
  // LiteRT.js falls back to the CPU silently.
  if (gpuModel.options.accelerator !== "webgpu") return "cannot run this model";
  const timeEmbedding = async ({ signatures }) => {
    const start = performance.now();
    const { code, embedding } = await invokeSignature(signatures.embed, { image });
    return { values: code ?? embedding, ms: performance.now() - start };
  };
  // The first call on the GPU compiles its shaders.
  const [cpu, , gpu] = [await timeEmbedding(cpuModel), await timeEmbedding(gpuModel), await timeEmbedding(gpuModel)];
  // This is the cosine, but it also fails a wrong scale.
  const similarity = dot(cpu.values, gpu.values) / Math.max(dot(cpu.values, cpu.values), dot(gpu.values, gpu.values));
  if (!(similarity >= MIN_COSINE)) return "gives other answers";
  return forceGpu || gpu.ms < Math.max(cpu.ms, FRAME_MS) ? null : "is slower here";
}
