//! Links that are missing, late, expired or hold their own data.

use serde_json::json;
use stepgraph_engine::{Cause, FileName};

use crate::rig::*;

fn without_link() -> Answer {
    content(json!({"status": "SUCCESS"}))
}

#[test]
fn a_missing_link_is_asked_for_again() {
    for first in [
        without_link(),
        link(""),
        content(json!({"status": "SUCCESS", "url": null})),
    ] {
        let mut rig = Rig::new(export()).on("status", [first, status("SUCCESS")]);
        assert_succeeds(&rig.run());
        assert_eq!(
            (rig.times("status"), rig.count("submit")),
            (vec![0.0, 0.5], 1)
        );
    }
}

#[test]
fn a_link_that_comes_much_later_is_found_by_a_resume() {
    let mut rig = Rig::new(export()).on("status", [without_link()]);
    assert_fails(&rig.run(), 1, "no `url`");
    let mut rig = rig.on("status", [status("SUCCESS")]);
    assert_eq!(rig.resume(|_| ()).files.len(), 1);
}

#[test]
fn a_resume_asks_again_for_whatever_a_step_or_the_result_lacks() {
    let poll = &export()["pipeline"][1];
    let readers = [
        json!({"tool": "submit", "args": {"from": "$step.1.url"}}),
        json!({"type": "save", "value": "$step.1.url", "outputFlag": "output"}),
        json!({"forEach": "$step.1.url", "tool": "submit"}),
    ];
    let commands = readers.map(|reader| json!({"pipeline": [{"tool": "submit"}, poll, reader]}));
    let with_result = json!({"pipeline": [{"tool": "submit"}, poll], "result": "$step.1.url"});
    for command in commands.into_iter().chain([with_result]) {
        let mut rig = Rig::new(command).on("status", [without_link(), status("SUCCESS")]);
        assert_fails(&rig.run(), 1, "no `url`");
        assert_succeeds(&rig.resume(|_| ()));
    }
}

#[test]
fn a_reply_is_kept_if_asking_again_fails() {
    let answers = [status("SUCCESS"), status("expired")];
    let save = |path: &str| {
        let mut command = export();
        command["pipeline"][2] = json!({"type": "save", "value": path, "outputFlag": "output"});
        command
    };
    let mut rig = Rig::new(save("$step.1.ulr")).on("status", answers);
    rig.run();
    assert_fails(&rig.resume(|_| ()), 1, "no `ulr`");
    assert_succeeds(&rig.reload(save("$step.1.url")));
    assert_eq!(rig.count("status"), 2);
}

#[test]
fn any_refusal_renews_the_link_with_the_downloads_delays() {
    for cause in [
        Cause::Http(400),
        Cause::Http(409),
        Cause::Http(403),
        Cause::Auth,
    ] {
        let links = (0..9).map(|number| link(&format!("https://f.test/a?sig={number}")));
        let gets = [fault(cause), fault(cause), fault(cause), file()];
        let mut rig = Rig::new(export()).on("status", links).on(GET, gets);
        assert_succeeds(&rig.run());
        assert_eq!(rig.times(GET), [0.0, 0.0, 0.5, 1.5]);
        assert_eq!(rig.downloads()[3].url, "https://f.test/a?sig=3");
    }
}

#[test]
fn a_link_that_keeps_answering_408_or_429_is_renewed() {
    for code in [408, 429] {
        let links = [link("https://f.test/old"), link("https://f.test/new")];
        let gets = std::iter::repeat_with(|| fault(Cause::Http(code))).take(5);
        let mut rig = Rig::new(export())
            .on("status", links)
            .on(GET, gets.chain([file()]));
        assert_succeeds(&rig.run());
        let urls: Vec<_> = rig.downloads().iter().map(|get| get.url.clone()).collect();
        assert_eq!(urls[4..], ["https://f.test/old", "https://f.test/new"]);
    }
}

#[test]
fn a_resume_begins_with_a_fresh_link_and_falls_back_on_the_old() {
    for (answer, expected) in [
        (link("https://f.test/new"), "https://f.test/new"),
        (status("expired"), "https://files.test/a.csv"),
    ] {
        let mut rig = Rig::new(export()).on(GET, [fault(Cause::Http(400))]);
        assert_fails(&rig.run(), 5, "after 5 attempts");
        let mut rig = rig.on("status", [answer]).on(GET, [file()]);
        assert_succeeds(&rig.resume(|_| ()));
        assert_eq!((rig.count(GET), &*rig.downloads()[5].url), (6, expected));
    }
}

#[test]
fn a_saved_resource_link_is_renewed_too() {
    let block = |uri: &str| raw(json!({"content": [{"type": "resource_link", "uri": uri}]}));
    let mut rig = Rig::steps(json!([
        {"tool": "get", "idempotent": true},
        {"type": "save", "as": "block", "value": "$step.0.raw.content.0", "outputFlag": "output"},
    ]))
    .on(
        "get",
        [block("https://f.test/old"), block("https://f.test/new")],
    )
    .on(GET, [fault(Cause::Http(400)), file()]);
    assert_succeeds(&rig.run());
    assert_eq!(rig.downloads()[1].url, "https://f.test/new");
}

#[test]
fn a_data_url_is_saved_and_not_repeated_in_the_result() {
    for (url, name) in [
        ("data:image/png;base64,c2VjcmV0IHBpeGVscw==", "download.png"),
        ("data:text/csv,secret%20pixels", "download.csv"),
    ] {
        let mut rig = Rig::new(export()).on("status", [link(url)]);
        let downloads = rig.run().result["downloads"].to_string();
        assert_eq!(&*rig.saves()[0].bytes, b"secret pixels");
        assert_eq!(rig.saves()[0].target.name, FileName::Inferred(name.into()));
        assert!(
            downloads.contains(",…") && !downloads.contains(url),
            "{downloads}"
        );
    }
    let mut rig = Rig::new(export()).on("status", [link("data:;base64,!")]);
    assert_fails(&rig.run(), 5, "cannot be decoded");
}
