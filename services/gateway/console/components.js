// The catalog of `ui.component`.

import { chart } from "./charts.js";
import { block, card, facts, table } from "./dom.js";
import { json } from "./format.js";
import { h } from "./view.js";

/** @param {Cell} value */
const cell = (value) => String(value ?? "") || "–";

/** @param {Component} component @returns {Child} */
function body(component) {
  switch (component.type) {
    case "text":
      return h("p", "prose", component.text);
    case "table": {
      /** @type {Column<Cell[]>[]} */
      const columns = component.columns.map((name, index) => [name, (row) => cell(row[index])]);
      return table(columns, component.rows);
    }
    case "key-value":
      return facts(component.items.map(({ key, value }) => [key, cell(value)]));
    case "chart":
      return chart(component.kind, component.labels, component.series, (value) =>
        value.toLocaleString("en-US", { maximumSignificantDigits: 12 }),
      );
    default:
      return block(json(component));
  }
}

/** @param {Component | null} component Null once the run's content has been erased. */
export const drawComponent = (component) => component && card(component.title, body(component));
