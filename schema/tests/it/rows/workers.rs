//! Rows that are checked on one machine, and bound on another.

use stepgraph_schema::{bind_row, row_flags};

use super::*;

#[test]
fn a_worker_binds_a_row_as_a_local_batch_does() {
    let text = r#"{"prompt": 7, "count": "3", "tags": "a,b", "spec": "\"x\"", "at": "2024-01-31"}"#;
    let argv = ["--output", "out/{prompt}.png", "--hd"];
    let local = invoke(sheet(text), &argv).unwrap();
    let remote = invoke(sheet(text).for_workers(), &argv).unwrap();
    assert_eq!(identities(&local), identities(&remote));
    let row = remote.get(0).unwrap();
    let bound = bind_row(remote.command(), row.key(), &row_flags(row).unwrap(), &()).unwrap();
    assert_eq!(bound, local.get(0).unwrap().inputs(&HOST).unwrap());
}

#[test]
fn only_the_worker_reads_variables() {
    let envelope = with_command(json!({
        "flags": {"prompt": {}, "region": {"required": true, "envDefault": "REGION"}},
    }));
    let region = |value: &'static str| move |_: &str| Some(value.to_owned());
    let rows = || sheet("prompt\na\n").for_workers();
    let unset = envelope.invoke_rows([""; 0], rows(), &()).unwrap();
    let set = envelope
        .invoke_rows([""; 0], rows(), &region("here"))
        .unwrap();
    assert_eq!(identities(&unset), identities(&set));
    let flags = row_flags(set.get(0).unwrap()).unwrap();
    let bound = bind_row(set.command(), "a", &flags, &region("there")).unwrap();
    assert_eq!(bound.flags["region"], "there");
}

#[test]
fn both_sides_refuse_secrets_files_and_outputs_elsewhere() {
    let command = envelope().command(&[]).unwrap();
    for (flag, value, reason) in [
        ("token", "hunter22", "--token is secret"),
        ("script", "a.txt", "--script names a file to read"),
        ("output", "/etc/a", "leaves the workers' output directory"),
        (
            "output",
            "a/../../b",
            "leaves the workers' output directory",
        ),
    ] {
        let text = format!("prompt,{flag}\na,{value}\n");
        let message = refused(sheet(&text).for_workers(), &[]);
        assert!(
            message.contains(reason) && !message.contains("hunter22"),
            "{message}"
        );
        let unchecked = rows(&text);
        assert_has(row_flags(unchecked.get(0).unwrap()).unwrap_err(), reason);
        let forged = json!({"prompt": "a", flag: value});
        let bound = bind_row(&command, "a", forged.as_object().unwrap(), &HOST);
        assert_has(bound.unwrap_err(), reason);
    }
}
