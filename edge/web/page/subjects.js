// The list of enrolled subjects.
import { getElement, setStatus, enqueueTask } from "./tasks.js";

export const ENROLL_FIRST_PROMPT = "Nobody is enrolled yet: enrol a palm first, below.";
const [list, otherTabs] = [getElement("people"), new BroadcastChannel("tfhand-gallery")];

export const isGalleryEmpty = () => !list.children.length;

/** List the subjects of `gallery`, and follow other tabs' changes to it. */
export async function showGallery(gallery) {
  otherTabs.onmessage = () => enqueueTask(getElement("enrolment"), null, () => updateList(gallery));
  await renderList(gallery);
}

export async function enrollSubject(recognizer, name, samples) {
  await recognizer.enroll(name, samples);
  await publishGalleryChange(recognizer.gallery);
  getElement("name").value = "";
  setStatus(getElement("enrolment"), `Done: ${name} is enrolled.`, "good", { name, scans: samples.length });
}

function publishGalleryChange(gallery) {
  otherTabs.postMessage("changed");
  return updateList(gallery);
}

async function updateList(gallery) {
  await renderList(gallery);
  dispatchEvent(new Event("gallerychange"));
}

async function renderList(gallery) {
  const names = [...new Set((await gallery.getPalms()).map((palm) => palm.name))];
  list.replaceChildren(...names.map((name) => createRow(gallery, name)));
  getElement("gallery-status").textContent = names.length ? "" : "Nobody is enrolled yet.";
}

function createRow(gallery, name) {
  const row = getElement("person").content.cloneNode(true);
  row.querySelector("span").textContent = name;
  const button = Object.assign(row.querySelector("button"), { ariaLabel: `Remove ${name}` });
  let hadFirstClick = false;
  button.onclick = ({ detail: clickCount }) => {
    // The second tap of a double tap may land on the next subject's row, which has moved up.
    hadFirstClick ||= clickCount < 2;
    if (!hadFirstClick || !confirm(`Remove ${name}? This cannot be undone.`)) return;
    hadFirstClick = false;
    enqueueTask(getElement("enrolment"), `Removing ${name}…`, async () => {
      await gallery.remove(name);
      await publishGalleryChange(gallery);
      setStatus(getElement("enrolment"), `${name} has been removed.`);
    });
  };
  return row;
}
