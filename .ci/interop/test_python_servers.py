"""Submit, poll and download against servers written with the official Python SDK."""

from rig import Case, python, stdio

JOB_ID = "9007199254740993"


def steps(sheet):
    return [
        {"tool": "submit", "args": {"sheet": sheet}},
        {"tool": "status", "args": {"job_id": "$step.0.jobId"},
         "pollUntilField": "status", "pollUntilValue": "SUCCESS", "pollIntervalSec": 0.05},
        {"type": "download", "downloadURLField": "$step.1.url", "outputFlag": "output"},
    ]


class Export:
    sdk: str
    over_http = False
    protocol = {}

    def server(self):
        command = python(self.sdk, "export_server.py")
        return (self.listen(command) if self.over_http else stdio(command)) | self.protocol

    def test_the_file_is_saved_after_one_submit(self):
        printed = self.stepgraph(*self.write_pipeline(self.server(), steps("Umsätze")))
        self.assertEqual(self.saved(), {"q3.csv": b"id,total\n1,42\n"})
        self.assertEqual(str(printed["downloads"][0]["jobId"]), JOB_ID)
        self.assertEqual(self.read("calls.log").splitlines(), ["submit Umsätze"] + 3 * [f"status {JOB_ID}"])

    def test_an_exception_in_the_tool_ends_the_run(self):
        printed = self.stepgraph(*self.write_pipeline(self.server(), steps("locked")), exits=1)
        self.assertIn("Error executing tool submit", printed["error"]["message"])
        self.assertEqual(self.read("calls.log"), "submit locked\n")


class Sdk2Stdio(Export, Case):
    sdk = "python-sdk-2"


class Sdk2Http(Sdk2Stdio):
    over_http = True


class Sdk2HttpWithHandshake(Sdk2Http):
    protocol = {"protocol": "2025-06-18"}


class Sdk1Stdio(Export, Case):
    sdk = "python-sdk-1"


class Sdk1Http(Sdk1Stdio):
    over_http = True


class SdkThatDiesWhenProbed(Export, Case):
    sdk = "python-sdk-1.9"
