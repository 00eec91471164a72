"""Pipelines against server-everything, over each of its transports."""

import gzip

from rig import Case, everything, stdio


def save_block(value, **fields):
    return {"type": "save", "as": "block", "value": value, "outputFlag": "output"} | fields


class Everything:
    def test_a_structured_value_keeps_its_type_in_the_next_call(self):
        steps = [
            {"id": "weather", "tool": "get-structured-content", "args": {"location": "Chicago"}},
            {"id": "sum", "tool": "get-sum", "args": {"a": "$step.weather.temperature", "b": 0.5}},
            {"tool": "trigger-long-running-operation", "args": {"duration": 0.2, "steps": 2}},
        ]
        result = {"degrees": "$step.weather.temperature", "sum": "$step.sum.text", "slow": "$step.2.text"}
        printed = self.stepgraph(*self.write_pipeline(self.server(), steps, result=result))
        self.assertIn(f"is {printed['degrees'] + 0.5}", printed["sum"])
        self.assertIn("completed", printed["slow"])

    def test_content_blocks_and_links_are_saved(self):
        steps = [
            {"id": "image", "tool": "get-tiny-image"},
            save_block("$step.image.raw.content.1", filename="logo.png"),
            {"id": "embedded", "tool": "get-resource-reference", "args": {"resourceId": 7}},
            save_block("$step.embedded.raw.content.1", filename="seven.txt"),
            # Without `data` this tool would fetch a public URL.
            {"id": "packed", "tool": "gzip-file-as-resource", "args": {"name": "hi.gz", "data": "data:text/plain,hi"}},
            save_block("$step.packed.raw.content.0"),
            {"id": "links", "tool": "get-resource-links", "args": {"count": 2}},
            save_block("$item", forEach="$step.links.raw.content[?@.type == 'resource_link']", filename="link-${index}"),
        ]
        self.stepgraph(*self.write_pipeline(self.server(), steps))
        saved = self.saved()
        self.assertEqual(list(saved), ["hi.gz", "link-0", "link-1", "logo.png", "seven.txt"])
        self.assertEqual(gzip.decompress(saved["hi.gz"]), b"hi")
        self.assertRegex(saved["link-0"], b"^Resource 1: This is a base64 blob")
        self.assertRegex(saved["link-1"], b"^Resource 2: This is a plaintext resource")
        self.assertRegex(saved["logo.png"], b"^\x89PNG")
        self.assertRegex(saved["seven.txt"], b"^Resource 7: ")

    def test_a_task_is_followed_to_its_result(self):
        steps = [{"tool": "simulate-research-query", "args": {"topic": "tides"}}]
        printed = self.stepgraph(*self.write_pipeline(self.server(), steps))
        self.assertIn("Research Report: tides", printed["response"]["content"])


class Stdio(Everything, Case):
    def server(self):
        return stdio(everything("stdio"))


class StreamableHttp(Everything, Case):
    def server(self):
        return self.listen(everything("streamableHttp"))


class Sse(Everything, Case):
    def server(self):
        return self.listen(everything("sse"), "/sse")
