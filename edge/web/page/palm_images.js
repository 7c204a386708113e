// Enrollment, identification and verification from image files.
import { InputError, withErrorContext } from "../errors.js";
import { formatScore, showDecision } from "./decisions.js";
import { drawOverlay } from "./drawing.js";
import { downloadFile, readImage } from "./files.js";
import { getRecognizer, selectDevice } from "./models.js";
import { stopCamera } from "./palm_camera.js";
import { ENROLL_FIRST_PROMPT, enrollSubject, isGalleryEmpty } from "./subjects.js";
import { getElement, onFilesSelected, yieldToBrowser, setStatus, enqueueTask } from "./tasks.js";

const CORNERS = [-1, 1, 1, -1, -1].map((x, i) => [x, i % 4 < 2 ? -1 : 1]);
const [decisionOutput, enrollmentOutput, comparisonOutput] = ["answer", "enrolment", "comparison"].map(getElement);

export function showSamplePalm() {
  getElement("palm-picture").hidden = true;
  return enqueueTask(decisionOutput, "Loading the palm model…", async () => {
    const { encoder } = await getRecognizer();
    const prompt = isGalleryEmpty() ? ENROLL_FIRST_PROMPT : "Now try your own.";
    if (encoder.needsCrops) return setStatus(decisionOutput, `This model takes crops of palms. ${prompt}`);
    const image = await readImage(await downloadFile("sample.jpg"), encoder.maxPixels);
    const { side, palmRoi, image: lines } = await encoder.encode(image);
    selectDevice(encoder.model, lines);
    drawPalm(image, palmRoi);
    setStatus(decisionOutput, `The sample, which is simulated, shows a ${side} palm. ${prompt}`, "plain", { side });
  });
}

export function setUpImageInputs() {
  onFilesSelected(getElement("probe"), ([file]) =>
    enqueueImageTask(decisionOutput, `Reading ${file.name}…`, () => identifyFile(file)),
  );
  onFilesSelected(getElement("photographs"), (files) =>
    enqueueImageTask(enrollmentOutput, "Reading the photographs…", () => enrollFiles(files)),
  );
  for (const id of ["first", "second", "cropped"]) getElement(id).addEventListener("change", compareSelectedImages);
}

/** Stop the camera, which writes to the same outputs, and run `task`. Both move `output`, so scroll it into view. */
async function enqueueImageTask(output, busyText, task) {
  stopCamera();
  await enqueueTask(output, busyText, task);
  output.scrollIntoView({ block: "nearest" });
}

export async function compareSelectedImages() {
  const fields = ["first", "second"];
  const files = fields.map((id) => getElement(id).files[0]);
  if (!files.every(Boolean)) return setStatus(comparisonOutput, "");
  await enqueueTask(comparisonOutput, "Comparing…", async () => {
    const [recognizer, palms, errors] = [await getRecognizer(), [], []];
    for (const [index, file] of files.entries()) {
      const label = `${file.name} (the ${fields[index]} photograph)`;
      await processImage(file, label, async (...input) => palms.push(await recognizer.encoder.encode(...input))).catch(
        (error) => (error instanceof InputError ? errors.push(error) : Promise.reject(error)),
      );
    }
    if (errors.length) throw new InputError(errors.map((error) => error.message).join(". "), errors[0].code);
    const result = await recognizer.verify(...palms);
    const text = result.match ? "The same palm" : "Different palms";
    setStatus(comparisonOutput, `${text} (${formatScore(result)}).`, result.match ? "good" : "bad", result);
  });
}

async function identifyFile(file) {
  getElement("palm-picture").hidden = true;
  const recognizer = await getRecognizer();
  await processImage(file, file.name, async (image, cropped) => {
    const { palm, decision } = await recognizer.identifyImage(image, cropped);
    drawPalm(image, palm.palmRoi);
    showDecision(decision, `${file.name}: `);
  });
}

async function enrollFiles(files) {
  const recognizer = await getRecognizer();
  const [name, samples] = [await recognizer.validateNewName(getElement("name").value), []];
  // A phone's camera may give every photograph the same file name.
  const hasUniqueNames = new Set(files.map((file) => file.name)).size === files.length;
  for (const [index, file] of files.entries()) {
    const label = hasUniqueNames ? file.name : `${file.name} (photograph ${index + 1})`;
    samples.push({
      ...(await processImage(file, label, (...input) => recognizer.encoder.encodeOnlyHand(...input))),
      label,
    });
  }
  await enrollSubject(recognizer, name, samples);
}

/** Return `callback(image, cropped)` for the image in `file`. Any InputError names `label`. */
function processImage(file, label, callback) {
  return withErrorContext(label, async () => {
    const image = await readImage(file, (await getRecognizer()).encoder.maxPixels);
    await yieldToBrowser();
    return callback(image, getElement("cropped").checked).catch((error) => {
      if (error.code === "no_hand") error.message += ", or tick the box for crops";
      throw error;
    });
  });
}

function drawPalm(image, palmRoi) {
  const [x, y, dx, dy] = palmRoi ?? [];
  const outline = palmRoi ? CORNERS.map(([u, v]) => [x + u * dx - v * dy, y + u * dy + v * dx]) : [];
  drawOverlay(getElement("palm-picture"), image, [["#1db954", outline]]);
}
