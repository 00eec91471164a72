//! Whatever can be found wrong is found before anything is sent.

use std::fs;

use serde_json::{Value, json};

use crate::rig::{
    EXPORT, Exited, HttpServer, Sandbox, export_command, export_envelope, fixture, job, with,
};

/// Runs a changed export, which must leave no trace.
fn refused(change: impl FnOnce(&mut Value), args: &[&str]) -> Exited {
    let server = HttpServer::start(job);
    let mut envelope = export_envelope(&server.url);
    change(&mut envelope);
    let sandbox = Sandbox::with(&envelope);
    let ran = sandbox.run(args);
    assert!(server.is_untouched(), "{ran:?}");
    assert_eq!(sandbox.journals(), [""; 0]);
    assert_eq!(sandbox.list(""), ["e.json"]);
    ran
}

#[test]
fn a_misspelt_name_in_the_last_step() {
    for (field, typo) in [("outputFlag", "otuput"), ("filename", "$flag.ndoe")] {
        let misspell =
            |envelope: &mut Value| export_command(envelope)["pipeline"][2][field] = json!(typo);
        refused(misspell, &EXPORT)
            .exits(2)
            .says(typo)
            .says("e.json:");
    }
}

#[test]
fn a_bad_option_or_flag() {
    for (extra, complaint) in [
        (["--jq", ".a |"], "not a valid filter"),
        (["--format", "yaml"], "ndjson"),
        (["--ndoe", "x"], "--node"),
        (["--poll-timeout", "soon"], "soon"),
        (["--header", "no colon"], "Name: value"),
        (["--server", "ftp://127.0.0.1"], "http"),
        (["--server", "job=http://127.0.0.1/"], "jobs"),
        (["--journal", "e.json"], "already exists"),
        (["--journal=j", "--no-journal"], "--no-journal"),
    ] {
        refused(|_| {}, &with(EXPORT, extra))
            .exits(2)
            .says(complaint);
    }
}

#[test]
fn a_usage_error_is_json_too() {
    for args in [
        &["run", "-f", "json", "missing.json"][..],
        &["run", "-fjson", "--jorunal", "j", "e.json"],
        &["run", "e.json", "export", "--format=json", "--ndoe", "x"],
    ] {
        assert_eq!(
            refused(|_| {}, args).exits(2).json()["error"]["kind"],
            "invalid"
        );
    }
}

#[test]
fn an_unset_variable_of_a_later_steps_server() {
    let add_server = |envelope: &mut Value| {
        envelope["id"] = json!("jobs");
        envelope["mcpServers"]["late"] = json!({"command": "${LATE_SERVER}"});
        export_command(envelope)["pipeline"][1]["server"] = json!("late");
    };
    refused(add_server, &EXPORT).exits(2).says("LATE_SERVER");
}

#[test]
fn an_output_that_cannot_be_written() {
    // Permissions do not stop root, and these do.
    let read_only = cfg!(target_os = "linux").then_some("/proc/self/");
    for output in ["e.json/x.csv", "e.json/"].into_iter().chain(read_only) {
        let args = ["run", "e.json", "export", "--output", output];
        refused(|_| {}, &args)
            .exits(2)
            .says("help: choose another output")
            .says(output.trim_end_matches("/x.csv").trim_end_matches('/'));
    }
}

#[test]
fn a_dry_run_starts_sends_and_writes_nothing() {
    let args = with(EXPORT, ["--node", "n7", "--journal", "j", "--dry-run"]);
    let touching = |envelope: &mut Value| {
        envelope["mcpServers"]["jobs"] = json!({"command": "touch", "args": ["started"]});
        export_command(envelope)["isSensitive"] = json!(true);
    };
    for ran in [refused(|_| {}, &args), refused(touching, &args)] {
        assert!(
            ran.exits(0)
                .prints("\"n7\"")
                .prints("submit")
                .json()
                .is_object()
        );
    }
}

#[test]
fn a_sensitive_command_needs_yes_when_there_is_no_terminal() {
    let server = HttpServer::start(job);
    let mut envelope = export_envelope(&server.url);
    export_command(&mut envelope)["isSensitive"] = json!(true);
    let sandbox = Sandbox::with(&envelope);
    sandbox
        .shell("echo y | stepgraph run e.json export")
        .exits(2)
        .says("--yes");
    assert!(server.is_untouched());
    sandbox.run(with(EXPORT, ["-y"])).exits(0);
}

#[test]
fn an_envelope_past_the_size_limit() {
    let (_server, sandbox) = fixture(job);
    let huge = fs::File::create(sandbox.path("huge.json")).unwrap();
    huge.set_len((32 << 20) + 1).unwrap();
    for file in ["huge.json", "/dev/zero"] {
        sandbox.run(["run", file]).exits(2).says("32 MiB");
    }
}

#[test]
fn a_header_that_a_later_step_could_not_send() {
    let headers = json!({"X-User": "José"});
    let of_a_server = |envelope: &mut Value| {
        let url = envelope["mcpServers"]["jobs"]["url"].clone();
        envelope["id"] = json!("jobs");
        envelope["mcpServers"]["late"] = json!({"url": url, "headers": headers});
        export_command(envelope)["pipeline"][1]["server"] = json!("late");
    };
    let of_a_download =
        |envelope: &mut Value| export_command(envelope)["pipeline"][2]["headers"] = headers.clone();
    for ran in [
        refused(of_a_server, &EXPORT).says("`late`"),
        refused(of_a_download, &EXPORT).says("download"),
        refused(|_| {}, &with(EXPORT, ["--header", "X-User: José"])),
    ] {
        assert!(!ran.exits(2).says("X-User").stderr.contains("José"));
    }
}

#[test]
fn a_journal_in_the_place_of_an_output() {
    for output in ["f", "./f", "../work/f", "f/", "f/a.csv"] {
        let args = ["run", "e.json", "export", "--journal=f", "--output", output];
        refused(|_| {}, &args).exits(2).says("a path of its own");
    }
}

#[test]
fn a_run_warns_only_of_what_changes_its_requests() {
    let (server, sandbox) = fixture(job);
    let mut envelope = crate::rig::export_envelope(&server.url);
    let command = crate::rig::export_command(&mut envelope);
    command["pipeline"][0]["args"]["node"] = "{{ node }}".into();
    command["colour"] = "red".into();
    sandbox.write("e.json", format!("{envelope:#}"));
    let ran = sandbox.run(EXPORT).exits(0).says("`${flag.node}`");
    assert!(ran.stderr.starts_with("warning") && !ran.stderr.contains("colour"));
}
