"""Calls the slow tool `job` of a server through a client library, and does not simply wait.

The first argument names what it does, and the others start the server. The job ends once this
script has made the file `done`. Prints what it saw as JSON.
"""

import asyncio
import json
import sys
from datetime import timedelta
from pathlib import Path

import anyio
import mcp

SERVER = mcp.StdioServerParameters(command=sys.argv[2], args=sys.argv[3:])


def wire(model):
    return model.model_dump(mode="json", by_alias=True, exclude_none=True)


async def until_polled():
    log = Path("calls.log")
    while not (log.exists() and "status" in log.read_text()):
        await asyncio.sleep(0.05)


async def cancel_and_call_again():
    """SDK 2 sends `notifications/cancelled` for a call that its caller gives up."""
    async with mcp.Client(SERVER) as client:
        first = asyncio.create_task(client.call_tool("job", {}))
        await until_polled()
        first.cancel()
        await asyncio.wait([first])
        Path("done").touch()
        return {"result": wire(await client.call_tool("job", {}))}


async def time_out():
    """SDK 1 gives a call up after its read timeout, and does not tell the server."""
    limit, seen = timedelta(seconds=6), {}
    try:
        async with mcp.stdio_client(SERVER) as streams, mcp.ClientSession(*streams) as session:
            await session.initialize()
            try:
                first = result = await session.call_tool("job", {}, limit)
            except mcp.McpError as error:
                seen["error"] = str(error)
            else:
                Path("done").touch()
                while result.structuredContent.get("status") == "running":
                    run = {"runId": result.structuredContent["runId"]}
                    result = await session.call_tool("stepgraph_wait", run, limit)
                seen = {"first": wire(first), "result": wire(result)}
    except* anyio.BrokenResourceError:
        # The SDK trips over the answer that its forgotten call gets when the server stops.
        if "error" not in seen:
            raise
    return seen


async def experimental_task():
    async with mcp.stdio_client(SERVER) as streams, mcp.ClientSession(*streams) as session:
        await session.initialize()
        tasks = session.experimental
        cancelled = (await tasks.call_tool_as_task("job", {})).task.taskId
        await until_polled()
        statuses = [(await tasks.get_task(cancelled)).status, (await tasks.cancel_task(cancelled)).status]
        task = (await tasks.call_tool_as_task("job", {})).task.taskId
        Path("done").touch()
        statuses.append([update.status async for update in tasks.poll_task(task)][-1])
        return {"statuses": statuses, "result": wire(await tasks.get_task_result(task, mcp.types.CallToolResult))}


async def extension_task():
    """SDK 2 has no tasks of its own. FastMCP adds them to it."""
    from fastmcp import Client
    from fastmcp.client.transports import StdioTransport
    from fastmcp_tasks.client import call_tool_task

    async with Client(StdioTransport(SERVER.command, SERVER.args, keep_alive=False)) as client:
        cancelled = await call_tool_task(client, "job", {})
        await until_polled()
        statuses = [(await cancelled.status()).status]
        await cancelled.cancel()
        statuses.append((await cancelled.status()).status)
        task = await call_tool_task(client, "job", {})
        Path("done").touch()
        result = await task.result()
        statuses.append((await task.status()).status)
        return {"statuses": statuses, "result": {"structuredContent": result.structured_content}}


json.dump(asyncio.run(globals()[sys.argv[1]]()), sys.stdout)
