"""MCP tasks: the 2026-07-28 extension on FastMCP, and the 2025-11-25 form on both official SDKs."""

import json
import os
import signal

from rig import PATIENCE, STEPGRAPH, Case, everything, python, stdio, wait_until

RESEARCH = [{"tool": "simulate-research-query", "args": {"topic": "tides"}}]


class TaskCase(Case):
    def stop_during_task(self, run, stop):
        process = self.start([STEPGRAPH, *run])
        wait_until("the task to be in the journal", lambda: '"task"' in self.read("run.jsonl") or process.poll())
        self.assertIsNone(process.poll(), self.read("background.log"))
        process.send_signal(stop)
        process.wait(PATIENCE)


class FastMcp(TaskCase):
    def render(self, scene, over_http):
        command = python("python-sdk-2", "task_server.py")
        server = self.listen(command) if over_http else stdio(command)
        return self.write_pipeline(server, [{"tool": "render", "args": {"scene": scene}}])

    def test_a_task_is_followed_to_its_result(self):
        (self.dir / "finish").touch()
        printed = self.stepgraph(*self.render("harbour", over_http=False))
        self.assertEqual(printed["response"]["content"], {"frames": 24})

    def test_a_failed_task_is_told_in_its_own_words(self):
        (self.dir / "finish").touch()
        printed = self.stepgraph(*self.render("empty", over_http=True), exits=1)
        self.assertIn("nothing to render", printed["error"]["message"])

    def resume_after(self, stop):
        self.stop_during_task(self.render("harbour", over_http=True), stop)
        (self.dir / "finish").touch()
        printed = self.stepgraph("resume", "run.jsonl")
        self.assertEqual(printed["response"]["content"], {"frames": 24})
        self.assertEqual(self.read("calls.log"), "render harbour\n")

    def test_a_killed_run_resumes_without_a_second_call(self):
        self.resume_after(signal.SIGKILL)

    def test_an_interrupted_run_resumes_without_a_second_call(self):
        self.resume_after(signal.SIGINT)


class PythonSdkSession(TaskCase):
    """The Python SDK 1.x shows a task only to the session that started it. 2.x has no tasks."""

    def render(self, scene="harbour"):
        server = self.listen(python("python-sdk-1", "session_task_server.py"))
        return self.write_pipeline(server, [{"tool": "render", "args": {"scene": scene}}])

    def assert_resume_finishes(self):
        (self.dir / "finish").touch()
        printed = self.stepgraph("resume", "run.jsonl")
        self.assertEqual(printed["response"]["content"], {"frames": 24})
        self.assertEqual(self.read("calls.log"), "render harbour\n")

    def test_a_task_outlasts_a_timeout_also_of_the_resume(self):
        self.stepgraph(*self.render(), "--timeout", "5", exits=124)
        self.stepgraph("resume", "--timeout", "1", "run.jsonl", exits=124)
        self.assert_resume_finishes()

    def test_a_task_outlasts_a_signal(self):
        self.stop_during_task(self.render(), signal.SIGINT)
        self.assert_resume_finishes()

    def test_a_task_outlasts_a_kill(self):
        self.stop_during_task(self.render(), signal.SIGKILL)
        self.assert_resume_finishes()

    def test_a_failed_task_shows_its_status_message(self):
        (self.dir / "finish").touch()
        printed = self.stepgraph(*self.render("empty"), exits=1)
        self.assertIn("nothing to render", printed["error"]["message"])


class Everything(TaskCase):
    """This server keeps its tasks in the memory of one session."""

    def calls(self):
        return self.read("sent.log").count('"tools/call"')

    def fifo(self, name):
        os.mkfifo(self.dir / name)
        return self.enterContext(open(self.dir / name, "r+b", buffering=0))

    def test_a_run_resumes_without_a_second_call_if_the_session_lasts(self):
        requests, replies = self.fifo("requests"), self.fifo("replies")
        self.start(everything("stdio"), stdin=requests, stdout=replies)
        relay = ["sh", "-c", "cat replies & tee -a sent.log >requests"]
        self.stop_during_task(self.write_pipeline(stdio(relay), RESEARCH), signal.SIGINT)

        # Replies meant for the first run must not reach the second.
        requests.write(b'\n{"jsonrpc": "2.0", "id": "drained", "method": "ping"}\n')
        os.set_blocking(replies.fileno(), False)
        wait_until("the old replies to drain", lambda: b'"drained"' in (replies.read() or b""))

        printed = self.stepgraph("resume", "run.jsonl")
        self.assertIn("Research Report: tides", printed["response"]["content"])
        self.assertEqual(self.calls(), 1)

    def test_a_run_resumes_in_its_http_session(self):
        server = self.listen(everything("streamableHttp"))
        self.stop_during_task(self.write_pipeline(server, RESEARCH), signal.SIGINT)
        printed = self.stepgraph("resume", "run.jsonl")
        self.assertIn("Research Report: tides", printed["response"]["content"])

    def test_a_task_lost_with_its_server_is_not_started_again(self):
        logged = ["sh", "-c", 'tee -a sent.log | "$@"', "sh", *everything("stdio")]
        self.stop_during_task(self.write_pipeline(stdio(logged), RESEARCH), signal.SIGINT)
        printed = self.stepgraph("resume", "run.jsonl", exits=1)
        self.assertRegex(json.dumps(printed["error"]), "(?i)task not found")
        self.assertIn("may have run", printed["error"]["message"])
        self.assertEqual(self.calls(), 1)
