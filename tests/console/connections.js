// Connecting a tool server from the link in a run's question. Usage: connections.js LINK TOKEN OTHERS_TOKEN SERVER

import { audit, browser, elsewhere, finish, press, see, signIn, tab } from "./browser.js";

const [link, token, othersToken, server] = process.argv.slice(2);
elsewhere.push(server);

await finish(async () => {
  const page = await tab(await browser.newContext(), link);
  await signIn(page, token);
  await see(page, "A run needs notes");
  await audit(page, "connections-none");
  await press(page, "Connect notes");
  await page.getByLabel("Account").fill("ann@notes");
  const consent = page.url();

  // Someone who is sent the link gives their account to nobody.
  const other = await tab(await browser.newContext(), link);
  await signIn(other, othersToken);
  await other.goto(`${consent}&account=bob@notes`);
  await see(other, "Only the person who began one can finish it");

  await page.goto(link);
  await press(page, "Connect notes");
  await page.getByLabel("Account").fill("ann@notes");
  await page.keyboard.press("Enter");
  await see(page, "notes is connected");
  await see(page, "Revoke");
  await audit(page, "connections");
});
