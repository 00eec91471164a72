"""Runs that the released binary stopped, and that today's must replay and finish.

Steps keep the default attempts and delays, so that changing one without a versioned rule fails here.
"""

import json
from signal import SIGINT, SIGKILL, SIGTERM

from rig import DOWNLOAD, POLL, RELEASED, SUBMIT, TODAY, ServerCase
from server import (
    FILE_SIZE, PAGES, after_half_the_file, after_job_starts, disconnect, expire_session, hold,
    http_status, job_status, rpc_error, task_status, tool_error,
)

SHORT_POLL = ("--poll-timeout", "0.3")


class RejectedSubmits(ServerCase):
    def test_attempts_used_up_on_429(self):
        self.server.fail("submit", http_status(429))
        self.run_released(exits=3)
        self.assertEqual(self.server.requests["submit"], 3)
        self.assert_finishes()

    def test_retry_after_and_then_a_refused_credential(self):
        self.server.fail("submit", http_status(429, {"Retry-After": 1}), times=1)
        self.server.fail("submit", http_status(401))
        self.run_released(exits=4)
        self.assert_finishes()

    def test_attempts_used_up_on_expired_sessions(self):
        self.server.fail("submit", expire_session)
        self.run_released(exits=3)
        self.assertEqual(self.server.requests["submit"], 3)
        self.assert_finishes()

    def test_idempotent_call_uses_up_its_attempts(self):
        self.write_pipeline(SUBMIT | {"idempotent": True}, POLL, DOWNLOAD)
        self.server.fail("submit", http_status(503))
        self.run_released(exits=3)
        self.assertEqual(self.server.requests["submit"], 3)
        self.assert_finishes()


class SubmitsThatMayHaveRun(ServerCase):
    def assert_only_resend_repeats(self, exits):
        self.server.recover()
        self.resume(exits=exits)
        self.assert_submitted_once("a")
        self.resume("--resend")
        self.assertEqual(self.server.submits, {"a": 2})
        self.assert_files("a")

    def test_reply_lost(self):
        self.server.fail("submit", after_job_starts(disconnect))
        self.run_released(exits=6)
        self.assert_only_resend_repeats(exits=6)

    def test_502_from_a_proxy(self):
        self.server.fail("submit", after_job_starts(http_status(502)))
        self.run_released(exits=6)
        self.assert_only_resend_repeats(exits=6)

    def test_sigint_before_the_reply(self):
        self.server.fail("submit", after_job_starts(hold))
        self.signal_released(SIGINT)
        self.assert_only_resend_repeats(exits=6)

    def test_kill_before_the_reply(self):
        self.server.fail("submit", after_job_starts(hold))
        self.signal_released(SIGKILL)
        self.assert_only_resend_repeats(exits=6)

    def test_tool_error(self):
        self.server.fail("submit", after_job_starts(tool_error))
        self.run_released(exits=1)
        self.assert_only_resend_repeats(exits=1)

    def test_rpc_error_32602(self):
        self.server.fail("submit", after_job_starts(rpc_error(-32602)))
        self.run_released(exits=1)
        self.assert_only_resend_repeats(exits=1)

    def test_rpc_error_32601(self):
        self.server.fail("submit", after_job_starts(rpc_error(-32601)))
        self.run_released(exits=3)
        self.assert_only_resend_repeats(exits=6)


