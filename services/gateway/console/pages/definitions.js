// Agents and schemas, of which each change is a new version.

import { button, confirmed, dialog, form } from "../actions.js";
import { get, isStatus, path, remove, send } from "../api.js";
import { block, card, empty, heading, input, link, note, select } from "../dom.js";
import { Editor } from "../editor.js";
import { json, time } from "../format.js";
import { filters, pagedTable } from "../lists.js";
import { live, liveList } from "../live.js";
import { sectionTabs } from "../sections.js";

/** @type {Record<string, { one: string, member: string, blank: object, purpose: string }>} */
const KINDS = {
  agents: {
    one: "agent",
    member: "definition",
    blank: { description: "", instructions: "" },
    purpose: "An agent is a named set of instructions, tools and limits.",
  },
  schemas: {
    one: "schema",
    member: "schema",
    blank: { type: "object", properties: {} },
    purpose: "A schema holds a run's answer to a shape.",
  },
};

/** @type {PageOpener} */
export async function definitionsPage({ id: kind, signal }) {
  const [{ one, member, purpose }, list] = [KINDS[kind], await liveList(signal, `/v1/${kind}`)];
  /** @type {Column<any>[]} */
  const columns = [
    ["Name", (each) => link(path`/catalog/${kind}/${each.id}`, each.id)],
    ["Description", (each) => String(each[member].description || "–"), "wide"],
    ["Version", (each) => each.version, "number"],
    ["Changed", (each) => time(each.createdAt), "unbroken"],
  ];
  const name = input("Name", "id", {
    required: true,
    pattern: "[A-Za-z0-9][A-Za-z0-9._:\\-]{0,127}",
    title: "Letters, digits and . _ : -",
  });
  const begin = () =>
    dialog(`New ${one}`, () => form("Next", ({ id }) => (location.hash = path`#/catalog/${kind}/${id}`), name));
  return () => [
    heading("Catalog", button(`New ${one}`, begin, "primary")),
    sectionTabs("Catalog", `/catalog/${kind}`),
    pagedTable(list, columns, (each) => each.id, empty(`No ${kind}.`, purpose)),
  ];
}

/** @param {string} kind @param {Visit} visit @returns {ReturnType<PageOpener>} */
export async function definitionPage(kind, visit) {
  const [{ one, member, blank }, own] = [KINDS[kind], path`/v1/${kind}/${visit.id}`];
  /** @param {string | null} [version] */
  const read = (version) =>
    get(own, { version }).then(
      (found) => ({ version: found.version, document: found[member], createdAt: found.createdAt }),
      (error) => (isStatus(error, 404) ? { version: 0, document: blank, createdAt: null } : Promise.reject(error)),
    );
  const source = await live(visit.signal, async () => {
    const [current, wanted] = [await read(), Number(visit.query.get("version"))];
    return { current, earlier: wanted && wanted !== current.version ? await read(`${wanted}`) : null };
  });
  const editor = new Editor(`${kind}/${visit.id}`, { read, write: (text) => send("PUT", own, text) });
  const erase = confirmed(
    "Delete",
    `New runs cannot use this ${one}. Its versions stay readable.`,
    () => remove(own),
    "Deleted.",
  );

  return () => {
    const { current, earlier } = source.value;
    const older = Array.from({ length: Math.max(current.version - 1, 0) }, (_, index) => current.version - 1 - index);
    const versions = [["", "Current"], ...older.map((version) => [`${version}`, `Version ${version}`])];
    return [
      heading(visit.id, current.version > 0 && erase),
      older.length > 0 && filters(visit, select("Version", "version", versions, visit.query.get("version"))),
      earlier && !earlier.version && note("wait", "There is no such version."),
      earlier?.version
        ? card(`Version ${earlier.version}, of ${time(earlier.createdAt)}`, block(json(earlier.document)))
        : card(
            current.version
              ? `Version ${current.version}, of ${time(current.createdAt)}`
              : `No ${one} has this name yet`,
            editor.draw(`The ${one}`, current),
          ),
    ];
  };
}
