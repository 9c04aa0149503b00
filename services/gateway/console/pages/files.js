import { button, confirmed, dialog, done, download, form } from "../actions.js";
import { get, nullIfMissing, once, path, remove, request, send } from "../api.js";
import { card, code, empty, heading, input, link, note } from "../dom.js";
import { bytes, number, time } from "../format.js";
import { pagedTable } from "../lists.js";
import { liveList } from "../live.js";
import { sectionTabs } from "../sections.js";
import { may } from "../session.js";
import { h } from "../view.js";

const MAX_BYTES = 16 << 20;
const MAX_SHOWN_CHARACTERS = 200_000;

/** @type {Column<Api["File"]>[]} */
const COLUMNS = [
  [
    "Name",
    (file) => [
      link(path`/catalog/files/${file.id}`, file.name),
      file.warning && h("div", "muted", `Note that ${file.warning}.`),
      file.unusable && h("div", "alarm", `No run can use it: ${file.unusable}`),
    ],
  ],
  ["Id", (file) => code(file.id)],
  ["Type", (file) => file.mediaType, "unbroken"],
  ["Size", (file) => bytes(file.bytes), "number"],
  ["Added", (file) => time(file.createdAt), "unbroken"],
  [
    "",
    (file) =>
      may("execute:write") &&
      confirmed(
        "Delete",
        `A run that uses “${file.name}” goes on without it.`,
        () => remove(path`/v1/files/${file.id}`),
        "Deleted.",
      ),
    "number",
  ],
];

/** @type {PageOpener} */
export async function filesPage({ signal }) {
  /** @type {List<Api["File"]>} */
  const list = await liveList(signal, "/v1/files");
  const upload = async (/** @type {unknown} */ _, /** @type {FormData} */ all) => {
    const [file, known] = [/** @type {File} */ (all.get("file")), new Set(list.value.data.map(({ id }) => id))];
    if (file.size > MAX_BYTES)
      throw new Error(`This file has ${bytes(file.size)}, and one may have ${bytes(MAX_BYTES)}.`);
    const findOut = async () =>
      (await get("/v1/files")).data.find(
        (/** @type {Api["File"]} */ each) => each.name === file.name && !known.has(each.id),
      );
    await once(() => send("POST", path`/v1/files?name=${file.name}`, file), findOut);
    done(`Uploaded ${file.name}.`);
  };
  const begin = () =>
    dialog("Upload a file", () => form("Upload", upload, input("File", "file", { type: "file", required: true })));
  return () => [
    heading("Catalog", may("execute:write") && button("Upload a file", begin, "primary")),
    sectionTabs("Catalog", "/catalog/files"),
    pagedTable(
      list,
      COLUMNS,
      (file) => file.id,
      empty("No files.", "A run can read text, office documents, PDFs and images."),
    ),
  ];
}

/** A file's text as a model gets it, a page at a time. @type {PageOpener} */
export async function filePage({ id, query }) {
  const route = path`/v1/files/${id}`;
  /** @type {Api["File"]} */
  const file = await get(route);
  const blob = file.unusable ? null : await request(`${route}/text`).catch(nullIfMissing);
  const [whole, page] = [(await blob?.text()) ?? "", Number(query.get("page")) || 1];
  const text = file.pages ? (whole.split("\f")[page - 1] ?? "") : whole;
  const turn = (/** @type {number} */ to, /** @type {string} */ label) =>
    to >= 1 && to <= (file.pages ?? 0) && link(path`/catalog/files/${id}?page=${String(to)}`, label);
  return () => [
    heading(
      file.name,
      button("Download", async () => download(file.name, await request(`${route}/content`))),
    ),
    file.unusable && note("bad", `No run can use it: ${file.unusable}`),
    file.warning && note("wait", `Note that ${file.warning}.`),
    card(
      file.pages ? `Page ${number(page)} of ${number(file.pages)}` : "Its text",
      h("p", "prose", text.slice(0, MAX_SHOWN_CHARACTERS).trim() || "There is no text here."),
      text.length > MAX_SHOWN_CHARACTERS && h("p", "muted", "Download the file for the rest."),
      h("div", "row", turn(page - 1, "Previous page"), turn(page + 1, "Next page")),
    ),
  ];
}
