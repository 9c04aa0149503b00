import { get, path, send } from "../api.js";
import {
  button,
  checkboxes,
  confirmed,
  dialog,
  empty,
  form,
  h,
  heading,
  input,
  pagedTable,
  showSecret,
  tabs,
} from "../dom.js";
import { dollars, time } from "../format.js";

/** @type {Api["Scope"][]} */
const SCOPES = [
  "execute:write",
  "runs:read",
  "runs:write",
  "approvals:write",
  "webhooks:write",
  "usage:read",
  "audit:read",
  "events:write",
  "calls:execute",
  "admin",
];

/** @param {string} current */
export const settingsTabs = (current) =>
  tabs(
    [
      ["/settings/keys", "Keys"],
      ["/settings/webhooks", "Webhooks"],
    ],
    current,
  );

/** @param {Api["ApiKey"]} key */
function limits({ expiresAt, requestsPerMinute, dailyCapMicros, monthlyCapMicros }) {
  const stated = [
    expiresAt && `until ${time(expiresAt)}`,
    requestsPerMinute && `${requestsPerMinute} requests a minute`,
    dailyCapMicros != null && `${dollars(dailyCapMicros)} a day`,
    monthlyCapMicros != null && `${dollars(monthlyCapMicros)} a month`,
  ];
  return stated.filter(Boolean).join(", ") || "–";
}

/** @type {Column<Api["ApiKey"]>[]} */
const COLUMNS = [
  ["Name", (key) => h("strong", {}, key.name)],
  ["Subject", (key) => key.subject],
  ["Scopes", (key) => (key.scopes.length === SCOPES.length ? "all" : key.scopes.join(", "))],
  ["Limits", limits],
  ["Made", (key) => time(key.createdAt), "unbroken"],
  [
    "",
    (key) =>
      confirmed("Revoke", `Whatever uses “${key.name}” is refused from now on.`, () =>
        send("DELETE", path`/v1/keys/${key.id}`),
      ),
    "number",
  ],
];

function newKey() {
  const micros = (/** @type {string} */ amount) => (amount ? Math.round(Number(amount) * 1e6) : undefined);
  const create = async (
    /** @type {Record<string, string>} */ { name, subject, daily, monthly, expires },
    /** @type {FormData} */ all,
  ) => {
    const expiresAt = expires ? `${expires}T00:00:00Z` : undefined;
    const made = await send("POST", "/v1/keys", {
      name,
      subject,
      scopes: all.getAll("scope"),
      dailyCapMicros: micros(daily),
      monthlyCapMicros: micros(monthly),
      expiresAt,
    });
    showSecret("Your new key", made.key);
  };
  const amount = { type: "number", min: "0", step: "any" };
  const fields = [
    h(
      "div",
      "row",
      input("Name", "name", { required: true }),
      input("Subject: who it stands for", "subject", { required: true }),
    ),
    checkboxes("Scopes", "scope", SCOPES, ["execute:write", "runs:read"]),
    h(
      "div",
      "row",
      input("Dollars a day", "daily", amount),
      input("Dollars a month", "monthly", amount),
      input("Expires (UTC)", "expires", { type: "date" }),
    ),
  ];
  dialog("New key", form("Make the key", create, fields));
}

/** @returns {Promise<Child>} */
export async function keysPage() {
  const list = await pagedTable(
    COLUMNS,
    (cursor) => get("/v1/keys", { cursor }),
    empty("No keys.", "A program needs one to call the API."),
  );
  return [heading("Settings", button("New key", newKey, "primary")), settingsTabs("/settings/keys"), list];
}
