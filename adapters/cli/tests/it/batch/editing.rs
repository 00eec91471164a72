//! Typing the command again, with the same sheet or another.

use super::*;

#[test]
fn each_row_runs_once_however_the_sheet_is_sorted_or_extended() {
    let fixture = Fixture::new("abc");
    let ran = fixture.batch(&[]).exits(0).says("3 rows: 3 done");
    assert_eq!(states(&ran), "a done, b done, c done");
    assert_eq!(fixture.sandbox.list("out"), ["a.txt", "b.txt", "c.txt"]);
    assert_eq!(fixture.sandbox.read("out/b.txt"), "b");

    let polls = fixture.server.count("GET");
    assert_eq!(fixture.batch(&[]).exits(0).stdout, ran.stdout);
    assert_eq!(fixture.server.count("GET"), polls);

    (fixture.sandbox).write(
        "rows.csv",
        "\u{feff}Prompt ;ID\r\nc;c\r\nd;d\r\n\r\na;a\r\n",
    );
    assert_eq!(
        states(&fixture.batch(&[]).exits(0)),
        "c done, d done, a done"
    );
    fixture.write_rows("abcd");
    fixture.batch(&[]).exits(0);
    assert_eq!(fixture.started(), "abcd");
    assert_eq!(
        fixture.sandbox.list(""),
        ["e.json", "out", "rows.csv", LEDGER]
    );
}

#[test]
fn a_changed_row_runs_again_only_when_asked() {
    let fixture = Fixture::new("ab");
    fixture.batch(&[]).exits(0);
    fixture.sandbox.write("rows.csv", "id,prompt\na,a\nb,x\n");
    let ran = fixture.batch(&["--retry-failed"]).exits(1).says("--redo=b");
    assert_eq!(
        (states(&ran), fixture.started()),
        ("a done, b changed".into(), "ab".into())
    );

    fixture.batch(&["--redo", "b"]).exits(0);
    fixture.batch(&[]).exits(0);
    assert_eq!(
        (fixture.started(), fixture.sandbox.read("out/b.txt")),
        ("abx".into(), "x".into())
    );
    fixture
        .batch(&["--redo", "z"])
        .exits(2)
        .says("no row has the key `z`");
}

#[test]
fn without_a_key_an_edited_row_is_new_and_keeps_off_the_old_ones_file() {
    let fixture = Fixture::new("a");
    let line = [
        "batch",
        "--rows",
        "rows.csv",
        "e.json",
        "--output",
        "out/{id}.txt",
    ];
    fixture.sandbox.run(line).exits(0);
    fixture.sandbox.write("rows.csv", "id,prompt\na,x\n");
    let respelt = fixture
        .sandbox
        .run(with(line, ["--output", "./out/{id}.txt"]));
    assert_eq!(
        respelt.exits(0).json()[0]["files"],
        json!(["./out/a-1.txt"])
    );
    assert_eq!(fixture.sandbox.read("out/a.txt"), "a");
    assert_eq!(fixture.sandbox.list("out"), ["a-1.txt", "a.txt"]);
}

#[test]
fn a_job_whose_row_has_left_the_sheet_is_reported_and_collected() {
    let fixture = Fixture::new("ab");
    fixture.set(&[("b", Fate::Works)]);
    fixture.batch(&["--detach"]).exits(75);
    fixture.write_rows("a");
    let ran = fixture
        .batch(&["--detach"])
        .exits(75)
        .says("left the sheet");
    assert_eq!(states(&ran), "a done, b running");

    fixture.set(&[]);
    assert_eq!(states(&fixture.batch(&[]).exits(0)), "a done, b done");
    assert_eq!(fixture.sandbox.read("out/b.txt"), "b");
    assert_eq!(states(&fixture.batch(&[]).exits(0)), "a done");
}

