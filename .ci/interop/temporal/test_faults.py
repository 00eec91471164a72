"""Workers that die, and a server that restarts."""

import json
import signal
import subprocess

from rig import PATIENCE, STEPGRAPH, wait_until
from temporal_rig import TemporalCase, states


class TwoHundredRows(TemporalCase):
    api_env = {"JOB_SECONDS": "0.3", "SUBMIT_SECONDS": "0.3"}

    def test_a_kill_and_a_restart_start_no_job_twice(self):
        names = {words: [f"{words}-{row}" for row in range(count)] for words, count in [("keyed", 200), ("plain", 100)]}
        victim, _ = self.start_worker(), self.start_worker()
        submitters = {}
        for words, rows in names.items():
            self.write_rows(dict.fromkeys(rows, ""), f"{words}.csv")
            args = self.batch_args(
                f"{words} --output {words}/", "--jobs", "16", "--max-failures", "100", id=words, rows=f"{words}.csv"
            )
            submitters[words] = self.start([STEPGRAPH, "batch", *args], stdout=subprocess.PIPE)

        wait_until("the first jobs", lambda: self.submits().total() >= 60)
        victim.kill()
        self.start_worker()
        wait_until("more jobs", lambda: self.submits().total() >= 140)
        self.server.kill()
        self.server.wait()
        self.start_server()

        results = {words: json.loads(one.communicate(timeout=PATIENCE)[0]) for words, one in submitters.items()}
        submits, log = self.submits(), self.read("background.log")[-3000:]
        self.assertEqual(set(submits.values()), {1})
        batch = self.temporal("workflow", "describe", "-w", "stepgraph/keyed")["workflowExecutionInfo"]
        self.assertNotEqual(batch["execution"]["runId"], batch["firstRunId"])
        self.assertEqual([(row["key"], row["state"]) for row in results["keyed"]], [(name, "done") for name in names["keyed"]], log)
        self.assertLessEqual({row["state"] for row in results["plain"]}, {"done", "unknown"})
        for words, rows in results.items():
            done = [row for row in rows if row["state"] == "done"]
            files = self.files(f"shared/{words}")
            self.assertEqual(sorted(files.values()), sorted(row["key"] for row in done))
            self.assertEqual({f"{words}/{name}" for name in files}, {row["files"][0] for row in done})
            self.assertEqual(submitters[words].returncode, 0 if len(done) == len(rows) else 6)


class Doubts(TemporalCase):
    def test_a_worker_that_dies_during_submits_leaves_doubts_that_can_be_settled(self):
        worker = self.start_worker()
        sheets = {"plain": ["adopted", "resent"], "keyed": ["keyed"], "found": ["found"]}
        for words, names in sheets.items():
            self.write_rows(dict.fromkeys(names, "mute"), f"{words}.csv")
            self.batch(words, "--detach", id=words, rows=f"{words}.csv", exits=75)
        wait_until("the submits", lambda: self.submits().total() == 4)
        worker.kill()
        worker.wait()
        self.release()
        self.start_worker()

        def batch(words, *options, exits=0):
            return self.batch(words, *options, id=words, rows=f"{words}.csv", exits=exits)

        self.assertEqual(states(batch("keyed") | batch("found")), {"keyed": "done", "found": "done"})
        rows = batch("plain", exits=6)
        self.assertEqual(states(rows), {"adopted": "unknown", "resent": "unknown"})
        self.assertIn("POST /jobs", rows["adopted"]["error"])
        self.assertEqual(states(batch("plain", "--retry-failed", exits=6)), states(rows))
        self.assertEqual(set(self.submits().values()), {1})

        job = next(job["id"] for job in self.api_state()["jobs"] if job["name"] == "adopted")
        for _ in range(2):
            rows = batch("plain", "--adopt", f'adopted={{"id": "{job}"}}', "--resend=resent")
            self.assertEqual(rows["adopted"]["jobId"], job)
            self.assertEqual(self.submits(), {"adopted": 1, "resent": 2, "keyed": 1, "found": 1})


class Handover(TemporalCase):
    api_env = {"SUBMIT_SECONDS": "1"}

    def test_a_worker_that_shuts_down_leaves_no_doubt(self):
        worker = self.start_worker()
        self.write_rows({"a": "hang", "b": "hang"})
        self.batch("plain --output out/", "--detach", exits=75)
        wait_until("the submits", lambda: self.submits().total() == 2)
        worker.terminate()
        self.assertEqual(worker.wait(PATIENCE), 143)
        self.start_worker()
        self.release()
        self.assertEqual(states(self.batch("plain --output out/")), {"a": "done", "b": "done"})
        self.assertEqual(self.submits(), {"a": 1, "b": 1})

    def test_a_worker_that_wakes_after_losing_its_row_submits_nothing(self):
        poll = {"url": "/jobs/${step.0.id}", "pollUntilField": "status", "pollUntilValue": "done", "pollIntervalSec": 0.2}
        steps = [
            {"method": "POST", "url": "/jobs", "json": {"name": "first", "mode": "hang"}}, poll,
            {"method": "POST", "url": "/jobs", "json": {"name": "second", "after": "$step.1.status"}},
        ]
        self.write_envelope(twice={"flags": {"name": {"pipelineLocal": True}}, "pipeline": steps})
        sleeper = self.start_worker()
        self.write_rows({"a": ""})
        self.batch("twice", "--detach", exits=75)
        wait_until("the poll", lambda: self.memo("a").get("jobId"))
        sleeper.send_signal(signal.SIGSTOP)
        self.start_worker()
        self.release()
        self.assertEqual(states(self.batch("twice")), {"a": "done"})
        sleeper.send_signal(signal.SIGCONT)
        sleeper.terminate()
        sleeper.wait(PATIENCE)
        self.assertEqual(self.submits(), {"first": 1, "second": 1})


class Forgetting(TemporalCase):
    def test_rows_whose_histories_are_gone_are_not_started_again(self):
        self.start_worker()
        self.write_rows({"a": "x", "b": "hang"})
        self.batch("plain --output out/{mode}.txt", "--detach", exits=75)
        wait_until("the rows", lambda: self.memo("a")["state"] == "done" and self.memo("b").get("jobId"))
        self.temporal("workflow", "delete", "-w", "stepgraph/b/a")
        self.temporal("workflow", "terminate", "-w", "stepgraph/b/b")
        wait_until("the deletion", lambda: not self.temporal("workflow", "describe", "-w", "stepgraph/b/a", check=False))
        self.write_rows({"a": "edited", "b": "corrected", "c": "x"})
        rows = self.batch("plain --output out/{mode}.txt", "--retry-failed", exits=1)
        self.assertEqual(states(rows), {"a": "changed", "b": "changed", "c": "done"})
        self.assertEqual((self.files()["x.txt"], sorted(self.files().values())), ("a", ["a", "c"]))
        self.assertIn("ended from outside", rows["b"]["error"])
        self.assertRegex(rows["b"]["jobId"], "j[01]")
        self.assertIn("dropped the history of 1 row", self.refused("plain", exits=1))

        self.server.kill()
        self.server.wait()
        self.start_server("empty.db")
        self.assertIn("Temporal no longer has that batch", self.refused("plain"))
        self.assertEqual(self.submits(), {"a": 1, "b": 1, "c": 1})
