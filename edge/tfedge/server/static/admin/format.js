export function formatTime(time) {
  return new Date(time).toLocaleString(undefined, { dateStyle: "medium", timeStyle: "medium" });
}

/** Formats an expiry, which is a date or a time. A date alone would be parsed as UTC, and could show as the day before. */
export function formatExpiry(until) {
  return until.includes("T")
    ? formatTime(until)
    : new Date(`${until}T00:00`).toLocaleDateString(undefined, { dateStyle: "medium" });
}

export const joinDetails = (...details) => details.filter(Boolean).join(" · ");
