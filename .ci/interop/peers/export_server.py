"""A submit, poll and download server on the official Python SDK, 1.x or 2.x.

It speaks HTTP if $PORT is set, else stdio, and notes each call in `calls.log`.
"""

import json
import os
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from importlib.metadata import version

# Past 2^53, where a trip through a float would change it.
JOB_ID = 9007199254740993


class Storage(BaseHTTPRequestHandler):
    def do_GET(self):
        body = b"id,total\n1,42\n"
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


storage = ThreadingHTTPServer(("127.0.0.1", 0), Storage)
threading.Thread(target=storage.serve_forever, daemon=True).start()

address = {"host": "127.0.0.1", "port": int(os.environ["PORT"])} if "PORT" in os.environ else {}
if version("mcp").startswith("1."):
    from mcp.server.fastmcp import FastMCP

    server, run_options = FastMCP("export", **address), {}
else:
    from mcp.server.mcpserver import MCPServer

    server, run_options = MCPServer("export"), address

statuses = iter(["queued", "running"])


def note(call):
    with open("calls.log", "a") as log:
        print(call, file=log)


@server.tool()
def submit(sheet: str) -> dict:
    note(f"submit {sheet}")
    if sheet == "locked":
        raise ValueError("the sheet is locked")
    return {"jobId": JOB_ID}


@server.tool()
def status(job_id: int) -> dict:
    note(f"status {job_id}")
    if waiting := next(statuses, None):
        return {"status": waiting}
    return {"status": "success", "url": f"http://127.0.0.1:{storage.server_port}/q3.csv?sig=a/b"}


@server.tool()
def submit_as_text(sheet: str) -> str:
    """The SDK wraps this in `structuredContent: {"result": ...}`."""
    return json.dumps(submit(sheet))


@server.tool()
def status_as_text(job_id: int) -> str:
    return json.dumps(status(job_id) | {"eta": float("nan")})


server.run("streamable-http" if address else "stdio", **run_options)
