//! Downloads and saves through the binary, also on a full disk and after a kill.

use std::fs::File;
use std::io;

use serde_json::json;

use crate::rig::{
    Answer, EXPORT, FILE, HttpServer, ReceivedRequest, Running, Sandbox, export_command,
    export_envelope, fixture, job, with,
};

fn storage(get: impl Fn(&ReceivedRequest) -> Answer) -> impl Fn(&ReceivedRequest) -> Answer {
    move |request| match request.name.as_str() {
        "GET" => get(request),
        _ => job(request),
    }
}

#[test]
fn a_download_that_is_always_cut_leaves_the_old_file() {
    let (_server, sandbox) = fixture(storage(|_| {
        Answer::Cut(Answer::response(200, &[], 10, "1234"))
    }));
    sandbox.write("out/kept.csv", "OLD");
    let args = [
        "run",
        "--no-journal",
        "e.json",
        "export",
        "--output",
        "out/kept.csv",
    ];
    sandbox.run(args).exits(5).says("job: J1");
    assert_eq!(sandbox.read("out/kept.csv"), "OLD");
    assert_eq!(sandbox.list("out"), ["kept.csv"]);
}

#[test]
fn storage_on_the_servers_own_host_never_sees_the_token() {
    let (_server, sandbox) =
        fixture(
            |request| match (request.name.as_str(), request.header("authorization")) {
                ("GET", None) | ("submit" | "status", Some("Bearer t0k")) => job(request),
                _ => Answer::http(401, &[], ""),
            },
        );
    sandbox.run(EXPORT).exits(4);
    sandbox.run(with(EXPORT, ["--token", "t0k"])).exits(0);
    assert_eq!(sandbox.read("out/report.csv"), FILE);
}

#[test]
fn a_long_signature_is_sent_as_given_and_stays_out_of_the_name() {
    let path = format!("/x/report.pdf?sig={}", "ab/%2F".repeat(250));
    let link = path.clone();
    let (server, sandbox) = fixture(move |request| match request.name.as_str() {
        "status" => Answer::content(json!({"status": "success", "url": request.link(&link)})),
        _ => job(request),
    });
    sandbox.run(EXPORT).exits(0);
    assert_eq!(sandbox.list("out"), ["report.pdf"]);
    assert_eq!(server.seen("GET")[0].path, path);
}

#[test]
fn a_name_from_the_server_stays_inside_the_folder_and_replaces_nothing() {
    let sandbox = Sandbox::new();
    let outside = sandbox.path("x.txt").display().to_string();
    let names = ["../x.txt".into(), outside, "..".into(), ".bashrc".into()];
    let server = HttpServer::start(storage(move |request| {
        let name: &String = &names[request.earlier];
        let header = format!("Content-Disposition: attachment; filename=\"{name}\"");
        Answer::http(200, &[&header], FILE)
    }));
    sandbox.write("e.json", export_envelope(&server.url).to_string());
    sandbox.write("out/x.txt", "OLD");
    for count in 2..=5 {
        sandbox.run(EXPORT).exits(0);
        assert_eq!(sandbox.list("out").len(), count);
    }
    assert!(
        sandbox
            .list("out")
            .iter()
            .all(|name| !name.starts_with('.'))
    );
    assert_eq!(sandbox.read("out/x.txt"), "OLD");
    assert_eq!(sandbox.list(""), ["e.json", "out"]);
}

#[test]
fn a_stalled_body_ends_at_the_limit() {
    let server = HttpServer::start(storage(|_| {
        Answer::Bytes(Answer::response(200, &[], 10, "12"))
    }));
    let mut envelope = export_envelope(&server.url);
    let download = &mut export_command(&mut envelope)["pipeline"][2];
    download["timeoutSec"] = json!(0.2);
    download["retry"]["attempts"] = json!(1);
    Sandbox::with(&envelope).run(EXPORT).exits(5).says("step 2");
}

/// A limit on the size of files stands in for a full disk, which a test cannot mount.
#[test]
fn a_full_disk_keeps_the_old_file_and_the_job() {
    let big = "x".repeat(1 << 20);
    let (server, sandbox) = fixture(storage(move |_| Answer::http(200, &[], &big)));
    sandbox.write("big.csv", "OLD");
    let limited = "trap '' XFSZ; ulimit -f 100; stepgraph run e.json export --output big.csv";
    sandbox
        .shell(limited)
        .exits(5)
        .says("big.csv")
        .says("resume: ");
    assert_eq!(sandbox.read("big.csv"), "OLD");

    sandbox.run(["resume", &sandbox.journal()]).exits(0);
    assert_eq!(sandbox.read("big.csv").len(), 1 << 20);
    assert_eq!(server.count("submit"), 1);
}

