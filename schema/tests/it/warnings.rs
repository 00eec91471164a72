use serde_json::{Value, json};

use crate::support::*;

/// What `check` says of the command, all of which must also be said before a run.
fn warnings(command: Value) -> String {
    let envelope = with_command(command);
    let report = envelope.check().to_string();
    assert_eq!(only_command(&envelope).warnings().to_string(), report);
    report
}

fn of_text(text: &str) -> String {
    let flags = json!({"nodeId": {"alias": "node"}});
    warnings(json!({"flags": flags, "pipeline": [{"tool": "t", "args": {"a": text}}]}))
}

#[test]
fn a_placeholder_in_another_syntax_is_named() {
    for text in [
        "${{ flag.node }}",
        "a {{ node }} b",
        "{{nodeId}}",
        "{{ .node | upper }}",
        "${node}",
        "${{ inputs.node }}",
        "{flag.node}",
        "$node",
        "${flag.node} and ${node}",
    ] {
        assert_has(of_text(text), "`${flag.node}`");
    }
    assert_has(of_text("{{ steps.0.id }}"), "`${step.…}`");
    let step = json!({"url": "https://h/jobs/{id}"});
    let in_url = warnings(json!({"flags": {"id": {}}, "pipeline": [step]}));
    assert_has(in_url, "`${flag.id}`");
}

#[test]
fn other_braces_are_plain_text() {
    for text in [
        "{{ other }}",
        "${HOME}",
        "query($node: ID) { node }",
        "{\"a\": {}}",
        "{{",
    ] {
        assert_eq!(of_text(text), "", "{text}");
    }
}

#[test]
fn a_required_flag_must_reach_a_step() {
    let required = json!({"required": true});
    let flags = json!({"lost": required, "spare": {}, "sent": required, "out": required,
                       "file": {"required": true, "mapsTo": "text"}, "text": {}});
    let report = warnings(json!({"flags": flags, "pipeline": [
        {"tool": "t", "args": {"a": "x ${flag.sent}", "b": "$flag.text"}},
        {"type": "download", "url": "$step.0.url", "outputFlag": "out"},
    ]}));
    assert_has(&report, "--lost is required, but no step reads it");
    assert_eq!(report.matches("warning:").count(), 1, "{report}");
    assert_eq!(warnings(json!({"flags": flags})), "");
}

#[test]
fn an_unknown_transform_is_named() {
    let report = warnings(json!({"flags": {"a": {"transform": "json_pars"}}}));
    assert_has(report, "did you mean `json_parse`?");
}

#[test]
fn an_until_on_the_http_status_needs_no_fail_when() {
    let check = |until: Value| with_steps(json!([{"url": "https://h", "until": until}])).check();
    let test = json!({"value": "$reply.raw.status", "equals": 202});
    for until in [json!({"not": test}), json!({"any": [test]}), test] {
        assert!(check(until).is_empty());
    }
    let on_body = check(json!({"value": "$reply.status", "equals": "done"}));
    assert_has(on_body, "without `failWhen`");
}
