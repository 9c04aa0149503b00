// Starting a fork, and what every page says of one.

import { dialog, form } from "./actions.js";
import { get, path } from "./api.js";
import { link, note, select, textarea } from "./dom.js";
import { postOnce } from "./start.js";
import { h } from "./view.js";

const TOOLS = [
  ["recorded", "Recorded results only"],
  ["reads", "Recorded results, and new reads"],
  ["live", "Live: new writes are really made"],
];

/** The fields that change a run, and the `changes` that they come to. */
export async function changeFields() {
  /** @type {Api["ModelList"]} */
  const { data } = await get("/v1/models");
  const choices = (/** @type {boolean} */ ofAgents) => [
    ["", "As it was"],
    ...data.filter(({ owned_by }) => (owned_by === "agent") === ofAgents).map(({ id }) => [id, id]),
  ];
  const fields = [
    h("div", "row", select("Agent, as it is now", "agentId", choices(true)), select("Model", "model", choices(false))),
    textarea("Instructions, after the agent's", "instructions", {
      required: false,
      rows: 3,
      placeholder: "As they were",
    }),
  ];
  /** @param {Record<string, string>} typed */
  const changes = (typed) =>
    Object.fromEntries(
      ["agentId", "model", "instructions", "input"].flatMap((name) => (typed[name] ? [[name, typed[name]]] : [])),
    );
  return { fields, changes };
}

/** @param {string} id @param {number} step */
export async function fork(id, step) {
  const { fields, changes } = await changeFields();
  const start = async (/** @type {Record<string, string>} */ typed) => {
    const run = await postOnce(path`/v1/runs/${id}/fork`, { step, changes: changes(typed), tools: typed.tools });
    location.hash = path`#/runs/${run.id}`;
  };
  dialog(`Fork from step ${step}`, () =>
    form(
      "Fork",
      start,
      h("p", {}, "A new run starts with the steps before this one. Unless it is live, it writes nothing."),
      fields,
      textarea("Task", "input", { required: false, rows: 2, placeholder: "As it was" }),
      select("Tools", "tools", TOOLS),
    ),
  );
}

/** @param {{ rehearsal?: boolean }} run */
export const rehearsalNote = ({ rehearsal }) =>
  rehearsal && note("wait", h("strong", {}, "Rehearsal."), " No write was made, and nobody was asked or told.");

/** @param {{ forkedFrom?: Api["Origin"] | null }} run */
export const origin = ({ forkedFrom }) =>
  forkedFrom && [link(path`/runs/${forkedFrom.runId}`, forkedFrom.runId), `, at step ${forkedFrom.step}`];
