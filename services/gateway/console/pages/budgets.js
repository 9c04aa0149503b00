import { button, confirmed, dialog, done, form } from "../actions.js";
import { path, persist, remove, send } from "../api.js";
import { AMOUNT, empty, heading, input, select } from "../dom.js";
import { dollars, microsOf } from "../format.js";
import { pagedTable } from "../lists.js";
import { liveList } from "../live.js";
import { sectionTabs } from "../sections.js";
import { may } from "../session.js";
import { h } from "../view.js";

const PERIODS = [
  ["", "Never"],
  ["day", "Each day (UTC)"],
  ["month", "Each month (UTC)"],
];
const SHARES = [
  ["", "All runs together"],
  ["userId", "Each user"],
];

/** @param {Api["Budget"]} [budget] Absent for a new one. @param {Api["Budget"][]} [known] */
function edit(budget, known = []) {
  const save = async (/** @type {Record<string, string>} */ { id, cap, period, per }) => {
    if (known.some((each) => each.id === id)) throw new Error(`There is a budget named ${id} already.`);
    const body = { capMicros: microsOf(cap), period: period || undefined, per: per || undefined };
    await persist(() => send("PUT", path`/v1/budgets/${id}`, body));
    done("Saved. It holds for the next run.");
  };
  const fields = [
    input("Name", "id", { required: true, defaultValue: budget?.id ?? "", readOnly: Boolean(budget) }),
    input("Cap in dollars", "cap", {
      ...AMOUNT,
      required: true,
      defaultValue: budget ? String(budget.capMicros / 1e6) : "",
    }),
    h(
      "div",
      "row",
      select("Starts again", "period", PERIODS, budget?.period),
      select("For", "per", SHARES, budget?.per),
    ),
  ];
  dialog(budget ? "Change the budget" : "New budget", () => form("Save", save, fields));
}

/** @type {Column<Api["Budget"]>[]} */
const COLUMNS = [
  ["Budget", ({ id }) => h("strong", {}, id)],
  [
    "Cap",
    ({ capMicros, period, per }) =>
      `${dollars(capMicros)} ${period ? `a ${period}` : "in all"}${per ? ", for each user" : ""}`,
    "wide",
  ],
  ["Spent", ({ spentMicros }) => dollars(spentMicros), "number"],
  ["Held", ({ heldMicros }) => dollars(heldMicros), "number"],
  ["Left", ({ leftMicros }) => (leftMicros == null ? "–" : dollars(leftMicros)), "number"],
  [
    "",
    (budget) =>
      may("admin") &&
      h(
        "div",
        "row",
        button("Change", () => edit(budget)),
        confirmed(
          "Delete",
          `Runs that name ${budget.id}, or whose key or agent does, are refused from now on.`,
          () => remove(path`/v1/budgets/${budget.id}`),
          "Deleted.",
        ),
      ),
    "number",
  ],
];

/** @type {PageOpener} */
export async function budgetsPage({ signal }) {
  const list = await liveList(signal, "/v1/budgets");
  return () => [
    heading("Usage", may("admin") && button("New budget", () => edit(undefined, list.value.data), "primary")),
    sectionTabs("Usage", "/usage/budgets"),
    pagedTable(list, COLUMNS, ({ id }) => id, empty("No budgets.", "A budget caps what several runs spend together.")),
  ];
}
