// Two people, two tenants, many tabs and a poor connection. Usage: mishaps.js URL KEY OTHER_TENANTS_KEY.

import assert from "node:assert/strict";
import { DESKTOP, PHONE, browser, button, finish, follow, loseReplies, press, see, signIn, tab } from "./browser.js";

const [origin, owner, stranger] = process.argv.slice(2);
const at = (route) => `${origin}/console#${route}`;

async function api(path, body, { key = owner, method = body ? "POST" : "GET" } = {}) {
  const headers = { authorization: `Bearer ${key}`, prefer: "wait=30" };
  const response = await fetch(`${origin}/v1${path}`, { method, headers, body: JSON.stringify(body) });
  assert.ok(response.ok, `${path}: ${response.status}`);
  return response.status === 204 ? null : response.json();
}
const newKey = async (subject, scopes) => (await api("/keys", { name: subject, subject, scopes })).key;
const task = (input, more) => api("/execute", { mode: "task", task: { input: JSON.stringify(input), ...more } });
const refund = (given) => api("/calls", { tool: "shop.refund", arguments: given });
const link = async (key) => at(`code=${(await api("/sign-in-codes", {}, { key })).code}`);

async function person(route, key = owner, viewport = DESKTOP) {
  const page = await tab(await browser.newContext({ viewport }), at(route));
  await signIn(page, key);
  return page;
}

