"""A job service on loopback: MCP over HTTP, file downloads and an OAuth provider.

It counts the jobs that it starts, so a test need not believe what stepgraph says of them. A test
makes it misbehave with `Server.fail`, and heals it with `Server.recover`.
"""

import json
import random
import threading
import uuid
from collections import Counter
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Callable
from urllib.parse import parse_qsl, urlencode, urlsplit

FILE_SIZE = 200_000
PAGES = [[1, 2], [3, 4], [5, 6], [7]]
TOOLS = [{"name": name, "inputSchema": {"type": "object"}} for name in ("submit", "poll", "list")]
TOOLS.append({"name": "render", "inputSchema": {"type": "object"}, "execution": {"taskSupport": "required"}})


def file_of(job):
    """A job's file. It never repeats itself, so bytes at a wrong offset show."""
    return random.Random(job).randbytes(FILE_SIZE)


@dataclass
class Fault:
    operation: str
    respond: Callable
    subjects: tuple | None
    times: float


class Server(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.origin = f"http://127.0.0.1:{self.server_port}"
        self.url = f"{self.origin}/mcp"
        self.lock = threading.Lock()
        self.faults = []
        self.recovered = threading.Event()
        self.held = 0
        self.requests = Counter()  # By operation.
        self.submits = Counter()  # Started jobs, by name.
        self.pages = Counter()  # Delivered pages, by number.
        self.download_offsets = {}  # For each job, where each answered download began.
        self.uses_sessions = True
        self.sessions = set()
        self.api_key = None  # If set, tools and downloads demand it.
        self.link_status = 200  # What the links that are given out now will always answer.
        self.needs_login = False
        self.access_tokens = set()
        self.refresh_tokens = set()
        self.grants = []

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *error):
        self.recover()
        self.shutdown()
        self.server_close()

    def fail(self, operation, respond, only=None, times=float("inf")):
        """Has `respond` answer an operation: a tool's name, "task" or "download".

        `only` limits that to some jobs or pages. The oldest fault that applies is used.
        """
        self.faults.append(Fault(operation, respond, only, times))

    def recover(self):
        """Ends all faults and drops the held requests. Links that have expired stay so."""
        with self.lock:
            self.faults.clear()
            self.link_status = 200
        self.recovered.set()

    def take_fault(self, operation, subject):
        with self.lock:
            self.requests[operation] += 1
            for fault in self.faults:
                applies = fault.operation == operation and (fault.subjects is None or subject in fault.subjects)
                if applies and fault.times > 0:
                    fault.times -= 1
                    return fault.respond
        return None


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *args):
        pass

    def handle(self):
        try:
            super().handle()
        except ConnectionError:
            pass  # Tests kill the client.

    def send(self, status, body=b"", headers=None):
        self.send_response(status)
        for name, value in ({"Content-Length": len(body)} | (headers or {})).items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(body)

    def send_json(self, value, status=200, headers=None):
        self.send(status, json.dumps(value).encode(), {"Content-Type": "application/json"} | (headers or {}))

    def send_result(self, result, headers=None):
        self.send_json({"jsonrpc": "2.0", "id": self.message["id"], "result": result}, headers=headers)

    def send_error_reply(self, code, status=200):
        error = {"code": code, "message": f"error {code}"}
        self.send_json({"jsonrpc": "2.0", "id": self.message["id"], "error": error}, status)

    def send_content(self, content):
        self.send_result({"content": [{"type": "text", "text": json.dumps(content)}]})

    def dispatch(self, operation, subject, respond):
        self.subject = subject
        (self.server.take_fault(operation, subject) or respond)(self)

    def do_GET(self):
        url = urlsplit(self.path)
        self.query = dict(parse_qsl(url.query))
        origin = self.server.origin
        if url.path.startswith("/files/"):
            self.dispatch("download", url.path.removeprefix("/files/").removesuffix(".bin"), Handler.download)
        elif url.path.startswith("/.well-known/oauth-protected-resource"):
            self.send_json({"resource": self.server.url, "authorization_servers": [origin]})
        elif url.path == "/.well-known/oauth-authorization-server":
            self.send_json({
                "issuer": origin,
                "authorization_endpoint": f"{origin}/authorize",
                "token_endpoint": f"{origin}/token",
                "registration_endpoint": f"{origin}/register",
                "response_types_supported": ["code"],
                "grant_types_supported": ["authorization_code", "refresh_token", "client_credentials"],
                "token_endpoint_auth_methods_supported": ["none", "client_secret_post"],
                "code_challenge_methods_supported": ["S256"],
            })
        elif url.path == "/authorize":
            answer = urlencode({"code": "granted", "state": self.query["state"]})
            self.send(302, headers={"Location": f"{self.query['redirect_uri']}?{answer}"})
        else:
            self.send(405 if url.path == "/mcp" else 404)

    def do_DELETE(self):
        self.server.sessions.discard(self.headers["Mcp-Session-Id"])
        self.send(200)

    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"])).decode()
        token = self.headers.get("Authorization", "").removeprefix("Bearer ")
        if self.path == "/register":
            self.send_json(json.loads(body) | {"client_id": "registered"}, 201)
        elif self.path == "/token":
            self.grant_token(dict(parse_qsl(body)))
        elif self.server.needs_login and token not in self.server.access_tokens:
            self.send(401, headers={"WWW-Authenticate": "Bearer"})
        else:
            self.message = json.loads(body)
            self.answer_message(self.message["method"], self.message.get("params", {}))

    def grant_token(self, form):
        grant, client = form["grant_type"], form.get("client_id")
        allowed = {
            "authorization_code": client == "registered" and form.get("code") == "granted",
            "refresh_token": client == "registered" and form.get("refresh_token") in self.server.refresh_tokens,
            "client_credentials": client == "ci" and form.get("client_secret") == "ci-secret",
        }
        if not allowed[grant]:
            return self.send_json({"error": "invalid_grant"}, 400)
        tokens = {"access_token": uuid.uuid4().hex, "token_type": "Bearer", "expires_in": 3600}
        self.server.access_tokens.add(tokens["access_token"])
        if grant != "client_credentials":
            tokens["refresh_token"] = uuid.uuid4().hex
            self.server.refresh_tokens = {tokens["refresh_token"]}
        self.server.grants.append(grant)
        self.send_json(tokens)

    def answer_message(self, method, params):
        session = self.headers["Mcp-Session-Id"]
        if method == "initialize":
            self.open_session()
        elif self.server.uses_sessions and session not in self.server.sessions:
            self.send(404 if session else 400)
        elif "id" not in self.message:
            self.send(202)
        elif method == "tools/list":
            self.send_result({"tools": TOOLS})
        elif method == "tools/call":
            self.call_tool(params["name"], params["arguments"])
        elif method == "tasks/get":
            self.dispatch("task", params["taskId"], task_status("completed"))
        elif method == "tasks/result":
            self.send_content({"url": self.link(params["taskId"])})
        else:
            self.send_error_reply(-32601)

    def open_session(self):
        session = uuid.uuid4().hex
        self.server.sessions.add(session)
        result = {
            "protocolVersion": "2025-11-25",
            "capabilities": {"tools": {}, "tasks": {"requests": {"tools": {"call": {}}}}},
            "serverInfo": {"name": "jobs", "version": "1"},
        }
        self.send_result(result, {"Mcp-Session-Id": session} if self.server.uses_sessions else None)

    def call_tool(self, tool, arguments):
        if arguments.get("key") != self.server.api_key:
            return tool_error(self)
        match tool:
            case "submit":
                self.dispatch(tool, arguments["name"], Handler.submit)
            case "render":
                self.dispatch(tool, arguments["name"], Handler.render)
            case "poll":
                self.dispatch(tool, arguments["jobId"].removeprefix("job-"), Handler.poll)
            case "list":
                self.dispatch(tool, int(arguments.get("cursor", 0)), Handler.list_page)

    def start_job(self):
        with self.server.lock:
            self.server.submits[self.subject] += 1

    def link(self, job):
        query = urlencode({"status": self.server.link_status, "signature": uuid.uuid4().hex})
        return f"{self.server.origin}/files/{job}.bin?{query}"

    def submit(self):
        self.start_job()
        self.send_content({"jobId": f"job-{self.subject}", "key": self.server.api_key})

    def render(self):
        self.start_job()
        self.send_result({"task": {"taskId": self.subject, "status": "working", "pollInterval": 50}})

    def poll(self):
        if self.subject not in self.server.submits:
            return tool_error(self)
        self.send_content({"status": "SUCCESS", "url": self.link(self.subject)})

    def list_page(self):
        page = self.subject
        self.server.pages[page] += 1
        self.send_content({"rows": PAGES[page], "next": str(page + 1) if page + 1 < len(PAGES) else ""})

    def download(self, up_to=FILE_SIZE):
        if self.query["status"] != "200":
            return self.send(int(self.query["status"]), b"<Error><Code>ExpiredToken</Code></Error>")
        if self.headers["X-Api-Key"] != self.server.api_key:
            return self.send(403)
        headers, start = {"ETag": f'"{self.subject}"'}, 0
        if self.headers["Range"] and self.headers["If-Range"] == headers["ETag"]:
            start = int(self.headers["Range"].removeprefix("bytes=").removesuffix("-"))
            headers["Content-Range"] = f"bytes {start}-{FILE_SIZE - 1}/{FILE_SIZE}"
        headers["Content-Length"] = FILE_SIZE - start
        self.server.download_offsets.setdefault(self.subject, []).append(start)
        self.send(206 if "Content-Range" in headers else 200, file_of(self.subject)[start:up_to], headers)


# The ways to misbehave, for `Server.fail`.


def http_status(status, headers=None):
    return lambda handler: handler.send(status, headers=headers)


def rpc_error(code, status=200):
    return lambda handler: handler.send_error_reply(code, status)


def job_status(status):
    return lambda handler: handler.send_content({"status": status})


def task_status(status):
    return lambda handler: handler.send_result({"taskId": handler.subject, "status": status, "pollInterval": 50})


def tool_error(handler):
    handler.send_result({"isError": True, "content": [{"type": "text", "text": "the tool failed"}]})


def expire_session(handler):
    handler.server.sessions.clear()
    handler.send(404)


def disconnect(handler):
    handler.close_connection = True


def hold(handler):
    """Leaves the request unanswered, so that a test can stop the run at exactly this point."""
    with handler.server.lock:
        handler.server.held += 1
    handler.server.recovered.wait()
    disconnect(handler)


def after_job_starts(respond):
    def start_and_respond(handler):
        handler.start_job()
        respond(handler)

    return start_and_respond


def after_half_the_file(respond):
    def send_half_and_respond(handler):
        handler.download(up_to=FILE_SIZE // 2)
        respond(handler)

    return send_half_and_respond
