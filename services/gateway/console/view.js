// Drawing. A page is a function that describes its elements, and only what differs from the last drawing is changed.
// So carets, typing, focus and scrolling outlast every update. Strings only ever become text nodes.

/** @typedef {{ node: Element | Text, shape: Shape | string, children: Map<string, Drawn> }} Drawn */

const SVG = "http://www.w3.org/2000/svg";

/**
 * An element with a `key` is the same one wherever it moves among its siblings, and a new key makes a new element.
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {string | Partial<HTMLElementTagNameMap[Tag]> & Extras} properties A string is its class.
 * @param {Child[]} children
 * @returns {Shape}
 */
export const h = (tag, properties = {}, ...children) => ({
  tag,
  properties: typeof properties === "string" ? { className: properties } : properties,
  children,
});

/** @param {string} tag @param {Record<string, string | number>} properties @param {Child[]} children @returns {Shape} */
export const svg = (tag, properties, ...children) => ({ tag, properties, children, isSvg: true });

/**
 * Names each child by its key, or else by its place, which a sibling that is left out does not change.
 * @param {Child} child
 * @param {string} place
 * @returns {[string, Shape | string][]}
 */
function named(child, place) {
  if (Array.isArray(child)) return child.flatMap((each, index) => named(each, `${place}.${index}`));
  if (!child && child !== 0) return [];
  if (typeof child !== "object") return [[place, String(child)]];
  return [[`${child.tag} ${child.properties.key ?? place}`, child]];
}

/** @param {Element} element @param {Record<string, any>} before @param {Shape} shape */
function update(element, before, { properties, isSvg }) {
  for (const name of Object.keys({ ...before, ...properties })) {
    const value = properties[name];
    if (name === "key" || value === before[name]) continue;
    if (!isSvg && !name.includes("-"))
      Object.assign(element, { [name]: value ?? (/^(on|aria|role)/.test(name) ? null : "") });
    else if (value == null) element.removeAttribute(name);
    else element.setAttribute(name, value);
  }
}

/** @param {Element} parent @param {Map<string, Drawn>} before @param {Child} children */
function draw(parent, before, children) {
  const wanted = new Map(named(children, ""));
  for (const [name, { node }] of before) if (!wanted.has(name)) node.remove();
  /** @type {Map<string, Drawn>} */
  const after = new Map();
  /** @type {Node | null} */
  let next = parent.firstChild;
  for (const [name, shape] of wanted) {
    const old = before.get(name);
    const drawn = { node: old?.node ?? create(shape), shape, children: old?.children ?? new Map() };
    if (typeof shape === "string") {
      if (old && old.shape !== shape) drawn.node.nodeValue = shape;
    } else {
      const element = /** @type {Element} */ (drawn.node);
      update(element, /** @type {Shape | undefined} */ (old?.shape)?.properties ?? {}, shape);
      drawn.children = draw(element, drawn.children, shape.children);
    }
    if (drawn.node === next) next = next.nextSibling;
    else parent.insertBefore(drawn.node, next);
    after.set(name, drawn);
  }
  return after;
}

/** @param {Shape | string} shape */
function create(shape) {
  if (typeof shape === "string") return new Text(shape);
  return shape.isSvg ? document.createElementNS(SVG, shape.tag) : document.createElement(shape.tag);
}

/** @type {WeakMap<Element, ReturnType<typeof setTimeout>>} */
const settling = new WeakMap();

/** Where each control that must be steady is on the screen. */
function places() {
  const place = (/** @type {DOMRect} */ { x, y }) => `${Math.round(x / 4)} ${Math.round(y / 4)}`;
  return new Map(
    [...document.querySelectorAll("[data-steady]")].map((control) => [control, place(control.getBoundingClientRect())]),
  );
}

/**
 * A control that has just appeared or moved may be under a finger that was aimed at another, so it takes no press yet.
 * @param {Element} control
 */
export function unsettle(control, ms = Number(control.getAttribute("data-steady"))) {
  clearTimeout(settling.get(control));
  control.ariaDisabled = "true";
  settling.set(
    control,
    setTimeout(() => (control.ariaDisabled = null), ms),
  );
}

/** @param {Element | null} element @returns {Element[]} */
const lineage = (element) => (element ? [element, ...lineage(element.parentElement)] : []);

/** @type {() => Child} */
let describe = () => null;
/** @type {Map<string, Drawn>} */
let drawing = new Map();

export function redraw() {
  const [before, focused] = [places(), lineage(document.activeElement)];
  drawing = draw(document.body, drawing, describe());
  for (const dialog of document.querySelectorAll("dialog")) if (!dialog.open) dialog.showModal();
  for (const [control, place] of places()) if (before.get(control) !== place) unsettle(control);
  // When the control in use goes away, the keyboard goes on from where it was.
  const heir = focused.find((element) => element.isConnected);
  if (document.activeElement === document.body && heir instanceof HTMLElement && heir !== document.body) {
    if (heir.tabIndex < 0) heir.tabIndex = -1;
    heir.focus({ preventScroll: true });
  }
}

/** @param {() => Child} body */
export function mount(body) {
  describe = body;
  document.body.replaceChildren();
  addEventListener("resize", redraw);
}
