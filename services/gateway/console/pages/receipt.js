import { button, download } from "../actions.js";
import { get, path, request } from "../api.js";
import { badge, card, code, facts, heading, link, note, table } from "../dom.js";
import { origin, rehearsalNote } from "../forks.js";
import { dollars, json, number, words } from "../format.js";
import { may } from "../session.js";
import { h } from "../view.js";

/**
 * @typedef {{ decision: string, by: string, at: string }} Attestation
 * @typedef {{ tool: string, digest?: string, tier?: string, rule?: string, policyVersion?: number, grantId?: string,
 *   approval?: Attestation, reconciliations: Attestation[], attempts: number, claimedBy?: string[], result: string,
 *   earlierApprovals?: Attestation[], amendment?: Attestation, amends?: string, answers?: Attestation[], toolCallId: string,
 *   billableAmountMicros: number, replay?: string }} ToolCall
 */

/** @param {string} text */
const decode = (text) =>
  Uint8Array.from(atob(text.replaceAll("-", "+").replaceAll("_", "/")), (byte) => byte.charCodeAt(0));

/** @param {string} text @returns {any} */
const decodeJson = (text) => JSON.parse(new TextDecoder().decode(decode(text)));

/**
 * An auditor may be in another time zone.
 * @param {string} at
 */
const utc = (at) => `${at.slice(0, 19).replace("T", " ")} UTC`;

/** @param {string} jws @returns {Promise<Shape>} */
async function verdict(jws) {
  const [header, payload, signature] = jws.split(".");
  const { kid } = decodeJson(header);
  const jwk = (await get("/.well-known/jwks.json")).keys.find((/** @type {{kid: string}} */ key) => key.kid === kid);
  const invalid = note("bad", "Not valid: no key of this installation signed this receipt.");
  if (!jwk) return invalid;
  const key = await crypto.subtle?.importKey("raw", decode(jwk.x), "Ed25519", false, ["verify"]).catch(() => null);
  if (!key)
    return note(
      "wait",
      "Not checked: that takes HTTPS and a browser with Ed25519. Use ",
      code("praxa receipt verify"),
      ".",
    );
  const holds = await crypto.subtle.verify(
    "Ed25519",
    key,
    decode(signature),
    new TextEncoder().encode(`${header}.${payload}`),
  );
  return holds
    ? note("good", h("strong", {}, "Signature verified"), " in this browser, with the key ", code(kid), ".")
    : invalid;
}

/** @param {Attestation} attestation */
const attested = ({ decision, by, at }) => h("div", {}, `${words(decision)} by ${by}, ${utc(at)}`);

/** @param {ToolCall} call */
function toolCall(call) {
  const decisions = [call.earlierApprovals ?? [], call.approval ?? [], call.amendment ?? []].flat();
  return h(
    "div",
    "stack entry",
    h("div", "row", h("strong", {}, code(call.tool)), badge(call.result)),
    facts([
      ["Rule", call.rule && `${call.rule} (${words(call.tier ?? "")}, policy version ${call.policyVersion})`],
      ["Grant", call.grantId],
      ["Call", call.amends ? `${call.toolCallId}, changed from ${call.amends}` : call.toolCallId],
      ["Decision", decisions.length > 0 && decisions.map(attested)],
      ["Questions", call.answers?.map(attested)],
      ["Reconciled", call.reconciliations.length > 0 && call.reconciliations.map(attested)],
      [
        "Not sent",
        call.replay && (call.replay === "recorded" ? "It got its recorded result" : "It had no recorded result"),
      ],
      ["Times started", call.attempts],
      ["Claimed by", call.claimedBy?.join(", ")],
      ["Cost", call.billableAmountMicros > 0 && dollars(call.billableAmountMicros)],
      ["Digest", call.digest && code(call.digest)],
    ]),
  );
}

/** @type {Column<any>[]} */
const MODEL_CALLS = [
  ["Model", (call) => [call.model, call.judge && " (judge)", call.ownKey && " (own key)"]],
  ["Result", (call) => badge(call.result)],
  ["Tokens in", (call) => number(call.inputTokens), "number"],
  ["Tokens out", (call) => number(call.outputTokens), "number"],
  ["Cost", (call) => [dollars(call.billableAmountMicros), call.estimated && " (estimate)"], "number"],
];

