import { downloadFile, sendRequest } from "./api.js";
import { getElement, runAction, setText, showToast, sleep } from "./dom.js";
import { getDoors, loadDoors, updatePreviews } from "./doors.js";
import { logList } from "./log.js";
import { peopleList } from "./people.js";

const STATUS_INTERVAL_MS = 1000;
// How each view refreshes, and at what interval in milliseconds.
const VIEWS = {
  people: [() => peopleList.loadItems(), 5000],
  doors: [updatePreviews, 250],
  log: [() => logList.loadItems(), 5000],
  backup: [() => {}, 60_000],
};
let navigationCount = 0;

async function pollWhile(shouldContinue, update, intervalMs) {
  while (shouldContinue()) {
    if (!document.hidden) await update();
    await sleep(intervalMs);
  }
}

function showView() {
  const hash = location.hash.slice(1);
  const view = Object.hasOwn(VIEWS, hash) ? hash : "people";
  const navigationNumber = ++navigationCount;
  for (const link of document.querySelectorAll("nav a")) {
    link.ariaCurrent = link.hash === `#${view}` ? "page" : null;
    getElement(`${link.hash.slice(1)}-view`).hidden = !link.ariaCurrent;
  }
  pollWhile(() => navigationNumber === navigationCount, ...VIEWS[view]);
}

async function updateBanner() {
  try {
    await loadDoors();
    const names = getDoors().flatMap((door) => (door.available ? [] : door.name));
    setText(getElement("banner"), names.length ? `Out of service: ${names.join(", ")}. The Doors tab says why.` : "");
  } catch (error) {
    setText(getElement("banner"), `${error.message} What you see may be out of date. Retrying…`);
  }
}

getElement("log-out").onclick = () =>
  sendRequest("POST", "/api/logout").then(
    () => location.replace("/login"),
    () => showToast("You are still logged in: the server cannot be reached."),
  );
getElement("download-backup").onclick = ({ target }) =>
  runAction(target, getElement("backup-error"), async () => {
    await downloadFile("/api/backup");
    showToast("The backup was downloaded");
  });
addEventListener("hashchange", showView);
document.addEventListener("visibilitychange", showView);
// The enrolment form lists the doors, so no view is shown before them.
await updateBanner();
showView();
await sleep(STATUS_INTERVAL_MS);
pollWhile(() => true, updateBanner, STATUS_INTERVAL_MS);
