//! Replies that are not the plain JSON that an envelope expects.

use serde_json::{Value, json};

use crate::rig::*;

/// As the Python SDK answers for a tool that returns anything but an object.
fn wrapped(value: Value) -> Answer {
    let text = value.as_str().map_or_else(|| value.to_string(), Into::into);
    raw(
        json!({"content": [{"type": "text", "text": text}], "structuredContent": {"result": value}}),
    )
}

#[test]
fn paths_see_through_a_wrapped_result() {
    let job = json!({"jobId": "J7"});
    for reply in [job.to_string().into(), job] {
        let args = json!({"id": "$step.0.jobId", "long": "$step.0.content.jobId", "whole": "$step.0.content.result"});
        let done = json!({"status": "SUCCESS", "url": "https://f.test/a"});
        let mut rig = Rig::new(export_with(1, json!({"args": args})))
            .on("submit", [wrapped(reply.clone())])
            .on("status", [wrapped(done.to_string().into())]);
        assert_eq!(rig.run().result["downloads"][0]["jobId"], "J7");
        assert_eq!(
            rig.arguments("status"),
            [json!({"id": "J7", "long": "J7", "whole": reply})]
        );
    }
}

#[test]
fn a_wrapped_failure_is_a_failure_and_a_servers_own_result_key_is_no_wrapper() {
    let failure = json!({"success": false, "message": "no credit"});
    let mut rig = Rig::new(export()).on("submit", [wrapped(failure.to_string().into())]);
    assert_fails(&rig.run(), 1, "failed: no credit");

    let own = json!({"result": failure});
    let both =
        json!({"content": [{"type": "text", "text": own.to_string()}], "structuredContent": own});
    for answer in [content(own), raw(both)] {
        let mut rig = Rig::steps(json!([{"tool": "submit"}])).on("submit", [answer]);
        assert_succeeds(&rig.run());
    }
}

#[test]
fn nan_is_read_as_null() {
    let reply = r#"{"status": "SUCCESS", "loss": NaN, "max": -Infinity, "note": "a \" NaN", "url": "https://f.test/a"}"#;
    let report = Rig::new(export()).on("status", [text(reply)]).run();
    let content = &report.result["response"]["content"];
    assert_eq!(
        [&content["loss"], &content["max"], &content["note"]],
        [&json!(null), &json!(null), &json!("a \" NaN")]
    );
}

#[test]
fn a_poll_fails_promptly_on_broken_json_unless_it_reads_the_text() {
    for reply in [
        "{'status': 'SUCCESS'}",
        "{\"status\": \"SUC",
        "[{status: 1}]",
    ] {
        let mut rig = Rig::new(export()).on("status", [text(reply)]);
        assert_fails(&rig.run(), 1, reply);
        assert_eq!(rig.count("status"), 3);
    }
    let until = json!({"value": "$reply.text", "matches": "done"});
    let replies = ["{'a': 1}", "{'a': 2}", "{'a': 3}", "{'a': 'done'}"].map(text);
    assert_succeeds(
        &Rig::steps(json!([{"tool": "status", "until": until}]))
            .on("status", replies)
            .run(),
    );

    let prose = std::iter::repeat_n(text("[INFO] starting"), 5).chain([status("SUCCESS")]);
    assert_succeeds(&Rig::new(export()).on("status", prose).run());
}

#[test]
fn a_filter_tells_long_ids_apart() {
    let rows = json!([
        {"name": "other", "id": 1234567890123456789_u64, "wanted": 1234567890123456788_u64},
        {"name": "right", "id": 1234567890123456788_u64, "wanted": 1234567890123456788_u64},
    ]);
    let args = json!({"same": "$step.0.rows[?@.id == @.wanted].name", "above": "$step.0.rows[?@.id > @.wanted].id"});
    let mut rig = Rig::steps(json!([{"tool": "list"}, {"tool": "submit", "args": args}]))
        .on("list", [content(json!({"rows": rows}))]);
    rig.run();
    assert_eq!(
        rig.arguments("submit"),
        [json!({"same": ["right"], "above": [1234567890123456789_u64]})]
    );
}

#[test]
fn the_check_of_success_can_be_turned_off() {
    let reply = || [content(json!({"jobId": "J1", "errorCode": "OK"}))];
    assert_eq!(
        Rig::new(export()).on("submit", reply()).run().exit_code(),
        1
    );
    let command = export_with(0, json!({"checkSuccess": false}));
    assert_succeeds(&Rig::new(command).on("submit", reply()).run());
}
