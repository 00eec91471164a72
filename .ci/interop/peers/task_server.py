"""A FastMCP server whose tool runs as a task until the file `finish` exists.

It speaks HTTP if $PORT is set, else stdio, and notes each call in `calls.log`.
"""

import asyncio
import os
from datetime import timedelta

from fastmcp import FastMCP
from fastmcp.exceptions import ToolError
from fastmcp.utilities.tasks import TaskConfig
from fastmcp_tasks import TasksExtension

server = FastMCP("render")
server.add_extension(TasksExtension(url="memory://"))


@server.tool(task=TaskConfig(mode="required", poll_interval=timedelta(milliseconds=100)))
async def render(scene: str) -> dict:
    with open("calls.log", "a") as log:
        print(f"render {scene}", file=log)
    while not os.path.exists("finish"):
        await asyncio.sleep(0.05)
    if scene == "empty":
        raise ToolError("nothing to render")
    return {"frames": 24}


if "PORT" in os.environ:
    server.run("http", host="127.0.0.1", port=int(os.environ["PORT"]), show_banner=False)
else:
    server.run(show_banner=False)
