"""Requests that are sent again until they are answered, and event streams that resume."""

import asyncio
import contextlib
import json
import os
import random
import time
from collections.abc import AsyncGenerator, Mapping
from typing import Any
from urllib.parse import quote

import httpx

from .errors import PraxaError, Refused, Unreachable
from .types import Event

TERMINAL = {"response.final", "request.failed", "request.cancelled"}
# Above the longest wait that this package asks for, and far above a stream's heartbeat.
TIMEOUT = httpx.Timeout(60, connect=10)


def route(*segments: str) -> str:
    return "/v1/" + "/".join(quote(segment, safe="") for segment in segments)


def failure_of(response: httpx.Response) -> PraxaError:
    with contextlib.suppress(ValueError, KeyError, TypeError):
        return Refused(response.json())
    message = f"{response.url.netloc.decode()} answered HTTP {response.status_code}."
    return Unreachable(message) if response.is_server_error else PraxaError(f"{message} Is it a Praxa gateway?")


class Retries:
    def __init__(self, patience: float) -> None:
        self.patience, self.pause = patience, 0.1
        self.first_failure: float | None = None

    async def after(self, error: PraxaError | httpx.RequestError) -> None:
        """Raises the error, unless it may pass and there is time to wait for that."""
        self.first_failure = self.first_failure or time.monotonic()
        self.pause = min(self.pause * 2, 5)
        wait = self.pause * random.uniform(0.5, 1)
        may_pass = isinstance(error, Unreachable | httpx.RequestError)
        if isinstance(error, Refused):
            may_pass, wait = error.problem["retryable"], max(wait, (error.problem.get("retryAfterMs") or 0) / 1000)
        if may_pass and time.monotonic() + wait < self.first_failure + self.patience:
            return await asyncio.sleep(wait)
        if isinstance(error, httpx.RequestError):
            raise Unreachable(f"The gateway cannot be reached: {error!r}") from error
        raise error


class Transport:
    def __init__(self, url: str | None, api_key: str | None, patience: float) -> None:
        api_key = (api_key or os.environ.get("PRAXA_API_KEY", "")).strip()
        if not api_key.isascii() or not api_key.isprintable() or not api_key:
            raise PraxaError("Pass an api_key, or set PRAXA_API_KEY to one.")
        self.patience = patience
        self.http = httpx.AsyncClient(
            base_url=url or os.environ.get("PRAXA_URL") or "http://127.0.0.1:7420",
            headers={"authorization": f"Bearer {api_key}"},
            timeout=TIMEOUT,
            # Each run that is being followed has a connection, and a report must not queue behind them.
            limits=httpx.Limits(max_connections=None),
        )

    async def send(
        self, method: str, path: str, body: Any = None, headers: Mapping[str, str] | None = None, patience: float = 0
    ) -> Any:
        retries = Retries(max(patience, self.patience))
        content = body if body is None or isinstance(body, bytes) else json.dumps(body, allow_nan=False)
        while True:
            try:
                response = await self.http.request(method, path, content=content, headers=headers)
                if response.is_success:
                    return response.json() if response.content else None
                raise failure_of(response)
            except (PraxaError, httpx.RequestError) as error:
                await retries.after(error)

    async def events(self, run_id: str, after: int) -> AsyncGenerator[Event, None]:
        retries = Retries(self.patience)
        while True:
            try:
                headers, is_empty = {"last-event-id": str(after)}, True
                async with self.http.stream("GET", route("runs", run_id, "events"), headers=headers) as response:
                    if not response.is_success:
                        await response.aread()
                        raise failure_of(response)
                    async for line in response.aiter_lines():
                        retries, is_empty = Retries(self.patience), False
                        if line.startswith("data: "):
                            event: Event = json.loads(line[6:])
                            after = event["sequence"]
                            yield event
                            if event["type"] in TERMINAL:
                                return
                # A stream that starts past the run's end is empty, and so is one whose gateway was stopping.
                if is_empty and "completedAt" in await self.send("GET", route("runs", run_id)):
                    return
                raise Unreachable("The stream ended before its run did.")
            except (PraxaError, httpx.RequestError) as error:
                await retries.after(error)
