//! `--run-id`, `--detach`, and journals that have moved.

use std::fs::{self, File};
use std::time::{Duration, SystemTime};

use serde_json::json;

use super::{BOTH, Calls, Fixture};
use crate::rig::{EXPORT, FILE, wait_until, with};

const NAMED: [&str; 2] = ["--run-id", "nightly"];

#[test]
fn typing_a_named_command_again_carries_it_on_and_then_prints_its_result() {
    for calls in BOTH {
        let fixture = Fixture::new(calls);
        let options = ["--run-id", "../Night ly/é", "--detach"];
        for _ in 0..2 {
            let pending = &fixture.export(&options).exits(75).json()["error"];
            assert_eq!(pending["kind"], "pending");
            assert_eq!(pending["runId"], options[1]);
            assert_eq!(pending["jobs"], json!([{"step": "0", "jobId": "J0"}]));
        }
        fixture.jobs.are_done.open();
        let done = fixture.export(&options).exits(0);
        let requests = fixture.count("");
        assert_eq!(fixture.export(&options).exits(0).stdout, done.stdout);
        assert!(done.stdout.starts_with('{'), "{done:?}");
        assert_eq!((fixture.count("submit"), fixture.count("")), (1, requests));
        assert_eq!(fixture.sandbox.read("out/report.csv"), FILE);
        assert_eq!(fixture.sandbox.journals().len(), 1);
        fixture.sandbox.run(["replay", options[1]]).exits(0);
        fixture.sandbox.run(["resume"]).says("there is none");
    }
}

#[test]
fn a_detached_run_is_resumed_by_its_id() {
    for calls in BOTH {
        let fixture = Fixture::new(calls);
        let pending = fixture.export(&["--detach"]).exits(75).json();
        let id = pending["error"]["runId"].as_str().unwrap();
        fixture.sandbox.run(["resume", id, "--detach"]).exits(75);
        fixture.jobs.are_done.open();
        fixture.sandbox.run(["resume", id]).exits(0);
        assert_eq!(
            (fixture.count("submit"), fixture.sandbox.journals()),
            (1, vec![])
        );
    }
}

#[test]
fn other_flags_under_one_name_are_refused_but_secrets_and_the_clock_may_differ() {
    let mut fixture = Fixture::new(Calls::Tools);
    fixture.edit(|command| {
        command["flags"]["key"] = json!({"secret": true});
        command["flags"]["at"] = json!({"runtimeDefault": "$now"});
    });
    let export = |more: &[&str]| fixture.export(&with(NAMED, more.iter().copied()));
    export(&["--key", "first-secret", "--detach"]).exits(75);
    export(&["--key", "other-secret", "--detach"]).exits(75);
    let requests = fixture.count("");
    for other in [["--node", "n2"], ["--at", "5"]] {
        export(&with(other, ["--key", "first-secret"]))
            .exits(2)
            .says("other flags");
    }
    export(&[]).exits(2).says("give --key again");
    assert_eq!((fixture.count("submit"), fixture.count("")), (1, requests));
}

#[test]
fn processes_that_start_one_name_at_once_submit_once() {
    for calls in BOTH {
        let fixture = Fixture::new(calls);
        let all = [(); 3].map(|()| fixture.sandbox.spawn(with(EXPORT, NAMED)));
        wait_until("two to wait", || {
            let waiting = all
                .iter()
                .filter(|one| one.stderr().contains("Waiting for"));
            waiting.count() == 2
        });
        fixture.jobs.are_done.open();
        let results = all.map(|one| one.finish().exits(0).json());
        assert!(results.iter().all(|result| *result == results[0]));
        assert_eq!(fixture.count("submit"), 1);
    }
}

#[test]
fn detach_does_not_wait_long_for_another_process() {
    let fixture = Fixture::new(Calls::Http);
    let _running = fixture.spawn_until("status", &NAMED);
    let pending = fixture.export(&with(NAMED, ["--detach"])).exits(75).json();
    assert_eq!(pending["error"]["jobs"][0]["jobId"], "J0");
}

