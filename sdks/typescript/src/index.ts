export * from "./client.js";
export {
  CallFailed,
  Denied,
  NothingHappened,
  NotVerified,
  OutcomeUnknown,
  PraxaError,
  Refused,
  Unreachable,
} from "./errors.js";
export { tool, type Tool } from "./tools.js";
export type { Api } from "./transport.js";
export * from "./verify.js";
