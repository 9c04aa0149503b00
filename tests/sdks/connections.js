// Revokes the one connection that there is, and makes another.

import assert from "node:assert/strict";
import { Praxa } from "praxa-fabric";

const praxa = new Praxa();
const [earlier] = (await praxa.connections((await praxa.me()).subject)).data;
for (const id of [earlier.id, earlier.id]) await praxa.disconnect(id);
const consent = await fetch((await praxa.connect("notes")).authorizationUrl);
const { headers } = await fetch(`${consent.url}&account=node`, { redirect: "manual" });
await praxa.finishConnection(Object.fromEntries(new URL(headers.get("location")).searchParams));
assert.match(JSON.stringify(await praxa.call("notes.whoami")), /node/);