#[test]
fn a_ledger_refuses_another_identity_command_or_envelope() {
    let fixture = Fixture::new("a");
    fixture.batch(&[]).exits(0);
    let other_key = fixture.batch(&["--key", "prompt"]);
    other_key
        .exits(2)
        .says("identifies its rows by the key column `id`");

    let text = fixture.sandbox.read("e.json");
    fixture
        .sandbox
        .write("f.json", text.replace("/jobs", "/tasks"));
    let line = BATCH.map(|word| word.replace("e.json", "f.json"));
    fixture
        .sandbox
        .run(line)
        .exits(2)
        .says("belongs to a command of");

    fixture
        .sandbox
        .write("e.json", text.replace("render", "paint"));
    let line = BATCH.map(|word| word.replace("render", "paint"));
    fixture
        .sandbox
        .run(line)
        .exits(2)
        .says("belongs to the command `render`");
    assert_eq!(fixture.started(), "a");
}

#[test]
fn a_limit_and_a_dry_run_count_only_new_rows() {
    let fixture = Fixture::new("abcde");
    let dry = fixture.batch(&["--dry-run"]).exits(0);
    assert_eq!(dry.says("5 rows would be submitted").json()["submit"], 5);
    assert_eq!(fixture.sandbox.list(""), ["e.json", "rows.csv"]);

    let ran = fixture
        .batch(&["--limit", "2"])
        .exits(0)
        .says("without --limit");
    assert_eq!(
        states(&ran),
        "a done, b done, c pending, d pending, e pending"
    );
    assert_eq!(fixture.batch(&["--dry-run"]).json()["submit"], 3);
    fixture.batch(&["--limit", "2"]).exits(0);
    assert_eq!(fixture.started(), "abcd");
}

#[test]
fn every_row_is_checked_before_the_first_is_sent() {
    let fixture = Fixture::new("ab");
    fixture.sandbox.write("rows.csv", "id,prompt\na,a\nb,\n");
    fixture.batch(&[]).exits(2).says("line 3");

    fixture.write_rows("ab");
    fixture
        .sandbox
        .write("out/b", "a file, where a folder is needed");
    let ran = fixture.batch(&["--output", "out/{id}/x.txt"]);
    ran.exits(2).says("the row `b` in line 3");
    assert!(fixture.server.is_untouched());
}

#[test]
fn a_redo_is_paid_for_once_however_often_the_batch_stops() {
    let fixture = Fixture::new("ab");
    fixture.batch(&[]).exits(0);
    let redo = ["--detach", "--jobs", "1", "--redo", "a", "--redo", "b"];
    fixture.set(&[("*", Fate::Works)]);
    assert_eq!(
        states(&fixture.batch(&redo).exits(75)),
        "a running, b pending"
    );
    fixture.set(&[("b", Fate::Works)]);
    assert_eq!(states(&fixture.batch(&redo).exits(75)), "a done, b running");
    fixture.set(&[]);
    fixture
        .batch(&redo)
        .exits(0)
        .says("not redone a second time");
    assert_eq!(fixture.started(), "aabb");
    fixture.batch(&redo).exits(0);
    assert_eq!(fixture.started(), "aaabbb");
}

#[test]
fn a_row_that_has_lost_its_leading_zeros_is_not_taken_for_new() {
    for key in [&["--key", "id"][..], &[]] {
        let fixture = Fixture::new("");
        let line = [
            "batch", "--rows", "rows.csv", "e.json", "--output", "{id}.txt",
        ];
        let batch = || fixture.sandbox.run(with(line, key.iter().copied()));
        fixture.sandbox.write("rows.csv", "id,prompt\n007,a\n");
        batch().exits(0);
        fixture.sandbox.write("rows.csv", "id,prompt\n7,a\n");
        batch()
            .exits(2)
            .says("line 2 differs only in leading zeros");
        assert_eq!(fixture.started(), "a");
    }
}

#[test]
fn no_output_replaces_the_sheet_the_envelope_or_the_ledger() {
    let fixture = Fixture::new("");
    for name in ["rows.csv", "e.json", LEDGER, "rows.stepgraph-wal"] {
        fixture
            .sandbox
            .write("rows.csv", format!("id,prompt\na,a\n{name},b\n"));
        let ran = fixture.batch(&["--output", "./{id}"]);
        ran.exits(2).says("would replace the batch's");
    }
    assert!(fixture.server.is_untouched());
}
