"""What a user does with a batch."""

import json
import shutil
import signal

from rig import EXAMPLES, PATIENCE, STEPGRAPH, wait_until
from temporal_rig import TemporalCase, command, states


class SameAsLocal(TemporalCase):
    def test_a_sheet_that_is_edited_and_retried_gives_the_same_results(self):
        def play(batch):
            words, results = "plain --output out/{name}.txt", []
            for rows, options, exits in [
                ({"a": "", "b": "fail", "c/é": "polls:3", "d": ""}, ["--limit", "3"], 1),
                ({"d": "", "b": "fail", "a": "polls:2", "e": ""}, [], 1),
                ({"d": "", "b": "fail", "a": "polls:2", "e": ""}, ["--retry-failed", "--redo", "a"], 0),
            ]:
                self.write_rows(rows)
                results.append(batch(words, "--jobs", "1", *options, exits=exits))
            return results, self.submits()

        def local(words, *options, exits):
            rows = self.stepgraph("batch", "--rows", "rows.csv", "--key", "name", *options, "e.json", *words.split(), exits=exits)
            return {row["key"]: row for row in rows}

        self.start_worker()
        remote = play(self.batch)
        self.assertEqual(self.status(), remote[0][-1])
        self.assertEqual(states(remote[0][1]), {"d": "done", "b": "failed", "a": "changed", "e": "done"})
        self.start_api()
        self.env |= {"API_KEY": "other-api-key-1", "ROW_TOKEN": "other-token-1"}
        self.assertEqual(remote, play(local))
        self.assertEqual(self.files(), self.files("out"))

    def test_the_example_runs_on_its_stdio_server(self):
        shutil.copy(EXAMPLES / "sheet-export.json", self.dir)
        self.start_worker("--output-dir", "shared", "sheet-export.json")
        self.write_rows({"q1": "", "q2": ""})
        self.batch("export --node {name} --output out/", "--poll-interval", "0.1", envelope="sheet-export.json")
        self.assertEqual(sorted(self.files()), ["q1-q1.csv", "q2-q2.csv"])


class Control(TemporalCase):
    def test_two_submitters_start_each_row_once_and_the_batch_needs_neither(self):
        self.start_worker(), self.start_worker()
        rows = {f"r{row}": "hang" for row in range(12)}
        self.write_rows(rows)
        line = [STEPGRAPH, "batch", *self.batch_args("plain --output out/", "--jobs", "3")]
        submitters = [self.start(line) for _ in range(2)]
        wait_until("the jobs", lambda: self.submits().total() == 3 and self.memo("r0").get("step", "").startswith("step 1"))
        self.assertEqual(self.memo("r0").keys(), {"key", "state", "step", "jobId"})
        self.assertEqual(list(states(self.status()).values()), ["running"] * 3 + ["pending"] * 9)
        submitters[0].kill()
        submitters[1].send_signal(signal.SIGINT)
        self.assertEqual(submitters[1].wait(PATIENCE), 130)
        self.release()
        wait_until("the batch", lambda: set(states(self.status()).values()) == {"done"})
        self.assertEqual((self.submits(), self.api_state()["mostOpen"]), (dict.fromkeys(rows, 1), 3))
        wait_until("the workflow's end", lambda: self.describe("r11")["status"].endswith("COMPLETED"))

    def test_cancel_stops_the_open_rows_and_starts_no_other(self):
        self.start_worker()
        self.write_rows({"a": "hang", "b": "hang", "c": "hang"})
        self.batch("plain", "--jobs", "2", "--detach", exits=75)
        wait_until("the jobs", lambda: self.submits().total() == 2)
        jobs = self.stepgraph("cancel", "--temporal", self.address, "--batch-id", "b")["jobs"]
        self.assertEqual(sorted((job["key"], job["cancelled"]) for job in jobs), [("a", True), ("b", True)])
        self.assertEqual(sorted(self.api_state()["cancelled"]), ["j0", "j1"])
        self.assertEqual(states(self.status()), {"a": "cancelled", "b": "cancelled", "c": "pending"})
        self.release()
        self.assertEqual(states(self.batch("plain", exits=1)), {"a": "cancelled", "b": "cancelled", "c": "done"})

    def test_failures_stop_new_rows_and_an_edit_needs_reload(self):
        worker = self.start_worker()
        self.write_rows({"a": "hang", "b": "fail", "c": ""})
        rows = self.batch("plain", "--jobs", "1", "--max-failures", "2", "--poll-timeout", "0.5", exits=1)
        self.assertEqual(states(rows), {"a": "running", "b": "failed", "c": "pending"})
        worker.terminate()
        worker.wait(PATIENCE)
        self.write_envelope(plain=command(result={"edited": "$step.0.id"}))
        self.start_worker()
        self.release()
        self.assertIn("or add --reload", self.refused("plain", "--jobs", "1"))
        self.assertEqual(self.batch("plain", "--reload", exits=1)["a"]["result"], {"edited": "j0"})
        self.assertEqual(self.submits(), {"a": 1, "b": 1, "c": 1})


