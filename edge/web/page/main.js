// The page's entry point.
import { setUpDepth, showHands } from "./depth.js";
import { selectModel } from "./models.js";
import { registerServiceWorker } from "./offline.js";
import { setUpCamera, stopCamera } from "./palm_camera.js";
import { compareSelectedImages, setUpImageInputs, showSamplePalm } from "./palm_images.js";
import { getElement, onFilesSelected, persistField, setStatus, enqueueTask } from "./tasks.js";

function loadCustomModel([file]) {
  stopCamera();
  enqueueTask(getElement("model-status"), `Reading ${file.name}…`, async () => {
    const kind = await selectModel(file);
    setStatus(getElement("model-status"), `${file.name} is now the ${kind} model.`, "good");
    if (kind === "hand") return void showHands();
    showSamplePalm();
    compareSelectedImages();
  });
}

function retryFailedDownloads() {
  const tasks = { answer: showSamplePalm, comparison: compareSelectedImages, hands: showHands };
  for (const output of document.querySelectorAll("[data-code=download_failed]")) {
    setStatus(output, "");
    tasks[output.id]?.().then(registerServiceWorker);
  }
}

["cropped", "camera", "unit"].map(getElement).forEach(persistField);
// Tasks run in order, so the sample is processed before any file that is already selected.
showSamplePalm();
onFilesSelected(getElement("model"), loadCustomModel);
setUpImageInputs();
setUpCamera();
setUpDepth();
// On back navigation, browsers restore form fields without a change event, before `pageshow` fires.
addEventListener("pageshow", () => {
  compareSelectedImages();
  // The worker then finds the page's downloads in the HTTP cache.
  showHands().then(registerServiceWorker);
});
// Any action may download what is missing, and must not leave another section's error on display.
for (const type of ["online", "change"]) addEventListener(type, retryFailedDownloads);
for (const id of ["retry", "watch", "guide"]) getElement(id).addEventListener("click", retryFailedDownloads);
