import { get, path, send } from "../api.js";
import {
  badge,
  block,
  button,
  card,
  code,
  confirmed,
  dialog,
  empty,
  facts,
  field,
  filters,
  form,
  h,
  heading,
  input,
  link,
  pagedTable,
  reload,
  select,
  showSecret,
  table,
} from "../dom.js";
import { duration, json, time } from "../format.js";
import { settingsTabs } from "./keys.js";

/** @param {Api["WebhookEndpoint"]} endpoint */
const state = (endpoint) => [
  badge(endpoint.enabled ? "enabled" : "disabled"),
  endpoint.disabledReason && h("div", "muted", endpoint.disabledReason),
];

/** @type {Column<Api["WebhookEndpoint"]>[]} */
const ENDPOINTS = [
  [
    "Endpoint",
    (endpoint) => [
      link(path`/settings/webhooks/${endpoint.id}`, endpoint.url),
      h("div", "muted", endpoint.description),
    ],
  ],
  ["Events", (endpoint) => endpoint.events.join(", ") || "all"],
  ["State", state],
  ["Made", (endpoint) => time(endpoint.createdAt), "unbroken"],
];

/** @type {Column<Api["DeliveryAttempt"]>[]} */
const ATTEMPTS = [
  ["Attempt", (attempt) => time(attempt.at), "unbroken"],
  ["HTTP", (attempt) => attempt.status ?? "–"],
  ["Took", (attempt) => duration(attempt.durationMs), "number"],
  ["Answer", (attempt) => attempt.response || "–", "wide"],
];

/** @param {string} id */
async function showDelivery(id) {
  /** @type {Api["WebhookDelivery"]} */
  const { attempts, payload, runId } = await get(path`/v1/webhook-deliveries/${id}`);
  dialog(
    "Delivery",
    facts([
      ["Id", code(id)],
      ["Run", link(path`/runs/${runId}`, runId)],
    ]),
    table(ATTEMPTS, attempts),
    block(json(payload ?? null)),
  );
}

/** @type {Column<Api["WebhookDelivery"]>[]} */
const DELIVERIES = [
  ["Event", (delivery) => button(delivery.type, () => showDelivery(delivery.id), "link")],
  [
    "Status",
    (delivery) => [
      badge(delivery.status),
      delivery.nextAttemptAt && h("span", "muted", ` next ${time(delivery.nextAttemptAt)}`),
    ],
  ],
  ["Attempts", (delivery) => delivery.attempts.length, "number"],
  ["Last HTTP", (delivery) => delivery.attempts.at(-1)?.status ?? "–", "number"],
  ["Made", (delivery) => time(delivery.createdAt), "unbroken"],
  [
    "",
    (delivery) => button("Replay", () => send("POST", path`/v1/webhook-deliveries/${delivery.id}/replay`).then(reload)),
    "number",
  ],
];

/** @param {Api["WebhookEndpoint"]} [endpoint] Absent for a new one. */
function edit(endpoint) {
  const save = async (/** @type {Record<string, string>} */ { url, description, events }) => {
    const body = { url, description, events: events.split(/[\s,]+/).filter(Boolean) };
    if (endpoint) return send("PATCH", path`/v1/webhooks/${endpoint.id}`, body).then(reload);
    showSecret("The signing secret", (await send("POST", "/v1/webhooks", body)).secret);
  };
  const fields = [
    input("URL", "url", {
      type: "url",
      required: true,
      value: endpoint?.url ?? "",
      placeholder: "https://example.com/hooks",
    }),
    input("Event types, or nothing for all", "events", {
      value: endpoint?.events.join(", ") ?? "",
      placeholder: "approval.required, response.final",
    }),
    input("Description", "description", { value: endpoint?.description ?? "" }),
  ];
  dialog(endpoint ? "Edit endpoint" : "New endpoint", form("Save", save, fields));
}

/** @returns {Promise<Child>} */
export async function webhooksPage() {
  const nothing = empty(
    "No endpoints.",
    "An endpoint is sent each event of your runs, signed. To watch them locally, use ",
    code("praxa webhooks listen"),
    ".",
  );
  const list = await pagedTable(ENDPOINTS, (cursor) => get("/v1/webhooks", { cursor }), nothing);
  return [
    heading(
      "Settings",
      button("New endpoint", () => edit(), "primary"),
    ),
    settingsTabs("/settings/webhooks"),
    list,
  ];
}

/** @param {Visit} visit @returns {Promise<Child>} */
export async function webhookPage({ id, query }) {
  const own = path`/v1/webhooks/${id}`;
  /** @type {Api["WebhookEndpoint"]} */
  const endpoint = await get(own);
  const rotate = async () => showSecret("The new secret", (await send("POST", `${own}/rotate-secret`)).secret);
  const remove = () => send("DELETE", own).then(() => history.replaceState(null, "", "#/settings/webhooks"));
  const load = (/** @type {string | undefined} */ cursor) =>
    get("/v1/webhook-deliveries", { webhook_id: id, status: query.get("status"), cursor });
  const status = field(
    "Deliveries",
    select(
      "status",
      [
        ["", "All"],
        ["pending", "Pending"],
        ["succeeded", "Succeeded"],
        ["dead", "Dead letters"],
      ],
      query.get("status"),
    ),
  );
  return [
    heading(
      "Endpoint",
      button("Edit", () => edit(endpoint)),
      button(endpoint.enabled ? "Disable" : "Enable", () =>
        send("PATCH", own, { enabled: !endpoint.enabled }).then(reload),
      ),
      button("Rotate secret", () =>
        dialog("Rotate the secret?", form("Rotate", rotate, h("p", {}, "The old one also signs for one more day."))),
      ),
      confirmed("Delete", "Its deliveries are deleted with it.", remove),
    ),
    card(
      null,
      facts([
        ["URL", endpoint.url],
        ["Description", endpoint.description],
        ["Events", endpoint.events.join(", ") || "all"],
        ["State", state(endpoint)],
      ]),
    ),
    filters(
      query,
      status,
      button("Refresh", reload),
      button("Replay dead letters", () => send("POST", `${own}/replay`).then(reload)),
    ),
    await pagedTable(
      DELIVERIES,
      load,
      empty("No deliveries.", "An endpoint gets the events that happen after it was made."),
    ),
  ];
}
