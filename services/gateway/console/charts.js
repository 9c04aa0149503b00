// Bar and line charts, as SVG.

import { folded, table } from "./dom.js";
import { h, svg as shape } from "./view.js";

/**
 * Round values that span zero and all the data.
 * @param {number[]} values
 */
function ticksFor(values) {
  const [low, high] = [Math.min(0, ...values), Math.max(0, ...values)];
  const rough = high / 4 - low / 4 || 1;
  const unit = 10 ** Math.floor(Math.log10(rough));
  const step = unit * ([1, 2, 5].find((factor) => factor * unit >= rough) ?? 10);
  const [first, last] = [Math.floor(low / step), Math.ceil(high / step)];
  return Array.from({ length: Math.max(2, last - first + 1) }, (_, index) =>
    Number(((first + index) * step).toPrecision(12)),
  );
}

/**
 * @param {"bar" | "line"} kind
 * @param {string[]} labels
 * @param {Series[]} series
 * @param {(value: number) => string} show
 * @param {number} width
 */
function plot(kind, labels, series, show, width) {
  const ticks = ticksFor(series.flatMap(({ values }) => values));
  const [left, top, bottom] = [14 + 7 * Math.max(...ticks.map((tick) => show(tick).length)), 10, 190];
  const band = (width - left) / Math.max(labels.length, 1);
  const x = (/** @type {number} */ index) => left + band * (index + 0.5);
  const y = (/** @type {number} */ value) =>
    bottom - ((value - ticks[0]) / (ticks[ticks.length - 1] - ticks[0])) * (bottom - top);
  const grid = ticks.flatMap((tick) => [
    shape("line", { x1: left, x2: width, y1: y(tick), y2: y(tick) }),
    shape("text", { x: left - 8, y: y(tick) + 4, "text-anchor": "end" }, show(tick)),
  ]);
  const clipped = labels.map((label) => (label.length > 16 ? `${label.slice(0, 15)}…` : label));
  const stride = Math.ceil((16 + 7 * Math.max(0, ...clipped.map((label) => label.length))) / band);
  const axis = clipped.flatMap((label, index) =>
    index % stride === Math.floor(stride / 2) && index < labels.length - Math.floor((stride - 1) / 2)
      ? [shape("text", { x: x(index), y: bottom + 20, "text-anchor": "middle" }, label)]
      : [],
  );
  const marks = series.map(({ name, values }, position) => {
    const bar = Math.min((band * 0.7) / series.length, 48);
    const points = values.map((value, index) => {
      const title = shape("title", {}, `${labels[index]}, ${name}: ${show(value)}`);
      if (kind === "line") return shape("circle", { cx: x(index), cy: y(value), r: 3 }, title);
      const start = x(index) + bar * (position - series.length / 2);
      return shape(
        "rect",
        { x: start, y: Math.min(y(value), y(0)), width: bar, height: Math.abs(y(value) - y(0)), rx: 2 },
        title,
      );
    });
    const line = shape("polyline", { points: values.map((value, index) => `${x(index)},${y(value)}`).join(" ") });
    return shape("g", { class: `series-${position % 8}` }, ...(kind === "line" ? [line] : []), ...points);
  });
  const described = `A ${kind} chart of ${series.map(({ name }) => name).join(", ")}`;
  return shape(
    "svg",
    { viewBox: `0 0 ${width} 216`, role: "img", "aria-label": described },
    ...grid,
    ...axis,
    ...marks,
  );
}

/**
 * @param {"bar" | "line"} kind
 * @param {string[]} labels
 * @param {Series[]} series
 * @param {(value: number) => string} show
 * @param {number} [maxWidth]
 */
export function chart(kind, labels, series, show, maxWidth = 1000) {
  const width = Math.max(240, Math.min(maxWidth, (document.querySelector("main")?.clientWidth ?? 0) - 80));
  const canvas = h("div", "canvas", plot(kind, labels, series, show, width));
  /** @type {Column<number>[]} */
  const columns = series.map(({ name, values }) => [name, (index) => show(values[index]), "number"]);
  const legend =
    series.length > 1 &&
    h(
      "div",
      "row",
      series.map(({ name }, position) => h("span", `key series-${position % 8}`, name)),
    );
  return h(
    "figure",
    "stack",
    canvas,
    legend,
    folded("As a table", table([["Label", (index) => labels[index]], ...columns], [...labels.keys()])),
  );
}

/**
 * Amounts as horizontal bars, largest first.
 * @param {[label: string, amount: number, caption: string][]} shares
 */
export function ranking(shares) {
  const sorted = shares.toSorted((one, other) => other[1] - one[1]);
  const bars = sorted.map(([label, value, caption]) =>
    h(
      "li",
      {},
      h("div", "spread", h("span", {}, label), h("span", "muted", caption)),
      h("progress", { max: sorted[0][1] || 1, value, ariaHidden: "true" }),
    ),
  );
  return h("ul", "ranking stack", bars);
}
