// The OpenAI route and MCP, measured the same way on every gateway. Each is set against the stub alone.

import assert from "node:assert/strict";
import { randomUUID } from "node:crypto";
import { closedLoop, percentiles, request, round, withCpu } from "./load.js";

// `send` gives the time that counts. The two take turns, so that both meet the same noise.
async function compare(send, [direct, through], pids, finish) {
  await closedLoop(() => send(through), { clients: 16, seconds: 3, finish });
  const samples = [[], []];
  for (let sample = 0; sample < 1000; sample++) samples[sample % 2].push(await send([direct, through][sample % 2]));
  const [alone, oneClient] = samples.map(percentiles);
  const manyClients = await withCpu(pids, () => closedLoop(() => send(through), { clients: 64, seconds: 15, finish }));
  return { addedMs: round(oneClient.p50 - alone.p50), oneClient, manyClients };
}

// A streamed reply of one token. A door is `{ url, headers, onAnswer }`.
export function measureChat(stubUrl, door, pids, finish) {
  const send = async ({ url, headers, onAnswer }) => {
    const [started, id] = [performance.now(), randomUUID()];
    let [text, firstMs] = ["", undefined];
    const onChunk = (chunk) => (text += chunk).includes(id) && (firstMs ??= performance.now() - started);
    const body = { model: "stub", stream: true, messages: [{ role: "user", content: `${id} read 0` }] };
    await request(url, { headers, body, onChunk });
    assert(firstMs && text.includes("[DONE]"), text);
    onAnswer?.();
    return firstMs;
  };
  return compare(send, [{ url: `${stubUrl}/chat/completions` }, door], pids, finish);
}

// One call of the tool whose name ends with `tool`, in a session that is open already.
export async function measureMcp(stubUrl, door, tool, pids, finish) {
  let id = 0;
  const ask = ({ url, headers }, method, params) =>
    request(url, {
      headers: { accept: "application/json, text/event-stream", "mcp-protocol-version": "2025-06-18", ...headers },
      body: { jsonrpc: "2.0", id: method.startsWith("notifications") ? undefined : ++id, method, params },
    });
  const open = async (door) => {
    const clientInfo = { name: "bench", version: "1" };
    const opened = await ask(door, "initialize", { protocolVersion: "2025-06-18", capabilities: {}, clientInfo });
    const session = opened.headers["mcp-session-id"];
    door = { ...door, headers: { ...door.headers, ...(session && { "mcp-session-id": session }) } };
    await ask(door, "notifications/initialized");
    const { text } = await ask(door, "tools/list", {});
    return { ...door, name: text.match(`"name": ?"([^"]*${tool})"`)?.[1] ?? assert.fail(text) };
  };
  const send = async (door) => {
    const [started, trace] = [performance.now(), randomUUID()];
    const { text } = await ask(door, "tools/call", { name: door.name, arguments: { trace } });
    assert(text.includes(`${trace}/tool`), text);
    door.onAnswer?.();
    return performance.now() - started;
  };
  return compare(send, [await open({ url: `${stubUrl}/mcp` }), await open(door)], pids, finish);
}
