use serde_json::json;
use stepgraph_engine::{Cause, FileName, Notice, Update};

use crate::rig::*;

fn cut_at(received: u64) -> Answer {
    fault(Cause::Lost).reporting(Update::Bytes {
        received,
        total: None,
    })
}

#[test]
fn a_download_goes_on_while_it_gets_further() {
    let mut rig = Rig::new(export()).on(GET, (1..=20).map(cut_at).chain([file()]));
    assert_succeeds(&rig.run());

    let mut rig = Rig::new(export()).on(GET, [cut_at(4)]);
    assert_fails(&rig.run(), 5, "after 5 attempts");
    assert_eq!(rig.count(GET), 6);
}

#[test]
fn a_stalled_body_ends_the_attempt_and_the_next_carries_the_validator() {
    let stalled = silence().reporting(Update::Validator(Some("\"v1\"".into())));
    let mut rig = Rig::new(export()).on(GET, [stalled, file()]);
    assert_succeeds(&rig.run());
    assert_eq!(rig.times(GET), [0.0, 60.5]);
    assert_eq!(rig.downloads()[1].validator.as_deref(), Some("\"v1\""));
    assert_eq!(rig.downloads()[0].target, rig.downloads()[1].target);
}

#[test]
fn a_resume_renews_an_expired_link_without_a_new_submit() {
    let answers = [
        link("https://files.test/old"),
        link("https://files.test/new"),
    ];
    let mut rig = Rig::new(export())
        .on("status", answers)
        .on(GET, [silence(), fault(Cause::Http(403)), file()]);
    rig.stop_at = Some(1.0);
    assert_eq!(job_of(&rig.run()), Some("J1"));
    let report = rig.resume(|_| ());
    assert_eq!(
        report.result["downloads"][0]["downloadUrl"],
        "https://files.test/new"
    );
    assert_eq!(
        (rig.count("submit"), rig.count("status"), rig.count(GET)),
        (1, 2, 3)
    );
}

#[test]
fn a_link_is_renewed_only_by_a_step_that_is_safe_to_repeat() {
    let mut rig = Rig::new(export()).on(GET, [fault(Cause::Http(410))]);
    assert_fails(&rig.run(), 5, "410");
    assert_eq!((rig.count("status"), rig.count(GET)), (5, 5));

    let command = export_with(2, json!({"downloadURLField": "$step.0.url"}));
    let answer = content(json!({"jobId": "J1", "url": "https://files.test/a"}));
    let mut rig = Rig::new(command)
        .on("submit", [answer])
        .on(GET, [fault(Cause::Http(403))]);
    assert_eq!(
        (rig.run().exit_code(), rig.count("submit"), rig.count(GET)),
        (5, 1, 5)
    );
}

#[test]
fn an_items_link_is_renewed_through_the_list() {
    let list = |tag: &str| {
        content(
            json!({"status": "SUCCESS", "urls": [format!("https://f.test/0{tag}"), format!("https://f.test/1{tag}")]}),
        )
    };
    let command = export_with(
        2,
        json!({"forEach": "$step.1.urls", "downloadURLField": "$item"}),
    );
    let mut rig = Rig::new(command)
        .on("status", [list("old"), list("new")])
        .on(GET, [file(), fault(Cause::Http(404)), file()]);
    assert_succeeds(&rig.run());
    let urls: Vec<_> = rig.downloads().iter().map(|get| get.url.as_str()).collect();
    assert_eq!(
        urls,
        [
            "https://f.test/0old",
            "https://f.test/1old",
            "https://f.test/1new"
        ]
    );
}

#[test]
fn an_empty_output_announces_the_link_and_fetches_nothing() {
    let mut rig = Rig::with_flags(export(), &["--output", ""]);
    let report = rig.run();
    let announced =
        |notice: &&Notice| matches!(notice, Notice::Link { job_id: Some(job), .. } if job == "J1");
    assert_eq!(
        (rig.notices.iter().filter(announced).count(), rig.count(GET)),
        (1, 0)
    );
    assert_eq!(
        report.result["downloads"],
        json!([{"success": true, "jobId": "J1", "downloadUrl": "https://files.test/a.csv"}])
    );
}

#[test]
fn only_web_urls_are_fetched() {
    for (url, exit) in [("file:///etc/hosts", 5), ("files.test/a", 5), ("", 1)] {
        let mut rig = Rig::new(export()).on("status", [link(url)]);
        assert_eq!((rig.run().exit_code(), rig.count(GET)), (exit, 0), "{url}");
    }
}

#[test]
fn only_a_name_of_the_users_own_may_replace_a_file() {
    let cases = [
        (
            json!({"filename": "q3.csv"}),
            FileName::Chosen("q3.csv".into()),
        ),
        (
            json!({"filename": "${step.0.jobId}.csv"}),
            FileName::Supplied("J1.csv".into()),
        ),
        (
            json!({"filename": "$item", "forEach": ["q3.csv"]}),
            FileName::Chosen("q3.csv".into()),
        ),
        (
            json!({"filename": "$item", "forEach": "$step.0.jobId"}),
            FileName::Supplied("J1".into()),
        ),
        (
            json!({"filename": "${index}.csv", "forEach": [1]}),
            FileName::Chosen("0.csv".into()),
        ),
    ];
    for (fields, expected) in cases {
        let mut rig = Rig::new(export_with(2, fields));
        rig.run();
        assert_eq!(rig.downloads()[0].target.name, expected);
    }
}

