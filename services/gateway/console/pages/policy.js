import { button, confirmed } from "../actions.js";
import { get, path, remove, send } from "../api.js";
import { badge, card, code, empty, heading, link, note, table } from "../dom.js";
import { Editor } from "../editor.js";
import { checkJson, counted, number, time } from "../format.js";
import { pagedTable } from "../lists.js";
import { live, liveList } from "../live.js";
import { session } from "../session.js";
import { h } from "../view.js";

const EXAMPLE = '{"name": "small refunds", "tool": "shop.refund", "when": "args.amount <= 50", "decision": "auto"}';

/** @param {Api["Ruling"]} ruling */
const ruled = ({ tier, rule, approvers, error }) => [
  badge(tier),
  [rule, approvers && `Approvers: ${approvers.join(", ")}`, error].map((line) => line && h("div", "muted", line)),
];

/** @type {Column<Api["ChangedCall"]>[]} */
const CHANGES = [
  ["Call", (call) => link(path`/runs/${call.runId}`, call.summary.slice(0, 300)), "wide"],
  ["When", (call) => time(call.at), "unbroken"],
  ["Was", (call) => ruled(call.before)],
  ["Would be", (call) => ruled(call.after)],
];

/** @type {Column<Api["Grant"]>[]} */
const GRANTS = [
  ["Tool", (grant) => code(grant.tool)],
  ["When", (grant) => grant.when ?? "always"],
  ["By", (grant) => grant.createdBy],
  ["Until", (grant) => time(grant.expiresAt), "unbroken"],
  [
    "",
    (grant) =>
      confirmed(
        "Revoke",
        `Calls of ${grant.tool} will ask again.`,
        () => remove(path`/v1/grants/${grant.id}`),
        "The grant is revoked.",
      ),
    "number",
  ],
];

/**
 * The last simulation. It is kept here and not in the history, since it shows calls and must end with a sign-out.
 * @type {{ key: string | null, text: string, at: string, simulation: Api["Simulation"] } | null}
 */
let tried = null;

/** @param {string} text What the editor has now. */
function findings(text) {
  if (tried?.key !== session.key) return null;
  const { callsChanged, callsExamined, runsExamined, moreRuns, data } = tried.simulation;
  const scope = `${counted(callsExamined, "call")} of ${moreRuns ? "the latest " : ""}${counted(runsExamined, "run")}, tried at ${time(tried.at)}.`;
  return card(
    `Decided differently: ${number(callsChanged)}`,
    tried.text !== text && note("wait", "The pack has changed since this was tried."),
    h("p", "muted", scope),
    data.length > 0 && table(CHANGES, data),
  );
}

async function read() {
  const { version, ...document } = await get("/v1/policy");
  return { version, document };
}

/** @type {PageOpener} */
export async function policyPage({ signal }) {
  const [stored, grants] = await Promise.all([live(signal, read), liveList(signal, "/v1/grants")]);
  const editor = new Editor("policy", { read, write: (text) => send("PUT", "/v1/policy", text) });
  const simulate = async () => {
    const text = editor.text(stored.value);
    checkJson(text);
    const simulation = await send("POST", "/v1/policy/simulate", text).catch((cause) =>
      Promise.reject(new Error(cause.message)),
    );
    tried = { key: session.key, text, at: new Date().toISOString(), simulation };
  };
  const help = h(
    "p",
    "muted",
    "The strictest matching rule wins: auto, human_approval, peer_review, deny. With no match, a trusted read-only tool runs and any other asks. A rule: ",
    code(EXAMPLE),
  );
  const noGrants = empty(
    "No grants.",
    "A grant lets one tool run without asking, for a time. See ",
    code("praxa policy --help"),
    ".",
  );
  return () => [
    heading("Policy"),
    card(
      stored.value.version ? `Version ${stored.value.version}` : "The default pack",
      help,
      editor.draw("Policy pack", stored.value, button("Simulate on past runs", simulate)),
    ),
    h("div", { role: "status" }, findings(editor.text(stored.value))),
    card(
      "Standing grants",
      pagedTable(grants, GRANTS, (grant) => grant.id, noGrants),
    ),
  ];
}
