import { button, dialog } from "../actions.js";
import { get, path } from "../api.js";
import { chart } from "../charts.js";
import {
  badge,
  block,
  card,
  code,
  dateInput,
  empty,
  folded,
  heading,
  input,
  link,
  note,
  select,
  table,
  tabs,
} from "../dom.js";
import { between, datesBetween, daysAgo, duration, json, number, time, words } from "../format.js";
import { filters, narrow, pagedTable } from "../lists.js";
import { live, liveList } from "../live.js";
import { may } from "../session.js";
import { h } from "../view.js";

const VIEW_TABS = [
  ["/tools", "Figures"],
  ["/tools/sessions", "Sessions"],
  ["/tools/signals", "Signals"],
  ["/tools/surfaces", "Surfaces"],
];
const GROUPS = [
  ["", "Nothing"],
  ["client", "Client"],
  ["organization", "Organization"],
  ["label", "Label"],
];

/** @param {string} vendor @param {string} id @param {Child} text */
const sessionLink = (vendor, id, text) => link(path`/tools/sessions/${id}?vendor_id=${vendor}`, text);

/** @param {Api["ToolFigures"]} tool */
function showHistory({ name, series }) {
  const byDate = new Map(series.map((day) => [day.start.slice(0, 10), day]));
  const dates = datesBetween(series[0].start.slice(0, 10), [daysAgo(0), ...byDate.keys()].sort().at(-1) ?? "");
  const labels = dates.map((date) => date.slice(5));
  const line = (/** @type {string} */ label, /** @type {"calls" | "errors" | "p50Ms" | "p95Ms"} */ member) => ({
    name: label,
    values: dates.map((date) => byDate.get(date)?.[member] ?? 0),
  });
  dialog(name, () => [
    chart("bar", labels, [line("Calls", "calls"), line("Errors", "errors")], number, 620),
    chart("bar", labels, [line("p50", "p50Ms"), line("p95", "p95Ms")], duration, 620),
  ]);
}

/** @param {Visit} visit @param {Api["ToolFigures"][]} tools */
function figures(visit, tools) {
  const order = visit.query.get("sort") ?? "calls";
  /** @param {Api["ToolFigures"]} tool */
  const failing = ({ errors, errorRate, vendorId, name }) => {
    const rate = `${(errorRate * 100).toFixed(1)}%`;
    return errors
      ? link(
          path`/tools/sessions?vendor_id=${vendorId}&failed=${name}&from=${visit.query.get("from") ?? ""}`,
          rate,
          "alarm",
        )
      : rate;
  };
  /** @type {[keyof Api["ToolFigures"], ...Column<Api["ToolFigures"]>][]} */
  const columns = [
    [
      "name",
      "Name",
      (tool) => [
        button(tool.name, () => showHistory(tool), "link"),
        tool.kind !== "tool" && h("span", "muted", ` ${tool.kind}`),
      ],
    ],
    ["vendorId", "Server", (tool) => [tool.vendorId, tool.group && h("span", "muted", ` · ${tool.group}`)]],
    ["calls", "Calls", (tool) => number(tool.calls), "number"],
    ["errorRate", "Errors", failing, "number"],
    ["p50Ms", "p50", (tool) => duration(tool.p50Ms), "number"],
    ["p95Ms", "p95", (tool) => duration(tool.p95Ms), "number"],
  ];
  const [member] = columns.find(([member]) => member === order) ?? columns[2];
  const sorted = tools.toSorted(({ [member]: one }, { [member]: other }) =>
    typeof one === "string" ? one.localeCompare(String(other)) : Number(other) - Number(one),
  );
  const sorter = (/** @type {string} */ by, /** @type {string} */ name) =>
    button([name, by === member && " ▾"], () => narrow(visit, { sort: by }), "link", {
      ariaPressed: `${by === member}`,
    });
  return table(
    columns.map(([by, name, cell, style]) => [name, cell, style, sorter(by, name)]),
    sorted,
    (tool) => JSON.stringify([tool.vendorId, tool.kind, tool.name, tool.group]),
  );
}

/** @type {Column<Api["Session"]>[]} */
const SESSIONS = [
  ["Session", (session) => sessionLink(session.vendorId, session.sessionId, session.sessionId)],
  ["Server", (session) => session.vendorId],
  ["Client", (session) => session.client ?? "–"],
  ["Started", (session) => time(session.startedAt), "unbroken"],
  ["Lasted", (session) => between(session.startedAt, session.lastEventAt), "number"],
  ["Calls", (session) => session.calls, "number"],
  ["Errors", (session) => h("span", session.errors ? "alarm" : "", session.errors), "number"],
];

