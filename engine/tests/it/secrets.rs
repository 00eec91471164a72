use serde_json::{Value, json};
use stepgraph_engine::{Cause, Fault, Plan, Recording, Request, Resume};

use crate::rig::*;

const SECRET: &str = "s3cr3t \"é/+";
const ENCODED: &str = "s3cr3t%20%22%C3%A9%2F%2B";

fn command() -> Value {
    let mut command = export_with(
        0,
        json!({"args": {"key": "$flag.key", "url": "x?k=${flag.key|url}"}}),
    );
    command["flags"] = json!({"key": {"secret": true}, "output": {"default": "out/"}});
    command
}

fn echoing() -> Rig {
    let escaped = r#"{"jobId": "J1", "echo": "key \u00733cr3t \"\u00e9\/+"}"#;
    let link = content(
        json!({"status": "SUCCESS", "url": format!("https://files.test/a?k={ENCODED}"), SECRET: 1}),
    );
    let refusal = Answer::of(Some(Err(Fault::new(
        Cause::Lost,
        format!("bad key {SECRET}"),
    ))));
    Rig::with_flags(command(), &["--key", SECRET])
        .on("submit", [text(escaped)])
        .on("status", [refusal, link])
}

#[test]
fn a_secret_reaches_the_server_and_nothing_else() {
    let mut rig = echoing();
    let report = rig.run();
    assert_eq!(
        rig.arguments("submit"),
        [json!({"key": SECRET, "url": format!("x?k={ENCODED}")})]
    );
    assert!(matches!(rig.requests(GET)[0], Request::Download(get) if get.url.ends_with(ENCODED)));

    let invocation = invoke(&command(), &["--key", SECRET]);
    let preview = Plan::compile(&invocation.command)
        .preview(&invocation.inputs)
        .unwrap();
    let output = format!(
        "{report:?}{:?}{preview}{}",
        rig.notices,
        String::from_utf8_lossy(&rig.journal)
    );
    assert!(!output.contains("3cr3t"), "{output}");
}

#[test]
fn a_resume_needs_the_secret_again() {
    let mut rig = echoing().on(GET, [fault(Cause::File), file()]);
    rig.run();
    let recording = Recording::read(rig.journal.as_slice()).unwrap();
    assert_eq!(recording.secret_flags(), ["key"]);
    let failure = recording
        .replay(|_, _| ())
        .unwrap()
        .resume(Resume::default())
        .unwrap_err();
    assert!(failure.message.contains("--key"), "{failure}");

    assert_succeeds(&rig.resume(|resume| drop(resume.secrets.insert("key".into(), SECRET.into()))));
    assert!(matches!(rig.requests(GET)[1], Request::Download(get) if get.url.ends_with(ENCODED)));
}

#[test]
fn a_secret_keeps_its_type_and_a_short_one_garbles_nothing() {
    let flags = json!({"pin": {"secret": true, "type": "int"}, "key": {"secret": true}});
    let steps = json!([{"tool": "submit", "args": {"pin": "$flag.pin"}}, {"tool": "status", "args": {"key": "$flag.key"}}]);
    let mut rig = Rig::with_flags(
        json!({"flags": flags, "pipeline": steps}),
        &["--pin", "4711", "--key", "S"],
    );
    assert_eq!(rig.run().result["response"]["content"]["status"], "SUCCESS");
    assert_eq!(
        (rig.arguments("submit"), rig.arguments("status")),
        (vec![json!({"pin": 4711})], vec![json!({"key": "S"})])
    );
}
