// What the browser tests share. Each task is the stand-in model's script.

import assert from "node:assert/strict";
import { execSync } from "node:child_process";
import axe from "axe-core";
import { chromium } from "playwright-core";

export const DESKTOP = { width: 1280, height: 800 };
export const PHONE = { width: 375, height: 700 };
export const browser = await chromium.launch({ executablePath: execSync("command -v chromium").toString().trim() });
/** Errors in a page, and requests that it should not have made. */
const faults = [];

/** The request arrives, and its reply does not. */
export const loseReplies = (page, pattern, times) =>
  page.route(pattern, (route) => route.fetch().then(() => route.abort()), { times });

/** Other sites that a page may go to. */
export const elsewhere = [];

/** The tabs of one context share their storage and their connections. */
export async function tab(context, address) {
  const page = await context.newPage();
  page.setDefaultTimeout(Number(process.env.PRAXA_BROWSER_TIMEOUT_MS ?? 60_000));
  const isFault = (message) => message.type() === "error" && !message.text().startsWith("Failed to load resource");
  page.on("console", (message) => isFault(message) && faults.push(message.text()));
  page.on("pageerror", (error) => faults.push(error.stack));
  page.on("request", (request) => {
    const url = request.url();
    const isExpected = [new URL(address).origin, ...elsewhere].some((site) =>
      url.replace("blob:", "").startsWith(site),
    );
    if (!isExpected || /praxa_(sk|session)_/.test(url)) faults.push(url);
  });
  await page.goto(address);
  return page;
}

export const button = (page, name) => page.getByRole("button", { name, exact: true });
/** By keyboard, once it takes a press. */
export async function press(page, name) {
  const control = button(page, name).first();
  await control.click({ trial: true });
  await control.and(control.page().locator(":not([aria-disabled], [aria-busy])")).press("Enter");
}
export const follow = (page, name) => page.getByRole("link", { name }).first().press("Enter");
export const see = (page, text) => page.getByText(text).locator("visible=true").first().waitFor();

export async function signIn(page, key) {
  await page.getByLabel("API key").fill(key);
  await page.keyboard.press("Enter");
  await button(page, "Sign out").waitFor();
}

/** The controls that Tab does not reach, or that do not show the focus. */
async function missedByKeyboard(page) {
  const walk = await page.evaluateHandle(() => {
    const isControl = (each) => each.onclick || each.matches("a[href], button, input, select, textarea, summary");
    const all = [...(document.querySelector("dialog[open]") ?? document.body).querySelectorAll("*")];
    const left = new Set(all.filter((each) => isControl(each) && !each.disabled && each.checkVisibility()));
    return { left, start: document.activeElement };
  });
  const step = ({ left }) => {
    if (getComputedStyle(document.activeElement).outlineStyle !== "none") left.delete(document.activeElement);
    return [...left].filter((each) => each.isConnected).map((each) => each.outerHTML.slice(0, 120));
  };
  let missed = await walk.evaluate(step);
  // A date field takes four presses, and a box that scrolls takes one.
  for (let presses = missed.length * 4 + 20; missed.length && presses > 0; presses--) {
    await page.keyboard.press("Tab");
    missed = await walk.evaluate(step);
  }
  await walk.evaluate(({ start }) => start.focus());
  return missed;
}

/** The page as it stands, at both widths and in both themes. PRAXA_SCREENSHOTS names a folder for pictures of it. */
export async function audit(page, name) {
  await page.locator("main:not([aria-busy])").waitFor();
  await page.evaluate(axe.source);
  for (const [viewport, colorScheme] of [
    [PHONE, "dark"],
    [DESKTOP, "light"],
  ]) {
    await page.setViewportSize(viewport);
    await page.emulateMedia({ colorScheme, reducedMotion: "reduce" });
    const path = process.env.PRAXA_SCREENSHOTS && `${process.env.PRAXA_SCREENSHOTS}/${name}-${viewport.width}.png`;
    if (path) await page.screenshot({ path, fullPage: true });
    const { violations } = await page.evaluate(() => window.axe.run());
    for (const { id, impact, nodes } of violations)
      if (["serious", "critical"].includes(impact))
        faults.push(`${name}, ${viewport.width}: ${id}: ${nodes[0].html} ${nodes[0].failureSummary}`);
    for (const control of await missedByKeyboard(page)) faults.push(`${name}, ${viewport.width}: no Tab to ${control}`);
    const fits = (box) => box.scrollWidth <= box.clientWidth + 1;
    const boxes = await page.locator("html, :has(> table)").all();
    for (const box of boxes) if (!(await box.evaluate(fits))) faults.push(`${name} is too wide at ${viewport.width}`);
  }
}

export async function finish(checks) {
  try {
    await checks();
    assert.deepEqual(faults, []);
  } catch (error) {
    const pages = browser.contexts().flatMap((context) => context.pages());
    console.error(faults, await Promise.all(pages.map((page) => page.locator("body").innerText())));
    throw error;
  } finally {
    await browser.close();
  }
}