class Polls(ServerCase):
    def test_timeout_at_the_default_interval(self):
        poll = {field: value for field, value in POLL.items() if field != "pollIntervalSec"}
        self.write_pipeline(SUBMIT, poll, DOWNLOAD)
        self.server.fail("poll", job_status("RUNNING"))
        self.run_released("--poll-timeout", "2.5", exits=124)
        self.assert_finishes()

    def test_timeout_with_backoff_and_jitter(self):
        self.write_pipeline(SUBMIT, POLL | {"pollBackoff": {"maxSec": 0.2, "jitter": 0.5}}, DOWNLOAD)
        self.server.fail("poll", job_status("RUNNING"))
        self.run_released("--poll-timeout", "1", exits=124)
        self.assert_finishes()

    def test_failed_job(self):
        self.server.fail("poll", job_status("FAILED"))
        self.run_released(exits=1)
        self.resume(exits=1)
        self.assert_files("")
        self.assert_finishes()

    def test_tool_errors_in_a_row(self):
        self.server.fail("poll", tool_error)
        self.run_released(exits=1)
        self.assertEqual(self.server.requests["poll"], 3)
        self.assert_finishes()

    def test_404_without_a_session(self):
        self.server.uses_sessions = False
        self.server.fail("poll", http_status(404))
        self.run_released(exits=3)
        self.assert_finishes()

    def test_expired_session_answered_with_the_id_of_the_poll(self):
        self.server.fail("poll", rpc_error(-32001, status=404))
        self.run_released(exits=1)
        self.assert_finishes()

    def test_sigint_after_an_expired_session_and_transient_errors(self):
        for fault in (expire_session, http_status(503), disconnect, hold):
            self.server.fail("poll", fault, times=1)
        self.signal_released(SIGINT)
        self.assert_finishes()

    def test_sigterm(self):
        self.server.fail("poll", hold)
        self.signal_released(SIGTERM)
        self.assert_finishes()

    def test_kill(self):
        self.server.fail("poll", job_status("RUNNING"), times=3)
        self.server.fail("poll", hold)
        self.signal_released(SIGKILL)
        self.assert_finishes()

    def test_success_without_a_url(self):
        self.server.fail("poll", job_status("SUCCESS"))
        self.run_released(exits=1)
        self.assert_finishes()


