// Values as people read them.

/** @param {number} micros */
export function dollars(micros) {
  const maximumFractionDigits = Math.abs(micros) >= 1e6 ? 2 : 6;
  return (micros / 1e6).toLocaleString("en-US", { style: "currency", currency: "USD", maximumFractionDigits });
}

/** @param {number} count */
export const number = (count) => count.toLocaleString("en-US");

/** @param {number | null | undefined} ms */
export function duration(ms) {
  if (ms == null) return "–";
  if (ms < 1000) return `${Math.round(ms)} ms`;
  if (ms < 60_000) return `${(ms / 1000).toFixed(ms < 10_000 ? 1 : 0)} s`;
  const minutes = Math.floor(ms / 60_000);
  if (minutes < 60) return `${minutes} min ${Math.floor(ms / 1000) % 60} s`;
  return minutes < 2880 ? `${Math.floor(minutes / 60)} h ${minutes % 60} min` : `${Math.floor(minutes / 1440)} days`;
}

/** @param {string} from @param {string} to */
export const between = (from, to) => duration(Date.parse(to) - Date.parse(from));

/**
 * In the reader's time zone.
 * @param {string | null | undefined} at
 */
export function time(at) {
  if (!at) return "–";
  const date = new Date(at);
  const year = date.getFullYear() === new Date().getFullYear() ? undefined : "numeric";
  return date.toLocaleString(undefined, {
    year,
    month: "short",
    day: "numeric",
    hour: "2-digit",
    minute: "2-digit",
    second: "2-digit",
    hour12: false,
  });
}

/** @param {number} days @returns {string} The UTC date that long ago. */
export const daysAgo = (days) => new Date(Date.now() - days * 86_400_000).toISOString().slice(0, 10);

/** @param {string} name */
export const words = (name) => name.replaceAll("_", " ");

/**
 * With invisible and direction characters spelt out, so that it reads as it is.
 * @param {unknown} value
 */
export function json(value) {
  const spell = (/** @type {string} */ unit) => `\\u${unit.charCodeAt(0).toString(16).padStart(4, "0")}`;
  return JSON.stringify(value, null, 2).replace(/[\p{Cf}\p{Zl}\p{Zp}\u007f-\u009f]/gu, (hidden) =>
    hidden.split("").map(spell).join(""),
  );
}
