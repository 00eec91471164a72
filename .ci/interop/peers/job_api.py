"""A REST API of jobs that counts what it is asked, for batches.

A row's `mode` is `fail` for a job that fails the first time, `hang` for one that runs until
`/release`, `mute` for a submit whose reply waits for `/release`, `polls:N` for a job that takes N
polls, and `bytes:N` for a last reply with N random bytes.
"""

import base64
import json
import os
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlsplit

JOB_SECONDS = float(os.environ.get("JOB_SECONDS", 0))
SUBMIT_SECONDS = float(os.environ.get("SUBMIT_SECONDS", 0))

lock, released = threading.Lock(), threading.Event()
jobs, by_key, times = [], {}, []
state = {"open": 0, "mostOpen": 0, "cancelled": [], "tokens": []}


def submit(body, key):
    if key in by_key:
        return by_key[key]
    fails = body.get("mode") == "fail" and all(job["name"] != body["name"] for job in jobs)
    job = body | {"id": f"j{len(jobs)}", "started": time.time(), "polls": 0, "fails": fails, "ended": False}
    jobs.append(job)
    by_key.update({key: job} if key else {})
    state["open"] += 1
    state["mostOpen"] = max(state["mostOpen"], state["open"])
    return job


def end(job):
    state["open"] -= not job["ended"]
    job["ended"] = True


def poll(job, host):
    job["polls"] += 1
    mode, _, count = (job.get("mode") or "").partition(":")
    is_early = time.time() < job["started"] + JOB_SECONDS or mode == "polls" and job["polls"] < int(count)
    if is_early or mode == "hang" and not released.is_set():
        return {"status": "running", "polls": job["polls"], "request": os.urandom(8).hex()}
    end(job)
    if job["fails"]:
        return {"status": "failed", "error": "out of paper"}
    extra = base64.b64encode(os.urandom(int(count))).decode() if mode == "bytes" else ""
    return {"status": "done", "url": f"http://{host}/files/{job['id']}", "extra": extra, "echo": job.get("token")}


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    wbufsize = -1

    def do_GET(self):
        url = urlsplit(self.path)
        body = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "{}")
        with lock:
            reply = self.answer(url.path.strip("/").split("/"), parse_qs(url.query), body)
        if self.command == "POST" and url.path == "/jobs":
            released.wait() if body.get("mode") == "mute" else time.sleep(SUBMIT_SECONDS)
        data = reply if isinstance(reply, bytes) else json.dumps(reply).encode()
        self.send_response(200)
        self.send_header("Content-Type", "text/plain" if isinstance(reply, bytes) else "application/json")
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)

    do_POST = do_GET

    def answer(self, path, query, body):
        if path[0] == "jobs":
            times.append(time.monotonic())
            state["tokens"] = sorted({*state["tokens"], self.headers.get("Authorization", "")})
        match self.command, path:
            case "POST", ["jobs"]:
                return {"id": submit(body, self.headers.get("Idempotency-Key"))["id"]}
            case "GET", ["jobs"]:
                return {"jobs": [{"id": job["id"]} for job in jobs if job.get("label") == query["label"][0]]}
            case "GET", ["jobs", id]:
                return poll(jobs[int(id[1:])], self.headers["Host"])
            case "POST", ["jobs", id, "cancel"]:
                end(jobs[int(id[1:])])
                state["cancelled"].append(id)
            case "GET", ["files", id]:
                return jobs[int(id[1:])]["name"].encode()
            case "GET", ["release"]:
                released.set()
            case "GET", ["state"]:
                return state | {"jobs": jobs, "times": times}
        return {}

    def log_message(self, *_):
        pass


class Server(ThreadingHTTPServer):
    request_queue_size = 512

    def handle_error(self, *_):
        """Clients are killed on purpose."""


Server(("127.0.0.1", int(os.environ["PORT"])), Handler).serve_forever()
