import { fetchJson, sendRequest } from "./api.js";
import { closeDialog, getElement, openDialog, setText, sleep } from "./dom.js";
import { updatePreview } from "./preview.js";

const POLL_INTERVAL_MS = 100;
const dialog = getElement("capture-dialog");
const [image, progress, prompt] = ["preview", "progress", "prompt"].map((name) => getElement(`capture-${name}`));

/** Enrols at a door, with its preview and prompts. Returns the server's result, or null if the user cancelled. */
export async function captureAtDoor(doorName, body) {
  const path = `/api/doors/${doorName}/enrollment`;
  const state = { isRunning: true, isCancelled: false };
  getElement("capture-title").textContent = `Enrolling ${body.name} at ${doorName}`;
  [image.hidden, progress.value, prompt.textContent] = [true, 0, "Starting…"];
  // The request stays open, since only its response tells whether the cancellation came in time.
  getElement("capture-cancel").onclick = dialog.oncancel = (event) => {
    event.preventDefault();
    [state.isCancelled, prompt.textContent] = [true, "Cancelling…"];
  };
  openDialog(dialog);
  pollDoor(doorName, path, state);
  try {
    return await fetchJson("POST", path, body);
  } catch (error) {
    if (state.isCancelled && error.status === 409) return null;
    throw error;
  } finally {
    state.isRunning = false;
    closeDialog(dialog);
  }
}

async function pollDoor(doorName, path, state) {
  while (state.isRunning) {
    try {
      if (state.isCancelled) await sendRequest("DELETE", path);
      const [doors] = await Promise.all([fetchJson("GET", "/api/doors"), updatePreview(image, doorName)]);
      const { display } = doors.find((door) => door.name === doorName);
      if (state.isRunning && !state.isCancelled && display.state === "enrolling") {
        progress.value = display.progress;
        setText(prompt, display.progress === 1 ? "Saving…" : display.text);
      }
    } catch (error) {
      setText(prompt, error.message);
    }
    await sleep(POLL_INTERVAL_MS);
  }
}
