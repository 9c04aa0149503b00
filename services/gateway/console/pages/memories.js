import { button, confirmed, dialog, done, form } from "../actions.js";
import { get, once, path, persist, remove, send } from "../api.js";
import { empty, heading, input, link, select, textarea } from "../dom.js";
import { counted, time } from "../format.js";
import { filters, pagedTable } from "../lists.js";
import { liveList } from "../live.js";
import { sectionTabs } from "../sections.js";
import { may } from "../session.js";
import { h } from "../view.js";

const SCOPES = [
  ["user", "A user"],
  ["conversation", "A conversation"],
  ["organization", "An organization"],
];

/** @type {Column<Api["Memory"]>[]} */
const COLUMNS = [
  ["Memory", (memory) => h("p", "prose", memory.text), "wide"],
  ["About", (memory) => `${memory.scope} ${memory.scopeId}`],
  [
    "Saved",
    ({ runId, createdAt }) => (runId ? link(path`/runs/${runId}`, time(createdAt)) : time(createdAt)),
    "unbroken",
  ],
  [
    "",
    (memory) =>
      may("runs:write") &&
      confirmed("Erase", "No run recalls it again.", () => remove(path`/v1/memories/${memory.id}`), "Erased."),
    "number",
  ],
];

/** @param {Record<string, string>} values */
async function save({ scope, scopeId, text }) {
  const findOut = async () =>
    (await get("/v1/memories", { scope, scope_id: scopeId })).data.find(
      (/** @type {Api["Memory"]} */ memory) => memory.text === text,
    );
  await once(() => send("POST", "/v1/memories", { scope, scopeId, text }), findOut);
  done("Saved.");
}

function eraseUser() {
  const erase = async (/** @type {Record<string, string>} */ { user }) => {
    /** @type {Api["ErasedUser"]} */
    const { runs, memories, connections, files } = await persist(() => send("DELETE", path`/v1/users/${user}`));
    const counts = [counted(runs, "run"), counted(memories, "memory", "memories"), counted(connections, "connection")];
    done(`Erased ${counts.join(", ")} and ${counted(files, "file")}.`);
  };
  const fields = [
    h("p", {}, "Their runs' content, memories, connections and files are erased for good. Open runs are cancelled."),
    input("The user's id", "user", { required: true }),
  ];
  dialog("Erase a user", () => form("Erase for good", erase, fields));
}

/** @type {PageOpener} */
export async function memoriesPage(visit) {
  const { query } = visit;
  const list = await liveList(visit.signal, "/v1/memories", () => Object.fromEntries(query));
  const fields = [
    h("div", "row", select("About", "scope", SCOPES), input("Its id", "scopeId", { required: true })),
    textarea("What to remember", "text", { maxLength: 2000 }),
  ];
  const controls = filters(
    visit,
    select("About", "scope", [["", "Anything"], ...SCOPES], query.get("scope")),
    input("Its id", "scope_id", { defaultValue: query.get("scope_id") ?? "" }),
  );
  return () => [
    heading(
      "Catalog",
      may("admin") && button("Erase a user", eraseUser),
      may("execute:write") &&
        button("New memory", () => dialog("New memory", () => form("Save", save, fields)), "primary"),
    ),
    sectionTabs("Catalog", "/catalog/memories"),
    controls,
    pagedTable(
      list,
      COLUMNS,
      (memory) => memory.id,
      empty(query.size ? "No memory matches." : "No memories.", "A run recalls those that bear on its task."),
    ),
  ];
}
