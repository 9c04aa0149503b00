"""The official Python client, in the mode that its argument names. A person approves whatever is asked."""

import asyncio
import contextlib
import os
import sys

import httpx2
from mcp import Client, MCPError
from mcp.client.streamable_http import streamable_http_client


def connect(query):
    http = httpx2.AsyncClient(headers={"authorization": f"Bearer {os.environ['PRAXA_API_KEY']}"}, timeout=60)
    return Client(streamable_http_client(f"{os.environ['PRAXA_URL']}/mcp{query}", http_client=http), mode=sys.argv[1])


async def main():
    async with connect("?wait=0") as client:
        assert [tool.name for tool in (await client.list_tools()).tools] == ["lookup", "refund", "upsert", "praxa_wait"]
        assert (await client.call_tool("refund", {"amount": 20})).content[0].text == '{"amount":20}'
        denied = await client.call_tool("refund", {"amount": 5000})
        assert denied.is_error and "denied" in denied.content[0].text, denied
        answer = await client.call_tool("refund", {"amount": 60})
        assert "A person has been asked" in answer.content[0].text, answer
        print("ask", flush=True)
        while "praxa_wait" in answer.content[0].text:
            answer = await client.call_tool("praxa_wait", {"runId": answer.meta["praxa/runId"]})
        assert answer.content[0].text == '{"amount":60}', answer

    async with connect("?wait=60") as client:
        for _ in range(3):
            try:
                raise AssertionError(await client.call_tool("refund", {"amount": 70}, read_timeout_seconds=1.5))
            except MCPError as error:
                assert "timed out" in str(error).lower(), error

        async def on_progress(count, _total, message):
            if count == 1:
                print("ask", flush=True)

        answer = await client.call_tool("refund", {"amount": 70}, progress_callback=on_progress)
        assert answer.content[0].text == '{"amount":70}' and answer.meta["praxa/joined"], answer

        # The outcome comes while the client, which has given up, is still connected.
        with contextlib.suppress(MCPError):
            await client.call_tool("refund", {"amount": 80}, read_timeout_seconds=1.5)
        print("ask and tell", flush=True)
        await asyncio.to_thread(input)
        assert (await client.call_tool("refund", {"amount": 80}, read_timeout_seconds=30)).meta["praxa/joined"]


asyncio.run(main())
