// What reading costs as there is more to read.

import assert from "node:assert/strict";
import { randomUUID } from "node:crypto";
import { setTimeout as sleep } from "node:timers/promises";
import { until } from "./fabric.js";
import { closedLoop, round } from "./load.js";

const PAGES = ["/v1/usage", "/v1/telemetry/signals", "/v1/telemetry/tools", "/v1/telemetry/sessions"];

const medianMs = async (tenant, path) =>
  (await closedLoop(() => tenant.call("GET", path), { clients: 1, count: 200 })).p50;

// 50 calls of five tools, at some time in the last 30 days. One in 25 fails, and one session in ten has a loop.
function session(number) {
  const [session_id, start] = [randomUUID(), Date.now() - ((number * 7919) % 720) * 3_600_000];
  return Array.from({ length: 100 }, (_, sequence_number) => {
    const call = sequence_number >> 1;
    const loops = number % 10 === 0 && call < 3;
    const phase = sequence_number % 2 === 0 ? "start" : call % 25 === 7 ? "error" : "end";
    const duration_ms = Math.round(Math.exp(2 + (((number * 50 + call) * 0.618034) % 1) * 5));
    const payload = {
      start: { params: { call: loops ? 0 : call } },
      end: { duration_ms, result: { text: "A result of some words." } },
      error: { duration_ms, error_type: "tool_error", error_body: "It failed." },
    }[phase];
    return {
      event_id: randomUUID(),
      event_type: `tool_call_${phase}`,
      tenant_id: "local",
      vendor_id: "bench",
      session_id,
      sequence_number,
      captured_at: new Date(start + sequence_number).toISOString(),
      consent_token: "yes",
      call_id: `call-${call}`,
      payload: { tool_name: `tool${loops ? 0 : call % 5}`, ...payload },
    };
  });
}

export const READING_MEASURES = {
  // Two tenants, one with ten times the runs and the telemetry of the other.
  async pages(fabric, small) {
    const large = await fabric.newTenant();
    for (const [tenant, times] of [
      [small, 1],
      [large, 10],
    ]) {
      let number = 0;
      const ingest = async () => {
        const { results } = await tenant.call("POST", "/v0/events/batch", { events: session(number++) });
        assert(results.every((result) => result.status === "accepted"));
      };
      await closedLoop(ingest, { clients: 4, count: 600 * times });
      await closedLoop(() => tenant.agent3(), { clients: 64, count: 3000 * times, finish: () => fabric.catchUp() });
    }
    const unreviewed = "select count(*) from collector.sessions where reviewed_events <> events";
    await until(async () => (await fabric.sql(unreviewed)) === 0, 500);
    await fabric.sql("analyze");
    const results = {};
    for (const path of PAGES) {
      const [once, tenfold] = [await medianMs(small, path), await medianMs(large, path)];
      results[path] = { once, tenfold, ratio: round(tenfold / once) };
    }
    assert.equal((await large.call("GET", "/v1/usage")).totals.runs, 30_000);
    return results;
  },

  // Read while the runs are in the stream, and again once they have left it.
  async longRun(fabric, tenant) {
    const run = async (steps) => {
      const { text, headers } = await tenant.submit(`${randomUUID()} read ${steps - 1}`, { policy: { maxSteps: 100 } });
      assert.match(text, /response.final/);
      return headers.location;
    };
    const paths = [await run(10), await run(100)];
    const read = async () => {
      const [of10, of100] = [await medianMs(tenant, paths[0]), await medianMs(tenant, paths[1])];
      return { of10, of100, ratio: round(of100 / of10) };
    };
    await sleep(1500);
    const recent = await read();
    await until(async () => (await fabric.streamState()).messages === 0, 500);
    return { recent, archived: await read() };
  },
};
