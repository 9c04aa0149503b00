import { get, path, poll } from "../api.js";
import { closeCard, decisionCard } from "../decision.js";
import { button, empty, h, heading, link } from "../dom.js";

/** @param {Visit} visit @returns {Promise<Child>} */
export async function inboxPage({ signal }) {
  const list = h("div", "stack");
  const nothing = empty(
    "Nothing is waiting for you.",
    "A tool call that the policy does not allow by itself appears here.",
  );
  /**
   * Cards never move or vanish, lest a tap land on another call.
   * @type {Map<string, HTMLElement>}
   */
  const cards = new Map();
  let pages = 1;
  const more = button("Show more", () => refresh(++pages));

  const refresh = async (/** @type {number} */ count) => {
    /** @type {Map<string, Api["InboxItem"]>} */
    const open = new Map();
    let cursor;
    do {
      /** @type {Page<Api["InboxItem"]>} */
      const page = await get("/v1/approvals", { cursor });
      for (const item of page.data) open.set(item.runId + item.toolCallId + item.expiresAt, item);
      cursor = page.nextCursor;
    } while (cursor && --count);
    for (const [key, item] of open) {
      /** @type {[string, Child][]} */
      const origin = [
        ["Asked for by", item.subject],
        ["Run", link(path`/runs/${item.runId}`, item.runId)],
      ];
      if (!cards.has(key)) cards.set(key, list.appendChild(decisionCard(item.runId, item, origin)));
    }
    for (const [key, element] of cards) if (!cursor && !open.has(key)) closeCard(element);
    nothing.hidden = cards.size > 0;
    more.hidden = !cursor;
  };
  await refresh(pages);
  poll(signal, 2000, () => refresh(pages));
  return [heading("Inbox"), nothing, list, more];
}
