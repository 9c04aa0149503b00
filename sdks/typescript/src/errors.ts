import type { Api } from "./transport.js";

export class PraxaError extends Error {
  override name = this.constructor.name;
}

/** The gateway answered with an error. */
export class Refused extends PraxaError {
  constructor(readonly problem: Api["Problem"]) {
    super(`${problem.detail} (${problem.code})`);
  }
}

/** The gateway stayed away. The request may have taken effect, so repeat it with the same key. */
export class Unreachable extends PraxaError {}

/** A webhook or a receipt is not what its signature covers. */
export class NotVerified extends PraxaError {}

/** Throw it from a function that has certainly changed nothing. Any other error leaves a write in doubt. */
export class NothingHappened extends Error {
  override name = "NothingHappened";
}

/** A call's run ended without a result. */
export class CallFailed extends PraxaError {
  constructor(readonly run: Api["RunResource"]) {
    super(run.failure?.message ?? "The call was cancelled.");
  }
}

/** Policy denied the call, or a person rejected it. */
export class Denied extends CallFailed {}

/** The call may have taken effect, and nobody said whether it did. */
export class OutcomeUnknown extends CallFailed {}

export function valueOf(run: Api["RunResource"]): unknown {
  if (run.status === "completed") return run.result?.value;
  if (run.outcome === "outcome_unknown") throw new OutcomeUnknown(run);
  throw run.failure?.code === "authorization_failed" ? new Denied(run) : new CallFailed(run);
}
