// Every page, once. Usage: browse.js SIGN_IN_LINK API_KEY WEBHOOK_URL.

import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import * as ui from "./browser.js";

const [link, apiKey, webhookUrl] = process.argv.slice(2);
const { origin } = new URL(link);
const MARKUP = "<img src=x onerror=alert(1)><b>bold</b>";
const LONG = "a-very-long-name".repeat(7);

const open = async (address, viewport) => ui.tab(await ui.browser.newContext({ viewport }), address);
const page = await open(link, ui.DESKTOP);
const press = (name, on = page) => ui.press(on, name);
const follow = (name, on = page) => ui.follow(on, name);
const see = (text, on = page) => ui.see(on, text);
const audit = (name) => ui.audit(page, name);

async function start(script, output = "text") {
  await follow("Runs");
  await press("New task");
  await page.getByLabel("Answer as").selectOption(output);
  await page.getByRole("textbox", { name: "Task" }).fill(JSON.stringify(script));
  await page.keyboard.press("Control+Enter");
  await see("Accepted");
}

await ui.finish(async () => {
  await see("No runs yet.");
  assert.equal(new URL(page.url()).hash, "#/runs");
  for (const [route, text] of [
    ["inbox", "Nothing is waiting"],
    ["usage", "No run ended"],
    ["usage/budgets", "No budgets."],
    ["runs/batches", "No batches."],
    ["runs/schedules", "No schedules."],
    ["runs/evals", "No evaluations."],
    ["catalog/agents", "No agents."],
    ["catalog/files", "No files."],
    ["catalog/collections", "No collections."],
    ["catalog/schemas", "No schemas."],
    ["catalog/memories", "No memor"],
    ["catalog/servers", "get_order"],
    ["policy", "No pack has been published."],
    ["tools", "Nothing was recorded here."],
    ["tools/sessions", "Nothing was recorded here."],
    ["tools/surfaces", "Nothing was recorded here."],
    ["settings/webhooks", "No endpoints."],
    ["runs", "No runs yet."],
  ]) {
    await page.goto(`${origin}/console#/${route}`);
    await see(text);
    await audit(`empty-${route.split("/").at(-1)}`);
  }

  await follow("Settings");
  await follow("Webhooks");
  await press("New endpoint");
  await page.getByLabel("URL").fill(`${webhookUrl}?${LONG}`);
  await audit("dialog");
  await page.keyboard.press("Escape");
  assert.equal(await page.evaluate(() => document.activeElement.textContent), "New endpoint");
  await press("New endpoint");
  await page.getByLabel("URL").fill(`${webhookUrl}?${LONG}`);
  await press("Save");
  await see("whsec_");
  await page.keyboard.press("Escape");

  // The refund is approved on a phone, by someone who pasted a key.
  const steps = [
    [["lookup", { note: MARKUP }]],
    [["refund", { order_id: 7, amount: 60 }]],
    [["email_customer", { order_id: 7, message: MARKUP }]],
  ];
  await start({ steps, say: `Done. ${MARKUP}` });
  const phone = await open(`${origin}/console#/inbox`, ui.PHONE);
  await ui.audit(phone, "sign-in");
  await ui.signIn(phone, apiKey);
  await see('Call shop.refund with {"amount":60,"order_id":7}', phone);
  await press("Approve", phone);
  await see(`"${MARKUP}"`, phone);
  await ui.audit(phone, "inbox");
  await press("Reject", phone);

  await see("Refunded $60.00 of order 7.");
  await page.locator(".timeline").getByText(`Done. ${MARKUP}`).waitFor();
  await page.locator(".timeline pre").getByText(MARKUP).waitFor();
  await page.locator(".lead").getByText(MARKUP).waitFor();
  for (const each of [page, phone]) assert.equal(await each.locator("main img, main b").count(), 0);

  await see("You (owner) rejected this");
  await audit("run");
  const refunded = page.url();
  await follow("Steps");
  await see("shop.refund");
  await audit("steps");
  await follow("Step 2");
  await see("This is exactly what the provider got.");
  await audit("step");
  assert.equal(await page.locator("main img, main b").count(), 0);
  await follow("All steps");
  await press("Fork from here");
  const changed = { steps: [[["refund", { order_id: 7, amount: 70 }]]], say: MARKUP };
  await page.getByRole("textbox", { name: "Task" }).fill(JSON.stringify(changed));
  await audit("fork");
  await press("Fork");
  await see("It was not sent, and has no recorded result.");
  await see("No write was made");
  await follow("Compare");
  await page.locator(".diff ins", { hasText: "70" }).waitFor();
  await audit("compare");
  await page.goto(`${origin}/console#/runs/evals`);
  await press("New evaluation");
  await page
    .getByLabel("Conditions in CEL")
    .fill(`calls.all(call, call.args != {'note': '${MARKUP}'})\ncostMicros < 1000`);
  await page.getByLabel("Total in dollars").fill("1");
  await audit("new-evaluation");
  await press("Start");
  await see("passes 1 of 2 checks");
  await audit("evaluation");
  assert.equal(await page.locator("main img, main b").count(), 0);
  await follow("The try");
  await see("Nothing differs.");
  await page.goto(refunded);
  await see("You (owner) rejected this");
  await follow("Receipt");
  await see("Signature verified");
  await audit("receipt");
  await see("approved by owner");
  const [download] = await Promise.all([page.waitForEvent("download"), press("Download")]);
  const signed = JSON.parse(readFileSync(await download.path()));
  assert.deepEqual(
    signed.receipt.toolCalls.map((call) => call.result),
    ["completed", "completed", "failed"],
  );
  await page.emulateMedia({ media: "print" });
  await page.locator("#sidebar").waitFor({ state: "hidden" });
  await see("approved by owner");
  await page.emulateMedia({ media: null });

  const [header, , signature] = signed.jws.split(".");
  const forged = Buffer.from(JSON.stringify({ ...signed.receipt, subject: "mallory" })).toString("base64url");
  await page.route("**/receipt", (route) =>
    route.fulfill({ json: { ...signed, jws: `${header}.${forged}.${signature}` } }),
  );
  await page.reload();
  await see("Not valid");

  await follow("Policy");
  await page
    .getByLabel("Policy pack")
    .fill('{"rules": [{"name": "no refunds", "tool": "shop.refund", "decision": "deny"}]}');
  await press("Simulate on past runs");
  await see("Decided differently: 1");
  await audit("policy");
  await press("Publish as version 1");
  await see("Publish as version 2");
  const limit = { name: LONG, tool: "shop.refnud", per: "subject", max: 200, windowSeconds: 86400 };
  await page.getByLabel("Policy pack").fill(JSON.stringify({ rules: [], limits: [limit] }));
  await page.locator(".diff del", { hasText: "no refunds" }).waitFor();
  await page.locator(".diff ins", { hasText: "shop.refnud" }).waitFor();
  await press("Publish as version 2");
  await see("shop.refnud matches no known tool");
  await audit("limits");
  await press("Show use");
  await page.getByRole("dialog").getByLabel("subject").fill("owner");
  await press("Look up");
  await see("0 of 200");
  await audit("limit");
  await press("Close");
  await press("Go back");
  await page.locator("dialog .diff ins", { hasText: "no refunds" }).waitFor();
  await audit("go-back");
  await press("Publish it as version 3");
  await see("Published as version 3.");

  const components = [
    { type: "table", columns: ["item"], rows: [[MARKUP]] },
    { type: "chart", kind: "bar", labels: [MARKUP, "b"], series: [{ name: "sold", values: [3, -1] }] },
  ];
  await start({ say: JSON.stringify({ components }) }, "ui");
  await page.getByRole("cell", { name: MARKUP }).first().waitFor();
  await page.locator("svg rect").nth(1).waitFor();
  await audit("components");

  await start({ steps: [[["upsert", { then: "hold" }]]] });
  await see("Approve this call?");
  await press("Cancel run");
  await press("Cancel run", page.getByRole("dialog"));
  await see("Cancelled on request.");
  await page.getByRole("button", { name: "Approve" }).waitFor({ state: "detached" });

  await follow("Runs");
  await press("New call");
  await page.getByLabel("Tool").fill("shop.get_order");
  await page.getByLabel("Arguments").fill('{"order_id": 7}');
  await press("Call");
  await see("kettle");
  const call = { function: { name: "peek", readOnly: true }, arguments: { note: MARKUP } };
  const offered = await page.request.post(`${origin}/v1/calls`, {
    data: call,
    headers: { authorization: `Bearer ${apiKey}` },
  });
  await page.goto(`${origin}/console#/runs/${(await offered.json()).id}`);
  await see("Nobody yet");
  assert.equal(await page.locator("main img, main b").count(), 0);

  await follow("Runs");
  await see("get_order");
  await audit("runs");
  await page.getByLabel("Status").selectOption("cancelled");
  await page.waitForFunction(() => document.querySelectorAll("tbody tr").length === 1);
  await see("upsert");

  await follow("Usage");
  await see("Spend by day");
  await audit("usage");
  await follow("Budgets");
  await press("New budget");
  await page.getByLabel("Name").fill(LONG);
  await page.getByLabel("Cap in dollars").fill("2.5");
  await press("Save");
  await see("$2.50 in all");
  await audit("budgets");

  await follow("Runs");
  await follow("Batches");
  await press("New batch");
  const upload = (text) =>
    page.locator("[type=file]").setInputFiles({ name: "tickets.csv", mimeType: "text/csv", buffer: Buffer.from(text) });
  await upload("id,input\n1,a\n1,b");
  await page.getByLabel("Total in dollars").fill("0");
  await press("Start");
  await see("line 3: id: an earlier item");
  await audit("new-batch");
  await upload(`id,input\n${MARKUP},"{""say"": ""=1+1""}"\n${LONG},b`);
  await press("Start");
  await see("0 of 2 completed, 2 skipped");
  await press("Retry");
  await page.getByLabel("The skipped items").check();
  await page.getByLabel("Total in dollars").fill("5");
  await press("Retry", page.getByRole("dialog"));
  await see("2 of 2 completed");
  await page.getByRole("cell", { name: "=1+1" }).waitFor();
  await audit("batch");
  const [results] = await Promise.all([page.waitForEvent("download"), press("Download CSV")]);
  assert.match(readFileSync(await results.path(), "utf8"), /^\ufeffid,status.*\r\n<img.*,completed,'=1\+1,/);
  await follow("Runs");
  await follow("Batches");
  await see("tickets.csv");
  await audit("batches");

  await follow("Schedules");
  await press("New schedule");
  await page.getByLabel("Name").fill(LONG);
  await page.getByLabel("Cron pattern").fill("0 7 29 2 *");
  await page.getByRole("textbox", { name: "Task" }).fill(MARKUP);
  await press("Save");
  await see("It has not fired yet.");
  await press("Fire now");
  await page.getByRole("cell", { name: "Its run" }).waitFor();
  await press("Pause");
  await see("Resume");
  await audit("schedule");
  await press("Change");
  await press("Save");
  await see("Saved.");
  await follow("Runs");
  await follow("Schedules");
  await see("paused");
  await audit("schedules");

  await follow("Catalog");
  for (const [kind, version] of [
    ["agent", '{"description": "Helps."}'],
    ["schema", '{"type": "string"}'],
  ]) {
    await page.goto(`${origin}/console#/catalog/${kind}s`);
    await press(`New ${kind}`);
    await page.getByLabel("Name").fill(LONG);
    await press("Next");
    await press("Publish as version 1");
    await see("Published as version 1.");
    await page.getByLabel(`The ${kind}`).fill(version);
    await press("Publish as version 2");
    await page.getByRole("combobox", { name: "Version" }).selectOption("1");
    await see("Version 1, of");
    await audit(kind);
    await page.goto(`${origin}/console#/catalog/${kind}s`);
    await page.getByRole("cell", { name: LONG }).waitFor();
    await audit(`${kind}s`);
  }
  await follow("Tool servers");
  await press("New tool server");
  await page.getByLabel("Name").fill("gone");
  await page.getByLabel("URL").fill(webhookUrl);
  await press("Save");
  await see("unreachable");
  await audit("servers");
  await follow("Files");
  await press("Upload a file");
  await page
    .locator("[type=file]")
    .setInputFiles({ name: `${LONG}.txt`, mimeType: "text/plain", buffer: Buffer.from(`A note. ${MARKUP}`) });
  await press("Upload");
  await page.getByRole("cell", { name: LONG }).waitFor();
  await audit("files");
  await follow("Collections");
  await press("New collection");
  await page.getByLabel("Name", { exact: true }).fill("notes");
  await page.getByLabel(LONG).check();
  await audit("new-collection");
  await press("Save");
  await see("1 of 1 file, 1 passage");
  await page.getByLabel("Query").fill("notes");
  await press("Search");
  await see(`A note. ${MARKUP}`);
  await audit("collection");
  const say = `So it says ${await page.locator("main p code").textContent()}`;
  const input = { steps: [[["praxa.search", { query: "note" }]]], say };
  const asked = await fetch(`${origin}/v1/execute`, {
    method: "POST",
    headers: { authorization: `Bearer ${apiKey}`, "content-type": "application/json", "idempotency-key": "cited" },
    body: JSON.stringify({ mode: "task", task: { input: JSON.stringify(input), collections: ["notes"] } }),
  });
  await page.goto(`${origin}/console#/runs/${(await asked.json()).id}`);
  await see("Cited");
  await audit("citations");
  await follow(`${LONG}.txt`);
  await see("Its text");
  await see(`A note. ${MARKUP}`);
  await audit("file");
  assert.equal(await page.locator("main img, main b").count(), 0);
  await page.goto(`${origin}/console#/catalog/files`);
  await follow("Memories");
  await press("New memory");
  await page.getByRole("dialog").getByLabel("Its id").fill("ann");
  await page.getByLabel("What to remember").fill(MARKUP);
  await press("Save");
  await page.getByRole("cell", { name: MARKUP }).waitFor();
  await audit("memories");
  await press("Erase a user");
  await page.getByLabel("The user's id").fill("ann");
  await press("Erase for good");
  await see("1 memory, 0 connections");

  await follow(/^Tools$/);
  await see("get_order");
  await audit("tools");
  await press("refund");
  await see("p95", page.getByRole("dialog"));
  await press("Close");
  await follow("Signals");
  await page.locator("[aria-current]", { hasText: "Signals" }).waitFor();
  await audit("signals");
  await follow("Surfaces");
  await see("get_order");
  await audit("surfaces");
  await follow("Sessions");
  await see(signed.receipt.runId);
  await audit("sessions");
  await follow(signed.receipt.runId);
  await see("Payloads");
  await audit("session");

  await follow("Settings");
  await press("New key");
  await page.getByLabel("Name").fill(MARKUP + LONG);
  await page.getByLabel("Subject").fill("ann");
  await press("Make the key");
  await see("praxa_sk_");
  await press("Close");
  await page.getByRole("cell", { name: MARKUP }).waitFor();
  await audit("keys");
  await follow("Webhooks");
  await see(webhookUrl);
  await audit("webhooks");
  await follow(webhookUrl);
  await press("Replay");
  await see("1 delivery is being sent again.");
  await audit("webhook");
  await press("Sign out");
  await see("API key or JWT");
  // What a page that was still loading would do next.
  const late = await page.evaluate(() => import("/console/api.js").then((api) => api.get("/v1/runs").catch(String)));
  assert.equal(late, "Error: Sign in first.");
});
