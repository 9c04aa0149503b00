// Elements that every page is made of.

import { words } from "./format.js";
import { h } from "./view.js";

/** @param {string} route @param {Child} text @param {string} [className] */
export const link = (route, text, className = "") => h("a", { href: `#${route}`, className }, text);

/** @param {string} title @param {Child[]} controls */
export function heading(title, ...controls) {
  document.title = `${title} · Praxa Fabric`;
  return h("div", "heading", h("h1", {}, title), h("div", "row screen-only", controls));
}

/** @param {Child} title @param {Child[]} body */
export const card = (title, ...body) => h("section", "card", title && h("h2", {}, title), body);

/** @param {string} title @param {Child[]} advice */
export const empty = (title, ...advice) => h("div", "empty", h("strong", {}, title), h("p", {}, advice));

/** @param {"good" | "wait" | "bad"} tone @param {Child[]} content */
export const note = (tone, ...content) => h("p", `notice ${tone}`, content);

/** @param {string} text */
export const code = (text) => h("code", {}, text);

/** @param {string} text */
export const block = (text) => h("pre", { tabIndex: 0 }, text);

/** @param {string} label @param {Child[]} body */
export const folded = (label, ...body) => h("details", {}, h("summary", {}, label), body);

const TONES = {
  good: "completed succeeded approved ok auto enabled healthy connected met happened replied started active improved indexed",
  bad: "failed failing unreachable denied dead rejected deny error expired outcome_unknown reconcile_required unmet unknown lost_events regressed",
  wait: "waiting_approval waiting_input waiting_caller handed_over not_connected needs_scopes paused not_happened human_approval peer_review pending partial unended unended_call retry_loop missing_capability flaky inconclusive rehearsal",
  busy: "running indexing report this_key",
};

/** @param {string} state */
export function badge(state) {
  const tone = Object.entries(TONES).find(([, states]) => states.split(" ").includes(state));
  return h("span", `badge ${tone?.[0] ?? ""}`, words(state));
}

/**
 * Pairs without a value are left out.
 * @param {[string, Child][]} pairs
 * @param {string} [style]
 */
export function facts(pairs, style = "facts") {
  const given = pairs.filter(([, value]) => value || value === 0);
  return h(
    "dl",
    style,
    given.map(([name, value]) => h("div", {}, h("dt", {}, name), h("dd", {}, value))),
  );
}

/**
 * @template T
 * @param {Column<T>[]} columns
 * @param {T[]} rows
 * @param {(row: T) => string} [keyOf]
 */
export function table(columns, rows, keyOf) {
  const head = columns.map(([name, , className = "", title = name]) =>
    h("th", { scope: "col", className }, title || h("span", "unseen", "Actions")),
  );
  // On a phone each row becomes a card, whose cells carry their own headings.
  const cells = (/** @type {T} */ row) =>
    columns.map(([name, cell, className = ""]) => h("td", { className, "data-label": name }, cell(row)));
  const body = rows.map((row) => h("tr", { key: keyOf?.(row) }, cells(row)));
  return h("div", "table", h("table", {}, h("thead", {}, h("tr", {}, head)), h("tbody", {}, body)));
}

/** @param {string} label @param {Shape} control */
const field = (label, control) => h("label", "field", h("span", {}, label), control);

/**
 * What the person has typed is never overwritten.
 * @param {string} label
 * @param {string} name
 * @param {Partial<HTMLInputElement> & Extras} [properties]
 */
export const input = (label, name, properties = {}) =>
  field(label, h("input", { name, autocomplete: "off", ...properties }));

/** The properties of a field for dollars. */
export const AMOUNT = { type: "number", min: "0", max: "1000000000", step: "any" };

/** @param {string} label @param {string} name @param {string | null} defaultValue */
export const dateInput = (label, name, defaultValue) =>
  input(label, name, { type: "date", min: "2000-01-01", max: "9999-12-31", defaultValue: defaultValue ?? "" });

/** @param {string} label @param {string} name @param {Partial<HTMLTextAreaElement> & Extras} [properties] */
export const textarea = (label, name, properties = {}) =>
  field(label, h("textarea", { name, rows: 5, required: true, ...properties }));

/** @param {string} label @param {string} name @param {string[][]} options Values and labels. @param {string | null} [chosen] */
export function select(label, name, options, chosen) {
  const drawn = options.map(([value, text]) => h("option", { value, defaultSelected: value === chosen }, text));
  return field(label, h("select", { name }, drawn));
}

/** @param {string} legend @param {string} name @param {[value: string, label: Child][]} options @param {string[]} checked */
export function checkboxes(legend, name, options, checked) {
  const boxes = options.map(([value, label]) =>
    h("label", {}, h("input", { type: "checkbox", name, value, defaultChecked: checked.includes(value) }), label),
  );
  return h("fieldset", {}, h("legend", {}, legend), boxes);
}

/** @param {string[][]} choices Routes and labels. @param {string} current @param {string} [query] Goes along to each. */
export function tabs(choices, current, query = "") {
  const drawn = choices.map(([route, label]) =>
    h("a", { href: `#${route}${query}`, ariaCurrent: route === current ? "page" : null }, label),
  );
  return h("nav", { className: "tabs", ariaLabel: "Views" }, drawn);
}
