use serde_json::{Value, json};
use stepgraph_engine::{FailureKind, FileName, Request};

use crate::rig::*;

fn saving(value: Value, format: &str) -> Rig {
    let steps = json!([{"tool": "a", "server": "s"}, {"type": "save", "value": "$step.0.v", "as": format, "outputFlag": "output"}]);
    Rig::steps(steps).on("a", [content(json!({"v": value}))])
}

#[track_caller]
fn assert_saved(rig: &mut Rig, bytes: &[u8], name: &str) {
    assert_succeeds(&rig.run());
    let Request::Save(save) = rig.requests(SAVE)[0] else {
        panic!()
    };
    assert_eq!(
        (&*save.bytes, &save.target.name),
        (bytes, &FileName::Inferred(name.into()))
    );
}

#[test]
fn each_format_gives_its_bytes_and_a_name() {
    let resource = json!({"type": "resource", "resource": {"uri": "demo://x/a%20b?v=1", "mimeType": "text/csv", "text": "1,2"}});
    let cases: [(_, _, &[u8], _); 7] = [
        (json!([1]), "json", b"[\n  1\n]\n", "result.json"),
        (
            json!([{"a": 1}, 2]),
            "jsonl",
            b"{\"a\":1}\n2\n",
            "result.jsonl",
        ),
        (json!("a\nb"), "text", b"a\nb", "result.txt"),
        (
            json!("data:x/y;base64,-_\n8="),
            "base64",
            b"\xfb\xff",
            "result.bin",
        ),
        (
            json!({"type": "image", "data": "aGk=", "mimeType": "image/png"}),
            "block",
            b"hi",
            "result.png",
        ),
        (
            json!({"type": "text", "text": "hi"}),
            "block",
            b"hi",
            "result.txt",
        ),
        (resource, "block", b"1,2", "a b.csv"),
    ];
    for (value, format, bytes, name) in cases {
        assert_saved(&mut saving(value, format), bytes, name);
    }
}

#[test]
fn a_link_is_read_from_its_server_or_downloaded() {
    let link = |uri| json!({"type": "resource_link", "uri": uri, "name": "r.bin"});
    let mut rig = saving(link("demo://r"), "block").on(
        READ,
        [raw(
            json!({"contents": [{"uri": "demo://r", "blob": "aGk="}]}),
        )],
    );
    assert_saved(&mut rig, b"hi", "r.bin");

    let mut rig = saving(link("https://files.test/r"), "block");
    assert_eq!(
        (rig.run().files.len(), rig.count(GET), rig.count(SAVE)),
        (1, 1, 0)
    );
}

#[test]
fn a_value_of_the_wrong_kind_writes_nothing() {
    for (value, format, words) in [
        (json!("<binary>"), "base64", "not base64"),
        (json!(null), "text", "is null"),
        (json!([{}, {}]), "block", "`forEach`"),
    ] {
        let mut rig = saving(value, format);
        assert_fails(&rig.run(), 1, words);
        assert_eq!(rig.count(SAVE), 0);
    }
}

#[test]
fn a_save_with_no_output_is_refused_before_the_first_call() {
    let command = json!({"pipeline": [{"tool": "submit"}, {"type": "save", "value": "$step.0", "outputFlag": "output",
        "when": {"value": "$step.0.jobId", "exists": true}}]});
    let failure = Rig::with_flags(command, &["--output", ""])
        .machine()
        .unwrap_err();
    assert_eq!(failure.kind, FailureKind::Invalid);
}
