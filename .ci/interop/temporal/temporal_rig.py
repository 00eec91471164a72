"""What the tests on a real Temporal server share. `.ci/run temporal` runs them."""

import json
import subprocess
import sys
from collections import Counter

from rig import PATIENCE, SCRIPTS, STEPGRAPH, Case, free_port, get_json, installed, wait_until

API_KEY = "api-key-0123456789"
SECRET_FLAG = "secret-flag-0123456789"


def command(submit=None, **more):
    return {
        "flags": {
            "name": {"required": True}, "mode": {}, "output": {},
            "token": {"secret": True, "required": True, "envDefault": "ROW_TOKEN"},
        },
        "pipeline": [
            {"method": "POST", "url": "/jobs", "json": {"name": "$flag.name", "mode": "$flag.mode", "token": "$flag.token"}}
            | (submit or {}),
            {
                "url": "/jobs/${step.0.id}", "pollUntilField": "status", "pollUntilValue": "done",
                "pollIntervalSec": 0.2, "cancel": {"method": "POST", "url": "/jobs/${step.0.id}/cancel"},
            },
            {"type": "download", "url": "$step.1.url", "outputFlag": "output"},
        ],
        "result": {"job": "$step.0.id", "extra": "$step.1.extra"},
    } | more


class TemporalCase(Case):
    """A development server, an API of jobs, and `e.json` with the commands `plain`, `keyed` and `found`."""

    api_env, api_settings = {}, {}

    def setUp(self):
        super().setUp()
        self.port = free_port()
        self.address = f"127.0.0.1:{self.port}"
        self.env["TEMPORAL_VERSION_CHECK_DISABLED"] = "1"
        self.start_server()
        self.start_api()

    def start_server(self, database="temporal.db"):
        self.server = self.start([
            installed("temporal/bin/temporal"), "server", "start-dev", "--headless", "--log-level", "error",
            "--ip", "127.0.0.1", "--port", str(self.port), "--db-filename", database,
            # So that even a small batch continues as new.
            "--dynamic-config-value", "limit.historyCount.suggestContinueAsNew=150",
        ])
        self.await_port(self.server, self.port)
        wait_until("the namespace", lambda: self.temporal("operator", "namespace", "describe", "-n", "default", check=False))

    def start_api(self):
        port = free_port()
        self.await_port(self.start([sys.executable, SCRIPTS / "job_api.py"], self.api_env | {"PORT": str(port)}), port)
        self.api = f"http://127.0.0.1:{port}"
        self.write_envelope()

    def write_envelope(self, name="e.json", **commands):
        lookup = {"keyArg": "label", "url": "/jobs", "query": {"label": "$key"}, "found": "$reply.jobs[0]"}
        api = {"url": self.api, "headers": {"Authorization": "Bearer ${API_KEY}"}} | self.api_settings
        (self.dir / name).write_text(json.dumps({"apis": {"jobs": api}, "commands": {
            "plain": command(),
            "keyed": command({"idempotencyKey": {"header": "Idempotency-Key"}}),
            "found": command({"lookup": lookup}),
        } | commands}))

    def start_worker(self, *args):
        args = args or ["--output-dir", "shared", "e.json"]
        credentials = {"API_KEY": API_KEY, "ROW_TOKEN": SECRET_FLAG}
        return self.start([STEPGRAPH, "worker", "--temporal", self.address, *args], credentials)

    def write_rows(self, rows, name="rows.csv"):
        """`rows` gives each name its mode."""
        (self.dir / name).write_text("name,mode\n" + "".join(f"{name},{mode}\n" for name, mode in rows.items()))

    def batch_args(self, words, *options, id="b", rows="rows.csv", envelope="e.json"):
        return [
            "--temporal", self.address, "--batch-id", id, "--rows", rows, "--key", "name", *options,
            envelope, *words.split(),
        ]

    def batch(self, words, *options, exits=0, **names):
        """Runs a batch, and gives its rows by key."""
        rows = self.stepgraph("batch", *self.batch_args(words, *options, **names), exits=exits)
        return {row["key"]: row for row in rows}

    def refused(self, words, *options, exits=2, **names):
        return self.finish([STEPGRAPH, "batch", *self.batch_args(words, *options, **names)], exits).stderr

    def status(self, id="b"):
        return {row["key"]: row for row in self.stepgraph("status", "--temporal", self.address, "--batch-id", id)}

    def temporal(self, *args, check=True):
        done = subprocess.run(
            [installed("temporal/bin/temporal"), *args, "--address", self.address, "--output", "json"],
            env=self.env, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=PATIENCE, check=check,
        )
        return done.returncode == 0 and (json.loads(done.stdout) if done.stdout.startswith(("{", "[")) else True)

    def describe(self, key, id="b"):
        return self.temporal("workflow", "describe", "-w", f"stepgraph/{id}/{key}")["workflowExecutionInfo"]

    def memo(self, key):
        return self.describe(key)["memo"]["fields"]

    def api_state(self):
        return get_json(f"{self.api}/state")

    def submits(self):
        return Counter(job["name"] for job in self.api_state()["jobs"])

    def release(self):
        get_json(f"{self.api}/release")

    def files(self, folder="shared/out"):
        return {path.name: path.read_text() for path in (self.dir / folder).iterdir()}


def states(rows):
    return {key: row["state"] for key, row in rows.items()}
