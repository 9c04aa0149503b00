// The frame around the pages, and which of them an address shows.

import { ApiError, get, poll, session } from "./api.js";
import { button, empty, failure, fill, h, link, reload } from "./dom.js";
import { inboxPage } from "./pages/inbox.js";
import { keysPage } from "./pages/keys.js";
import { policyPage } from "./pages/policy.js";
import { receiptPage } from "./pages/receipt.js";
import { runPage } from "./pages/run.js";
import { runsPage } from "./pages/runs.js";
import { redeemLink, signInPage } from "./pages/sign-in.js";
import { sessionPage, toolsPage } from "./pages/tools.js";
import { usagePage } from "./pages/usage.js";
import { webhookPage, webhooksPage } from "./pages/webhooks.js";

/** @type {[RegExp, (visit: Visit) => Promise<Child>][]} */
const ROUTES = [
  [/^(?:\/|\/runs)?$/, runsPage],
  [/^\/runs\/([^/]+)$/, runPage],
  [/^\/runs\/([^/]+)\/receipt$/, receiptPage],
  [/^\/inbox$/, inboxPage],
  [/^\/usage$/, usagePage],
  [/^\/policy$/, policyPage],
  [/^\/tools(?:\/(sessions|signals|surfaces))?$/, toolsPage],
  [/^\/tools\/sessions\/([^/]+)$/, sessionPage],
  [/^\/settings(?:\/keys)?$/, keysPage],
  [/^\/settings\/webhooks$/, webhooksPage],
  [/^\/settings\/webhooks\/([^/]+)$/, webhookPage],
];

const main = /** @type {HTMLElement} */ (document.getElementById("main"));
const sidebar = /** @type {HTMLElement} */ (document.getElementById("sidebar"));
const waiting = h("span", "count");
const sections = ["Runs", "Inbox", "Usage", "Policy", "Tools", "Settings"].map((name) =>
  link(`/${name.toLowerCase()}`, [name, name === "Inbox" && waiting]),
);
let leaving = new AbortController();
/**
 * The key that was found to have no inbox.
 * @type {string | null}
 */
let withoutInbox = null;

async function countWaiting() {
  if (session.key() === withoutInbox || !session.key()) return;
  try {
    const { data, nextCursor } = await get("/v1/approvals", { limit: 20 });
    fill(waiting, data.length > 0 && `${data.length}${nextCursor ? "+" : ""}`);
  } catch (error) {
    if (error instanceof ApiError && error.status === 403) withoutInbox = session.key();
  }
}

/** @param {string} route @param {URLSearchParams} query @param {AbortSignal} signal @returns {Promise<Child>} */
async function draw(route, query, signal) {
  if (!session.key()) return signInPage();
  for (const [pattern, page] of ROUTES) {
    const match = pattern.exec(route);
    if (match) return page({ id: decodeURIComponent(match[1] ?? ""), query, signal });
  }
  return empty("There is no such page.", link("/runs", "Go to the runs."));
}

async function show() {
  leaving.abort();
  const { signal } = (leaving = new AbortController());
  document.querySelectorAll("dialog").forEach((dialog) => dialog.close());
  main.ariaBusy = "true";
  if (location.hash.startsWith("#code=")) await redeemLink();
  const [route, query] = location.hash.slice(1).split(/\?(.*)/);
  sidebar.hidden = !session.key();
  for (const section of sections)
    section.ariaCurrent = section.hash === `#/${route.split("/")[1] || "runs"}` ? "page" : null;
  const content = await draw(route, new URLSearchParams(query), signal).catch((error) => [
    failure(error),
    h("div", "row", button("Try again", reload)),
  ]);
  if (signal.aborted) return;
  const filterInUse = main.querySelector(".filters :focus")?.getAttribute("name");
  fill(main, content);
  main.ariaBusy = null;
  /** @type {HTMLElement} */ (main.querySelector(`.filters [name="${filterInUse}"], [autofocus]`) ?? main).focus({
    preventScroll: true,
  });
  if (main.dataset.route !== route) scrollTo(0, 0);
  main.dataset.route = route;
  countWaiting();
}

function switchTheme() {
  const { dataset } = document.documentElement;
  const isDark = dataset.theme ? dataset.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  localStorage.setItem("praxa.theme", (dataset.theme = isDark ? "light" : "dark"));
}

function signOut() {
  session.end();
  reload();
}

document.documentElement.dataset.theme = localStorage.getItem("praxa.theme") ?? "";
fill(
  sidebar,
  button("Skip to the page", () => main.focus(), "skip"),
  link("/runs", [h("img", { src: "/console/icon.svg", alt: "" }), "Praxa Fabric"], "brand"),
  h("nav", { ariaLabel: "Sections" }, sections),
  h("div", "row", button("Theme", switchTheme, "quiet"), button("Sign out", signOut, "quiet")),
);
addEventListener("hashchange", show);
addEventListener("decided", countWaiting);
poll(new AbortController().signal, 4000, countWaiting);
show();
