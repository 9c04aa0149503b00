// Requests that are sent again until they are answered, and event streams that resume.

import { setTimeout as sleep } from "node:timers/promises";
import { createParser } from "eventsource-parser";
import { PraxaError, Refused, Unreachable } from "./errors.js";
import type { components } from "./schema.js";

/** The API's shapes, by name. */
export type Api = components["schemas"];
export type Sending = { headers?: Record<string, string>; patienceMs?: number; signal?: AbortSignal };

const TERMINAL = ["response.final", "request.failed", "request.cancelled"];
/** Above the longest wait that this package asks for, and far above a stream's heartbeat. */
const SILENCE_MS = 60_000;

export const route = (...segments: string[]) => `/v1/${segments.map(encodeURIComponent).join("/")}`;

export const mayPass = (error: unknown) =>
  error instanceof Unreachable || (error instanceof Refused && error.problem.retryable);

class Retries {
  #pauseMs = 100;
  #firstFailure?: number;

  constructor(readonly patienceMs: number) {}

  /** Throws the error, unless it may pass and there is time to wait for that. */
  async after(thrown: unknown, signal?: AbortSignal) {
    signal?.throwIfAborted();
    const error =
      thrown instanceof PraxaError ? thrown : new Unreachable("The gateway cannot be reached.", { cause: thrown });
    this.#firstFailure ??= performance.now();
    this.#pauseMs = Math.min(this.#pauseMs * 2, 5000);
    const asked = error instanceof Refused ? (error.problem.retryAfterMs ?? 0) : 0;
    const waitMs = Math.max(asked, (this.#pauseMs * (1 + Math.random())) / 2);
    if (!mayPass(error) || performance.now() + waitMs > this.#firstFailure + this.patienceMs) throw error;
    await sleep(waitMs, undefined, { signal });
  }
}

export class Transport {
  readonly #url: string;
  readonly #apiKey: string;

  constructor(
    url: string,
    apiKey: string,
    readonly patienceMs: number,
  ) {
    if (!/^[!-~]+$/.test(apiKey)) throw new PraxaError("Pass an apiKey, or set PRAXA_API_KEY to one.");
    [this.#url, this.#apiKey] = [new URL(url).href.replace(/\/$/, ""), apiKey];
  }

  async send<T>(
    method: string,
    path: string,
    value: unknown,
    { headers, patienceMs = 0, signal }: Sending = {},
  ): Promise<T> {
    const retries = new Retries(Math.max(patienceMs, this.patienceMs));
    const body = value instanceof Blob ? value : JSON.stringify(value);
    for (;;) {
      try {
        let text = "";
        for await (const piece of this.#read(path, { method, body, headers }, signal)) text += piece;
        return text ? JSON.parse(text) : undefined!;
      } catch (error) {
        await retries.after(error, signal);
      }
    }
  }

  async *events(runId: string, after: number, signal?: AbortSignal): AsyncGenerator<Api["Event"]> {
    let retries = new Retries(this.patienceMs);
    for (;;) {
      try {
        const parsed: Api["Event"][] = [];
        const parser = createParser({ onEvent: ({ data }) => parsed.push(JSON.parse(data)) });
        let isEmpty = true;
        for await (const piece of this.#read(
          route("runs", runId, "events"),
          { headers: { "last-event-id": String(after) } },
          signal,
        )) {
          [retries, isEmpty] = [new Retries(this.patienceMs), false];
          parser.feed(piece);
          for (const event of parsed.splice(0)) {
            after = event.sequence;
            yield event;
            if (TERMINAL.includes(event.type)) return;
          }
        }
        // A stream that starts past the run's end is empty, and so is one whose gateway was stopping.
        if (isEmpty && (await this.send<Api["RunResource"]>("GET", route("runs", runId), undefined)).completedAt)
          return;
        throw new Unreachable("The stream ended before its run did.");
      } catch (error) {
        await retries.after(error, signal);
      }
    }
  }

  async *#read(path: string, init: RequestInit, signal?: AbortSignal): AsyncGenerator<string> {
    signal?.throwIfAborted();
    const ending = new AbortController();
    const end = () => ending.abort();
    const silence = setTimeout(end, SILENCE_MS).unref();
    signal?.addEventListener("abort", end);
    try {
      const headers = { ...init.headers, authorization: `Bearer ${this.#apiKey}` };
      const response = await fetch(this.#url + path, { ...init, headers, signal: ending.signal });
      if (!response.ok) throw await failureOf(response);
      for await (const piece of response.body?.pipeThrough(new TextDecoderStream()) ?? []) {
        silence.refresh();
        yield piece;
      }
    } finally {
      clearTimeout(silence);
      signal?.removeEventListener("abort", end);
    }
  }
}

async function failureOf(response: Response): Promise<PraxaError> {
  const problem = await response.json().catch(() => undefined);
  if (problem?.code && problem.detail) return new Refused(problem);
  const message = `${new URL(response.url).host} answered HTTP ${response.status}.`;
  return response.status >= 500 ? new Unreachable(message) : new PraxaError(`${message} Is it a Praxa gateway?`);
}
