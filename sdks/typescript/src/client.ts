import { createHash, randomUUID } from "node:crypto";
import { setTimeout as sleep } from "node:timers/promises";
import type { JSONWebKeySet } from "jose";
import { NothingHappened, PraxaError, Refused, valueOf } from "./errors.js";
import { attempt, byName, declaration, leftAGuard, type Finding, type Given, type Tool } from "./tools.js";
import { mayPass, route, Transport, type Api } from "./transport.js";

type Run = Api["RunResource"];
/** A task's input, or the API's whole `task` object. */
export type Task = string | Api["Task"];

export interface Options {
  idempotencyKey?: string;
  agent?: string;
  /** Whether the model and its tools may ask a person. `onQuestion` turns it on. */
  questions?: boolean;
  context?: Record<string, unknown>;
  policy?: Api["RunPolicy"];
}

export interface RunOptions extends Options {
  tools?: Tool[];
  /** True approves, false rejects, and undefined leaves the call to someone else. */
  onApproval?(pending: Api["PendingApproval"]): boolean | undefined | Promise<boolean | undefined>;
  /** Undefined leaves the question to someone else. */
  onQuestion?(pending: Api["PendingQuestion"]): string | undefined | Promise<string | undefined>;
  onEvent?(event: Api["Event"]): unknown;
}

const CLAIM_WAIT_SECONDS = 20;
/** A result spares a person the question whether the write happened, so it is worth waiting long to give one. */
const REPORT_PATIENCE_MS = 600_000;

const offersACall = (event: Api["Event"]) => event.type === "warning" && event.code === "waiting_caller";

/** Someone else was quicker, or the time ran out. The run's events will say. */
function unlessTooLate(error: unknown) {
  if (!(error instanceof Refused && error.problem.status === 409)) throw error;
}

function refuseOptions(unknown: object) {
  const [name] = Object.keys(unknown);
  if (name) throw new PraxaError(`There is no option ${name}.`);
}

export class Praxa {
  readonly #transport: Transport;
  #canFollow = false;

  /** `url` and `apiKey` default to PRAXA_URL and PRAXA_API_KEY. A request is retried for `patienceMs`. */
  constructor({
    url = process.env.PRAXA_URL || "http://127.0.0.1:7420",
    apiKey = process.env.PRAXA_API_KEY ?? "",
    patienceMs = 60_000,
    ...unknown
  } = {}) {
    refuseOptions(unknown);
    this.#transport = new Transport(url, apiKey.trim(), patienceMs);
  }

  /** Any route. It is retried, so use it only for what is safe to repeat. */
  async request<T>(
    method: string,
    path: string,
    body?: unknown,
    idempotencyKey: string = randomUUID(),
    signal?: AbortSignal,
  ): Promise<T> {
    if (/[^ -~]/.test(idempotencyKey))
      throw new PraxaError("An idempotency key may have only printable ASCII characters.");
    return this.#transport.send(method, path, body, { headers: { "idempotency-key": idempotencyKey }, signal });
  }

  /** Starts a task, and returns at once. */
  async submit(given: Task, { tools = [], ...options }: Options & { tools?: Tool[] } = {}): Promise<Run> {
    const task = typeof given === "string" ? { input: given } : given;
    if (tools.length && task.input == null) throw new PraxaError("A task with tools needs an input.");
    const functions = tools.length ? { functions: [...byName(tools).values()].map(declaration) } : {};
    const agent = options.agent ? { agentId: options.agent } : {};
    if (options.questions && task.input == null) throw new PraxaError("A task with questions needs an input.");
    const questions = options.questions === undefined ? {} : { questions: options.questions };
    return this.#start("execute", { mode: "task", task: { ...task, ...functions, ...agent, ...questions } }, options);
  }

