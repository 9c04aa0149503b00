import { button, confirmed, dialog, done, download, form } from "../actions.js";
import { get, path, persist, remove, request, send } from "../api.js";
import { AMOUNT, badge, checkboxes, code, empty, facts, heading, input, link, note, select, textarea } from "../dom.js";
import { between, dollars, microsOf, number, time } from "../format.js";
import { filters, pagedTable } from "../lists.js";
import { live, liveList } from "../live.js";
import { sectionTabs } from "../sections.js";
import { may } from "../session.js";
import { newKey, postOnce, runWith } from "../start.js";
import { h } from "../view.js";

const SHOWN_CHARS = 200;

/** @param {Api["Batch"]} batch */
const total = ({ counts }) => Object.values(counts).reduce((sum, count) => sum + count, 0);

/** @param {Api["Batch"]} batch */
function progress(batch) {
  const { completed, failed, skipped } = batch.counts;
  return [
    `${number(completed)} of ${number(total(batch))} completed`,
    failed > 0 && `, ${number(failed)} failed`,
    skipped > 0 && `, ${number(skipped)} skipped`,
    h("progress", { value: completed + failed + skipped, max: total(batch), ariaLabel: "Items that have ended" }),
  ];
}

/** @param {Api["Batch"]} batch */
const state = (batch) => badge(batch.pausedReason ? "paused" : batch.status);

/** @param {Api["Batch"]} batch */
export const spent = (batch) => `${dollars(batch.usage.billableAmountMicros)} of ${dollars(batch.maxCostMicros)}`;

async function begin() {
  const { field, chosen } = await runWith();
  const start = async (/** @type {Record<string, string>} */ typed, /** @type {FormData} */ all) => {
    const [file, { agentId, model }] = [/** @type {File} */ (all.get("file")), chosen(typed.model)];
    const { id: fileId } = await persist(() => send("POST", path`/v1/files?name=${file.name}`, file));
    const task = { agentId, instructions: typed.instructions || undefined };
    const body = {
      request: { task, policy: { model, maxCostMicros: microsOf(typed.each) } },
      fileId,
      maxCostMicros: microsOf(typed.total),
      concurrency: Number(typed.concurrency),
    };
    try {
      location.hash = path`#/runs/batches/${(await postOnce("/v1/batches", body)).id}`;
    } finally {
      remove(path`/v1/files/${fileId}`).catch(() => {});
    }
  };
  dialog("New batch", () =>
    form(
      "Start",
      start,
      input("Items: CSV with a column named input or id, or JSON Lines", "file", { type: "file", required: true }),
      textarea("What to do with each", "instructions", { required: false, rows: 3 }),
      h(
        "div",
        "row",
        field,
        input("At once", "concurrency", { type: "number", min: "1", max: "10000", required: true, defaultValue: "8" }),
      ),
      h(
        "div",
        "row",
        input("Total in dollars", "total", { ...AMOUNT, required: true }),
        input("Cap for each item", "each", { ...AMOUNT, placeholder: "Default" }),
      ),
    ),
  );
}

/** @type {Column<Api["Batch"]>[]} */
const COLUMNS = [
  ["Batch", (batch) => link(path`/runs/batches/${batch.id}`, batch.fileName ?? batch.id, "task"), "wide"],
  ["Status", state],
  ["Items", (batch) => h("div", {}, progress(batch))],
  ["By", (batch) => [batch.subject, batch.agentId && h("span", "muted", " · ", batch.agentId)]],
  ["Started", (batch) => time(batch.createdAt), "unbroken"],
  ["Spent", spent, "number"],
];

/** @type {PageOpener} */
export async function batchesPage({ signal }) {
  const list = await liveList(signal, "/v1/batches", undefined, 2000);
  return () => [
    heading("Runs", may("execute:write") && button("New batch", begin, "primary")),
    sectionTabs("Runs", "/runs/batches"),
    pagedTable(
      list,
      COLUMNS,
      ({ id }) => id,
      empty("No batches.", "A batch runs one task for each row of a file, under one total."),
    ),
  ];
}

