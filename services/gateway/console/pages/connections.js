import { button, confirmed, describe } from "../actions.js";
import { get, path, persist, remove, send } from "../api.js";
import { badge, card, empty, heading, note, table } from "../dom.js";
import { time } from "../format.js";
import { pagedTable } from "../lists.js";
import { live, liveList } from "../live.js";
import { sectionTabs } from "../sections.js";
import { may, session } from "../session.js";

/** @param {string} server */
async function connect(server) {
  /** @type {Api["Connection"]} */
  const { authorizationUrl } = await persist(() => send("POST", "/v1/connections", { server }));
  location.assign(authorizationUrl ?? "");
}

/** @type {Column<Api["ConnectableServer"]>[]} */
const SERVERS = [
  ["Server", ({ name }) => name],
  ["Calls are made as", ({ auth }) => (auth === "user" ? "Each person" : "One account for the tenant"), "wide"],
  ["Status", ({ status }) => badge(status ?? "not_connected")],
  [
    "",
    ({ name, auth, status }) =>
      auth === "user" || may("admin")
        ? button(status ? "Connect again" : "Connect", () => connect(name), status === "connected" ? "" : "primary", {
            ariaLabel: status ? `Connect again to ${name}` : `Connect ${name}`,
          })
        : "An administrator connects it",
    "number",
  ],
];

/** @type {Column<Api["Connection"]>[]} */
const CONNECTIONS = [
  ["Server", ({ server }) => server],
  ["For", ({ auth, subject }) => (auth === "user" ? subject : `The tenant, by ${subject}`)],
  ["Scopes", ({ scopes }) => scopes.join(" ") || "–", "wide"],
  ["Status", ({ status }) => badge(status)],
  ["Made", ({ createdAt }) => time(createdAt), "unbroken"],
  [
    "",
    ({ id, auth, subject, server }) =>
      (may("admin") || (auth === "user" && subject === session.me?.subject)) &&
      confirmed("Revoke", `No run uses it for ${server} again.`, () => remove(path`/v1/connections/${id}`), "Revoked."),
    "number",
  ],
];

/**
 * The authorization server has sent the browser back. After a failure the address stays, so that signing in as the
 * right person, or pasting it at the terminal, can still finish it.
 * @param {URLSearchParams} query
 */
async function finish(query) {
  const { code, state, iss, error, error_description: why } = Object.fromEntries(query);
  if (!code) return note("bad", `The authorization server refused: ${why ?? error}`);
  try {
    /** @type {Api["Connection"]} */
    const { server } = await persist(() => send("POST", "/v1/connections/finish", { code, state, iss }));
    history.replaceState(null, "", "#/settings/connections");
    return note("good", `${server} is connected. Runs that waited for it go on.`);
  } catch (cause) {
    return note("bad", describe(cause));
  }
}

/** @type {PageOpener} */
export async function connectionsPage({ query, signal }) {
  const outcome = query.has("state") && (await finish(query));
  /** @returns {Promise<Api["ConnectionList"]>} */
  const load = () => get("/v1/connections", { limit: "1" });
  const [connectable, list] = await Promise.all([live(signal, load), liveList(signal, "/v1/connections")]);
  return () => {
    const { servers } = connectable.value;
    const wanted = servers.find(({ name, status }) => name === query.get("server") && status !== "connected");
    return [
      heading("Settings"),
      sectionTabs("Settings", "/settings/connections"),
      outcome,
      wanted && note("wait", `A run needs ${wanted.name}. You are signed in as ${session.me?.subject}.`),
      servers.length
        ? card(
            "Servers that need a connection",
            table(SERVERS, servers, ({ name }) => name),
          )
        : empty("No server needs a connection.", "A tool server that takes OAuth is listed here."),
      list.value.data.length > 0 &&
        card(
          "Connections",
          pagedTable(list, CONNECTIONS, ({ id }) => id, null),
        ),
    ];
  };
}
