import { logIn, toSentence } from "../login/login.js";
import { closeDialog, createElement, getElement, handleSubmit, openDialog } from "./dom.js";

const READ_TIMEOUT_MS = 10_000;
// An enrolment at a door takes up to a minute.
const WRITE_TIMEOUT_MS = 120_000;
const loginDialog = getElement("login-dialog");
const loginForm = getElement("login-form");
let pendingLogin = null;
let resolveLogin = null;

/** A failed request. `status` is 0 without a response, and `body` has the server's `error`, `code` and `prompt`. */
export class ApiError extends Error {
  constructor(message, status, body = {}) {
    super(message);
    Object.assign(this, { status, body });
  }
}

/** Returns the response to a request, or throws `ApiError`. If the session has ended, it asks for the token first. */
export async function sendRequest(
  method,
  path,
  body,
  timeoutMs = method === "GET" ? READ_TIMEOUT_MS : WRITE_TIMEOUT_MS,
) {
  await pendingLogin;
  const isJson = body && !(body instanceof FormData);
  const response = await fetch(path, {
    method,
    headers: { "X-Requested-With": "fetch", ...(isJson && { "Content-Type": "application/json" }) },
    body: isJson ? JSON.stringify(body) : body,
    signal: AbortSignal.timeout(timeoutMs),
  }).catch(() => null);
  if (!response) {
    const advice = method === "GET" ? "" : " Check whether the change was made, then try again.";
    throw new ApiError(`The server cannot be reached.${advice}`, 0);
  }
  if (response.ok) return response;
  if (response.status === 401) {
    requestLogin();
    return sendRequest(method, path, body, timeoutMs);
  }
  if (response.status === 413) throw new ApiError("The photographs are too large. Choose fewer or smaller ones.", 413);
  const details = await response.json().catch(() => ({}));
  throw new ApiError(
    toSentence(details.error ?? `the server failed, with status ${response.status}`),
    response.status,
    details,
  );
}

export async function fetchJson(method, path, body) {
  return (await sendRequest(method, path, body)).json();
}

/** Downloads `path`. A plain link would replace the page with any error. */
export async function downloadFile(path) {
  const response = await sendRequest("GET", path, undefined, WRITE_TIMEOUT_MS);
  const download = response.headers.get("Content-Disposition").match(/filename="(.*)"/)[1];
  const href = URL.createObjectURL(await response.blob());
  createElement("a", { href, download }).click();
  setTimeout(() => URL.revokeObjectURL(href), WRITE_TIMEOUT_MS);
}

export const getPersonPath = (name) => `/api/people/${encodeURIComponent(name)}`;

function requestLogin() {
  if (pendingLogin) return;
  pendingLogin = new Promise((resolve) => (resolveLogin = resolve));
  openDialog(loginDialog);
}

handleSubmit(loginForm, async () => {
  if ((await logIn(loginForm.elements.token.value)) !== "/") throw new Error("That token only opens a door's display.");
  loginForm.reset();
  pendingLogin = null;
  closeDialog(loginDialog);
  resolveLogin();
});
loginDialog.addEventListener("close", () => pendingLogin && location.replace("/login"));
