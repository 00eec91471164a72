//! `--jq`, which cannot take a result down with it.

use serde_json::json;

use crate::rig::{Answer, Exited, HttpServer, Sandbox};

/// Filters the `content` that a plain command gets.
fn filtered(content: &'static str, format: &str, filter: &str) -> Exited {
    let server = HttpServer::start(move |_| {
        Answer::Result(json!({"content": [{"type": "text", "text": content}]}))
    });
    let envelope = json!({"mcpServers": {"s": {"url": server.url}}, "toolOverrides": {"get": {}}});
    Sandbox::with(&envelope).run(["run", "e.json", "get", "-f", format, "--jq", filter])
}

#[test]
fn every_digit_is_kept() {
    let ids = r#"[18446744073709551617,9007199254740993,0.10000000000000000001,"007"]"#;
    assert_eq!(filtered(ids, "raw", ".").stdout.trim(), ids);
    let next = filtered(ids, "json", ".[0] + 1");
    assert_eq!(next.stdout, "18446744073709551618\n");
}

#[test]
fn outputs_are_printed_in_the_format() {
    let with = |format| filtered(r#"["名前", "b\nc"]"#, format, ".[]").stdout;
    assert_eq!(with("json"), "\"名前\"\n\"b\\nc\"\n");
    assert_eq!(with("raw"), "名前\nb\nc\n");
    assert_eq!(with("table"), "value\n名前\nb\\nc\n");
}

#[test]
fn a_bad_filter_is_refused() {
    for (filter, words) in [(".a |", "at its end"), ("lenght", "no filter `lenght`")] {
        filtered("1", "raw", filter).exits(2).says(words);
    }
}

#[test]
fn the_result_survives_a_filter_that_fails_or_crashes() {
    for (filter, words) in [
        (".[0].a", "cannot index"),
        ("halt_error", "halted"),
        ("nan", "not JSON"),
        ("def f: 1+f; f", "crashed"),
        (r#""abc"*4000000000000000000"#, "crashed"),
        (r#"repeat("a"*1000000)"#, "more than 64 MiB"),
    ] {
        let ran = filtered(r#"["paid for"]"#, "raw", filter).exits(1);
        let ran = ran.says("--jq failed").says(words).says("paid for");
        assert_eq!(ran.stdout, "");
    }
}

#[cfg(target_os = "linux")]
#[test]
fn a_signal_ends_an_endless_filter_and_shows_the_result() {
    use crate::rig::{EXPORT, fixture, is_alive, job, wait_until, with};

    let (_server, sandbox) = fixture(job);
    let running = sandbox.spawn(with(EXPORT, ["--jq", "last(repeat(1))"]));
    let list = format!("/proc/{0}/task/{0}/children", running.id());
    let children = || std::fs::read_to_string(&list).unwrap();
    wait_until("the filter", || !children().is_empty());
    let child = children();
    let ran = running.stop(rustix::process::Signal::TERM);
    ran.exits(143).says("out/report.csv").says("resume: ");
    assert!(!is_alive(child.trim()));
}

#[test]
fn the_filters_that_jaq_lacks_give_what_jq_gives() {
    let content = r#"{"row": ["a\"b", "c\td\\", 1.10, null, true], "ids": [{"id": 1}, {"id": 2}]}"#;
    for (filter, expected) in [
        (".row | @csv", "\"a\"\"b\",\"c\td\\\",1.10,,true"),
        (".row | @tsv", "a\"b\tc\\td\\\\\t1.10\t\ttrue"),
        (r#"["", null] | @csv, @tsv, join("-")"#, "\"\",\n\t\n-"),
        (r#"@csv "row: \([1, "a"])""#, "row: 1,\"a\""),
        (
            "[.ids[].id | IN(2, 3)], IN(.ids[].id; 5, 1)",
            "[false,true]\ntrue",
        ),
        (".ids | INDEX(.id)", r#"{"1":{"id":1},"2":{"id":2}}"#),
        (r#"["k"] | JOIN({k: 1}; .)"#, r#"[["k",1]]"#),
        (
            r#"[{Name: "a", Value: false}, {key: 1}] | from_entries"#,
            r#"{"a":false,"1":null}"#,
        ),
        ("$ENV.HOME == env.HOME and $ENV.HOME != null", "true"),
    ] {
        let printed = filtered(content, "raw", filter).exits(0).stdout;
        assert_eq!(printed, format!("{expected}\n"), "{filter}");
    }
    filtered(content, "raw", ".ids | @csv")
        .exits(1)
        .says("in a cell");
}
