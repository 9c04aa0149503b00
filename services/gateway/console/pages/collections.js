import { button, confirmed, dialog, done, form } from "../actions.js";
import { get, nullIfMissing, path, persist, remove, send } from "../api.js";
import { badge, card, checkboxes, empty, facts, heading, input, link, note, table } from "../dom.js";
import { counted, number, time } from "../format.js";
import { pagedTable } from "../lists.js";
import { firstRows, live, liveList } from "../live.js";
import { drawPassage } from "../passages.js";
import { sectionTabs } from "../sections.js";
import { may } from "../session.js";
import { h, redraw } from "../view.js";

const MAX_OFFERED = 200;
const MAX_SHOWN = 500;

/** `ready` is also the state of a call, which reads otherwise. @param {string} status */
const state = (status) => badge(status === "ready" ? "indexed" : status);

/** @param {Api["Collection"]} collection */
function progress({ progress: { files, indexedFiles, failedFiles, passages, embeddedPassages } }) {
  const embedded = embeddedPassages == null ? "" : `, ${number(embeddedPassages)} embedded`;
  return `${number(indexedFiles - failedFiles)} of ${counted(files, "file")}, ${counted(passages, "passage")}${embedded}`;
}

/** @param {Api["Collection"]} [collection] Absent for a new one. */
async function edit(collection) {
  const own = new Map(collection?.files?.map(({ fileId, name }) => [fileId, name]));
  /** @type {{ data: Api["File"][] }} */
  const { data } = await firstRows("/v1/files", {}, MAX_OFFERED);
  const others = data.filter((file) => file.textTokens != null && !own.has(file.id));
  const save = async (/** @type {Record<string, string>} */ { id, description }, /** @type {FormData} */ all) => {
    const route = path`/v1/collections/${id}`;
    if (!collection && (await get(route).catch(nullIfMissing)))
      throw new Error(`There is a collection named ${id} already.`);
    const body = { description, fileIds: all.getAll("file"), openToPeople: all.has("open") };
    await persist(() => send("PUT", route, body));
    location.hash = path`#/catalog/collections/${id}`;
    done("Saved.");
  };
  const fields = [
    input("Name", "id", { required: true, defaultValue: collection?.id ?? "", readOnly: Boolean(collection) }),
    input("What a model is told of it", "description", { defaultValue: collection?.description ?? "" }),
    checkboxes(
      "Access",
      "open",
      [["yes", "People who sign in may search it, and read its files"]],
      collection?.openToPeople ? ["yes"] : [],
    ),
    checkboxes("Files", "file", [...own, ...new Map(others.map(({ id, name }) => [id, name]))], [...own.keys()]),
  ];
  dialog(collection ? "Change the collection" : "New collection", () => form("Save", save, fields));
}

/** @type {Column<Api["Collection"]>[]} */
const COLUMNS = [
  ["Collection", ({ id }) => link(path`/catalog/collections/${id}`, id)],
  ["Status", ({ status }) => state(status)],
  ["Indexed", progress, "wide"],
  ["People", ({ openToPeople }) => (openToPeople ? "Open" : "Closed")],
];

/** @type {Column<Api["CollectedFile"]>[]} */
const FILES = [
  ["File", ({ fileId, name }) => link(path`/catalog/files/${fileId}`, name), "wide"],
  ["Passages", ({ passages, error }) => (error ? h("span", "alarm", error) : String(passages ?? "–")), "number"],
];

/** @type {PageOpener} */
export async function collectionsPage({ signal }) {
  const list = await liveList(signal, "/v1/collections");
  return () => [
    heading("Catalog", may("admin") && button("New collection", () => edit(), "primary")),
    sectionTabs("Catalog", "/catalog/collections"),
    pagedTable(list, COLUMNS, ({ id }) => id, empty("No collections.", "A run can search a collection of files.")),
  ];
}

/** @type {PageOpener} */
export async function collectionPage({ id, signal }) {
  const route = path`/v1/collections/${id}`;
  /** @type {{ value: Api["Collection"] }} */
  const source = await live(signal, () => get(route), 2000);
  /** @type {Api["SearchResults"] | undefined} */
  let found;
  const search = async (/** @type {Record<string, string>} */ { query }) => {
    found = await send("POST", `${route}/search`, { query });
    redraw();
  };
  const erase = async () => {
    await remove(route);
    location.hash = "#/catalog/collections";
  };
  return () => {
    const { status, description, openToPeople, updatedAt, error, files } = source.value;
    return [
      heading(
        id,
        may("admin") && [
          button("Change", () => edit(source.value)),
          confirmed("Delete", "Runs that name it are refused from now on. Its files stay.", erase, "Deleted."),
        ],
      ),
      error && note("bad", `Its passages are found by words alone for now. ${error}`),
      card(
        null,
        description && h("p", "prose", description),
        facts([
          ["Status", state(status)],
          ["Indexed", progress(source.value)],
          ["People", openToPeople ? "Open" : "Closed"],
          ["Changed", time(updatedAt)],
        ]),
      ),
      may("execute:write") &&
        card(
          "Try a search",
          form("Search", search, input("Query", "query", { required: true, maxLength: 4000 })),
          found?.warning && note("wait", found.warning),
          found && (found.data.length ? found.data.map(drawPassage) : h("p", "muted", "Nothing fits.")),
        ),
      files?.length ? table(FILES, files.slice(0, MAX_SHOWN), ({ fileId }) => fileId) : null,
      (files?.length ?? 0) > MAX_SHOWN && h("p", "muted", `These are its first ${MAX_SHOWN} files.`),
    ];
  };
}
