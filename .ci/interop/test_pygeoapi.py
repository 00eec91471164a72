"""The OGC example, unchanged, on pygeoapi and its built-in `echo` process."""

import json

from rig import EXAMPLES, PATIENCE, STEPGRAPH, Case, free_port, get_json, installed, wait_until

ENVELOPE = str(EXAMPLES / "ogc-processes.jsonc")
RESULTS = {"id": "echoOutput", "value": "Echo"}


def configuration(url, folder):
    manager = {"name": "TinyDB", "connection": str(folder / "jobs.json"), "output_dir": str(folder)}
    return {
        "server": {"url": url, "mimetype": "application/json", "encoding": "utf-8", "language": "en-US", "manager": manager},
        "logging": {"level": "ERROR"},
        "metadata": {},
        "resources": {"echo": {"type": "process", "processor": {"name": "Echo"}}},
    }


class Pygeoapi(Case):
    def setUp(self):
        super().setUp()
        port = free_port()
        self.url = self.env["OGC_API_URL"] = f"http://127.0.0.1:{port}"
        (self.dir / "config.yml").write_text(json.dumps(configuration(self.url, self.dir)))
        (self.dir / "openapi.yml").write_text("{}")
        # One thread for requests, since TinyDB's file cannot be read while it is written.
        flask = [installed("pygeoapi/bin/flask"), "--app", "pygeoapi.flask_app:APP", "run", "--without-threads"]
        server = self.start(
            [*flask, "--host", "127.0.0.1", "--port", str(port)],
            {"PYGEOAPI_CONFIG": "config.yml", "PYGEOAPI_OPENAPI": "openapi.yml"},
        )
        self.await_port(server, port)

    def execute(self, inputs, process="echo"):
        flags = ["--process", process, "--inputs", json.dumps(inputs), "--output", "out/"]
        return ["run", "--journal", "run.jsonl", "--poll-interval", "0.2", ENVELOPE, "execute", *flags]

    def jobs(self):
        return get_json(f"{self.url}/jobs?f=json")["jobs"]

    def test_success(self):
        printed = self.stepgraph(*self.execute({"echoInput": "Echo", "pause": 0.5}))
        self.assertEqual(json.loads(self.read("out/results.json")), RESULTS)
        [job] = self.jobs()
        self.assertEqual(printed["downloads"][0]["jobId"], f"{self.url}/jobs/{job['jobID']}")

    def test_a_failed_job_and_a_refused_one(self):
        error = self.stepgraph(*self.execute({}), exits=1)["error"]
        self.assertIn("Cannot run process without echo value", error["message"])
        (self.dir / "run.jsonl").unlink()
        error = self.stepgraph(*self.execute({}, process="other"), exits=1)["error"]
        self.assertIn("identifier not found", error["message"])
        self.assertEqual([job["status"] for job in self.jobs()], ["failed"])

    def start_job(self, pause):
        run = self.start([STEPGRAPH, *self.execute({"echoInput": "Echo", "pause": pause})])
        wait_until("the job's URL in the journal", lambda: f"{self.url}/jobs/" in self.read("run.jsonl"))
        return run

    def test_cancel_stops_a_run_and_dismisses_its_job(self):
        run = self.start_job(pause=600.0)
        [job] = self.jobs()
        done = self.finish([STEPGRAPH, "cancel", "run.jsonl"])
        self.assertIn(job["jobID"], done.stdout + done.stderr)
        self.assertNotEqual(run.wait(PATIENCE), 0)
        # pygeoapi forgets a job that is dismissed.
        self.assertEqual(self.jobs(), [])

    def test_a_killed_run_resumes_without_a_second_submit(self):
        run = self.start_job(pause=3.0)
        run.kill()
        self.assertEqual(run.wait(), -9)
        self.stepgraph("resume", "run.jsonl")
        self.assertEqual(json.loads(self.read("out/results.json")), RESULTS)
        self.assertEqual([job["status"] for job in self.jobs()], ["successful"])
