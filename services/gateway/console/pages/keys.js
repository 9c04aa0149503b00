import { button, confirmed, dialog, form, showSecret } from "../actions.js";
import { get, once, path, remove, send } from "../api.js";
import { AMOUNT, badge, checkboxes, dateInput, empty, heading, input } from "../dom.js";
import { counted, dollars, listed, microsOf, time } from "../format.js";
import { pagedTable } from "../lists.js";
import { liveList } from "../live.js";
import { sectionTabs } from "../sections.js";
import { session } from "../session.js";
import { h } from "../view.js";

/** @type {Record<Api["Scope"], string>} */
const SCOPES = {
  "execute:write": "Start runs",
  "runs:read": "Read runs",
  "runs:write": "Steer and cancel runs",
  "approvals:write": "Decide calls",
  "webhooks:write": "Manage webhooks",
  "usage:read": "Read usage",
  "audit:read": "Read logs and telemetry",
  "events:write": "Send telemetry",
  "calls:execute": "Run agents' functions",
  "connections:use": "Use its users' connections",
  admin: "Manage keys, policy and the catalog",
};

/** @param {Api["ApiKey"]} key */
function limits({ expiresAt, requestsPerMinute, dailyCapMicros, monthlyCapMicros, budgetId }) {
  const stated = [
    budgetId && `the budget ${budgetId}`,
    expiresAt && `until ${time(expiresAt)}`,
    requestsPerMinute && `${requestsPerMinute} requests a minute`,
    dailyCapMicros != null && `${dollars(dailyCapMicros)} a day`,
    monthlyCapMicros != null && `${dollars(monthlyCapMicros)} a month`,
  ];
  return stated.filter(Boolean).join(", ") || "–";
}

/** @param {Api["ApiKey"]} key */
function name(key) {
  const marks = [
    key.id === session.me?.keyId && badge("this_key"),
    key.id === session.me?.madeBy && h("span", "badge busy", "made your sign-in link"),
    Date.parse(key.expiresAt ?? "") < Date.now() && badge("expired"),
  ];
  return [
    h("div", "row", h("strong", {}, key.name), marks),
    Boolean(key.signIns) && h("div", "muted", counted(key.signIns ?? 0, "open sign-in")),
  ];
}

/** @param {Api["ApiKey"]} key */
function revoke(key) {
  const isMine = [session.me?.keyId, session.me?.madeBy].includes(key.id);
  const consequence = `Whatever uses “${key.name}” is refused from now on, and so are its sign-in links.${isMine ? " That signs you out." : ""}`;
  return confirmed("Revoke", consequence, () => remove(path`/v1/keys/${key.id}`), `“${key.name}” is revoked.`);
}

/** @type {Column<Api["ApiKey"]>[]} */
const COLUMNS = [
  ["Name", name],
  ["Subject", (key) => [key.subject, key.groups && h("div", "muted", `In ${key.groups.join(", ")}`)]],
  [
    "Can",
    (key) =>
      key.scopes.length === Object.keys(SCOPES).length
        ? "Do everything"
        : key.scopes.map((scope) => SCOPES[scope]).join(" · "),
  ],
  ["Limits", limits],
  ["Made", (key) => time(key.createdAt), "unbroken"],
  ["", revoke, "number"],
];

/** @param {Api["ApiKey"][]} known */
function newKey(known) {
  const create = async (
    /** @type {Record<string, string>} */ { name, subject, groups, daily, monthly, expires, budget },
    /** @type {FormData} */ all,
  ) => {
    const scopes = all.getAll("scope");
    if (!scopes.length) throw new Error("Choose at least one thing that the key can do.");
    const limits = {
      dailyCapMicros: microsOf(daily),
      monthlyCapMicros: microsOf(monthly),
      budgetId: budget || undefined,
      expiresAt: expires ? `${expires}T00:00:00Z` : undefined,
    };
    const findOut = async () => {
      /** @type {Page<Api["ApiKey"]>} */
      const { data } = await get("/v1/keys");
      if (data.some((key) => key.name === name && known.every(({ id }) => id !== key.id)))
        throw new Error(`“${name}” was made, but its secret was lost on the way. Revoke it, and make another.`);
    };
    showSecret(
      "Your new key",
      (
        await once(
          () => send("POST", "/v1/keys", { name, subject, groups: listed(groups), scopes, ...limits }),
          findOut,
        )
      ).key,
    );
  };
  const fields = [
    h(
      "div",
      "row",
      input("Name", "name", { required: true }),
      input("Subject: who it stands for", "subject", { required: true }),
    ),
    input("Groups that it belongs to", "groups", { placeholder: "Optional, with commas between" }),
    input("Budget that it spends from", "budget", { placeholder: "Optional" }),
    checkboxes(
      "It can",
      "scope",
      Object.entries(SCOPES).map(([scope, label]) => [scope, h("span", { title: scope }, label)]),
      ["execute:write", "runs:read"],
    ),
    h(
      "div",
      "row",
      input("Dollars a day", "daily", AMOUNT),
      input("Dollars a month", "monthly", AMOUNT),
      dateInput("Expires (UTC)", "expires", ""),
    ),
  ];
  dialog("New key", () => form("Make the key", create, fields));
}

/** @type {PageOpener} */
export async function keysPage({ signal }) {
  const list = await liveList(signal, "/v1/keys", () => ({ sign_ins: "false" }));
  return () => [
    heading(
      "Settings",
      button("New key", () => newKey(list.value.data), "primary"),
    ),
    sectionTabs("Settings", "/settings/keys"),
    pagedTable(list, COLUMNS, (key) => key.id, empty("No keys.", "A program needs one to call the API.")),
  ];
}
