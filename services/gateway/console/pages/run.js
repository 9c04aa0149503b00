import { confirmed } from "../actions.js";
import { eventsAfter, get, isStatus, path, persist, remove, send } from "../api.js";
import { follow } from "../decision.js";
import { badge, block, card, code, facts, heading, link, note, table } from "../dom.js";
import { origin, rehearsalNote } from "../forks.js";
import { between, dollars, json, number, time, withoutMembers, words } from "../format.js";
import { live } from "../live.js";
import { Messages } from "../messages.js";
import { drawPassage } from "../passages.js";
import { may } from "../session.js";
import { hasEnded, who } from "../story.js";
import { Timeline } from "../timeline.js";
import { h } from "../view.js";

/** @typedef {{ run: Api["RunResource"], calls: Api["CallRecord"][] }} Reading */

/** @type {Column<Api["Verdict"]>[]} */
const VERDICTS = [
  ["Criterion", (verdict) => verdict.criterion],
  ["Model-judged", (verdict) => badge(verdict.met ? "met" : "unmet")],
  ["Why", (verdict) => verdict.reason],
];

/** @type {Column<Api["PendingCall"]>[]} */
const PENDING_CALLS = [
  ["Function", (call) => code(call.tool)],
  ["Arguments", (call) => block(json(call.arguments)), "wide"],
  ["Claimed by", (call) => call.claimedBy ?? "Nobody yet"],
  ["Until", (call) => time(call.expiresAt), "unbroken"],
];

/** @param {Api["RunResource"]} run @param {Child[]} components */
function outcome({ outcome, result, failure, cancelledBy, completedAt, mode, acceptance }, components) {
  if (!outcome) return null;
  const answer =
    result?.value != null && mode !== "call"
      ? block(json(result.value))
      : result?.text && h("p", "prose answer", result.text);
  const title = words(outcome);
  return card(
    title[0].toUpperCase() + title.slice(1),
    failure && note("bad", withoutMembers(failure.message) || words(failure.code)),
    cancelledBy && h("p", {}, `${who(cancelledBy)} cancelled it at ${time(completedAt)}.`),
    components.length ? components : answer,
    result?.citations && [h("h3", {}, "Cited"), result.citations.map(drawPassage)],
    acceptance && table(VERDICTS, acceptance),
  );
}

/**
 * A run's own total has neither the reply that is being written, nor its children until they end.
 * @param {Reading} reading
 */
function cost({ run, calls }) {
  const children = calls.filter((call) => call.child && !hasEnded(call)).flatMap((call) => call.child ?? []);
  const runs = [run, ...children];
  const estimate = runs.reduce((sum, each) => sum + (each.inFlightEstimateMicros ?? 0), 0);
  const total = dollars(runs.reduce((sum, each) => sum + each.usage.billableAmountMicros, estimate));
  return [total, estimate > 0 && h("span", "muted small", " estimated")];
}

/** @param {Reading} reading */
function figures(reading) {
  const { run } = reading;
  const { usage } = run;
  return facts(
    [
      ["Status", [badge(run.outcome ?? run.status), run.cancelRequested && " cancelling"]],
      ["Cost", cost(reading)],
      ["Tokens in / out", `${number(usage.inputTokens)} / ${number(usage.outputTokens)}`],
      ["Model / tool calls", `${usage.modelCalls} / ${usage.toolCalls}`],
      ["Took", run.completedAt ? between(run.createdAt, run.completedAt) : "–"],
    ],
    "figures",
  );
}

