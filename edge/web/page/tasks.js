// The task queue and the status outputs that all page sections share.
import { InputError } from "../errors.js";

let queue = Promise.resolve();

export const getElement = (id) => document.getElementById(id);

/**
 * Show `text` in `output`. `state` is "busy", "good", "bad" or "plain". `result` goes in `data-result`, for scripts.
 */
export function setStatus(output, text, state = "plain", result = undefined) {
  if (output.textContent !== text) output.textContent = text;
  output.dataset.state = state;
  delete output.dataset.code;
  if (result === undefined) delete output.dataset.result;
  else output.dataset.result = JSON.stringify(result);
}

/** Yield to the event loop, so that the browser can render and handle input. */
export const yieldToBrowser = () => new Promise((resolve) => setTimeout(resolve));

/** Run `task` after all earlier tasks. Any error is shown in `output`, with its reason in `data-code`. */
export function enqueueTask(output, busyText, task) {
  if (busyText) setStatus(output, busyText, "busy");
  queue = queue.then(yieldToBrowser).then(task);
  queue = queue.catch((error) => {
    if (!(error instanceof InputError)) console.error(error);
    setStatus(output, error instanceof InputError ? error.message : `The page failed (${error}); reload it`, "bad");
    if (error instanceof InputError) output.dataset.code = error.code;
  });
  return queue;
}

/** Clear `input` and call `callback` with its files on each change, and for files selected before this call. */
export function onFilesSelected(input, callback) {
  const consumeFiles = () => {
    const files = [...input.files];
    input.value = "";
    if (files.length) callback(files);
  };
  input.addEventListener("change", consumeFiles);
  consumeFiles();
}

/** Restore the value of `input` from the last visit, and store each change. */
export function persistField(input) {
  const [key, property] = [`tfhand.${input.id}`, input.type === "checkbox" ? "checked" : "value"];
  try {
    input[property] = JSON.parse(localStorage.getItem(key)) ?? input[property];
    input.addEventListener("change", () => localStorage.setItem(key, JSON.stringify(input[property])));
  } catch {
    // The browser blocks this site's data, which the gallery reports.
  }
}
