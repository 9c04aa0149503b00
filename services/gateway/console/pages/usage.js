import { get } from "../api.js";
import { chart, ranking } from "../charts.js";
import { card, empty, facts, field, filters, h, heading, select } from "../dom.js";
import { daysAgo, dollars, number } from "../format.js";

/**
 * Only an administrator may list keys. Anyone else sees their ids.
 * @returns {Promise<Map<string, string>>}
 */
async function keyNames() {
  /** @type {Page<Api["ApiKey"]>} */
  const keys = await get("/v1/keys", { limit: 200 }).catch(() => ({ data: [] }));
  return new Map([
    ["", "People signed in with a JWT"],
    ...keys.data.map(({ id, name, subject }) => /** @type {[string, string]} */ ([id, `${name} (${subject})`])),
  ]);
}

/** @param {Visit} visit @returns {Promise<Child>} */
export async function usagePage({ query }) {
  const days = [7, 30, 90].find((choice) => choice === Number(query.get("days"))) ?? 30;
  /** @type {[Api["UsageReport"], Map<string, string>]} */
  const [{ totals, balance, series, byModel, byApiKey }, names] = await Promise.all([
    get("/v1/usage", { from: daysAgo(days - 1) }),
    keyNames(),
  ]);
  const dates = Array.from({ length: days }, (_, index) => daysAgo(days - 1 - index));
  const spent = new Map(series.map((day) => [day.start.slice(0, 10), day.billableAmountMicros]));
  const daily = [{ name: "Spend", values: dates.map((date) => spent.get(date) ?? 0) }];
  const models = byModel.map(
    ({ model, billableAmountMicros: micros, modelCalls }) =>
      /** @type {[string, number, string]} */ ([model, micros, `${dollars(micros)} · calls: ${number(modelCalls)}`]),
  );
  const keys = byApiKey.map(
    ({ apiKeyId: id, billableAmountMicros: micros, runs }) =>
      /** @type {[string, number, string]} */ ([
        names.get(id) ?? id,
        micros,
        `${dollars(micros)} · runs: ${number(runs)}`,
      ]),
  );
  return [
    heading(
      "Usage",
      filters(
        query,
        field(
          "Period",
          select(
            "days",
            [
              ["7", "7 days"],
              ["30", "30 days"],
              ["90", "90 days"],
            ],
            `${days}`,
          ),
        ),
      ),
    ),
    facts(
      [
        ["Available", dollars(balance.availableMicros)],
        ["Held by open runs", dollars(balance.heldMicros)],
        [`Spent in ${days} days`, dollars(totals.billableAmountMicros)],
        ["Runs", number(totals.runs)],
        ["Tokens in / out", `${number(totals.inputTokens)} / ${number(totals.outputTokens)}`],
      ],
      "figures",
    ),
    totals.runs
      ? [
          card(
            "Spend by day (UTC)",
            chart(
              "bar",
              dates.map((date) => date.slice(5)),
              daily,
              dollars,
            ),
          ),
          h("div", "halves", card("By model", ranking(models)), card("By key", ranking(keys))),
        ]
      : empty("No run ended in this period.", "A run is counted once it has ended."),
  ];
}
