// A run's events, drawn as they arrive.

import { path } from "./api.js";
import { drawComponent } from "./components.js";
import { add, badge, block, code, fill, folded, h, link } from "./dom.js";
import { between, duration, json, number, time, words } from "./format.js";

/** @typedef {{ title: HTMLElement, state: HTMLElement, body: HTMLElement, at: string }} Step */

export class Timeline {
  element = h("ol", "timeline");
  /** @type {Map<string, Step>} */
  #calls = new Map();
  /** @type {(Step & { text: HTMLElement }) | undefined} */
  #model;
  #tokens = { inputTokens: 0, outputTokens: 0 };
  #start = "";

  /** @param {string} at @param {string} tone @param {Child} label @param {Child[]} content @returns {Step} */
  #step(at, tone, label, ...content) {
    this.#start ||= at;
    const [title, state, body] = [h("strong", {}, label), h("span", "row muted"), h("div", "stack", content)];
    const offset = h("time", { dateTime: at, title: time(at) }, `+${between(this.#start, at)}`);
    this.element.append(h("li", tone, h("div", "row", title, state, offset), body));
    return { title, state, body, at };
  }

  /**
   * A child's call is first heard of when it needs approval.
   * @param {{ toolCallId: string, at: string, summary?: string }} event
   */
  #call({ toolCallId, at, summary }) {
    const step = this.#calls.get(toolCallId) ?? this.#step(at, "tool", "A child's call", h("p", "summary", summary));
    this.#calls.set(toolCallId, step);
    return step;
  }

  /** @param {Api["ChildRun"][]} children */
  linkChildren(children) {
    for (const { toolCallId, agentId, runId } of children) {
      const title = this.#calls.get(toolCallId)?.title;
      if (title && !title.querySelector("a")) fill(title, "Agent ", link(path`/runs/${runId}`, agentId));
    }
  }

  /** @param {Api["Event"]} event */
  show(event) {
    const { at } = event;
    switch (event.type) {
      case "request.accepted":
        return void this.#step(at, "", "Accepted");
      case "model.started": {
        const text = h("p", "prose");
        return void (this.#model = { ...this.#step(at, "model", ["Model ", code(event.model)], text), text });
      }
      case "text.delta":
        return this.#model?.text.append(event.delta);
      case "reasoning.status":
        if (event.status !== "judging") return this.#model && fill(this.#model.state, `${event.status}…`);
        return void (this.#model = { ...this.#step(at, "model", "Judging the answer"), text: h("p") });
      case "usage": {
        const [read, written] = [
          event.inputTokens - this.#tokens.inputTokens,
          event.outputTokens - this.#tokens.outputTokens,
        ];
        this.#tokens = event;
        if (!this.#model || !(read + written) || this.#model.state.dataset.counted) return;
        this.#model.state.dataset.counted = "true";
        return fill(this.#model.state, `${between(this.#model.at, at)} · ${number(read)} in, ${number(written)} out`);
      }
      case "retry":
        this.#model?.text.classList.add("withdrawn");
        return void this.#step(
          at,
          "wait",
          event.delayMs ? `Retry in ${duration(event.delayMs)}` : "Retry",
          h("p", "prose", event.reason),
        );
      case "tool.proposed":
        return void this.#calls.set(
          event.toolCallId,
          this.#step(at, "tool", ["Tool ", code(event.tool)], h("p", "summary", event.summary)),
        );
      case "approval.required":
        return fill(this.#call(event).state, h("span", "badge wait", "asked a person"));
      case "tool.started":
        return fill(Object.assign(this.#call(event), { at }).state, badge("running"));
      case "tool.completed": {
        const [call, result] = [
          this.#call(event),
          typeof event.result === "string" ? event.result : json(event.result),
        ];
        fill(call.state, badge("completed"), between(call.at, at));
        return add(call.body, result.length < 400 ? block(result) : folded("Result", block(result)));
      }
      case "tool.failed":
        return fill(
          this.#call(event).state,
          badge("failed"),
          event.code === "authorization_failed" ? "denied or rejected" : words(event.code),
        );
      case "memory.read":
        return void this.#step(at, "", `Recalled ${event.count} from ${event.scope} memory`);
      case "memory.write":
        return void this.#step(at, "", `Saved to ${event.scope} memory`);
      case "output.structured":
        this.#model?.text.remove();
        return void this.#step(at, "model", ["Output ", code(event.schemaId)], block(json(event.value)));
      case "ui.component":
        this.#model?.text.remove();
        return add(
          this.element.lastElementChild?.lastElementChild ?? this.element,
          drawComponent(/** @type {Component} */ (event.component)),
        );
      case "warning":
        if (event.code === "waiting_caller") return void this.#step(at, "", "Offered", h("p", "prose", event.message));
        return void this.#step(at, "wait", `Warning: ${words(event.code)}`, h("p", "prose", event.message));
      case "response.final":
        return void this.#step(
          at,
          "good",
          event.finishReason === "stop" ? "Completed" : `Completed (${words(event.finishReason)})`,
        );
      case "request.cancelled":
        return void this.#step(at, "", "Cancelled", h("p", "prose", event.reason));
      case "request.failed":
        return void this.#step(at, "bad", event.problem.title, h("p", "prose", event.problem.detail));
    }
  }
}
