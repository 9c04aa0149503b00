// The public API, and the key that it is called with.

const KEY = "praxa.key";

export class ApiError extends Error {
  /** @param {number} status @param {string} message */
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

export const session = {
  /** @returns {string | null} */
  key: () => sessionStorage.getItem(KEY) ?? localStorage.getItem(KEY),
  /**
   * Only a key that expires by itself outlives the tab.
   * @param {string} key
   * @param {boolean} expires
   */
  begin(key, expires) {
    session.end();
    (expires ? localStorage : sessionStorage).setItem(KEY, key);
  },
  end() {
    sessionStorage.removeItem(KEY);
    localStorage.removeItem(KEY);
  },
};

/**
 * Keeps the digits of integers that a double would round, since people approve them.
 * @param {string} text
 */
function parseExactly(text) {
  return JSON.parse(text, (_, value, /** @type {{source: string}} */ context = { source: "" }) => {
    const isRounded = Number.isInteger(value) && !Number.isSafeInteger(value);
    return isRounded && JSON.rawJSON ? JSON.rawJSON(context.source) : value;
  });
}

/** @param {string} path @param {RequestInit} init @param {string | null} key @returns {Promise<Response>} */
export async function request(path, init = {}, key = session.key()) {
  const needsKey = path !== "/v1/sign-in";
  // A page that was still loading at sign-out has no key for the rest of its requests.
  if (needsKey && !key) throw new ApiError(401, "Sign in first.");
  const headers = {
    "content-type": "application/json",
    ...(needsKey && { authorization: `Bearer ${key}` }),
    ...init.headers,
  };
  const response = await fetch(path, { ...init, headers }).catch(() => {
    throw new ApiError(0, "The gateway cannot be reached.");
  });
  if (response.ok) return response;
  const problem = await response.json().catch(() => ({}));
  if (response.status === 401 && needsKey && key === session.key()) {
    session.end();
    dispatchEvent(new Event("hashchange"));
  }
  throw new ApiError(response.status, problem.detail ?? problem.error?.message ?? `HTTP ${response.status}`);
}

/** @param {string} path @param {Record<string, string | number | null | undefined>} query @returns {Promise<any>} */
export async function get(path, query = {}) {
  const given = Object.entries(query).flatMap(([name, value]) => (value ? [[name, String(value)]] : []));
  return parseExactly(await (await request(given.length ? `${path}?${new URLSearchParams(given)}` : path)).text());
}

/**
 * A string is sent as it is.
 * @param {string} method
 * @param {string} path
 * @param {unknown} [body]
 * @returns {Promise<any>}
 */
export async function send(method, path, body) {
  const response = await request(path, { method, body: typeof body === "string" ? body : JSON.stringify(body) });
  return response.status === 204 ? null : response.json();
}

/**
 * A tag for paths, which keeps each value inside its segment.
 * @param {TemplateStringsArray} fixed
 * @param {string[]} values
 */
export function path(fixed, ...values) {
  return String.raw(fixed, ...values.map(encodeURIComponent));
}

/** @param {number} ms @returns {Promise<void>} */
export const pause = (ms) => new Promise((resolve) => setTimeout(resolve, ms));

/**
 * Repeats while the page is in view. A round that fails is left for the next.
 * @param {AbortSignal} signal
 * @param {number} ms
 * @param {() => Promise<unknown>} work
 */
export function poll(signal, ms, work) {
  setTimeout(async () => {
    if (signal.aborted) return;
    if (!document.hidden) await work().catch(() => {});
    poll(signal, ms, work);
  }, ms);
}

/**
 * A run's events up to the terminal one, resumed after any break. `null` marks a break.
 * @param {string} runId
 * @param {AbortSignal} signal
 * @returns {AsyncGenerator<Api["Event"] | null>}
 */
export async function* events(runId, signal) {
  let after = 0;
  while (!signal.aborted) {
    try {
      const response = await request(path`/v1/runs/${runId}/events`, {
        signal,
        headers: { "last-event-id": `${after}` },
      });
      const reader = response.body?.pipeThrough(new TextDecoderStream()).getReader();
      for (let unread = "", chunk; (chunk = await reader?.read()) && !chunk.done;) {
        const lines = (unread + chunk.value).split("\n");
        unread = lines.pop() ?? "";
        for (const data of lines.filter((line) => line.startsWith("data: ")).map((line) => line.slice(6))) {
          const event = JSON.parse(data);
          after = event.sequence;
          yield event.type === "tool.completed" ? parseExactly(data) : event;
          if (["response.final", "request.failed", "request.cancelled"].includes(event.type)) return;
        }
      }
    } catch (error) {
      if (error instanceof ApiError && [401, 403, 404].includes(error.status)) throw error;
    }
    yield null;
    await pause(1000);
  }
}