/** @type {Column<any>[]} */
const CHILDREN = [
  ["Agent", (child) => link(path`/runs/${child.runId}/receipt`, child.agentId)],
  ["Run", (child) => code(child.runId)],
  ["Outcome", (child) => badge(child.outcome)],
  ["Cost", (child) => dollars(child.usage.billableAmountMicros), "number"],
];

/** @type {Column<any>[]} */
const REPORTED = [
  ["Tool", (call) => code(call.tool)],
  ["Handed over by", (call) => link(path`/runs/${call.runId}/receipt`, call.runId)],
  ["Hash of the result", (call) => code(call.resultHash)],
];

/** @type {Column<any>[]} */
const VERDICTS = [
  ["Answer", (judged) => judged.attempt],
  ["Criterion", (judged) => judged.criterion + 1],
  ["Verdict", (judged) => badge(judged.met ? "met" : "unmet")],
  ["Judged by the model", (judged) => judged.model],
];

/** @type {PageOpener} */
export async function receiptPage({ id }) {
  /** @type {Api["SignedReceipt"]} */
  const signed = await get(path`/v1/runs/${id}/receipt`);
  // What is shown is what was signed, not the readable copy beside it.
  const receipt = decodeJson(signed.jws.split(".")[1]);
  const save = async (/** @type {string} */ name, /** @type {string} */ from) => download(name, await request(from));
  const checked = await verdict(signed.jws);
  return () => [
    heading(
      "Receipt",
      button("Download", () => download(`receipt-${receipt.runId}.json`, new Blob([json(signed)]))),
      button("Keys", () => save("jwks.json", "/.well-known/jwks.json")),
      may("audit:read") && button("Log", () => save(`log-${receipt.runId}.jsonl`, path`/v1/runs/${receipt.runId}/log`)),
      button("Print", () => print(), "primary"),
    ),
    checked,
    rehearsalNote(receipt),
    card(
      "Run",
      facts([
        ["Run", link(path`/runs/${receipt.runId}`, receipt.runId)],
        ["Outcome", [badge(receipt.outcome), receipt.failureCode && ` ${words(receipt.failureCode)}`]],
        ["Asked for by", receipt.subject],
        ["Messages", receipt.messages?.map(attested)],
        ["Cancelled by", receipt.cancelledBy],
        [
          "Agent",
          receipt.agent &&
            `${receipt.agent.id}, ${receipt.agent.version ? `version ${receipt.agent.version}` : "a draft"}`,
        ],
        ["Fork of", origin(receipt)],
        ["Parent", receipt.parentRunId && link(path`/runs/${receipt.parentRunId}/receipt`, receipt.parentRunId)],
        ["Started", utc(receipt.createdAt)],
        ["Ended", utc(receipt.completedAt)],
        [
          "Cost",
          `${dollars(receipt.usage.billableAmountMicros)}${receipt.estimated ? ", partly estimated," : ""} of a cap of ${dollars(receipt.capMicros)}`,
        ],
        ["Policy version", receipt.policyVersion],
      ]),
    ),
    receipt.toolCalls.length > 0 && card("Tool calls", receipt.toolCalls.map(toolCall)),
    receipt.modelCalls.length > 0 && card("Model calls", table(MODEL_CALLS, receipt.modelCalls)),
    receipt.reportedCalls && card("Results that the client reported", table(REPORTED, receipt.reportedCalls)),
    receipt.children && card("Child runs", table(CHILDREN, receipt.children)),
    receipt.acceptance && card("Acceptance", table(VERDICTS, receipt.acceptance)),
    card(
      "Proof",
      facts([
        ["Tenant", code(receipt.tenantId)],
        ["Receipt number", receipt.sequence],
        ["Receipt before", receipt.previousReceipt && code(receipt.previousReceipt)],
        ["Request hash", code(receipt.requestHash)],
        ["Log head", code(receipt.logHead)],
        ["Price version", code(receipt.priceVersion)],
        ["Signature", code(signed.jws.split(".")[2])],
      ]),
      h("p", "muted", "To check it offline: ", code("praxa receipt verify RECEIPT --jwks jwks.json --log LOG")),
    ),
  ];
}
