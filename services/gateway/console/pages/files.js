import { button, confirmed, dialog, done, download, form } from "../actions.js";
import { get, once, path, remove, request, send } from "../api.js";
import { code, empty, heading, input } from "../dom.js";
import { bytes, time } from "../format.js";
import { pagedTable } from "../lists.js";
import { liveList } from "../live.js";
import { sectionTabs } from "../sections.js";
import { may } from "../session.js";
import { h } from "../view.js";

const MAX_BYTES = 16 << 20;

/** @type {Column<Api["File"]>[]} */
const COLUMNS = [
  [
    "Name",
    (file) => [
      button(file.name, async () => download(file.name, await request(path`/v1/files/${file.id}/content`)), "link"),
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
    pagedTable(list, COLUMNS, (file) => file.id, empty("No files.", "A run can read text, images and PDFs.")),
  ];
}
