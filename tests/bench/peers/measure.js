// Usage: measure.js PEER URL PID...    "{id}" in the URL becomes the run's id. A gateway's key is in GATEWAY_KEY.

import assert from "node:assert/strict";
import { randomUUID } from "node:crypto";
import { measureChat, measureMcp } from "../doors.js";
import { SUSTAINED_SECONDS, closedLoop, measureAgent3, request } from "../load.js";

const [peer, url, ...pids] = process.argv.slice(2);
const { STUB_URL, GATEWAY_KEY } = process.env;
const door = (path) => ({ url: url + path, headers: { authorization: `Bearer ${GATEWAY_KEY}` } });

async function runOnce() {
  const id = randomUUID();
  const { status, text } = await request(url.replace("{id}", id), { body: { trace: id } });
  assert(status === 200 && text.includes(`"${id}/model/tool/model"`), text);
}

const MEASURES = {
  async restateSustained() {
    const park = async () => {
      const { status, text } = await request(`${url.replace("{id}", randomUUID())}/send`, { body: { parks: true } });
      assert(status < 300, text);
    };
    await closedLoop(park, { clients: 32, count: 10_000 });
    return measureAgent3(runOnce, pids, undefined, SUSTAINED_SECONDS);
  },
  litellm: async () => ({
    chat: await measureChat(STUB_URL, door("/v1/chat/completions"), pids),
    mcp: await measureMcp(STUB_URL, door("/mcp/"), "read", pids),
  }),
  contextforge: async () => ({ mcp: await measureMcp(STUB_URL, door("/mcp/"), "read", pids) }),
};

console.log(JSON.stringify({ measure: peer, ...(await (MEASURES[peer]?.() ?? measureAgent3(runOnce, pids))) }));
process.exit();
