// Usage: measure.js PEER URL PID...    "{id}" in the URL becomes the run's id.

import assert from "node:assert/strict";
import { randomUUID } from "node:crypto";
import { measureAgent3, request } from "../load.js";

const [peer, url, ...pids] = process.argv.slice(2);

async function runOnce() {
  const id = randomUUID();
  const { status, text } = await request(url.replace("{id}", id), { body: { trace: id } });
  assert(status === 200 && text.includes(`"${id}/model/tool/model"`), text);
}

console.log(JSON.stringify({ measure: peer, ...(await measureAgent3(runOnce, pids)) }));
process.exit();
