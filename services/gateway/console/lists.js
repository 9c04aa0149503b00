// Tables that stay live, and the filters above them.

import { button } from "./actions.js";
import { table } from "./dom.js";
import { outdate } from "./live.js";
import { h } from "./view.js";

const TYPING_PAUSE_MS = 300;

/**
 * @template T
 * @param {List<T>} list
 * @param {Column<T>[]} columns
 * @param {((row: T) => string) | undefined} keyOf
 * @param {Child} whenEmpty
 */
export function pagedTable({ value, isOutdated, more }, columns, keyOf, whenEmpty) {
  return h(
    "div",
    { className: "stack", ariaBusy: isOutdated ? "true" : null },
    value.data.length ? table(columns, value.data, keyOf) : whenEmpty,
    value.nextCursor && button("Show more", more),
  );
}

/** @type {ReturnType<typeof setTimeout> | undefined} */
let typing;

/**
 * Changes the address, so that a view can be shared, and reads the page's data again. The page itself stays.
 * @param {Visit} visit
 * @param {Record<string, string>} changes
 */
export function narrow({ query, signal }, changes) {
  if (signal.aborted) return;
  for (const [name, value] of Object.entries(changes))
    if (value) query.set(name, value);
    else query.delete(name);
  history.replaceState(history.state, "", `${location.hash.split("?")[0] || "#/"}${query.size ? "?" : ""}${query}`);
  outdate();
}

/** @param {Visit} visit @param {Child[]} fields */
export function filters(visit, ...fields) {
  const oninput = (/** @type {Event} */ event) => {
    const element = /** @type {HTMLFormElement} */ (event.currentTarget);
    clearTimeout(typing);
    typing = setTimeout(() => {
      // A date that is half typed leaves its filter as it was.
      const whole = [...element.querySelectorAll(":is(input, select):valid")].map(
        (field) => /** @type {HTMLInputElement} */ (field),
      );
      narrow(visit, Object.fromEntries(whole.map(({ name, value }) => [name, value.trim()])));
    }, TYPING_PAUSE_MS);
  };
  return h(
    "form",
    { className: "row filters", role: "search", oninput, onsubmit: (event) => event.preventDefault() },
    fields,
  );
}
