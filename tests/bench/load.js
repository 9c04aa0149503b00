// Making load on loopback, and reading what it costs. Every system is measured through here.

import fs from "node:fs";
import http from "node:http";
import { setTimeout as sleep } from "node:timers/promises";

const agent = new http.Agent({ keepAlive: true, maxFreeSockets: 4096 });
export const SUSTAINED_SECONDS = Number(process.env.PRAXA_SUSTAINED_SECONDS ?? 300);
export const round = (number) => Number(number.toPrecision(3));
const sum = (numbers) => numbers.reduce((total, number) => total + number, 0);

export function request(url, { method = "POST", headers, body, onChunk } = {}) {
  return new Promise((resolve, reject) => {
    const options = { method, agent, timeout: 120_000, headers: { "content-type": "application/json", ...headers } };
    const sent = http.request(url, options, (response) => {
      let text = "";
      response.setEncoding("utf8").on("data", onChunk ?? ((chunk) => (text += chunk)));
      response
        .on("error", reject)
        .on("end", () => resolve({ status: response.statusCode, headers: response.headers, text }));
    });
    sent.on("timeout", () => sent.destroy(new Error("timeout"))).on("error", reject);
    sent.end(typeof body === "string" ? body : JSON.stringify(body));
  });
}

export function percentiles(samples) {
  const sorted = samples.toSorted((one, other) => one - other);
  const at = (share) => round(sorted[Math.floor(sorted.length * share)] ?? NaN);
  return { p50: at(0.5), p99: at(0.99) };
}

// Each client starts its next job when its last has ended. The rate includes the time that `finish` takes.
export async function closedLoop(job, { clients, seconds = 1200, count = 500_000, finish }) {
  const [started, took] = [performance.now(), []];
  let begun = 0;
  const client = async () => {
    while (performance.now() - started < seconds * 1000 && begun++ < count) {
      const before = performance.now();
      await job();
      took.push(performance.now() - before);
    }
  };
  await Promise.all(Array.from({ length: clients }, client));
  await finish?.();
  return {
    count: took.length,
    perSecond: round((took.length * 1000) / (performance.now() - started)),
    ...percentiles(took),
  };
}

function read(path) {
  try {
    return fs.readFileSync(path, "utf8");
  } catch {
    return "";
  }
}

const stat = (pid) => read(`/proc/${pid}/stat`).split(") ").pop().split(" ").map(Number);

// Sums a figure over the processes and their descendants, by program and in total.
function byProgram(roots, figure) {
  const all = fs
    .readdirSync("/proc")
    .map(Number)
    .filter(Boolean)
    .map((pid) => [pid, stat(pid)[1]]);
  const [pids, sums] = [roots.map(Number), {}];
  for (const pid of pids) {
    pids.push(...all.filter(([, parent]) => parent === pid).map(([child]) => child));
    const name = read(`/proc/${pid}/comm`).trim();
    sums[name] = (sums[name] ?? 0) + figure(pid);
  }
  return { ...sums, total: sum(Object.values(sums)) };
}

const each = (figures, change) =>
  Object.fromEntries(
    Object.entries(figures)
      .map(([name, figure]) => [name, round(change(figure, name))])
      .filter(([, figure]) => figure >= 0.01),
  );
const cpuMs = (pids) => byProgram(pids, (pid) => sum(stat(pid).slice(11, 15)) * 10 || 0);

const machineTicks = () => read("/proc/stat").split(/\s+/).slice(1, 9).map(Number);

export function memoryMb(pids) {
  return each(
    byProgram(pids, (pid) => Number(read(`/proc/${pid}/smaps_rollup`).match(/^Pss: +(\d+)/m)?.[1] ?? 0)),
    (kb) => kb / 1024,
  );
}

// A virtual machine's host may give its cores to others, which spoils a figure.
export async function withIdleAndStolen(load) {
  const before = machineTicks();
  const result = await load();
  const ticks = machineTicks().map((now, field) => now - before[field]);
  const percent = (part) => round((100 * part) / sum(ticks));
  return { ...result, idlePercent: percent(ticks[3] + ticks[4]), stolenPercent: percent(ticks[7]) };
}

export async function withCpu(pids, load) {
  const before = cpuMs(pids);
  const result = await withIdleAndStolen(load);
  return { ...result, cpuMsEach: each(cpuMs(pids), (ms, name) => (ms - before[name]) / result.count) };
}

export async function measureAgent3(runOnce, pids, finish, seconds = 15) {
  await closedLoop(runOnce, { clients: 16, seconds: 3, finish });
  await sleep(1000);
  const oneClient = await withCpu(pids, () => closedLoop(runOnce, { clients: 1, seconds: 10, count: 2000 }));
  const manyClients = await withCpu(pids, () => closedLoop(runOnce, { clients: 64, seconds, count: Infinity, finish }));
  return { oneClient, manyClients, memoryMb: memoryMb(pids) };
}
