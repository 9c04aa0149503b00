// Editing a versioned JSON document that someone else may be changing too.

import { action, button, tell } from "./actions.js";
import { once } from "./api.js";
import { block, folded, note } from "./dom.js";
import { checkJson, json } from "./format.js";
import { refresh } from "./live.js";
import { draft } from "./session.js";
import { h, redraw } from "./view.js";

/**
 * Version 0 is one that has never been stored.
 * @typedef {{ version: number, document: unknown }} Stored
 */

/**
 * Whether the stored value has all that was sent. The server fills in defaults, and leaves out what is empty.
 * @param {any} stored
 * @param {any} sent
 * @returns {boolean}
 */
function covers(stored, sent) {
  if (typeof sent !== "object" || sent === null) return (stored ?? null) === sent;
  const isAsLong = !Array.isArray(sent) || sent.length === (stored?.length ?? 0);
  return isAsLong && Object.entries(sent).every(([name, value]) => covers(stored?.[name], value));
}

export class Editor {
  /** A new one makes the box anew, with what it should show. */
  #edition = 0;

  /** @param {string} name @param {{ read(): Promise<Stored>, write(text: string): Promise<{ version: number }> }} store */
  constructor(name, store) {
    /** @type {{ value: { text: string, basedOn: number } | null, save(value: { text: string, basedOn: number } | null): void }} */
    this.draft = draft(name);
    this.store = store;
  }

  /** @param {Stored} stored */
  text(stored) {
    return this.draft.value?.text ?? json(stored.document);
  }

  #discard() {
    this.draft.save(null);
    this.#edition++;
  }

  /** @param {Stored} shown */
  async #publish(shown) {
    const text = this.text(shown);
    checkJson(text);
    const { version } = await this.store.read();
    if (version !== shown.version)
      throw new Error(`Someone has just published version ${version}, so yours was not. Your draft is kept.`);
    const findOut = async () => {
      const now = await this.store.read();
      if (now.version === version) return undefined;
      if (covers(now.document, JSON.parse(text))) return now;
      throw new Error(`The reply was lost, and version ${now.version} now differs from your draft. Compare them.`);
    };
    const stored = await once(() => this.store.write(text), findOut);
    // The box must not fall back to the old version, even for a moment.
    await refresh();
    if (this.text(shown) === text) this.#discard();
    else this.draft.save({ text: this.text(shown), basedOn: stored.version });
    tell(
      "good",
      stored.version === version
        ? `Nothing differs from version ${version}.`
        : `Published as version ${stored.version}.`,
    );
  }

  /** @param {string} label @param {Stored} stored @param {Child[]} more Further buttons. */
  draw(label, stored, ...more) {
    const typed = this.draft.value;
    const isBehind = typed != null && typed.basedOn !== stored.version;
    const oninput = (/** @type {Event} */ event) => {
      this.draft.save({
        text: /** @type {HTMLTextAreaElement} */ (event.target).value,
        basedOn: this.draft.value?.basedOn ?? stored.version,
      });
      redraw();
    };
    const publish = isBehind
      ? `Replace version ${stored.version} with my draft`
      : `Publish as version ${stored.version + 1}`;
    // Until it is typed in, the box follows what is stored. After that a new default changes nothing.
    const box = { key: this.#edition, className: "editor", ariaLabel: label, rows: 20, spellcheck: false, oninput };
    return [
      h("textarea", { ...box, defaultValue: this.text(stored) }),
      isBehind && [
        note(
          "wait",
          `Version ${stored.version} was published after you began this draft, which does not have its changes.`,
        ),
        folded(`Version ${stored.version}`, block(json(stored.document))),
      ],
      h(
        "div",
        "row",
        more,
        action(publish, () => this.#publish(stored), "primary"),
        typed && [
          button("Discard the draft", () => this.#discard(), "quiet"),
          h("span", "muted", "A draft, kept in this browser."),
        ],
      ),
    ];
  }
}
