"""The official Python SDK's clients call a pipeline that `stepgraph serve` offers."""

import json

from rig import EXAMPLES, STEPGRAPH, Case, python, stdio


class Served(Case):
    def use_from(self, sdk, revision):
        serve = [STEPGRAPH, "serve", "--output-dir", "out", str(EXAMPLES / "sheet-export.json")]
        seen = json.loads(self.finish(python(sdk, "client.py") + serve).stdout)
        self.assertEqual(seen["revision"], revision)

        (tool,) = seen["tools"]
        self.assertEqual((tool["name"], tool["inputSchema"]["required"]), ("export", ["node"]))
        self.assertRegex("\n".join(seen["progress"]), "PROCESSING")
        self.assertEqual(seen["done"]["structuredContent"]["response"]["content"]["status"], "SUCCESS")
        self.assertRegex(self.read("out/n1.csv"), "^sheet,month")
        self.assertEqual([content["text"] for content in seen["file"]], [self.read("out/n1.csv")])

        self.assertTrue(seen["failed"]["isError"])
        self.assertRegex(seen["failed"]["content"][0]["text"], "(?s)job: job-.*stepgraph resume ")

    def test_sdk_2_without_a_handshake(self):
        self.use_from("python-sdk-2", "2026-07-28")

    def test_sdk_1_with_a_handshake(self):
        self.use_from("python-sdk-1", "2025-11-25")


class SlowJob(Case):
    def drive(self, sdk, behaviour, *options):
        job = {"job": "$step.0.jobId"}
        poll = {
            "tool": "status", "args": job, "cancel": {"tool": "stop", "args": job},
            "pollUntilField": "status", "pollUntilValue": "success", "pollIntervalSec": 0.1,
        }
        self.write_pipeline(stdio(python("python-sdk-1", "slow_server.py")), [{"tool": "submit"}, poll], result=job)
        serve = [STEPGRAPH, "serve", *options, "e.json"]
        return json.loads(self.finish(python(sdk, "impatient_client.py") + [behaviour] + serve).stdout)

    def changes(self):
        return [line for line in self.read("calls.log").splitlines() if not line.startswith("status")]

    def test_a_cancelled_call_and_the_next_are_one_job(self):
        seen = self.drive("python-sdk-2", "cancel_and_call_again")
        self.assertEqual(seen["result"]["structuredContent"], {"job": "J0"})
        self.assertEqual(self.changes(), ["submit J0"])

    def test_a_client_that_times_out_silently_is_served_by_wait(self):
        self.assertRegex(self.drive("python-sdk-1", "time_out")["error"], "Timed out")
        (self.dir / "calls.log").unlink(missing_ok=True)
        # Another output directory, so that the run above is not taken over.
        seen = self.drive("python-sdk-1", "time_out", "--wait", "0.2", "--output-dir", "out")
        self.assertIn("stepgraph_wait", seen["first"]["content"][0]["text"])
        self.assertEqual(seen["result"]["structuredContent"], {"job": "J0"})
        self.assertEqual(self.changes(), ["submit J0"])

    def cancel_one_task_and_finish_another(self, sdk, behaviour):
        seen = self.drive(sdk, behaviour)
        self.assertEqual(seen["statuses"], ["working", "cancelled", "completed"])
        self.assertEqual(seen["result"]["structuredContent"], {"job": "J1"})
        self.assertEqual(self.changes(), ["submit J0", "stop J0", "submit J1"])

    def test_tasks_of_revision_2025_11_25(self):
        self.cancel_one_task_and_finish_another("python-sdk-1", "experimental_task")

    def test_tasks_of_the_extension(self):
        self.cancel_one_task_and_finish_another("python-sdk-2", "extension_task")
