//! Servers that are child processes, written in sh.

use std::fs;
use std::process::Command;

use futures_util::future::{join, join_all};
use serde_json::json;
use smol::future::FutureExt;
use stepgraph_engine::{Cause, Reply, Request, Update};
use stepgraph_schema::{Endpoint, Server};
use tempfile::TempDir;

use super::rig::*;

/// `serve` answers as a stateless server. A test redefines the functions that it calls.
const PRELUDE: &str = r#"
echo $$ >>pids
result() { printf '{"jsonrpc":"2.0","id":%s,"result":%s}\n' "$id" "$1"; }
refuse() { printf '{"jsonrpc":"2.0","id":%s,"error":{"code":%s,"message":"no"}}\n' "$id" "$1"; }
finish() { result '{"content":[{"type":"text","text":"done"}]}'; }
modern() { result '{"supportedVersions":["2026-07-28"]}'; }
discover() { modern; }
initialize() { result '{"protocolVersion":"2025-06-18"}'; }
call() { finish; }
serve() {
  while read -r line; do
    printf '%s\n' "$line" >>received
    id=${line#*\"id\":}; id=${id%%,*}
    case $line in
      *server/discover*) discover;;
      *'"initialize"'*) initialize;;
      *tools/call*) call;;
    esac
  done
}
"#;

pub(super) struct ShellServer {
    pub(super) client: Client,
    folder: TempDir,
}

impl ShellServer {
    pub(super) fn new(script: &str) -> Self {
        let folder = TempDir::new().unwrap();
        fs::write(folder.path().join("prelude"), PRELUDE).unwrap();
        let mut server = Server::stdio("sh", ["-c", &format!(". ./prelude; {script}")]);
        if let Endpoint::Stdio(endpoint) = &mut server.endpoint {
            endpoint.cwd = Some(folder.path().into());
            endpoint.env = vec![("API_KEY".into(), "hush-0123".into())];
        }
        let client = Client::of(server);
        Self { client, folder }
    }

    pub(super) fn lines(&self, file: &str) -> Vec<String> {
        lines(&self.folder, file)
    }

    pub(super) fn count(&self, text: &str) -> usize {
        let received = self.lines("received");
        received.iter().filter(|line| line.contains(text)).count()
    }
}

fn lines(folder: &TempDir, file: &str) -> Vec<String> {
    let text = fs::read_to_string(folder.path().join(file)).unwrap_or_default();
    text.lines().map(str::to_owned).collect()
}

/// A zombie has ended, however long its new parent takes to notice.
fn wait_until_gone(pids: &[String]) {
    let is_gone = |pid: &String| {
        let state = match fs::read_to_string(format!("/proc/{pid}/stat")) {
            Ok(stat) => stat.rsplit(") ").next().unwrap().as_bytes().to_vec(),
            Err(_) if cfg!(target_os = "linux") => Vec::new(),
            Err(_) => {
                Command::new("ps")
                    .args(["-o", "stat=", "-p", pid])
                    .output()
                    .unwrap()
                    .stdout
            }
        };
        matches!(state.first(), None | Some(b'Z'))
    };
    finish(until(|| pids.iter().all(is_gone)));
}

#[test]
fn nothing_starts_until_many_calls_start_one_process() {
    let script = ShellServer::new("serve");
    script.client.close();
    assert_eq!(script.lines("pids").len(), 0);
    let calls = (0..128).map(|_| script.client.begin(call("a")));
    finish(join_all(calls)).into_iter().for_each(assert_done);
    assert_eq!(script.lines("pids").len(), 1);
    assert_eq!(script.count("2026-07-28"), 129);
    assert_eq!(script.count("tools/list"), 0);
}

#[test]
fn replies_find_their_calls_in_any_order() {
    let script = ShellServer::new(
        r#"call() { if [ -z "$held" ]; then held=$id; else finish; id=$held; refuse 7; fi; }; serve"#,
    );
    let client = &script.client;
    finish(client.begin(Request::resource(NAME, "server/discover"))).unwrap();
    let (first, second) = finish(join(client.begin(call("a")), client.begin(call("b"))));
    assert_fault(first, Cause::Rpc(7), "no");
    assert_done(second);
}

#[test]
fn an_older_server_may_refuse_ignore_or_die_of_the_probe() {
    for (discover, starts) in [
        ("refuse -32602", 1),
        (":", 1),
        ("exit 1", 2),
        ("read -r line; exit 1", 2),
    ] {
        let script = ShellServer::new(&format!("discover() {{ {discover}; }}; serve"));
        assert_done(script.client.call("a"));
        assert_eq!(script.lines("pids").len(), starts, "{discover}");
        assert_eq!(script.count("notifications/initialized"), 1);
        assert_eq!(script.count("2026-07-28"), 1);
    }
}

