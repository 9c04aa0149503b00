"""The client. `sync.Praxa` is this one, run on a thread of its own."""

import asyncio
import contextlib
import functools
import inspect
import uuid
from collections import abc
from collections.abc import AsyncGenerator, Awaitable, Callable, Iterable, Mapping, Sequence
from typing import Any, Literal, ParamSpec, Self, TypedDict, Unpack
from urllib.parse import urlencode

from .errors import PraxaError, Refused, Unreachable, value_of
from .tools import Attempt, Json, Key, Request, Tool, by_name, log, tool
from .transport import Transport, route
from .types import (
    AskingRun,
    Batch,
    BatchRequest,
    BatchRetry,
    Budget,
    BudgetRequest,
    CallRecord,
    Case,
    CaseReport,
    ClaimedCall,
    Collection,
    CollectionRequest,
    Connection,
    ConnectionList,
    Decided,
    ErasedUser,
    Eval,
    EvalRequest,
    Event,
    File,
    Firing,
    ForkRequest,
    Identity,
    InboxItem,
    ItemResult,
    ItemStatus,
    LimitUse,
    MessageTaken,
    PendingApproval,
    PendingQuestion,
    Reported,
    RunPolicy,
    RunResource,
    Schedule,
    ScheduleRequest,
    SearchResults,
    SignedReceipt,
    Step,
    StepRequest,
)
from .verify import verify_receipt, verify_webhook

P = ParamSpec("P")
Functions = Iterable[Callable[..., Any]]
# True approves, False rejects, and None leaves the call to someone else.
Approver = Callable[[PendingApproval], bool | None | Awaitable[bool | None]]
# None leaves the question to someone else.
Answerer = Callable[[PendingQuestion], str | None | Awaitable[str | None]]
Listener = Callable[[Event], object]

CLAIM_WAIT_SECONDS = 20
# A result spares a person the question whether the write happened, so it is worth waiting long to give one.
REPORT_PATIENCE = 600


class Options(TypedDict, total=False):
    idempotency_key: str
    agent: str
    questions: bool
    context: Mapping[str, Any]
    policy: RunPolicy


def body_of(options: Options, members: Json) -> Json:
    if unknown := set(options) - set(Options.__annotations__):
        raise TypeError(f"There is no option {unknown.pop()!r}.")
    return {**members, "context": options.get("context"), "policy": options.get("policy")}


def offers_a_call(event: Event) -> bool:
    return event["type"] == "warning" and event["code"] == "waiting_caller"


async def settled(value: Any) -> Any:
    return await value if inspect.isawaitable(value) else value


async def unless_too_late(answer: Awaitable[object]) -> None:
    try:
        await answer
    except Refused as refusal:
        # Someone else was quicker, or the time ran out. The run's events will say.
        if refusal.status != 409:
            raise


