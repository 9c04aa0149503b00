// Elements that every page is made of. Strings only ever become text nodes.

import { words } from "./format.js";

/** @param {Element} parent @param {Child[]} children */
export function add(parent, ...children) {
  for (const child of children) {
    if (Array.isArray(child)) child.forEach((each) => add(parent, each));
    else if (child || child === 0) parent.append(typeof child === "number" ? String(child) : child);
  }
}

/** @param {Element} parent @param {Child[]} children */
export function fill(parent, ...children) {
  parent.replaceChildren();
  add(parent, children);
}

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {string | Partial<HTMLElementTagNameMap[Tag]>} properties A string is its class.
 * @param {Child[]} children
 * @returns {HTMLElementTagNameMap[Tag]}
 */
export function h(tag, properties = {}, ...children) {
  const element = Object.assign(
    document.createElement(tag),
    typeof properties === "string" ? { className: properties } : properties,
  );
  add(element, children);
  return element;
}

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

/** @param {unknown} error */
export const failure = (error) =>
  h("p", { className: "notice bad", role: "alert" }, error instanceof Error ? error.message : String(error));

/** @param {string} text */
export const code = (text) => h("code", {}, text);

/** @param {string} text */
export const block = (text) => h("pre", { tabIndex: 0 }, text);

/** @param {string} label @param {Child[]} body */
export const folded = (label, ...body) => h("details", {}, h("summary", {}, label), body);

const TONES = {
  good: "completed succeeded approved ok auto enabled met happened replied",
  bad: "failed dead rejected deny error expired outcome_unknown reconcile_required unmet unknown lost_events",
  wait: "waiting_approval waiting_caller handed_over human_approval peer_review pending partial unended unended_call retry_loop missing_capability",
  busy: "running report",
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
 * @param {T} row
 */
function tableRow(columns, row) {
  const cells = columns.map(([name, cell, style = ""]) => {
    const element = h("td", style, cell(row));
    // On a phone each row becomes a card, whose cells carry their own headings.
    element.dataset.label = name;
    return element;
  });
  return h("tr", {}, cells);
}

/**
 * @template T
 * @param {Column<T>[]} columns
 * @param {T[]} rows
 */
export function table(columns, rows) {
  const head = h(
    "tr",
    {},
    columns.map(([name, , className = ""]) => h("th", { scope: "col", className }, name)),
  );
  return h(
    "div",
    "table",
    h(
      "table",
      {},
      h("thead", {}, head),
      h(
        "tbody",
        {},
        rows.map((row) => tableRow(columns, row)),
      ),
    ),
  );
}

/**
 * A table that grows by a page at a time.
 * @template T
 * @param {Column<T>[]} columns
 * @param {(cursor?: string) => Promise<Page<T>>} load
 * @param {Node} whenEmpty
 * @param {Page<T>} [first]
 */
export async function pagedTable(columns, load, whenEmpty, first) {
  let page = first ?? (await load());
  if (!page.data.length) return whenEmpty;
  const shown = table(columns, page.data);
  const more = button("Show more", async () => {
    page = await load(page.nextCursor ?? undefined);
    shown.querySelector("tbody")?.append(...page.data.map((row) => tableRow(columns, row)));
    shown.dataset.grown = "true";
    more.hidden = !page.nextCursor;
  });
  more.hidden = !page.nextCursor;
  return h("div", "stack", shown, more);
}

/**
 * Runs work once at a time, and shows its failure below the control.
 * @param {HTMLElement} control
 * @param {() => unknown} work
 */
async function attempt(control, work) {
  if (control.ariaBusy) return;
  const host = control.closest("form, td, .card, .heading") ?? control.parentElement;
  host?.querySelector(":scope > [role=alert]")?.remove();
  control.ariaBusy = "true";
  try {
    await work();
  } catch (error) {
    host?.append(failure(error));
  }
  control.ariaBusy = null;
}

/** @param {string} label @param {() => unknown} work @param {string} [className] */
export function button(label, work, className = "") {
  const element = h("button", { type: "button", className }, label);
  element.onclick = () => attempt(element, work);
  return element;
}

/**
 * @param {string} label
 * @param {(values: Record<string, string>, all: FormData) => unknown} work
 * @param {Child[]} fields
 */
export function form(label, work, ...fields) {
  const element = h("form", "stack", fields, h("button", "primary", label));
  element.onsubmit = (event) => {
    event.preventDefault();
    const all = new FormData(element);
    attempt(element, () =>
      work(Object.fromEntries([...all].map(([name, value]) => [name, String(value).trim()])), all),
    );
  };
  return element;
}

/** @param {string} label @param {HTMLElement} control */
export const field = (label, control) => h("label", "field", h("span", {}, label), control);

/** @param {string} label @param {string} name @param {Partial<HTMLInputElement>} [properties] */
export const input = (label, name, properties = {}) =>
  field(label, h("input", { name, autocomplete: "off", ...properties }));

/** @param {string} name @param {[value: string, label: string][]} options @param {string | null} [chosen] */
export function select(name, options, chosen) {
  return h(
    "select",
    { name },
    options.map(([value, label]) => h("option", { value, selected: value === chosen }, label)),
  );
}

/** @param {string} legend @param {string} name @param {string[]} values @param {string[]} checked */
export function checkboxes(legend, name, values, checked) {
  const boxes = values.map((value) =>
    h("label", {}, h("input", { type: "checkbox", name, value, checked: checked.includes(value) }), value),
  );
  return h("fieldset", {}, h("legend", {}, legend), boxes);
}

/**
 * Controls whose values live in the address, so that a view can be shared.
 * @param {URLSearchParams} query
 * @param {Child[]} fields
 */
export function filters(query, ...fields) {
  const element = h("div", { className: "row filters", role: "search" }, fields);
  element.onchange = (event) => {
    const { name, value } = /** @type {HTMLInputElement} */ (event.target);
    const next = new URLSearchParams(query);
    next.set(name, value.trim());
    location.hash = `${location.hash.split("?")[0]}?${next}`;
  };
  return element;
}

/** @param {[route: string, label: string][]} choices @param {string} current */
export function tabs(choices, current) {
  return h(
    "nav",
    "tabs",
    choices.map(([route, label]) =>
      h("a", { href: `#${route}`, ariaCurrent: route === current ? "page" : null }, label),
    ),
  );
}

/** @param {string} title @param {Child[]} body */
export function dialog(title, ...body) {
  const close = button("Close", () => element.close(), "quiet close");
  const element = h(
    "dialog",
    { ariaLabel: title, onclose: () => element.remove() },
    h("div", "stack", h("h2", {}, title), body, close),
  );
  document.body.append(element);
  element.showModal();
  return element;
}

/** Draws the page again, which also closes its dialogs. */
export const reload = () => dispatchEvent(new Event("hashchange"));

/**
 * A button for something that cannot be undone.
 * @param {string} label
 * @param {string} consequence
 * @param {() => Promise<unknown>} work
 */
export function confirmed(label, consequence, work) {
  return button(
    label,
    () =>
      dialog(
        `${label}?`,
        form(label, () => work().then(reload), h("p", {}, consequence)),
      ),
    "danger",
  );
}

/** @param {string} title @param {string} secret */
export function showSecret(title, secret) {
  reload();
  const copy = navigator.clipboard && button("Copy", () => navigator.clipboard.writeText(secret));
  dialog(title, h("p", {}, "Keep it somewhere safe. It is not shown again."), block(secret), copy);
}

/** @param {string} name @param {Blob} content */
export function download(name, content) {
  const href = URL.createObjectURL(content);
  h("a", { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}
