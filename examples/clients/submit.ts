// Submit a task, stream it with resume, and ask for each approval. It needs no package.
//
// PRAXA_URL=http://127.0.0.1:7420 PRAXA_API_KEY=... npx tsx submit.ts "Refund 60 dollars of order 7"

import { createInterface } from "node:readline/promises";
import { setTimeout as sleep } from "node:timers/promises";

type RunEvent = { type: string; sequence: number; delta?: string; approvalId?: string; summary?: string };
const TERMINAL = ["response.final", "request.failed", "request.cancelled"];

class Refusal extends Error {}

async function call(path: string, body?: object, after = 0): Promise<Response> {
  const headers = { authorization: `Bearer ${process.env.PRAXA_API_KEY}`, "last-event-id": `${after}` };
  const response = await fetch(process.env.PRAXA_URL + path, {
    method: body ? "POST" : "GET",
    headers,
    body: JSON.stringify(body),
  });
  if (!response.ok) throw new (response.status < 429 ? Refusal : Error)(await response.text());
  return response;
}

async function* events(path: string): AsyncGenerator<RunEvent> {
  for (let after = 0; ; await sleep(1000)) {
    try {
      let unread = "";
      for await (const chunk of (await call(path, undefined, after)).body!.pipeThrough(new TextDecoderStream())) {
        const lines = (unread + chunk).split("\n");
        unread = lines.pop()!;
        for (const line of lines.filter((line) => line.startsWith("data: "))) {
          const event: RunEvent = JSON.parse(line.slice(6));
          after = event.sequence;
          yield event;
          if (TERMINAL.includes(event.type)) return;
        }
      }
    } catch (error) {
      if (error instanceof Refusal) throw error;
    }
  }
}

async function approves(summary?: string): Promise<boolean> {
  const terminal = createInterface(process.stdin, process.stdout);
  return (await terminal.question(`${summary}\nApprove? [y/N] `).finally(() => terminal.close())) === "y";
}

// With this key, sending the request again would return the same run.
const request = { mode: "task", task: { input: process.argv[2] }, idempotencyKey: crypto.randomUUID() };
const { links } = await (await call("/v1/execute", request)).json();
for await (const event of events(links.events)) {
  if (event.type === "text.delta") process.stdout.write(event.delta!);
  if (event.type === "retry") console.log("\n[starting again]");
  if (event.type === "approval.required") {
    const decision = (await approves(event.summary)) ? "approved" : "rejected";
    await call(links.approve, { action_digest: event.approvalId, decision });
  }
}
const run = await (await call(links.self)).json();
console.log(`\n${run.status}, $${(run.usage.billableAmountMicros / 1e6).toFixed(6)}`);
process.exitCode = run.status === "completed" ? 0 : 1;
