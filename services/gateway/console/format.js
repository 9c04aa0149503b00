// Values as people read them.

/**
 * Never rounded.
 * @param {number} micros
 */
export const dollars = (micros, minimumFractionDigits = 2) =>
  (micros / 1e6).toLocaleString("en-US", {
    style: "currency",
    currency: "USD",
    minimumFractionDigits,
    maximumFractionDigits: 6,
  });

/**
 * Writes any of these amounts with as many decimals as the finest needs, so that a column lines up.
 * @param {number[]} amounts
 */
export function dollarsLike(amounts) {
  const digits = [2, 3, 4, 5].find((digits) => amounts.every((micros) => micros % 10 ** (6 - digits) === 0)) ?? 6;
  return (/** @type {number} */ micros) => dollars(micros, digits);
}

/** @param {string} typed @returns {number | undefined} */
export const microsOf = (typed) => (typed ? Math.round(Number(typed) * 1e6) : undefined);

/** @param {string} typed With commas between. */
export const listed = (typed) =>
  typed
    .split(",")
    .map((name) => name.trim())
    .filter(Boolean);

/** @param {number} count @param {string} one @param {string} [many] */
export const counted = (count, one, many = `${one}s`) => `${number(count)} ${count === 1 ? one : many}`;

/** @param {number} count */
export function bytes(count) {
  if (count < 1000) return counted(count, "byte");
  return count < 1e6 ? `${(count / 1e3).toFixed(1)} kB` : `${(count / 1e6).toFixed(1)} MB`;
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

const DAY_MS = 86_400_000;

/** @param {string} date @param {number} days */
export const addDays = (date, days) => new Date(Date.parse(date) + days * DAY_MS).toISOString().slice(0, 10);

/** @param {number} days @returns {string} The UTC date that long ago. */
export const daysAgo = (days) => addDays(new Date().toISOString(), -days);

/**
 * Every date from the first to the last, or the latest thousand of them.
 * @param {string} first
 * @param {string} last
 */
export function datesBetween(first, last) {
  const length = Math.min(1000, (Date.parse(last) - Date.parse(first)) / DAY_MS + 1);
  return Array.from({ length }, (_, index) => addDays(last, index + 1 - length));
}

/** @type {Record<string, string>} */
const PLAIN = {
  waiting_approval: "waiting for approval",
  waiting_input: "waiting for an answer",
  waiting_caller: "waiting for a worker",
  reconcile_required: "in doubt",
  partial: "stopped early",
  ready: "about to start",
  auto: "runs unasked",
  human_approval: "needs approval",
  peer_review: "needs a second person",
  deny: "denied",
  not_happened: "did not happen",
  dead: "given up",
  authorization_failed: "not allowed",
  entitlement_failed: "a limit was reached",
  provider_failed: "the model failed",
  internal_failed: "the fabric failed",
};

/** @param {string} name */
export const words = (name) => (Object.hasOwn(PLAIN, name) ? PLAIN[name] : name.replaceAll("_", " "));

/**
 * The API's sentences name a request's members in brackets, for programmers.
 * @param {string} sentence
 */
export const withoutMembers = (sentence) => sentence.replace(/ \((?:max|timeout)[A-Z][A-Za-z, ]*\)/g, "");

/**
 * `rules.1.ttlSeconds` is "Rule 2, ttl seconds".
 * @param {string} path
 */
function placeOf(path) {
  const spaced = path
    .replace(/s?\.(\d+)/g, (_, position) => ` ${Number(position) + 1}`)
    .replaceAll(".", ", ")
    .replaceAll("Micros", "")
    .replace(/^fileId$/, "file")
    .replace(/(?<=[a-z])[A-Z]|_/g, (letter) => ` ${letter.toLowerCase()}`.replace("_", ""));
  return spaced.charAt(0).toUpperCase() + spaced.slice(1);
}

/** @param {Partial<Api["Problem"]> & { error?: { message: string } }} problem */
export function plainly({ fieldErrors, detail, error }) {
  const faults = fieldErrors?.map(({ path, message }) => (path === "$" ? message : `${placeOf(path)}: ${message}`));
  const sentences = faults?.join("\n") ?? detail ?? error?.message;
  return sentences && withoutMembers(sentences);
}

/**
 * What a tool said, without MCP's wrapping.
 * @param {any} result
 * @returns {string}
 */
export function resultText(result) {
  const isText = (/** @type {any} */ part) => part?.type === "text" && typeof part.text === "string";
  if (Array.isArray(result?.content) && result.content.length && result.content.every(isText))
    return result.content.map((/** @type {{ text: string }} */ part) => part.text).join("\n");
  return typeof result === "string" ? result : json(result);
}

/**
 * Refuses text that is not JSON, and says where.
 * @param {string} text
 */
export function checkJson(text) {
  try {
    JSON.parse(text);
  } catch (cause) {
    const place = /line \d+ column \d+/.exec(String(cause))?.[0].replace(" column", ", column");
    throw new Error(
      `This is not valid JSON. Look for a missing comma, quote or bracket${place ? ` near ${place}` : ""}.`,
      { cause },
    );
  }
}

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
