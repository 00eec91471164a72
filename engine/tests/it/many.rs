use serde_json::{Value, json};
use stepgraph_engine::Cause;

use crate::rig::*;

#[test]
fn items_run_a_few_at_a_time_and_their_values_keep_their_order() {
    let steps = json!([{"tool": "a", "forEach": [1, 2, 3], "concurrency": 2}, {"tool": "submit", "args": {"all": "$step.0[*].text"}}]);
    let mut rig = Rig::steps(steps).on(
        "a",
        [
            text("x").after(5.0),
            text("y").after(1.0),
            text("z").after(1.0),
        ],
    );
    rig.run();
    assert_eq!(rig.times("a"), [0.0, 0.0, 1.0]);
    assert_eq!(rig.arguments("submit"), [json!({"all": ["x", "y", "z"]})]);
}

#[test]
fn one_value_is_a_list_of_one_and_an_empty_list_does_nothing() {
    for (items, expected) in [
        (json!("a"), vec![json!({"name": "a", "n": 0})]),
        (json!([]), vec![]),
        (json!({"$literal": null}), vec![]),
    ] {
        let mut rig = Rig::steps(jobs(items, json!({})));
        assert_eq!(rig.run().files.len(), expected.len());
        assert_eq!(rig.arguments("submit"), expected);
    }
}

#[test]
fn a_tolerant_for_each_leaves_a_failed_item_out() {
    let mut rig = Rig::steps(jobs(json!(["a", "b", "c"]), json!({"onError": "continue"})))
        .on("status", [status("FAILED"), status("SUCCESS")]);
    let report = rig.run();
    assert_eq!((report.exit_code(), report.files.len()), (0, 2));
    assert!(
        report.other_failures[0]
            .message
            .starts_with("step 0, item 0 (wait: status) for \"a\"")
    );
}

#[test]
fn a_resume_finishes_the_other_items_and_names_each_submit_in_doubt() {
    let mut rig = Rig::steps(jobs(json!(["a", "b", "c", "d"]), json!({"concurrency": 2})));
    rig.run();
    rig.crash_after(1);
    let report = rig.resume(|_| ());
    let items: Vec<_> = report.in_doubt.iter().map(|step| step.item()).collect();
    assert_eq!(
        (report.exit_code(), items, report.files.len()),
        (6, vec![Some(0), Some(1)], 2)
    );
    assert_eq!(
        rig.arguments("submit")[4..],
        [json!({"name": "c", "n": 2}), json!({"name": "d", "n": 3})]
    );
    assert_eq!(rig.resume(|resume| resume.resend = true).files.len(), 4);
}

#[test]
fn a_job_that_fails_again_does_not_stop_a_resume() {
    let answers = [status("FAILED"), status("FAILED"), status("SUCCESS")];
    let mut rig =
        Rig::steps(jobs(json!(["a", "b"]), json!({"concurrency": 1}))).on("status", answers);
    assert_eq!((rig.run().exit_code(), rig.count("submit")), (1, 1));
    let report = rig.resume(|_| ());
    assert_eq!(
        (report.exit_code(), report.files.len(), rig.count("submit")),
        (1, 1, 2)
    );
}

#[test]
fn resend_reaches_a_doubtful_item_that_was_tolerated() {
    let answers = [fault(Cause::Lost), content(json!({"jobId": "J"}))];
    let mut rig =
        Rig::steps(jobs(json!(["a", "b"]), json!({"onError": "continue"}))).on("submit", answers);
    assert_eq!(
        (rig.run().exit_code(), rig.resume(|_| ()).exit_code()),
        (6, 6)
    );
    let report = rig.resume(|resume| resume.resend = true);
    assert_eq!(
        (report.exit_code(), report.files.len(), rig.count("submit")),
        (0, 2, 3)
    );
}

