// The frame around the pages, and which of them an address shows.

import { button, clearOverlays, describe, openDialog, pageNotice, tell } from "./actions.js";
import { endKey, get, isLost } from "./api.js";
import { empty, heading, link, note } from "./dom.js";
import { time } from "./format.js";
import { Source, remember, stalest } from "./live.js";
import { batchPage, batchesPage } from "./pages/batches.js";
import { budgetsPage } from "./pages/budgets.js";
import { collectionPage, collectionsPage } from "./pages/collections.js";
import { comparePage } from "./pages/compare.js";
import { connectionsPage } from "./pages/connections.js";
import { definitionPage, definitionsPage } from "./pages/definitions.js";
import { evalPage, evalsPage } from "./pages/evals.js";
import { filePage, filesPage } from "./pages/files.js";
import { approvalPage, inboxPage } from "./pages/inbox.js";
import { keysPage } from "./pages/keys.js";
import { memoriesPage } from "./pages/memories.js";
import { policyPage } from "./pages/policy.js";
import { receiptPage } from "./pages/receipt.js";
import { runPage } from "./pages/run.js";
import { runsPage } from "./pages/runs.js";
import { schedulePage, schedulesPage } from "./pages/schedules.js";
import { serversPage } from "./pages/servers.js";
import { finishSignIn, redeemLink, signInPage } from "./pages/sign-in.js";
import { stepPage, stepsPage } from "./pages/steps.js";
import { sessionPage, toolsPage } from "./pages/tools.js";
import { usagePage } from "./pages/usage.js";
import { webhookPage, webhooksPage } from "./pages/webhooks.js";
import { SECTIONS, openPages, scopeOf } from "./sections.js";
import { linkKey, may, session } from "./session.js";
import { h, mount, redraw } from "./view.js";

/** @type {[RegExp, PageOpener][]} */
const ROUTES = [
  [/^\/runs$/, runsPage],
  [/^\/runs\/batches$/, batchesPage],
  [/^\/runs\/batches\/([^/]+)$/, batchPage],
  [/^\/runs\/evals$/, evalsPage],
  [/^\/runs\/evals\/([^/]+)$/, evalPage],
  [/^\/runs\/schedules$/, schedulesPage],
  [/^\/runs\/schedules\/([^/]+)$/, schedulePage],
  [/^\/runs\/([^/]+)$/, runPage],
  [/^\/runs\/([^/]+)\/receipt$/, receiptPage],
  [/^\/runs\/([^/]+)\/steps$/, stepsPage],
  [/^\/runs\/([^/]+)\/request$/, stepPage],
  [/^\/runs\/([^/]+)\/compare$/, comparePage],
  [/^\/inbox$/, inboxPage],
  [/^\/inbox\/([^/]+)$/, approvalPage],
  [/^\/usage$/, usagePage],
  [/^\/usage\/budgets$/, budgetsPage],
  [/^\/policy$/, policyPage],
  [/^\/catalog\/(agents|schemas)$/, definitionsPage],
  [/^\/catalog\/agents\/([^/]+)$/, (visit) => definitionPage("agents", visit)],
  [/^\/catalog\/schemas\/([^/]+)$/, (visit) => definitionPage("schemas", visit)],
  [/^\/catalog\/servers$/, serversPage],
  [/^\/catalog\/files$/, filesPage],
  [/^\/catalog\/files\/([^/]+)$/, filePage],
  [/^\/catalog\/collections$/, collectionsPage],
  [/^\/catalog\/collections\/([^/]+)$/, collectionPage],
  [/^\/catalog\/memories$/, memoriesPage],
  [/^\/tools(?:\/(sessions|signals|surfaces))?$/, toolsPage],
  [/^\/tools\/sessions\/([^/]+)$/, sessionPage],
  [/^\/settings\/connections$/, connectionsPage],
  [/^\/settings\/keys$/, keysPage],
  [/^\/settings\/webhooks$/, webhooksPage],
  [/^\/settings\/webhooks\/([^/]+)$/, webhookPage],
];

/** @type {{ draw: () => Child, key: number }} */
let page = { draw: () => null, key: 0 };
let leaving = new AbortController();
let isLoading = true;
/** @type {Source<string> | null} */
let waiting = null;

const address = () => location.hash.slice(1).split(/\?(.*)/);

/** Of the calls that this person can decide. */
async function countWaiting() {
  /** @type {Page<Api["InboxItem"]>} */
  const { data, nextCursor } = await get("/v1/approvals", { decidable: "true" });
  return data.length ? `${data.length}${nextCursor ? "+" : ""}` : "";
}

