// A call that waits for a person: to approve it, or to say whether it happened.

import { path, send } from "./api.js";
import { badge, block, button, code, facts, field, fill, h } from "./dom.js";
import { duration, json, time } from "./format.js";

/** @param {string} deadline */
function countdown(deadline) {
  const element = h("span", { title: time(deadline) });
  const tick = () => {
    const left = Date.parse(deadline) - Date.now();
    element.textContent = left > 0 ? duration(Math.ceil(left / 1000) * 1000) : "none";
    setTimeout(() => element.isConnected && tick(), 1000);
  };
  tick();
  return element;
}

/**
 * @param {string} runId
 * @param {Api["PendingApproval"] | Api["PendingReconciliation"]} call
 * @param {[string, Child][]} moreFacts
 */
export function decisionCard(runId, call, moreFacts = []) {
  const controls = h("div", { className: "row decide", role: "status" });
  const answer = async (/** @type {string} */ verb, /** @type {object} */ body) => {
    /** @type {Api["Decided"]} */
    const decided = await send("POST", path`/v1/runs/${runId}/${verb}`, body);
    fill(controls, badge(decided.decision));
    element.classList.add("decided");
    dispatchEvent(new Event("decided"));
  };
  const inDoubt = "retryAllowedAt" in call;
  if (inDoubt) {
    const result = h("input", { placeholder: "Optional" });
    const reconcile = (/** @type {object} */ finding) =>
      answer("reconcile", { toolCallId: call.toolCallId, attempt: call.attempt, ...finding });
    fill(
      controls,
      field("If it happened, what the model is told", result),
      button("It happened", () => reconcile({ outcome: "happened", result: result.value || undefined }), "primary"),
      button("It did not: send it again", () => reconcile({ outcome: "not_happened" }), "danger"),
    );
  } else {
    const decide = (/** @type {string} */ decision) =>
      answer("approve", { action_digest: call.action_digest, decision });
    fill(
      controls,
      button("Approve", () => decide("approved"), "primary"),
      button("Reject", () => decide("rejected"), "danger"),
    );
  }
  const element = h(
    "section",
    "card decision",
    h(
      "div",
      "spread",
      h("h2", {}, inDoubt ? "Did this happen?" : "Approve this call?"),
      badge(inDoubt ? "outcome_unknown" : call.tier),
    ),
    h("p", "summary", call.summary),
    inDoubt &&
      h("p", "muted", "The call was sent, and no answer came. Look in the tool's own records before you answer."),
    h("h3", {}, "Arguments"),
    block(json(call.arguments)),
    facts([
      ["Tool", code(call.tool)],
      ["Rule", call.rule],
      ["Approvers", call.approvers?.join(", ")],
      ["Time left", countdown(call.expiresAt)],
      ["Attempt", inDoubt && call.attempt?.toString()],
      ["Can be sent again from", inDoubt && time(call.retryAllowedAt)],
      ["Idempotency key", inDoubt && code(call.actionDigest)],
      ...moreFacts,
    ]),
    controls,
  );
  return element;
}

/**
 * For a call that was answered elsewhere, or has expired.
 * @param {HTMLElement} element
 */
export function closeCard(element) {
  if (element.matches(".decided") || element.querySelector("[aria-busy]")) return;
  element.classList.add("decided");
  fill(element.querySelector(".decide") ?? element, "This is no longer waiting.");
}