#[test]
fn a_late_answer_to_the_probe_counts() {
    let script = ShellServer::new(
        "discover() { held=$id; }; initialize() { own=$id; id=$held; modern; id=$own; refuse -32022; }; serve",
    );
    assert_done(script.client.call("a"));
    assert_eq!(script.lines("pids").len(), 1);
    assert!(
        script
            .lines("received")
            .pop()
            .unwrap()
            .contains("2026-07-28")
    );
}

#[test]
fn banners_are_skipped_with_a_few_warnings() {
    let script = ShellServer::new(
        r#"echo "Tool 1.2 $API_KEY"; echo; echo '{"level":30,"error":"x"}'; yes | head -n 50; serve"#,
    );
    assert_done(script.client.call("a"));
    let warnings = script.client.warnings();
    assert_eq!(warnings.len(), 3, "{warnings:?}");
    assert!(
        warnings[0].ends_with("not MCP: Tool 1.2 ***"),
        "{warnings:?}"
    );
}

#[test]
fn a_banner_on_the_line_of_the_first_reply_is_skipped() {
    let script = ShellServer::new("printf 'Starting... '; initialize() { refuse -32022; }; serve");
    assert_done(script.client.call("a"));
    assert!(script.client.warnings()[0].contains("Starting..."));
}

#[test]
fn a_server_that_dies_shows_the_end_of_its_stderr_and_is_restarted() {
    let script = ShellServer::new(
        r#"call() {
             head -c 1048576 /dev/zero | tr '\0' x >&2
             case $line in *crash*) printf 'bad key %s' "$API_KEY" >&2; exit 3;; esac
             finish
           }; serve"#,
    );
    assert_done(script.client.call("a"));
    let fault = assert_fault(script.client.call("crash"), Cause::Lost, "exit status: 3");
    assert!(fault.message.ends_with("xxxbad key ***"), "{fault}");
    assert!(fault.message.len() < 2_000);
    assert_done(script.client.call("a"));
    assert_eq!(script.lines("pids").len(), 2);
    assert_eq!(script.count("crash"), 1);
}

#[test]
fn a_server_that_cannot_start_is_unusable() {
    let script = ShellServer::new("echo 'set TOKEN first' >&2; exit 2");
    assert_fault(script.client.call("a"), Cause::Unusable, "set TOKEN first");
    for (command, advice) in [("/no/such", "install it"), ("/no/such -y x", "`args`")] {
        let client = Client::of(Server::stdio(command, [""; 0]));
        assert_fault(client.call("a"), Cause::Unusable, advice);
    }
}

#[test]
fn a_failed_restart_is_transient() {
    let script = ShellServer::new("[ -e received ] && exit 1; call() { exit 1; }; serve");
    assert_fault(script.client.call("a"), Cause::Lost, "ended");
    assert_fault(script.client.call("a"), Cause::NotSent, "while connecting");
}

