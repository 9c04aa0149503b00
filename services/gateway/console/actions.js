// Controls that do something, and telling what came of it.

import { isLost } from "./api.js";
import { block } from "./dom.js";
import { refresh } from "./live.js";
import { h, redraw, unsettle } from "./view.js";

const STEADY_MS = 500;
/** A second tap can come this long after the first. */
export const SECOND_TAP_MS = 1200;
const GOOD_NEWS_MS = 8000;

/** @typedef {{ tone: string, content: Child }} Notice */

/** @type {Notice | null} */
let notice = null;
/** @type {{ title: string, body: () => Child, notice: Notice | null, key: number } | null} */
let opened = null;
/** @type {Element | null} */
let opener = null;

/**
 * In the open dialog, or else over the page. Bad news stays until it is dismissed.
 * @param {"good" | "wait" | "bad"} tone
 * @param {Child[]} content
 */
export function tell(tone, ...content) {
  const told = { tone, content };
  if (opened) opened.notice = told;
  else notice = told;
  if (tone === "good") setTimeout(() => notice === told && dismiss(), GOOD_NEWS_MS);
  redraw();
}

function dismiss() {
  notice = null;
  redraw();
}

/** @param {unknown} error */
export const describe = (error) => (error instanceof Error ? error.message : String(error));

/**
 * Runs work once at a time, tells of its failure, and brings the page up to date.
 * @param {Element} control
 * @param {() => unknown} work
 */
async function attempt(control, work) {
  if (control.ariaBusy || control.ariaDisabled) return;
  control.ariaBusy = "true";
  notice = null;
  if (opened) opened.notice = null;
  try {
    const working = work();
    redraw();
    if (working instanceof Promise) await working.finally(() => void refresh());
  } catch (error) {
    tell(
      "bad",
      describe(error),
      isLost(error) && " It is not known whether this took effect. Look again before you repeat it.",
    );
  }
  control.ariaBusy = null;
  redraw();
  if (control.hasAttribute("data-steady")) unsettle(control, SECOND_TAP_MS);
}

/** @param {Child} label @param {() => unknown} work @param {string} [className] @param {Partial<HTMLButtonElement> & Extras} [more] */
export const button = (label, work, className = "", more = {}) =>
  h(
    "button",
    {
      type: "button",
      className,
      onclick: (event) => attempt(/** @type {Element} */ (event.currentTarget), work),
      ...more,
    },
    label,
  );

/**
 * A button that acts with no further question. It takes no press just after it has appeared, moved, changed or acted.
 * @param {string} label
 * @param {() => unknown} work
 */
export const action = (label, work, className = "", steadyMs = STEADY_MS) =>
  button(label, work, className, { key: label, "data-steady": steadyMs });

/**
 * @param {string} label
 * @param {(values: Record<string, string>, all: FormData) => unknown} work
 * @param {Child[]} fields
 */
export function form(label, work, ...fields) {
  const onsubmit = (/** @type {SubmitEvent} */ event) => {
    event.preventDefault();
    const element = /** @type {HTMLFormElement} */ (event.currentTarget);
    const all = new FormData(element);
    attempt(element, async () => {
      // An edit made now would be lost when the form closes.
      const open = [...element.querySelectorAll(":is(input, textarea):read-write")];
      open.forEach((field) => field.toggleAttribute("readonly", true));
      try {
        await work(Object.fromEntries([...all].map(([name, value]) => [name, String(value).trim()])), all);
      } finally {
        open.forEach((field) => field.toggleAttribute("readonly", false));
      }
    });
  };
  return h("form", { className: "stack", onsubmit }, fields, h("button", "primary", label));
}

/** @param {string} title @param {() => Child} body */
export function dialog(title, body) {
  if (!opened) opener = document.activeElement;
  opened = { title, body, notice: null, key: performance.now() };
  redraw();
}

export function closeDialog() {
  opened = null;
  document.querySelector("dialog")?.close();
  if (opener instanceof HTMLElement) opener.focus();
  redraw();
}

/**
 * Closes the dialog, and says what was done.
 * @param {Child[]} news
 */
export function done(...news) {
  closeDialog();
  tell("good", news);
}

/**
 * A button for something that cannot be undone.
 * @param {string} label
 * @param {string} consequence
 * @param {() => Promise<unknown>} work
 * @param {string} news
 */
export function confirmed(label, consequence, work, news) {
  const confirm = () => work().then(() => done(news));
  return button(
    label,
    () => dialog(`${label}?`, () => [h("p", {}, consequence), action(label, confirm, "primary")]),
    "danger",
  );
}

/** @param {string} title @param {string} secret */
export function showSecret(title, secret) {
  const copy = () => navigator.clipboard.writeText(secret).then(() => tell("good", "Copied."));
  dialog(title, () => [
    h("p", {}, "Keep it somewhere safe. It is not shown again."),
    block(secret),
    navigator.clipboard && button("Copy", copy),
  ]);
}

/** @param {string} name @param {Blob} content */
export function download(name, content) {
  const href = URL.createObjectURL(content);
  Object.assign(document.createElement("a"), { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

/** Called when another page is opened. */
export function clearOverlays() {
  [notice, opened] = [null, null];
}

/** @param {Notice | null} told @param {Child} [control] */
const drawNotice = (told, control) =>
  h("div", { role: "status" }, told && h("div", `notice spread ${told.tone}`, h("p", {}, told.content), control));

export const pageNotice = () => drawNotice(notice, button("Dismiss", dismiss, "quiet"));

export function openDialog() {
  if (!opened) return null;
  const { title, body, notice, key } = opened;
  const oncancel = (/** @type {Event} */ event) => (event.preventDefault(), closeDialog());
  const content = h(
    "div",
    "stack",
    h("h2", {}, title),
    body(),
    drawNotice(notice),
    button("Close", closeDialog, "quiet close"),
  );
  return h("dialog", { key, ariaLabel: title, oncancel }, content);
}
