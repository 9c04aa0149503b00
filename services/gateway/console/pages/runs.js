import { button } from "../actions.js";
import { path } from "../api.js";
import { badge, code, dateInput, empty, heading, input, link, note, select } from "../dom.js";
import { between, dollarsLike, time, words } from "../format.js";
import { filters, pagedTable } from "../lists.js";
import { liveList } from "../live.js";
import { sectionTabs } from "../sections.js";
import { may } from "../session.js";
import { makeCall, startTask } from "../start.js";
import { h } from "../view.js";

const STATUSES = [
  "queued",
  "running",
  "waiting_approval",
  "waiting_input",
  "waiting_caller",
  "reconcile_required",
  "completed",
  "failed",
  "cancelled",
];
/** They refine a status, and the list shows them in its place. */
const OUTCOMES = ["partial", "expired", "outcome_unknown"];

/** @param {Api["RunSummary"][]} runs @returns {Column<Api["RunSummary"]>[]} */
function columns(runs) {
  const cost = (/** @type {Api["RunSummary"]} */ run) =>
    run.usage.billableAmountMicros + (run.inFlightEstimateMicros ?? 0);
  const dollars = dollarsLike(runs.map(cost));
  return [
    ["Task", (run) => link(path`/runs/${run.id}`, run.excerpt?.trim() || run.requestId, "task"), "wide"],
    ["Status", (run) => [badge(run.outcome ?? run.status), run.rehearsal && [" ", badge("rehearsal")]]],
    ["By", (run) => [run.subject, run.agentId && h("span", "muted", run.parentRunId ? " ↳ " : " · ", run.agentId)]],
    [
      "Conversation",
      ({ conversationId: id }) => (id ? link(path`/runs?conversation_id=${id}`, id, "task brief") : "–"),
    ],
    ["Started", (run) => time(run.createdAt), "unbroken"],
    ["Took", (run) => (run.completedAt ? between(run.createdAt, run.completedAt) : "–"), "number"],
    [
      "Cost",
      (run) => [
        dollars(cost(run)),
        !run.outcome && h("div", "muted", run.inFlightEstimateMicros ? "estimated" : "so far"),
      ],
      "number",
    ],
  ];
}

/** @type {PageOpener} */
export async function runsPage(visit) {
  const { query } = visit;
  const isKnown = () => !query.get("status") || [...STATUSES, ...OUTCOMES].includes(query.get("status") ?? "");
  const filter = () => {
    const { status, ...rest } = Object.fromEntries(query);
    return { ...rest, [OUTCOMES.includes(status) ? "outcome" : "status"]: isKnown() ? status : null };
  };
  /** @type {List<Api["RunSummary"]>} */
  const list = await liveList(visit.signal, "/v1/runs", filter, 2000);
  const typed = (/** @type {string} */ label, /** @type {string} */ name, type = "text") =>
    input(label, name, { type, defaultValue: query.get(name) ?? "" });
  const controls = filters(
    visit,
    typed("Words in the task", "q", "search"),
    select(
      "Status",
      "status",
      [["", "Any"], ...[...STATUSES, ...OUTCOMES].map((status) => [status, words(status)])],
      query.get("status"),
    ),
    typed("Agent", "agent_id"),
    typed("Conversation", "conversation_id"),
    dateInput("From (UTC)", "from", query.get("from")),
    dateInput("Before (UTC)", "to", query.get("to")),
  );
  const nothing = () =>
    query.size
      ? empty("No run matches.", link("/runs", "Clear the filters."))
      : empty("No runs yet.", "Start one with New task, or with ", code('praxa run "Say hello"'), ".");
  return () => [
    heading("Runs", may("execute:write") && [button("New call", makeCall), button("New task", startTask, "primary")]),
    sectionTabs("Runs", "/runs"),
    controls,
    ["batch", "schedule"].map(
      (kind) =>
        query.has(`${kind}_id`) &&
        h(
          "p",
          "muted",
          `Only the runs of the ${kind} `,
          code(query.get(`${kind}_id`) ?? ""),
          ". ",
          link("/runs", "Show all."),
        ),
    ),
    !isKnown() && note("wait", `No run can be “${query.get("status")}”, so the list has runs of every status.`),
    pagedTable(list, columns(list.value.data), (run) => run.id, nothing()),
  ];
}
