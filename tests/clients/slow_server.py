"""A stdio server whose tools take their time. Usage: slow_server.py FOLDER, where it leaves and looks for marks."""

import asyncio
import os
import signal
import sys
import time
from pathlib import Path

from fastmcp import Context, FastMCP
from fastmcp_tasks import TasksExtension

folder, server = Path(sys.argv[1]), FastMCP("slow")
server.add_extension(TasksExtension())
signal.signal(signal.SIGTERM, lambda *_: (folder / "terminated").touch() or os._exit(0))


async def until(mark, context=None):
    with (folder / "started").open("a") as started:
        print(mark, file=started)
    while not (folder / mark).exists():
        if context:
            await context.report_progress(asyncio.get_running_loop().time())
        await asyncio.sleep(0.2)
    return f"{mark} in {os.getpid()}"


@server.tool
async def chatty(mark: str, context: Context) -> str:
    return await until(mark, context)


@server.tool
async def silent(mark: str) -> str:
    return await until(mark)


@server.tool
async def patient(mark: str) -> str:
    return await until(mark)


@server.tool(task=True)
async def background(mark: str) -> str:
    return await until(mark)


if len(sys.argv) > 2:
    server.run("http", host="127.0.0.1", port=int(sys.argv[2]), show_banner=False, log_level="ERROR")
else:
    server.run(show_banner=False, log_level="ERROR")
    # It does not end when its input does.
    time.sleep(120)