class Repeats(TemporalCase):
    def test_a_redo_is_paid_for_once_while_the_batch_is_unfinished(self):
        self.start_worker()
        self.write_rows({"a": "", "b": "hang"})
        for options in [[], ["--redo", "a"], ["--redo", "a"]]:
            self.batch("plain", "--poll-timeout", "0.5", *options, exits=75)
        self.assertEqual(self.submits(), {"a": 2, "b": 1})

    def test_a_corrected_row_is_not_changed_and_cancel_leaves_failed_rows_out(self):
        self.start_worker()
        self.write_rows({"a": "fail", "b": "fail"})
        self.batch("plain", exits=1)
        self.write_rows({"a": "hang", "b": "fail"})
        for _ in range(2):
            self.batch("plain", "--retry-failed", "--jobs", "1", "--detach", exits=75)
        wait_until("the retry", lambda: self.submits()["a"] == 2)
        jobs = self.stepgraph("cancel", "--temporal", self.address, "b")["jobs"]
        self.assertEqual([job["key"] for job in jobs], ["a"])
        self.assertEqual(states(self.status()), {"a": "cancelled", "b": "failed"})


class Refusals(TemporalCase):
    def test_each_mistake_is_named_before_anything_is_sent(self):
        self.write_rows({"a": ""})
        self.assertIn("no worker answers on the queue `stepgraph`", self.refused("plain", exits=3))
        (self.dir / "shared").mkdir()
        shutil.copy(self.dir / "e.json", self.dir / "shared/own.json")
        self.start_worker("--output-dir", "shared", "shared/own.json")
        self.write_envelope("other.json", plain=command(result="$step.0"), new=command())
        (self.dir / "secret.csv").write_text("name,token\na,hunter22\n")
        (self.dir / "many.csv").write_text("name\n" + "".join(f"{row}\n" for row in range(20_001)))
        (self.dir / "shared/link").symlink_to(self.dir)
        for expected, words, options, names in [
            ("with other steps or flags", "plain", [], {"envelope": "other.json"}),
            ("has no command `new`", "new", [], {"envelope": "other.json"}),
            ("--token is secret", 'plain --json {"token":"hunter22"}', [], {}),
            ("--token is secret", "plain", [], {"rows": "secret.csv"}),
            ("leaves the workers' output directory", "plain --output ../out/", [], {}),
            ("leaves the workers' output directory", f"plain --output {self.dir}/", [], {}),
            ("goes through a symbolic link", "plain --output link/", [], {}),
            ("would replace a file that the worker needs", "plain --output own.json", [], {}),
            ("the workers choose the servers", "plain", ["--server", self.api], {}),
            ("has no namespace `none`", "plain", ["--namespace", "none"], {}),
            ("a batch id is", "plain", [], {"id": "a/b"}),
            ("at most 20000 rows", "plain", [], {"rows": "many.csv"}),
        ]:
            with self.subTest(expected):
                self.assertIn(expected, self.refused(words, *options, **names))
        self.assertEqual(self.stepgraph("batch", *self.batch_args("plain", "--dry-run"))["submit"], 1)
        self.assertIn("has no batch `b`", self.finish([STEPGRAPH, "status", "--temporal", self.address, "b"], 2).stderr)
        self.assertEqual(self.submits(), {})

        self.env["TEMPORAL_ADDRESS"] = self.address
        line = [STEPGRAPH, "batch", "--batch-id", "b", "--rows", "rows.csv", "--key", "name", "e.json"]
        self.assertEqual(json.loads(self.finish([*line, "plain"]).stdout)[0]["state"], "done")
        self.assertIn("belongs to the command `plain`", self.finish([*line, "keyed"], 2).stderr)
        self.assertIn("belongs to a command of e", self.refused("plain", envelope="other.json"))
        self.server.kill()
        self.server.wait()
        self.assertIn(f"cannot reach Temporal at {self.address}", self.finish([*line, "plain"], 3).stderr)
