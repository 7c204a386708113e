// The server sends a message each second, so a longer silence means that the last one may no longer be true.
const SILENCE_TIMEOUT_MS = 3000;
const eventsPath = `${location.pathname}/events`;
let source, timer;

function showMessage({ state, text, name = null, progress = null }) {
  document.body.dataset.state = state;
  for (const [id, content] of Object.entries({ text, name: name ?? "" })) {
    const element = document.getElementById(id);
    // A screen reader would repeat text that is set again.
    if (element.textContent !== content) element.textContent = content;
  }
  Object.assign(document.getElementById("progress"), { hidden: progress === null, value: progress ?? 0 });
}

function restartTimer() {
  clearTimeout(timer);
  timer = setTimeout(reconnectStream, SILENCE_TIMEOUT_MS);
}

function openStream() {
  source = new EventSource(eventsPath);
  source.addEventListener("display", (event) => {
    showMessage(JSON.parse(event.data));
    restartTimer();
  });
  restartTimer();
}

async function reconnectStream() {
  source.close();
  showMessage({ state: "offline", text: "No connection" });
  // EventSource does not reveal the status of a refusal.
  const response = await fetch(location.pathname, { signal: AbortSignal.timeout(SILENCE_TIMEOUT_MS) }).catch(
    () => null,
  );
  if (response?.status === 401) location.replace("/login");
  else openStream();
}

function keepScreenOn() {
  if (!document.hidden) navigator.wakeLock?.request().catch(() => {});
}

document.addEventListener("visibilitychange", keepScreenOn);
keepScreenOn();
openStream();
