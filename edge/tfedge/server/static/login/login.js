/** Exchanges `token` for a cookie, and returns the path of the page that it opens. Throws a message for the user. */
export async function logIn(token) {
  const response = await fetch("/api/login", {
    method: "POST",
    headers: { "Content-Type": "application/json" },
    body: JSON.stringify({ token }),
    signal: AbortSignal.timeout(10_000),
  }).catch(() => null);
  const body = await response?.json().catch(() => null);
  if (response?.ok) return body.location;
  throw new Error(body?.error ? toSentence(body.error) : "The server cannot be reached. Try again.");
}

export function toSentence(text) {
  return text[0].toUpperCase() + text.slice(1) + (/[.?!]$/.test(text) ? "" : ".");
}
