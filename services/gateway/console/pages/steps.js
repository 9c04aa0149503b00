import { button } from "../actions.js";
import { get, path } from "../api.js";
import { badge, block, card, empty, facts, folded, heading, link, note, table } from "../dom.js";
import { fork } from "../forks.js";
import { dollars, duration, json, number } from "../format.js";
import { live } from "../live.js";
import { may } from "../session.js";
import { h } from "../view.js";

/** @type {Record<Api["Speaker"], string>} */
const SPEAKERS = {
  instructions: "Instructions",
  user: "User",
  model: "Model",
  call: "Model's call",
  result: "Result",
  error: "Error",
};

/** @param {string} id @param {number} step */
const forkButton = (id, step) => may("execute:write") && button("Fork from here", () => fork(id, step));

/** @type {PageOpener} */
export async function stepsPage({ id, signal }) {
  /** @type {{ value: Page<Api["Step"]> }} */
  const source = await live(signal, () => get(path`/v1/runs/${id}/steps`), 3000);
  /** @type {Column<Api["Step"]>[]} */
  const columns = [
    [
      "Step",
      ({ step }) =>
        may("audit:read") ? link(path`/runs/${id}/request?step=${String(step)}`, `Step ${step}`) : `Step ${step}`,
      "unbroken",
    ],
    ["Model", ({ model, judges }) => [model, judges && h("span", "muted", " as judge")]],
    ["Status", ({ status }) => badge(status)],
    ["It called", ({ calls }) => calls.join(", ") || "–", "wide"],
    ["Tokens in / out", (step) => `${number(step.inputTokens)} / ${number(step.outputTokens)}`, "number"],
    ["Took", ({ durationMs }) => duration(durationMs), "number"],
    [
      "Cost",
      (step) => [dollars(step.billableAmountMicros), step.estimated && h("div", "muted", "estimated")],
      "number",
    ],
    ["", ({ step }) => forkButton(id, step)],
  ];
  return () => [
    heading("Steps", link(path`/runs/${id}`, "The run", "button")),
    source.value.data.length
      ? table(columns, source.value.data, ({ step }) => String(step))
      : empty("No model has been called."),
    !may("audit:read") && h("p", "muted", "Seeing what a model was sent takes the scope audit:read."),
  ];
}

/** @type {PageOpener} */
export async function stepPage({ id, query }) {
  /** @type {Api["StepRequest"]} */
  const sent = await get(path`/v1/runs/${id}/steps/${query.get("step") ?? "1"}/request`);
  const body = json(sent.request);
  return () => [
    heading(`Step ${sent.step}`, forkButton(id, sent.step), link(path`/runs/${id}/steps`, "All steps", "button")),
    sent.exact
      ? note("good", "This is exactly what the provider got.")
      : note("wait", `This may not be exact. ${sent.reason}`),
    facts([
      ["Model", sent.model],
      ["Tools", sent.tools.join(", ") || "None"],
    ]),
    sent.transcript.map(({ role, text }) => card(SPEAKERS[role], block(text))),
    folded("The whole body, with the tools' definitions", block(body)),
  ];
}
