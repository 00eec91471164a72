"""What the tests against a released binary share. `.ci/released/run` sets the variables read here."""

import hashlib
import json
import os
import signal
import subprocess
import tempfile
import time
import unittest
from pathlib import Path

from server import Server, file_of

TODAY = os.environ["STEPGRAPH_BINARY"]
RELEASED = os.environ["RELEASED_BINARY"]
RELEASED_SOURCE = Path(os.environ["RELEASED_SOURCE"])

# Seconds, and enough for a loaded machine. No test asserts a time.
TIMEOUT = 120

SUBMIT = {"id": "submit", "tool": "submit", "args": {"name": "a"}}
POLL = {
    "id": "poll", "tool": "poll", "args": {"jobId": "$step.submit.jobId"},
    "pollUntilField": "status", "pollUntilValue": "SUCCESS", "pollIntervalSec": 0.05,
}
DOWNLOAD = {"type": "download", "downloadURLField": "$step.poll.url", "outputFlag": "output", "filename": "a.bin"}


def digest(content):
    return hashlib.sha256(content).hexdigest()


class Case(unittest.TestCase):
    """A test with a working directory and a home of its own."""

    def setUp(self):
        self.dir = Path(self.enterContext(tempfile.TemporaryDirectory()))
        self.env = {"PATH": os.environ["PATH"], "HOME": str(self.dir)}

    def execute(self, binary, *args, exits=0):
        done = subprocess.run(
            [binary, *args], cwd=self.dir, env=self.env, stdin=subprocess.DEVNULL,
            capture_output=True, text=True, timeout=TIMEOUT,
        )
        self.assertEqual(done.returncode, exits, f"\n{done.args}\n{done.stdout}\n{done.stderr}")
        return done


class ServerCase(Case):
    """A test in which the released binary runs a pipeline, and today's takes over."""

    def setUp(self):
        super().setUp()
        self.server = self.enterContext(Server())
        self.journal = self.dir / "run.jsonl"
        self.run_args = ["run", "--journal", self.journal, "e.json", "job", "--output", "out/"]
        self.write_pipeline(SUBMIT, POLL, DOWNLOAD)

    def write_pipeline(self, *steps, flags=None):
        command = {"flags": {"output": {}} | (flags or {}), "pipeline": steps}
        envelope = {"mcpServers": {"jobs": {"url": self.server.url}}, "toolOverrides": {"job": command}}
        (self.dir / "e.json").write_text(json.dumps(envelope))

    def run_released(self, *args, exits):
        return self.execute(RELEASED, *self.run_args, *args, exits=exits)

    def signal_released(self, number, when=None):
        """Starts a run, and signals it once `when` holds: by default, once the server holds a request."""
        when = when or (lambda: self.server.held)
        log = self.dir / "released.log"
        with log.open("w") as output:
            process = subprocess.Popen(
                [RELEASED, *self.run_args], cwd=self.dir, env=self.env,
                stdin=subprocess.DEVNULL, stdout=output, stderr=output,
            )
        self.addCleanup(process.wait)
        self.addCleanup(process.kill)
        deadline = time.monotonic() + TIMEOUT
        while not when():
            self.assertIsNone(process.poll(), log.read_text())
            self.assertLess(time.monotonic(), deadline, "the run never reached the point at which to stop it")
            time.sleep(0.01)
        process.send_signal(number)
        expected = -number if number == signal.SIGKILL else 128 + number
        self.assertEqual(process.wait(TIMEOUT), expected, log.read_text())

    def resume(self, *args, exits=0):
        """Resumes with today's binary, which must be able to replay the journal before and after."""
        self.execute(TODAY, "replay", self.journal)
        done = self.execute(TODAY, "resume", "--poll-timeout", str(TIMEOUT), self.journal, *args, exits=exits)
        self.execute(TODAY, "replay", self.journal)
        return done

    def assert_finishes(self, *args, jobs="a"):
        """Once the server is well, a resume brings each job's file, and no job has started twice."""
        self.server.recover()
        self.resume(*args)
        self.assert_submitted_once(jobs)
        self.assert_files(jobs)

    def assert_submitted_once(self, jobs):
        self.assertEqual(dict(self.server.submits), {job: 1 for job in jobs})

    def assert_files(self, jobs):
        """The output holds these jobs' files and nothing else, not even a partial file."""
        saved = {path.name: digest(path.read_bytes()) for path in self.dir.glob("out/*")}
        self.assertEqual(saved, {f"{job}.bin": digest(file_of(job)) for job in jobs})
