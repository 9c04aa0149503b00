// The menus, which offer only what the credential opens.

import { tabs } from "./dom.js";
import { may } from "./session.js";

/**
 * A section's pages, each with its route, its name and its scope.
 * @type {Record<string, [string, string, Api["Scope"]][]>}
 */
export const SECTIONS = {
  Runs: [
    ["/runs", "All", "runs:read"],
    ["/runs/batches", "Batches", "runs:read"],
    ["/runs/schedules", "Schedules", "runs:read"],
    ["/runs/evals", "Evaluations", "runs:read"],
  ],
  Inbox: [["/inbox", "Inbox", "approvals:write"]],
  Usage: [
    ["/usage", "Spend", "usage:read"],
    ["/usage/budgets", "Budgets", "usage:read"],
  ],
  Policy: [["/policy", "Policy", "admin"]],
  Catalog: [
    ["/catalog/agents", "Agents", "admin"],
    ["/catalog/servers", "Tool servers", "admin"],
    ["/catalog/schemas", "Schemas", "admin"],
    ["/catalog/files", "Files", "runs:read"],
    ["/catalog/collections", "Collections", "runs:read"],
    ["/catalog/memories", "Memories", "runs:read"],
  ],
  Tools: [["/tools", "Tools", "audit:read"]],
  Settings: [
    ["/settings/keys", "Keys", "admin"],
    ["/settings/webhooks", "Webhooks", "webhooks:write"],
    ["/settings/connections", "Connections", "execute:write"],
  ],
};

/** @param {string} section */
export const openPages = (section) => SECTIONS[section].filter(([, , scope]) => may(scope));

/** @param {string} section @param {string} current */
export const sectionTabs = (section, current) => tabs(openPages(section), current);

/** @param {string} route */
export const scopeOf = (route) =>
  Object.values(SECTIONS)
    .flat()
    .find(([start]) => route.startsWith(start))?.[2];
