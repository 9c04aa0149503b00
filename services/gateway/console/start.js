// The dialogs that start a run.

import { dialog, form, tell } from "./actions.js";
import { get, isStatus, path, persist, send } from "./api.js";
import { input, link, select, textarea } from "./dom.js";
import { checkJson, microsOf, time } from "./format.js";
import { draft } from "./session.js";
import { h } from "./view.js";

export const newKey = () => crypto.getRandomValues(new Uint32Array(4)).join("-");

/**
 * One key serves until a run is known to have started, so that pressing again after a lost answer, or a reload, starts
 * no second run.
 * @param {string} route
 * @returns {(bodyWith: (ids: object) => unknown) => Promise<boolean>} Whether it started.
 */
function starter(route) {
  const kept = draft(route);
  return async (bodyWith) => {
    const key = String(kept.value ?? newKey());
    kept.save(key);
    try {
      const run = await persist(() => send("POST", route, bodyWith({ idempotencyKey: key, requestId: key })));
      kept.save(null);
      location.hash = path`#/runs/${run.id}`;
      return true;
    } catch (error) {
      if (!isStatus(error, 409)) throw error;
      /** @type {Api["RunResource"]} */
      const first = await get(path`/v1/runs/${key}`);
      kept.save(null);
      const seen = link(path`/runs/${first.id}`, "See that run");
      tell(
        "wait",
        `What you sent before your edit did start, at ${time(first.createdAt)}. `,
        seen,
        ", or press again to start this one as well.",
      );
      return false;
    }
  };
}

/**
 * One key serves until the work is known to have started, so that pressing again after a lost answer starts no more.
 * @param {string} route
 * @param {object} body
 */
export async function postOnce(route, body) {
  const kept = draft(route);
  const idempotencyKey = String(kept.value ?? newKey());
  kept.save(idempotencyKey);
  try {
    const made = await persist(() => send("POST", route, { ...body, idempotencyKey }));
    kept.save(null);
    return made;
  } catch (error) {
    if (!isStatus(error, 409) || !String(error).includes("idempotency key")) throw error;
    kept.save(null);
    throw new Error("What you sent before did start, and is in the list. Press again to start this one as well.", {
      cause: error,
    });
  }
}

/** The field that chooses an agent or a model, and what its value puts into a request. */
export async function runWith() {
  /** @type {Api["ModelList"]} */
  const { data } = await get("/v1/models");
  const field = select(
    "Run with",
    "model",
    data.map(({ id, owned_by }) => [id, `${id} (${owned_by})`]),
    "default",
  );
  const isAgent = (/** @type {string} */ name) => data.some(({ id, owned_by }) => id === name && owned_by === "agent");
  /** @param {string} name @returns {{ agentId?: string, model?: string }} */
  const chosen = (name) => (isAgent(name) ? { agentId: name } : { model: name });
  return { field, chosen };
}

export async function startTask() {
  const { field, chosen } = await runWith();
  const [start, typed] = [starter("/v1/execute"), draft("task")];
  const submit = async (/** @type {Record<string, string>} */ { task, model, cap, output }) => {
    if (microsOf(cap) === 0)
      throw new Error("A cap of $0 would stop the run before it began. Raise it, or leave it empty.");
    const body = {
      mode: "task",
      task: { input: task, agentId: chosen(model).agentId, output: { mode: output } },
      policy: { model: chosen(model).model, maxCostMicros: microsOf(cap) },
    };
    if (await start((ids) => ({ ...body, ...ids }))) typed.save(null);
  };
  const box = (/** @type {Event} */ event) => /** @type {HTMLTextAreaElement} */ (event.target);
  const task = textarea("Task", "task", {
    placeholder: "Refund order 7",
    defaultValue: String(typed.value ?? ""),
    oninput: (event) => typed.save(box(event).value),
    onkeydown: (event) =>
      void (event.key === "Enter" && (event.ctrlKey || event.metaKey) && box(event).form?.requestSubmit()),
  });
  const options = h(
    "div",
    "row",
    field,
    select("Answer as", "output", [
      ["text", "Text"],
      ["ui", "Tables and charts"],
    ]),
    input("Cap in dollars", "cap", { type: "number", min: "0", max: "1000000", step: "any", placeholder: "Default" }),
  );
  dialog("New task", () => form("Start", submit, task, options));
}

export function makeCall() {
  const start = starter("/v1/calls");
  const submit = async (/** @type {Record<string, string>} */ { tool, given }) => {
    checkJson(given);
    // The text goes as it was typed, since a number here would lose the digits of a long id.
    await start((ids) => `{"arguments": ${given}, ${JSON.stringify({ tool, ...ids }).slice(1)}`);
  };
  const tool = input("Tool", "tool", { required: true, placeholder: "shop.refund" });
  dialog("New call", () =>
    form("Call", submit, tool, textarea("Arguments, as JSON", "given", { spellcheck: false, defaultValue: "{}" })),
  );
}
