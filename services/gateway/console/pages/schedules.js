import { action, button, confirmed, dialog, done, form, tell } from "../actions.js";
import { get, nullIfMissing, path, persist, remove, send } from "../api.js";
import {
  badge,
  block,
  card,
  code,
  empty,
  facts,
  folded,
  heading,
  input,
  link,
  note,
  select,
  table,
  textarea,
} from "../dom.js";
import { checkJson, counted, json, time } from "../format.js";
import { pagedTable } from "../lists.js";
import { live, liveList } from "../live.js";
import { sectionTabs } from "../sections.js";
import { may, session } from "../session.js";
import { newKey, runWith } from "../start.js";
import { h } from "../view.js";

const OVERLAPS = [
  ["skip", "Skip the time"],
  ["queue", "Wait for it"],
  ["allow", "Start all the same"],
];

/** @param {Api["Schedule"]} schedule */
const when = ({ cron, everySeconds, at, timezone }) => [
  cron ? code(cron) : everySeconds ? `Every ${counted(everySeconds, "second")}` : `Once, at ${at}`,
  (cron || (at && timezone)) && ` in ${timezone ?? "UTC"}`,
];

/** @param {Api["Schedule"]} schedule */
const state = ({ paused, nextTimes }) => badge(paused ? "paused" : nextTimes.length ? "active" : "over");

/** @param {Api["Schedule"]} schedule */
const definitionOf = ({
  cron,
  everySeconds,
  at,
  timezone,
  overlap,
  catchUpSeconds,
  paused,
  pausedReason,
  request,
  batch,
}) =>
  json({ cron, everySeconds, at, timezone, overlap, catchUpSeconds, paused: paused && !pausedReason, request, batch });

/** @param {Api["Firing"]} firing */
function fate({ runId, batchId, reason }) {
  if (runId) return link(path`/runs/${runId}`, "Its run");
  return batchId ? link(path`/runs/batches/${batchId}`, "Its batch") : (reason ?? "It is about to start.");
}

async function create() {
  const { field, chosen } = await runWith();
  const save = async (/** @type {Record<string, string>} */ { id, cron, timezone, overlap, task, model: name }) => {
    const [route, { agentId, model }] = [path`/v1/schedules/${id}`, chosen(name)];
    if (await get(route).catch(nullIfMissing)) throw new Error(`There is a schedule named ${id} already.`);
    const request = { task: { input: task, agentId }, policy: { model } };
    await persist(() => send("PUT", route, { cron, timezone, overlap, request }));
    location.hash = path`#/runs/schedules/${id}`;
  };
  const zone = Intl.DateTimeFormat().resolvedOptions().timeZone;
  dialog("New schedule", () =>
    form(
      "Save",
      save,
      input("Name", "id", { required: true }),
      h(
        "div",
        "row",
        input("Cron pattern", "cron", { required: true, placeholder: "0 7 * * MON-FRI" }),
        input("Time zone", "timezone", { required: true, defaultValue: zone }),
      ),
      textarea("Task", "task"),
      h("div", "row", field, select("While the last run goes on", "overlap", OVERLAPS)),
    ),
  );
}

/** @param {Api["Schedule"]} schedule */
function edit(schedule) {
  const save = async (/** @type {Record<string, string>} */ { definition }) => {
    checkJson(definition);
    await persist(() => send("PUT", path`/v1/schedules/${schedule.id}`, definition));
    done("Saved.");
  };
  const text = textarea("The schedule, as JSON", "definition", {
    rows: 16,
    spellcheck: false,
    defaultValue: definitionOf(schedule),
  });
  dialog("Change the schedule", () => form("Save", save, h("p", {}, "From then on it runs as you."), text));
}

/** @type {Column<Api["Schedule"]>[]} */
const COLUMNS = [
  ["Schedule", ({ id }) => link(path`/runs/schedules/${id}`, id, "task"), "wide"],
  ["Status", state],
  ["When", (schedule) => h("span", {}, when(schedule))],
  ["Next", ({ nextTimes }) => time(nextTimes[0]), "unbroken"],
  ["Last", ({ firings: [last] }) => (last ? h("span", {}, badge(last.status), " ", time(last.at)) : "–")],
  ["As", ({ subject }) => subject],
];

/** @type {PageOpener} */
export async function schedulesPage({ signal }) {
  const list = await liveList(signal, "/v1/schedules");
  return () => [
    heading("Runs", may("execute:write") && button("New schedule", create, "primary")),
    sectionTabs("Runs", "/runs/schedules"),
    pagedTable(
      list,
      COLUMNS,
      ({ id }) => id,
      empty("No schedules.", "A schedule starts a task or a batch at set times."),
    ),
  ];
}

/** @type {Column<Api["Firing"]>[]} */
const FIRING_COLUMNS = [
  ["Due", ({ at }) => time(at), "unbroken"],
  ["Status", ({ status }) => badge(status)],
  ["What came of it", fate, "wide"],
  ["Fired by", ({ triggeredBy }) => triggeredBy ?? "The clock"],
];

/** @type {PageOpener} */
export async function schedulePage({ id, signal }) {
  const route = path`/v1/schedules/${id}`;
  /** @type {{ value: Api["Schedule"] }} */
  const source = await live(signal, () => get(route), 2000);
  // It serves until an answer comes, so that pressing again after a lost one fires nothing twice.
  let key = newKey();
  const trigger = async () => {
    /** @type {Api["Firing"]} */
    const firing = await persist(() => send("POST", `${route}/trigger`, undefined, { "idempotency-key": key }));
    key = newKey();
    tell(firing.status === "started" ? "good" : "wait", firing.status === "started" && "Fired. ", fate(firing));
  };
  const pause = (/** @type {boolean} */ paused) => () => persist(() => send("PATCH", route, { paused }));
  const erase = () => remove(route).then(() => location.assign("#/runs/schedules"));
  return () => {
    const schedule = source.value;
    const mayChange = may("admin") || (may("execute:write") && schedule.subject === session.me?.subject);
    return [
      heading(
        id,
        mayChange && [
          !schedule.pausedReason && [
            action("Fire now", trigger),
            schedule.paused ? action("Resume", pause(false)) : action("Pause", pause(true)),
          ],
          may("execute:write") && button("Change", () => edit(schedule)),
          confirmed("Delete", "It fires no more. What it has started goes on.", erase, "Deleted."),
        ],
      ),
      schedule.pausedReason &&
        note("wait", `It is paused. ${schedule.pausedReason} Choose Change and save it, to resume it as you.`),
      schedule.warnings?.map((warning) => note("wait", warning)),
      facts([
        ["Status", state(schedule)],
        ["When", when(schedule)],
        ["Next", schedule.nextTimes.length > 0 && schedule.nextTimes.map((at) => h("div", {}, time(at)))],
        ["Runs as", schedule.subject],
        ["Key", code(schedule.keyId)],
        ["Its runs", link(path`/runs?schedule_id=${id}`, "List them")],
      ]),
      folded("Definition", block(definitionOf(schedule))),
      card(
        "Firings",
        schedule.firings.length
          ? table(FIRING_COLUMNS, schedule.firings, ({ id }) => id)
          : empty("It has not fired yet."),
      ),
    ];
  };
}
