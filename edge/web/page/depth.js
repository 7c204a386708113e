// The page section that estimates hand poses in a depth frame.
import { InputError, withErrorContext } from "../errors.js";
import { decimateFrame, findHands } from "../hands/hand.js";
import { drawOverlay } from "./drawing.js";
import { downloadFile, readDepth } from "./files.js";
import { getHandModel } from "./models.js";
import { getElement, setStatus, enqueueTask } from "./tasks.js";

const SAMPLE_CAMERA = [476, 476, 319.5, 239.5];
// Plausibility limits on a pinhole camera's field of view and principal point, as in Python.
const [MAX_NORMALIZED_COORDINATE, MAX_PRINCIPAL_POINT_OFFSET] = [6, 0.14];
const output = getElement("hands");

export function setUpDepth() {
  for (const id of ["camera", "unit", "frame"]) getElement(id).addEventListener("change", showHands);
}

/** Estimate and draw the hands in the selected frame or, if there is none, in the sample frame. */
export function showHands() {
  const [file] = getElement("frame").files;
  getElement("hand-picture").hidden = true;
  return enqueueTask(output, file ? `Reading ${file.name}…` : "Loading the hand model…", async () => {
    const model = await getHandModel();
    const fullFrame = file ? await readSelectedFrame(file) : await loadSampleFrame();
    const frame = decimateFrame(fullFrame, model.getInputLength("track", "depth"));
    const hands = await findHands(model, frame);
    drawHands(frame, hands, model.metadata.skeleton.parents);
    const descriptions = hands.map(
      ({ side, score }) => `a ${side > 0 ? "right" : "left"} hand (score ${score.toFixed(2)})`,
    );
    const text = descriptions.join(" and ") || "no hand. If there is one, check the camera and the depth unit";
    setStatus(output, `${file?.name ?? "The sample, which is simulated,"} shows ${text}.`, "plain", hands);
  });
}

const loadSampleFrame = async () => ({
  ...(await readDepth(await downloadFile("sample.png"), 1)),
  camera: SAMPLE_CAMERA,
});

async function readSelectedFrame(file) {
  const unitMm = Number(getElement("unit").value.replace(",", "."));
  if (!(unitMm > 0 && unitMm < Infinity))
    throw new InputError("Depth unit: type a positive number, such as 1 or 0.125");
  const frame = await withErrorContext(file.name, () => readDepth(file, unitMm));
  return { ...frame, camera: await withErrorContext("Camera", () => parseCamera(frame, getElement("camera").value)) };
}

function parseCamera({ width, height }, text) {
  const tokens = text
    .replace(/[()[\]{}]/g, " ")
    .trim()
    .split(/\s*[,;]\s*|\s+/);
  const numbers = tokens.map((token) => (token ? Number(token) : NaN));
  const isMatrix = numbers.length === 9 && [1, 3, 6, 7, 8].map((index) => numbers[index]).join() === "0,0,0,0,1";
  const camera = isMatrix ? [0, 4, 2, 5].map((index) => numbers[index]) : numbers;
  if (camera.length !== 4 || !camera.every((value) => value > 0 && value < Infinity)) {
    throw new InputError("type four positive numbers, fx, fy, cx and cy, in pixels, such as 365, 365, 256, 212");
  }
  const [fx, fy, cx, cy] = camera;
  if (Math.max(width / fx, height / fy) > 2 * MAX_NORMALIZED_COORDINATE) {
    throw new InputError(`a focal length of ${Math.min(fx, fy)} is impossible here; type it in pixels`);
  }
  if (Math.max(Math.abs(cx / width - 0.5), Math.abs(cy / height - 0.5)) > MAX_PRINCIPAL_POINT_OFFSET) {
    throw new InputError(`its centre does not suit a frame of ${width}x${height}; type the numbers for that size`);
  }
  return camera;
}

function drawHands({ depth, width, height }, hands, parents) {
  const values = new Uint8ClampedArray(depth.map((z) => z && 90_000 / z));
  const bones = hands.flatMap(({ pixels, side }) =>
    pixels.map((point, i) => [side > 0 ? "#ff781e" : "#28beff", [pixels[parents[i]] ?? point, point]]),
  );
  drawOverlay(getElement("hand-picture"), { values, width, height }, bones);
}
