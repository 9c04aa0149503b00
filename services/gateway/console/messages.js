// Answering a run's questions, and steering it.

import { action, form, tell } from "./actions.js";
import { path, persist, send } from "./api.js";
import { card, code, facts, textarea } from "./dom.js";
import { time } from "./format.js";
import { fieldsOf, membersOfSchema, valueOf } from "./members.js";
import { may, session } from "./session.js";
import { newKey } from "./start.js";
import { h } from "./view.js";

export class Messages {
  /** Sending the same text again after a lost reply is the same message. */
  #unconfirmed = { body: "", key: "" };
  #sent = 0;

  /** @param {string} runId @param {Partial<Api["MessageRequest"]>} message */
  async #send(runId, message) {
    const body = JSON.stringify(message);
    if (body !== this.#unconfirmed.body) this.#unconfirmed = { body, key: newKey() };
    const headers = { "idempotency-key": this.#unconfirmed.key };
    /** @type {Api["MessageTaken"]} */
    const { toolCallId } = await persist(() => send("POST", path`/v1/runs/${runId}/messages`, body, headers));
    [this.#unconfirmed.body, this.#sent] = ["", this.#sent + (message.toolCallId ? 0 : 1)];
    tell("good", toolCallId ? "Your answer is recorded." : "Your message is recorded.");
  }

  /** @param {string} runId @param {Api["PendingQuestion"]} asked */
  #controls(runId, { toolCallId, choices = [], schema, url }) {
    const answer = (/** @type {string} */ text) => this.#send(runId, { text, toolCallId });
    const members = schema ? membersOfSchema(schema) : null;
    return [
      !url &&
        members &&
        form("Answer", (_, typed) => answer(JSON.stringify(valueOf(members, typed))), fieldsOf(members)),
      !url && !members && form("Answer", ({ text }) => answer(text), textarea("Your answer", "text", { rows: 2 })),
      h(
        "div",
        "row",
        choices.map((choice) => action(choice, () => answer(choice))),
        url && action("I have done that", () => answer("done"), "primary"),
        action("Decline", () => this.#send(runId, { toolCallId, decline: true }), "danger"),
      ),
    ];
  }

  /** @param {Api["RunResource"]} run */
  draw({ id, subject, mode, completedAt, pendingQuestions = [] }) {
    const maySend = may("runs:write") || (may("execute:write") && subject === session.me?.subject);
    const questions = pendingQuestions.map((asked) =>
      h(
        "section",
        { key: asked.toolCallId, className: "card decision" },
        h("h2", {}, asked.tool === "praxa.ask" ? "The model asks" : ["The tool ", code(asked.tool), " asks"]),
        h("p", "prose", asked.question),
        facts([
          [
            "It wants you to visit",
            asked.url && h("a", { href: asked.url, target: "_blank", rel: "noreferrer" }, asked.url),
          ],
          ["Until", time(asked.expiresAt)],
        ]),
        maySend ? this.#controls(id, asked) : h("p", "muted", "Your key cannot answer this."),
      ),
    );
    const steer = form(
      "Send",
      ({ text }) => this.#send(id, { text }),
      textarea("Message to the model", "text", { rows: 2 }),
      h("p", "muted", "Calls that have not started are withdrawn, with their approvals."),
    );
    // It is only hidden meanwhile, so that what was typed outlasts a question.
    const steering = h("div", { key: `steering ${this.#sent}`, hidden: questions.length > 0 }, card("Steer", steer));
    return [questions, maySend && !completedAt && mode !== "call" && steering];
  }
}
