// `praxa dev` on empty data, with authentication, a policy, billing, receipts and telemetry on.

import assert from "node:assert/strict";
import { execFile, spawn } from "node:child_process";
import { randomUUID } from "node:crypto";
import { once } from "node:events";
import fs from "node:fs";
import net from "node:net";
import os from "node:os";
import { setTimeout as sleep } from "node:timers/promises";
import { promisify } from "node:util";
import { request } from "./load.js";

const RULES = [
  { name: "ask", tool: "stub.ask", decision: "human_approval" },
  { name: "traced", tool: "stub.*", when: "size(args.trace) > 0", decision: "auto" },
];

export async function until(isDone, pauseMs = 20) {
  const deadline = Date.now() + 600_000;
  while (!(await isDone())) {
    assert(Date.now() < deadline, `gave up on ${isDone}`);
    await sleep(pauseMs);
  }
}

// The run log's size, as NATS reports it.
async function streamState(natsUrl) {
  const { hostname, port, username: user, password: pass } = new URL(natsUrl);
  const socket = net.connect(Number(port), hostname).setEncoding("utf8");
  socket.write(
    `CONNECT ${JSON.stringify({ user, pass })}\r\nSUB size 1\r\nPUB $JS.API.STREAM.INFO.RUNS size 0\r\n\r\n`,
  );
  let text = "";
  for await (const chunk of socket) {
    const answer = (text += chunk).match(/^MSG size .*\r\n(.*)\r\n/m);
    if (answer) return JSON.parse(answer[1]).state;
  }
  assert.fail(text);
}

class Tenant {
  admitted = 0;

  constructor(url, key) {
    this.url = url;
    this.headers = { authorization: `Bearer ${key}` };
  }

  async call(method, path, body, headers = {}) {
    const { status, text } = await request(this.url + path, { method, body, headers: { ...this.headers, ...headers } });
    assert(status < 300, text);
    return JSON.parse(text);
  }

  async submit(input, { streams = true, onChunk, policy } = {}) {
    const headers = {
      ...this.headers,
      "idempotency-key": randomUUID(),
      accept: streams ? "text/event-stream" : "application/json",
    };
    const answer = await request(`${this.url}/v1/execute`, {
      headers,
      onChunk,
      body: { mode: "task", task: { input }, policy },
    });
    if (answer.status === 200) this.admitted++;
    return answer;
  }

  door(path) {
    return { url: this.url + path, headers: this.headers, onAnswer: () => this.admitted++ };
  }

  async agent3(tool = "read") {
    const id = randomUUID();
    const { text } = await this.submit(`${id} ${tool} 1`);
    assert(text.includes(`"${id}/model/tool/model `) && text.includes("response.final"), text);
  }
}

// Starts two nodes, and returns a program that starts the third when `praxa dev` runs it as its NATS server.
async function startCluster(folder, children) {
  const listening = await Promise.all(
    [0, 1, 2].map(() => net.createServer().listen(0, "127.0.0.1")).map(async (it) => (await once(it, "listening"), it)),
  );
  const routes = listening.map((server) => `nats://127.0.0.1:${server.address().port}`);
  listening.forEach((server) => server.close());
  const joining = (node) =>
    `--name node${node} --cluster_name bench --cluster ${routes[node]} --routes ${routes} --no_advertise`;
  for (const node of [1, 2]) {
    const jetstream = `store_dir: "${folder}/node${node}", max_file_store: 1TB, sync_interval: always`;
    fs.writeFileSync(`${folder}/node${node}.conf`, `listen: "127.0.0.1:-1"\njetstream { ${jetstream} }`);
    const options = ["--config", `${folder}/node${node}.conf`, ...joining(node).split(" ")];
    children.push(spawn(process.env.PRAXA_NATS_SERVER, options, { stdio: "ignore" }));
  }
  fs.writeFileSync(`${folder}/node0`, `#!/bin/sh\nexec '${process.env.PRAXA_NATS_SERVER}' "$@" ${joining(0)}`, {
    mode: 0o700,
  });
  return `${folder}/node0`;
}

export async function startFabric(settings = "") {
  const folder = fs.mkdtempSync(`${os.tmpdir()}/praxa-bench-`);
  const stub = spawn("node", [new URL("stub.js", import.meta.url).pathname, "0"], {
    stdio: ["ignore", "pipe", "inherit"],
  });
  const stubUrl = `http://127.0.0.1:${Number(await once(stub.stdout, "data"))}`;
  fs.writeFileSync(
    `${folder}/praxa.toml`,
    `models.stub = { provider = "stub", name = "stub", input_usd_per_mtok = 1, output_usd_per_mtok = 1 }
     tools.stub = { url = "${stubUrl}/mcp", trust_annotations = true }
     providers.stub.kind = "openai"
     providers.stub.base_url = "${stubUrl}"
     ${settings}`,
  );
  const [nodes, env] = [[], { ...process.env }];
  if (settings.includes("storage.replicas = 3")) env.PRAXA_NATS_SERVER = await startCluster(folder, nodes);
  const log = fs.openSync(`${folder}/log`, "w");
  const server = spawn(process.env.PRAXA_BINARY, ["dev", "--port", "0", "--data-dir", folder], {
    cwd: folder,
    env,
    stdio: ["ignore", log, log],
  });
  process.on("exit", () => [server, stub, ...nodes].forEach((child) => child.kill()));
  await until(() => {
    assert.equal(server.exitCode, null, fs.readFileSync(`${folder}/log`, "utf8"));
    return fs.existsSync(`${folder}/dev.json`);
  });
  assert.match(fs.readFileSync(`${folder}/nats.conf`, "utf8"), /sync_interval: always/);
  const info = JSON.parse(fs.readFileSync(`${folder}/dev.json`));
  const tenants = [];
  const sql = async (query) => Number((await promisify(execFile)("psql", [info.database_url, "-XAtc", query])).stdout);

  return {
    stubUrl,
    sql,
    streamState: () => streamState(info.nats_url),
    pids: [server, ...nodes].map((child) => child.pid),
    async newTenant() {
      const operator = new Tenant(info.url, info.operator_token);
      const { key } = await operator.call("POST", "/v1/admin/tenants", { name: "bench", creditMicros: 1e12 });
      tenants.push(new Tenant(info.url, key));
      await tenants.at(-1).call("PUT", "/v1/policy", { rules: RULES });
      return tenants.at(-1);
    },
    // Until every admitted run but the parked ones has its receipt, and every projection has read as far.
    async catchUp(parked = 0) {
      const ended = tenants.reduce((count, tenant) => count + tenant.admitted, -parked);
      const behind = `select ${ended} - sum(receipts) + (select count(distinct position) - 1 from journal.cursors where stream = 'RUNS') from billing.accounts`;
      await until(async () => (await sql(behind)) === 0, 100);
      for (const tenant of tenants) await tenant.call("GET", "/v1/telemetry/sessions?limit=1");
    },
    async stop() {
      for (const child of [server, ...nodes]) {
        child.kill();
        await once(child, "exit");
      }
      const faults = fs
        .readFileSync(`${folder}/log`, "utf8")
        .split("\n")
        .filter((line) => /WARN|ERROR/.test(line));
      if (faults.length > 0) console.error(faults.slice(0, 5).join("\n"));
      fs.rmSync(folder, { recursive: true });
    },
  };
}
