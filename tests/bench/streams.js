// How late each token arrives, with many replies of 20 tokens a second for 30 s, started over 10 s.

import assert from "node:assert/strict";
import { setTimeout as sleep } from "node:timers/promises";
import { memoryMb, percentiles, request, round, withCpu } from "./load.js";

const TOKENS = 600;
const INPUT = `stream ${TOKENS} 50`;

// A token says when it was due, so a stub that falls behind shows as delay too.
async function delays(count, start, ending) {
  const samples = new Float32Array(count * TOKENS);
  let taken = 0;
  const stream = async (_, number) => {
    await sleep((number * 10_000) / count);
    let [rest, tokens, hasEnded] = ["", 0, false];
    const { status } = await start((chunk) => {
      const [text, now] = [rest + chunk, Date.now()];
      const end = text.lastIndexOf("\n");
      for (let at = text.indexOf("@"); at >= 0 && at < end; at = text.indexOf("@", at + 1), tokens++)
        samples[taken++] = now - Number(text.slice(at + 1, at + 14));
      [rest, hasEnded] = [text.slice(end + 1), hasEnded || text.includes(ending)];
    });
    assert.deepEqual([status, tokens, hasEnded], [200, TOKENS, true]);
  };
  await Promise.all(Array.from({ length: count }, stream));
  return { count, ...percentiles(samples) };
}

export async function streams(fabric, tenant) {
  const results = [];
  for (const count of [500, 2000]) {
    const body = { messages: [{ content: INPUT }] };
    const direct = (onChunk) => request(`${fabric.stubUrl}/chat/completions`, { body, onChunk });
    const alone = await delays(count, direct, "[DONE]");
    const [through, memory] = await Promise.all([
      withCpu(fabric.pids, () => delays(count, (onChunk) => tenant.submit(INPUT, { onChunk }), "response.final")),
      sleep(25_000).then(() => memoryMb(fabric.pids)),
    ]);
    await fabric.catchUp();
    results.push({ alone, through, addedP99Ms: round(through.p99 - alone.p99), memoryMb: memory });
  }
  return { results };
}
