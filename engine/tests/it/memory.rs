//! Large values that stay text, and values that are dropped after their last reader.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};
use stepgraph_engine::{Cause, FailureKind, LargeResult, Reply, Report, Resume};

use crate::rig::*;

/// Far more than is parsed at once.
fn rows() -> Value {
    let row = |id| json!({"id": id, "name": format!("row \"{id}\"\né"), "tags": [[], {}]});
    (0..1500).map(row).collect()
}

fn save(value: &str, format: &str) -> Value {
    json!({"type": "save", "value": value, "as": format, "outputFlag": "output"})
}

fn lines(rows: &Value) -> String {
    let rows = rows.as_array().unwrap().iter();
    rows.map(|row| format!("{row}\n")).collect()
}

fn saved(rig: &Rig) -> Vec<String> {
    let saves = rig.saves().into_iter();
    saves
        .map(|save| String::from_utf8(save.bytes.to_vec()).unwrap())
        .collect()
}

/// The values that a low-memory replay still has, of the steps before the saves.
fn kept(rig: &Rig) -> Vec<bool> {
    let replayed = rig.replay_low_memory();
    let values = (replayed.status().steps.into_iter()).filter_map(|step| replayed.value(step.step));
    let calls = values.filter(|value| value.get("output").is_none() && !value.is_array());
    calls.map(|value| !value.is_null()).collect()
}

#[test]
fn a_large_reply_is_saved_and_shown_like_a_small_one() {
    let page = json!({"total": 3, "data": {"rows": rows()}, "note": "x".repeat(20_000)});
    let body = format!(" {page:#}\n");
    for call in [
        json!({"tool": "get"}),
        json!({"url": "https://api.test/rows"}),
    ] {
        let saves = [
            ("$step.0.data.rows", "jsonl"),
            ("$step.0.content", "json"),
            ("$step.0.text", "text"),
            ("$step.0.note", "text"),
        ];
        let steps = std::iter::once(call).chain(saves.map(|(value, format)| save(value, format)));
        let mut rig = Rig::steps(steps.collect())
            .on("get", [text(&body)])
            .on("HTTP GET", [response(200, &[], &body)]);
        let report = rig.run();
        let expected = [
            lines(&rows()),
            format!("{page:#}\n"),
            body.clone(),
            "x".repeat(20_000),
        ];
        assert_eq!(saved(&rig), expected);
        assert_eq!(report.result["response"]["content"], page);
        let replayed = rig.replay_low_memory();
        let lean = replayed.report().unwrap();
        assert_eq!(lean.result, Value::Null);
        assert_eq!(
            format!("{:#}", lean.display_result()),
            format!("{:#}", report.result)
        );
        assert_eq!(lean.display_result().to_string(), report.result.to_string());
    }
}

#[test]
fn paths_conditions_and_errors_reach_into_a_large_reply() {
    let run = |step: Value, result: Value| {
        let reply = content(json!({"rows": rows(), "jobId": "J7", "state": "bad"}));
        Rig::new(json!({"pipeline": [step], "result": result}))
            .on("get", [reply])
            .run()
    };
    let get = || json!({"tool": "get"});
    let paths = json!([
        "$step.0.rows.1499.id",
        "$step.0.rows[?@.id == 7].id",
        "$step.0.jobId",
        "$step.0.raw.content.0.type"
    ]);
    assert_eq!(run(get(), paths).result, json!([1499, [7], "J7", "text"]));
    assert_fails(
        &run(get(), json!("$step.0.rows.1500")),
        1,
        "in a list of 1500",
    );
    assert_fails(
        &run(get(), json!("$step.0.row")),
        1,
        "no `row` in an object with the keys",
    );
    for (path, value) in [
        ("$reply.rows.9.id", json!(9)),
        ("$reply.state", json!("bad")),
    ] {
        let step = json!({"tool": "get", "failWhen": {"value": path, "equals": value}});
        let report = run(step, json!(1));
        assert_fails(&report, 1, "the tool failed: {");
        assert_eq!(job_of(&report), Some("J7"));
    }
}

#[test]
fn large_pages_are_joined() {
    let page = |rows, next: Value| content(json!({"rows": rows, "next": next}));
    let list = json!({"tool": "get", "paginate": {"arg": "at", "next": "$reply.next", "items": "$reply.rows"}});
    let pages = [
        page(rows(), json!(1)),
        page(json!([]), json!(2)),
        page(json!([5]), Value::Null),
    ];
    let mut rig = Rig::steps(json!([list, save("$step.0.content", "jsonl")])).on("get", pages);
    let report = rig.run();
    assert_eq!(saved(&rig), [lines(&rows()) + "5\n"]);
    assert_eq!(report.result["response"]["content"][1500], 5);
}

