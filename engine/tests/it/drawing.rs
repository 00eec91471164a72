use serde_json::{Value, json};
use stepgraph_engine::Plan;

use crate::rig::*;

fn plan(command: &Value) -> Plan {
    Plan::compile(&invoke(command, &[]).command)
}

#[test]
fn a_graph_shows_kinds_timing_and_paths() {
    let mut command = export();
    command["pipeline"]
        .as_array_mut()
        .unwrap()
        .push(json!({"tool": "tidy"}));
    let expected = r#"flowchart TD
  s0["0. call<br>submit"]
  s1(["1. poll<br>status<br>until content.status = SUCCESS<br>every 2 s, up to 300 s"])
  s2[("2. download<br>to --output")]
  s3["3. call<br>tidy"]
  s0 -->|"jobId"| s1
  s1 -->|"url"| s2
  s2 -.-> s3
"#;
    assert_eq!(plan(&command).to_mermaid(), expected);
    let dot = plan(&command).to_dot();
    assert!(
        dot.contains("s0 -> s1 [label=\" jobId\"];") && dot.contains("s2 -> s3 [style=dashed];"),
        "{dot}"
    );
}

#[test]
fn names_stay_text_in_labels() {
    let plan = plan(&json!({"pipeline": [{"tool": "a\"]; x\\N\u{1b}<b>&lt;"}]}));
    assert!(
        plan.to_dot()
            .contains(r#"label="0. call\na\"]; x\\N <b>&amp;lt;"]"#),
        "{}",
        plan.to_dot()
    );
    assert!(
        plan.to_mermaid()
            .contains("a#34;]; x#92;N #60;b#62;#38;lt;\"]"),
        "{}",
        plan.to_mermaid()
    );
}

#[test]
fn a_preview_fills_in_flags_and_leaves_replies_as_written() {
    let command = json!({"flags": {"n": {"type": "int"}, "unset": {}}, "pipeline": [
        {"tool": "a", "args": {"n": "$flag.n", "u": "$flag.unset"}},
        {"tool": "b", "forEach": "$step.0.rows", "args": {"t": "${flag.n}:${item.id}"}},
    ]});
    let invocation = invoke(&command, &["--n", "5"]);
    let steps = &Plan::compile(&invocation.command)
        .preview(&invocation.inputs)
        .unwrap()["steps"];
    assert_eq!(steps[0]["arguments"], json!({"n": 5}));
    assert_eq!(steps[1]["forEach"], "$step.0.rows");
    assert_eq!(
        steps[1]["steps"][0]["arguments"],
        json!({"t": "5:${item.id}"})
    );
}
