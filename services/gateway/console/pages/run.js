import { events, get, path, pause, poll, send } from "../api.js";
import { closeCard, decisionCard } from "../decision.js";
import { badge, block, card, code, confirmed, facts, failure, fill, h, heading, link, table } from "../dom.js";
import { between, dollars, json, number, time } from "../format.js";
import { Timeline } from "../timeline.js";

/** @param {Api["RunResource"]} run */
function overview(run) {
  const { usage } = run;
  /** @type {Column<Api["Verdict"]>[]} */
  const verdicts = [
    ["Criterion", (verdict) => verdict.criterion],
    ["Model-judged", (verdict) => badge(verdict.met ? "met" : "unmet")],
    ["Why", (verdict) => verdict.reason],
  ];
  /** @type {Column<Api["PendingCall"]>[]} */
  const calls = [
    ["Function", (call) => code(call.tool)],
    ["Arguments", (call) => block(json(call.arguments)), "wide"],
    ["Claimed by", (call) => call.claimedBy ?? "Nobody yet"],
    ["Until", (call) => time(call.expiresAt), "unbroken"],
  ];
  return [
    facts(
      [
        ["Status", [badge(run.outcome ?? run.status), run.cancelRequested && " cancelling"]],
        ["Cost", dollars(usage.billableAmountMicros)],
        ["Tokens in / out", `${number(usage.inputTokens)} / ${number(usage.outputTokens)}`],
        ["Model / tool calls", `${usage.modelCalls} / ${usage.toolCalls}`],
        ["Took", run.completedAt && between(run.createdAt, run.completedAt)],
      ],
      "figures",
    ),
    card(
      null,
      h("p", "prose lead", run.input || "[erased]"),
      facts([
        ["By", run.subject],
        ["Started", time(run.createdAt)],
        ["Agent", run.agentId && `${run.agentId}, version ${run.agentVersion}`],
        ["Parent", run.parentRunId && link(path`/runs/${run.parentRunId}`, run.parentRunId)],
        ["Follows", run.previousRunId && link(path`/runs/${run.previousRunId}`, run.previousRunId)],
        [
          "Conversation",
          run.conversationId && link(path`/runs?conversation_id=${run.conversationId}`, run.conversationId),
        ],
        ["Id", code(run.id)],
      ]),
      run.acceptance && table(verdicts, run.acceptance),
    ),
    run.pendingCalls && card("Waiting for the caller's code", table(calls, run.pendingCalls)),
  ];
}

/** @param {Visit} visit @returns {Promise<Child>} */
export async function runPage({ id, signal }) {
  const [summary, questions, controls, connection] = [h("div", "stack"), h("div", "stack"), h("div", "row"), h("div")];
  const timeline = new Timeline();
  /**
   * Kept between refreshes, so that none changes under a finger.
   * @type {Map<string, HTMLElement>}
   */
  const cards = new Map();
  const cancel = confirmed("Cancel run", "It stops at once, unless it has to wait for a write that is in flight.", () =>
    send("POST", path`/v1/runs/${id}/cancel`),
  );
  /** @type {Api["RunResource"]} */
  let run;
  let shown = "";
  const refresh = async () => {
    run = await get(path`/v1/runs/${id}`);
    timeline.linkChildren(run.children ?? []);
    if (shown === JSON.stringify(run)) return;
    shown = JSON.stringify(run);
    fill(summary, overview(run));
    if (!cancel.isConnected || run.completedAt)
      fill(controls, run.completedAt ? link(path`/runs/${run.id}/receipt`, "Receipt", "button") : cancel);
    const waiting = [
      ...(run.pendingApprovals ?? []),
      ...(run.pendingReconciliation ? [run.pendingReconciliation] : []),
    ];
    const open = new Map(waiting.map((call) => [call.toolCallId + call.expiresAt, call]));
    for (const [key, element] of cards)
      if (!open.size) element.remove();
      else if (!open.has(key)) closeCard(element);
    for (const [key, call] of open)
      if (!cards.has(key)) cards.set(key, questions.appendChild(decisionCard(run.id, call)));
  };
  await refresh();

  let [isStale, isRefreshing] = [false, false];
  const refreshSoon = async () => {
    isStale = true;
    if (isRefreshing) return;
    for (isRefreshing = true; isStale && !signal.aborted; await pause(250)) {
      isStale = false;
      await refresh().catch(() => (isStale = true));
    }
    isRefreshing = false;
  };
  const watch = async () => {
    for await (const event of events(run.id, signal)) {
      fill(connection, !event && h("p", "notice wait", "The connection is lost. Reconnecting…"));
      if (event) timeline.show(event);
      if (event?.type !== "text.delta") refreshSoon();
    }
  };
  watch().catch((error) => fill(connection, failure(error)));
  // A decision made elsewhere need not cause an event.
  poll(signal, 3000, async () => run.completedAt || refreshSoon());
  return [heading("Run", controls), summary, questions, card("Timeline", timeline.element, connection)];
}
