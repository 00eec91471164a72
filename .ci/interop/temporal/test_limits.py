"""A server's limits across workers, and Temporal's own limits."""

import base64
import json
import sys

from rig import SCRIPTS, installed
from temporal_rig import API_KEY, SECRET_FLAG, TemporalCase, command, states

RATE = 10
WORKERS = 3


class Rate(TemporalCase):
    api_settings = {"rateLimit": f"{RATE}/s"}

    def test_workers_share_one_rate_among_two_batches(self):
        for _ in range(WORKERS):
            self.start_worker()
        self.write_rows({f"r{row}": "polls:3" for row in range(15)})
        self.batch("plain", "--jobs", "15", "--detach", id="first", exits=75)
        self.batch("plain", "--jobs", "15")
        self.batch("plain", "--jobs", "15", id="first")
        times = self.api_state()["times"]
        self.assertEqual(len(times), 120)
        # A slow machine only lengthens it. With a limit for each worker it would be a third.
        self.assertGreater(times[-1] - times[0], 100 / RATE)


class Sizes(TemporalCase):
    def test_polls_add_no_events_and_a_day_of_them_fits(self):
        self.start_worker()
        self.write_rows({"a": "polls:5400"})
        self.batch("plain --output a.txt", "--poll-interval", "0.001")
        history = self.describe("a")
        self.assertLess(int(history["historyLength"]), 60)
        # A day of polling every 2 s is eight times as many.
        self.assertLess(8 * int(history["historySizeBytes"]), 5e6)

    def test_a_large_reply_loses_no_job(self):
        self.write_envelope(small=command(result="$step.0"))
        self.start_worker()
        self.write_rows({"a": "bytes:2400000"})
        self.assertEqual(len(self.batch("plain")["a"]["result"]["extra"]), 3_200_000)

        self.write_rows({"b": "bytes:26000000"})
        row = self.batch("plain --output b.txt", id="huge")["b"]
        self.assertEqual((row["jobId"], row["files"], self.read("shared/b.txt")), ("j1", ["b.txt"], "b"))
        self.assertIn("larger than Temporal's history can hold", row["error"])


class Secrets(TemporalCase):
    def history_text(self, workflow):
        """The history with every payload decoded, and every packed text unpacked."""
        def decode(value):
            if isinstance(value, dict) and "data" in value and "metadata" in value:
                return decode(json.loads(base64.b64decode(value["data"])))
            if isinstance(value, dict) and value.get("text"):
                return [unpack(line) for line in value["text"].split()] + [decode(value | {"text": ""})]
            if isinstance(value, dict):
                return {name: decode(field) for name, field in value.items()}
            return [decode(item) for item in value] if isinstance(value, list) else value

        def unpack(text):
            script = "process.stdout.write(zlib.brotliDecompressSync(Buffer.from(process.argv[1], 'base64')))"
            return self.finish([installed("node/bin/node"), "-e", script, text]).stdout

        return json.dumps(decode(self.temporal("workflow", "show", "-w", workflow)))

    def test_no_credential_and_no_secret_flag_is_in_a_history(self):
        server = {"command": sys.executable, "args": [str(SCRIPTS / "echo_server.py")], "env": {"KEY": "${API_KEY}"}}
        echo = {"flags": {"name": {}}, "pipeline": [{"tool": "echo", "args": {"name": "$flag.name"}}]}
        (self.dir / "mcp.json").write_text(json.dumps({"mcpServers": {"echo": server}, "commands": {"echo": echo}}))
        self.start_worker("e.json", "mcp.json")
        self.write_rows({"a": ""})
        self.env["ROW_TOKEN"] = "the-submitters-own-token"
        self.assertEqual(states(self.batch("plain")), {"a": "done"})
        result = self.batch("echo", id="mcp", envelope="mcp.json")["a"]["result"]
        self.assertIn("the key is ***", json.dumps(result))

        state = self.api_state()
        self.assertEqual((state["tokens"], state["jobs"][0]["token"]), ([f"Bearer {API_KEY}"], SECRET_FLAG))
        text = "".join(self.history_text(f"stepgraph/{id}") for id in ["b", "b/a", "mcp", "mcp/a"])
        for placeholder in ["~secret.token", "the key is ~credential."]:
            self.assertIn(placeholder, text)
        for secret in [API_KEY, SECRET_FLAG, self.env["ROW_TOKEN"]]:
            self.assertNotIn(secret, text)
