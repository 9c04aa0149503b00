// Cards for the calls that wait for a person. A card stays once it is answered, and says by whom and what followed.

import { SECOND_TAP_MS, action, button, closeDialog, dialog, form } from "./actions.js";
import { get, isLost, isStatus, nullIfMissing, path, send } from "./api.js";
import { asker } from "./asker.js";
import { badge, code, facts, input, note } from "./dom.js";
import { duration, json, time } from "./format.js";
import { fieldsOf, membersOfValue, valueOf } from "./members.js";
import { may, session } from "./session.js";
import { hasEnded, wholeStory } from "./story.js";
import { h, redraw } from "./view.js";

/** Arguments longer than this do not fit on a phone's screen. */
const LONG_CHARS = 600;

/** @typedef {(Api["PendingApproval"] | Api["PendingReconciliation"]) & { runId: string, subject: string, userId?: string | null, task?: string }} Question */

/** @param {Question} call */
const digestOf = (call) => ("approvalId" in call ? call.approvalId : call.actionDigest);

/** @param {Question} call */
const keyOf = (call) => `${digestOf(call)} ${"retryAllowedAt" in call ? call.attempt : "approval"}`;

/**
 * Why this person cannot answer, if that is so.
 * @param {Question} call
 */
function exclusion({ tier, approvers = [], excluded = [], subject }) {
  const { subject: me = "", groups = [] } = session.me ?? {};
  if (!may("approvals:write")) return "Your key cannot decide calls.";
  if (tier === "peer_review" && subject === me) return "You started this run, so a second person must decide.";
  if (excluded.includes(me))
    return "You changed this call, or the model had read your words, so a second person must decide.";
  if (approvers.length && ![me, ...groups.map((group) => `group:${group}`)].some((name) => approvers.includes(name)))
    return `Only ${approvers.join(" or ")} can decide this.`;
}

/**
 * All of them, with no scrolling box. Long ones come first, so that a short one such as an amount is next to the buttons.
 * @param {unknown} given
 */
function wholeArguments(given) {
  const members = Object.entries(given ?? {}).map(([name, value]) => [json(name).slice(1, -1), json(value)]);
  if (members.join().length > LONG_CHARS) members.sort((one, other) => other[1].length - one[1].length);
  return members.length
    ? facts(
        members.map(([name, value]) => [name, value]),
        "facts arguments",
      )
    : h("p", "muted", "None.");
}

export class Card {
  /** @type {Api["CallRecord"] | undefined} */
  #record;
  /** @type {"idle" | "sending" | "lost" | "unheard" | "answered" | "refused"} */
  #state = "idle";
  #isGone = false;
  /** A reason, or what a call in doubt returned. */
  #typed = "";
  #asker;

  /** @param {Question} call */
  constructor(call) {
    this.call = call;
    this.#asker = asker(digestOf(call));
  }

