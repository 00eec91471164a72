"""Submits that leave just as gunicorn, 50 ms away, closes their idle connection."""

import json
import sys
import time
from collections import Counter
from urllib.parse import urlsplit

from rig import PATIENCE, SCRIPTS, STEPGRAPH, Case, installed

RUNS = 100
DELAY = 0.05
# gunicorn's default, which the test leaves as it is.
KEEP_ALIVE = 2


class Gunicorn(Case):
    def test_no_submit_ends_in_doubt(self):
        # Of gunicorn's own workers, only the threaded one keeps connections alive.
        near = self.listen([
            "sh", "-c", 'exec "$@" --bind "127.0.0.1:$PORT"', "sh", installed("gunicorn/bin/gunicorn"),
            "--worker-class", "gthread", "--threads", str(2 * RUNS), "--pythonpath", str(SCRIPTS),
            "--env", "PYTHONDONTWRITEBYTECODE=1", "keep_alive_app:app",
        ])
        far = self.listen([sys.executable, str(SCRIPTS / "delay_proxy.py"), str(urlsplit(near["url"]).port), str(DELAY)])
        run = {"run": "$flag.run"}
        (self.dir / "e.json").write_text(json.dumps({
            "mcpServers": {"near": near | {"protocol": "none"}, "far": far | {"protocol": "none"}},
            "toolOverrides": {"job": {"flags": {"run": {"required": True}}, "pipeline": [
                {"server": "far", "tool": "ping", "args": run, "idempotent": True},
                # On a connection of its own, so that the one to `far` is idle meanwhile.
                {"server": "near", "tool": "wait", "args": run | {"afterPing": KEEP_ALIVE}, "idempotent": True},
                {"server": "far", "tool": "submit", "args": run},
            ]}},
        }))

        runs = []
        for number in range(RUNS):
            runs.append(self.start([STEPGRAPH, "run", "--no-journal", "e.json", "job", "--run", str(number)]))
            # The worker looks at its idle connections only when something wakes it.
            time.sleep(0.03)
        exits = Counter(run.wait(PATIENCE) for run in runs)
        self.assertEqual(exits, {0: RUNS}, self.read("background.log")[-2000:])
        self.assertEqual(sorted(map(int, self.read("submits.log").split())), list(range(RUNS)))
