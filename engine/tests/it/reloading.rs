//! Resuming with a corrected envelope.

use serde_json::{Value, json};
use stepgraph_engine::{Cause, Event, FileName, Signal};

use crate::rig::*;

#[test]
fn a_call_that_is_no_longer_idempotent_is_sent_once() {
    let steps = |second: Value| json!({"pipeline": [{"tool": "submit"}, second]});
    let wrong = json!({"tool": "pay", "idempotent": true, "args": {"id": "$step.0.jobid"}});
    let mut rig = Rig::new(steps(wrong)).on("pay", [fault(Cause::Lost)]);
    assert_fails(&rig.run(), 1, "no `jobid`");
    let report = rig.reload(steps(
        json!({"tool": "pay", "args": {"id": "$step.0.jobId"}}),
    ));
    assert_eq!((report.exit_code(), rig.count("pay")), (6, 1));
}

#[test]
fn a_call_in_doubt_that_is_now_idempotent_goes_again() {
    let mut rig =
        Rig::new(export()).on("submit", [fault(Cause::Lost)].into_iter().chain(job_ids(1)));
    assert_eq!(rig.run().exit_code(), 6);
    assert_succeeds(&rig.reload(export_with(0, json!({"idempotent": true}))));
}

#[test]
fn a_new_filename_is_used_and_continues_no_partial_file() {
    let named = |name: &str| export_with(2, json!({"filename": name}));
    let mut rig = Rig::new(named("old.csv")).on(GET, [fault(Cause::File), file()]);
    rig.run();
    assert_succeeds(&rig.reload(named("new.csv")));
    let [old, new] = [0, 1].map(|attempt| &rig.downloads()[attempt].target);
    assert_eq!(new.name, FileName::Chosen("new.csv".into()));
    assert_ne!(old.key, new.key);
}

#[test]
fn a_new_list_is_used_until_an_item_has_been_submitted_or_saved() {
    let over = |list: &str| {
        export_with(
            2,
            json!({"forEach": list, "downloadURLField": "$item", "retry": {"attempts": 1}}),
        )
    };
    let links = json!({"status": "SUCCESS", "a": ["https://f.test/a"], "b": ["https://f.test/b"]});
    let mut rig = Rig::new(over("$step.1.a"))
        .on("status", [content(links)])
        .on(GET, [fault(Cause::Http(404)), file()]);
    assert_eq!(rig.run().exit_code(), 5);
    assert_succeeds(&rig.reload(over("$step.1.b")));
    assert_eq!(rig.downloads()[1].url, "https://f.test/b");
    assert!(
        rig.refused_reload(over("$step.1.a"))
            .contains("another `forEach`")
    );

    let submitting = |items| json!({"pipeline": jobs(items, json!({}))});
    let mut rig = Rig::new(submitting(json!(["a"]))).on("status", [status("doing")]);
    rig.run();
    assert!(
        rig.refused_reload(submitting(json!(["b"])))
            .contains("another `forEach`")
    );
}

#[test]
fn a_corrected_condition_is_tested_again() {
    let when = |path: &str| {
        let mut command = export_with(2, json!({"when": {"value": path, "exists": true}}));
        command["result"] = json!("$step.2.output");
        command
    };
    let mut rig = Rig::new(when("$step.1.ulr"));
    assert_fails(&rig.run(), 1, "skipped");
    assert_eq!(rig.reload(when("$step.1.url")).result, "out/a.csv");
}

#[test]
fn pages_of_an_old_query_are_dropped() {
    let query = |text: &str| {
        let paginate = json!({"arg": "at", "next": "$reply.next", "items": "$reply.rows"});
        json!({"pipeline": [{"tool": "list", "idempotent": true, "args": {"q": text}, "paginate": paginate}]})
    };
    let pages = [
        content(json!({"rows": ["old"], "next": "c"})),
        tool_error("bad cursor"),
        content(json!({"rows": ["new"]})),
    ];
    let mut rig = Rig::new(query("a")).on("list", pages);
    rig.run();
    assert_eq!(
        rig.reload(query("b")).result["response"]["content"],
        json!(["new"])
    );
    assert_eq!(rig.arguments("list")[2], json!({"q": "b"}));
}

#[test]
fn a_rejected_call_that_has_been_sent_again_may_not_move() {
    let mut rig = Rig::steps(json!([{"tool": "submit"}, {"tool": "other"}]))
        .on("submit", [fault(Cause::Http(400)), silence()]);
    rig.run();
    rig.events.push((1.0, Event::Stop(Signal::Interrupt)));
    assert_eq!(rig.resume(|_| ()).in_doubt.len(), 1);
    let swapped = json!({"pipeline": [{"tool": "other"}, {"tool": "submit"}]});
    assert!(rig.refused_reload(swapped).contains("has been sent"));
}
