// Usage: main.js MEASURE. Each starts its own Praxa Fabric, and checks every result.

import assert from "node:assert/strict";
import { randomUUID } from "node:crypto";
import fs from "node:fs";
import { setTimeout as sleep } from "node:timers/promises";
import { measureChat, measureMcp } from "./doors.js";
import { startFabric, until } from "./fabric.js";
import {
  SUSTAINED_SECONDS,
  closedLoop,
  measureAgent3,
  memoryMb,
  percentiles,
  request,
  round,
  withCpu,
  withIdleAndStolen,
} from "./load.js";
import { READING_MEASURES } from "./reading.js";
import { SEARCH_MEASURES, SEARCH_SETTINGS } from "./search.js";
import { streams } from "./streams.js";

const SETTINGS = {
  streams: "providers.stub.concurrent_calls = 2000\nlimits.concurrent_runs_per_tenant = 2000",
  threeNodes: "storage.replicas = 3",
  longRun: "billing.default_cap_usd = 100",
  bodies: "billing.default_cap_usd = 100",
};
const SOAK_MINUTES = Number(process.env.PRAXA_SOAK_MINUTES ?? 30);

const throughput = (fabric, tenant, { parked = 0, tool, ...limits } = { seconds: 10 }) =>
  withCpu(fabric.pids, () =>
    closedLoop(() => tenant.agent3(tool), { clients: 64, ...limits, finish: () => fabric.catchUp(parked) }),
  );

async function park(fabric, tenant, count) {
  const submit = async () =>
    assert.equal((await tenant.submit(`${randomUUID()} ask 1`, { streams: false })).status, 200);
  const waiting = () => fabric.sql("select sum(waiting_runs) from billing.accounts");
  for (let batch = 0; batch < count / 2000; batch++) {
    await closedLoop(submit, { clients: 32, count: 2000 });
    await until(async () => (await waiting()) < 1000, 100);
  }
  await until(
    async () => (await fabric.sql("select count(*) from approval.inbox where expires_at is not null")) === count,
    500,
  );
}

