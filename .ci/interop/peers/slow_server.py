"""A stdio server on the Python SDK 1.x, whose jobs run until the file `done` exists.

It notes each call in `calls.log`.
"""

from itertools import count
from pathlib import Path

from mcp.server.fastmcp import FastMCP

server, numbers = FastMCP("slow"), count()


def note(call):
    with open("calls.log", "a") as log:
        print(call, file=log)


@server.tool()
def submit() -> dict:
    job = f"J{next(numbers)}"
    note(f"submit {job}")
    return {"jobId": job}


@server.tool()
def status(job: str) -> dict:
    note(f"status {job}")
    return {"status": "success" if Path("done").exists() else "running"}


@server.tool()
def stop(job: str) -> dict:
    note(f"stop {job}")
    return {}


server.run()
