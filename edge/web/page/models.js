// The active models: the bundled ones, until the user selects another.
import { withErrorContext } from "../errors.js";
import { Encoder } from "../palms/encoder.js";
import { Recognizer } from "../palms/recognizer.js";
import { downloadFile, readModel } from "./files.js";
import { showGallery } from "./subjects.js";
import { getElement, setStatus } from "./tasks.js";

const [bundledModels, selected] = [{}, {}];
// `?device=gpu` selects WebGPU regardless of its latency, provided that it passes the parity check.
const forceGpu = new URLSearchParams(location.search).get("device") === "gpu";

// Tasks are serialized, so no model is fetched twice. The next task retries a failed fetch.
const loadBundledModel = async (kind) =>
  (bundledModels[kind] ??= await readModel(await downloadFile(`${kind}.tflite`)));

export const getHandModel = async () => selected.hand ?? loadBundledModel("hand");
export const getRecognizer = async () => (selected.palm ??= await createRecognizer(await loadBundledModel("palm")));

export async function selectModel(file) {
  const model = await readModel(file);
  const { kind } = model.metadata;
  selected[kind] = kind === "hand" ? model : await withErrorContext(file.name, () => createRecognizer(model));
  return kind;
}

/** Select the device of the palm `model` in the background, once. `image` is a sample input of its `embed`. */
export function selectDevice(model, image) {
  model.device ??= model.selectDevice(image, forceGpu).catch(() => "the CPU, as WebGPU cannot run this model");
  model.device.then((device) => setStatus(getElement("palm-device"), `This runs on ${device}.`));
}

async function createRecognizer(model) {
  const pipelineModel = model.metadata.pipeline ? model : await loadBundledModel("palm");
  const recognizer = new Recognizer(new Encoder(model, pipelineModel));
  await showGallery(recognizer.gallery);
  return recognizer;
}
