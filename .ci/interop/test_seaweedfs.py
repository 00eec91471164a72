"""Presigned uploads and downloads on SeaweedFS's S3 gateway, which checks each signature."""

import hashlib
import hmac
import json
import random
import subprocess
import tempfile
import threading
import time
import urllib.request
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import quote, urlencode

from rig import Case, installed, wait_until

# The network namespace is this run's own, so SeaweedFS can keep its default ports.
HOST = "127.0.0.1:8333"
ACCESS_KEY, SECRET_KEY = "test-key", "test-secret"
# Several of SeaweedFS's 4 MiB chunks.
DATA = random.Random(0).randbytes(9 << 20)
OBJECT = "/files/März report+1.bin"


def presign(method, path, age=0):
    """A URL that was signed with AWS Signature Version 4 `age` seconds ago, for ten minutes."""
    stamp = time.strftime("%Y%m%dT%H%M%SZ", time.gmtime(time.time() - age))
    scope = f"{stamp[:8]}/us-east-1/s3/aws4_request"
    query = urlencode({
        "X-Amz-Algorithm": "AWS4-HMAC-SHA256",
        "X-Amz-Credential": f"{ACCESS_KEY}/{scope}",
        "X-Amz-Date": stamp,
        "X-Amz-Expires": 600,
        "X-Amz-SignedHeaders": "host",
    })
    request = f"{method}\n{quote(path)}\n{query}\nhost:{HOST}\n\nhost\nUNSIGNED-PAYLOAD"
    signed = f"AWS4-HMAC-SHA256\n{stamp}\n{scope}\n{hashlib.sha256(request.encode()).hexdigest()}"
    key = f"AWS4{SECRET_KEY}".encode()
    for part in [*scope.split("/"), signed]:
        key = hmac.digest(key, part.encode(), "sha256")
    return f"http://{HOST}{quote(path)}?{query}&X-Amz-Signature={key.hex()}"


def put(path, body):
    """Whether the gateway took the request."""
    try:
        urllib.request.urlopen(urllib.request.Request(presign("PUT", path), body, method="PUT")).close()
        return True
    except OSError:
        return False


class Signer(BaseHTTPRequestHandler):
    """An API that hands out links. `/GET` and `/PUT` take the next of their ages, whose last repeats."""

    def do_GET(self):
        method = self.path[1:]
        ages = self.server.ages[method]
        url = presign(method, OBJECT, ages.pop(0) if len(ages) > 1 else ages[0])
        body = json.dumps({"url": url, "sha256": self.server.sha256}).encode()
        self.server.asked.append(method)
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


class SeaweedFS(Case):
    @classmethod
    def setUpClass(cls):
        folder = Path(cls.enterClassContext(tempfile.TemporaryDirectory()))
        credentials = [{"accessKey": ACCESS_KEY, "secretKey": SECRET_KEY}]
        identity = {"name": "test", "credentials": credentials, "actions": ["Admin"]}
        (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
        server = subprocess.Popen(
            [
                installed("seaweedfs/bin/weed"), "server", f"-dir={folder}",
                "-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-master.telemetry=false",
                "-master.peers=none", "-master.volumeSizeLimitMB=64", "-volume.max=32", "-volume.minFreeSpace=0",
                "-s3", "-s3.config=s3.json", "-s3.port.iceberg=0",
                f"-s3.localSocket={folder}/s3.sock", f"-filer.localSocket={folder}/filer.sock",
            ],
            cwd=folder, env={"HOME": str(folder)}, stdin=subprocess.DEVNULL,
            stdout=cls.enterClassContext(open(folder / "log", "w")), stderr=subprocess.STDOUT,
        )
        cls.addClassCleanup(server.wait)
        cls.addClassCleanup(server.kill)

        def accepts(path, body):
            assert server.poll() is None, (folder / "log").read_text()
            return put(path, body)

        wait_until("SeaweedFS to make a bucket", lambda: accepts("/files", b""))
        wait_until("SeaweedFS to store a file", lambda: accepts("/files/probe", b"probe"))

    def setUp(self):
        super().setUp()
        self.api = self.enterContext(ThreadingHTTPServer(("127.0.0.1", 0), Signer))
        self.api.ages, self.api.asked = {"PUT": [0], "GET": [0]}, []
        self.api.sha256 = hashlib.sha256(DATA).hexdigest()
        threading.Thread(target=self.api.serve_forever, args=[0.05]).start()
        self.addCleanup(self.api.shutdown)
        # Each test must upload the object itself.
        self.assertTrue(put(OBJECT, b"from an earlier test"))

    def copy(self, checksum=None, exits=0):
        """Uploads DATA and downloads it again."""
        steps = [
            {"id": "slot", "url": "/PUT"},
            {"id": "upload", "method": "PUT", "url": "$step.slot.url", "body": {"$file": "in.bin"}},
            {"id": "link", "url": "/GET"},
            {"type": "download", "url": "$step.link.url", "outputFlag": "output"} | (checksum or {}),
        ]
        # S3 refuses a presigned request that carries this header as well.
        api = {"url": f"http://127.0.0.1:{self.api.server_port}", "headers": {"Authorization": "AWS key:signature"}}
        envelope = {"apis": {"signer": api}, "toolOverrides": {"copy": {"flags": {"output": {}}, "pipeline": steps}}}
        (self.dir / "e.json").write_text(json.dumps(envelope))
        (self.dir / "in.bin").write_bytes(DATA)
        (self.dir / "out").mkdir()
        return self.stepgraph("run", "e.json", "--output", "out/", exits=exits)

    def assert_copied(self):
        self.assertEqual(list(self.saved()), ["März report+1.bin"])
        self.assertTrue(self.saved()["März report+1.bin"] == DATA)

    def assert_fails(self, text, checksum=None, exits=5):
        self.assertIn(text, self.copy(checksum, exits)["error"]["message"])
        self.assertEqual([name for name in self.saved() if not name.startswith(".")], [])

    def test_a_file_comes_back_with_its_sha256(self):
        self.copy({"sha256": "$step.link.sha256"})
        self.assert_copied()

    def test_the_etag_of_an_upload_is_its_md5(self):
        self.copy({"md5": "$step.upload.raw.headers.etag"})
        self.assert_copied()

    def test_a_wrong_checksum_saves_nothing(self):
        self.api.sha256 = hashlib.sha256(b"another file").hexdigest()
        self.assert_fails(self.api.sha256, {"sha256": "$step.link.sha256"})

    def test_an_expired_link_is_asked_for_again(self):
        self.api.ages["GET"] = [3600, 0]
        self.copy()
        self.assert_copied()
        self.assertEqual(self.api.asked, ["PUT", "GET", "GET"])

    def test_a_link_that_stays_expired_gives_the_servers_reason(self):
        self.api.ages["GET"] = [3600]
        self.assert_fails("Request has expired")

    def test_an_expired_upload_link_gives_the_servers_reason(self):
        self.api.ages["PUT"] = [3600]
        self.assert_fails("Request has expired", exits=4)