  /** Runs a task to its end, with `tools` running here. Returns the run, however it ended. */
  async run(task: Task, { onApproval, onQuestion, onEvent, ...options }: RunOptions = {}): Promise<Run> {
    if (onQuestion) options.questions ??= true;
    await this.#requireFollowing();
    const [known, { id }] = [byName(options.tools ?? []), await this.submit(task, options)];
    const [working, failing, asked] = [[] as Promise<unknown>[], new AbortController(), new Set<string>()];
    const workOnce = async () => {
      const call = await this.claim({ runId: id, tools: [...known.keys()] });
      if (call) await this.#work(known, call);
    };
    try {
      for await (const event of this.events(id, 0, failing.signal)) {
        await onEvent?.(event);
        if (known.size && offersACall(event)) working.push(workOnce().catch((error) => failing.abort(error)));
        else if (onApproval && event.type === "approval.required") await this.#ask(onApproval, id, event.approvalId);
        else if (onQuestion && event.type === "warning" && event.code === "waiting_input")
          await this.#answer(onQuestion, id, asked);
      }
    } finally {
      await Promise.all(working);
    }
    return this.get(id);
  }

  /** Calls SERVER.TOOL with no model, waits for any approval, and returns the tool's answer. */
  async call(tool: string, given: Record<string, unknown> = {}, options: Options = {}): Promise<unknown> {
    await this.#requireFollowing();
    const { id } = await this.#start(
      "calls",
      { tool, arguments: given, agentId: options.agent, questions: options.questions },
      options,
    );
    const run = await this.wait(id);
    if (run.amendedArguments)
      console.warn(`A person changed the arguments of ${tool}. Run ${id} has them as amendedArguments.`);
    return valueOf(run);
  }

  /** Who the key is, and what it may do. */
  me(): Promise<Api["Identity"]> {
    return this.request("GET", route("me"));
  }

  /** Each call of the run and of its descendants, with what has become of it. */
  async calls(runId: string): Promise<Api["CallRecord"][]> {
    return (await this.request<Api["Page_CallRecord"]>("GET", route("runs", runId, "calls"))).data;
  }

  /** What became of a call that waited for a person, and who decided. */
  decision(approvalId: string): Promise<Api["CallRecord"]> {
    return this.request("GET", route("approvals", approvalId, "decision"));
  }

  /** How much of one of the pack's limits is used. `key` is a value of its `per`. */
  limit(name: string, key: string | number = ""): Promise<Api["LimitUse"]> {
    return this.request("GET", `${route("limits", name)}?key=${encodeURIComponent(key)}`);
  }

  /** What a budget has spent, holds and has left, in all or for one user. */
  budget(budgetId: string, userId?: string): Promise<Api["Budget"]> {
    return this.request(
      "GET",
      `${route("budgets", budgetId)}?${new URLSearchParams(userId ? { user_id: userId } : {})}`,
    );
  }

  putBudget(budgetId: string, budget: Api["BudgetRequest"]): Promise<Api["Budget"]> {
    return this.request("PUT", route("budgets", budgetId), budget);
  }

  /** The run's model calls. */
  async steps(runId: string): Promise<Api["Step"][]> {
    return (await this.request<Api["Page_Step"]>("GET", route("runs", runId, "steps"))).data;
  }

  /** What the model was sent at that step. */
  stepRequest(runId: string, step: number): Promise<Api["StepRequest"]> {
    return this.request("GET", route("runs", runId, "steps", String(step), "request"));
  }

  /** Starts a new run from one of this run's steps, and returns at once. */
  fork(runId: string, fork: Api["ForkRequest"]): Promise<Api["RunResource"]> {
    return this.request("POST", route("runs", runId, "fork"), fork, fork.idempotencyKey ?? undefined);
  }

  upload(name: string, content: Blob | Uint8Array<ArrayBuffer>): Promise<Api["File"]> {
    return this.request("POST", `${route("files")}?${new URLSearchParams({ name })}`, new Blob([content]));
  }

  putCollection(collectionId: string, collection: Api["CollectionRequest"]): Promise<Api["Collection"]> {
    return this.request("PUT", route("collections", collectionId), collection);
  }

  collection(collectionId: string): Promise<Api["Collection"]> {
    return this.request("GET", route("collections", collectionId));
  }

  /** Returns the collection once it is indexed, or has an `error`. */
  async waitCollection(collectionId: string): Promise<Api["Collection"]> {
    for (;;) {
      const found = await this.collection(collectionId);
      if (found.status === "ready" || found.error) return found;
      await sleep(500);
    }
  }

  search(collectionId: string, query: string, limit = 5): Promise<Api["SearchResults"]> {
    return this.request("POST", route("collections", collectionId, "search"), { query, limit });
  }

  deleteCollection(collectionId: string): Promise<void> {
    return this.request("DELETE", route("collections", collectionId));
  }

  /** Erases their runs' content, memories, connections and files. */
  eraseUser(userId: string): Promise<Api["ErasedUser"]> {
    return this.request("DELETE", route("users", userId));
  }

  /** The run as one line of a file of cases. */
  exportCase(runId: string): Promise<Api["Case"]> {
    return this.request("GET", route("runs", runId, "case"));
  }

  /** Starts an evaluation, and returns at once. */
  submitEval(request: Api["EvalRequest"]): Promise<Api["Eval"]> {
    return this.request("POST", route("evals"), request, request.idempotencyKey ?? undefined);
  }

  evaluation(evalId: string): Promise<Api["Eval"]> {
    return this.request("GET", route("evals", evalId));
  }

  /** Returns the evaluation once it has ended, or is paused with nothing running. */
  async waitEval(evalId: string): Promise<Api["Eval"]> {
    await this.waitBatch(evalId);
    return this.evaluation(evalId);
  }

  /** Each case beside its baseline, regressions first. */
  evalCases(evalId: string): Promise<Api["CaseReport"][]> {
    return this.#all(route("evals", evalId, "cases"));
  }

  /** Starts a batch, and returns at once. */
  submitBatch(batch: Api["BatchRequest"]): Promise<Api["Batch"]> {
    return this.request("POST", route("batches"), batch, batch.idempotencyKey ?? undefined);
  }

  batch(batchId: string): Promise<Api["Batch"]> {
    return this.request("GET", route("batches", batchId));
  }

  /** Returns the batch once it has ended, or is paused with nothing running. */
  async waitBatch(batchId: string): Promise<Api["Batch"]> {
    for (;;) {
      const batch = await this.batch(batchId);
      if (batch.completedAt || (batch.pausedReason && !batch.counts.running)) return batch;
      await sleep(500);
    }
  }

  /** What has become of its items so far, in their order. */
  batchResults(batchId: string, status?: Api["ItemStatus"]): Promise<Api["ItemResult"][]> {
    return this.#all(route("batches", batchId, "results"), { format: "json", ...(status && { status }) });
  }

  async #all<Item>(path: string, filter: Record<string, string> = {}): Promise<Item[]> {
    const [items, query] = [[] as Item[], new URLSearchParams({ ...filter, limit: "200" })];
    for (;;) {
      const page = await this.request<{ data: Item[]; nextCursor?: string }>("GET", `${path}?${query}`);
      items.push(...page.data);
      if (!page.nextCursor) return items;
      query.set("cursor", page.nextCursor);
    }
  }

  cancelBatch(batchId: string): Promise<Api["Batch"]> {
    return this.request("POST", route("batches", batchId, "cancel"));
  }

  /** Runs again the failed items that made no write. */
  retryBatch(batchId: string, retry: Api["BatchRetry"] = {}): Promise<Api["Batch"]> {
    return this.request("POST", route("batches", batchId, "retry"), retry, retry.idempotencyKey ?? undefined);
  }

  schedule(scheduleId: string): Promise<Api["Schedule"]> {
    return this.request("GET", route("schedules", scheduleId));
  }

  putSchedule(scheduleId: string, schedule: Api["ScheduleRequest"]): Promise<Api["Schedule"]> {
    return this.request("PUT", route("schedules", scheduleId), schedule);
  }

  /** With false, it resumes. */
  pauseSchedule(scheduleId: string, paused = true): Promise<Api["Schedule"]> {
    return this.request("PATCH", route("schedules", scheduleId), { paused });
  }

  triggerSchedule(scheduleId: string, idempotencyKey?: string): Promise<Api["Firing"]> {
    return this.request("POST", route("schedules", scheduleId, "trigger"), undefined, idempotencyKey);
  }

  deleteSchedule(scheduleId: string): Promise<void> {
    return this.request("DELETE", route("schedules", scheduleId));
  }

  /** The servers that need a connection, and the newest 200 connections that the caller may see, or that person's. */
  connections(subject?: string): Promise<Api["ConnectionList"]> {
    return this.request("GET", `/v1/connections?${new URLSearchParams({ limit: "200", ...(subject && { subject }) })}`);
  }

  /** Begins a connection. Send the person's browser to its `authorizationUrl`. */
  connect(server: string): Promise<Api["Connection"]> {
    return this.request("POST", route("connections"), { server });
  }

  /** Takes the members of the address that the browser came back to. */
  finishConnection(returned: Api["ConnectionReturn"]): Promise<Api["Connection"]> {
    return this.request("POST", route("connections", "finish"), returned);
  }

  /** One that is gone already counts as revoked. */
  async disconnect(connectionId: string): Promise<void> {
    await this.request("DELETE", route("connections", connectionId)).catch((error: unknown) => {
      if (!(error instanceof Refused && error.problem.status === 404)) throw error;
    });
  }

  get(runId: string): Promise<Run> {
    return this.request("GET", route("runs", runId));
  }

  /** Returns the run once it has ended. */
  async wait(runId: string): Promise<Run> {
    for (;;) {
      const run = await this.#transport.send<Run>("GET", route("runs", runId), undefined, {
        headers: { prefer: "wait=30" },
      });
      if (run.completedAt) return run;
    }
  }

  /** Each event once, up to the terminal one, through lost connections. */
  events(runId: string, after = 0, signal?: AbortSignal): AsyncGenerator<Api["Event"]> {
    return this.#transport.events(runId, after, signal);
  }

  cancel(runId: string, reason?: string): Promise<Run> {
    return this.request("POST", route("runs", runId, "cancel"), { reason });
  }

  /** All that waits for a person, newest first. */
  approvals(): Promise<Api["InboxItem"][]> {
    return this.#all(route("approvals"));
  }

  approve(runId: string, approvalId: string): Promise<Api["Decided"]> {
    return this.request("POST", route("runs", runId, "approve"), { action_digest: approvalId, decision: "approved" });
  }

  reject(runId: string, approvalId: string): Promise<Api["Decided"]> {
    return this.request("POST", route("runs", runId, "approve"), { action_digest: approvalId, decision: "rejected" });
  }

  /** The model is told the `reason`. With `arguments`, a call with those is made instead, and ruled on afresh. */
  decide(approvalId: string, decision: Api["DecisionRequest"]): Promise<Api["Decided"]> {
    return this.request("POST", route("approvals", approvalId, "decision"), decision);
  }

  /** The task, the context and the steps of the run that asks. */
  askingRun(approvalId: string): Promise<Api["AskingRun"]> {
    return this.request("GET", route("approvals", approvalId, "run"));
  }

  /** Answers the run's question, or steers it if it has none. */
  sendMessage(runId: string, message: string | Api["MessageRequest"]): Promise<Api["MessageTaken"]> {
    const { idempotencyKey, ...body } =
      typeof message === "string" ? ({ text: message } as Api["MessageRequest"]) : message;
    return this.request("POST", route("runs", runId, "messages"), body, idempotencyKey ?? undefined);
  }

  reconcile(runId: string, finding: Api["ReconcileRequest"] & { attempt: number }): Promise<Api["Decided"]> {
    return this.request("POST", route("runs", runId, "reconcile"), finding);
  }

  receipt(runId: string): Promise<Api["SignedReceipt"]> {
    return this.request("GET", route("runs", runId, "receipt"));
  }

  receiptKeys(): Promise<JSONWebKeySet> {
    return this.request("GET", "/.well-known/jwks.json");
  }

  claim(wanted: Api["ClaimRequest"] = {}, signal?: AbortSignal): Promise<Api["ClaimedCall"] | undefined> {
    const waitSeconds = Math.min(wanted.waitSeconds ?? 0, CLAIM_WAIT_SECONDS);
    return this.request("POST", route("calls", "claim"), { ...wanted, waitSeconds }, randomUUID(), signal);
  }

  report({ runId, toolCallId, claim }: Api["ClaimedCall"], finding: Finding): Promise<Api["Reported"]> {
    const path = route("runs", runId, "calls", toolCallId, "result");
    return this.#transport.send("POST", path, { claim, ...finding }, { patienceMs: REPORT_PATIENCE_MS });
  }

  /** Runs these functions for any run that calls them, until `signal` aborts. Those under way are finished first. */
  async serve(
    tools: Tool[],
    { concurrency = 4, signal, ...unknown }: { concurrency?: number; signal?: AbortSignal } = {},
  ): Promise<void> {
    refuseOptions(unknown);
    const [known, working] = [byName(tools), new Set<Promise<unknown>>()];
    try {
      while (!signal?.aborted) {
        const call = await this.claim({ tools: [...known.keys()], waitSeconds: CLAIM_WAIT_SECONDS }, signal).catch(
          (error) => {
            if (signal?.aborted) return;
            if (!mayPass(error)) throw error;
            console.warn(`No call can be claimed now: ${error}`);
            return sleep(1000, undefined);
          },
        );
        if (!call) continue;
        const work = this.#work(known, call).finally(() => working.delete(work));
        if (working.add(work).size >= concurrency) await Promise.race(working);
      }
    } finally {
      await Promise.all(working);
    }
  }

  /** Returns a function that asks first, and runs once for each value of `key`, which is given its arguments. */
  guard<Arguments, Result>(
    tool: Tool<Arguments, Result>,
    {
      key = () => randomUUID(),
      context,
      ...unknown
    }: { key?: (given: Arguments) => string | number; context?: Options["context"] } = {},
  ): (given: Arguments) => Promise<Result> {
    refuseOptions(unknown);
    // With no description, so that rewording it does not make a rerun a different request.
    const declared = { ...declaration(tool), description: "" };
    return async (given) => {
      const [named, sent] = [key(given), JSON.stringify(given)];
      if (named == null)
        throw new PraxaError(`The key of ${tool.name} is ${named}, which would make all its calls one.`);
      const idempotencyKey = `guard-${createHash("sha256")
        .update(JSON.stringify([tool.name, String(named)]))
        .digest("hex")}`;
      await this.#requireFollowing();
      const run = await this.#start(
        "calls",
        { function: declared, arguments: sent && JSON.parse(sent) },
        { idempotencyKey, context },
      );
      for await (const event of run.completedAt ? [] : this.events(run.id)) {
        const call = offersACall(event) && (await this.claim({ runId: run.id }));
        if (!call) continue;
        const { value, failure } = await this.#attempt(tool, call, { given, sent });
        if (failure?.error instanceof NothingHappened) leftAGuard.add(failure.error);
        if (failure) throw failure.error;
        return value as Result;
      }
      return valueOf(run.completedAt ? run : await this.get(run.id)) as Result;
    };
  }

  /** Otherwise the work would start, and look refused. */
  async #requireFollowing() {
    this.#canFollow ||= (await this.me()).scopes.includes("runs:read");
    if (!this.#canFollow)
      throw new PraxaError("Waiting for a run takes the scope runs:read, which this key lacks. Nothing was started.");
  }

  async #start(kind: string, members: object, { idempotencyKey, context, policy, ...rest }: Options): Promise<Run> {
    delete rest.agent;
    delete rest.questions;
    refuseOptions(rest);
    return this.request("POST", route(kind), { ...members, context, policy }, idempotencyKey);
  }

  async #ask(approver: NonNullable<RunOptions["onApproval"]>, runId: string, approvalId: string) {
    const pending = (await this.get(runId)).pendingApprovals?.find((each) => each.approvalId === approvalId);
    const approves = pending && (await approver(pending));
    if (approves === undefined) return;
    if (typeof approves !== "boolean") throw new PraxaError("onApproval must return true, false or undefined.");
    await (approves ? this.approve(runId, approvalId) : this.reject(runId, approvalId)).catch(unlessTooLate);
  }

  async #answer(answerer: NonNullable<RunOptions["onQuestion"]>, runId: string, asked: Set<string>) {
    for (const pending of (await this.get(runId)).pendingQuestions ?? []) {
      const { toolCallId } = pending;
      const text = asked.has(toolCallId) ? undefined : await answerer(pending);
      asked.add(toolCallId);
      if (text !== undefined) await this.sendMessage(runId, { text, toolCallId }).catch(unlessTooLate);
    }
  }

  async #work(known: Map<string, Tool>, call: Api["ClaimedCall"]) {
    const { failure } = await this.#attempt(known.get(call.tool)!, call);
    if (failure) console.warn(`${call.tool} failed, in run ${call.runId}.`, failure.error);
  }

  async #attempt(tool: Tool, call: Api["ClaimedCall"], given?: Given) {
    const outcome = await attempt(tool, call, given);
    // The function has run, so a failure here must not look like its own. The deadline then asks a person.
    await this.report(call, outcome.finding).catch((error) =>
      console.error(`The outcome of ${call.tool} in run ${call.runId} is not recorded: ${error}`),
    );
    return outcome;
  }
}
