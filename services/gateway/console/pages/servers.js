import { button, confirmed, dialog, done, form } from "../actions.js";
import { get, path, persist, remove, send } from "../api.js";
import { badge, card, checkboxes, code, empty, facts, heading, input, link, note, select, table } from "../dom.js";
import { live } from "../live.js";
import { sectionTabs } from "../sections.js";
import { h } from "../view.js";

/** @type {Column<Api["Tool"]>[]} */
const TOOLS = [
  ["Tool", (tool) => code(tool.name)],
  ["Description", (tool) => tool.description.slice(0, 300) || "–", "wide"],
  ["Trusted as", (tool) => (tool.readOnly ? "read-only" : tool.idempotent ? "safe to repeat" : "a write"), "unbroken"],
  ["With no rule", (tool) => badge(tool.defaultTier)],
];

const AUTHS = [
  ["", "None"],
  ["user", "Each person connects their own account"],
  ["tenant", "One account for the tenant"],
];

/** @param {Api["ToolServer"]} [server] Absent for a new one. @param {string[]} [taken] */
function edit(server, taken = []) {
  const save = async (/** @type {Record<string, string>} */ values) => {
    const { name, url, authorization, trust, auth, clientId, clientSecret, timeout } = values;
    if (taken.includes(name)) throw new Error(`There is a server named ${name} already.`);
    const body = {
      url,
      headers: authorization ? { Authorization: authorization } : {},
      trustAnnotations: Boolean(trust),
      auth: auth || undefined,
      oauth: auth
        ? { ...server?.oauth, clientId: clientId || undefined, clientSecret: clientSecret || undefined }
        : undefined,
      timeoutSeconds: Number(timeout) || undefined,
      maxResultBytes: server?.maxResultBytes,
    };
    await persist(() => send("PUT", path`/v1/tool-servers/${name}`, body));
    done(`Saved. New runs are offered the tools of ${name}${auth ? ", once it is connected" : ""}.`);
  };
  const fields = [
    input("Name", "name", { required: true, defaultValue: server?.name ?? "", readOnly: Boolean(server) }),
    input("URL", "url", {
      type: "url",
      required: true,
      defaultValue: server?.url ?? "",
      placeholder: "https://crm.example.com/mcp",
    }),
    input("Authorization header", "authorization", { type: "password", placeholder: "Optional" }),
    Boolean(server?.headerNames.length) &&
      note("wait", `Saving drops its stored headers: ${server?.headerNames.join(", ")}.`),
    select("OAuth", "auth", AUTHS, server?.auth),
    h(
      "div",
      "row",
      input("OAuth client id", "clientId", { defaultValue: server?.oauth?.clientId ?? "", placeholder: "Optional" }),
      input("Its secret", "clientSecret", {
        type: "password",
        placeholder: server?.oauth?.clientId ? "Enter it again" : "Optional",
      }),
    ),
    input("Timeout in seconds", "timeout", {
      type: "number",
      min: "1",
      max: "600",
      defaultValue: String(server?.timeoutSeconds ?? ""),
      placeholder: "60",
    }),
    checkboxes(
      "Trust",
      "trust",
      [["yes", "Believe which of its tools only read"]],
      server?.trustAnnotations ? ["yes"] : [],
    ),
  ];
  dialog(server ? "Replace the server" : "New tool server", () => form("Save", save, fields));
}

/** @type {PageOpener} */
export async function serversPage({ signal }) {
  /** @returns {Promise<[Api["ToolList"], Page<Api["ToolServer"]>]>} */
  const load = () => Promise.all([get("/v1/tools"), get("/v1/tool-servers")]);
  const source = await live(signal, load, 10_000);
  return () => {
    const [{ data, servers = [] }, own] = source.value;
    const toolsOf = (/** @type {string} */ name) => data.filter((tool) => tool.name.startsWith(`${name}.`));
    const drawn = servers.map(({ name, error, needsConnection, leftOut = [] }) => {
      const settings = own.data.find((server) => server.name === name);
      const erase = () => remove(path`/v1/tool-servers/${name}`);
      return h(
        "section",
        { key: name, className: "card" },
        h(
          "div",
          "spread",
          h("h2", "row", name, badge(needsConnection ? "not_connected" : error ? "unreachable" : "healthy")),
          settings &&
            h(
              "div",
              "row",
              button("Replace", () => edit(settings)),
              confirmed("Remove", `No run calls ${name} again.`, erase, "Removed."),
            ),
        ),
        facts([
          ["Set by", settings ? "This tenant" : "The operator"],
          ["URL", settings?.url],
        ]),
        needsConnection
          ? note("wait", link("/settings/connections", "Connect it"), " to see its tools.")
          : error && note("bad", error),
        leftOut.map((why) => note("wait", why)),
        toolsOf(name).length > 0 && table(TOOLS, toolsOf(name), (tool) => tool.name),
      );
    });
    return [
      heading(
        "Catalog",
        button(
          "New tool server",
          () =>
            edit(
              undefined,
              servers.map(({ name }) => name),
            ),
          "primary",
        ),
      ),
      sectionTabs("Catalog", "/catalog/servers"),
      drawn.length ? drawn : empty("No tool servers.", "Add an MCP server, and runs are offered its tools."),
      card("Built in", table(TOOLS, toolsOf("praxa"))),
    ];
  };
}