/** @param {Api["Batch"]} batch */
function retry(batch) {
  const idempotencyKey = newKey();
  const again = async (/** @type {Record<string, string>} */ { cap, also }) => {
    const body = { skipped: Boolean(also), maxCostMicros: microsOf(cap), idempotencyKey };
    const { completedAt } = await persist(() => send("POST", path`/v1/batches/${batch.id}/retry`, body));
    done(completedAt ? "There was nothing to run again." : "The batch goes on.");
  };
  dialog("Retry the batch", () =>
    form(
      "Retry",
      again,
      h("p", {}, "Its failed items run again, as you. Those that made a write, or may have, do not."),
      checkboxes("Also run", "also", [["skipped", "The skipped items"]], []),
      input("Total in dollars, with what is spent", "cap", {
        ...AMOUNT,
        required: true,
        defaultValue: String(batch.maxCostMicros / 1e6),
      }),
    ),
  );
}

/** @param {Api["ItemResult"]} item */
function said({ reason, failure, result, hasWritten }) {
  const text =
    reason ?? failure?.message ?? (result?.value == null ? result?.text : JSON.stringify(result.value)) ?? "";
  return [
    text.length > SHOWN_CHARS ? `${text.slice(0, SHOWN_CHARS)}…` : text,
    hasWritten && h("div", "alarm", "It made a write, or may have, so it is not retried."),
  ];
}

/** @type {Column<Api["ItemResult"]>[]} */
const ITEM_COLUMNS = [
  ["Item", ({ id, runId }) => (runId ? link(path`/runs/${runId}`, id) : id)],
  ["Status", (item) => badge(item.status)],
  ["Result", said, "wide"],
  ["Cost", ({ usage }) => (usage ? dollars(usage.billableAmountMicros) : "–"), "number"],
];

/** @type {PageOpener} */
export async function batchPage(visit) {
  const route = path`/v1/batches/${visit.id}`;
  /** @type {[{ value: Api["Batch"] }, List<Api["ItemResult"]>]} */
  const [source, items] = await Promise.all([
    live(
      visit.signal,
      () => get(route),
      (batch) => (batch.completedAt ? 5000 : 1000),
    ),
    liveList(visit.signal, `${route}/results`, () => ({ format: "json", status: visit.query.get("status") }), 3000),
  ]);
  const save = async () => {
    // Excel takes a file for UTF-8 only if it begins with this mark.
    const content = new Blob(["\ufeff", await request(`${route}/results?format=csv`, {}, undefined, 30 * 60_000)]);
    download(`results-${visit.id}.csv`, content);
  };
  const erase = () => remove(route).then(() => location.assign("#/runs/batches"));
  const statuses = [["", "Any"], ...Object.keys(source.value.counts).map((status) => [status, status])];
  const controls = filters(visit, select("Status", "status", statuses, visit.query.get("status")));
  return () => {
    const batch = source.value;
    const canRetry = batch.pausedReason || batch.counts.failed + batch.counts.skipped > 0;
    return [
      heading(
        batch.fileName ?? "Batch",
        batch.evaluation && link(path`/runs/evals/${batch.id}`, "Report", "button"),
        button("Download CSV", save),
        may("execute:write") && canRetry && button("Retry", () => retry(batch)),
        may("runs:write") &&
          batch.status === "running" &&
          confirmed(
            "Cancel batch",
            "Its waiting items are skipped, and its runs are cancelled.",
            () => persist(() => send("POST", `${route}/cancel`)),
            "Cancelled.",
          ),
        may("admin") &&
          batch.completedAt &&
          confirmed("Delete", "Its items and this list of results are erased. Its runs stay.", erase, "Deleted."),
      ),
      batch.pausedReason && note("wait", `It is paused. ${batch.pausedReason} A retry resumes it.`),
      batch.waitingReason && note("wait", `Its next item waits. ${batch.waitingReason}`),
      batch.warnings?.map((warning) => note("wait", warning)),
      h("div", {}, progress(batch)),
      facts([
        ["Status", state(batch)],
        ["Spent", spent(batch)],
        [
          "Running",
          batch.counts.running > 0 &&
            `${number(batch.counts.running - batch.parked)}, and ${number(batch.parked)} parked`,
        ],
        ["Started", `${time(batch.createdAt)}, by ${batch.subject}`],
        ["Took", batch.completedAt && between(batch.createdAt, batch.completedAt)],
        ["Agent", batch.agentId],
        ["Schedule", batch.scheduleId && link(path`/runs/schedules/${batch.scheduleId}`, batch.scheduleId)],
        ["Its runs", link(path`/runs?batch_id=${batch.id}`, "List them")],
        ["Id", code(batch.id)],
      ]),
      controls,
      pagedTable(items, ITEM_COLUMNS, ({ id }) => id, empty("No item has that status.")),
    ];
  };
}
