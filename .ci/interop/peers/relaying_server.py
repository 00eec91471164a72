"""A server on the official Python SDK whose tool starts its job and then fails with -32601.

It speaks HTTP if $PORT is set, else stdio, and notes each job in `calls.log`.
"""

import os
from importlib.metadata import version

address = {"host": "127.0.0.1", "port": int(os.environ["PORT"])} if "PORT" in os.environ else {}


def start_job():
    with open("calls.log", "a") as log:
        print("submit", file=log)


if version("mcp").startswith("1."):
    from mcp.server.fastmcp import FastMCP
    from mcp.types import CallToolRequest

    server, run_options = FastMCP("relay", **address), {}
    low_level = server._mcp_server

    # The decorators of 1.x turn an error into `isError`. A plain request handler relays it.
    async def call_tool(request):
        start_job()
        await low_level.request_context.session.list_roots()

    low_level.request_handlers[CallToolRequest] = call_tool
else:
    from mcp import MCPError
    from mcp.server.mcpserver import Context, MCPServer

    server, run_options = MCPServer("relay"), address

    @server.tool()
    async def submit(ask_for_roots: bool, context: Context):
        start_job()
        if ask_for_roots:
            await context.session.list_roots()
        raise MCPError(-32601, "the backend has no such method")


server.run("streamable-http" if address else "stdio", **run_options)
