"""Downloads in parts from nginx, which caps the rate of each connection."""

import hashlib
import json
import os
import random
import struct

from rig import PATIENCE, STEPGRAPH, Case, free_port, installed, wait_until

SIZE = 12 << 20
RECORD_BYTES = 292

CONFIG = """
daemon off;
master_process off;
user root;
pid nginx.pid;
events {}
http {
  log_format parts '$status $body_bytes_sent $http_range';
  access_log access.log parts;
  client_body_temp_path temp; proxy_temp_path temp; fastcgi_temp_path temp;
  uwsgi_temp_path temp; scgi_temp_path temp;
  limit_conn_zone $binary_remote_addr zone=clients:32k;
  server {
    listen 127.0.0.1:PORT;
    location /slow/ { alias www/; limit_rate 512k; }
    location /quick/ { alias www/; limit_rate 4m; }
    location /one/ { alias www/; limit_rate 4m; limit_conn clients 1; }
  }
}
"""


class Nginx(Case):
    def setUp(self):
        super().setUp()
        (self.dir / "www").mkdir()
        self.content = self.publish(1)
        self.port = free_port()
        (self.dir / "nginx.conf").write_text(CONFIG.replace("PORT", str(self.port)))
        nginx = [installed("nginx/sbin/nginx"), "-p", str(self.dir), "-c", "nginx.conf", "-e", "stderr"]
        self.await_port(self.start(nginx), self.port)

    def publish(self, version):
        """Replaces the file with another of the same size. nginx makes its ETag of the date."""
        content, new = random.Random(version).randbytes(SIZE), self.dir / "new"
        new.write_bytes(content)
        os.utime(new, (version, version))
        new.rename(self.dir / "www/f.bin")
        return content

    def pipeline(self, location, **step):
        url = f"http://127.0.0.1:{self.port}/{location}/f.bin"
        step = {"type": "download", "url": url, "outputFlag": "output"} | step
        command = {"flags": {"output": {"pipelineLocal": True}}, "pipeline": [step]}
        (self.dir / "e.json").write_text(json.dumps({"toolOverrides": {"job": command}}))
        return ["run", "--journal", "run.jsonl", "e.json", "job", "--output", "out/"]

    def requests(self):
        """The status, the bytes sent and the range of each request that has ended."""
        lines = (line.split() for line in self.read("access.log").splitlines())
        return [(int(status), int(sent), asked) for status, sent, asked in lines]

    def missing(self):
        """The ranges that the map at the end of the partial file lists."""
        for partial in self.dir.glob("out/.stepgraph-*.part"):
            with open(partial, "rb") as file:
                record = os.pread(file.fileno(), RECORD_BYTES, SIZE)
            if len(record) == RECORD_BYTES:
                return [(start, end) for start, end in struct.iter_unpack("<QQ", record[16:-20]) if start < end]
        return []

    def start_in_parts(self, run):
        process = self.start([STEPGRAPH, *run])
        wait_until("a map of several parts", lambda: len(self.missing()) > 1)
        return process

    def kill_in_parts(self, run):
        process = self.start_in_parts(run)
        process.kill()
        process.wait()
        return self.missing()

    def assert_saved(self, content):
        digests = {name: hashlib.sha256(saved).hexdigest() for name, saved in self.saved().items()}
        self.assertEqual(digests, {"f.bin": hashlib.sha256(content).hexdigest()})

    def test_after_a_kill_each_part_goes_on_and_the_checksum_holds(self):
        missing = self.kill_in_parts(self.pipeline("slow", sha256=hashlib.sha256(self.content).hexdigest()))
        self.stepgraph("resume", "run.jsonl")
        self.assert_saved(self.content)
        statuses = [status for status, _, _ in self.requests()]
        self.assertEqual((statuses.count(200), set(statuses)), (1, {200, 206}))
        asked = " ".join(asked for _, _, asked in self.requests())
        for start, _ in missing:
            self.assertIn(f"bytes={start}-", asked)

    def test_a_file_that_is_replaced_after_a_kill_starts_again(self):
        self.kill_in_parts(self.pipeline("slow"))
        new = self.publish(2)
        self.stepgraph("resume", "--connections", "16", "run.jsonl")
        self.assert_saved(new)

    def test_a_file_that_is_replaced_between_parts_is_of_one_version(self):
        # nginx goes on sending the file that it has open, and gives the new one to later requests.
        process = self.start([STEPGRAPH, *self.pipeline("quick")])
        wait_until("the first bytes", lambda: any(self.dir.glob("out/.stepgraph-*.part")))
        self.publish(2)
        self.assertEqual(process.wait(PATIENCE), 0, self.read("background.log"))
        self.assert_saved(self.content)

    def test_a_file_that_is_replaced_midway_is_of_one_version(self):
        process = self.start_in_parts(self.pipeline("slow"))
        self.publish(2)
        self.assertEqual(process.wait(PATIENCE), 0, self.read("background.log"))
        self.assert_saved(self.content)

    def test_a_refused_connection_is_no_failure(self):
        self.stepgraph(*self.pipeline("one", retry={"attempts": 1}))
        self.assert_saved(self.content)
        wait_until("the log", lambda: len(self.requests()) > 1)
        self.assertEqual([status for status, _, _ in self.requests()], [503, 200])

    def test_one_connection_makes_one_request(self):
        self.stepgraph(*self.pipeline("quick"), "--connections", "1")
        self.assert_saved(self.content)
        wait_until("the log", self.requests)
        self.assertEqual(self.requests(), [(200, SIZE, "-")])
