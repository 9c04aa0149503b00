// What a page shows is read again and again. While that fails or lags, the frame says since when.

import { get, isStatus } from "./api.js";
import { redraw } from "./view.js";

/** A reading that takes longer than this has left the page behind. */
const LAG_MS = 5000;
const FIRST_ROWS = 50;
const MAX_PAGE = 200;

/** @type {Set<Source<any>>} */
const sources = new Set();

/** @template T */
export class Source {
  /** When the reading that gave the value began. */
  freshAt = Date.now();
  /** @type {unknown} */
  error = null;
  /** Its filters have changed since the value was read. */
  isOutdated = false;
  #round = 0;
  #dueAt = Infinity;
  /** @type {ReturnType<typeof setTimeout> | undefined} */
  #timer;

  /** @param {AbortSignal} signal @param {() => Promise<T>} load @param {(value: T) => number} pauseMs @param {T} value */
  constructor(signal, load, pauseMs, value) {
    this.value = value;
    this.read = async () => {
      const [round, startedAt] = [++this.#round, Date.now()];
      clearTimeout(this.#timer);
      this.#dueAt = Math.min(this.#dueAt, startedAt);
      const lagging = setTimeout(redraw, LAG_MS + 50);
      const outcome = await load().then(
        (value) => ({ value, freshAt: startedAt, error: null, isOutdated: false }),
        (error) => ({ error }),
      );
      clearTimeout(lagging);
      if (round !== this.#round || signal.aborted) return;
      Object.assign(this, outcome);
      schedule();
      redraw();
    };
    const schedule = () => {
      const pause = this.error ? (isStatus(this.error, 429) ? 15_000 : 2000) : pauseMs(this.value);
      this.#dueAt = Date.now() + pause;
      this.#timer = setTimeout(() => document.hidden || signal.aborted || this.read(), pause);
    };
    if (signal.aborted) return;
    sources.add(this);
    signal.addEventListener("abort", () => sources.delete(this));
    schedule();
  }

  get isStale() {
    return this.error != null || Date.now() > this.#dueAt + LAG_MS;
  }
}

/**
 * Resolves after the first reading, and fails if that does.
 * @template T
 * @param {AbortSignal} signal
 * @param {() => Promise<T>} load
 * @param {number | ((value: T) => number)} pause Milliseconds between readings.
 */
export const live = async (signal, load, pause = 5000) =>
  new Source(signal, load, typeof pause === "number" ? () => pause : pause, await load());

/**
 * The start of a list, over as many pages as that takes.
 * @param {string} route
 * @param {Query} query
 * @param {number} rows
 * @returns {Promise<Page<any>>}
 */
export async function firstRows(route, query, rows) {
  /** @type {Page<any>} */
  const all = { data: [] };
  do {
    const page = await get(route, {
      ...query,
      limit: Math.min(MAX_PAGE, rows - all.data.length),
      cursor: all.nextCursor,
    });
    all.data.push(...page.data);
    all.nextCursor = page.nextCursor;
  } while (all.nextCursor && all.data.length < rows);
  return all;
}

/**
 * A list that stays live however far it is opened. How far that is stays in the history, for Back.
 * @param {AbortSignal} signal
 * @param {string} route
 * @param {() => Query} query
 * @param {number} [pause]
 * @returns {Promise<List<any>>}
 */
export async function liveList(signal, route, query = () => ({}), pause) {
  let rows = history.state?.[route] ?? FIRST_ROWS;
  const source = await live(signal, () => firstRows(route, query(), rows), pause);
  const more = () => {
    remember({ [route]: (rows = source.value.data.length + FIRST_ROWS) });
    return source.read();
  };
  return Object.assign(source, { more });
}

/** @param {object} state Kept with this entry of the history. */
export const remember = (state) => history.replaceState({ ...history.state, ...state }, "");

export const refresh = () => Promise.all([...sources].map((source) => source.read()));

/** After a filter has changed. */
export function outdate() {
  for (const source of sources) source.isOutdated = true;
  redraw();
  refresh();
}

/** The source that is furthest behind, if any is. */
export const stalest = () =>
  [...sources].filter((source) => source.isStale).sort((one, other) => one.freshAt - other.freshAt)[0];

// A hidden tab asks for nothing, so it is behind when it is shown again.
document.addEventListener("visibilitychange", () => document.hidden || (redraw(), refresh()));
addEventListener("online", refresh);
addEventListener("offline", refresh);
