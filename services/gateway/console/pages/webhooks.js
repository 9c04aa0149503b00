import { action, button, confirmed, dialog, done, form, showSecret, tell } from "../actions.js";
import { get, once, path, persist, remove, send } from "../api.js";
import { badge, block, card, code, empty, facts, heading, input, link, note, select, table } from "../dom.js";
import { counted, duration, json, listed, time } from "../format.js";
import { filters, pagedTable } from "../lists.js";
import { live, liveList } from "../live.js";
import { sectionTabs } from "../sections.js";
import { h } from "../view.js";

/** @param {Api["WebhookEndpoint"]} endpoint */
function state({ enabled, disabledReason, pausedUntil, failingSince, deadLetters }) {
  const remarks = [
    disabledReason,
    enabled && pausedUntil && `It asked for a pause until ${time(pausedUntil)}. A replay ends that.`,
    failingSince && `Every attempt has failed since ${time(failingSince)}.`,
    deadLetters &&
      `${deadLetters < 1000 ? counted(deadLetters, "delivery was", "deliveries were") : "1,000 or more deliveries were"} given up.`,
  ];
  const status = !enabled ? "disabled" : pausedUntil ? "paused" : failingSince ? "failing" : "enabled";
  return [badge(status), remarks.filter(Boolean).map((remark) => h("div", "muted", remark))];
}

/** @param {Api["WebhookEndpoint"]} endpoint */
function events({ format, events, rules = [], approvers = [] }) {
  const chosen = [...events, ...rules, ...approvers].join(", ") || "all";
  return format === "json" ? chosen : `Messages by ${format}: ${chosen}`;
}

/** @type {Column<Api["WebhookEndpoint"]>[]} */
const ENDPOINTS = [
  [
    "Endpoint",
    (endpoint) => [
      link(path`/settings/webhooks/${endpoint.id}`, endpoint.url),
      h("div", "muted", endpoint.description),
    ],
    "wide",
  ],
  ["Events", events],
  ["State", state],
  ["Made", (endpoint) => time(endpoint.createdAt), "unbroken"],
];

/** @type {Column<Api["DeliveryAttempt"]>[]} */
const ATTEMPTS = [
  ["Attempt", (attempt) => time(attempt.at), "unbroken"],
  ["Status", (attempt) => attempt.status ?? "–", "number"],
  ["Took", (attempt) => duration(attempt.durationMs), "number"],
  ["Answer", (attempt) => attempt.response || "–", "wide"],
];

/** @param {List<Api["WebhookDelivery"]>} list @param {string} id */
async function showDelivery(list, id) {
  /** @type {Api["WebhookDelivery"]} */
  const whole = await get(path`/v1/webhook-deliveries/${id}`);
  dialog("Delivery", () => [
    facts([
      ["Id", code(id)],
      whole.batchPayload
        ? ["Batch", link(path`/runs/batches/${whole.runId}`, whole.runId)]
        : ["Run", link(path`/runs/${whole.runId}`, whole.runId)],
    ]),
    table(ATTEMPTS, (list.value.data.find((delivery) => delivery.id === id) ?? whole).attempts),
    block(whole.message ?? json(whole.payload ?? whole.batchPayload ?? null)),
  ]);
}

/** @param {string} route @param {Api["WebhookEndpoint"]} endpoint */
async function replay(route, { pausedUntil }) {
  /** @type {Api["Replayed"]} */
  const { replayed } = await send("POST", route);
  const count = replayed
    ? `${counted(replayed, "delivery is", "deliveries are")} being sent again.`
    : "No delivery had been given up.";
  tell("good", count, pausedUntil && " The pause has ended, and all that waited is being sent.");
}

