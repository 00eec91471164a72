"""The official Python SDK's clients call a pipeline that `stepgraph serve` offers."""

import json

from rig import EXAMPLES, STEPGRAPH, Case, python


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