class AsyncPraxa:
    """`url` and `api_key` default to PRAXA_URL and PRAXA_API_KEY. A request is retried for `patience` seconds."""

    tool = staticmethod(tool)
    verify_receipt = staticmethod(verify_receipt)
    verify_webhook = staticmethod(verify_webhook)

    def __init__(self, url: str | None = None, api_key: str | None = None, *, patience: float = 60) -> None:
        self._transport = Transport(url, api_key, patience)
        self._can_follow = False

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        await self._transport.http.aclose()

    async def request(self, method: str, path: str, body: Any = None, *, idempotency_key: str | None = None) -> Any:
        """Any route. It is retried, so use it only for what is safe to repeat."""
        if idempotency_key and not (idempotency_key.isascii() and idempotency_key.isprintable()):
            raise PraxaError("An idempotency key may have only printable ASCII characters.")
        return await self._transport.send(method, path, body, {"idempotency-key": idempotency_key or uuid.uuid4().hex})

    async def submit(self, task: str | Json, *, tools: Functions = (), **options: Unpack[Options]) -> RunResource:
        """Starts a task, and returns at once. `task` is its input, or the API's whole `task` object."""
        task = {"input": task} if isinstance(task, str) else dict(task)
        if functions := [each.declaration() for each in by_name(tools).values()]:
            if task.get("input") is None:
                raise TypeError("A task with tools needs an input.")
            task["functions"] = functions
        if "agent" in options:
            task["agentId"] = options["agent"]
        if "questions" in options:
            if task.get("input") is None:
                raise TypeError("A task with questions needs an input.")
            task["questions"] = options["questions"]
        return await self._start("execute", {"mode": "task", "task": task}, options)

    async def run(
        self,
        task: str | Json,
        *,
        tools: Functions = (),
        on_approval: Approver | None = None,
        on_question: Answerer | None = None,
        on_event: Listener | None = None,
        **options: Unpack[Options],
    ) -> RunResource:
        """Runs a task to its end, with `tools` running here. Returns the run, however it ended."""
        tools = list(tools)
        if on_question:
            options.setdefault("questions", True)
        await self._require_following()
        known, run_id = by_name(tools), (await self.submit(task, tools=tools, **options))["id"]
        working: list[asyncio.Task[None]] = []
        asked: set[str] = set()
        try:
            async with contextlib.aclosing(self.events(run_id)) as events:
                async for event in events:
                    if on_event:
                        await settled(on_event(event))
                    if known and offers_a_call(event):
                        if call := await self.claim(run_id=run_id, tools=list(known)):
                            working.append(asyncio.create_task(self._work(known[call["tool"]], call)))
                    elif on_approval and event["type"] == "approval.required":
                        await self._ask(on_approval, run_id, event["approvalId"])
                    elif on_question and event.get("code") == "waiting_input":
                        await self._answer(on_question, run_id, asked)
        finally:
            await asyncio.gather(*working)
        return await self.get(run_id)

    async def call(self, tool: str, arguments: Json | None = None, **options: Unpack[Options]) -> Any:
        """Calls SERVER.TOOL with no model, waits for any approval, and returns the tool's answer."""
        members: Json = {"tool": tool, "arguments": arguments or {}, "agentId": options.get("agent")}
        if "questions" in options:
            members["questions"] = options["questions"]
        await self._require_following()
        run = await self.wait((await self._start("calls", members, options))["id"])
        if "amendedArguments" in run:
            log.warning("A person changed the arguments of %s. Run %s has them as amendedArguments.", tool, run["id"])
        return value_of(run)

    async def me(self) -> Identity:
        """Who the key is, and what it may do."""
        identity: Identity = await self.request("GET", route("me"))
        return identity

    async def calls(self, run_id: str) -> list[CallRecord]:
        """Each call of the run and of its descendants, with what has become of it."""
        calls: list[CallRecord] = (await self.request("GET", route("runs", run_id, "calls")))["data"]
        return calls

    async def decision(self, approval_id: str) -> CallRecord:
        """What became of a call that waited for a person, and who decided."""
        call: CallRecord = await self.request("GET", route("approvals", approval_id, "decision"))
        return call

    async def limit(self, name: str, key: str | int = "") -> LimitUse:
        """How much of one of the pack's limits is used. `key` is a value of its `per`."""
        use: LimitUse = await self.request("GET", f"{route('limits', name)}?{urlencode({'key': key})}")
        return use

    async def budget(self, budget_id: str, user_id: str | None = None) -> Budget:
        """What a budget has spent, holds and has left, in all or for one user."""
        query = urlencode({"user_id": user_id} if user_id else {})
        budget: Budget = await self.request("GET", f"{route('budgets', budget_id)}?{query}")
        return budget

    async def put_budget(self, budget_id: str, budget: BudgetRequest) -> Budget:
        stored: Budget = await self.request("PUT", route("budgets", budget_id), budget)
        return stored

    async def steps(self, run_id: str) -> list[Step]:
        """The run's model calls."""
        steps: list[Step] = (await self.request("GET", route("runs", run_id, "steps")))["data"]
        return steps

    async def step_request(self, run_id: str, step: int) -> StepRequest:
        """What the model was sent at that step."""
        sent: StepRequest = await self.request("GET", route("runs", run_id, "steps", str(step), "request"))
        return sent

    async def fork(self, run_id: str, fork: ForkRequest) -> RunResource:
        """Starts a new run from one of this run's steps, and returns at once."""
        key = fork.get("idempotencyKey")
        run: RunResource = await self.request("POST", route("runs", run_id, "fork"), fork, idempotency_key=key)
        return run

    async def upload(self, name: str, content: bytes) -> File:
        file: File = await self.request("POST", f"{route('files')}?{urlencode({'name': name})}", content)
        return file

    async def put_collection(self, collection_id: str, collection: CollectionRequest) -> Collection:
        stored: Collection = await self.request("PUT", route("collections", collection_id), collection)
        return stored

    async def collection(self, collection_id: str) -> Collection:
        found: Collection = await self.request("GET", route("collections", collection_id))
        return found

    async def wait_collection(self, collection_id: str) -> Collection:
        """Returns the collection once it is indexed, or has an `error`."""
        while (found := await self.collection(collection_id))["status"] != "ready" and "error" not in found:
            await asyncio.sleep(0.5)
        return found

    async def search(self, collection_id: str, query: str, limit: int = 5) -> SearchResults:
        body = {"query": query, "limit": limit}
        found: SearchResults = await self.request("POST", route("collections", collection_id, "search"), body)
        return found

    async def delete_collection(self, collection_id: str) -> None:
        await self.request("DELETE", route("collections", collection_id))

    async def erase_user(self, user_id: str) -> ErasedUser:
        """Erases their runs' content, memories, connections and files."""
        erased: ErasedUser = await self.request("DELETE", route("users", user_id))
        return erased

    async def export_case(self, run_id: str) -> Case:
        """The run as one line of a file of cases."""
        case: Case = await self.request("GET", route("runs", run_id, "case"))
        return case

    async def submit_eval(self, request: EvalRequest) -> Eval:
        """Starts an evaluation, and returns at once."""
        made: Eval = await self.request("POST", route("evals"), request, idempotency_key=request.get("idempotencyKey"))
        return made

    async def evaluation(self, eval_id: str) -> Eval:
        found: Eval = await self.request("GET", route("evals", eval_id))
        return found

    async def wait_eval(self, eval_id: str) -> Eval:
        """Returns the evaluation once it has ended, or is paused with nothing running."""
        await self.wait_batch(eval_id)
        return await self.evaluation(eval_id)

    async def eval_cases(self, eval_id: str) -> list[CaseReport]:
        """Each case beside its baseline, regressions first."""
        return await self._all(route("evals", eval_id, "cases"), {})

    async def submit_batch(self, batch: BatchRequest) -> Batch:
        """Starts a batch, and returns at once."""
        made: Batch = await self.request("POST", route("batches"), batch, idempotency_key=batch.get("idempotencyKey"))
        return made

    async def batch(self, batch_id: str) -> Batch:
        batch: Batch = await self.request("GET", route("batches", batch_id))
        return batch

    async def wait_batch(self, batch_id: str) -> Batch:
        """Returns the batch once it has ended, or is paused with nothing running."""
        while True:
            batch = await self.batch(batch_id)
            if "completedAt" in batch or ("pausedReason" in batch and not batch["counts"]["running"]):
                return batch
            await asyncio.sleep(0.5)

    async def batch_results(self, batch_id: str, status: ItemStatus | None = None) -> list[ItemResult]:
        """What has become of its items so far, in their order."""
        query = {"format": "json", **({"status": status} if status else {})}
        return await self._all(route("batches", batch_id, "results"), query)

    async def _all(self, path: str, query: dict[str, str]) -> list[Any]:
        items: list[Any] = []
        while True:
            page = await self.request("GET", f"{path}?{urlencode({'limit': '200', **query})}")
            items += page["data"]
            if "nextCursor" not in page:
                return items
            query = {**query, "cursor": page["nextCursor"]}

    async def cancel_batch(self, batch_id: str) -> Batch:
        batch: Batch = await self.request("POST", route("batches", batch_id, "cancel"))
        return batch

    async def retry_batch(self, batch_id: str, retry: BatchRetry | None = None) -> Batch:
        """Runs again the failed items that made no write."""
        key = retry.get("idempotencyKey") if retry else None
        batch: Batch = await self.request("POST", route("batches", batch_id, "retry"), retry, idempotency_key=key)
        return batch

    async def schedule(self, schedule_id: str) -> Schedule:
        schedule: Schedule = await self.request("GET", route("schedules", schedule_id))
        return schedule

    async def put_schedule(self, schedule_id: str, schedule: ScheduleRequest) -> Schedule:
        stored: Schedule = await self.request("PUT", route("schedules", schedule_id), schedule)
        return stored

    async def pause_schedule(self, schedule_id: str, paused: bool = True) -> Schedule:
        """With False, it resumes."""
        schedule: Schedule = await self.request("PATCH", route("schedules", schedule_id), {"paused": paused})
        return schedule

    async def trigger_schedule(self, schedule_id: str, *, idempotency_key: str | None = None) -> Firing:
        path = route("schedules", schedule_id, "trigger")
        firing: Firing = await self.request("POST", path, idempotency_key=idempotency_key)
        return firing

    async def delete_schedule(self, schedule_id: str) -> None:
        await self.request("DELETE", route("schedules", schedule_id))

    async def connections(self, subject: str | None = None) -> ConnectionList:
        """The servers that need a connection, and the newest 200 connections that the caller may see, or that person's."""
        query = urlencode({"limit": 200} | ({"subject": subject} if subject else {}))
        listed: ConnectionList = await self.request("GET", f"/v1/connections?{query}")
        return listed

    async def connect(self, server: str) -> Connection:
        """Begins a connection. Send the person's browser to its `authorizationUrl`."""
        begun: Connection = await self.request("POST", route("connections"), {"server": server})
        return begun

    async def finish_connection(self, *, state: str, code: str, iss: str | None = None) -> Connection:
        """Takes the members of the address that the browser came back to."""
        returned = {"state": state, "code": code, "iss": iss}
        made: Connection = await self.request("POST", route("connections", "finish"), returned)
        return made

    async def disconnect(self, connection_id: str) -> None:
        """One that is gone already counts as revoked."""
        try:
            await self.request("DELETE", route("connections", connection_id))
        except Refused as refusal:
            if refusal.problem["status"] != 404:
                raise

    async def get(self, run_id: str) -> RunResource:
        run: RunResource = await self.request("GET", route("runs", run_id))
        return run

    async def wait(self, run_id: str) -> RunResource:
        """Returns the run once it has ended."""
        while True:
            run: RunResource = await self._transport.send("GET", route("runs", run_id), headers={"prefer": "wait=30"})
            if "completedAt" in run:
                return run

    def events(self, run_id: str, after: int = 0) -> AsyncGenerator[Event, None]:
        """Each event once, up to the terminal one, through lost connections."""
        return self._transport.events(run_id, after)

    async def cancel(self, run_id: str, reason: str | None = None) -> RunResource:
        run: RunResource = await self.request("POST", route("runs", run_id, "cancel"), {"reason": reason})
        return run

    async def approvals(self) -> list[InboxItem]:
        """All that waits for a person, newest first."""
        return await self._all(route("approvals"), {})

    async def approve(self, run_id: str, approval_id: str) -> Decided:
        return await self._decide(run_id, "approve", {"action_digest": approval_id, "decision": "approved"})

    async def reject(self, run_id: str, approval_id: str) -> Decided:
        return await self._decide(run_id, "approve", {"action_digest": approval_id, "decision": "rejected"})

    async def decide(
        self,
        approval_id: str,
        decision: Literal["approved", "rejected"],
        *,
        reason: str | None = None,
        arguments: Json | None = None,
    ) -> Decided:
        """The model is told the `reason`. With `arguments`, a call with those is made instead, and ruled on afresh."""
        body = {"decision": decision, "reason": reason, "arguments": arguments}
        decided: Decided = await self.request("POST", route("approvals", approval_id, "decision"), body)
        return decided

    async def asking_run(self, approval_id: str) -> AskingRun:
        """The task, the context and the steps of the run that asks."""
        run: AskingRun = await self.request("GET", route("approvals", approval_id, "run"))
        return run

    async def send_message(
        self,
        run_id: str,
        text: str = "",
        *,
        tool_call_id: str | None = None,
        decline: bool = False,
        idempotency_key: str | None = None,
    ) -> MessageTaken:
        """Answers the run's question, or steers it if it has none."""
        path, body = route("runs", run_id, "messages"), {"text": text, "toolCallId": tool_call_id, "decline": decline}
        taken: MessageTaken = await self.request("POST", path, body, idempotency_key=idempotency_key)
        return taken

    async def reconcile(
        self,
        run_id: str,
        call_id: str,
        outcome: Literal["happened", "not_happened"],
        *,
        attempt: int,
        result: Any = None,
    ) -> Decided:
        finding = {"toolCallId": call_id, "outcome": outcome, "attempt": attempt, "result": result}
        return await self._decide(run_id, "reconcile", finding)

    async def receipt(self, run_id: str) -> SignedReceipt:
        signed: SignedReceipt = await self.request("GET", route("runs", run_id, "receipt"))
        return signed

    async def receipt_keys(self) -> Json:
        keys: Json = await self.request("GET", "/.well-known/jwks.json")
        return keys

    async def claim(
        self, *, run_id: str | None = None, tools: Sequence[str] | None = None, wait_seconds: int = 0
    ) -> ClaimedCall | None:
        wanted = {"runId": run_id, "tools": tools, "waitSeconds": min(wait_seconds, CLAIM_WAIT_SECONDS)}
        call: ClaimedCall | None = await self.request("POST", route("calls", "claim"), wanted)
        return call

    async def report(self, call: ClaimedCall, /, **finding: Any) -> Reported:
        """Give one of `result`, `error` and `unknown=True`."""
        path = route("runs", call["runId"], "calls", call["toolCallId"], "result")
        body = {"claim": call["claim"], **finding}
        reported: Reported = await self._transport.send("POST", path, body, patience=REPORT_PATIENCE)
        return reported

    async def serve(self, tools: Functions, *, concurrency: int = 4) -> None:
        """Runs these functions for any run that calls them, until cancelled. Those under way are finished first."""
        known, places = by_name(tools), asyncio.Semaphore(concurrency)
        working: set[asyncio.Task[None]] = set()
        try:
            while True:
                await places.acquire()
                call = await self._next_call(list(known))
                task = asyncio.create_task(self._work(known[call["tool"]], call))
                working.add(task)
                task.add_done_callback(working.discard)
                task.add_done_callback(lambda _: places.release())
        finally:
            await asyncio.gather(*working)

    def guard(
        self,
        function: Callable[P, Any],
        *,
        key: Key = None,
        context: Mapping[str, Any] | None = None,
        ignore: abc.Collection[str] = (),
    ) -> Callable[P, Awaitable[Any]]:
        """Returns a function that asks first, and runs once for each value of `key`, which is given its arguments."""
        guarded_tool = Tool(function, ignore)

        async def finish(attempt: Attempt) -> None:
            await attempt.run_async()
            await self._report(attempt)

        @functools.wraps(function)
        async def guarded(*args: P.args, **kwargs: P.kwargs) -> Any:
            leave = await self._leave(guarded_tool, guarded_tool.request(key, args, kwargs), context)
            if not isinstance(leave, Attempt):
                return leave
            # Once begun it ends and is reported, even if its caller stops waiting.
            await asyncio.shield(finish(leave))
            return leave.outcome()

        return guarded

    async def _require_following(self) -> None:
        """Otherwise the work would start, and look refused."""
        self._can_follow = self._can_follow or "runs:read" in (await self.me())["scopes"]
        if not self._can_follow:
            raise PraxaError("Waiting for a run takes the scope runs:read, which this key lacks. Nothing was started.")

    async def _start(self, kind: str, members: Json, options: Options) -> RunResource:
        body, key = body_of(options, members), options.get("idempotency_key")
        run: RunResource = await self.request("POST", route(kind), body, idempotency_key=key)
        return run

    async def _decide(self, run_id: str, verb: str, body: Json) -> Decided:
        decided: Decided = await self.request("POST", route("runs", run_id, verb), body)
        return decided

    async def _ask(self, approver: Approver, run_id: str, approval_id: str) -> None:
        for pending in (await self.get(run_id)).get("pendingApprovals", []):
            if pending["approvalId"] != approval_id:
                continue
            # A plain function may wait for a person, and must not hold up the functions that are running.
            approves = await settled(await asyncio.to_thread(approver, pending))
            if approves is not None and not isinstance(approves, bool):
                raise TypeError(f"on_approval must return True, False or None, and not {approves!r}.")
            if approves is not None:
                await unless_too_late((self.approve if approves else self.reject)(run_id, approval_id))

    async def _answer(self, answerer: Answerer, run_id: str, asked: set[str]) -> None:
        for pending in (await self.get(run_id)).get("pendingQuestions", []):
            if pending["toolCallId"] in asked:
                continue
            asked.add(pending["toolCallId"])
            if (text := await settled(await asyncio.to_thread(answerer, pending))) is not None:
                await unless_too_late(self.send_message(run_id, text, tool_call_id=pending["toolCallId"]))

    async def _leave(self, tool: Tool, request: Request, context: Mapping[str, Any] | None) -> Any:
        """An attempt to make, or else the result that is recorded."""
        await self._require_following()
        # With no description or schema, so that editing them does not make a rerun a different request.
        body = {"function": tool.traits, "arguments": request.arguments}
        run = await self._start("calls", body, {"idempotency_key": request.idempotency_key, "context": context or {}})
        if "completedAt" not in run:
            async with contextlib.aclosing(self.events(run["id"])) as events:
                async for event in events:
                    if offers_a_call(event) and (call := await self.claim(run_id=run["id"])):
                        return Attempt(tool, call, request)
                    if event["type"] == "approval.required":
                        log.warning("%s has asked for approval, in run %s.", tool.name, run["id"])
                    elif event.get("code") == "outcome_unknown":
                        log.warning("%s has asked a person whether it happened, in run %s.", tool.name, run["id"])
            run = await self.get(run["id"])
        return tool.recorded(value_of(run))

    async def _next_call(self, tools: list[str]) -> ClaimedCall:
        while True:
            try:
                if call := await self.claim(tools=tools, wait_seconds=CLAIM_WAIT_SECONDS):
                    return call
            except (Unreachable, Refused) as error:
                if isinstance(error, Refused) and not error.problem["retryable"]:
                    raise
                log.warning("No call can be claimed now: %s", error)
                await asyncio.sleep(1)

    async def _work(self, tool: Tool, call: ClaimedCall) -> None:
        attempt = Attempt(tool, call)
        await attempt.run_async()
        if attempt.error:
            log.warning("%s failed, in run %s.", tool.name, call["runId"], exc_info=attempt.error)
        await self._report(attempt)

    async def _report(self, attempt: Attempt) -> None:
        """The function has run, so a failure here must not look like its own. The deadline then asks a person."""
        try:
            await self.report(attempt.call, **attempt.finding())
        except (Unreachable, Refused) as error:
            log.error(
                "The outcome of %s in run %s is not recorded: %s", attempt.tool.name, attempt.call["runId"], error
            )