/** @param {List<Api["WebhookDelivery"]>} list @param {Api["WebhookEndpoint"]} endpoint @returns {Column<Api["WebhookDelivery"]>[]} */
const deliveries = (list, endpoint) => [
  ["Event", (delivery) => button(delivery.type, () => showDelivery(list, delivery.id), "link")],
  [
    "Status",
    ({ status, nextAttemptAt: next }) => [
      badge(status),
      next && h("span", "muted", Date.parse(next) > Date.now() ? ` next ${time(next)}` : " due now"),
    ],
  ],
  ["Attempts", (delivery) => delivery.attempts.length, "number"],
  ["Last answer", (delivery) => delivery.attempts.at(-1)?.status ?? "–", "number"],
  ["Made", (delivery) => time(delivery.createdAt), "unbroken"],
  [
    "",
    (delivery) => action("Replay", () => replay(path`/v1/webhook-deliveries/${delivery.id}/replay`, endpoint)),
    "number",
  ],
];

/** @param {Api["WebhookEndpoint"] | undefined} endpoint Absent for a new one. @param {Api["WebhookEndpoint"][]} [known] */
function editMessages(endpoint, known = []) {
  const findOut = async () => {
    /** @type {Page<Api["WebhookEndpoint"]>} */
    const { data } = await get("/v1/webhooks");
    return data.find((made) => known.every(({ id }) => id !== made.id));
  };
  const save = async (/** @type {Record<string, string>} */ { url, format, rules, approvers, description }) => {
    const isBareAddress = (format ?? endpoint?.format) === "mail" && !url.includes(":");
    const body = {
      url: isBareAddress ? `mailto:${url}` : url,
      rules: listed(rules),
      approvers: listed(approvers),
      description,
    };
    if (endpoint) await persist(() => send("PATCH", path`/v1/webhooks/${endpoint.id}`, body));
    else await once(() => send("POST", "/v1/webhooks", { ...body, format }), findOut);
    done("Saved.");
  };
  const fields = [
    h("p", "muted", "People get one message for each approval, question and unknown outcome."),
    !endpoint &&
      select("By", "format", [
        ["mail", "Mail"],
        ["slack", "Slack"],
        ["teams", "Teams"],
      ]),
    input("Mail addresses, or the channel's webhook URL", "url", { required: true, defaultValue: endpoint?.url ?? "" }),
    input("Only these rules, or nothing for all", "rules", { defaultValue: endpoint?.rules?.join(", ") ?? "" }),
    input("Only these approvers, or nothing for all", "approvers", {
      defaultValue: endpoint?.approvers?.join(", ") ?? "",
      placeholder: "group:leads",
    }),
    input("Description", "description", { defaultValue: endpoint?.description ?? "" }),
  ];
  dialog("Notify people", () => form("Save", save, fields));
}

/** @param {Api["WebhookEndpoint"] | undefined} endpoint Absent for a new one. @param {Api["WebhookEndpoint"][]} [known] */
function edit(endpoint, known = []) {
  const findOut = async () => {
    /** @type {Page<Api["WebhookEndpoint"]>} */
    const { data } = await get("/v1/webhooks");
    if (data.some((made) => known.every(({ id }) => id !== made.id)))
      throw new Error("The endpoint was made, but its secret was lost on the way. Open it, and rotate its secret.");
  };
  const save = async (/** @type {Record<string, string>} */ { url, description, events }) => {
    const body = { url, description, events: events.split(/[\s,]+/).filter(Boolean) };
    if (endpoint)
      return persist(() => send("PATCH", path`/v1/webhooks/${endpoint.id}`, body)).then(() => done("Saved."));
    showSecret("The signing secret", (await once(() => send("POST", "/v1/webhooks", body), findOut)).secret);
  };
  const fields = [
    input("URL", "url", {
      type: "url",
      required: true,
      defaultValue: endpoint?.url ?? "",
      placeholder: "https://example.com/hooks",
    }),
    input("Event types, or nothing for all", "events", {
      defaultValue: endpoint?.events.join(", ") ?? "",
      placeholder: "approval.required, response.final",
    }),
    input("Description", "description", { defaultValue: endpoint?.description ?? "" }),
  ];
  dialog(endpoint ? "Edit endpoint" : "New endpoint", () => form("Save", save, fields));
}

