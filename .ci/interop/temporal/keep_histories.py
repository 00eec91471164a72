"""Records the histories that the upgrade test replays, with the variables of `.ci/run temporal`.

Histories of a released commit must stay, so this writes only the files that are missing. To add
those of a new release, give their names a suffix in HISTORIES.
"""

import subprocess
import unittest

from rig import SCRIPTS, wait_until
from temporal_rig import TemporalCase

FOLDER = SCRIPTS.parents[2] / "adapters/temporal/tests/histories"
HISTORIES = {
    "batch": "stepgraph/b",
    "row-done": "stepgraph/b/done",
    "row-retried": "stepgraph/b/failed",
    "row-adopted": "stepgraph/b/lost",
    "row-cancelled": "stepgraph/b/endless",
    "rate": "stepgraph-rate/stepgraph:jobs",
}


class Record(TemporalCase):
    api_settings = {"rateLimit": "50/s"}

    def runTest(self):
        worker = self.start_worker()
        self.write_rows({"done": "", "failed": "fail", "lost": "mute", "endless": "hang"})
        words = "plain --output out/"
        self.batch(words, "--detach", exits=75)
        wait_until("the rows", lambda: self.submits().total() == 4 and self.memo("failed")["state"] == "failed")
        rate = self.show(HISTORIES["rate"])
        worker.kill()
        self.start_worker()
        wait_until("the doubt", lambda: self.memo("lost")["state"] == "unknown")
        job = next(job["id"] for job in self.api_state()["jobs"] if job["name"] == "lost")
        self.batch(words, "--retry-failed", "--adopt", f'lost={{"id": "{job}"}}', "--detach", exits=75)
        wait_until("the retries", lambda: self.memo("lost")["state"] == self.memo("failed")["state"] == "done")
        self.stepgraph("cancel", "--temporal", self.address, "b")
        check = self.temporal("workflow", "list", "--query", 'WorkflowType = "stepgraph.check"')[0]
        for name, workflow in (HISTORIES | {"check": check["execution"]["workflowId"]}).items():
            if not (FOLDER / f"{name}.binpb").exists():
                (FOLDER / f"{name}.binpb").write_bytes(rate if name == "rate" else self.show(workflow))

    def show(self, workflow):
        """The protobuf of the history, since the SDK does not read the JSON that `temporal` prints."""
        def field(number, data):
            return bytes([number << 3 | 2, len(data)]) + data

        request = field(1, b"default") + field(2, field(1, workflow.encode()))
        url = f"http://{self.address}/temporal.api.workflowservice.v1.WorkflowService/GetWorkflowExecutionHistory"
        curl = ["curl", "-sS", "--http2-prior-knowledge", "-H", "Content-Type: application/grpc", "--data-binary", "@-", url]
        frame = len(request).to_bytes(5, "big") + request
        return subprocess.run(curl, input=frame, stdout=subprocess.PIPE, check=True).stdout[5:]


unittest.TextTestRunner().run(Record())