const checks = {
  async "a second tap does not approve the next call"() {
    const page = await person("/inbox");
    await task({ steps: [[["refund", { amount: 60 }]], [["refund", { amount: 900 }]]] });
    await button(page, "Approve").click({ trial: true });
    const { x, y } = await button(page, "Approve").boundingBox();
    // Taps as soon as the next card is drawn, which is the worst moment, however slow this machine is.
    await page.evaluate(() =>
      new MutationObserver((_, observer) => {
        const card = [...document.querySelectorAll(".decision")].find((card) =>
          card.querySelector(".summary").textContent.includes("900"),
        );
        if (!card) return;
        observer.disconnect();
        card.querySelector("button").click();
      }).observe(document.body, { childList: true, subtree: true }),
    );
    await page.mouse.click(x + 5, y + 5);
    await see(page.locator(".summary"), '"amount":900');
    await press(page, "Reject");
    await see(page, "You (owner) rejected this");
    assert.notEqual(await page.evaluate(() => document.activeElement.tagName), "BODY");
  },

  async "a lost reply to Approve is found out"() {
    const page = await person(`/runs/${(await refund({ amount: 61 })).id}`);
    await loseReplies(page, "**/decision", 1);
    await press(page, "Approve");
    await see(page.locator(".decision"), "You (owner) approved this");
    await see(page.locator(".decision"), "It ran, and completed.");
  },

  async "on a phone the amount is in view with the button, and the loser of a race is told who won"() {
    const { id, pendingApproval } = await refund({ about: "word ".repeat(540), amount: 62, note: "x".repeat(900) });
    const page = await person("/inbox", await newKey("ann", ["approvals:write"]), PHONE);
    await button(page, "Approve").scrollIntoViewIfNeeded();
    await button(page, "Approve").evaluate((control) => control.scrollIntoView({ block: "end" }));
    const amount = await page.locator(".arguments dd", { hasText: /^62$/ }).boundingBox();
    assert.ok(amount.y >= 0 && amount.y + amount.height <= PHONE.height, JSON.stringify(amount));
    const clipped = (all) => all.filter((box) => box.scrollHeight > box.clientHeight + 1).length;
    assert.equal(await page.locator(".arguments, .arguments dd").evaluateAll(clipped), 0);

    await page.route("**/decision", async (route) => {
      if (route.request().method() === "POST")
        await api(`/runs/${id}/approve`, { action_digest: pendingApproval.approvalId, decision: "rejected" });
      await route.continue();
    });
    await press(page, "Approve");
    await see(page, "owner rejected this");
    await see(page, "Your answer came too late");
    await see(page, "It did not run.");
    assert.deepEqual(
      await page
        .getByRole("navigation")
        .getByRole("link")
        .allInnerTexts()
        .then((names) => names.length),
      1,
    );
  },

  async "each answer about an unknown outcome names its attempt"() {
    const { id, pendingApproval } = await api("/calls", { function: { name: "pay", timeoutSeconds: 1 } });
    await api(`/runs/${id}/approve`, { action_digest: pendingApproval.approvalId, decision: "approved" });
    const page = await person(`/runs/${id}`);
    for (const answer of ["It did not: send it again", "It happened"]) {
      await api("/calls/claim", { runId: id, waitSeconds: 30 });
      await press(page, answer);
      await see(page, answer === "It happened" ? "said that attempt 2 happened" : "said that attempt 1 did not happen");
    }
    await see(page, "It has been sent 2 times.");
  },

  async "an answered card forgets its call once the run is erased"() {
    const { id } = await refund({ amount: 64, name: "Zoë" });
    const page = await person("/inbox");
    await press(page, "Reject");
    await see(page, "It did not run.");
    await api(`/runs/${id}/content`, undefined, { method: "DELETE" });
    await see(page, "[erased]");
    assert.doesNotMatch(await page.locator("main").innerText(), /Zoë/);
  },

  async "a page that is not live says so"() {
    const page = await person("/inbox");
    await see(page, "Nothing is waiting");
    await page.context().setOffline(true);
    const { id } = await refund({ amount: 63 });
    await see(page, "Not live.");
    await see(page, "Nothing was waiting at");
    await page.context().setOffline(false);
    await see(page, "Approve this call?");
    await page.getByText("Not live.").waitFor({ state: "detached" });
    await api(`/runs/${id}/cancel`, {});
    await see(page, "You (owner) cancelled the run");
  },

  async "eight tabs work together, and signing out ends them all and the link's key"() {
    const context = await browser.newContext();
    const first = await tab(context, await link(owner));
    await button(first, "Sign out").waitFor();
    const [key, tabs, runs] = [await first.evaluate(() => localStorage.getItem("praxa.key")), [], []];
    for (let amount = 70; amount < 78; amount++) {
      runs.push((await refund({ amount })).id);
      tabs.push(await tab(context, at(`/runs/${runs.at(-1)}`)));
      await see(tabs.at(-1), "Approve this call?");
    }
    await press(tabs[7], "Approve");
    await see(tabs[7], "It ran, and completed.");
    await press(tabs[7], "Sign out");
    for (const each of [first, ...tabs]) await see(each, "API key or JWT");
    await assert.rejects(api("/me", undefined, { key }), /401/);
    for (const id of runs.slice(0, 7)) await api(`/runs/${id}/cancel`, {});
  },

  async "a draft outlasts a reload and another's version, and never reaches another tenant"() {
    const page = await person("/policy");
    const box = page.getByLabel("Policy pack");
    await box.fill('{"rules": [{"name": "my draft", "decision": "auto"}]}');
    await page.reload();
    assert.match(await box.inputValue(), /my draft/);
    for (const key of [owner, stranger])
      await api(
        "/policy",
        { rules: [{ name: "reads", tool: "shop.lookup", decision: "auto" }] },
        { method: "PUT", key },
      );
    await see(page, "Version 1 was published after you began");
    assert.match(await box.inputValue(), /my draft/);
    for (const key of [stranger, owner]) {
      await press(page, "Sign out");
      await signIn(page, key);
      await follow(page, "Policy");
      assert.doesNotMatch(await box.inputValue(), /my draft/);
    }
    await box.fill('{"rules": [{"name": "x", "when": "args.amount >", "decision": "auto"}]}');
    await press(page, "Publish as version 2");
    await see(page, "the condition ends too soon");

    await box.fill('{"rules": []}');
    await page.route("**/v1/policy", async (route) => {
      if (route.request().method() === "PUT") await api("/policy", { rules: [] }, { method: "PUT" });
      await route.continue();
    });
    await press(page, "Publish as version 2");
    await see(page, "Someone has just published another version");
    assert.equal((await api("/policy")).version, 2);
  },

  async "typing, opened rows and the scroll position outlast updates"() {
    for (let number = 0; number < 55; number++) await task({ say: `kettle ${number}` });
    const page = await person("/runs");
    await press(page, "Show more");
    await task({ say: "newcomer" });
    await see(page, "newcomer");
    await page.getByRole("link", { name: 'kettle 0"' }).click();
    await see(page, "Timeline");
    await page.goBack();
    await see(page, 'kettle 0"');
    await page.waitForFunction(() => scrollY > 1000);

    await page.getByLabel("From (UTC)").pressSequentially("12272020", { delay: 350 });
    assert.equal(await page.getByLabel("From (UTC)").inputValue(), "2020-12-27");
    await page.getByLabel("Agent").focus();
    for (const key of [..."no", "Tab", ..."body"]) await page.keyboard.press(key, { delay: 120 });
    await see(page, "No run matches.");
    await page.waitForURL(/agent_id=no&conversation_id=body/);
    await page.goto(at("/runs?q=NEWCOM"));
    await page.waitForFunction(() => document.querySelectorAll("tbody tr").length === 1);
  },

  async "a lost reply to Start, and then an edit, names the run that began"() {
    const page = await person("/runs");
    await press(page, "New task");
    await page.getByRole("textbox", { name: "Task", exact: true }).fill("first");
    await loseReplies(page, "**/execute", 5);
    await press(page, "Start");
    await page.locator("textarea[readonly]").waitFor();
    await see(page, "It is not known whether this took effect.");
    await page.reload();
    await press(page, "New task");
    await page.getByRole("textbox", { name: "Task", exact: true }).fill("second");
    await press(page, "Start");
    await see(page, "What you sent before your edit did start");
  },

  async "what is under way for one tenant does not go on in another"() {
    const context = await browser.newContext();
    const page = await tab(context, await link(owner));
    await press(page, "New task");
    await page.getByRole("textbox", { name: "Task", exact: true }).fill("ours");
    const sent = [];
    await page.route("**/execute", async (route) => {
      sent.push(route.request().headers().authorization);
      await button(await tab(context, await link(stranger)), "Sign out").waitFor();
      await route.abort();
    });
    await press(page, "Start");
    await see(page, "The sign-in changed");
    assert.equal(sent.length, 1);
    await assert.rejects(async () => {
      for (let tries = 0; tries < 1000; tries++) await api("/me", undefined, { key: sent[0].split(" ")[1] });
    }, /401/);
  },

  async "a tab that was away at a sign-out is signed out when it comes back"() {
    const away = await person("/runs");
    await away.goto(`${origin}/console/icon.svg`);
    const other = await tab(away.context(), at("/"));
    await signIn(other, owner);
    await press(other, "Sign out");
    await see(other, "API key or JWT");
    await away.goBack();
    await see(away, "API key or JWT");
  },

  async "a run speaks of dollars and causes, and a parent of its child"() {
    const capped = (
      await api("/keys", { name: "capped", subject: "bob", scopes: ["execute:write"], dailyCapMicros: 2 })
    ).key;
    const stopped = await api("/execute", { mode: "task", task: { input: "hello" } }, { key: capped });
    const page = await person(`/runs/${stopped.id}`);
    await see(page, "$0.000002, which is all that was left of its key's daily cap");
    assert.doesNotMatch(await page.locator("main").innerText(), /micros/i);

    await api("/agents/clerk", {}, { method: "PUT" });
    await api("/agents/lead", { agents: ["clerk"] }, { method: "PUT" });
    const handed = JSON.stringify({ steps: [[["refund", { amount: 80 }]]], say: "word ".repeat(50), hold: true });
    await page.goto(
      at(
        `/runs/${(await task({ steps: [[["delegate", { agent: "clerk", task: handed }]]] }, { agentId: "lead" })).id}`,
      ),
    );
    await press(page, "Reject");
    await see(page.locator(".timeline .timeline"), "You (owner) rejected this");
    await page.getByRole("link", { name: "clerk" }).waitFor();
    await see(page, "estimated");
    await follow(page, "Runs");
    await page.getByRole("cell", { name: /\$0\.0+[1-9]\d* estimated/ }).waitFor();
  },

  async "a narrow key lands on its page, and is told when it is revoked"() {
    const { id, key } = await api("/keys", { name: "books", subject: "books", scopes: ["usage:read"] });
    const page = await person("/", key);
    await see(page, "Available now");
    await api(`/keys/${id}`, undefined, { method: "DELETE" });
    await see(page, "Your key was revoked or has expired");

    const used = await link(stranger);
    await api("/sign-in", { code: used.split("=")[1] });
    await signIn(page, owner);
    await page.goto(used);
    await see(page, "You are still signed in to");
  },
};

await finish(async () => {
  for (const [name, check] of Object.entries(checks)) {
    console.error(name);
    await check();
    for (const context of browser.contexts()) await context.close();
  }
});
