"""The client, for code with no event loop, or inside another's."""

import asyncio
import contextlib
import functools
import inspect
import threading
from collections.abc import Awaitable, Callable, Collection, Iterator, Mapping
from typing import Any, Concatenate, ParamSpec, Self, TypeVar

from .client import AsyncPraxa
from .tools import Attempt, Key, Tool, tool
from .types import Event
from .verify import verify_receipt, verify_webhook

P = ParamSpec("P")
R = TypeVar("R")


def blocking(method: Callable[Concatenate[AsyncPraxa, P], Awaitable[R]]) -> Callable[Concatenate["Praxa", P], R]:
    def call(self: "Praxa", /, *args: P.args, **kwargs: P.kwargs) -> R:
        return self._block(method(self._client, *args, **kwargs))

    functools.update_wrapper(call, method)
    return call


class Praxa:
    """It has `AsyncPraxa`'s methods, without `await`. Threads may share one."""

    _loop: asyncio.AbstractEventLoop

    tool = staticmethod(tool)
    verify_receipt = staticmethod(verify_receipt)
    verify_webhook = staticmethod(verify_webhook)

    def __init__(self, url: str | None = None, api_key: str | None = None, *, patience: float = 60) -> None:
        self._client = AsyncPraxa(url, api_key, patience=patience)
        self._thread = threading.Thread()
        self._starting = threading.Lock()

    request = blocking(AsyncPraxa.request)
    submit = blocking(AsyncPraxa.submit)
    run = blocking(AsyncPraxa.run)
    call = blocking(AsyncPraxa.call)
    me = blocking(AsyncPraxa.me)
    calls = blocking(AsyncPraxa.calls)
    decision = blocking(AsyncPraxa.decision)
    limit = blocking(AsyncPraxa.limit)
    budget = blocking(AsyncPraxa.budget)
    put_budget = blocking(AsyncPraxa.put_budget)
    steps = blocking(AsyncPraxa.steps)
    step_request = blocking(AsyncPraxa.step_request)
    fork = blocking(AsyncPraxa.fork)
    upload = blocking(AsyncPraxa.upload)
    put_collection = blocking(AsyncPraxa.put_collection)
    collection = blocking(AsyncPraxa.collection)
    wait_collection = blocking(AsyncPraxa.wait_collection)
    search = blocking(AsyncPraxa.search)
    delete_collection = blocking(AsyncPraxa.delete_collection)
    erase_user = blocking(AsyncPraxa.erase_user)
    export_case = blocking(AsyncPraxa.export_case)
    submit_eval = blocking(AsyncPraxa.submit_eval)
    evaluation = blocking(AsyncPraxa.evaluation)
    wait_eval = blocking(AsyncPraxa.wait_eval)
    eval_cases = blocking(AsyncPraxa.eval_cases)
    submit_batch = blocking(AsyncPraxa.submit_batch)
    batch = blocking(AsyncPraxa.batch)
    wait_batch = blocking(AsyncPraxa.wait_batch)
    batch_results = blocking(AsyncPraxa.batch_results)
    cancel_batch = blocking(AsyncPraxa.cancel_batch)
    retry_batch = blocking(AsyncPraxa.retry_batch)
    schedule = blocking(AsyncPraxa.schedule)
    put_schedule = blocking(AsyncPraxa.put_schedule)
    pause_schedule = blocking(AsyncPraxa.pause_schedule)
    trigger_schedule = blocking(AsyncPraxa.trigger_schedule)
    delete_schedule = blocking(AsyncPraxa.delete_schedule)
    connections = blocking(AsyncPraxa.connections)
    connect = blocking(AsyncPraxa.connect)
    finish_connection = blocking(AsyncPraxa.finish_connection)
    disconnect = blocking(AsyncPraxa.disconnect)
    get = blocking(AsyncPraxa.get)
    wait = blocking(AsyncPraxa.wait)
    cancel = blocking(AsyncPraxa.cancel)
    approvals = blocking(AsyncPraxa.approvals)
    approve = blocking(AsyncPraxa.approve)
    reject = blocking(AsyncPraxa.reject)
    decide = blocking(AsyncPraxa.decide)
    asking_run = blocking(AsyncPraxa.asking_run)
    send_message = blocking(AsyncPraxa.send_message)
    reconcile = blocking(AsyncPraxa.reconcile)
    receipt = blocking(AsyncPraxa.receipt)
    receipt_keys = blocking(AsyncPraxa.receipt_keys)
    claim = blocking(AsyncPraxa.claim)
    report = blocking(AsyncPraxa.report)
    serve = blocking(AsyncPraxa.serve)

    def events(self, run_id: str, after: int = 0) -> Iterator[Event]:
        """Each event once, up to the terminal one, through lost connections."""
        events = self._client.events(run_id, after)
        try:
            while event := self._block(anext(events, None)):
                yield event
        finally:
            if self._loop.is_running():
                asyncio.run_coroutine_threadsafe(events.aclose(), self._loop)

    def guard(
        self,
        function: Callable[P, R],
        *,
        key: Key = None,
        context: Mapping[str, Any] | None = None,
        ignore: Collection[str] = (),
    ) -> Callable[P, R]:
        """Returns a function that asks first, and runs once for each value of `key`, which is given its arguments."""
        if inspect.iscoroutinefunction(inspect.unwrap(function)):
            raise TypeError("Guard an async function with AsyncPraxa.")
        guarded_tool = Tool(function, ignore)

        @functools.wraps(function)
        def guarded(*args: P.args, **kwargs: P.kwargs) -> Any:
            request = guarded_tool.request(key, args, kwargs)
            leave = self._block(self._client._leave(guarded_tool, request, context))
            if not isinstance(leave, Attempt):
                return leave
            # On the caller's thread, with its transaction and its framework's context.
            leave.run()
            self._block(self._client._report(leave))
            return leave.outcome()

        return guarded

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._block(self._client.close())
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    def _block(self, work: Awaitable[R]) -> R:
        # Started late, so that a client which is made before a server forks its workers still works in them.
        with self._starting:
            if self._thread.ident is None:
                self._loop = asyncio.new_event_loop()
                self._thread = threading.Thread(target=self._loop.run_forever, name="praxa", daemon=True)
                self._thread.start()
        if not self._thread.is_alive() or threading.current_thread() is self._thread:
            raise RuntimeError("This client is closed, was used before a fork, or was called from its own callback.")
        ended = threading.Event()

        async def awaited() -> R:
            try:
                return await work
            finally:
                ended.set()

        future = asyncio.run_coroutine_threadsafe(awaited(), self._loop)
        try:
            return future.result()
        finally:
            # After Ctrl-C, functions that are under way finish and report. A second Ctrl-C leaves them.
            if future.cancel():
                with contextlib.suppress(KeyboardInterrupt):
                    ended.wait()
