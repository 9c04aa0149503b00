// Usage: browse.js SIGN_IN_LINK API_KEY WEBHOOK_URL. Each task is the stand-in model's script.

import assert from "node:assert/strict";
import { execSync } from "node:child_process";
import { readFileSync } from "node:fs";
import { chromium } from "playwright-core";

const [link, apiKey, webhookUrl] = process.argv.slice(2);
const { origin } = new URL(link);
const MARKUP = "<img src=x onerror=alert(1)><b>bold</b>";

const browser = await chromium.launch({ executablePath: execSync("command -v chromium").toString().trim() });
const faults = [];

async function open(address, viewport) {
  const page = await browser.newPage({ viewport });
  page.setDefaultTimeout(60_000);
  page.on("console", (message) => message.type() === "error" && faults.push(message.text()));
  page.on("pageerror", (error) => faults.push(error.stack));
  page.on("request", (request) => {
    const url = request.url();
    if (!url.replace("blob:", "").startsWith(origin) || url.includes("praxa_sk_")) faults.push(url);
  });
  await page.goto(address);
  return page;
}

const page = await open(link, { width: 1280, height: 800 });
const press = (name, on = page) => on.getByRole("button", { name, exact: true }).first().click();
const follow = (name, on = page) => on.getByRole("link", { name }).first().click();
const see = (text, on = page) => on.getByText(text).locator("visible=true").first().waitFor();

async function start(script, output = "text") {
  await follow("Runs");
  await press("New task");
  await page.getByLabel("Answer as").selectOption(output);
  await page.getByRole("textbox", { name: "Task" }).fill(JSON.stringify(script));
  await page.keyboard.press("Control+Enter");
  await see("Accepted");
}

try {
  await see("No runs yet.");
  assert.equal(new URL(page.url()).hash, "#/runs");

  await follow("Settings");
  await follow("Webhooks");
  await press("New endpoint");
  await page.getByLabel("URL").fill(webhookUrl);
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
  const phone = await open(`${origin}/console#/inbox`, { width: 375, height: 700 });
  await phone.getByLabel("API key").fill(apiKey);
  await phone.keyboard.press("Enter");
  await see('Call shop.refund with {"amount":60,"order_id":7}', phone);
  await press("Approve", phone);
  await see(`"message": "${MARKUP}"`, phone);
  assert.ok(await phone.evaluate(() => document.documentElement.scrollWidth <= innerWidth));
  await press("Reject", phone);

  await see("Refunded $60.00 of order 7.");
  await page.locator(".timeline").getByText(`Done. ${MARKUP}`).waitFor();
  await page.locator(".timeline pre").getByText(MARKUP).waitFor();
  await page.locator(".lead").getByText(MARKUP).waitFor();
  for (const each of [page, phone]) assert.equal(await each.locator("main img, main b").count(), 0);

  await follow("Receipt");
  await see("Signature verified");
  await see("approved by owner");
  const [download] = await Promise.all([page.waitForEvent("download"), press("Download")]);
  const signed = JSON.parse(readFileSync(await download.path()));
  assert.deepEqual(
    signed.receipt.toolCalls.map((call) => call.result),
    ["completed", "completed", "failed"],
  );
  assert.equal((await page.pdf()).subarray(0, 4).toString(), "%PDF");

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
  await press("Publish as version 1");
  await see("Publish as version 2");

  const components = [
    { type: "table", columns: ["item"], rows: [[MARKUP]] },
    { type: "chart", kind: "bar", labels: [MARKUP, "b"], series: [{ name: "sold", values: [3, -1] }] },
  ];
  await start({ say: JSON.stringify({ components }) }, "ui");
  await page.getByRole("cell", { name: MARKUP }).first().waitFor();
  await page.locator("svg rect").nth(1).waitFor();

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
  await page.getByLabel("Status").selectOption("cancelled");
  await page.waitForFunction(() => document.querySelectorAll("tbody tr").length === 1);
  await see("upsert");

  await follow("Usage");
  await see("Spend by day");
  await follow("Tools");
  await press("refund");
  await see("p95", page.getByRole("dialog"));
  await press("Close");
  await follow("Signals");
  await follow("Surfaces");
  await see("get_order");
  await follow("Sessions");
  await follow(signed.receipt.runId);
  await see("Payloads");

  await follow("Settings");
  await press("New key");
  await page.getByLabel("Name").fill(MARKUP);
  await page.getByLabel("Subject").fill("ann");
  await press("Make the key");
  await see("praxa_sk_");
  await press("Close");
  await page.getByRole("cell", { name: MARKUP }).waitFor();
  await follow("Webhooks");
  await follow(webhookUrl);
  await press("Replay");
  await press("Sign out");
  await see("API key or JWT");
  // What a page that was still loading would do next.
  const late = await page.evaluate(() => import("/console/api.js").then((api) => api.get("/v1/runs").catch(String)));
  assert.equal(late, "Error: Sign in first.");
  assert.deepEqual(faults, []);
} catch (error) {
  console.error(faults, await page.locator("body").innerText());
  throw error;
} finally {
  await browser.close();
}
