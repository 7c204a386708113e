import { downloadFile } from "./api.js";
import { cloneTemplate, getElement, runAction, setFields } from "./dom.js";
import { formatExpiry, formatTime, joinDetails } from "./format.js";
import { PagedList } from "./paged_list.js";

const INPUT_DELAY_MS = 250;
// The label and the class of each event type.
const EVENTS = {
  admitted: ["Accepted", "good"],
  "turned away": ["Rejected", "bad"],
  refused: ["Not read", "bad"],
  enrolled: ["Enrolled", ""],
  changed: ["Changed", ""],
  removed: ["Removed", ""],
  replaced: ["Restored", ""],
  encrypted: ["New key", ""],
};
const form = getElement("log-filter");
let inputTimer;

export const logList = new PagedList("log", {
  path: "/api/log",
  getQuery,
  createRow,
  getEmptyText: () => (getQuery().size ? "No event matches these filters." : "Nothing has happened yet."),
});

function getQuery() {
  const { name, event, door, since, before } = Object.fromEntries(new FormData(form));
  const query = new URLSearchParams(Object.entries({ name, door }).filter(([, value]) => value));
  for (const type of event ? event.split(",") : []) query.append("event", type);
  // The dates are days in the browser's time zone, and both are inclusive.
  for (const [key, time] of Object.entries({
    since: new Date(`${since}T00:00`),
    before: new Date(`${before}T24:00`),
  })) {
    if ({ since, before }[key] && time.getFullYear() >= 1970) query.set(key, time.toISOString());
  }
  return query;
}

function createRow({ time, event, name, door, reason, until, fields }) {
  const [label, className] = EVENTS[event] ?? [event, ""];
  const isRedacted = !name && ["admitted", "enrolled", "changed"].includes(event);
  const row = setFields(cloneTemplate("log-row"), {
    time: formatTime(time),
    event: label,
    name: isRedacted ? "(removed)" : name,
    details: joinDetails(door, reason, fields?.join(" and "), until && `until ${formatExpiry(until)}`),
  });
  row.querySelector("[data-field=event]").className = className;
  return row;
}

form.onsubmit = (event) => event.preventDefault();
form.oninput = () => {
  clearTimeout(inputTimer);
  inputTimer = setTimeout(() => logList.loadFirstPage(), INPUT_DELAY_MS);
};
getElement("export-log").onclick = ({ target }) =>
  runAction(target, getElement("export-error"), () => downloadFile(`/api/log.csv?${getQuery()}`));
