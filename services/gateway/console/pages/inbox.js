import { button } from "../actions.js";
import { path } from "../api.js";
import { follow } from "../decision.js";
import { empty, heading, link } from "../dom.js";
import { counted, time } from "../format.js";
import { firstRows, live } from "../live.js";
import { may } from "../session.js";

const PAGE = 50;

/** @type {PageOpener} */
export async function inboxPage({ signal }) {
  /**
   * Newest first. Those that arrive while others are open wait for a press, so that no card moves as it is read.
   * @type {import("../decision.js").Card[]}
   */
  const cards = [];
  /** @type {typeof cards} */
  let arrived = [];
  let rows = PAGE;

  const load = async () => {
    /** @type {Page<Api["InboxItem"]>} */
    const { data, nextCursor } = await firstRows("/v1/approvals", {}, rows + arrived.length);
    const fresh = await follow(cards, data);
    const shown = new Set(fresh.map((card) => card.call));
    const firstKnown = data.findIndex((item) => !shown.has(item));
    const isOlder = (/** @type {typeof cards[0]} */ card) =>
      firstKnown >= 0 && data.indexOf(/** @type {Api["InboxItem"]} */ (card.call)) > firstKnown;
    cards.push(...fresh.filter(isOlder));
    arrived = fresh.filter((card) => !isOlder(card));
    if (!cards.some((card) => card.isOpen)) showArrived();
    return nextCursor;
  };
  const showArrived = () => {
    cards.unshift(...arrived.splice(0));
    rows = Math.max(rows, cards.filter((card) => card.isOpen).length);
  };
  const more = await live(signal, load, 2000);

  const nothing = () =>
    more.isStale
      ? empty(`Nothing was waiting at ${time(new Date(more.freshAt).toISOString())}.`, "Calls may have come since.")
      : empty("Nothing is waiting for you.", "A tool call that the policy does not allow by itself appears here.");
  return () => [
    heading(
      "Inbox",
      arrived.length > 0 && button(`Show ${counted(arrived.length, "new call")}`, showArrived, "primary"),
    ),
    !cards.length && nothing(),
    cards.map((card) => {
      const { subject, runId } = card.call;
      return card.draw([
        ["Asked for by", subject],
        ["Run", may("runs:read") ? link(path`/runs/${runId}`, runId) : runId],
      ]);
    }),
    more.value && button("Show more", async () => (rows += PAGE)),
  ];
}
