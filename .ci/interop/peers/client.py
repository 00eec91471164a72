"""Uses the server that the arguments start through the official Python SDK, 1.x or 2.x.

Prints what it saw as JSON.
"""

import asyncio
import json
import sys
from contextlib import asynccontextmanager
from importlib.metadata import version

import mcp


@asynccontextmanager
async def connect(server):
    if version("mcp").startswith("1."):
        async with mcp.stdio_client(server) as streams, mcp.ClientSession(*streams) as session:
            yield session, (await session.initialize()).protocolVersion
    else:
        async with mcp.Client(server) as client:
            yield client, client.protocol_version


def wire(model):
    return model.model_dump(mode="json", by_alias=True, exclude_none=True)


async def main():
    progress = []

    async def on_progress(_done, _total, message):
        progress.append(message)

    server = mcp.StdioServerParameters(command=sys.argv[1], args=sys.argv[2:])
    async with connect(server) as (client, revision):
        tools = wire(await client.list_tools())["tools"]
        done = await client.call_tool("export", {"node": "n1", "polls": 2}, progress_callback=on_progress)
        failed = await client.call_tool("export", {"node": "n2", "polls": 1, "outcome": "fail"})
        seen = {
            "revision": revision,
            "tools": tools,
            "progress": progress,
            "done": wire(done),
            "failed": wire(failed),
            "file": wire(await client.read_resource(done.content[-1].uri))["contents"],
        }
    json.dump(seen, sys.stdout)


asyncio.run(main())