/** @param {{ value: Api["WebhookEndpoint"] }} endpoint @param {string} own */
function rotation(endpoint, own) {
  const rotate = async () => {
    const before = endpoint.value.oldSecretUntil;
    const findOut = async () => {
      if ((await get(own)).oldSecretUntil !== before)
        throw new Error(
          "The secret was rotated, but the new one was lost on the way. Yours signs for one more day, unless you rotate again.",
        );
    };
    showSecret("The new secret", (await once(() => send("POST", `${own}/rotate-secret`), findOut)).secret);
  };
  dialog("Rotate the secret?", () => {
    const until = endpoint.value.oldSecretUntil;
    return [
      h("p", {}, "The present one also signs for one more day."),
      until &&
        note(
          "bad",
          `The secret before it still signs, until ${time(until)}. Rotating again ends that at once, so a receiver that still uses it will refuse every delivery.`,
        ),
      action(until ? "Rotate, and end the older secret" : "Rotate", rotate, "primary"),
    ];
  });
}

/** @type {PageOpener} */
export async function webhooksPage({ signal }) {
  const list = await liveList(signal, "/v1/webhooks");
  const nothing = empty(
    "No endpoints.",
    "An endpoint is sent each event of your runs, signed. To watch them locally, use ",
    code("praxa webhooks listen"),
    ".",
  );
  return () => [
    heading(
      "Settings",
      button("Notify people", () => editMessages(undefined, list.value.data)),
      button("New endpoint", () => edit(undefined, list.value.data), "primary"),
    ),
    sectionTabs("Settings", "/settings/webhooks"),
    pagedTable(list, ENDPOINTS, (endpoint) => endpoint.id, nothing),
  ];
}

/** @type {PageOpener} */
export async function webhookPage(visit) {
  const { id, query, signal } = visit;
  const own = path`/v1/webhooks/${id}`;
  /** @type {[import("../live.js").Source<Api["WebhookEndpoint"]>, List<Api["WebhookDelivery"]>]} */
  const [source, list] = await Promise.all([
    live(signal, () => get(own), 2000),
    liveList(signal, "/v1/webhook-deliveries", () => ({ webhook_id: id, status: query.get("status") }), 2000),
  ]);
  const change = (/** @type {boolean} */ enabled) => persist(() => send("PATCH", own, { enabled }));
  const erase = () => remove(own).then(() => location.replace("#/settings/webhooks"));
  const statuses = [
    ["", "All"],
    ["pending", "Pending"],
    ["succeeded", "Succeeded"],
    ["dead", "Given up"],
  ];
  return () => {
    const endpoint = source.value;
    return [
      heading(
        "Endpoint",
        button("Edit", () => (endpoint.format === "json" ? edit : editMessages)(endpoint)),
        endpoint.enabled
          ? confirmed(
              "Disable",
              "What waits to be sent to it is given up, and can be replayed later.",
              () => change(false),
              "Disabled.",
            )
          : action("Enable", () => change(true).then(() => tell("good", "Enabled."))),
        endpoint.format === "json" && button("Rotate secret", () => rotation(source, own)),
        confirmed("Delete", "Its deliveries are deleted with it.", erase, "Deleted."),
      ),
      card(
        null,
        facts([
          ["URL", endpoint.url],
          ["Description", endpoint.description],
          ["Events", events(endpoint)],
          ["State", state(endpoint)],
          ["The old secret signs until", endpoint.oldSecretUntil && time(endpoint.oldSecretUntil)],
        ]),
      ),
      filters(
        visit,
        select("Deliveries", "status", statuses, query.get("status")),
        action("Replay all that were given up", () => replay(`${own}/replay`, endpoint)),
      ),
      pagedTable(
        list,
        deliveries(list, endpoint),
        (delivery) => delivery.id,
        empty("No deliveries.", "An endpoint gets the events that happen after it was made."),
      ),
    ];
  };
}
