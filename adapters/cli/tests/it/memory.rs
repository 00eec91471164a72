//! The peak memory of large results, and what dropped values must not change.

use serde_json::{Value, json};

use crate::rig::{Answer, HttpServer, Sandbox};

const RUN: &str = "run --journal j e.json job --output out/";

fn envelope(server: &HttpServer, steps: Value, result: Value) -> Value {
    let mut job = json!({"flags": {"output": {"pipelineLocal": true}}, "pipeline": steps});
    if !result.is_null() {
        job["result"] = result;
    }
    json!({"mcpServers": {"s": {"url": server.url}}, "toolOverrides": {"job": job}})
}

fn save() -> Value {
    json!({"type": "save", "value": "$step.get.rows", "as": "jsonl", "outputFlag": "output"})
}

/// The command's peak in MiB without its code, read while it is held up writing a result that no pipe can take.
#[cfg(target_os = "linux")]
fn peak_while_printing(sandbox: &Sandbox, words: &str) -> u64 {
    use std::io::Read;

    let mut command = sandbox.command(words.split(' '));
    let mut child = command
        .stdout(std::process::Stdio::piped())
        .spawn()
        .unwrap();
    let mut stdout = child.stdout.take().unwrap();
    // Progress lines come first, and are far shorter than this.
    stdout.read_exact(&mut [0; 64 << 10]).unwrap();
    let status = std::fs::read_to_string(format!("/proc/{}/status", child.id())).unwrap();
    std::io::copy(&mut stdout, &mut std::io::sink()).unwrap();
    assert!(child.wait().unwrap().success());
    let kibibytes = |name| {
        let figure = status.split(name).nth(1).unwrap().split_whitespace().next();
        figure.unwrap().parse::<u64>().unwrap()
    };
    (kibibytes("VmHWM:") - kibibytes("RssFile:")) >> 10
}

#[cfg(target_os = "linux")]
#[test]
fn large_results_are_never_parsed_as_a_whole() {
    // Parsed, the 48,000 rows of each case would take about 45 MiB.
    let server = HttpServer::start(|request| {
        let number = |name: &str| request.args()[name].as_u64().unwrap_or(0);
        let rows = vec![r#"{"a":1,"b":[2],"c":"3"}"#; number("rows") as usize].join(",");
        let next = json!(Some(number("page") + 1).filter(|next| *next < 12));
        let text = format!(r#"{{"rows":[{rows}],"next":{next}}}"#);
        let mut result = json!({"content": [{"type": "text", "text": text}]});
        if let Some(texts) = request.args()["texts"].as_u64() {
            result["structuredContent"] = serde_json::from_str(&text).unwrap();
            result["content"]
                .as_array_mut()
                .unwrap()
                .truncate(texts as usize);
        }
        Answer::Result(result)
    });
    let get = |rows: u32| json!({"id": "get", "tool": "get", "args": {"rows": rows}});
    let (mut pages, mut save_pages) = (get(4000), save());
    pages["paginate"] = json!({"arg": "page", "next": "$reply.next", "items": "$reply.rows"});
    save_pages["value"] = "$step.get.content".into();
    let structured = |mut call: Value, texts: u32| {
        call["args"]["texts"] = texts.into();
        call
    };
    let all_rows = || json!({"all": "$step.get.rows"});
    let small = Sandbox::with(&envelope(&server, json!([get(4000)]), Value::Null));
    let limit = peak_while_printing(&small, RUN) + 20;
    for (steps, result, resume) in [
        (
            json!([pages, save_pages]),
            json!("$step.get.content"),
            "resume -f ndjson j",
        ),
        (json!([get(48_000), save()]), all_rows(), "resume j"),
        (
            json!([structured(get(48_000), 0), save()]),
            all_rows(),
            "resume j",
        ),
        (
            json!([structured(get(48_000), 1), save()]),
            all_rows(),
            "resume j",
        ),
        (
            json!([{"forEach": vec![0; 12], "concurrency": 12, "steps": [get(4000), save()]}]),
            Value::Null,
            "resume j",
        ),
    ] {
        let sandbox = Sandbox::with(&envelope(&server, steps.clone(), result));
        let run = peak_while_printing(&sandbox, RUN);
        let journal = sandbox.read("j");
        sandbox.write("j", journal.trim_end());
        let resume = peak_while_printing(&sandbox, resume);
        assert!(
            run.max(resume) < limit,
            "{run} and {resume} MiB for {steps}"
        );
    }
}

#[test]
fn a_reload_reads_a_value_that_was_dropped() {
    let server = HttpServer::start(|_| Answer::content(json!({"rows": [1], "total": 7})));
    let steps = json!([{"id": "get", "tool": "get"}, save()]);
    let sandbox = Sandbox::with(&envelope(&server, steps.clone(), json!("$step.1.total")));
    sandbox.run(RUN.split(' ')).exits(1).says("no `total`");
    sandbox.write(
        "e.json",
        envelope(&server, steps, json!("$step.get.total")).to_string(),
    );
    for words in ["resume --reload -f json j", "resume -f json j"] {
        assert_eq!(sandbox.run(words.split(' ')).exits(0).json(), 7);
    }
    sandbox.run(["replay", "j"]).exits(0);
    assert_eq!(server.count("get"), 1);
}

#[test]
fn ndjson_finds_the_rows_in_a_result_that_is_not_parsed() {
    let server = HttpServer::start(|_| Answer::content(json!({})));
    for (result, expected) in [
        (
            json!({"n": [1], "z": {"b": [{"c": [2]}, {}]}, "a": {"b": [{}]}}),
            "{\"c\":[2]}\n{}\n",
        ),
        (
            json!({"n": [1], "rows": ["\u{202e}", 2]}),
            "\"\\u202e\"\n2\n",
        ),
        (json!({"rows": [], "more": [{}]}), ""),
        (json!({"n": [1, {}]}), "{\"n\":[1,{}]}\n"),
    ] {
        let sandbox = Sandbox::with(&envelope(&server, json!([{"tool": "get"}]), result));
        let printed = sandbox.run(["run", "-f", "ndjson", "e.json", "job"]);
        assert_eq!(printed.exits(0).stdout, expected);
    }
}
