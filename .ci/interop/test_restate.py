"""Exactly once, on a real server that honours `Idempotency-Key`."""

import json
import urllib.request
from pathlib import Path

from rig import PATIENCE, SCRIPTS, STEPGRAPH, Case, installed, wait_until

# The network namespace is this run's own, so Restate can keep its default ports.
INGRESS, ADMIN = "http://127.0.0.1:8080", "http://127.0.0.1:9070"
JOBS, KILLS = 500, 15
OUTPUT = "/restate/invocation/${step.submit.invocationId}/output"
STEPS = [
    {
        "id": "submit", "method": "POST", "url": "/sheets/export/send", "json": {"sheet": "$item"},
        "idempotencyKey": {"header": "Idempotency-Key"},
    },
    # 470 means that the job is still running.
    {"url": OUTPUT, "acceptStatus": [470], "pollUntilField": "raw.status", "pollUntilValue": 200, "pollIntervalSec": 0.1},
    {"type": "download", "url": OUTPUT, "filename": "${item}.json", "outputFlag": "output"},
]


def post(url, body):
    """Whether the request succeeded."""
    request = urllib.request.Request(url, json.dumps(body).encode(), {"Content-Type": "application/json"})
    try:
        urllib.request.urlopen(request, timeout=PATIENCE).close()
        return True
    except OSError:
        return False


class Restate(Case):
    def setUp(self):
        super().setUp()
        modules = Path(installed("restate/node_modules"))
        [server] = modules.glob("@restatedev/restate-server-*/bin/restate-server")
        options = ["--bind-ip", "127.0.0.1", "--listen-mode", "tcp", "--default-num-partitions", "1"]
        restate = self.start([server, *options], {"RESTATE_DISABLE_TELEMETRY": "true"})
        self.env |= {"NODE_PATH": str(modules), "RESTATE_LOGGING": "WARN"}
        service = self.listen([installed("node/bin/node"), str(SCRIPTS / "restate_service.cjs")], path="")
        self.await_port(restate, 9070)
        wait_until("Restate to register the service", lambda: post(f"{ADMIN}/deployments", {"uri": service["url"]}))
        wait_until("Restate to run a job", lambda: post(f"{INGRESS}/sheets/export", {"sheet": "probe"}))
        (self.dir / "jobs.log").unlink()

    def jobs(self):
        """The sheet of each invocation. Restate may run the code of one invocation again."""
        return {line.split()[0]: line.split()[-1] for line in self.read("jobs.log").splitlines()}

    def test_keyed_jobs_run_once_however_often_the_run_is_killed(self):
        sheets = [f"sheet{number:03}" for number in range(JOBS)]
        command = {"flags": {"output": {}}, "pipeline": [{"forEach": sheets, "concurrency": 16, "steps": STEPS}]}
        envelope = {"apis": {"restate": {"url": INGRESS}}, "toolOverrides": {"export": command}}
        (self.dir / "e.json").write_text(json.dumps(envelope))

        words = ["run", "--journal", "run.jsonl", "e.json", "--output", "out/"]
        for _ in range(KILLS):
            before = len(self.jobs())
            run = self.start([STEPGRAPH, *words])
            wait_until("more jobs", lambda: len(self.jobs()) >= before + 10 or run.poll() is not None)
            run.kill()
            self.assertEqual(run.wait(), -9, self.read("background.log")[-2000:])
            words = ["resume", "run.jsonl"]
        self.stepgraph(*words)

        self.assertEqual(sorted(self.jobs().values()), sheets)
        saved = {name: json.loads(content) for name, content in self.saved().items()}
        self.assertEqual(saved, {f"{sheet}.json": {"sheet": sheet} for sheet in sheets})
