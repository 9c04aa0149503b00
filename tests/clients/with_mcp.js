// The official TypeScript clients, doing what with_mcp.py does. Usage: with_mcp.js v1|v2

import assert from "node:assert/strict";
import { once } from "node:events";
import * as v2 from "@modelcontextprotocol/client";
import { Client } from "@modelcontextprotocol/sdk/client/index.js";
import { StreamableHTTPClientTransport } from "@modelcontextprotocol/sdk/client/streamableHttp.js";

const isOld = process.argv[2] === "v1";
const sdk = isOld ? { Client, StreamableHTTPClientTransport } : v2;
const requestInit = { headers: { authorization: `Bearer ${process.env.PRAXA_API_KEY}` } };

async function connect(query) {
  const client = new sdk.Client({ name: "test", version: "1" }, { versionNegotiation: { mode: "auto" } });
  await client.connect(
    new sdk.StreamableHTTPClientTransport(new URL(`${process.env.PRAXA_URL}/mcp${query}`), { requestInit }),
  );
  return client;
}

const call = (client, name, given, options) =>
  client.callTool({ name, arguments: given }, ...(isOld ? [undefined, options] : [options]));

const client = await connect("?wait=0");
assert.deepEqual(
  (await client.listTools()).tools.map((tool) => tool.name),
  ["lookup", "refund", "upsert", "praxa_wait"],
);
assert.equal((await call(client, "refund", { amount: 20 })).content[0].text, '{"amount":20}');
assert.equal((await call(client, "refund", { amount: 5000 })).isError, true);
let answer;
if (isOld) {
  const messages = client.experimental.tasks.callToolStream({ name: "refund", arguments: { amount: 60 } }, undefined, {
    task: {},
  });
  for await (const message of messages) {
    if (message.type === "taskCreated") console.log("ask");
    answer = message.result ?? message;
  }
} else {
  assert.equal(client.getNegotiatedProtocolVersion(), "2026-07-28");
  answer = await call(client, "refund", { amount: 60 });
  console.log("ask");
  while (answer.content[0].text.includes("praxa_wait"))
    answer = await call(client, "praxa_wait", { runId: answer._meta["praxa/runId"] });
}
assert.deepEqual(answer.content, [{ type: "text", text: '{"amount":60}' }]);

const patient = await connect("?wait=60");
for (let times = 0; times < 3; times++)
  await assert.rejects(call(patient, "refund", { amount: 70 }, { timeout: 1500 }), /timed out/i);
answer = await call(
  patient,
  "refund",
  { amount: 70 },
  { onprogress: ({ progress }) => progress === 1 && console.log("ask") },
);
assert.deepEqual([answer.content[0].text, answer._meta["praxa/joined"]], ['{"amount":70}', true]);

await assert.rejects(call(patient, "refund", { amount: 80 }, { timeout: 1500 }), /timed out/i);
console.log("ask and tell");
await once(process.stdin, "data");
process.stdin.destroy();
assert.equal((await call(patient, "refund", { amount: 80 }, { timeout: 30_000 }))._meta["praxa/joined"], true);
await Promise.all([client.close(), patient.close()]);
