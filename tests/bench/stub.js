// Stands in for the model and the tool. Each step adds its name to `trace`, so a result shows that all three ran.
// The peers call /model and /tool. Praxa Fabric calls the same as a streaming model and an MCP server.

import http from "node:http";

const TEXT = "x".repeat(250);
const frame = (value) => `data: ${JSON.stringify(value)}\n\n`;
const delta = (delta) => frame({ choices: [{ index: 0, delta }] });
const ending = (reason) =>
  frame({
    choices: [{ index: 0, delta: {}, finish_reason: reason }],
    usage: { prompt_tokens: 100, completion_tokens: 60 },
  }) + "data: [DONE]\n\n";
const tool = (name, readOnlyHint) => ({
  name,
  inputSchema: { type: "object", properties: { trace: { type: "string" } }, required: ["trace"] },
  annotations: { readOnlyHint },
});

// Replies that are being streamed, by the millisecond at which their next token is due. One timer serves them all.
const due = new Map();
let sentThrough = 0;

function sendDue() {
  for (const now = Date.now(); sentThrough < now; due.delete(sentThrough))
    for (const reply of due.get(++sentThrough) ?? []) sendTokens(reply, sentThrough, now);
  if (due.size > 0) setTimeout(sendDue, 1);
}

// A stub that is behind sends all of a reply's overdue tokens in one write, which lets it catch up.
function sendTokens(reply, at, now) {
  if (reply.left === 0) return reply.response.end(ending("stop"));
  let chunks = "";
  for (; at <= now && reply.left > 0; at += reply.intervalMs, reply.left--) {
    const text = `data: {"choices":[{"index":0,"delta":{"content":"@${at} "}}]}\n\n`;
    chunks += `${text.length.toString(16)}\r\n${text}\r\n`;
  }
  // Straight to the socket, as chunks of the body.
  reply.response.socket?.write(chunks, "latin1");
  (due.get(at) ?? due.set(at, []).get(at)).push(reply);
}

// The task is "ID TOOL CALLS", or "stream TOKENS INTERVAL_MS", where each token is the time at which it was due.
function chat({ messages }, response) {
  const [id, name, calls] = messages[0].content.split(" ");
  response.setHeader("content-type", "text/event-stream");
  if (id === "stream") {
    if (due.size === 0) {
      sentThrough = Date.now();
      setTimeout(sendDue, 1);
    }
    response.flushHeaders();
    const now = Date.now();
    return sendTokens({ response, left: Number(name), intervalMs: Number(calls) }, now, now);
  }
  const step = (messages.length - 1) / 2;
  const trace = `${step === 1 ? messages.at(-1).content.split(" ")[0] : id}/model`;
  if (step >= Number(calls)) return response.end(delta({ content: `${trace} ${TEXT}` }) + ending("stop"));
  const call = { index: 0, id: `c${step}`, function: { name, arguments: JSON.stringify({ trace, text: TEXT }) } };
  response.end(delta({ tool_calls: [call] }) + ending("tool_calls"));
}

function mcp({ id, method, params }, response) {
  const result = {
    initialize: () => ({
      protocolVersion: params.protocolVersion,
      capabilities: { tools: {} },
      serverInfo: { name: "stub", version: "1" },
    }),
    ping: () => ({}),
    "tools/list": () => ({ tools: [tool("read", true), tool("write", false), tool("ask", false)] }),
    "tools/call": () => ({ content: [{ type: "text", text: `${params.arguments.trace}/tool ${TEXT}` }] }),
  }[method]?.();
  if (id === undefined) return response.writeHead(202).end();
  response.end(
    JSON.stringify({ jsonrpc: "2.0", id, ...(result ? { result } : { error: { code: -32601, message: "no" } }) }),
  );
}

// A text's vector is the sum of its words', so that texts with the same words are near each other.
function embed({ input }, response) {
  const vector = (text) => {
    const sums = Array(384).fill(0);
    for (const [number] of text.matchAll(/\d+/g))
      for (const prime of [7919, 104729, 1299709])
        sums[((number * prime) % 100003) % 384] += Math.log(2 + +number) ** 2;
    return sums.map((sum) => Math.round(sum) + 1);
  };
  response.end(JSON.stringify({ data: input.map((text, index) => ({ index, embedding: vector(text) })) }));
}

const server = http.createServer((request, response) => {
  let text = "";
  request
    .on("data", (chunk) => (text += chunk))
    .on("end", () => {
      response.setHeader("content-type", "application/json");
      if (request.method !== "POST") return response.writeHead(405).end();
      const body = JSON.parse(text || "{}");
      if (request.url === "/chat/completions") chat(body, response);
      else if (request.url === "/embeddings") embed(body, response);
      else if (request.url === "/mcp") mcp(body, response);
      else response.end(JSON.stringify({ trace: body.trace + request.url, text: TEXT }));
    });
});
server.keepAliveTimeout = 600_000;
server.listen({ port: Number(process.argv[2]), host: "127.0.0.1", backlog: 4096 }, () =>
  console.log(server.address().port),
);
