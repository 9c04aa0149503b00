import { get, path, send } from "../api.js";
import {
  badge,
  button,
  card,
  code,
  confirmed,
  empty,
  fill,
  h,
  heading,
  link,
  pagedTable,
  reload,
  table,
} from "../dom.js";
import { json, number, time } from "../format.js";

const EXAMPLE = '{"name": "small refunds", "tool": "shop.refund", "when": "args.amount <= 50", "decision": "auto"}';

/**
 * What has been typed and not published. It survives a look at another page.
 * @type {{ version: number, text: string } | null}
 */
let draft = null;

/** @param {Api["Ruling"]} ruling */
const ruled = ({ tier, rule, error }) => [badge(tier), h("div", "muted", rule), error && h("div", "muted", error)];

/** @type {Column<Api["ChangedCall"]>[]} */
const CHANGES = [
  ["Call", (call) => link(path`/runs/${call.runId}`, call.summary, "task"), "wide"],
  ["When", (call) => time(call.at), "unbroken"],
  ["Was", (call) => ruled(call.before), "unbroken"],
  ["Would be", (call) => ruled(call.after), "unbroken"],
];

/** @type {Column<Api["Grant"]>[]} */
const GRANTS = [
  ["Tool", (grant) => code(grant.tool)],
  ["When", (grant) => grant.when ?? "always"],
  ["By", (grant) => grant.createdBy],
  ["Until", (grant) => time(grant.expiresAt)],
  [
    "",
    (grant) =>
      confirmed("Revoke", `Calls of ${grant.tool} will ask again.`, () => send("DELETE", path`/v1/grants/${grant.id}`)),
    "number",
  ],
];

/** @returns {Promise<Child>} */
export async function policyPage() {
  /** @type {Api["PolicyVersion"]} */
  const { version, ...pack } = await get("/v1/policy");
  const value = draft?.version === version ? draft.text : json(pack);
  const editor = h("textarea", { className: "editor", ariaLabel: "Policy pack", rows: 20, spellcheck: false, value });
  const findings = h("div", { role: "status" });
  editor.oninput = () => {
    draft = { version, text: editor.value };
    fill(findings);
  };
  const simulate = async () => {
    /** @type {Api["Simulation"]} */
    const { callsChanged, callsExamined, runsExamined, moreRuns, data } = await send(
      "POST",
      "/v1/policy/simulate",
      editor.value,
    );
    const scope = `Calls tried: ${number(callsExamined)}. Runs: ${number(runsExamined)}${moreRuns ? ", the latest" : ""}.`;
    fill(
      findings,
      card(
        `Decided differently: ${number(callsChanged)}`,
        h("p", "muted", scope),
        data.length > 0 && table(CHANGES, data),
      ),
    );
    findings.scrollIntoView({ block: "nearest" });
  };
  const publish = async () => {
    const current = (await get("/v1/policy")).version;
    if (current !== version)
      throw new Error(
        `Version ${current} was published while you were editing. Copy your draft, and open this page again.`,
      );
    await send("PUT", "/v1/policy", editor.value);
    reload();
  };
  const help = h(
    "p",
    "muted",
    "The strictest matching rule wins: auto, human_approval, peer_review, deny. With no match, a trusted read-only tool runs and any other asks. A rule: ",
    code(EXAMPLE),
  );
  return [
    heading("Policy"),
    card(
      version ? `Version ${version}` : "The default pack",
      help,
      editor,
      h(
        "div",
        "row",
        button("Simulate on past runs", simulate),
        button(`Publish as version ${version + 1}`, publish, "primary"),
      ),
    ),
    findings,
    card(
      "Standing grants",
      await pagedTable(
        GRANTS,
        (cursor) => get("/v1/grants", { cursor }),
        h(
          "div",
          {},
          empty(
            "No grants.",
            "A grant lets one tool run without asking, for a time. See ",
            code("praxa policy --help"),
            ".",
          ),
        ),
      ),
    ),
  ];
}