#[test]
fn closed_streams_do_not_stop_the_job() {
    let (_server, sandbox) = fixture(job);
    let (reader, writer) = io::pipe().unwrap();
    drop(reader);
    let running = Running::start_with(&mut sandbox.command(EXPORT), |command| {
        command.stdout(writer.try_clone().unwrap()).stderr(writer);
    });
    running.finish().exits(0);
    assert_eq!(sandbox.read("out/report.csv"), FILE);

    sandbox
        .shell("stepgraph run e.json export --output b.csv >&- 2>&-")
        .exits(0);
    assert_eq!(sandbox.read("b.csv"), FILE);
}

#[test]
#[cfg(target_os = "linux")]
fn a_result_that_stdout_cannot_take_goes_to_stderr() {
    let (_server, sandbox) = fixture(job);
    let running = Running::start_with(&mut sandbox.command(EXPORT), |command| {
        command.stdout(File::create("/dev/full").unwrap());
    });
    running
        .finish()
        .exits(5)
        .says("cannot write to stdout")
        .says("\"jobId\": \"J1\"");
    assert_eq!(sandbox.read("out/report.csv"), FILE);
}

#[test]
fn a_filter_that_fails_loses_no_result() {
    let (server, sandbox) = fixture(job);
    let ran = sandbox.run(with(EXPORT, ["--jq", ".downloads.size"]));
    assert_eq!(
        ran.exits(1).says("\"size\": 14").says("resume: ").stdout,
        ""
    );

    let again = sandbox.run(["resume", &sandbox.journal(), "--jq", ".downloads[0].size"]);
    assert_eq!(again.exits(0).stdout, "14\n");
    assert_eq!((server.count("submit"), server.count("GET")), (1, 1));
    assert_eq!(sandbox.journals(), [""; 0]);
}

#[test]
fn a_second_step_with_the_same_output_file_gets_a_number() {
    let server = HttpServer::start(job);
    let mut envelope = export_envelope(&server.url);
    let save = json!({"type": "save", "value": "note", "as": "text", "outputFlag": "output"});
    export_command(&mut envelope)["pipeline"]
        .as_array_mut()
        .unwrap()
        .push(save);
    let sandbox = Sandbox::with(&envelope);
    sandbox
        .run(["run", "e.json", "export", "--output", "a.csv"])
        .exits(0)
        .prints("./a-1.csv");
    assert_eq!(
        [sandbox.read("a.csv"), sandbox.read("a-1.csv")],
        [FILE, "note"]
    );
}

#[test]
fn a_kill_between_a_rename_and_its_record_leaves_one_file() {
    let save = json!({"type": "save", "value": FILE, "as": "text", "outputFlag": "output"});
    for (step, name) in [(None, "report.csv"), (Some(save), "result.txt")] {
        let server = HttpServer::start(|request| match (request.name.as_str(), request.earlier) {
            ("notify", 0) => Answer::HANG,
            ("notify", _) => Answer::content(json!({})),
            ("GET" | "status", 1..) => Answer::http(410, &[], "expired"),
            _ => job(request),
        });
        let mut envelope = export_envelope(&server.url);
        let steps = export_command(&mut envelope)["pipeline"]
            .as_array_mut()
            .unwrap();
        steps[2] = step.unwrap_or_else(|| steps[2].clone());
        steps.push(json!({"tool": "notify"}));
        let sandbox = Sandbox::with(&envelope);
        let running = sandbox.spawn(EXPORT);
        server.await_count("notify", 1);
        drop(running);

        // The journal as it was at the moment of the rename.
        let records = sandbox.read(sandbox.journal());
        let is_unsaved = |line: &&str| !line.contains(r#""event":{"file""#);
        let earlier: String = records
            .split_inclusive('\n')
            .take_while(is_unsaved)
            .collect();
        assert!(earlier.len() < records.len());
        sandbox.write(&sandbox.journal(), earlier);

        let resumed = sandbox.run(["resume", &sandbox.journal()]);
        resumed.exits(0).prints(&format!("out/{name}"));
        assert_eq!(sandbox.list("out"), [name]);
        assert_eq!(sandbox.read(format!("out/{name}")), FILE);
    }
}

#[test]
fn a_sign_in_page_is_a_link_that_does_not_work() {
    let page = || Answer::http(200, &["Content-Type: text/html"], "<html>Sign in</html>");
    let args = ["run", "e.json", "export", "--output", "q3.xlsx"];
    let (_server, sandbox) = fixture(storage(move |_| page()));
    sandbox.write("q3.xlsx", "OLD");
    sandbox
        .run(args)
        .exits(5)
        .says("sent a web page")
        .says("resume: ");
    assert_eq!(sandbox.read("q3.xlsx"), "OLD");

    let (server, sandbox) = fixture(storage(move |request| match request.earlier {
        0 => page(),
        _ => job(request),
    }));
    sandbox.run(args).exits(0);
    assert_eq!(sandbox.read("q3.xlsx"), FILE);
    assert_eq!((server.count("submit"), server.count("status")), (1, 2));
}
