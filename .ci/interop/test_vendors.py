"""The example envelopes, unchanged, on the published MiniMax and Firecrawl servers.

Only the vendors' own APIs are stood in for.
"""

import json
import os
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from rig import EXAMPLES, Case, installed


class StandIn(BaseHTTPRequestHandler):
    """Answers each path from its list, whose last entry repeats: a status, JSON or bytes."""

    def do_GET(self):
        answers = self.server.script.get(self.path, [404])
        answer = answers.pop(0) if len(answers) > 1 else answers[0]
        status, body = (answer, {}) if isinstance(answer, int) else (200, answer)
        body = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def do_POST(self):
        self.server.posted.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
        self.do_GET()

    def log_message(self, *_):
        pass


class VendorCase(Case):
    envelope: str
    programs: list[str]

    def setUp(self):
        super().setUp()
        self.api = self.enterContext(ThreadingHTTPServer(("127.0.0.1", 0), StandIn))
        self.api.script, self.api.posted = {}, []
        threading.Thread(target=self.api.serve_forever).start()
        self.addCleanup(self.api.shutdown)
        self.url = f"http://127.0.0.1:{self.api.server_port}"
        folders = [os.path.dirname(installed(program)) for program in self.programs]
        self.env["PATH"] = os.pathsep.join([*folders, self.env["PATH"]])

    def example(self, *words, exits=0):
        """Runs a command of the envelope, which must start exactly one job."""
        printed = self.stepgraph(
            "run", "--poll-interval", "0.05", str(EXAMPLES / self.envelope), *words, "--output", "out/", exits=exits
        )
        self.assertEqual(len(self.api.posted), 1)
        return printed


def minimax(**fields):
    return {"base_resp": {"status_code": 0}} | fields


class MiniMax(VendorCase):
    envelope = "minimax.jsonc"
    programs = ["minimax/bin/minimax-mcp"]

    def setUp(self):
        super().setUp()
        self.env |= {"MINIMAX_API_KEY": "test-key", "MINIMAX_API_HOST": self.url}

    def video(self, statuses, exits=0):
        self.api.script = {
            "/v1/video_generation": [minimax(task_id="310558822719001")],
            "/v1/query/video_generation?task_id=310558822719001": statuses,
            "/v1/files/retrieve?file_id=7": [minimax(file={"download_url": f"{self.url}/fox.mp4?sig=1"})],
            "/fox.mp4?sig=1": [b"video"],
        }
        printed = self.example("video", "--prompt", "a fox", exits=exits)
        job = printed.get("error") or printed["downloads"][0]
        self.assertEqual(job["jobId"], "310558822719001")
        return job

    def test_video_outlasts_a_transient_error(self):
        self.video([minimax(status="Processing"), 503, minimax(status="Success", file_id="7")])
        self.assertEqual(self.saved(), {"fox.mp4": b"video"})

    def test_a_failed_video(self):
        error = self.video([minimax(status="Processing"), minimax(status="Fail")], exits=1)
        self.assertIn("Video generation FAILED", error["message"])

    def test_a_refused_key_is_not_polled_again(self):
        error = self.video([401, minimax(status="Success", file_id="7")], exits=1)
        self.assertIn("401", error["message"])

    def test_images(self):
        self.api.script = {
            "/v1/image_generation": [minimax(data={"image_urls": [f"{self.url}/a.jpeg", f"{self.url}/b.jpeg"]})],
            "/a.jpeg": [b"first"],
            "/b.jpeg": [503, b"second"],
        }
        self.example("images", "--prompt", "a fox", "--count", "2")
        self.assertEqual(self.api.posted[0]["n"], 2)
        self.assertEqual(self.saved(), {"0-a.jpeg": b"first", "1-b.jpeg": b"second"})

    def test_failed_images(self):
        self.api.script = {"/v1/image_generation": [minimax(data={})]}
        printed = self.example("images", "--prompt", "a fox", exits=1)
        self.assertIn("No images generated", printed["error"]["message"])


def firecrawl(**fields):
    return {"success": True} | fields


class Firecrawl(VendorCase):
    envelope = "firecrawl.jsonc"
    programs = ["firecrawl/node_modules/.bin/firecrawl-mcp", "node/bin/node"]
    pages = [{"markdown": "# Home"}, {"markdown": "# About"}]

    def setUp(self):
        super().setUp()
        self.env |= {"FIRECRAWL_API_KEY": "test-key", "FIRECRAWL_API_URL": self.url}

    def agent(self, statuses, exits=0):
        self.api.script = {"/v2/agent": [firecrawl(id="A1")], "/v2/agent/A1": statuses}
        return self.example("agent", "--prompt", "list the plans", exits=exits)

    def crawl(self, status, exits=0):
        self.api.script = {
            "/v2/crawl": [firecrawl(id="C1")],
            "/v2/crawl/C1": [firecrawl(status=status, completed=2, total=2, data=self.pages)],
        }
        return self.example("crawl", "--url", f"{self.url}/site", "--limit", "5", exits=exits)

    def test_agent_outlasts_a_transient_error(self):
        self.agent([firecrawl(status="processing"), 503, firecrawl(status="completed", data={"plans": ["free"]})])
        self.assertEqual(json.loads(self.read("out/findings.json")), {"plans": ["free"]})

    def test_a_failed_agent(self):
        error = self.agent([firecrawl(status="failed", error="out of credits")], exits=1)["error"]
        self.assertIn("out of credits", error["message"])
        self.assertEqual(error["jobId"], "A1")

    def test_crawl(self):
        self.assertEqual(self.crawl("completed"), {"id": "C1", "pages": 2, "file": "out/pages.jsonl"})
        self.assertEqual(self.api.posted[0]["limit"], 5)
        self.assertEqual([json.loads(line) for line in self.read("out/pages.jsonl").splitlines()], self.pages)

    def test_a_failed_crawl_that_carries_pages(self):
        self.assertIn("crawl C1 ended as failed", self.crawl("failed", exits=1)["error"]["message"])
