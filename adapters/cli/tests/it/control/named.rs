//! `--run-id`, `--detach`, and journals that have moved.

use std::fs::{self, File};
use std::time::{Duration, SystemTime};

use serde_json::json;

use super::{BOTH, Calls, Scene};
use crate::rig::{EXPORT, FILE, wait_until, with};

const NAMED: [&str; 2] = ["--run-id", "nightly"];

#[test]
fn typing_a_named_command_again_carries_it_on_and_then_prints_its_result() {
    for calls in BOTH {
        let scene = Scene::new(calls);
        let options = ["--run-id", "../Night ly/é", "--detach"];
        for _ in 0..2 {
            let pending = &scene.export(&options).exits(75).json()["error"];
            assert_eq!(pending["kind"], "pending");
            assert_eq!(pending["runId"], options[1]);
            assert_eq!(pending["jobs"], json!([{"step": "0", "jobId": "J0"}]));
        }
        scene.jobs.are_done.open();
        let done = scene.export(&options).exits(0);
        let requests = scene.count("");
        assert_eq!(scene.export(&options).exits(0).stdout, done.stdout);
        assert!(done.stdout.starts_with('{'), "{done:?}");
        assert_eq!((scene.count("submit"), scene.count("")), (1, requests));
        assert_eq!(scene.sandbox.read("out/report.csv"), FILE);
        assert_eq!(scene.sandbox.journals().len(), 1);
        scene.sandbox.run(["replay", options[1]]).exits(0);
        scene.sandbox.run(["resume"]).says("there is none");
    }
}

#[test]
fn a_detached_run_is_resumed_by_its_id() {
    for calls in BOTH {
        let scene = Scene::new(calls);
        let pending = scene.export(&["--detach"]).exits(75).json();
        let id = pending["error"]["runId"].as_str().unwrap();
        scene.sandbox.run(["resume", id, "--detach"]).exits(75);
        scene.jobs.are_done.open();
        scene.sandbox.run(["resume", id]).exits(0);
        assert_eq!(
            (scene.count("submit"), scene.sandbox.journals()),
            (1, vec![])
        );
    }
}

#[test]
fn other_flags_under_one_name_are_refused_but_secrets_and_the_clock_may_differ() {
    let mut scene = Scene::new(Calls::Tools);
    scene.edit(|command| {
        command["flags"]["key"] = json!({"secret": true});
        command["flags"]["at"] = json!({"runtimeDefault": "$now"});
    });
    let export = |more: &[&str]| scene.export(&with(NAMED, more.iter().copied()));
    export(&["--key", "first-secret", "--detach"]).exits(75);
    export(&["--key", "other-secret", "--detach"]).exits(75);
    let requests = scene.count("");
    for other in [["--node", "n2"], ["--at", "5"]] {
        export(&with(other, ["--key", "first-secret"]))
            .exits(2)
            .says("other flags");
    }
    export(&[]).exits(2).says("give --key again");
    assert_eq!((scene.count("submit"), scene.count("")), (1, requests));
}

#[test]
fn processes_that_start_one_name_at_once_submit_once() {
    for calls in BOTH {
        let scene = Scene::new(calls);
        let all = [(); 3].map(|()| scene.sandbox.spawn(with(EXPORT, NAMED)));
        wait_until("two to wait", || {
            let waiting = all
                .iter()
                .filter(|one| one.stderr().contains("Waiting for"));
            waiting.count() == 2
        });
        scene.jobs.are_done.open();
        let results = all.map(|one| one.finish().exits(0).json());
        assert!(results.iter().all(|result| *result == results[0]));
        assert_eq!(scene.count("submit"), 1);
    }
}

#[test]
fn detach_does_not_wait_long_for_another_process() {
    let scene = Scene::new(Calls::Http);
    let _running = scene.spawn_until("status", &NAMED);
    let pending = scene.export(&with(NAMED, ["--detach"])).exits(75).json();
    assert_eq!(pending["error"]["jobs"][0]["jobId"], "J0");
}

#[test]
fn a_plain_command_keeps_a_journal_under_a_name() {
    let mut scene = Scene::new(Calls::Tools);
    let flags = json!({"key": {"secret": true}});
    scene.envelope["toolOverrides"]["submit"] = json!({"flags": flags});
    scene.edit(|_| ());
    for key in ["first-secret", "other-secret"] {
        let command = with(["run", "e.json", "submit", "--key", key], NAMED);
        scene.sandbox.run(command).exits(0).prints("J0");
    }
    assert_eq!(scene.count("submit"), 1);
}

#[test]
fn a_name_is_kept_for_thirty_days() {
    let scene = Scene::new(Calls::Http);
    scene.jobs.are_done.open();
    scene.export(&NAMED).exits(0);
    let journal = File::open(scene.sandbox.journal()).unwrap();
    for (days, kept) in [(29, 1), (31, 0)] {
        let age = Duration::from_secs(days * 24 * 60 * 60);
        journal.set_modified(SystemTime::now() - age).unwrap();
        scene.export(&[]).exits(0);
        assert_eq!(scene.sandbox.journals().len(), kept);
    }
}

#[test]
fn without_a_journal_nothing_is_sent() {
    let scene = Scene::new(Calls::Tools);
    fs::write(scene.sandbox.state(), "in the way").unwrap();
    for option in ["--detach", "--run-id=a"] {
        scene
            .export(&[option])
            .exits(2)
            .says("cannot open the journal");
        scene
            .export(&[option, "--no-journal"])
            .exits(2)
            .says("contradict");
    }
    scene.export(&["--run-id="]).exits(2);
    assert!(scene.server.is_untouched());
}

#[test]
fn a_journal_goes_on_in_another_folder() {
    let run = "stepgraph run e.json export --output out/ --run-id ci --journal run.jsonl";
    for (calls, command) in BOTH
        .into_iter()
        .zip([run, "stepgraph resume run.jsonl --envelope e.json"])
    {
        let scene = Scene::new(calls);
        let shell = |script: &str| scene.sandbox.shell(script);
        shell(&format!("mkdir a; mv e.json a; cd a; {run} --detach")).exits(75);
        shell("mv a b; cd b; stepgraph resume run.jsonl")
            .exits(2)
            .says("where the run began")
            .says("--envelope");
        shell(&format!("cd b; {command} --detach"))
            .exits(75)
            .says("run.jsonl --envelope /");
        shell(&format!("cd b; {run} --run-id other"))
            .exits(2)
            .says("belongs to the run `ci`");
        scene.jobs.are_done.open();
        shell(&format!("cd b; {command}")).exits(0);
        assert_eq!(scene.sandbox.read("b/out/report.csv"), FILE);
        assert_eq!(scene.count("submit"), 1);
    }
}

#[test]
fn a_commands_own_flags_and_values_win_over_the_new_options() {
    let mut scene = Scene::new(Calls::Tools);
    let names = ["run-id", "detach", "cancel-on", "verbose", "progress"];
    scene.edit(|command| {
        for name in names {
            command["flags"][name] = json!({});
            command["pipeline"][0]["args"][name] = json!(format!("$flag.{name}"));
        }
    });
    scene.jobs.are_done.open();
    let flags = names.map(|name| format!("--{name}=json"));
    let ran = scene.export(&with(flags.iter().map(String::as_str), ["--node", "-v"]));
    assert_eq!(ran.exits(0).stderr, "");
    let submit = &scene.server.seen("submit")[0];
    assert!(names.iter().all(|name| submit.args()[name] == "json"));
    assert_eq!(submit.args()["node"], "-v");
    assert!(scene.sandbox.journals().is_empty());
}
