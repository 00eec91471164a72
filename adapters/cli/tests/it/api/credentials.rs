//! Which credentials reach which server, given the envelope and the options.

use rustix::process::Signal;
use serde_json::json;

use super::{KEY, RENDER, assert_no_secret, envelope, ok, origin, render_envelope, rest_job};
use crate::rig::{Answer, HttpServer, Sandbox};

#[test]
fn a_url_from_a_reply_gets_credentials_only_at_a_listed_origin() {
    for is_listed in [false, true] {
        let other = HttpServer::start(|_| ok(json!({})));
        let link = format!("{}/next", origin(&other));
        let server = HttpServer::start(move |_| ok(json!({"next": link})));
        let pipeline = json!([
            {"url": "/first"},
            {"url": "$step.0.next"},
            {"type": "download", "server": "api", "url": "$step.0.next", "outputFlag": "output"},
        ]);
        let mut envelope = envelope(&server, json!({"output": {}}), pipeline);
        envelope["apis"]["api"]["origins"] =
            json!(Vec::from_iter(is_listed.then(|| origin(&other))));
        Sandbox::with(&envelope).run(RENDER).exits(0);
        let seen = other.seen("GET");
        let sent = seen.iter().map(|seen| {
            (
                seen.header("authorization").is_some(),
                seen.path.contains(KEY),
            )
        });
        assert_eq!(Vec::from_iter(sent), [(is_listed, is_listed); 2]);
    }
}

#[test]
fn another_server_gets_only_the_options_credentials_also_on_resume() {
    let configured = HttpServer::start(rest_job);
    let other = HttpServer::start(|request| match (&*request.name, request.earlier) {
        ("GET", 0) => Answer::HANG,
        _ => rest_job(request),
    });
    let mut envelope = render_envelope(&configured);
    envelope["apis"]["api"]["headersHelper"] = json!("exit 1");
    let (sandbox, url) = (Sandbox::with(&envelope), format!("{}/v1", origin(&other)));
    let options = ["run", "--server", &url, "--token", "s3cret-option"];
    let running = sandbox.spawn([&options, &RENDER[1..]].concat());
    other.await_count("GET", 1);
    assert_no_secret(&sandbox, &running.stop(Signal::KILL));
    let journal = sandbox.journal();
    sandbox.run(["resume", &journal]).exits(4).says("--token");
    sandbox
        .run(["resume", "--token", "s3cret-second", &journal])
        .exits(0);

    let submit = &other.seen("POST")[0];
    assert_eq!(
        (&*submit.path, submit.header("authorization")),
        ("/v1/jobs", Some("Bearer s3cret-option"))
    );
    assert_eq!(
        other.seen("GET")[1].header("authorization"),
        Some("Bearer s3cret-second")
    );
    assert!(configured.is_untouched());
}

#[test]
fn an_option_beats_the_helper_which_beats_the_envelope() {
    let server = HttpServer::start(|request| ok(json!(request.headers)));
    let mut envelope = envelope(&server, json!({}), json!([{"url": "/me"}]));
    envelope["apis"]["api"]["headersHelper"] =
        json!(r#"echo '{"authorization": "Bearer s3cret-helper", "X-Key": "s3cret-other"}'"#);
    let sandbox = Sandbox::with(&envelope);
    for (options, expected) in [
        (&[][..], "helper"),
        (&["--token", "s3cret-option"], "option"),
    ] {
        let ran =
            sandbox.run([&["run", "--journal", expected], options, &["e.json", "go"]].concat());
        assert_no_secret(&sandbox, &ran.exits(0).prints("***header.x-key***"));
        assert!(!sandbox.read(expected).contains("s3cret"));
        let seen = server.seen("GET").pop().unwrap();
        assert_eq!(
            seen.headers["authorization"],
            format!("Bearer s3cret-{expected}")
        );
        assert_eq!(seen.headers["x-key"], "s3cret-other");
    }
}

#[test]
fn a_header_that_cannot_be_sent_stops_the_run_before_its_first_call() {
    let server = HttpServer::start(rest_job);
    let (mut in_step, mut in_api) = (render_envelope(&server), render_envelope(&server));
    in_step["toolOverrides"]["go"]["pipeline"][1]["headers"] = json!({"X-A": "é"});
    in_api["apis"]["api"]["headers"] = json!({"X-A": "é"});
    for envelope in [in_step, in_api] {
        Sandbox::with(&envelope).run(RENDER).exits(2).says("X-A");
    }
    assert!(server.is_untouched());
}
