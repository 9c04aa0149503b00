// The public API. No request is held open, since a browser has only six connections for all its tabs.

import { session } from "./session.js";
import { plainly } from "./format.js";

const READ_TIMEOUT_MS = 25_000;
const WRITE_TIMEOUT_MS = 30_000;
/** How often a write that is safe to repeat is sent, a second apart. */
const MAX_TRIES = 5;

class ApiError extends Error {
  /** @param {number} status 0 if there was no answer. @param {string} message */
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

/**
 * After such a failure, a write may have taken effect.
 * @param {unknown} error
 */
export const isLost = (error) => error instanceof ApiError && (error.status === 0 || error.status >= 500);

/** @param {unknown} error @param {number} status */
export const isStatus = (error, status) => error instanceof ApiError && error.status === status;

/** @param {unknown} error */
export const nullIfMissing = (error) => (isStatus(error, 404) ? null : Promise.reject(error));

/**
 * Keeps the digits of integers that a double would round, since people approve them.
 * @param {string} text
 */
export function parseExactly(text) {
  return JSON.parse(text, (_, value, /** @type {{source: string}} */ context = { source: "" }) => {
    const isRounded = Number.isInteger(value) && !Number.isSafeInteger(value);
    return isRounded && JSON.rawJSON ? JSON.rawJSON(context.source) : value;
  });
}

/**
 * What one person began must not go on under another's key.
 * @template T
 * @param {Promise<T>} step
 */
async function whileSignedIn(step) {
  const { key } = session;
  return step.finally(() => {
    if (key !== session.key) throw new ApiError(401, "The sign-in changed, so what was under way has been left off.");
  });
}

const aSecond = () => whileSignedIn(new Promise((resolve) => setTimeout(resolve, 1000)));

/** @param {string} path @param {RequestInit} init @param {string | null} key @param {number} timeoutMs */
export const request = (
  path,
  init = {},
  key = session.key,
  timeoutMs = init.method ? WRITE_TIMEOUT_MS : READ_TIMEOUT_MS,
) => whileSignedIn(exchange(path, init, key, timeoutMs));

/** @param {string} path @param {RequestInit} init @param {string | null} key @param {number} timeoutMs @returns {Promise<Blob>} */
async function exchange(path, init, key, timeoutMs) {
  const needsKey = !/^\/v1\/sign-in(\/|$)/.test(path);
  // A page that was still loading at sign-out has no key for the rest of its requests.
  if (needsKey && !key) throw new ApiError(401, "Sign in first.");
  const headers = needsKey ? { ...init.headers, authorization: `Bearer ${key}` } : undefined;
  const signal = AbortSignal.timeout(timeoutMs);
  const unreachable = () => Promise.reject(new ApiError(0, "The gateway cannot be reached."));
  const response = await fetch(path, { ...init, headers, signal, cache: "no-store" }).catch(unreachable);
  if (response.ok) return response.blob().catch(unreachable);
  const problem = await response.json().catch(() => ({}));
  if (response.status === 401 && needsKey && key === session.key)
    session.end(
      key?.startsWith("praxa_session_")
        ? "Your sign-in has ended."
        : "Your key was revoked or has expired, so you are signed out.",
    );
  throw new ApiError(
    response.status,
    plainly(problem) ?? `The gateway answered with an error (HTTP ${response.status}).`,
  );
}

/** @param {string} path @param {Query} query */
async function read(path, query) {
  const given = Object.entries(query).flatMap(([name, value]) => (value ? [[name, String(value)]] : []));
  return (await request(given.length ? `${path}?${new URLSearchParams(given)}` : path)).text();
}

/** @param {string} path @param {Query} query @returns {Promise<any>} */
export const get = async (path, query = {}) => parseExactly(await read(path, query));

/**
 * The events that a run has so far, after a sequence.
 * @param {string} runId
 * @param {number} after
 * @returns {Promise<Api["Event"][]>}
 */
export async function eventsAfter(runId, after) {
  const lines = (await read(path`/v1/runs/${runId}/events`, { after, follow: "false" })).split("\n");
  return lines.filter((line) => line.startsWith("data: ")).map((line) => parseExactly(line.slice(6)));
}

/**
 * A string or a file is sent as it is.
 * @param {string} method
 * @param {string} path
 * @param {unknown} [value]
 * @param {Record<string, string>} [headers]
 * @returns {Promise<any>}
 */
export async function send(method, path, value, headers) {
  const body = typeof value === "string" || value instanceof Blob ? value : JSON.stringify(value);
  return parseExactly((await (await request(path, { method, body, headers })).text()) || "null");
}

/**
 * Repeats what is safe to repeat, while its answers are lost.
 * @template T
 * @param {() => Promise<T>} ask
 * @returns {Promise<T>}
 */
export async function persist(ask) {
  for (let tries = 1; ; tries++) {
    try {
      return await ask();
    } catch (error) {
      if (!isLost(error) || tries === MAX_TRIES) throw error;
    }
    await aSecond();
  }
}

/**
 * For a write that must not be repeated. If its answer is lost, `findOut` looks for its effect.
 * @template T
 * @param {() => Promise<T>} write
 * @param {() => Promise<T | undefined>} findOut
 * @returns {Promise<T>}
 */
export async function once(write, findOut) {
  try {
    return await write();
  } catch (error) {
    if (!isLost(error)) throw error;
    // The write may still be on its way.
    for (let looks = 0; looks < MAX_TRIES; looks++) {
      const found = await persist(findOut);
      if (found !== undefined) return found;
      await aSecond();
    }
    throw new Error("The reply was lost, and nothing has changed so far. Look again before you repeat it.", {
      cause: error,
    });
  }
}

/**
 * What is gone already needs no removing.
 * @param {string} path
 */
export const remove = (path) => persist(() => send("DELETE", path)).catch(nullIfMissing);

/**
 * A tag for paths, which keeps each value inside its segment.
 * @param {TemplateStringsArray} fixed
 * @param {string[]} values
 */
export function path(fixed, ...values) {
  return String.raw(fixed, ...values.map(encodeURIComponent));
}

/**
 * @param {string} key From a link.
 * @returns {Promise<boolean>} Whether it has ended.
 */
export const endKey = (key) =>
  persist(() => request("/v1/sign-out", { method: "POST" }, key)).then(
    () => true,
    (error) => isStatus(error, 401),
  );
