// The TypeScript SDK's promises, as checks.py has them.

import assert from "node:assert/strict";
import {
  CallFailed,
  Denied,
  NothingHappened,
  NotVerified,
  Praxa,
  Refused,
  verifyReceipt,
  verifyWebhook,
} from "praxa-fabric";

const [praxa, made] = [new Praxa(), []];
const refund = {
  name: "refund",
  inputSchema: { type: "object", required: ["amount"] },
  execute({ amount, fault }) {
    made.push(amount);
    if (fault) throw fault === "nothing" ? new NothingHappened("closed") : new RangeError("secret");
    return { amount };
  },
};

const guarded = praxa.guard(refund, { key: ({ amount }) => `js order é ${amount}` });
assert.deepEqual([await guarded({ amount: 1 }), await guarded({ amount: 1 })], [{ amount: 1 }, { amount: 1 }]);
await assert.rejects(guarded({ amount: 1, fault: "other arguments" }), Refused);
await assert.rejects(guarded({ amount: 5000 }), Denied);
assert.deepEqual(
  [(await praxa.limit("a/day", "owner")).used > 0, (await praxa.limit("a/day", "owner&")).used],
  [true, 0],
);
await assert.rejects(guarded({ amount: 2, fault: "nothing" }), NothingHappened);
await assert.rejects(guarded({ amount: 2, fault: "nothing" }), CallFailed);
await assert.rejects(guarded({ amount: 3, fault: "unknown" }), RangeError);
const [{ runId, toolCallId, attempt }] = await praxa.approvals();
await praxa.reconcile(runId, { toolCallId, attempt, outcome: "happened", result: "by hand" });
assert.equal(await guarded({ amount: 3, fault: "unknown" }), "by hand");
for await (const event of praxa.events(runId)) assert.doesNotMatch(JSON.stringify(event), /secret/);
for await (const event of praxa.events(runId, 1000)) assert.fail(event.type);
await assert.rejects(praxa.guard({ ...refund, readonly: true })({ amount: 1 }), /readonly/);
await assert.rejects(praxa.submit("x", { polcy: {} }), /polcy/);
assert.throws(() => praxa.guard(refund, { idempotencyKey: "a" }), /idempotencyKey/);
assert.throws(() => new Praxa({ api_key: "a" }), /api_key/);
assert.throws(() => praxa.guard({ ...refund, inputSchema: { amount: { "~standard": {} } } }), /one schema/);
await assert.rejects(praxa.submit("x", { idempotencyKey: "注文" }), /ASCII/);
assert.equal(
  await praxa.guard({ name: "year", readOnly: true, execute: ({ at }) => at.getUTCFullYear() })({ at: new Date(0) }),
  1970,
);
const order = { amount: 5 };
const asking = guarded(order);
order.amount = 900;
await assert.rejects(asking, /were changed/);
const inner = praxa.guard({
  name: "mail",
  readOnly: true,
  execute: () => Promise.reject(new NothingHappened("no address")),
});
await assert.rejects(praxa.guard({ name: "refund", execute: inner })({ amount: 1 }), NothingHappened);
const [doubt] = await praxa.approvals();
assert.equal((await praxa.calls(doubt.runId))[0].status, "reconcile_required");

await praxa.request("PUT", "/v1/agents/clerk", { functions: [{ name: "refund" }] });
const stop = new AbortController();
const serving = praxa.serve([refund], { signal: stop.signal });
assert.deepEqual(await praxa.call("app.refund", { amount: 4 }, { agent: "clerk" }), { amount: 4 });
stop.abort();
await serving;
assert.deepEqual(made, [1, 2, 3, 4]);

const steps = [[["praxa.ask", { question: "Which?" }]]];
const asked = await praxa.run(JSON.stringify({ steps }), { onQuestion: ({ question }) => `${question} Nine.` });
assert.equal((await praxa.calls(asked.id))[0].questions[0].answer.reason, "Which? Nine.");
assert.match((await praxa.stepRequest(asked.id, (await praxa.steps(asked.id)).length)).transcript.at(-1).text, /Nine/);
assert.equal((await praxa.wait((await praxa.fork(asked.id, { step: 1 })).id)).rehearsal, true);
assert.equal((await praxa.exportCase(asked.id)).calls[0].tool, "praxa.ask");
const evaluation = await praxa.submitEval({
  runs: { limit: 1 },
  checks: [{ cel: "answer == 'done'" }],
  maxCostMicros: 1e6,
});
assert.equal((await praxa.waitEval(evaluation.id)).cases.unchanged, 1);
assert.equal((await praxa.evalCases(evaluation.id))[0].id, asked.id);
const file = await praxa.upload("é & b.csv", Buffer.from("K\xe4se;4,50", "latin1"));
await praxa.putCollection("node", { fileIds: [file.id] });
assert.equal((await praxa.waitCollection("node")).files[0].name, "é & b.csv");
assert.equal((await praxa.search("node", "käse")).data[0].text, "Käse;4,50");
await praxa.deleteCollection("node");
await praxa.request("POST", "/v1/memories", { scope: "user", scopeId: "a/node", text: "t" });
assert.equal((await praxa.eraseUser("a/node")).memories, 1);
const lowering = praxa.guard({ name: "refund", execute: ({ amount, at }) => [amount, at.getUTCFullYear()] })({
  amount: 600,
  at: new Date(0),
});
let waiting;
while (!(waiting = (await praxa.approvals()).find(({ kind }) => kind === "approval")));
assert.equal((await praxa.askingRun(waiting.approvalId)).runId, waiting.runId);
await praxa.decide(waiting.approvalId, { decision: "approved", arguments: { ...waiting.arguments, amount: 70 } });
assert.deepEqual(await lowering, [70, 1970]);

await praxa.putBudget("js", { capMicros: 5_000_000 });
const request = { task: { instructions: "Answer." }, policy: { budgetId: "js", maxCostMicros: 10_000 } };
const items = Array.from({ length: 201 }, (_, n) => ({ input: { say: `${n}` } }));
const batch = await praxa.submitBatch({ request, items, maxCostMicros: 0, concurrency: 32 });
assert.equal((await praxa.waitBatch(batch.id)).counts.skipped, 201);
await praxa.retryBatch(batch.id, { skipped: true, maxCostMicros: 1e6 });
await praxa.waitBatch(batch.id);
assert.deepEqual(
  (await praxa.batchResults(batch.id, "completed")).map(({ result }) => ({ input: { say: result.text } })),
  items,
);
await assert.rejects(praxa.cancelBatch(batch.id), /has ended/);
assert.equal((await praxa.budget("js")).spentMicros, 201 * 15);
await praxa.putSchedule("js", { cron: "0 7 29 2 *", request });
assert.deepEqual(
  [(await praxa.pauseSchedule("js")).paused, (await praxa.triggerSchedule("js")).status],
  [true, "started"],
);
assert.equal((await praxa.schedule("js")).firings.length, 1);
await praxa.deleteSchedule("js");

const [signed, keys] = [await praxa.receipt(runId), await praxa.receiptKeys()];
assert.equal((await verifyReceipt(signed, keys)).mode, "call");
for (const forged of [
  { receipt: { ...signed.receipt, subject: "x" } },
  { jws: signed.jws.slice(0, -8) + "A".repeat(8) },
])
  await assert.rejects(verifyReceipt({ ...signed, ...forged }, keys), NotVerified);
const { secret, body, headers } = JSON.parse(process.argv[2]);
assert.equal(verifyWebhook(secret, body, new Headers(headers)).type, "response.final");
assert.throws(() => verifyWebhook(secret, `${body} `, headers), NotVerified);
