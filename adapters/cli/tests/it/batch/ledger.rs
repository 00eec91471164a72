//! The ledger as a file: what it holds, and what happens when it cannot be used.

use std::fs;

use rustix::process::Signal;

use super::*;

#[test]
fn a_secret_column_reaches_the_server_and_nothing_else() {
    let fixture = Fixture::new("");
    fixture
        .sandbox
        .write("rows.csv", "id,prompt,pass\na,a,hunter-two\n");
    fixture.set(&[("a", Fate::Works)]);
    let detached = fixture.batch(&["--detach", "--verbose"]).exits(75);
    fixture.set(&[]);
    let finished = fixture.batch(&[]).exits(0);
    assert_eq!(fixture.server.seen("POST")[0].body["pass"], "hunter-two");
    let ledger = fs::read(fixture.sandbox.path(LEDGER)).unwrap();
    let all = format!(
        "{detached:?}{finished:?}{}",
        String::from_utf8_lossy(&ledger)
    );
    assert!(all.contains("out/a.txt") && !all.contains("hunter"));
}

#[test]
fn a_damaged_ledger_is_left_alone_and_nothing_is_submitted_again() {
    let fixture = Fixture::new("abc");
    fixture.batch(&[]).exits(0);
    fixture.write_rows("abcd");
    let path = fixture.sandbox.path(LEDGER);
    let sound = fs::read(&path).unwrap();
    let mut damaged = vec![
        sound[..sound.len() / 2].to_vec(),
        b"id,prompt\n".to_vec(),
        Vec::new(),
        b"S".to_vec(),
    ];
    for page in 0..sound.len() / 4096 {
        let mut bytes = sound.clone();
        bytes[page * 4096..][..4096].fill(0);
        damaged.push(bytes);
    }
    for bytes in damaged {
        fs::write(&path, &bytes).unwrap();
        fixture.batch(&[]).exits(2).says("damaged");
        assert_eq!(fs::read(&path).unwrap(), bytes);
    }
    assert_eq!(fixture.started(), "abc");
}

#[test]
fn records_that_were_lost_after_a_kill_are_noticed() {
    let fixture = Fixture::new("ab");
    fixture.batch(&["--limit", "0"]).exits(0);
    let before = fs::read(fixture.sandbox.path(LEDGER)).unwrap();
    fixture.set(&[("*", Fate::Works)]);
    fixture.spawn_until_jobs(2, &[]).stop(Signal::KILL);
    fs::remove_file(fixture.sandbox.path("rows.stepgraph-wal")).unwrap();
    fixture.sandbox.write(LEDGER, before);
    for _ in 0..2 {
        fixture
            .batch(&[])
            .exits(2)
            .says("has lost its latest records");
    }
    assert_eq!(fixture.started(), "ab");
}

#[test]
fn a_ledger_from_a_newer_release_is_refused() {
    let fixture = Fixture::new("a");
    fixture.batch(&[]).exits(0);
    let mut bytes = fs::read(fixture.sandbox.path(LEDGER)).unwrap();
    // The last byte of SQLite's `user_version`.
    bytes[63] = 200;
    fixture.sandbox.write(LEDGER, bytes);
    fixture.batch(&[]).exits(2).says("format version 200");
}

/// A limit on file sizes stands in for the disk, and makes the ledger fail at a different record
/// each time.
#[test]
fn a_full_disk_stops_the_batch_and_names_every_job_that_it_could_not_record() {
    for blocks in [40, 100, 120, 140, 160] {
        let fixture = Fixture::new("abcdefghijklmnopqrstuvwxyz");
        let line = format!(
            "ulimit -f {blocks}; stepgraph '{}' --jobs 3",
            BATCH.join("' '")
        );
        let stopped = fixture
            .sandbox
            .shell(&line)
            .exits(5)
            .says("cannot write the ledger");
        let adoptions = stopped.stderr.lines().filter_map(|line| {
            let (key, id) = line.strip_prefix("  | row ")?.split_once(": job ")?;
            Some(format!(r#"--adopt={key}={{"id": "{id}"}}"#))
        });
        let adoptions: Vec<_> = adoptions.collect();
        fixture
            .batch(&Vec::from_iter(adoptions.iter().map(String::as_str)))
            .exits(0);
        assert_eq!(fixture.started(), "abcdefghijklmnopqrstuvwxyz");
        assert_eq!(fixture.sandbox.list("out").len(), 26);
    }
}

#[test]
fn a_ledger_of_version_1_is_finished() {
    let fixture = Fixture::new("abcdef");
    let stored = concat!(
        env!("CARGO_MANIFEST_DIR"),
        "/tests/fixtures/ledger-v1.stepgraph"
    );
    fs::copy(stored, fixture.sandbox.path(LEDGER)).unwrap();
    *fixture.jobs.started.lock().unwrap() = ["a", "b", "c", "d", "e"].map(String::from).into();
    let expected = "a done, b failed, c cancelled, d unknown, e running, f pending";
    assert_eq!(states(&fixture.status()), expected);
    fixture
        .sandbox
        .run(["replay", LEDGER])
        .exits(0)
        .prints("5 rows");

    let settling = ["--retry-failed", "--redo=c", r#"--adopt=d={"id": "J3"}"#];
    let rows = fixture.batch(&settling).exits(0).json();
    assert_eq!(rows[0]["files"], json!(["out/a.txt"]));
    assert_eq!(fixture.started(), "abbccdef");
    assert_eq!(fixture.sandbox.read("out/e.txt"), "e");
}
