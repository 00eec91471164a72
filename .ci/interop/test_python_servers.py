"""Submit, poll and download against servers written with the official Python SDK."""

import json

from rig import Case, python, stdio

JOB_ID = "9007199254740993"


def steps(sheet, suffix=""):
    return [
        {"tool": "submit" + suffix, "args": {"sheet": sheet}},
        {"tool": "status" + suffix, "args": {"job_id": "$step.0.jobId"},
         "pollUntilField": "status", "pollUntilValue": "SUCCESS", "pollIntervalSec": 0.05},
        {"type": "download", "downloadURLField": "$step.1.url", "outputFlag": "output"},
    ]


class OnSdk:
    sdk: str
    over_http = False
    protocol = {}

    def server(self, script="export_server.py"):
        command = python(self.sdk, script)
        return (self.listen(command) if self.over_http else stdio(command)) | self.protocol


class Export(OnSdk):
    def test_the_file_is_saved_after_one_submit(self):
        printed = self.stepgraph(*self.write_pipeline(self.server(), steps("Umsätze")))
        self.assertEqual(self.saved(), {"q3.csv": b"id,total\n1,42\n"})
        self.assertEqual(str(printed["downloads"][0]["jobId"]), JOB_ID)
        self.assertEqual(self.read("calls.log").splitlines(), ["submit Umsätze"] + 3 * [f"status {JOB_ID}"])

    def test_an_exception_in_the_tool_ends_the_run(self):
        printed = self.stepgraph(*self.write_pipeline(self.server(), steps("locked")), exits=1)
        self.assertIn("Error executing tool submit", printed["error"]["message"])
        self.assertEqual(self.read("calls.log"), "submit locked\n")


class WrappedText(OnSdk):
    def test_paths_see_through_a_wrapped_string(self):
        result = {"id": "$step.0.jobId", "text": "$step.0.content.result"}
        run = self.write_pipeline(self.server(), steps("q3", "_as_text"), result=result)
        printed = self.stepgraph(*run)
        self.assertEqual(printed, {"id": int(JOB_ID), "text": json.dumps({"jobId": int(JOB_ID)})})
        self.assertEqual(self.saved(), {"q3.csv": b"id,total\n1,42\n"})


class RelayedError(OnSdk):
    # Revision 2026-07-28 has no requests from the server, so there the tool raises the code itself.
    has_handshake = True

    def test_a_job_that_ends_in_32601_is_submitted_again_only_with_resend(self):
        step = {"tool": "submit", "args": {"ask_for_roots": self.has_handshake}}
        printed = self.stepgraph(*self.write_pipeline(self.server("relaying_server.py"), [step]), exits=3)
        words = "Method not found" if self.has_handshake else "no such method"
        self.assertIn(f"{words} (JSON-RPC error -32601)", printed["error"]["message"])
        self.stepgraph("resume", "run.jsonl", exits=3)
        self.assertEqual(self.read("calls.log"), "submit\n")
        self.stepgraph("resume", "--resend", "run.jsonl", exits=3)
        self.assertEqual(self.read("calls.log"), 2 * "submit\n")


class Sdk2Stdio(Export, WrappedText, RelayedError, Case):
    has_handshake = False
    sdk = "python-sdk-2"


class Sdk2Http(Sdk2Stdio):
    over_http = True


class Sdk2HttpWithHandshake(Sdk2Http):
    has_handshake = True
    protocol = {"protocol": "2025-06-18"}


class Sdk1Stdio(Export, WrappedText, RelayedError, Case):
    sdk = "python-sdk-1"


class Sdk1Http(Sdk1Stdio):
    over_http = True


class SdkThatDiesWhenProbed(Export, Case):
    sdk = "python-sdk-1.9"