class Downloads(ServerCase):
    def assert_continues_from_half(self):
        self.assert_finishes()
        self.assertEqual(self.server.download_offsets["a"][-1], FILE_SIZE // 2)

    def holds_half_the_file(self):
        has_half = any(path.stat().st_size == FILE_SIZE // 2 for path in self.dir.glob("out/.*.part"))
        return has_half and '"validator"' in self.journal.read_text()

    def test_400_link(self):
        self.server.link_status = 400
        self.run_released(exits=5)
        self.assert_finishes()

    def test_404_link(self):
        self.server.link_status = 404
        self.run_released(exits=5)
        self.assertEqual(self.server.requests["poll"], 2)
        self.assert_finishes()

    def test_attempts_used_up(self):
        self.server.fail("download", http_status(503))
        self.run_released(exits=5)
        self.assertEqual(self.server.requests["download"], 5)
        self.assert_finishes()

    def test_cut_at_each_attempt(self):
        self.write_pipeline(SUBMIT, POLL, DOWNLOAD | {"retry": {"attempts": 2, "delaySec": 0.05}})
        self.server.fail("download", after_half_the_file(disconnect))
        self.run_released(exits=5)
        self.assert_continues_from_half()

    def test_sigterm_halfway(self):
        self.server.fail("download", after_half_the_file(hold))
        self.signal_released(SIGTERM, when=self.holds_half_the_file)
        self.assert_continues_from_half()

    def test_kill_halfway(self):
        self.server.fail("download", after_half_the_file(hold))
        self.signal_released(SIGKILL, when=self.holds_half_the_file)
        self.assert_continues_from_half()


class ForEach(ServerCase):
    JOBS = "abcdef"

    def write_for_each(self, **fields):
        steps = [SUBMIT | {"args": {"name": "$item"}}, POLL, DOWNLOAD | {"filename": "${item}.bin"}]
        self.write_pipeline({"forEach": list(self.JOBS), "concurrency": 2, "steps": steps} | fields)

    def test_kill_halfway(self):
        self.write_for_each()
        self.server.fail("poll", hold, only=("c", "d"))
        self.signal_released(SIGKILL, when=lambda: self.server.held == 2)
        self.assert_submitted_once("abcd")
        self.assert_files("ab")
        self.assert_finishes(jobs=self.JOBS)
        self.assertEqual(self.server.requests["download"], len(self.JOBS))

    def test_one_job_fails(self):
        self.write_for_each()
        self.server.fail("poll", job_status("FAILED"), only=("c",))
        self.run_released(exits=1)
        self.resume(exits=1)
        self.assert_files("abdef")
        self.assert_finishes(jobs=self.JOBS)

    def test_one_submit_in_doubt(self):
        self.write_for_each()
        self.server.fail("submit", after_job_starts(disconnect), only=("c",))
        self.run_released(exits=6)
        self.server.recover()
        self.resume(exits=6)
        self.assert_submitted_once(self.JOBS)
        self.assert_files("abdef")

    def test_tolerated_timeouts(self):
        self.write_for_each(onError="continue")
        self.server.fail("poll", job_status("RUNNING"), only=("b", "c", "e"))
        self.run_released(*SHORT_POLL, exits=0)
        self.assert_files("adf")
        self.assert_finishes(jobs=self.JOBS)


class Pages(ServerCase):
    def write_paging(self, **fields):
        paginate = {"arg": "cursor", "next": "$reply.next", "items": "$reply.rows"}
        save = {"type": "save", "value": "$step.0.content", "outputFlag": "output", "filename": "rows.json"}
        self.write_pipeline({"tool": "list", "paginate": paginate} | fields, save)

    def assert_fetches_the_other_half(self):
        self.assertEqual(self.server.pages, {0: 1, 1: 1})
        self.server.recover()
        self.resume()
        self.assertEqual(self.server.pages, {0: 1, 1: 1, 2: 1, 3: 1})
        self.assertEqual(json.loads((self.dir / "out/rows.json").read_text()), sum(PAGES, []))

    def test_attempts_used_up_halfway(self):
        self.write_paging()
        self.server.fail("list", http_status(429), only=(2,))
        self.run_released(exits=3)
        self.assert_fetches_the_other_half()

    def test_kill_halfway(self):
        self.write_paging(idempotent=True)
        self.server.fail("list", hold, only=(2,))
        self.signal_released(SIGKILL)
        self.assert_fetches_the_other_half()


class Tasks(ServerCase):
    def setUp(self):
        super().setUp()
        self.write_pipeline(SUBMIT | {"tool": "render"}, DOWNLOAD | {"downloadURLField": "$step.0.url"})

    def test_timeout(self):
        self.server.fail("task", task_status("working"))
        self.run_released("--timeout", "3", exits=124)
        self.assert_finishes("--timeout", "120")

    def test_kill(self):
        self.server.fail("task", task_status("working"), times=2)
        self.server.fail("task", hold)
        self.signal_released(SIGKILL)
        self.assert_finishes()


class Journals(ServerCase):
    def test_secret_flag(self):
        key = self.server.api_key = "key-5f1c9a7e"
        self.write_pipeline(
            SUBMIT | {"args": SUBMIT["args"] | {"key": "$flag.key"}},
            POLL | {"args": POLL["args"] | {"key": "$flag.key"}},
            DOWNLOAD | {"headers": {"X-Api-Key": "$flag.key"}},
            flags={"key": {"secret": True}},
        )
        self.server.fail("poll", job_status("RUNNING"))
        self.run_released("--key", key, *SHORT_POLL, exits=124)
        self.resume(exits=2)
        self.assert_finishes("--key", key)
        self.assertNotIn(key, self.journal.read_text())

    def test_already_resumed_once(self):
        self.server.fail("poll", job_status("RUNNING"))
        self.run_released(*SHORT_POLL, exits=124)
        self.server.recover()
        self.server.link_status = 403
        self.execute(RELEASED, "resume", self.journal, exits=5)
        self.assert_finishes()

    def test_already_resent_and_reloaded(self):
        self.server.fail("submit", disconnect, times=1)
        self.run_released(exits=6)
        self.write_pipeline(SUBMIT, POLL | {"pollTimeoutSec": 0.3}, DOWNLOAD)
        self.server.fail("poll", job_status("RUNNING"))
        self.execute(RELEASED, "resume", "--resend", "--reload", self.journal, exits=124)
        self.assert_finishes()

    def test_wrong_path_corrected_today(self):
        self.write_pipeline(SUBMIT, POLL | {"args": {"jobId": "$step.submit.id"}}, DOWNLOAD)
        self.run_released(exits=1)
        self.write_pipeline(SUBMIT, POLL, DOWNLOAD)
        self.assert_finishes("--reload")

    def test_finished_run_prints_the_same_and_sends_nothing(self):
        printed = self.run_released("--format", "json", exits=0).stdout
        requests = self.server.requests.copy()
        self.assertEqual(json.loads(self.resume().stdout), json.loads(printed))
        self.assertEqual(self.server.requests, requests)
        self.assert_files("a")

    def test_default_journal_is_listed_and_then_removed(self):
        self.run_args = ["run", "e.json", "job", "--output", "out/"]
        self.server.fail("poll", hold)
        self.signal_released(SIGKILL)
        [journal] = self.dir.glob(".local/state/stepgraph/journals/*.jsonl")
        self.assertIn(journal.name, self.execute(TODAY, "resume", exits=2).stderr)
        self.server.recover()
        self.execute(TODAY, "replay", journal)
        self.execute(TODAY, "resume", journal)
        self.assert_submitted_once("a")
        self.assert_files("a")
        self.assertFalse(journal.exists())