#[test]
fn a_reply_that_is_not_json_ends_the_wait() {
    let script = ShellServer::new(r#"call() { result "{$API_KEY: None}"; }; serve"#);
    let fault = assert_fault(script.client.call("a"), Cause::Protocol, "not valid JSON");
    assert!(fault.message.ends_with("{***: None}}"), "{fault}");
}

#[test]
fn what_a_tool_prints_is_not_its_reply_and_does_not_hide_it() {
    for print in [
        r#"echo "{\"level\":\"warn\",\"id\":$id,\"error\":\"cache miss\"}""#,
        r#"echo "{\"id\":$id,\"result\":{}}""#,
        "printf working...",
    ] {
        let script = ShellServer::new(&format!("call() {{ {print}; finish; }}; serve"));
        assert_done(script.client.call("a"));
        assert_eq!(script.client.warnings().len(), 1, "{print}");
    }
}

#[test]
fn a_reply_without_a_proper_result_ends_the_wait() {
    for (reply, text) in [
        (r#"echo "{\"jsonrpc\":\"2.0\",\"id\":$id}""#, "neither"),
        ("result null", "not an object but null"),
        ("result 5", "not an object but 5"),
    ] {
        let script = ShellServer::new(&format!("call() {{ {reply}; }}; serve"));
        assert_fault(script.client.call("a"), Cause::Protocol, text);
    }
}

#[test]
fn a_dropped_call_is_cancelled_and_the_server_sees_its_input_end() {
    let script = ShellServer::new("call() { :; }; trap '' TERM; serve; echo eof >>received");
    script
        .client
        .drop_call_when("a", || script.count("tools/call") == 1);
    finish(until(|| script.count("notifications/cancelled") == 1));
    script.client.close();
    assert_eq!(script.count("eof"), 1);
}

/// A launcher whose server, and a child of that, outlive their input and ignore SIGTERM.
fn server_ignoring_sigterm(then: &str) -> ShellServer {
    ShellServer::new(&format!(
        "trap '' TERM; sh -c '. ./prelude; sleep 600 & echo $! >>pids; {then}; wait'; exit"
    ))
}

#[test]
fn no_process_is_left_after_closing() {
    let script = server_ignoring_sigterm("serve");
    assert_done(script.client.call("a"));
    script.client.close();
    assert_eq!(script.lines("pids").len(), 3);
    wait_until_gone(&script.lines("pids"));
}

#[test]
fn no_process_is_left_after_a_drop_at_any_stage() {
    for (then, calls) in [(":", 0), ("call() { :; }; serve", 1)] {
        let script = server_ignoring_sigterm(then);
        let condition = || script.lines("pids").len() == 3 && script.count("tools/call") == calls;
        script.client.drop_call_when("a", condition);
        drop(script.client);
        wait_until_gone(&lines(&script.folder, "pids"));
    }
}

#[test]
fn a_death_is_noticed_though_an_orphan_holds_the_pipes() {
    let script = server_ignoring_sigterm("call() { exit 1; }; serve");
    assert_fault(script.client.call("a"), Cause::Lost, "exit status: 1");
    wait_until_gone(&script.lines("pids"));
}

#[test]
fn a_server_that_has_stopped_reading_does_not_hold_up_closing() {
    let script = ShellServer::new(
        "discover() { modern; head -c 1 >/dev/null; echo >stuck; sleep 600; }; serve",
    );
    let large = Request::call(NAME, "a", json!({"text": "x".repeat(1 << 20)}));
    let closing = async {
        until(|| script.lines("stuck").len() == 1).await;
        script.client.transport.close().await;
    };
    let (outcome, ()) = finish(join(script.client.begin(large), closing));
    outcome.unwrap_err();
    wait_until_gone(&script.lines("pids"));
}

#[test]
fn a_key_that_a_tools_error_quotes_is_masked_but_data_is_untouched() {
    let script = ShellServer::new(
        r#"call() { bad=false; case $line in *bad*) bad=true;; esac
                    result "{\"isError\":$bad,\"content\":[\"key $API_KEY\"]}"; }; serve"#,
    );
    let reply = |is_error, text| {
        Ok(Reply::result(
            json!({"isError": is_error, "content": [text]}),
        ))
    };
    assert_eq!(script.client.call("bad"), reply(true, "key ***"));
    assert_eq!(script.client.call("a"), reply(false, "key hush-0123"));
}

#[test]
fn a_server_has_time_to_write_its_state_when_its_input_ends() {
    let script = ShellServer::new("serve; sleep 0.8; echo saved >state");
    assert_done(script.client.call("a"));
    script.client.close();
    assert_eq!(script.lines("state"), ["saved"]);
}

#[test]
fn a_call_behind_a_full_pipe_is_reported_as_not_sent() {
    let script =
        ShellServer::new("call() { finish; head -c 1 >/dev/null; echo >stuck; sleep 600; }; serve");
    let client = &script.client;
    assert_done(client.call("a"));
    client.updates();
    let large = client.begin(Request::call(
        NAME,
        "a",
        json!({"text": "x".repeat(1 << 20)}),
    ));
    let behind = async {
        until(|| script.lines("stuck").len() == 1).await;
        assert!(
            smol::future::poll_once(client.begin(call("b")))
                .await
                .is_none()
        );
    };
    finish(behind.or(async { panic!("it ended: {:?}", large.await) }));
    assert_eq!(client.updates(), [Update::Connecting]);
}

#[test]
fn pythons_nan_is_read_as_null_in_replies_and_notifications() {
    let script = ShellServer::new(
        r#"call() {
             echo '{"jsonrpc":"2.0","method":"notifications/progress","params":{"progress":NaN}}'
             printf 'working...'
             result '{"a":[NaN,-Infinity,"NaN"]}'
           }; serve"#,
    );
    let expected = Reply::result(json!({"a": [null, null, "NaN"]}));
    assert_eq!(script.client.call("a"), Ok(expected));
}