/** @param {Api["RunResource"]} run */
function request(run) {
  const agent = `${run.agentId}, ${run.agentVersion ? `version ${run.agentVersion}` : "a draft"}`;
  return card(
    "Asked for",
    h("p", { className: "prose lead", tabIndex: 0 }, run.input || "[erased]"),
    facts([
      ["By", run.subject],
      ["For", /** @type {{ userId?: string }} */ (run.context ?? {}).userId],
      ["Started", time(run.createdAt)],
      [
        "Agent",
        run.agentId &&
          (may("admin") && run.agentVersion
            ? link(path`/catalog/agents/${run.agentId}?version=${`${run.agentVersion}`}`, agent)
            : agent),
      ],
      ["Parent", run.parentRunId && link(path`/runs/${run.parentRunId}`, run.parentRunId)],
      ["Fork of", origin(run)],
      run.rehearsal
        ? ["Evaluation", run.batchId && link(path`/runs/evals/${run.batchId}`, run.batchId)]
        : ["Batch", run.batchId && link(path`/runs/batches/${run.batchId}`, run.batchId)],
      ["Schedule", run.scheduleId && link(path`/runs/schedules/${run.scheduleId}`, run.scheduleId)],
      ["Follows", run.previousRunId && link(path`/runs/${run.previousRunId}`, run.previousRunId)],
      [
        "Conversation",
        run.conversationId && link(path`/runs?conversation_id=${run.conversationId}`, run.conversationId),
      ],
      ["Id", code(run.id)],
    ]),
  );
}

/** @param {Api["RunResource"]} run @param {() => void} onErased */
function controls(run, onErased) {
  const own = path`/v1/runs/${run.id}`;
  const cancel = () =>
    persist(() => send("POST", `${own}/cancel`)).catch((error) =>
      Promise.reject(isStatus(error, 409) ? new Error("The run had ended already, so it was not cancelled.") : error),
    );
  const erase = () => remove(`${own}/content`).then(onErased);
  if (!run.completedAt)
    return (
      may("runs:write") &&
      confirmed(
        "Cancel run",
        "It stops at once, unless it has to wait for a write that is in flight.",
        cancel,
        "The cancel is recorded.",
      )
    );
  return [
    may("admin") &&
      !run.parentRunId &&
      confirmed(
        "Erase",
        "What people, models and tools wrote in it and its forks is gone for good. Its receipt stays.",
        erase,
        "Erased.",
      ),
    run.usage.modelCalls > 0 && link(path`/runs/${run.id}/steps`, "Steps", "button"),
    link(path`/runs/${run.id}/compare?with=${run.forkedFrom?.runId ?? ""}`, "Compare", "button"),
    link(path`/runs/${run.id}/receipt`, "Receipt", "button"),
  ];
}

/** @type {PageOpener} */
export async function runPage({ id, signal }) {
  let timeline = new Timeline();
  const messages = new Messages();
  /** @type {import("../decision.js").Card[]} */
  const cards = [];
  /** @type {Reading | undefined} */
  let last;

  const load = async () => {
    /** @type {Api["RunResource"]} */
    const run = await get(path`/v1/runs/${id}`);
    // It has been erased.
    if (last && last.run.input !== run.input) [timeline, cards.length] = [new Timeline(), 0];
    let calls = last?.calls ?? [];
    const mayHaveNews =
      JSON.stringify(run) !== JSON.stringify(last?.run) || calls.some((call) => call.child && !hasEnded(call));
    if (mayHaveNews || (run.completedAt && !timeline.hasEnded)) {
      const drawnOn = timeline;
      const events = await eventsAfter(run.id, drawnOn.after);
      const isOnlyText = events.length > 0 && events.every((event) => event.type === "text.delta");
      if (!isOnlyText) calls = (await get(path`/v1/runs/${run.id}/calls`)).data;
      events.forEach((event) => drawnOn.take(event));
    }
    const questions = [
      ...(run.pendingApprovals ?? []),
      ...(run.pendingReconciliation ? [run.pendingReconciliation] : []),
    ];
    cards.push(
      ...(await follow(
        cards,
        questions.map((call) => ({ ...call, runId: run.id, subject: run.subject })),
      )),
    );
    return (last = { run, calls });
  };
  const pause = (/** @type {Reading} */ { run }) =>
    run.completedAt ? 10_000 : ["queued", "running"].includes(run.status) ? 700 : 1500;
  const source = await live(signal, load, pause);

  return () => {
    const { run, calls } = source.value;
    return [
      heading(
        "Run",
        controls(run, () => cards.splice(0)),
      ),
      rehearsalNote(run),
      outcome(run, timeline.components),
      figures(source.value),
      request(run),
      cards.map((card) => card.draw()),
      messages.draw(run),
      run.pendingCalls && card("Waiting for the caller's code", table(PENDING_CALLS, run.pendingCalls)),
      card("Timeline", timeline.draw(calls)),
    ];
  };
}
