import { get, path } from "../api.js";
import { diff } from "../diff.js";
import { badge, card, empty, heading, input, link, table } from "../dom.js";
import { between, dollars, json, number, time, withoutMembers } from "../format.js";
import { filters } from "../lists.js";
import { live } from "../live.js";
import { h } from "../view.js";

/** @typedef {{ run: Api["RunResource"], calls: Api["CallRecord"][], models: string[] }} Side */

/** @param {string} id @returns {Promise<Side>} */
async function side(id) {
  const route = path`/v1/runs/${id}`;
  /** @type {[Api["RunResource"], Page<Api["CallRecord"]>, Page<Api["Step"]>]} */
  const [run, calls, steps] = await Promise.all([get(route), get(`${route}/calls`), get(`${route}/steps`)]);
  return { run, calls: calls.data, models: [...new Set(steps.data.map(({ model }) => model))] };
}

/** @param {Api["CallRecord"]} call */
const line = ({ summary, status, replay }) =>
  h("p", "summary", summary || "[erased]", " ", badge(replay === "unavailable" ? "not_recorded" : status));

/** @type {[string, (side: Side) => Child][]} */
const ROWS = [
  ["Run", ({ run }) => [link(path`/runs/${run.id}`, time(run.createdAt)), run.rehearsal && [" ", badge("rehearsal")]]],
  ["Task", ({ run }) => h("p", "prose", run.input || "[erased]")],
  [
    "Agent",
    ({ run }) =>
      run.agentId ? `${run.agentId}, ${run.agentVersion ? `version ${run.agentVersion}` : "a draft"}` : "–",
  ],
  ["Models", ({ models }) => models.join(", ") || "–"],
  [
    "Outcome",
    ({ run }) => [
      badge(run.outcome ?? run.status),
      run.failure && h("p", "prose", withoutMembers(run.failure.message)),
    ],
  ],
  [
    "Calls",
    ({ run: { forkedFrom }, calls }) => [
      forkedFrom && forkedFrom.step > 1 && h("p", "muted", `Its original's, before step ${forkedFrom.step}. Then:`),
      calls.length ? calls.map(line) : "None",
    ],
  ],
  [
    "Answer",
    ({ run: { result } }) => h("p", "prose", result?.value == null ? (result?.text ?? "–") : json(result.value)),
  ],
  ["Tokens in / out", ({ run: { usage } }) => `${number(usage.inputTokens)} / ${number(usage.outputTokens)}`],
  ["Cost", ({ run }) => dollars(run.usage.billableAmountMicros)],
  ["Took", ({ run }) => (run.completedAt ? between(run.createdAt, run.completedAt) : "–")],
];

/** @param {Side} side */
const gist = ({ run, calls }) => ({
  calls: calls.map(({ summary }) => summary),
  answer: run.result?.value ?? run.result?.text.split("\n"),
});

/** @type {PageOpener} */
export async function comparePage(visit) {
  const { id, query, signal } = visit;
  const load = async () => {
    const other = query.get("with");
    /** @type {Page<Api["RunSummary"]>} */
    const forks = await get("/v1/runs", { forked_from: id });
    const sides = other?.length === id.length ? await Promise.all([side(other), side(id)]) : null;
    return {
      forks: forks.data,
      sides: sides?.sort((one, next) => Date.parse(one.run.createdAt) - Date.parse(next.run.createdAt)),
    };
  };
  const source = await live(signal, load, 3000);
  const controls = filters(
    visit,
    input("The other run's id", "with", { defaultValue: query.get("with") ?? "", size: 36 }),
  );
  /** @type {Column<Api["RunSummary"]>[]} */
  const forkColumns = [
    [
      "Fork",
      (fork) =>
        link(path`/runs/${id}/compare?with=${fork.id}`, `From step ${fork.forkedFrom?.step}, ${time(fork.createdAt)}`),
    ],
    ["Status", (fork) => [badge(fork.outcome ?? fork.status), fork.rehearsal && [" ", badge("rehearsal")]]],
    ["By", (fork) => fork.subject],
  ];
  return () => {
    const { forks, sides } = source.value;
    return [
      heading("Compare", link(path`/runs/${id}`, "The run", "button")),
      controls,
      sides
        ? [
            table(
              [
                ["", ([name]) => h("strong", {}, name), "unbroken", "What"],
                ["Earlier", ([, cell]) => h("div", {}, cell(sides[0])), "half"],
                ["Later", ([, cell]) => h("div", {}, cell(sides[1])), "half"],
              ],
              ROWS,
            ),
            card("What differs in the calls and the answer", diff(gist(sides[0]), gist(sides[1]))),
          ]
        : empty("Choose the other run.", "Paste its id, or fork this one under Steps."),
      forks.length > 0 &&
        card(
          "Its forks",
          table(forkColumns, forks, (fork) => fork.id),
        ),
    ];
  };
}