  get #approvedBy() {
    if (!("approvalId" in this.call)) return [];
    return [
      ...new Set([...(this.call.approvedBy ?? []), ...(this.#record?.earlierApprovals ?? []).map(({ by }) => by)]),
    ];
  }

  get hasEnded() {
    return this.#record != null && hasEnded(this.#record);
  }

  get #isErased() {
    return this.#record?.summary === "";
  }

  get isOpen() {
    const [call, record] = [this.call, this.#record];
    if (!record) return !this.#isGone;
    return "retryAllowedAt" in call
      ? record.status === "reconcile_required" && record.attempts === call.attempt
      : record.status === "waiting_approval";
  }

  /**
   * Finds out what has become of the call, unless there can be no news.
   * @param {boolean} isListed As still waiting.
   */
  async follow(isListed) {
    const state = this.#state;
    if ((isListed && (state === "idle" || state === "unheard")) || this.#isErased) return;
    if (this.#isGone || !may("approvals:write")) return void (this.#isGone = true);
    /** @type {Api["CallRecord"] | null} */
    const record = await get(path`/v1/approvals/${digestOf(this.call)}/decision`).catch(nullIfMissing);
    // This person may no longer see it, which must not hold up the other cards.
    if (!record) return void ([this.#isGone, this.#record] = [true, undefined]);
    // An earlier reading may come back later.
    if (this.isOpen || record.status !== "waiting_approval") this.#record = record;
    if (state === "lost" && this.#state === "lost" && this.isOpen) this.#state = "unheard";
  }

  /** @param {object} body */
  async #answer(body) {
    const { call } = this;
    const route =
      "approvalId" in call ? path`/v1/approvals/${call.approvalId}/decision` : path`/v1/runs/${call.runId}/reconcile`;
    this.#state = "sending";
    redraw();
    try {
      await send("POST", route, body);
      this.#state = "answered";
    } catch (error) {
      this.#state = isLost(error) ? "lost" : "idle";
      // Someone else may have been quicker, and the card then says who.
      if (isStatus(error, 409)) await this.follow(false);
      if (isLost(error)) return;
      if (this.isOpen) throw error;
      this.#state = "refused";
    }
  }

  #amend() {
    const members = membersOfValue(this.call.arguments);
    const approve = async (/** @type {Record<string, string>} */ { reason }, /** @type {FormData} */ typed) => {
      await this.#answer({ decision: "approved", reason: reason || undefined, arguments: valueOf(members, typed) });
      closeDialog();
    };
    dialog(`Change this call of ${this.call.tool}`, () =>
      form(
        "Approve as changed",
        approve,
        fieldsOf(members),
        input("Reason, for the model", "reason", { placeholder: "Optional", defaultValue: this.#typed }),
        h(
          "p",
          "muted",
          "Policy rules on the changed call afresh. If you could not approve that, it waits for someone who can.",
        ),
      ),
    );
  }

  /** @returns {Child} */
  #controls() {
    const { call } = this;
    if (!this.isOpen)
      return [
        this.#state === "refused" && note("bad", "Your answer came too late, and was not used."),
        this.#record
          ? wholeStory(this.#record)
          : h("p", {}, "This no longer waits. The run's timeline says what became of it."),
      ];
    if (this.#state === "sending") return h("p", {}, "Sending your answer…");
    if (this.#approvedBy.includes(session.me?.subject ?? ""))
      return h("p", {}, "You have approved this. It has not run: it waits for another person.");
    if (this.#state === "answered") return h("p", {}, "Your answer is recorded.");
    if (this.#state === "lost")
      return note("wait", "The reply was lost, so your answer may or may not have counted. Finding out…");
    if (exclusion(call)) return h("p", "muted", exclusion(call));
    const press = (/** @type {string} */ label, /** @type {string} */ style, /** @type {() => object} */ body) =>
      action(label, () => this.#answer(body()), style, SECOND_TAP_MS);
    const oninput = (/** @type {Event} */ event) =>
      (this.#typed = /** @type {HTMLInputElement} */ (event.target).value);
    const optional = { placeholder: "Optional", defaultValue: this.#typed, oninput };
    const unheard = this.#state === "unheard" && note("wait", "Your answer has not arrived, and the call still waits.");
    if ("approvalId" in call) {
      const decision = (/** @type {string} */ decision) => () => ({
        decision,
        reason: this.#typed.trim() || undefined,
      });
      return [
        unheard,
        input("Reason, for the model", "reason", { ...optional, maxLength: 2000 }),
        h(
          "div",
          "row",
          press("Approve", "primary", decision("approved")),
          press("Reject", "danger", decision("rejected")),
          membersOfValue(call.arguments).length > 0 && button("Change…", () => this.#amend()),
        ),
      ];
    }
    const about = { toolCallId: call.toolCallId, attempt: call.attempt };
    return [
      unheard,
      input("If it happened, what the model is told", "result", optional),
      h(
        "div",
        "row",
        press("It happened", "primary", () => ({
          ...about,
          outcome: "happened",
          result: this.#typed || undefined,
        })),
        Date.now() < Date.parse(call.retryAllowedAt)
          ? h(
              "p",
              "muted",
              `It could still be running, so it can be sent again only from ${time(call.retryAllowedAt)}.`,
            )
          : press("It did not: send it again", "danger", () => ({ ...about, outcome: "not_happened" })),
      ),
    ];
  }

  /** @param {[string, Child][]} moreFacts */
  draw(moreFacts = []) {
    const { call, isOpen } = this;
    const [inDoubt, left] = ["retryAllowedAt" in call, Date.parse(call.expiresAt) - Date.now()];
    return h(
      "section",
      { key: keyOf(call), className: `card decision ${isOpen ? "" : "decided"}` },
      h(
        "div",
        "spread",
        h("h2", {}, !isOpen ? "No longer waiting" : inDoubt ? "Did this happen?" : "Approve this call?"),
        isOpen ? badge(inDoubt ? "reconcile_required" : call.tier) : this.#record && badge(this.#record.status),
      ),
      h("p", "summary", this.#isErased ? "[erased]" : call.summary),
      inDoubt &&
        isOpen &&
        h("p", "muted", "The call was sent, and no answer came. Look in the tool's own records before you answer."),
      facts([
        ["Tool", code(call.tool)],
        ["Rule", call.rule],
        ["Approvers", call.approvers?.join(", ")],
        [
          "Approvals",
          isOpen &&
            !inDoubt &&
            call.approvals && [
              `${this.#approvedBy.length} of ${call.approvals}`,
              this.#approvedBy.map((by) => `, ${by}`),
            ],
        ],
        ["For", !this.#isErased && call.userId],
        [
          "Time left",
          isOpen && left > 0
            ? h("span", { title: time(call.expiresAt) }, duration(Math.ceil(left / 1000) * 1000))
            : "–",
        ],
        ["Attempt", "retryAllowedAt" in call && call.attempt],
        ["Its key at the tool", inDoubt && code(digestOf(call))],
        ...moreFacts,
      ]),
      !this.#isErased && [
        call.task && [h("p", "prose muted", call.task), this.#asker()],
        h("h3", {}, this.#record?.amendment ? "Arguments before the change" : "Arguments"),
        wholeArguments(call.arguments),
        call.notice && note("wait", call.notice),
      ],
      h("div", { className: "stack decide", role: "status" }, this.#controls()),
    );
  }
}

let turn = 0;

/**
 * Brings the cards up to date with what is listed as waiting. Returns cards for the calls that have none.
 * @param {Card[]} cards
 * @param {Question[]} listed
 */
export async function follow(cards, listed) {
  const waiting = new Map(listed.map((call) => [keyOf(call), call]));
  for (const card of cards) card.call = waiting.get(keyOf(card.call)) ?? card.call;
  // The only news of a call that has ended is its erasure, so those take turns.
  const ended = cards.filter((card) => card.hasEnded);
  const due = cards.filter((card) => !card.hasEnded).concat(ended[turn++ % ended.length] ?? []);
  await Promise.all(due.map((card) => card.follow(waiting.has(keyOf(card.call)))));
  // Looked at only now, since another reading may have added cards meanwhile.
  const known = new Set(cards.map((card) => keyOf(card.call)));
  return listed.filter((call) => !known.has(keyOf(call))).map((call) => new Card(call));
}
