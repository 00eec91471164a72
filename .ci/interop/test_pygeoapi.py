"""The OGC example, unchanged, on pygeoapi and its built-in `echo` process."""

import csv
import json
import subprocess

from rig import EXAMPLES, PATIENCE, STEPGRAPH, Case, free_port, get_json, installed, wait_until

ENVELOPE = str(EXAMPLES / "ogc-processes.jsonc")
RESULTS = {"id": "echoOutput", "value": "Echo"}


def configuration(url, folder):
    manager = {"name": "TinyDB", "connection": str(folder / "jobs.json"), "output_dir": str(folder)}
    server = {"url": url, "mimetype": "application/json", "encoding": "utf-8", "language": "en-US", "manager": manager}
    return {
        "server": server | {"limits": {"default_items": 100, "max_items": 100}},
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

    def test_a_batch_survives_kills_and_edits_with_one_job_for_each_row(self):
        batch = [
            "batch", "--rows", "rows.csv", "--key", "id", "--jobs", "3", "--poll-interval", "0.2",
            ENVELOPE, "execute", "--process", "echo", "--output", "out/{id}.json",
        ]

        def write_rows(numbers, **dialect):
            with open(self.dir / "rows.csv", "w", newline="") as file:
                inputs = lambda number: json.dumps({"echoInput": f"row {number}", "pause": 1.5})
                csv.writer(file, **dialect).writerows([("id", "inputs"), *((n, inputs(n)) for n in numbers)])

        def rows():
            status = [STEPGRAPH, "status", "rows.stepgraph", "--format", "json"]
            done = subprocess.run(status, cwd=self.dir, env=self.env, capture_output=True, text=True)
            return json.loads(done.stdout) if done.returncode == 0 else []

        for numbers, dialect, jobs in [(range(6), {}, 2), (range(8, -1, -1), {"delimiter": ";"}, 5), (range(12), {}, 8)]:
            write_rows(numbers, **dialect)
            running = self.start([STEPGRAPH, *batch])
            wait_until(f"{jobs} jobs", lambda: sum(row["jobId"] is not None for row in rows()) >= jobs)
            running.kill()
            self.assertEqual(running.wait(), -9)

        # pygeoapi has no idempotency keys, so a kill during a submit leaves a doubt for the user.
        wait_until("the jobs to end", lambda: all(job["status"] == "successful" for job in self.jobs()))
        urls = [f"{self.url}/jobs/{job['jobID']}" for job in self.jobs()]
        by_output = {get_json(f"{url}/results?f=json")["value"]: url for url in urls}
        for key in [row["key"] for row in rows() if row["state"] == "unknown"]:
            url = by_output.get(f"row {key}")
            reply = json.dumps({"raw": {"headers": {"location": url}}})
            batch.append(f"--adopt={key}={reply}" if url else f"--resend={key}")

        self.assertEqual([row["state"] for row in self.stepgraph(*batch)], ["done"] * 12)
        self.assertEqual(len(self.jobs()), 12)
        saved = {name: json.loads(content)["value"] for name, content in self.saved().items()}
        self.assertEqual(saved, {f"{number}.json": f"row {number}" for number in range(12)})