/** @param {AbortSignal} signal @returns {Promise<() => Child>} */
async function open(signal) {
  if (!session.key) return signInPage();
  const { key } = session;
  const me = session.me ?? (await get("/v1/me"));
  if (key !== session.key || signal.aborted) return () => null;
  session.me = me;
  // A section alone, or nothing, stands for the first page that can be opened there.
  const within = Object.keys(SECTIONS)
    .flatMap(openPages)
    .find(([route]) => route.startsWith(address()[0]));
  if (within && within[0] !== address()[0]) history.replaceState(null, "", `#${within[0]}`);
  const [route, query] = address();
  const scope = scopeOf(route);
  if (!scope || !may(scope)) {
    const why = scope
      ? `Your key does not open this page. It needs the scope ${scope}.`
      : "Your key opens no page here.";
    if (scope || route.length < 2)
      return () => [heading("Not open to you"), empty(why, "Ask an administrator for that.")];
  }
  for (const [pattern, opener] of ROUTES) {
    const match = pattern.exec(route);
    if (match) return opener({ id: decodeURIComponent(match[1] ?? ""), query: new URLSearchParams(query), signal });
  }
  return () => [heading("Not found"), empty("There is no such page.", link("/", "Go to the start."))];
}

async function show() {
  leaving.abort();
  const { signal } = (leaving = new AbortController());
  clearOverlays();
  [isLoading, waiting] = [true, session.me && waiting];
  // What was on the page belongs to whoever was signed in.
  if (!session.me) page = { draw: () => null, key: page.key + 1 };
  redraw();
  const isBackFromProvider = new URLSearchParams(location.search).has("state");
  const refusal = isBackFromProvider
    ? await finishSignIn()
    : location.hash.startsWith("#code=") && (await redeemLink());
  const draw = await open(signal).catch((error) => {
    if (isLost(error)) setTimeout(() => signal.aborted || show(), 3000);
    return () => [
      heading("This page cannot be shown"),
      note("bad", describe(error), isLost(error) && " Trying again…"),
    ];
  });
  if (signal.aborted) return;
  [page, isLoading] = [{ draw, key: page.key + 1 }, false];
  if (may("approvals:write")) (waiting = new Source(signal, countWaiting, () => 5000, waiting?.value ?? "")).read();
  redraw();
  /** @type {HTMLElement} */ (document.querySelector("main [autofocus]") ?? document.querySelector("main")).focus({
    preventScroll: true,
  });
  scrollTo(0, history.state?.scroll ?? 0);
  if (refusal && session.me)
    tell("wait", refusal, ` You are still signed in to ${session.me.tenantName}, as ${session.me.subject}.`);
}

function switchTheme() {
  const { dataset } = document.documentElement;
  const isDark = dataset.theme ? dataset.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  localStorage.setItem("praxa.theme", (dataset.theme = isDark ? "light" : "dark"));
}

async function signOut() {
  const keys = new Set([session.me?.isFromLink && session.key, linkKey()]);
  const ended = await Promise.all([...keys].map((key) => !key || endKey(key)));
  history.replaceState(null, "", "#/");
  const unended =
    "You are signed out here. But the gateway could not be told, so the sign-in itself holds for up to 12 hours.";
  session.endEverywhere(ended.every(Boolean) ? "" : unended);
}

/** @param {Api["Identity"]} me */
function sidebar(me) {
  const sections = Object.keys(SECTIONS).map((name) => {
    const [route] = openPages(name)[0] ?? [];
    const ariaCurrent = route?.split("/")[1] === address()[0].split("/")[1] ? "page" : null;
    return (
      route && h("a", { href: `#${route}`, ariaCurrent }, name, name === "Inbox" && h("span", "count", waiting?.value))
    );
  });
  return h(
    "header",
    { id: "sidebar" },
    button("Skip to the page", () => document.querySelector("main")?.focus(), "skip"),
    link("/", [h("img", { src: "/console/icon.svg", alt: "" }), "Praxa Fabric"], "brand"),
    h(
      "p",
      { className: "identity", title: me.tenantId },
      h("strong", {}, me.subject),
      h("span", "muted", ` in ${me.tenantName}`),
    ),
    h("nav", { ariaLabel: "Sections" }, sections),
    h("div", "row", button("Theme", switchTheme, "quiet"), button("Sign out", signOut, "quiet")),
  );
}

function staleness() {
  const source = stalest();
  const since = source && time(new Date(source.freshAt).toISOString());
  return h(
    "div",
    { role: "status" },
    source &&
      note(
        "wait",
        h("strong", {}, `Not live. This is how things stood at ${since}. `),
        source.error ? describe(source.error) : "Waiting for the gateway…",
      ),
  );
}

mount(() => [
  session.me && sidebar(session.me),
  h("main", { key: page.key, tabIndex: -1, ariaBusy: isLoading ? "true" : null, inert: isLoading }, page.draw()),
  h("aside", { className: "notices stack", ariaLabel: "Notices" }, staleness(), pageNotice()),
  openDialog(),
]);
document.documentElement.dataset.theme = localStorage.getItem("praxa.theme") ?? "";
history.scrollRestoration = "manual";
for (const event of ["scrollend", "click"])
  addEventListener(event, () => isLoading || remember({ scroll: scrollY }), true);
addEventListener("hashchange", show);
show();
