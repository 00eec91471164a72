"""A server on the official Python SDK 1.x, whose tasks only their own session can see.

Its tool runs until the file `finish` exists. It listens on $PORT, and notes calls in `calls.log`.
"""

import asyncio
import os

from mcp.server.fastmcp import FastMCP
from mcp.types import CallToolResult, TextContent, Tool, ToolExecution

server = FastMCP("render", host="127.0.0.1", port=int(os.environ["PORT"]))
low_level = server._mcp_server
low_level.experimental.enable_tasks()


@low_level.list_tools()
async def list_tools():
    return [Tool(name="render", inputSchema={"type": "object"}, execution=ToolExecution(taskSupport="required"))]


@low_level.call_tool()
async def call_tool(name, arguments):
    with open("calls.log", "a") as log:
        print(f"render {arguments['scene']}", file=log)

    async def render(task):
        while not os.path.exists("finish"):
            await asyncio.sleep(0.05)
        if arguments["scene"] == "empty":
            raise ValueError("nothing to render")
        return CallToolResult(content=[TextContent(type="text", text='{"frames": 24}')])

    return await low_level.request_context.experimental.run_task(render)


server.run("streamable-http")
