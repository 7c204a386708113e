// Names and messages reach the document only through `textContent`, so none is parsed as HTML.
const DOUBLE_TAP_MS = 400;
const TOAST_MS = 5000;
let toastTimer, tapTimer;

export const getElement = (id) => document.getElementById(id);
export const sleep = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));

export function createElement(tag, properties = {}, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

/** Returns a copy of a template, with a click handler for each `data-action` in `actions`. */
export function cloneTemplate(id, actions = {}) {
  const element = getElement(id).content.firstElementChild.cloneNode(true);
  for (const [name, handler] of Object.entries(actions))
    element.querySelector(`[data-action=${name}]`).onclick = handler;
  return element;
}

/** Sets the text of each `data-field` of `element` that is a key of `texts`, and returns `element`. */
export function setFields(element, texts) {
  for (const [name, text] of Object.entries(texts)) setText(element.querySelector(`[data-field=${name}]`), text);
  return element;
}

/** Leaves equal text in place, so that polling neither clears a selection nor makes a screen reader repeat it. */
export function setText(element, text) {
  if (element.textContent !== (text ?? "")) element.textContent = text;
}

export function showToast(text) {
  getElement("toast").textContent = text;
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => (getElement("toast").textContent = ""), TOAST_MS);
}

function ignoreSecondTap() {
  document.body.classList.add("ignoring-taps");
  clearTimeout(tapTimer);
  tapTimer = setTimeout(() => document.body.classList.remove("ignoring-taps"), DOUBLE_TAP_MS);
}

export function openDialog(dialog) {
  ignoreSecondTap();
  for (const error of dialog.querySelectorAll(".error")) error.textContent = "";
  dialog.showModal();
}

export function closeDialog(dialog) {
  ignoreSecondTap();
  dialog.close();
}

/** Runs `action` with the buttons of `container` disabled, and shows any error in `errorElement`. */
export async function runAction(container, errorElement, action) {
  if (container.ariaBusy) return;
  const buttons = container.matches("button") ? [container] : [...container.querySelectorAll("button")];
  container.ariaBusy = "true";
  for (const button of buttons) button.disabled = true;
  errorElement.textContent = "";
  try {
    await action();
  } catch (error) {
    errorElement.textContent = error.message;
    // Escape can close a dialog while its request is pending.
    if (errorElement.offsetParent) errorElement.scrollIntoView({ block: "nearest" });
    else showToast(error.message);
  }
  container.ariaBusy = null;
  for (const button of buttons) button.disabled = false;
}

export function handleSubmit(form, action) {
  form.addEventListener("submit", (event) => {
    event.preventDefault();
    runAction(form, form.querySelector(".error"), action);
  });
}

for (const dialog of document.querySelectorAll("dialog")) {
  dialog.querySelector("[data-close]")?.addEventListener("click", () => closeDialog(dialog));
  dialog.addEventListener("cancel", (event) => dialog.querySelector("[aria-busy]") && event.preventDefault());
}
