// What became of a call, in words.

import { time, withoutMembers, words } from "./format.js";
import { session } from "./session.js";
import { h } from "./view.js";

/** @param {string} subject */
export const who = (subject) => (subject === session.me?.subject ? `You (${subject})` : subject);

/** @param {Api["Attestation"]} attestation */
function decided({ decision, attempt, by, at, reason }) {
  if (by === "praxa" && decision === "happened")
    return `The tool's own answer came late, at ${time(at)}, and settled the doubt.`;
  const did = attempt
    ? `said that attempt ${attempt} ${decision === "happened" ? "happened" : "did not happen"},`
    : `${decision === "amended" ? "changed" : decision} this`;
  return `${who(by)} ${did} at ${time(at)}${reason ? `: “${reason}”` : "."}`;
}

/** @param {Api["CallRecord"]} call */
function outcome({ status, attempts, reason, cancelledBy, endedAt, claimedBy, replay, policy }) {
  const [why, ran] = [withoutMembers(reason ?? ""), attempts > 0];
  if (replay)
    return [
      replay === "recorded"
        ? `It was not sent, and got its recorded result. ${why}`
        : "It was not sent, and has no recorded result.",
      policy && `Policy says ${words(policy.tier)} (${policy.rule}).`,
    ].join(" ");
  switch (status) {
    case "ready":
      return ran ? "It is about to be sent again." : "It has not run yet.";
    case "waiting_caller":
      return "It waits for a worker to claim it.";
    case "waiting_input":
      return "It waits for an answer.";
    case "withdrawn":
      return "A message came before it had started, so it was withdrawn. It did not run.";
    case "running":
      return claimedBy ? `${claimedBy} is running it.` : "It is running.";
    case "completed":
      return "It ran, and completed.";
    case "handed_over":
      return "It was handed to the client that asked for it.";
    case "rejected":
      return "It did not run.";
    case "denied":
      return `${ran ? "It was not sent again." : "It did not run."} ${why}`;
    case "cancelled":
      return `${cancelledBy ? `${who(cancelledBy)} cancelled the run` : "The run was cancelled"} at ${time(endedAt)}${ran ? "." : ", so it did not run."}`;
    case "expired":
      return `The time to approve ran out at ${time(endedAt)}${ran ? "." : ", so it did not run."}`;
    case "reconcile_required":
      return "It was sent, and nobody knows yet whether it happened.";
    case "outcome_unknown":
      return `${cancelledBy ? `${who(cancelledBy)} cancelled the run` : "The run ended"} at ${time(endedAt)}, and nobody knows whether this happened.`;
    case "failed":
      return `${ran ? "It was sent, and failed:" : "It did not run:"} ${why}`;
  }
}

/** @param {Api["CallRecord"]} call @returns {Child[]} */
export const story = (call) =>
  [
    call.earlierApprovals ?? [],
    call.approval ?? [],
    call.amendment ?? [],
    call.questions?.flatMap(({ answer }) => answer ?? []) ?? [],
    call.reconciliations ?? [],
  ]
    .flat()
    .map(decided)
    .concat(call.attempts > 1 && !call.questions ? `It has been sent ${call.attempts} times.` : [], outcome(call) ?? [])
    .map((line) => h("p", "prose", line));

/** With the calls that it was changed into. @param {Api["CallRecord"]} call @returns {Child[]} */
export const wholeStory = (call) => [
  story(call),
  call.replacement && [
    h("p", "summary", `It became: ${call.replacement.summary || "[erased]"}`),
    wholeStory(call.replacement),
    call.replacement.status === "waiting_approval" && h("p", "prose", "That has not run: it waits for approval."),
  ],
];

/** @param {Api["CallRecord"]} call @returns {boolean} */
export const hasEnded = (call) => (call.replacement ? hasEnded(call.replacement) : call.endedAt != null);