#[test]
fn requests_in_flight_are_bounded() {
    let steps = json!([{"tool": "a", "forEach": vec![0; 130], "concurrency": 1000}]);
    let mut rig = Rig::steps(steps).on("a", [text("ok").after(1.0)]);
    rig.run();
    assert_eq!(rig.times("a")[127..], [0.0, 1.0, 1.0]);
}

#[test]
fn too_many_items_are_refused_before_the_first() {
    let mut rig =
        Rig::steps(json!([{"tool": "a"}, {"tool": "submit", "forEach": "$step.0.content"}]))
            .on("a", [content(json!(vec![0; 100_001]))]);
    assert_fails(&rig.run(), 1, "limit of 100000");
    assert_eq!(rig.count("submit"), 0);
}

fn paged(paginate: Value, pages: impl IntoIterator<Item = Value>) -> Rig {
    Rig::steps(json!([{"tool": "list", "args": {"q": 1}, "paginate": paginate}]))
        .on("list", pages.into_iter().map(content))
}

#[test]
fn pages_follow_a_cursor_or_the_count_so_far() {
    let by_cursor = json!({"arg": "at", "next": "$reply.next", "items": "$reply.rows"});
    let mut rig = paged(
        by_cursor,
        [
            json!({"rows": [1, 2], "next": "c"}),
            json!({"rows": [3], "next": ""}),
        ],
    );
    assert_eq!(rig.run().result["response"]["content"], json!([1, 2, 3]));
    assert_eq!(
        rig.arguments("list"),
        [json!({"q": 1}), json!({"q": 1, "at": "c"})]
    );

    let mut rig = paged(
        json!({"arg": "at", "items": "$reply.rows"}),
        [json!({"rows": [1, 2]}), json!({"rows": [3]}), json!({})],
    );
    assert_eq!(rig.run().result["response"]["content"], json!([1, 2, 3]));
    assert_eq!(
        rig.arguments("list")
            .iter()
            .map(|sent| &sent["at"])
            .collect::<Vec<_>>(),
        [0, 2, 3]
    );
}

#[test]
fn endless_paging_is_an_error() {
    let mut rig = paged(
        json!({"arg": "at", "next": "$reply.next", "items": "$reply.rows"}),
        [json!({"rows": [1], "next": "c"})],
    );
    assert_fails(&rig.run(), 1, "cursor \"c\" twice");

    let mut rig = paged(
        json!({"arg": "at", "items": "$reply.rows", "maxPages": 3}),
        [json!({"rows": [1]})],
    );
    assert_fails(&rig.run(), 1, "limit of 3");
    assert_eq!(rig.count("list"), 3);
}

#[test]
fn a_query_over_a_for_each_finds_each_value_once() {
    let args =
        json!({"deep": "$step.0..id", "each": "$step.0[*].id", "full": "$step.0[*].content.id"});
    let steps = json!([{"tool": "a", "forEach": [1]}, {"tool": "submit", "args": args}]);
    let mut rig = Rig::steps(steps).on("a", [raw(json!({"structuredContent": {"id": "X"}}))]);
    rig.run();
    assert_eq!(
        rig.arguments("submit"),
        [json!({"deep": ["X"], "each": ["X"], "full": ["X"]})]
    );
}

#[test]
fn an_error_in_place_of_a_page_does_not_pass_for_the_end() {
    for page in [json!("rate limit"), json!({"error": "rate limit"})] {
        let by_cursor = json!({"arg": "at", "next": "$reply.next", "items": "$reply.rows"});
        assert_fails(
            &paged(by_cursor, [json!({"rows": [1], "next": "c"}), page]).run(),
            1,
            "$reply.rows is missing",
        );
    }
}

#[test]
fn an_offset_in_args_is_where_paging_starts() {
    let steps = json!([{"tool": "list", "args": {"at": "100"}, "paginate": {"arg": "at", "items": "$reply.content"}}]);
    let mut rig = Rig::steps(steps).on("list", [content(json!([1])), content(json!([]))]);
    rig.run();
    assert_eq!(
        rig.arguments("list"),
        [json!({"at": 100}), json!({"at": 101})]
    );
}
