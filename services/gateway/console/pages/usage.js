import { button } from "../actions.js";
import { get } from "../api.js";
import { chart, ranking } from "../charts.js";
import { card, dateInput, empty, facts, heading, note, select } from "../dom.js";
import { addDays, counted, datesBetween, daysAgo, dollars, dollarsLike, number } from "../format.js";
import { filters, narrow } from "../lists.js";
import { live } from "../live.js";
import { sectionTabs } from "../sections.js";
import { h } from "../view.js";

/** @type {[string, number][]} */
const PERIODS = [
  ["Today", 1],
  ["7 days", 7],
  ["30 days", 30],
  ["90 days", 90],
];

const BREAKDOWNS = [
  ["agent", "Agent"],
  ["budget", "Budget"],
  ["user", "User"],
];

/** @param {[label: string, micros: number, remark: string][]} shares */
function amounts(shares) {
  const show = dollarsLike(shares.map(([, micros]) => micros));
  return ranking(shares.map(([label, micros, remark]) => [label, micros, `${remark} · ${show(micros)}`]));
}

/** @param {Api["UsageReport"]} report */
function byModel({ byModel, totals, toolChargesMicros: tools = 0 }) {
  /** @type {[string, number, string][]} */
  const shares = byModel.map((each) => [each.model, each.billableAmountMicros, counted(each.modelCalls, "call")]);
  if (tools > 0) shares.push(["Tool charges", tools, counted(totals.toolCalls, "call")]);
  return amounts(shares);
}

/**
 * A person who signs in by link again and again has a new key each time, and one row.
 * @param {Api["UsageReport"]} report
 */
function byKey({ byApiKey }) {
  const label = (/** @type {Api["KeyUsage"]} */ { apiKeyId, name, subject, revoked }) =>
    name ? `${name} (${subject})${revoked ? ", revoked" : ""}` : apiKeyId || "People signed in with a JWT";
  const sum = (/** @type {Api["KeyUsage"][]} */ keys, /** @type {"runs" | "billableAmountMicros"} */ member) =>
    keys.reduce((sum, key) => sum + key[member], 0);
  return amounts(
    [...Map.groupBy(byApiKey, label)].map(([label, keys]) => [
      label,
      sum(keys, "billableAmountMicros"),
      counted(sum(keys, "runs"), "run"),
    ]),
  );
}

/** @param {Api["UsageReport"]} report */
function byName({ byAgent, byBudget, byUser }) {
  const most = (byAgent ?? byBudget ?? byUser ?? []).toSorted(
    (a, b) => b.billableAmountMicros - a.billableAmountMicros,
  );
  return [
    amounts(most.slice(0, 50).map((each) => [each.id || "None", each.billableAmountMicros, counted(each.runs, "run")])),
    most.length > 50 && h("p", "muted", `These are the 50 of ${number(most.length)} that spent the most.`),
  ];
}

/** @param {Api["UsageReport"]} report @param {string} from @param {string} last */
function overTime({ series }, from, last) {
  const hours = Array.from({ length: 24 }, (_, hour) => `${from}T${`${hour}`.padStart(2, "0")}`);
  const starts = from === last ? hours : datesBetween(from, last);
  const spent = new Map(series.map((period) => [period.start.slice(0, starts[0].length), period.billableAmountMicros]));
  const labels = starts.map((start) => (from === last ? `${start.slice(11)}:00` : start.slice(5)));
  const values = starts.map((start) => spent.get(start) ?? 0);
  return card(
    `Spend by ${from === last ? "hour" : "day"} (UTC)`,
    chart("bar", labels, [{ name: "Spend", values }], dollarsLike(values)),
  );
}

/** @type {PageOpener} */
export async function usagePage(visit) {
  const date = (/** @type {string} */ name) => /^\d{4}-\d\d-\d\d$/.exec(visit.query.get(name) ?? "")?.[0];
  const range = () => ({
    from: date("from") ?? daysAgo((Number(visit.query.get("days")) || 30) - 1),
    last: date("last") ?? daysAgo(0),
  });
  const load = async () => {
    const { from, last } = range();
    const by = BREAKDOWNS.map(([name]) => name).find((name) => name === visit.query.get("by")) ?? "agent";
    /** @param {string} group_by @returns {Promise<Api["UsageReport"]>} */
    const read = (group_by) => get("/v1/usage", { from, to: addDays(last, 1), group_by });
    const [report, hourly] = await Promise.all([read(by), from === last && read("hour")]);
    return { report: hourly ? { ...report, series: hourly.series } : report, from, last, by };
  };
  const source = await live(visit.signal, load, 10_000);
  const dates = () => [dateInput("From (UTC)", "from", range().from), dateInput("Through (UTC)", "last", range().last)];
  // A new key makes the date boxes anew, when a button and not the person has changed them.
  let shown = h("div", "row", dates());
  const choose = (/** @type {number} */ days) => {
    narrow(visit, { from: daysAgo(days - 1), last: "" });
    shown = h("div", { key: performance.now(), className: "row" }, dates());
  };

  return () => {
    const { report, from, last, by } = source.value;
    const { totals, balance } = report;
    return [
      heading("Usage"),
      sectionTabs("Usage", "/usage"),
      filters(
        visit,
        shown,
        PERIODS.map(([label, days]) => button(label, () => choose(days))),
        select("Also by", "by", BREAKDOWNS, visit.query.get("by")),
      ),
      h(
        "div",
        { className: "stack", ariaBusy: source.isOutdated ? "true" : null },
        from > last && note("wait", "The period ends before it begins."),
        facts(
          [
            ["Available now", dollars(balance.availableMicros)],
            ["Held by open runs", dollars(balance.heldMicros)],
            ["Spent in this period", dollars(totals.billableAmountMicros)],
            ["Runs", number(totals.runs)],
            ["Tokens in / out", `${number(totals.inputTokens)} / ${number(totals.outputTokens)}`],
          ],
          "figures",
        ),
        totals.runs
          ? [
              overTime(report, from, last),
              h("div", "halves", card("By model", byModel(report)), card("By key", byKey(report))),
              card(`By ${by}`, byName(report)),
            ]
          : empty("No run ended in this period.", "A run is counted once it has ended."),
      ),
    ];
  };
}