/** @type {Column<Api["Signal"]>[]} */
const SIGNALS = [
  ["Signal", (signal) => badge(signal.kind)],
  ["Where", (signal) => [signal.vendorId, signal.name && [" · ", signal.name]]],
  [
    "What",
    (signal) => [
      h("div", "prose", signal.message ?? "–"),
      h("div", "muted", [signal.errorType, signal.failureKind, signal.suggestion].filter(Boolean).join(" · ")),
    ],
    "wide",
  ],
  ["Count", (signal) => number(signal.count), "number"],
  [
    "Last seen",
    (signal) =>
      signal.sessionId
        ? sessionLink(signal.vendorId, signal.sessionId, time(signal.lastSeenAt))
        : time(signal.lastSeenAt),
    "unbroken",
  ],
];

/** @param {Api["Surface"]} surface @returns {Child} */
function changes({ changes, tools }) {
  if (!changes) return h("span", "muted", `First seen, with ${tools.join(", ") || "no tools"}`);
  const change = (/** @type {string} */ tone, /** @type {string} */ verb, /** @type {string} */ what) =>
    h("div", {}, h("span", `badge ${tone}`, verb), " ", what);
  return [
    changes.addedTools.map((tool) => change("good", "added", tool)),
    changes.removedTools.map((tool) => change("bad", "removed", tool)),
    Object.entries(changes.changedTools).map(([tool, members]) =>
      change("wait", "changed", `${tool}: ${members.join(", ")}`),
    ),
    changes.other.map((member) => change("wait", "changed", member)),
  ];
}

/** @type {Column<Api["Surface"]>[]} */
const SURFACES = [
  ["Server", (surface) => surface.vendorId],
  ["Hash", (surface) => h("code", { title: surface.surfaceHash }, surface.surfaceHash.slice(-12)), "unbroken"],
  ["Changes", changes, "wide"],
  ["Tools", (surface) => surface.tools.length, "number"],
  ["First seen", (surface) => time(surface.firstSeenAt), "unbroken"],
];

/** @type {Record<string, Column<any>[]>} */
const VIEWS = { sessions: SESSIONS, signals: SIGNALS, surfaces: SURFACES };

/** @type {PageOpener} */
export async function toolsPage(visit) {
  const { id: view, query } = visit;
  const from = () => query.get("from") || (view === "surfaces" ? "" : daysAgo(30));
  const list = await liveList(
    visit.signal,
    `/v1/telemetry/${view || "tools"}`,
    () => ({ ...Object.fromEntries(query), from: from() }),
    10_000,
  );
  const nothing = empty(
    view === "signals" ? "No errors, retry loops or reports in this period." : "Nothing was recorded here.",
    "The fabric's own tool calls appear by themselves. Another MCP server's appear once it runs ",
    code("baton-sdk"),
    " or sits behind ",
    code("baton-proxy"),
    ".",
  );
  const controls = filters(
    visit,
    input("Server", "vendor_id", { defaultValue: query.get("vendor_id") ?? "" }),
    dateInput("From (UTC)", "from", from()),
    view === "sessions" && input("In which this tool failed", "failed", { defaultValue: query.get("failed") ?? "" }),
    !view && select("Split by", "group_by", GROUPS, query.get("group_by")),
  );
  const keyOf = (/** @type {any} */ row) => JSON.stringify([row.vendorId, row.sessionId, row.surfaceHash]);
  return () => {
    const shared = new URLSearchParams([...query].filter(([name]) => ["vendor_id", "from"].includes(name)));
    return [
      heading("Tools"),
      tabs(VIEW_TABS, view ? `/tools/${view}` : "/tools", shared.size ? `?${shared}` : ""),
      controls,
      view
        ? pagedTable(list, VIEWS[view], view === "signals" ? undefined : keyOf, nothing)
        : list.value.data.length
          ? figures(visit, list.value.data)
          : nothing,
    ];
  };
}

/** @type {PageOpener} */
export async function sessionPage({ id, query, signal }) {
  const source = await live(
    signal,
    () => get(path`/v1/telemetry/sessions/${id}`, { vendor_id: query.get("vendor_id") }),
    10_000,
  );
  // The fabric's own sessions are named after their runs.
  const run =
    may("runs:read") &&
    (await get("/v1/telemetry/sessions", { session_id: id })).data.some(
      (/** @type {Api["Session"]} */ { client }) => client === "praxa",
    );
  return () => [heading("Session", run && link(path`/runs/${id}`, "Its run", "button")), session(id, source.value)];
}

/** @param {string} id @param {Api["Timeline"]} timeline */
function session(id, { steps, truncated }) {
  const drawn = steps.map((step) =>
    h(
      "li",
      step.status === "error" ? "bad" : "tool",
      h(
        "div",
        "row",
        h("strong", {}, words(step.kind), " ", step.name && code(step.name)),
        badge(step.status),
        step.durationMs != null && h("span", "muted", duration(step.durationMs)),
        h("time", {}, time(step.at)),
      ),
      h(
        "div",
        "stack",
        step.intent && h("p", "prose", step.intent),
        folded(
          "Payloads",
          [step.start, step.end].map((payload) => payload != null && block(json(payload))),
        ),
      ),
    ),
  );
  return card(
    code(id),
    h("ol", "timeline", drawn),
    truncated && note("wait", "The session is longer than this page can show."),
  );
}