#[test]
fn a_value_is_dropped_unless_something_can_still_read_it() {
    let (get, store) = (
        json!({"id": "get", "tool": "get"}),
        save("$step.get.content", "json"),
    );
    let each = json!({"forEach": [1, 2], "steps": [get, store]});
    let reread = json!({"tool": "get", "args": {"a": "$step.get.a"}, "idempotent": true});
    for (steps, result, expected) in [
        (json!([each]), json!("$step.0"), vec![false, false]),
        (json!([each]), Value::Null, vec![true, true]),
        (json!([get, store]), json!(1), vec![false]),
        (json!([get, store]), json!("$step.get.a"), vec![true]),
        (
            json!([get, store, {"tool": "get"}]),
            Value::Null,
            vec![false, true],
        ),
        (json!([get, reread]), json!(1), vec![true, false]),
    ] {
        let mut command = json!({"pipeline": steps});
        if !result.is_null() {
            command["result"] = result;
        }
        let mut rig = Rig::new(command.clone()).on("get", [content(json!({"a": 1}))]);
        assert_succeeds(&rig.run());
        assert_eq!(kept(&rig), expected, "{command}");
    }
}

#[test]
fn a_value_stays_until_its_save_has_succeeded() {
    let command =
        json!({"pipeline": [{"tool": "get"}, save("$step.0.content", "jsonl")], "result": 1});
    let mut rig = Rig::new(command)
        .on("get", [content(rows())])
        .on(SAVE, [fault(Cause::File), file()]);
    assert_eq!(rig.run().exit_code(), 5);
    assert_eq!(kept(&rig), [true]);
    assert_succeeds(&rig.resume(|_| ()));
    assert_eq!(kept(&rig), [false]);
    assert_eq!(saved(&rig), [lines(&rows()), lines(&rows())]);
}

#[test]
fn a_corrected_envelope_never_reads_a_dropped_value() {
    let command =
        |result| json!({"pipeline": [{"tool": "submit"}, {"tool": "status"}], "result": result});
    let mut rig = Rig::new(command("$step.1.jobId"));
    assert_fails(&rig.run(), 1, "jobId");
    let mut resume = Resume::default();
    resume.low_memory = true;
    assert!(rig.replay_low_memory().has_values_for(&resume));
    resume.command = Some(invoke(&command("$step.0.jobId"), &[]).command);
    let refusal = rig.replay_low_memory().resume(resume).unwrap_err();
    assert_eq!(refusal.kind, FailureKind::Invalid);
    assert_eq!(rig.reload(command("$step.0.jobId")).result, "J1");
}

/// Enough for a `structuredContent` to stay unparsed, in a journal too.
fn long_rows() -> Value {
    let row = |id| json!({"id": id, "note": "x".repeat(9000)});
    (0..30).map(row).collect()
}

/// White space makes any `structuredContent` large enough.
fn unparsed(result: &Value) -> LargeResult {
    let mut json = format!("{result:#}");
    let key = r#""structuredContent": "#;
    let inside = json.find(key).unwrap() + key.len() + 1;
    json.insert_str(inside, &" ".repeat(256 << 10));
    LargeResult::from_json(&json).unwrap()
}

/// Runs `command` on `results` as they come unparsed, and checks it against a run on parsed ones.
fn assert_same_unparsed(command: &Value, results: &[&Value]) -> (Report, Vec<String>) {
    let run = |reply: fn(&Value) -> Reply| {
        let answers = (results.iter()).map(|result| Answer::of(Some(Ok(reply(result)))));
        let mut rig = Rig::new(command.clone()).on("get", answers);
        (rig.run(), saved(&rig), rig.journal)
    };
    let parsed = run(|result| Reply::result(result.clone()));
    let unparsed = run(|result| Reply::LargeResult(unparsed(result)));
    assert!(parsed == unparsed, "the runs of {command} differ");
    (unparsed.0, unparsed.1)
}

fn structured(content: Value, texts: &[&str]) -> Value {
    let block = |text| json!({"type": "text", "text": text});
    let blocks: Value = texts.iter().map(block).collect();
    json!({"content": blocks, "structuredContent": content, "isError": false})
}