#[test]
fn a_plain_command_keeps_a_journal_under_a_name() {
    let mut fixture = Fixture::new(Calls::Tools);
    let flags = json!({"key": {"secret": true}});
    fixture.envelope["toolOverrides"]["submit"] = json!({"flags": flags});
    fixture.edit(|_| ());
    for key in ["first-secret", "other-secret"] {
        let command = with(["run", "e.json", "submit", "--key", key], NAMED);
        fixture.sandbox.run(command).exits(0).prints("J0");
    }
    assert_eq!(fixture.count("submit"), 1);
}

#[test]
fn a_name_is_kept_for_thirty_days() {
    let fixture = Fixture::new(Calls::Http);
    fixture.jobs.are_done.open();
    fixture.export(&NAMED).exits(0);
    let journal = File::open(fixture.sandbox.journal()).unwrap();
    for (days, kept) in [(29, 1), (31, 0)] {
        let age = Duration::from_secs(days * 24 * 60 * 60);
        journal.set_modified(SystemTime::now() - age).unwrap();
        fixture.export(&[]).exits(0);
        assert_eq!(fixture.sandbox.journals().len(), kept);
    }
}

#[test]
fn without_a_journal_nothing_is_sent() {
    let fixture = Fixture::new(Calls::Tools);
    fs::write(fixture.sandbox.state(), "in the way").unwrap();
    for option in ["--detach", "--run-id=a"] {
        fixture
            .export(&[option])
            .exits(2)
            .says("cannot open the journal");
        fixture
            .export(&[option, "--no-journal"])
            .exits(2)
            .says("contradict");
    }
    fixture.export(&["--run-id="]).exits(2);
    assert!(fixture.server.is_untouched());
}

#[test]
fn a_journal_goes_on_in_another_folder() {
    let run = "stepgraph run e.json export --output out/ --run-id ci --journal run.jsonl";
    for (calls, command) in BOTH
        .into_iter()
        .zip([run, "stepgraph resume run.jsonl --envelope e.json"])
    {
        let fixture = Fixture::new(calls);
        let shell = |script: &str| fixture.sandbox.shell(script);
        shell(&format!("mkdir a; mv e.json a; cd a; {run} --detach")).exits(75);
        shell("mv a b; cd b; stepgraph resume run.jsonl")
            .exits(2)
            .says("where the run began, has been moved")
            .says("--envelope");
        shell(&format!("cd b; {command} --detach"))
            .exits(75)
            .says("run.jsonl --envelope /");
        shell(&format!("cd b; {run} --run-id other"))
            .exits(2)
            .says("belongs to the run `ci`");
        fixture.jobs.are_done.open();
        shell(&format!("cd b; {command}")).exits(0);
        assert_eq!(fixture.sandbox.read("b/out/report.csv"), FILE);
        assert_eq!(fixture.count("submit"), 1);
    }
}

#[test]
fn a_commands_own_flags_and_values_win_over_the_new_options() {
    let mut fixture = Fixture::new(Calls::Tools);
    let names = [
        "run-id",
        "detach",
        "cancel-on",
        "verbose",
        "progress",
        "connections",
    ];
    fixture.edit(|command| {
        for name in names {
            command["flags"][name] = json!({});
            command["pipeline"][0]["args"][name] = json!(format!("$flag.{name}"));
        }
    });
    fixture.jobs.are_done.open();
    let flags = names.map(|name| format!("--{name}=json"));
    let ran = fixture.export(&with(flags.iter().map(String::as_str), ["--node", "-v"]));
    assert_eq!(ran.exits(0).stderr, "");
    let submit = &fixture.server.seen("submit")[0];
    assert!(names.iter().all(|name| submit.args()[name] == "json"));
    assert_eq!(submit.args()["node"], "-v");
    assert!(fixture.sandbox.journals().is_empty());
}
