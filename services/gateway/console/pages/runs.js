import { get, path, poll, send } from "../api.js";
import {
  badge,
  button,
  code,
  dialog,
  empty,
  field,
  fill,
  filters,
  form,
  h,
  heading,
  input,
  link,
  pagedTable,
  select,
} from "../dom.js";
import { between, dollars, time, words } from "../format.js";

const STATUSES = [
  "queued",
  "running",
  "waiting_approval",
  "waiting_caller",
  "reconcile_required",
  "completed",
  "failed",
  "cancelled",
];

/**
 * Lists hold no content, so a row asks for its task when it comes into view.
 * @param {Map<string, string>} tasks
 * @param {Api["RunSummary"]} run
 */
function taskLink(tasks, run) {
  const element = link(path`/runs/${run.id}`, tasks.get(run.id) ?? run.requestId, "task");
  const watcher = new IntersectionObserver(async ([{ isIntersecting }]) => {
    if (!isIntersecting) return;
    watcher.disconnect();
    const whole = await get(path`/v1/runs/${run.id}`).catch(() => null);
    if (whole?.input) tasks.set(run.id, (element.textContent = whole.input.slice(0, 200)));
  });
  if (!tasks.has(run.id)) watcher.observe(element);
  return element;
}

/** One key for a dialog, so that pressing again after a lost answer starts no second run. */
const dialogKey = () => crypto.getRandomValues(new Uint32Array(4)).join("-");

function makeCall() {
  const idempotencyKey = dialogKey();
  const submit = async (/** @type {Record<string, string>} */ { tool, given }) => {
    JSON.parse(given);
    // The text goes as it was typed, since a number here would lose the digits of a long id.
    const body = `{"arguments": ${given}, ${JSON.stringify({ tool, idempotencyKey }).slice(1)}`;
    location.hash = path`#/runs/${(await send("POST", "/v1/calls", body)).id}`;
  };
  const tool = input("Tool", "tool", { required: true, placeholder: "shop.refund" });
  const given = h("textarea", { name: "given", rows: 5, required: true, spellcheck: false, value: "{}" });
  dialog("New call", form("Call", submit, tool, field("Arguments, as JSON", given)));
}

async function startTask() {
  /** @type {Api["ModelList"]} */
  const models = await get("/v1/models");
  const idempotencyKey = dialogKey();
  const submit = async (/** @type {Record<string, string>} */ { task, model, cap, output }) => {
    const isAgent = models.data.some(({ id, owned_by }) => id === model && owned_by === "agent");
    const body = {
      mode: "task",
      idempotencyKey,
      task: { input: task, agentId: isAgent ? model : undefined, output: { mode: output } },
      policy: { model: isAgent ? undefined : model, maxCostMicros: cap ? Math.round(Number(cap) * 1e6) : undefined },
    };
    const run = await send("POST", "/v1/execute", body);
    location.hash = path`#/runs/${run.id}`;
  };
  const task = h("textarea", { name: "task", rows: 5, required: true, placeholder: "Refund order 7" });
  task.onkeydown = (event) =>
    void (event.key === "Enter" && (event.ctrlKey || event.metaKey) && task.form?.requestSubmit());
  const options = h(
    "div",
    "row",
    field(
      "Run with",
      select(
        "model",
        models.data.map(({ id, owned_by }) => [id, `${id} (${owned_by})`]),
        "default",
      ),
    ),
    field(
      "Answer as",
      select("output", [
        ["text", "Text"],
        ["ui", "Tables and charts"],
      ]),
    ),
    input("Cap in dollars", "cap", { type: "number", min: "0", step: "any", placeholder: "Default" }),
  );
  dialog("New task", form("Start", submit, field("Task", task), options));
}

/** @param {Visit} visit @returns {Promise<Child>} */
export async function runsPage({ query, signal }) {
  /** @type {Map<string, string>} */
  const tasks = new Map();
  /** @type {Column<Api["RunSummary"]>[]} */
  const columns = [
    ["Task", (run) => taskLink(tasks, run), "wide"],
    ["Status", (run) => badge(run.outcome ?? run.status)],
    ["By", (run) => [run.subject, run.agentId && h("span", "muted", run.parentRunId ? " ↳ " : " · ", run.agentId)]],
    ["Started", (run) => time(run.createdAt), "unbroken"],
    ["Took", (run) => (run.completedAt ? between(run.createdAt, run.completedAt) : "–"), "number"],
    ["Cost", (run) => dollars(run.usage.billableAmountMicros), "number"],
  ];
  const filter = Object.fromEntries(query);
  const load = (/** @type {string | undefined} */ cursor) => get("/v1/runs", { ...filter, limit: 30, cursor });
  const nothing = Object.values(filter).some(Boolean)
    ? empty("No run matches.", link("/runs", "Clear the filters."))
    : empty("No runs yet.", "Start one with New task, or with ", code('praxa run "Say hello"'), ".");
  const list = h("div");
  let shown = "";
  const refresh = async () => {
    if (list.querySelector("[data-grown], :focus")) return;
    const page = await load(undefined);
    if (shown !== JSON.stringify(page)) fill(list, await pagedTable(columns, load, nothing, page));
    shown = JSON.stringify(page);
  };
  await refresh();
  poll(signal, 2000, refresh);
  const controls = filters(
    query,
    field(
      "Status",
      select(
        "status",
        [["", "Any"], ...STATUSES.map((status) => /** @type {[string, string]} */ ([status, words(status)]))],
        filter.status,
      ),
    ),
    input("Agent", "agent_id", { value: filter.agent_id ?? "" }),
    input("Conversation", "conversation_id", { value: filter.conversation_id ?? "" }),
    input("From (UTC)", "from", { type: "date", value: filter.from ?? "" }),
    input("Before (UTC)", "to", { type: "date", value: filter.to ?? "" }),
  );
  return [
    heading("Runs", h("div", "row", button("New call", makeCall), button("New task", startTask, "primary"))),
    controls,
    list,
  ];
}
