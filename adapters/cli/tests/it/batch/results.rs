//! What a batch prints.

use super::*;

#[test]
fn a_row_has_its_job_files_input_and_result() {
    let fixture = Fixture::new("a");
    fixture.edit(|command| command["result"] = json!({"id": "$step.submit.id", "n": 1}));
    fixture
        .sandbox
        .write("rows.csv", "id,prompt,state\n007,a,=1+1\n");
    let expected = json!([{
        "key": "007", "state": "done", "jobId": "J0", "files": ["out/007.txt"], "error": null,
        "input": {"id": "007", "prompt": "a", "state": "=1+1"}, "result": {"id": "J0", "n": 1},
    }]);
    assert_eq!(
        fixture.batch(&[]).exits(0).stdout,
        format!("{expected:#}\n")
    );
    let printed = |options: &[&str]| fixture.batch(options).exits(0).stdout;
    assert_eq!(
        printed(&["--format", "ndjson"]),
        format!("{}\n", expected[0])
    );
    assert_eq!(
        printed(&["--format", "csv"]),
        "id,prompt,input.state,state,jobId,files,error,result.id,n\n\
         007,a,'=1+1,done,J0,out/007.txt,,J0,1\n"
    );
    assert_eq!(
        printed(&["--format", "table", "--fields", "key,n"]),
        "key  n\n007  1\n"
    );
    assert_eq!(printed(&["--jq", ".[0].jobId"]), "\"J0\"\n");
}

#[test]
fn rows_from_stdin_need_a_ledger() {
    let fixture = Fixture::new("");
    let line = r#"echo '{"prompt": "a"}' | stepgraph batch --rows - e.json --output out/"#;
    fixture
        .sandbox
        .shell(line)
        .exits(2)
        .says("add --ledger FILE");
    let rows = fixture
        .sandbox
        .shell(&format!("{line} --ledger l"))
        .exits(0)
        .json();
    let prefix = format!("out/{}", rows[0]["key"].as_str().unwrap());
    assert!(
        rows[0]["files"][0].as_str().unwrap().starts_with(&prefix),
        "{rows}"
    );
    fixture
        .sandbox
        .run(["status", "l"])
        .exits(0)
        .prints("1 row: 1 done");
    fixture
        .sandbox
        .run(["resume", "l"])
        .exits(2)
        .says("ledger of a batch");
}

#[test]
fn events_name_their_rows() {
    let fixture = Fixture::new("a");
    let ran = fixture.batch(&["--progress", "json"]).exits(0);
    let events = ran
        .stderr
        .lines()
        .map(|line| serde_json::from_str(line).unwrap());
    let events: Vec<Value> = events.collect();
    let [steps @ .., row, summary] = &events[..] else {
        panic!("{ran:?}")
    };
    assert!(steps.iter().all(|event| event["row"] == "a") && !steps.is_empty());
    assert_eq!(
        (&row["state"], &row["jobId"]),
        (&json!("done"), &json!("J0"))
    );
    assert_eq!(summary["states"]["done"], 1);
}

#[test]
fn one_row_is_replayed_as_a_timeline() {
    let fixture = Fixture::new("ab");
    fixture.batch(&[]).exits(0);
    let replay =
        |options: &[&str]| (fixture.sandbox).run(with(["replay", LEDGER], options.iter().copied()));
    replay(&["--trace"]).exits(2).says("add --row KEY");
    replay(&["--trace", "--row", "b"])
        .exits(0)
        .prints("out/b.txt");
}

#[test]
fn a_sheet_in_the_wrong_place_is_recognised() {
    let fixture = Fixture::new("a");
    let ran = fixture.sandbox.run(["batch", "rows.csv", "e.json"]);
    ran.exits(2).says("put --rows before it");
    fixture.batch(&[]).exits(0);
    let status = fixture.sandbox.run(["status", "rows.csv"]);
    status.exits(0).prints("1 row: 1 done");
}
