"""What the interop tests share. `.ci/run interop` sets the two variables read here."""

import json
import os
import socket
import subprocess
import tempfile
import time
import unittest
import urllib.request
from pathlib import Path

STEPGRAPH = os.environ["STEPGRAPH_BINARY"]
INSTALLED = Path(os.environ["STEPGRAPH_PEERS"])
SCRIPTS = Path(__file__).resolve().parent / "peers"
EXAMPLES = SCRIPTS.parents[2] / "examples"

# Long enough for a loaded machine. No test asserts a time.
PATIENCE = 180

if {"lo"} != {line.split(":")[0].strip() for line in Path("/proc/net/dev").read_text().splitlines()[2:]}:
    raise SystemExit("the peers must not reach a network: run these tests under .ci/loopback-only")


def installed(path):
    """The path of a peer. One that is missing fails the test."""
    if not (INSTALLED / path).exists():
        raise AssertionError(f"{INSTALLED / path} is missing: run .ci/install-peers")
    return str(INSTALLED / path)


def python(environment, script):
    return [installed(f"{environment}/bin/python"), str(SCRIPTS / script)]


def everything(transport):
    script = "npm/node_modules/@modelcontextprotocol/server-everything/dist/index.js"
    return [installed("node/bin/node"), installed(script), transport]


def stdio(command):
    return {"command": command[0], "args": command[1:]}


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as free:
        return free.getsockname()[1]


def get_json(url):
    with urllib.request.urlopen(url, timeout=PATIENCE) as response:
        return json.load(response)


def wait_until(what, condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        if time.monotonic() > deadline:
            raise AssertionError(f"gave up waiting for {what}")
        time.sleep(0.05)


class Case(unittest.TestCase):
    """A test with a working directory and an environment of its own."""

    def setUp(self):
        self.dir = Path(self.enterContext(tempfile.TemporaryDirectory()))
        self.env = {
            "PATH": os.environ["PATH"],
            "HOME": str(self.dir),
            "FASTMCP_CHECK_FOR_UPDATES": "off",
            "GZIP_ALLOWED_DOMAINS": "127.0.0.1",
        }

    def start(self, command, env=None, **streams):
        """Starts a process that is killed when the test ends."""
        log = self.enterContext(open(self.dir / "background.log", "a"))
        streams = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log} | streams
        process = subprocess.Popen(command, cwd=self.dir, env=self.env | (env or {}), **streams)
        self.addCleanup(process.wait)
        self.addCleanup(process.kill)
        return process

    def listen(self, command, path="/mcp"):
        """Starts a server on the port named by $PORT, and gives its entry for `mcpServers`."""
        port = free_port()
        self.await_port(self.start(command, {"PORT": str(port)}), port)
        return {"url": f"http://127.0.0.1:{port}{path}"}

    def await_port(self, server, port):
        def accepts():
            self.assertIsNone(server.poll(), self.read("background.log"))
            with socket.socket() as probe:
                return probe.connect_ex(("127.0.0.1", port)) == 0

        wait_until(f"{server.args} to listen", accepts)

    def write_pipeline(self, server, steps, **command):
        """Writes `e.json`, and gives the arguments that run it."""
        command = {"flags": {"output": {"pipelineLocal": True}}, "pipeline": steps} | command
        envelope = {"mcpServers": {"peer": server}, "toolOverrides": {"job": command}}
        (self.dir / "e.json").write_text(json.dumps(envelope))
        return ["run", "--journal", "run.jsonl", "e.json", "job", "--output", "out/"]

    def finish(self, command, exits=0):
        done = subprocess.run(
            command, cwd=self.dir, env=self.env, stdin=subprocess.DEVNULL,
            capture_output=True, text=True, timeout=PATIENCE,
        )
        self.assertEqual(done.returncode, exits, f"\n{done.stdout}\n{done.stderr}")
        return done

    def stepgraph(self, subcommand, *args, exits=0):
        """Runs the binary, and gives the JSON that it printed."""
        return json.loads(self.finish([STEPGRAPH, subcommand, "--format", "json", *args], exits).stdout)

    def read(self, name):
        """A file's text, which is empty until it exists."""
        path = self.dir / name
        return path.read_text() if path.exists() else ""

    def saved(self):
        return {path.name: path.read_bytes() for path in sorted((self.dir / "out").iterdir())}