const MEASURES = {
  ...SEARCH_MEASURES,
  ...READING_MEASURES,

  async agent3(fabric, tenant) {
    const result = await measureAgent3(
      () => tenant.agent3(),
      fabric.pids,
      () => fabric.catchUp(),
    );
    return { ...result, withAWrite: await throughput(fabric, tenant, { seconds: 10, tool: "write" }) };
  },

  threeNodes: (fabric, tenant) => MEASURES.agent3(fabric, tenant),

  async firstToken(fabric, tenant) {
    const input = "stream 1 5";
    const time = async (send, marker) => {
      const samples = [];
      for (let sample = 0; sample < 500; sample++) {
        const started = performance.now();
        await send((chunk) => chunk.includes(marker) && samples.push(performance.now() - started));
      }
      assert.equal(samples.length, 500);
      return percentiles(samples.slice(100));
    };
    const direct = await time(
      (onChunk) => request(`${fabric.stubUrl}/chat/completions`, { body: { messages: [{ content: input }] }, onChunk }),
      "content",
    );
    const through = await time((onChunk) => tenant.submit(input, { onChunk }), "text.delta");
    return { direct, through, addedMs: round(through.p50 - direct.p50) };
  },

  streams,

  chat: (fabric, tenant) =>
    measureChat(fabric.stubUrl, tenant.door("/v1/chat/completions"), fabric.pids, () => fabric.catchUp()),

  async mcp(fabric, tenant) {
    const measure = (tool) =>
      measureMcp(fabric.stubUrl, tenant.door("/mcp"), tool, fabric.pids, () => fabric.catchUp());
    return { read: await measure("read"), write: await measure("write") };
  },

  async sustained(fabric, tenant) {
    await park(fabric, tenant, 10_000);
    const finish = () => fabric.catchUp(10_000);
    return measureAgent3(() => tenant.agent3(), fabric.pids, finish, SUSTAINED_SECONDS);
  },

  async parked(fabric, tenant) {
    await throughput(fabric, tenant, { seconds: 3 });
    const [before, memoryBefore] = [await throughput(fabric, tenant), memoryMb(fabric.pids)];
    await park(fabric, tenant, 100_000);
    const after = await throughput(fabric, tenant, { seconds: 10, parked: 100_000 });
    return { before, after, memoryBefore, memoryAfter: memoryMb(fabric.pids) };
  },

  // Full rate for half an hour beside parked runs, which are then all approved.
  async soak(fabric, tenant) {
    const [parked, minutes] = [10_000, []];
    await park(fabric, tenant, parked);
    while (minutes.length < SOAK_MINUTES) {
      const minute = await withCpu(fabric.pids, () => closedLoop(() => tenant.agent3(), { clients: 64, seconds: 60 }));
      const [{ bytes }, memory] = [await fabric.streamState(), memoryMb(fabric.pids)];
      minutes.push({
        perSecond: minute.perSecond,
        cpuMsEach: minute.cpuMsEach.total,
        streamMb: round(bytes / 2 ** 20),
        natsMb: memory["nats-server"],
        servicesMb: memory.praxa,
        stolenPercent: minute.stolenPercent,
      });
      console.error(JSON.stringify(minutes.at(-1)));
    }
    await fabric.catchUp(parked);

    const [started, waiting] = [performance.now(), []];
    for (let query = ""; query !== null;) {
      const { data, nextCursor } = await tenant.call("GET", `/v1/approvals?limit=200${query}`);
      waiting.push(...data);
      query = nextCursor ? `&cursor=${nextCursor}` : null;
    }
    assert.equal(waiting.length, parked);
    const approve = ({ runId, approvalId }) =>
      tenant.call("POST", `/v1/runs/${runId}/approve`, { action_digest: approvalId, decision: "approved" });
    await closedLoop(() => approve(waiting.pop()), { clients: 32, count: parked, finish: () => fabric.catchUp() });
    const resumedInSeconds = round((performance.now() - started) / 1000);
    assert.equal(await fabric.sql("select count(*) from gateway.runs where outcome = 1"), tenant.admitted);
    return { runs: tenant.admitted, resumedInSeconds, minutes };
  },

  // 48 tasks of 15 MB at once, from four tenants.
  async bodies(fabric, tenant) {
    const tenants = [tenant, await fabric.newTenant(), await fabric.newTenant(), await fabric.newTenant()];
    const [input, answers, started] = [`big read 0 ${"word ".repeat(3e6)}`, {}, performance.now()];
    const submit = async (_, number) => {
      const { status } = await tenants[number % 4].submit(input, { streams: false });
      answers[status] = (answers[status] ?? 0) + 1;
    };
    await Promise.all(Array.from({ length: 48 }, submit));
    await fabric.catchUp();
    const peakKb = fs.readFileSync(`/proc/${fabric.pids[0]}/status`, "utf8").match(/VmHWM:\s+(\d+)/)[1];
    const completed = await fabric.sql("select count(*) from gateway.runs where outcome = 1");
    assert.equal(completed, 48);
    return {
      answers,
      completed,
      servicesPeakMb: round(peakKb / 1024),
      seconds: round((performance.now() - started) / 1000),
    };
  },

  async stored(fabric, tenant) {
    const fill = (count) => throughput(fabric, tenant, { count });
    await fill(5000);
    const with5000 = await fill(5000);
    await fill(40_000);
    return { with5000, with50000: await fill(5000), memoryMb: memoryMb(fabric.pids) };
  },

  // A step is a model call and a tool call. Each model call is sent the whole transcript.
  async steps(fabric, tenant) {
    const cost = async (calls) => {
      const run = async () =>
        assert.match((await tenant.submit(`${randomUUID()} read ${calls}`)).text, /response.final/);
      const { cpuMsEach } = await withCpu(fabric.pids, () =>
        closedLoop(run, { clients: 16, count: 6400 / calls, finish: () => fabric.catchUp() }),
      );
      return round(cpuMsEach.total / calls);
    };
    await cost(5);
    return { cpuMsPerStepOf5: await cost(5), cpuMsPerStepOf50: await cost(50) };
  },

  // One write through /v1/calls, with and without a limit in turn, so that both meet the same noise.
  async limits(fabric, tenant) {
    const limit = { name: "l", when: "args.counts", per: "subject", sum: "7.35", max: 1e9, windowSeconds: 86400 };
    await tenant.call("PUT", "/v1/policy", { rules: [{ name: "all", decision: "auto" }], limits: [limit] });
    const write = async (counts) => {
      const [started, body] = [performance.now(), { tool: "stub.write", arguments: { trace: "t", counts } }];
      assert.equal((await tenant.call("POST", "/v1/calls", body, { prefer: "wait=60" })).status, "completed");
      tenant.admitted++;
      return performance.now() - started;
    };
    const results = [];
    for (const inWindow of [2000, 20_000]) {
      const counted = () => fabric.sql("select count(*) from approval.limit_entries");
      await closedLoop(() => write(true), {
        clients: 32,
        count: inWindow - (await counted()),
        finish: () => fabric.catchUp(),
      });
      const samples = [[], []];
      for (let sample = 0; sample < 2000; sample++) samples[sample % 2].push(await write(sample % 2 === 1));
      assert.equal(await counted(), inWindow + 1000);
      const [without, under] = samples.map(percentiles);
      results.push({ inWindow, without, under, addedMs: round(under.p50 - without.p50) });
    }
    return { results };
  },

  // Each item is an agent-3 run. One client's own runs are timed without the batch and beside it, in turn.
  async batch(fabric, tenant) {
    const calm = () => closedLoop(() => tenant.agent3(), { clients: 1, seconds: 10 });
    const start = async (count) => {
      const lines = Array.from({ length: count }, () => JSON.stringify({ input: `${randomUUID()} read 1` }));
      const { id: fileId } = await tenant.call("POST", "/v1/files", lines.join("\n"));
      const { id } = await tenant.call("POST", "/v1/batches", {
        request: {},
        fileId,
        maxCostMicros: 1e9,
        concurrency: 64,
      });
      return { id, read: () => tenant.call("GET", `/v1/batches/${id}`) };
    };
    const alone = async (items) => {
      const [started, { read }, samples] = [performance.now(), await start(items), []];
      await until(async () => samples.push(memoryMb(fabric.pids).praxa) && (await read()).completedAt, 1000);
      assert.equal((await read()).counts.completed, items);
      const perSecond = round((items * 1000) / (performance.now() - started));
      return { items, perSecond, servicesMb: percentiles(samples).p50, servicesPeakMb: Math.max(...samples) };
    };
    const sizes = [await alone(10_000), await alone(100_000)];
    await sleep(35_000);
    const pairs = [];
    while (pairs.length < 5) {
      const quiet = await calm();
      const { id, read } = await start(10_000);
      const beside = await calm();
      const { counts } = await tenant.call("POST", `/v1/batches/${id}/cancel`);
      await until(async () => (await read()).completedAt, 100);
      pairs.push({ quiet, beside, itemsPerSecond: counts.completed / 10, p99Ratio: round(beside.p99 / quiet.p99) });
    }
    return { sizes, pairs };
  },

  async schedules(fabric, tenant) {
    const [count, at] = [10_000, new Date(Date.now() + 60_000).toISOString()];
    const put = () =>
      tenant.call("PUT", `/v1/schedules/${randomUUID()}`, {
        at,
        request: { task: { input: `${randomUUID()} read 1` } },
      });
    await closedLoop(put, { clients: 8, count });
    assert(Date.now() < Date.parse(at));
    await until(async () => (await fabric.sql("select count(*) from gateway.runs where outcome = 1")) >= count, 1000);
    assert.equal(await fabric.sql("select count(distinct schedule_id) from gateway.runs"), count);
    assert.equal(await fabric.sql("select count(*) from gateway.runs"), count);
    return {
      count,
      lastStartedAfterSeconds: round(
        await fabric.sql(`select extract(epoch from max(created_at) - '${at}') from gateway.runs`),
      ),
    };
  },

  async flood(fabric, tenant) {
    const flooder = await fabric.newTenant();
    const calm = () => closedLoop(() => tenant.agent3(), { clients: 1, seconds: 12 });
    await throughput(fabric, flooder, { seconds: 3 });
    const quiet = await calm();
    const [flood, flooded] = await Promise.all([
      closedLoop(() => flooder.agent3(), { clients: 256, seconds: 15 }),
      sleep(2000).then(calm),
    ]);
    return { quiet, flooded, flood, p99Ratio: round(flooded.p99 / quiet.p99) };
  },

  // Submissions come at twice the measured rate for 45 s, whether or not earlier ones are answered.
  async overload(fabric, tenant) {
    await throughput(fabric, tenant, { seconds: 3 });
    const { perSecond } = await throughput(fabric, tenant);
    const [started, answers, took, peaks] = [performance.now(), [], {}, []];
    const submit = async () => {
      const before = performance.now();
      const { status } = await tenant.submit(`${randomUUID()} read 1`, { streams: false });
      (took[status] ??= []).push(performance.now() - before);
    };
    for (let elapsed = 0; elapsed < 45; elapsed = (performance.now() - started) / 1000) {
      while (answers.length < elapsed * 2 * perSecond) answers.push(submit());
      if (peaks.length < elapsed / 9) peaks.push(memoryMb(fabric.pids));
      await sleep(2);
    }
    await Promise.all(answers);
    peaks.push(memoryMb(fabric.pids));
    await fabric.catchUp();
    const completed = await fabric.sql("select count(*) from gateway.runs where outcome = 1");
    assert.equal(completed, tenant.admitted);
    const statuses = Object.entries(took).map(([status, samples]) => [
      status,
      { count: samples.length, ...percentiles(samples) },
    ]);
    const memory = { servicesMb: peaks.map((peak) => peak.praxa), totalMb: peaks.map((peak) => peak.total) };
    return {
      offeredPerSecond: 2 * perSecond,
      answers: Object.fromEntries(statuses),
      ...memory,
      completed,
    };
  },

  // Batches of 100: 50 calls of one session, each with its start and end.
  async ingest(fabric, tenant) {
    const send = async () => {
      const [session_id, captured_at] = [randomUUID(), new Date().toISOString()];
      const events = Array.from({ length: 100 }, (_, number) => ({
        event_id: randomUUID(),
        event_type: number % 2 ? "tool_call_end" : "tool_call_start",
        tenant_id: "local",
        vendor_id: "bench",
        session_id,
        sequence_number: number,
        captured_at,
        consent_token: "yes",
        call_id: `call-${number >> 1}`,
        payload:
          number % 2
            ? { tool_name: "search", duration_ms: 12, result: { text: "A result of some words. ".repeat(8) } }
            : { tool_name: "search", params: { query: "open orders" } },
      }));
      const { results } = await tenant.call("POST", "/v0/events/batch", { events });
      assert(results.every((result) => result.status === "accepted"));
    };
    const finish = () =>
      until(async () => (await fabric.sql("select sum(events) from collector.sessions")) === 200_000, 100);
    const batches = await withCpu(fabric.pids, () => closedLoop(send, { clients: 8, count: 2000, finish }));
    return { eventsPerSecond: batches.perSecond * 100, batches };
  },
};

const measure = process.argv[2];
assert(measure in MEASURES, `The measures are: ${Object.keys(MEASURES).join(", ")}`);
const fabric = await startFabric(SETTINGS[measure] ?? (await SEARCH_SETTINGS[measure]?.()));
const result = await withIdleAndStolen(async () => MEASURES[measure](fabric, await fabric.newTenant()));
console.log(JSON.stringify({ measure, ...result }));
await fabric.stop();
process.exit();
