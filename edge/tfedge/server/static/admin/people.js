import { fetchJson, getPersonPath } from "./api.js";
import {
  cloneTemplate,
  closeDialog,
  getElement,
  handleSubmit,
  openDialog,
  setFields,
  setText,
  showToast,
} from "./dom.js";
import { formatExpiry, joinDetails } from "./format.js";
import { PagedList } from "./paged_list.js";
import { openPersonForm } from "./person_form.js";

const SEARCH_DELAY_MS = 150;
const searchInput = getElement("search");
const removeDialog = getElement("remove-dialog");
let nameToRemove, searchTimer;

export const peopleList = new PagedList("people", {
  path: "/api/people",
  getQuery: () => new URLSearchParams({ search: searchInput.value }),
  createRow,
  getEmptyText: () =>
    searchInput.value
      ? `Nobody matches “${searchInput.value}”.`
      : "Nobody is enrolled yet. Start with “Enrol someone”.",
  onLoad(response) {
    const count = Number(response.headers.get("X-Total-Count"));
    setText(getElement("people-count"), count ? `${count.toLocaleString()} ${count === 1 ? "person" : "people"}` : "");
  },
});

function describePalms(palms) {
  if (palms.includes("unknown")) return palms.length === 1 ? "One palm" : `${palms.length} palms`;
  return palms.length > 1 ? "Both palms" : palms[0] === "left" ? "Left palm" : "Right palm";
}

function createRow(person) {
  const { name, palms, badge, doors, until, expired } = person;
  const reloadList = () => peopleList.loadItems();
  const row = cloneTemplate("person-row", {
    edit: () => openPersonForm("edit", person, reloadList),
    add: () => openPersonForm("add", person, reloadList),
    remove: () => confirmRemoval(name),
  });
  const doorText = doors === null ? "All doors" : doors.length && `Only ${doors.join(", ")}`;
  const summary = joinDetails(
    describePalms(palms),
    badge && `Badge ${badge}`,
    doorText,
    until && !expired && `Until ${formatExpiry(until)}`,
  );
  const warning = joinDetails(expired && `Access ended ${formatExpiry(until)}`, doors?.length === 0 && "No doors");
  return setFields(row, { name, summary, warning });
}

function confirmRemoval(name) {
  nameToRemove = name;
  getElement("remove-title").textContent = `Remove ${name}?`;
  openDialog(removeDialog);
}

handleSubmit(getElement("remove-form"), async () => {
  const name = nameToRemove;
  const result = await fetchJson("DELETE", getPersonPath(name)).catch((error) => {
    // Someone else has removed them, or an earlier attempt whose response was lost.
    if (error.body?.code !== "not_enrolled") throw error;
  });
  await peopleList.loadItems();
  if (result && !(result.log_redacted && result.compacted)) {
    throw new Error(
      "Access is revoked, but not everything was erased. The server's disk may be full. Once it has space, press Remove again.",
    );
  }
  closeDialog(removeDialog);
  showToast(`${name} was removed`);
});

getElement("new-person").onclick = () =>
  openPersonForm("new", null, () => {
    searchInput.value = "";
    return peopleList.loadItems();
  });
searchInput.oninput = () => {
  clearTimeout(searchTimer);
  searchTimer = setTimeout(() => peopleList.loadFirstPage(), SEARCH_DELAY_MS);
};
