// Serves the page from a cache that holds one whole version. build.js defines VERSION, and DIGESTS by file name.
const CACHE_PREFIX = `tfhand ${registration.scope} `;
const hasRelaxedSimd = location.search.endsWith("true");
const CACHE_NAME = `${CACHE_PREFIX}${VERSION} ${hasRelaxedSimd}`;
// The runtime has two builds of 9 MB each, and a browser loads only one.
const isRequired = (name) => !name.startsWith("litert") || name.includes("compat") !== hasRelaxedSimd;

// `addAll` is atomic, and `integrity` fails it on a file of another version, so a partial upload is never installed.
async function cacheFiles() {
  const createRequest = (name) => new Request(name, { integrity: DIGESTS[name], cache: "no-cache" });
  await (await caches.open(CACHE_NAME)).addAll(Object.keys(DIGESTS).filter(isRequired).map(createRequest));
}

async function deleteOtherVersions() {
  const names = (await caches.keys()).filter((name) => name.startsWith(CACHE_PREFIX) && name !== CACHE_NAME);
  await Promise.all([...names.map((name) => caches.delete(name)), clients.claim()]);
}

async function getResponse(request) {
  const url = request.url.split(/[?#]/)[0].replace(/\/$/, "/index.html");
  const cached = await caches.match(url, { cacheName: CACHE_NAME });
  // Some hosts redirect index.html to its directory, and a navigation rejects a response that was redirected.
  return cached ? new Response(cached.body, cached) : fetch(request);
}

addEventListener("install", (event) => event.waitUntil(cacheFiles()));
addEventListener("activate", (event) => event.waitUntil(deleteOtherVersions()));
addEventListener("fetch", (event) => event.respondWith(getResponse(event.request)));
// A new version otherwise waits until all tabs have closed, so that it never interrupts an enrollment.
addEventListener("message", () => skipWaiting());
