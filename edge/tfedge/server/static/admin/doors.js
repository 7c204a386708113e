import { toSentence } from "../login/login.js";
import { fetchJson } from "./api.js";
import { cloneTemplate, getElement, openDialog, setFields, showToast } from "./dom.js";
import { joinDetails } from "./format.js";
import { updatePreview } from "./preview.js";

const CAMERA_STATES = {
  starting: "Starting",
  online: "Out of service",
  stalled: "Camera stalled",
  offline: "Camera offline",
};
const cards = new Map();
let doors = [];

export const getDoors = () => doors;

/** Fetches the doors' states, and updates their cards and the log's filter. */
export async function loadDoors() {
  try {
    doors = await fetchJson("GET", "/api/doors");
  } catch (error) {
    for (const card of cards.values()) showState(card, "Unknown", "muted");
    throw error;
  }
  getElement("doors-empty").hidden = doors.length > 0;
  for (const door of doors) renderCard(cards.get(door.name) ?? createCard(door.name), door);
}

export function updatePreviews() {
  return Promise.all(
    doors.map(({ name, camera }) => {
      const image = cards.get(name).querySelector("img");
      return camera === "online" ? updatePreview(image, name) : (image.hidden = true);
    }),
  );
}

function createCard(name) {
  const card = cloneTemplate("door-card", { setup: () => showSetup(name).catch((error) => showToast(error.message)) });
  cards.set(name, card);
  getElement("door-cards").append(card);
  getElement("log-door").add(new Option(name, name));
  return card;
}

function showState(card, state, className) {
  setFields(card, { state }).querySelector("[data-field=state]").className = className;
}

function renderCard(card, door) {
  const { name, available, camera, display } = door;
  showState(card, available ? "Working" : CAMERA_STATES[camera], available ? "good" : "bad");
  const mode = door.requires_badge ? "Badge and palm" : "Palm alone";
  const cameraDetails = door.frame_count ? [mode, door.has_depth ? "Depth camera" : "No depth"] : [];
  setFields(card, {
    name,
    error: door.error
      ? toSentence(door.error)
      : door.mqtt_connected === false
        ? "The MQTT broker is not connected."
        : "",
    display: `Display: ${[display.text, display.name].filter(Boolean).join(", ")}`,
    summary: joinDetails(...cameraDetails, door.source),
  });
}

async function showSetup(name) {
  const tokens = await fetchJson("GET", `/api/doors/${name}/tokens`);
  const link = `${location.origin}/login#token=${encodeURIComponent(tokens.display)}`;
  getElement("setup-title").textContent = `Set up ${name}`;
  getElement("display-link").value = getElement("open-display").href = link;
  getElement("reader-url").value = `${location.origin}/api/doors/${name}/badge`;
  getElement("reader-token").value = tokens.reader;
  openDialog(getElement("setup-dialog"));
}

for (const input of getElement("setup-dialog").querySelectorAll("input")) input.onfocus = () => input.select();
