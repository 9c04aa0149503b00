import { button, confirmed, dialog, form } from "../actions.js";
import { get, path, persist, send } from "../api.js";
import { AMOUNT, badge, code, empty, facts, heading, input, link, note, select, textarea } from "../dom.js";
import { changeFields } from "../forks.js";
import { dollars, duration, listed, microsOf, number, time, words } from "../format.js";
import { filters, pagedTable } from "../lists.js";
import { live, liveList } from "../live.js";
import { sectionTabs } from "../sections.js";
import { may } from "../session.js";
import { postOnce } from "../start.js";
import { h } from "../view.js";
import { spent } from "./batches.js";

/** @param {Api["Eval"]} evaluation */
const findings = ({ cases }) =>
  h(
    "div",
    "row",
    Object.entries(cases).map(
      ([finding, count]) => count > 0 && h("span", "unbroken", `${number(count)} `, badge(finding)),
    ),
  );

async function begin() {
  const { fields, changes } = await changeFields();
  const start = async (/** @type {Record<string, string>} */ typed) => {
    const lines = (/** @type {string} */ kind) =>
      typed[kind].split("\n").flatMap((line) => (line.trim() ? [{ [kind]: line.trim() }] : []));
    const { id } = await postOnce("/v1/evals", {
      runs: { agentId: typed.of || undefined, limit: Number(typed.last) },
      changes: changes(typed),
      checks: [...lines("cel"), ...lines("acceptance")],
      ignoreArguments: listed(typed.ignored),
      repeats: Number(typed.repeats),
      maxCostMicros: microsOf(typed.total),
    });
    location.hash = path`#/runs/evals/${id}`;
  };
  const count = { type: "number", min: "1", required: true };
  dialog("New evaluation", () =>
    form(
      "Start",
      start,
      h("p", {}, "The latest runs are rehearsed with these changes. No write is made."),
      h(
        "div",
        "row",
        input("Runs of the agent", "of", { placeholder: "Any" }),
        input("How many", "last", { ...count, max: "10000", defaultValue: "100" }),
      ),
      fields,
      textarea("Conditions in CEL, one a line", "cel", {
        required: false,
        rows: 2,
        spellcheck: false,
        placeholder: "answer.contains('order')",
      }),
      textarea("Criteria that a model judges, one a line", "acceptance", { required: false, rows: 2 }),
      input("Arguments that are free text, and are not compared", "ignored", { placeholder: "reason, message" }),
      h(
        "div",
        "row",
        input("Tries of each", "repeats", { ...count, max: "10", defaultValue: "1" }),
        input("Total in dollars", "total", { ...AMOUNT, required: true }),
      ),
    ),
  );
}

/** @type {Column<Api["Eval"]>[]} */
const COLUMNS = [
  ["Evaluation", ({ id, fileName }) => link(path`/runs/evals/${id}`, fileName ?? id, "task"), "wide"],
  ["Cases", findings],
  ["By", ({ subject, agentId }) => [subject, agentId && h("span", "muted", " · ", agentId)]],
  ["Started", ({ createdAt }) => time(createdAt), "unbroken"],
  ["Spent", spent, "number"],
];

/** @type {PageOpener} */
export async function evalsPage({ signal }) {
  const list = await liveList(signal, "/v1/evals", undefined, 3000);
  return () => [
    heading("Runs", may("execute:write") && button("New evaluation", begin, "primary")),
    sectionTabs("Runs", "/runs/evals"),
    pagedTable(
      list,
      COLUMNS,
      ({ id }) => id,
      empty("No evaluations.", "An evaluation tries a change on past runs, and makes no write."),
    ),
  ];
}

/** @param {Api["CaseReport"]} report */
function tries({ baseline, tries }) {
  return tries.map(({ run, reasons, checks }, place) => {
    const name = tries.length > 1 ? `Try ${place + 1}` : "The try";
    const beside = baseline?.runId
      ? path`/runs/${run?.runId ?? ""}/compare?with=${baseline.runId}`
      : path`/runs/${run?.runId ?? ""}`;
    const passed = checks.filter((check) => check.passed);
    return h(
      "div",
      {},
      run &&
        h(
          "p",
          {},
          [link(beside, name), `: ${words(run.outcome)}`],
          checks.length > 0 && `, and passes ${passed.length} of ${checks.length} checks`,
          passed.some(({ basis }) => basis !== "code") && h("span", "muted", " (some model-judged)"),
        ),
      reasons.map((reason) => h("p", "prose", reason)),
    );
  });
}

/** @param {(run: Api["Performance"]) => number} figure @param {(value: number) => Child} shown */
const meanOf =
  (figure, shown) =>
  (/** @type {Api["CaseReport"]} */ { baseline, tries }) => {
    const values = tries.flatMap(({ run }) => (run ? [figure(run)] : []));
    const mean = Math.round(values.reduce((sum, value) => sum + value, 0) / values.length);
    return [values.length ? shown(mean) : "–", baseline && h("div", "muted", "was ", shown(figure(baseline)))];
  };

/** @type {Column<Api["CaseReport"]>[]} */
const CASE_COLUMNS = [
  ["Case", ({ id, input }) => h("span", "task brief", input || id)],
  ["Finding", ({ finding }) => badge(finding)],
  ["Tries", (report) => h("div", "stack", tries(report)), "wide"],
  ["Took", meanOf((run) => run.durationMs ?? 0, duration), "number"],
  ["Cost", meanOf((run) => run.costMicros ?? 0, dollars), "number"],
];

/** @type {PageOpener} */
export async function evalPage(visit) {
  const route = path`/v1/evals/${visit.id}`;
  /** @type {[{ value: Api["Eval"] }, List<Api["CaseReport"]>]} */
  const [source, cases] = await Promise.all([
    live(
      visit.signal,
      () => get(route),
      (evaluation) => (evaluation.completedAt ? 10_000 : 1000),
    ),
    liveList(visit.signal, `${route}/cases`, () => ({ finding: visit.query.get("finding") }), 3000),
  ]);
  const choices = [["", "Any"], ...Object.keys(source.value.cases).map((finding) => [finding, finding])];
  const controls = filters(visit, select("Finding", "finding", choices, visit.query.get("finding")));
  const cancel = () => persist(() => send("POST", path`/v1/batches/${visit.id}/cancel`));
  return () => {
    const evaluation = source.value;
    return [
      heading(
        "Evaluation",
        link(path`/runs/batches/${visit.id}`, "Its batch", "button"),
        may("runs:write") &&
          evaluation.status === "running" &&
          confirmed("Cancel evaluation", "No more cases are tried.", cancel, "Cancelled."),
      ),
      [evaluation.pausedReason, evaluation.waitingReason, ...(evaluation.warnings ?? [])].map(
        (why) => why && note("wait", why),
      ),
      facts([
        ["Cases", findings(evaluation)],
        ["Spent", spent(evaluation)],
        ["Started", `${time(evaluation.createdAt)}, by ${evaluation.subject}`],
        ["Agent", evaluation.agentId],
        ["File", evaluation.fileName],
        ["Id", code(evaluation.id)],
      ]),
      controls,
      pagedTable(cases, CASE_COLUMNS, ({ id }) => id, empty("No case has that finding.")),
    ];
  };
}
