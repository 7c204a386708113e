// Runs the page's recognizer in Node, on a gallery in memory. Each line of stdout is a signature call, which the parent
// process answers on stdin, and the last line has the result of each step. An image's `values` is an index of the parent's.
import { createInterface } from "node:readline";
import { InputError } from "../../edge/web/errors.js";
import { Encoder } from "../../edge/web/palms/encoder.js";
import { GuidedCapture } from "../../edge/web/palms/guided_capture.js";
import { PresentationProcessor } from "../../edge/web/palms/presentation.js";
import { Recognizer } from "../../edge/web/palms/recognizer.js";

const lines = createInterface(process.stdin)[Symbol.asyncIterator]();
const readMessage = async () => JSON.parse((await lines.next()).value);
const mapValues = (object, map) => Object.fromEntries(Object.entries(object).map(([key, value]) => [key, map(value)]));
const encodeArray = (values) => Buffer.from(Float32Array.from(values).buffer).toString("base64");
const decodeArray = (text) => new Float32Array(Uint8Array.from(Buffer.from(text, "base64")).buffer);

async function run(signature, inputs) {
  console.log(JSON.stringify({ signature, inputs: mapValues(inputs, encodeArray) }));
  return mapValues(await readMessage(), decodeArray);
}

const { metadata, steps } = await readMessage();
const records = [];
const gallery = { getPalms: async () => records, add: async (palms) => records.push(...palms) };
const recognizer = new Recognizer(new Encoder({ metadata, run, getInputLength: () => Infinity }), gallery);

const ACTIONS = {
  async enroll({ name, images, cropped }) {
    const palms = [];
    for (const image of images) palms.push(await recognizer.encoder.encodeOnlyHand(image, cropped));
    await recognizer.enroll(name, palms);
    return { code: null };
  },
  identify: async ({ images: [image], cropped }) => (await recognizer.identifyImage(image, cropped)).decision,
  async watch({ images, fps }) {
    const decisions = [];
    const onDecision = (decision) => decisions.push({ ...decision, frame: Math.round(processor.nowS * fps) });
    const processor = new PresentationProcessor(recognizer, onDecision);
    for (const [index, image] of images.entries()) await processor.processFrame({ seconds: index / fps, image });
    return decisions;
  },
  async capture({ images, fps }) {
    const capture = new GuidedCapture(recognizer);
    for (const [index, image] of images.entries())
      if (!(await capture.processFrame({ seconds: index / fps, image }))) break;
    return capture.palms.map((palm) => palm.quality);
  },
};

const results = [];
for (const step of steps) {
  const getErrorResult = (error) => (error instanceof InputError ? { code: error.code } : Promise.reject(error));
  results.push(await ACTIONS[step.action](step).catch(getErrorResult));
}
process.stdout.write(`${JSON.stringify({ results })}\n`, () => process.exit());