#[test]
fn unparsed_structured_content_means_the_same() {
    let rows: Value = (0..200)
        .map(|id| json!({"id": id, "é": "\n".repeat(50)}))
        .collect();
    let page = json!({"rows": rows, "jobId": "J7"});
    let results = [
        structured(page.clone(), &[]),
        structured(page.clone(), &[&page.to_string()]),
        structured(rows.clone(), &["a", "b"]),
        structured(json!({"result": rows}), &[&rows.to_string()]),
        structured(json!({"result": {"rows": rows, "success": false}}), &[]),
        structured(json!({"rows": rows, "errorCode": 5}), &["no"]),
        json!({"content": {"rows": [1]}, "structuredContent": page}),
    ];
    let paths = ["", ".text", ".rows", ".result", ".7.id", ".nothing"];
    for result in &results {
        assert_same_unparsed(&json!({"pipeline": [{"tool": "get"}]}), &[result]);
        for path in paths.map(|path| format!("$step.0{path}")) {
            let command = json!({"pipeline": [{"tool": "get"}], "result": path});
            assert_same_unparsed(&command, &[result]);
        }
    }
    let command = json!({"pipeline": [{"tool": "get"}, save("$step.0.result", "jsonl")]});
    assert_eq!(
        assert_same_unparsed(&command, &[&results[3]]).1,
        [lines(&rows)]
    );
}

#[test]
fn unparsed_structured_content_is_polled_and_paged() {
    let reply = |state, next: Value| {
        structured(
            json!({"rows": long_rows(), "state": state, "next": next}),
            &[],
        )
    };
    let (working, done) = (reply("working", json!(1)), reply("done", Value::Null));
    let poll = json!({"tool": "get", "pollUntilField": "state", "pollUntilValue": "done"});
    let command = json!({"pipeline": [poll], "result": "$step.0.state"});
    let (report, _) = assert_same_unparsed(&command, &[&working, &working, &done]);
    assert_eq!(report.result, "done");
    let list = json!({"tool": "get", "paginate": {"arg": "at", "next": "$reply.next", "items": "$reply.rows"}});
    let command = json!({"pipeline": [list, save("$step.0.content", "jsonl")], "result": 1});
    let (_, saved) = assert_same_unparsed(&command, &[&working, &done]);
    assert_eq!(saved, [lines(&long_rows()).repeat(2)]);
}

#[test]
fn a_secret_is_masked_in_unparsed_structured_content() {
    let flags = json!({"token": {"secret": true}});
    let command = json!({"flags": flags, "pipeline": [{"tool": "get"}]});
    let result = structured(json!({"rows": long_rows(), "echo": "s3cret-s3cret"}), &[]);
    let reply = Reply::LargeResult(unparsed(&result));
    let mut rig = Rig::with_flags(command, &["--token", "s3cret-s3cret"])
        .on("get", [Answer::of(Some(Ok(reply)))]);
    assert_succeeds(&rig.run());
    let journal = String::from_utf8(rig.journal).unwrap();
    assert!(journal.contains("echo") && !journal.contains("s3cret"));
}

#[test]
fn only_a_large_and_plain_success_stays_unparsed() {
    let is_unparsed = |content: &str, rest: &str| {
        LargeResult::from_json(&format!(r#"{{"structuredContent":{content}{rest}}}"#)).is_some()
    };
    let large = long_rows().to_string();
    assert!(is_unparsed(
        &large,
        r#","resultType":"complete","_meta":{}"#
    ));
    assert!(!is_unparsed("[1]", &format!(r#","content":{large}"#)));
    assert!(!is_unparsed(&format!(r#"["\ud83d",{large}]"#), ""));
    for rest in [
        r#","isError":true"#,
        r#","resultType":"input_required""#,
        r#","task":{}"#,
        r#","structuredContent":[]"#,
    ] {
        assert!(!is_unparsed(&large, rest), "{rest}");
    }
}

fn content_of(body: &str) -> Report {
    let command = json!({"pipeline": [{"url": "https://api.test/"}], "result": "$step.0.content"});
    Rig::new(command)
        .on("HTTP GET", [response(200, &[], body)])
        .run()
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 64, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    /// White space makes a body large, and does not change what it means.
    #[test]
    fn a_padded_body_has_the_same_content(
        part in prop::sample::select(&["1", "1e999", "NaN", r#""\ud83d""#, r#"{"a":1,"b":2,"a":3}"#, "[1,]", "12345678901234567890123"][..]),
        depth in prop::sample::select(&[0, 1, 7, 8, 9, 111, 125, 126][..]),
        in_objects: bool,
    ) {
        let (open, close) = if in_objects { (r#"{"z":0,"k":"#, "}") } else { ("[0,", "]") };
        let body = |padding: &str| format!("{}[{padding}{part}]{}", open.repeat(depth), close.repeat(depth));
        let (small, large) = (content_of(&body("")), content_of(&body(&" ".repeat(17_000))));
        prop_assert_eq!(small.exit_code(), large.exit_code());
        match small.result.as_str() {
            Some(_) => prop_assert!(large.result.is_string()),
            None => prop_assert_eq!(small.result.to_string(), large.result.to_string()),
        }
    }
}
