//! Servers that are child processes, and badly behaved ones.

use rustix::process::Signal;
use serde_json::json;

use crate::rig::{Sandbox, is_alive, wait_until};

const RUN: [&str; 3] = ["run", "e.json", "work"];
const SUCCEED: &str = r#"reply '"result":{"content":[{"type":"text","text":"done"}]}'"#;
const FAIL: &str = r#"reply '"result":{"isError":true,"content":[]}'"#;

/// A server of the handshake generation behind a launcher. It runs `on_start`, runs `on_call`
/// for a tool call, and outlives both its input and SIGTERM.
fn server(on_start: &str, on_call: &str) -> Sandbox {
    let launcher = json!({"command": "sh", "args": ["-c", "sh server.sh; true"]});
    let envelope = json!({"mcpServers": {"s": launcher}, "toolOverrides": {"work": {}}});
    let sandbox = Sandbox::with(&envelope);
    let script = format!(
        r#"trap '' TERM
echo $$ $PPID >> pids
reply() {{ printf '{{"jsonrpc":"2.0","id":%s,%s}}\n' "$id" "$1"; }}
{on_start}
while read -r line; do
  id=$(printf '%s' "$line" | sed -n 's/.*"id":\([0-9]*\).*/\1/p')
  case $line in
    *'"initialize"'*) reply '"result":{{"protocolVersion":"2025-06-18","capabilities":{{}}}}' ;;
    *'"tools/call"'*) echo >> calls; {on_call} ;;
    *'"id":'*) reply '"error":{{"code":-32601,"message":"no such method"}}' ;;
  esac
done
exec sleep 600"#
    );
    sandbox.write("server.sh", script);
    sandbox
}

#[track_caller]
fn assert_no_process_is_left(sandbox: &Sandbox) {
    let pids = sandbox.read("pids");
    assert!(!pids.is_empty());
    wait_until("the server to be gone", || {
        !pids.split_whitespace().any(is_alive)
    });
}

#[test]
fn no_process_is_left_after_success_or_failure() {
    for (on_call, code) in [(SUCCEED, 0), (FAIL, 1)] {
        let sandbox = server("", on_call);
        sandbox.run(RUN).exits(code);
        assert_no_process_is_left(&sandbox);
    }
}

#[test]
fn no_process_is_left_after_a_signal() {
    for args in [
        RUN.to_vec(),
        vec!["call", "--mcp-config", "e.json", "s", "work"],
    ] {
        for (signal, code) in [(Signal::INT, 130), (Signal::TERM, 143)] {
            let sandbox = server("", "true");
            let running = sandbox.spawn(&args);
            wait_until("the call", || sandbox.path("calls").exists());
            running.stop(signal).exits(code).says("in doubt: work");
            assert_no_process_is_left(&sandbox);
        }
    }
}

#[test]
fn a_signal_while_the_server_starts_leaves_nothing_in_doubt() {
    let sandbox = server("touch started; sleep 600", "true");
    let running = sandbox.spawn(RUN);
    wait_until("the server", || sandbox.path("started").exists());
    let ran = running.stop(Signal::INT).exits(130);
    assert!(!ran.stderr.contains("in doubt"), "{ran:?}");
    assert_no_process_is_left(&sandbox);
}

#[test]
fn a_banner_is_skipped_with_a_warning() {
    let ran = server("echo 'demo v1.2'", SUCCEED).run(RUN);
    assert_eq!(
        ran.exits(0).says("warning: ").says("demo v1.2").json(),
        "done"
    );
}

const FLOOD: &str = r"head -c 1048576 /dev/zero | tr '\0' x >&2";

#[test]
fn a_flood_on_stderr_is_drained() {
    let ran = server(FLOOD, &format!("{FLOOD}; {SUCCEED}")).run(RUN);
    assert_eq!(ran.exits(0).stderr, "");
}

#[test]
fn a_server_that_dies_mid_call_leaves_it_in_doubt_and_is_quoted() {
    let sandbox = server("", &format!("{FLOOD}; printf 'last words' >&2; exit 9"));
    let ran = sandbox.run(RUN).exits(6).says("last words");
    assert!(ran.stderr.len() < 20_000, "{} bytes", ran.stderr.len());
    assert_eq!(sandbox.read("calls"), "\n");
}

#[cfg(target_os = "linux")]
#[test]
fn a_hangup_without_a_terminal_leaves_no_process() {
    // With a handler here, the run starts with the default even if the tests run under `nohup`.
    signal_hook::flag::register(signal_hook::consts::SIGHUP, std::sync::Arc::default()).unwrap();
    let sandbox = server("", "true");
    let running = sandbox.spawn(RUN);
    wait_until("the call", || sandbox.path("calls").exists());
    running.stop(Signal::HUP).exits(143).says("in doubt: work");
    assert_no_process_is_left(&sandbox);
}

#[test]
fn a_hangup_under_nohup_changes_nothing() {
    let sandbox = server("", &format!("kill -HUP $(cat run); sleep 0.2; {SUCCEED}"));
    let ran = sandbox.shell("echo $$ > run; exec nohup stepgraph run e.json work");
    assert_eq!(ran.exits(0).json(), "done");
}
