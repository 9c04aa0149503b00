// A support team's day. Usage: people.js URL KEY PROVIDER_PORT SMTP_PORT SECRET.

import assert from "node:assert/strict";
import { simpleParser } from "mailparser";
import Provider from "oidc-provider";
import { SMTPServer } from "smtp-server";
import { PHONE, audit, browser, button, elsewhere, finish, loseReplies, press, see, signIn, tab } from "./browser.js";

const [origin, owner, providerPort, smtpPort, secret] = process.argv.slice(2);
const issuer = `http://127.0.0.1:${providerPort}`;
const ACCOUNTS = {
  lead: { org: ["acme"], groups: ["leads"], email_verified: true, scope: "admin tenant:all" },
  outsider: { org: ["other"], groups: ["leads"], email_verified: true },
  clerk: { org: ["acme"], groups: [], email_verified: true },
  stranger: { org: ["acme"], groups: ["leads"], email_verified: false },
};
const provider = new Provider(issuer, {
  clients: [{ client_id: "praxa", client_secret: secret, redirect_uris: [`${origin}/console`] }],
  claims: { openid: ["sub"], profile: ["org", "groups", "scope"], email: ["email_verified"] },
  conformIdTokenClaims: false,
  pkce: { required: () => true },
  findAccount: (_, sub) => ({ accountId: sub, claims: () => ({ sub, ...ACCOUNTS[sub] }) }),
});
// Its sample pages would fetch a font from the internet.
provider.use(async (context, next) => {
  await next();
  if (typeof context.body === "string") context.body = context.body.replace(/@import url\([^)]*\);/, "");
});
provider.listen(Number(providerPort), "127.0.0.1").unref();
elsewhere.push(issuer);

const mail = {};
mail.promise = new Promise((resolve, reject) => Object.assign(mail, { resolve, reject }));
let attempts = 0;
const smtp = new SMTPServer({
  disabledCommands: ["STARTTLS"],
  onAuth: ({ password }, _, done) => (password === secret ? done(null, { user: "praxa" }) : done(new Error("No."))),
  onRcptTo: ({ address }, _, done) => done(address.startsWith("typo") ? new Error("No such user.") : null),
  async onData(stream, { envelope }, done) {
    const parsed = await simpleParser(stream);
    if (++attempts === 1) return done(Object.assign(new Error("Try later."), { responseCode: 451 }));
    mail.resolve({ ...parsed, recipients: envelope.rcptTo.map(({ address }) => address) });
    done();
  },
});
smtp.listen(Number(smtpPort), "127.0.0.1").unref();
setTimeout(() => mail.reject(new Error("No mail came.")), 120_000).unref();

async function api(path, body, { key = owner, method = body ? "POST" : "GET" } = {}) {
  const headers = { authorization: `Bearer ${key}` };
  const response = await fetch(`${origin}/v1${path}`, { method, headers, body: JSON.stringify(body) });
  return { status: response.status, body: await response.json() };
}
const task = async (steps, more) =>
  (
    await api("/execute", {
      mode: "task",
      task: { input: JSON.stringify({ steps }), ...more },
      context: { userId: "customer-7" },
    })
  ).body.id;

async function visit(link, account) {
  const page = await tab(await browser.newContext({ viewport: PHONE }), link);
  if (account === "lead") await audit(page, "sign-in-provider");
  await press(page, "Sign in with Acme");
  await page.locator("[name=login]").fill(account);
  await page.locator("[name=password]").fill("any");
  await page.keyboard.press("Enter");
  await button(page, "Continue").click();
  return page;
}