#[test]
fn a_rows_file_starts_with_its_key_and_replaces_none_also_after_a_resume() {
    let command = export_with(2, json!({"filename": "q3.csv"}));
    let mut rig = Rig::new(command).on(GET, [fault(Cause::File), file()]);
    rig.invocation.inputs.file_prefix = Some("row-7".into());
    assert_eq!(rig.run().exit_code(), 5);
    assert_succeeds(&rig.resume(|_| ()));
    assert_eq!(rig.downloads().len(), 2);
    for download in rig.downloads() {
        assert_eq!(download.target.name, FileName::Supplied("q3.csv".into()));
        assert_eq!(download.target.file_name(None, None), "row-7-q3.csv");
    }
}

#[test]
fn names_from_a_list_flag_are_the_users_own() {
    let mut command = export_with(2, json!({"filename": "$item", "forEach": "$flag.names"}));
    command["flags"] = json!({"names": {"type": "json"}, "output": {}});
    let mut rig = Rig::with_flags(command, &["--names", r#"[".a"]"#, "--output", "out/"]);
    rig.run();
    assert_eq!(
        rig.downloads()[0].target.name,
        FileName::Chosen(".a".into())
    );
}

#[test]
fn header_values_reach_the_transport_alone_also_after_a_resume() {
    let command = export_with(2, json!({"headers": {"X-Key": "hunter2 ${step.0.jobId}"}}));
    let mut rig = Rig::new(command).on(GET, [fault(Cause::File), file()]);
    assert_eq!(rig.run().exit_code(), 5);
    assert_succeeds(&rig.resume(|_| ()));
    assert_eq!(
        rig.downloads()[1].headers,
        [("X-Key".to_owned(), "hunter2 J1".to_owned())]
    );
    assert!(
        !format!("{:?}{}", rig.notices, String::from_utf8_lossy(&rig.journal)).contains("hunter2")
    );
}

#[test]
fn no_step_replaces_a_file_that_another_asked_for() {
    let mut rig = Rig::new(export_with(
        2,
        json!({"filename": "${index}/r.csv", "forEach": [1, 2]}),
    ));
    rig.run();
    let names: Vec<_> = rig
        .downloads()
        .iter()
        .map(|get| get.target.name.clone())
        .collect();
    assert_eq!(
        names,
        [
            FileName::Chosen("0/r.csv".into()),
            FileName::Supplied("r-1.csv".into())
        ]
    );
}

#[test]
fn one_renewal_serves_a_whole_list_in_whatever_order_it_comes() {
    let row = |name: &str, sig: u8| json!({"name": name, "url": format!("https://f.test/{name}?sig={sig}")});
    let list = |rows| content(json!({"status": "SUCCESS", "rows": rows}));
    let fields =
        json!({"forEach": "$step.1.rows", "downloadURLField": "$item.url", "concurrency": 1});
    let dead = || fault(Cause::Http(403));
    let mut rig = Rig::new(export_with(2, fields))
        .on(
            "status",
            [
                list([row("a", 1), row("b", 1)]),
                list([row("b", 2), row("a", 2)]),
            ],
        )
        .on(GET, [dead(), file(), dead(), file()]);
    let downloads = &rig.run().result["downloads"];
    assert_eq!(
        [&downloads[0]["downloadUrl"], &downloads[1]["downloadUrl"]],
        ["https://f.test/a?sig=2", "https://f.test/b?sig=2"]
    );
    assert_eq!(rig.count("status"), 2);
}

#[test]
fn a_link_from_a_for_each_of_polls_is_renewed_by_its_own_item() {
    let mut rig = Rig::steps(json!([
        {"forEach": ["A", "B"], "tool": "status", "args": {"id": "$item"}, "pollUntilField": "status", "pollUntilValue": "SUCCESS"},
        {"forEach": "$step.0", "type": "download", "downloadURLField": "$item.url", "outputFlag": "output"},
    ]))
    .on("status", ["a", "b", "b2"].map(|name| link(&format!("https://f.test/{name}"))))
    .on(GET, [file(), fault(Cause::Http(403)), file()]);
    assert_succeeds(&rig.run());
    assert_eq!(
        (&rig.arguments("status")[2], rig.downloads()[2].url.as_str()),
        (&json!({"id": "B"}), "https://f.test/b2")
    );
}

#[test]
fn a_link_that_stays_out_of_reach_is_renewed() {
    let gets = std::iter::repeat_n(fault(Cause::NotSent), 5).chain([file()]);
    let mut rig = Rig::new(export()).on(GET, gets);
    assert_succeeds(&rig.run());
    assert_eq!(rig.times("status"), [0.0, 7.5]);
}
