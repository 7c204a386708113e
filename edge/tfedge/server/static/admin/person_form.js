import { toSentence } from "../login/login.js";
import { fetchJson, getPersonPath } from "./api.js";
import { captureAtDoor } from "./capture.js";
import { closeDialog, createElement, getElement, handleSubmit, openDialog, showToast } from "./dom.js";
import { getDoors } from "./doors.js";

const dialog = getElement("person-dialog");
const form = getElement("person-form");
const fields = form.elements;
const doorChoices = getElement("door-choices");
// The codes whose technical message is already plain, and names the other person.
const PLAIN_CODES = ["duplicate_badge", "already_enrolled", "not_enrolled", "gallery_unavailable", "bad_input"];
let mode, person, onSaved, initialSettings;

/** Opens the form to enrol someone ("new"), or to "edit" `subject` or "add" a palm. `callback` runs after a change. */
export function openPersonForm(formMode, subject, callback) {
  [mode, person, onSaved] = [formMode, subject, callback];
  form.reset();
  const titles = { new: "Enrol someone", edit: person?.name, add: `Add a palm for ${person?.name}` };
  getElement("person-title").textContent = titles[mode];
  for (const element of form.querySelectorAll("[data-modes]"))
    element.hidden = !element.dataset.modes.split(" ").includes(mode);
  fields.person.disabled = mode !== "new";
  fields.badge.value = person?.badge ?? "";
  fields.until.value = person?.until ? toLocalDate(person.until) : "";
  fillDoorChoices(person?.doors ?? null);
  fillSources();
  initialSettings = readSettings();
  openDialog(dialog);
}

function toLocalDate(until) {
  if (!until.includes("T")) return until;
  const time = new Date(until);
  return new Date(time - time.getTimezoneOffset() * 60_000).toISOString().slice(0, 10);
}

function createChoice(text, properties) {
  return createElement(
    "label",
    { className: "choice" },
    createElement("input", { type: "checkbox", ...properties }),
    text,
  );
}

function fillDoorChoices(permitted) {
  const names = [...new Set([...getDoors().map((door) => door.name), ...(permitted ?? [])])];
  doorChoices.hidden ||= !names.length && permitted === null;
  doorChoices.replaceChildren(
    createElement("legend", {}, "Doors"),
    createChoice("All doors", { name: "everyDoor", checked: permitted === null }),
    ...names.map((name) => createChoice(name, { name: "door", value: name, checked: permitted?.includes(name) })),
  );
}

function fillSources() {
  const options = getDoors().map(({ name, camera }) => {
    const disabled = camera !== "online";
    return createElement(
      "option",
      { value: name, disabled },
      `At the door: ${name}${disabled ? " (camera not working)" : ""}`,
    );
  });
  fields.source.replaceChildren(...options, createElement("option", { value: "" }, "From photographs"));
  fields.source.value = options.find((option) => !option.disabled)?.value ?? "";
  updateSource();
}

function updateSource() {
  const usesPhotographs = mode !== "edit" && !fields.source.value;
  getElement("photographs").hidden = fields.images.disabled = !usesPhotographs;
  getElement("person-submit").textContent = mode === "edit" ? "Save" : usesPhotographs ? "Enrol" : "Start the camera";
}

function readSettings() {
  const doors = [...doorChoices.querySelectorAll("[name=door]:checked")].map((input) => input.value);
  return {
    badge: fields.badge.value.trim() || null,
    until: fields.until.value || null,
    doors: fields.everyDoor.checked ? null : doors,
  };
}

/** Returns only the settings that were edited, so that an expiry keeps its time, and a colleague's change stays. */
function readChanges() {
  const entries = Object.entries(readSettings());
  return Object.fromEntries(
    entries.filter(([key, value]) => JSON.stringify(value) !== JSON.stringify(initialSettings[key])),
  );
}

function uploadPhotographs(body) {
  const data = new FormData();
  for (const [key, values] of Object.entries({ ...body, images: [...fields.images.files] })) {
    for (const value of [values].flat()) data.append(key, value);
  }
  return fetchJson("POST", "/api/people", data);
}

function describeError(error) {
  const { code, prompt, error: message } = error.body ?? {};
  if (!prompt || PLAIN_CODES.includes(code)) return error.message;
  if (code === "duplicate_palm") {
    return message.includes("replace=")
      ? "This hand is already enrolled. Use the other one, or choose to replace it."
      : error.message;
  }
  if (code === "inconsistent_samples") return toSentence(prompt);
  if (fields.source.value) {
    const isTimeout = code !== "multiple_hands";
    return isTimeout
      ? `Time ran out. Try again, and follow the prompts. The last was “${prompt}”.`
      : toSentence(prompt);
  }
  const file = [...fields.images.files].find(({ name }) => message.startsWith(`${name}:`));
  return `${file?.name ?? "A photograph"} cannot be used: ${prompt}.`;
}

async function enrollPerson(name) {
  const body = { name, ...(mode === "add" ? { add: true, replace: fields.replace.checked } : readChanges()) };
  if (!name) throw new Error("Enter a name.");
  if (body.doors?.length === 0) throw new Error("Choose at least one door.");
  try {
    return await (fields.source.value ? captureAtDoor(fields.source.value, body) : uploadPhotographs(body));
  } catch (error) {
    throw new Error(describeError(error));
  }
}

handleSubmit(form, async () => {
  const name = person?.name ?? fields.person.value.trim();
  const messages = { new: `${name} is enrolled`, edit: `${name} was saved`, add: `A palm was added for ${name}` };
  const message = messages[mode];
  if (mode === "edit") await fetchJson("PATCH", getPersonPath(name), readChanges());
  else if (!(await enrollPerson(name))) return;
  closeDialog(dialog);
  showToast(message);
  onSaved();
});

fields.source.onchange = updateSource;
// "All doors" and single doors exclude each other.
doorChoices.onchange = ({ target }) => {
  if (!target.checked) return;
  for (const input of doorChoices.querySelectorAll(`input:not([name=${target.name}])`)) input.checked = false;
};
// A keyboard-wedge badge reader ends its number with Enter, which would submit a half-filled form.
fields.badge.onkeydown = (event) => {
  if (event.key === "Enter") event.preventDefault();
};