await finish(async () => {
  const rules = [
    {
      name: "large",
      tool: "shop.refund",
      when: "args.amount > 50",
      decision: "human_approval",
      approvers: ["group:leads"],
    },
  ];
  await api("/policy", { rules }, { method: "PUT" });
  const admin = await tab(await browser.newContext(), `${origin}/console#/settings/webhooks`);
  await signIn(admin, owner);
  await press(admin, "Notify people");
  await admin.getByLabel("Mail addresses").fill("typo@acme.example, leads@acme.example");
  await admin.getByLabel("Only these approvers").fill("group:leads");
  await audit(admin, "notify");
  await press(admin, "Save");
  await see(admin, "Messages by mail: group:leads");

  const note = "Late\r\nBcc: thief@evil.example\r\n\r\nSee https://evil.example";
  const runId = await task([[["lookup", { order: 7 }]], [["refund", { amount: 600, note }]]]);
  const { text, headers, recipients, html } = await mail.promise;
  const links = text.match(/\w+:\/\/\S+/g);
  assert.deepEqual([recipients, headers.has("bcc"), html, links.length], [["leads@acme.example"], false, false, 1]);
  assert.match(text, /"amount": 600[^]*Asked by: owner\nFor: customer-7[^]*Deadline: /);

  await see(await visit(links[0], "stranger"), "not admitted, because of its claim email_verified");
  await see(await visit(links[0], "clerk"), "has no scopes here");
  await see(await visit(links[0], "outsider"), "There is no such call for you.");
  await see(await tab(await browser.newContext(), `${origin}/console?code=x&state=y`), "did not begin in this tab");
  assert.equal((await api(`/runs/${runId}`)).body.status, "waiting_approval");

  const lead = await visit(links[0], "lead");
  await see(lead, "Approve this call?");
  assert.equal(lead.url(), links[0]);
  const token = await lead.evaluate(() => localStorage.getItem("praxa.key"));
  assert.deepEqual((await api("/me", undefined, { key: token })).body.scopes, ["approvals:write", "runs:read"]);
  await lead.getByText("The task and the steps so far").click();
  await see(lead, 'Call shop.lookup with {"order":7}');
  await audit(lead, "linked-card");
  const second = await tab(lead.context(), links[0]);
  await see(second, "Approve this call?");
  await lead.bringToFront();

  await press(lead, "Change…");
  const dialog = lead.getByRole("dialog");
  await dialog.getByLabel("amount", { exact: true }).fill("$60");
  await press(lead, "Approve as changed");
  await see(dialog, "with no currency sign");
  await dialog.getByLabel("amount", { exact: true }).fill("60");
  await dialog.getByLabel("Reason").fill("Only the shipping.");
  await audit(lead, "amend");
  await loseReplies(lead, "**/decision", 1);
  await press(lead, "Approve as changed");
  for (const page of [lead, second]) {
    await page.bringToFront();
    await see(page, /You \(lead\) changed this .*Only the shipping/);
    await see(page, "It ran, and completed.");
  }
  assert.deepEqual(JSON.parse((await api(`/runs/${runId}/calls`)).body.data[2].summary.split(" with ")[1]), {
    amount: 60,
    note,
  });
  await audit(second, "amended");
  await second.reload();
  await see(second, "It became:");
  await press(second, "Sign out");
  await button(lead, "Sign in with Acme").waitFor();
  assert.equal((await api("/me", undefined, { key: token })).status, 401);

  const ask = ["praxa.ask", { question: "Which order?", choices: ["Order 7", "Order 8"] }];
  const asking = await task([[ask], [["refund", { amount: 7 }]], [["refund", { amount: 9 }]]], { questions: true });
  await admin.goto(`${origin}/console#/runs/${asking}`);
  await see(admin, "The model asks");
  await audit(admin, "question");
  await press(admin, "Order 7");
  await see(admin, "Approve this call?");
  await admin.getByLabel("Message to the model").fill("Make it order 9");
  await loseReplies(admin, "**/messages", 1);
  await press(admin, "Send");
  await see(admin, "so it was withdrawn");
  await see(admin, '{"amount":9}');
  await admin.getByLabel("Reason").fill("Agreed by phone.");
  await press(admin, "Approve");
  await admin.getByRole("link", { name: "Receipt" }).waitFor();
  await see(admin.locator(".timeline"), "Agreed by phone.");
  assert.equal(await admin.getByText("owner: Make it order 9").count(), 1);
  await audit(admin, "steered");

  const form = await api("/calls", { tool: "forms.trigger-elicitation-request", questions: true });
  await admin.goto(`${origin}/console#/runs/${form.body.id}`);
  await press(admin, "Approve");
  await admin.getByLabel("Your full, legal name").fill("Zoë");
  await admin.getByLabel("Choose your favorite hero").selectOption({ label: "Wonder Woman" });
  await admin.getByLabel("Salmon").check();
  await audit(admin, "form");
  await press(admin, "Answer");
  await see(admin.locator(".answer"), /Zoë[^]*"hero-3"[^]*"fish-1",\s*"fish-2"/);
});
