// Registration of the service worker, and the update button.
import { supportsFeature } from "@litertjs/core";
import { getElement } from "./tasks.js";

/** Cache the page for offline use, or check for a new version. A call after a failure tries again. */
export async function registerServiceWorker() {
  // There are no service workers over plain HTTP.
  const workers = navigator.serviceWorker;
  const url = `service_worker.js?relaxedSimd=${await supportsFeature("relaxedSimd")}`;
  const registration = await workers?.register(url).catch(() => null);
  if (!registration) return;
  const button = getElement("update");
  const showButton = () => (button.hidden = !(registration.waiting && workers.controller));
  button.onclick = () => registration.waiting?.postMessage("activate");
  registration.onupdatefound = () => registration.installing?.addEventListener("statechange", showButton);
  registration.onupdatefound();
  showButton();
  // A tab must not run one version's script on another's files. The first worker takes over without a reload.
  let controller = workers.controller;
  workers.oncontrollerchange = () => (controller ? location.reload() : (controller = workers.controller));
}
