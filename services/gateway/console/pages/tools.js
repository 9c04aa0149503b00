import { get, path } from "../api.js";
import { chart } from "../charts.js";
import {
  badge,
  block,
  button,
  card,
  code,
  dialog,
  empty,
  field,
  filters,
  folded,
  h,
  heading,
  input,
  link,
  pagedTable,
  select,
  tabs,
} from "../dom.js";
import { between, daysAgo, duration, json, number, time, words } from "../format.js";

/** @param {string} vendor @param {string} id @param {Child} text */
const sessionLink = (vendor, id, text) => link(path`/tools/sessions/${id}?vendor_id=${vendor}`, text);

/** @param {Api["ToolFigures"]} tool */
function showHistory({ name, series }) {
  const labels = series.map(({ start }) => start.slice(5, 10));
  const line = (/** @type {string} */ label, /** @type {"calls" | "errors" | "p50Ms" | "p95Ms"} */ member) => ({
    name: label,
    values: series.map((day) => day[member] ?? 0),
  });
  dialog(
    name,
    chart("bar", labels, [line("Calls", "calls"), line("Errors", "errors")], number),
    chart("line", labels, [line("p50", "p50Ms"), line("p95", "p95Ms")], duration),
  );
}

/** @type {Column<Api["ToolFigures"]>[]} */
const FIGURES = [
  [
    "Name",
    (tool) => [
      button(tool.name, () => showHistory(tool), "link"),
      tool.kind !== "tool" && h("span", "muted", ` ${tool.kind}`),
    ],
  ],
  ["Server", (tool) => [tool.vendorId, tool.group && h("span", "muted", ` · ${tool.group}`)]],
  ["Calls", (tool) => number(tool.calls), "number"],
  ["Errors", (tool) => h("span", tool.errors ? "alarm" : "", `${(tool.errorRate * 100).toFixed(1)}%`), "number"],
  ["p50", (tool) => duration(tool.p50Ms), "number"],
  ["p95", (tool) => duration(tool.p95Ms), "number"],
];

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
  ["Where", (signal) => [signal.vendorId, signal.name && [" · ", signal.name]], "unbroken"],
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
  ["Server", (surface) => surface.vendorId, "unbroken"],
  ["Hash", (surface) => h("code", { title: surface.surfaceHash }, surface.surfaceHash.slice(-12)), "unbroken"],
  ["Changes", changes, "wide"],
  ["Tools", (surface) => surface.tools.length, "number"],
  ["First seen", (surface) => time(surface.firstSeenAt), "unbroken"],
];

/** @type {Record<string, Column<any>[]>} */
const VIEWS = { "": FIGURES, sessions: SESSIONS, signals: SIGNALS, surfaces: SURFACES };

/** @param {Visit} visit @returns {Promise<Child>} */
export async function toolsPage({ id: view, query }) {
  const filter = { from: view === "surfaces" ? "" : daysAgo(30), ...Object.fromEntries(query) };
  const load = (/** @type {string | undefined} */ cursor) =>
    get(`/v1/telemetry/${view || "tools"}`, { ...filter, cursor });
  const nothing = empty(
    view === "signals" ? "No errors, retry loops or reports in this period." : "Nothing was recorded here.",
    "The fabric's own tool calls appear by themselves. Another MCP server's appear once it runs ",
    code("baton-sdk"),
    " or sits behind ",
    code("baton-proxy"),
    ".",
  );
  return [
    heading("Tools"),
    tabs(
      [
        ["/tools", "Figures"],
        ["/tools/sessions", "Sessions"],
        ["/tools/signals", "Signals"],
        ["/tools/surfaces", "Surfaces"],
      ],
      view ? `/tools/${view}` : "/tools",
    ),
    filters(
      query,
      input("Server", "vendor_id", { value: query.get("vendor_id") ?? "" }),
      input("From (UTC)", "from", { type: "date", value: filter.from }),
      !view &&
        field(
          "Split by",
          select(
            "group_by",
            [
              ["", "Nothing"],
              ["client", "Client"],
              ["organization", "Organization"],
              ["label", "Label"],
            ],
            query.get("group_by"),
          ),
        ),
    ),
    await pagedTable(VIEWS[view], load, nothing),
  ];
}

/** @param {Visit} visit @returns {Promise<Child>} */
export async function sessionPage({ id, query }) {
  /** @type {Api["Timeline"]} */
  const { steps, truncated } = await get(path`/v1/telemetry/sessions/${id}`, { vendor_id: query.get("vendor_id") });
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
  return [
    heading("Session"),
    card(
      code(id),
      h("ol", "timeline", drawn),
      truncated && h("p", "notice wait", "The session is longer than this page can show."),
    ),
  ];
}
