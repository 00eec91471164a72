//! Plain HTTP calls: what is sent, and what the responses lead to.

use serde_json::{Value, json};
use stepgraph_engine::{BodyPart, Cause, Checksum, HttpResponse, Plan, Update};

use crate::rig::*;

/// Submit with a POST, poll with a GET, and download.
fn render(step: usize, fields: Value) -> Rig {
    let mut steps = json!([
        {"method": "POST", "url": "/jobs", "json": {"n": 1}},
        {"url": "/jobs/${step.0.id}", "pollUntilField": "status", "pollUntilValue": "done"},
        {"type": "download", "url": "$step.1.file", "outputFlag": "output"},
    ]);
    for (name, value) in fields.as_object().unwrap() {
        steps[step][name] = value.clone();
    }
    Rig::steps(steps)
        .on("HTTP POST", [ok(json!({"id": "J1"}))])
        .on(
            "HTTP GET",
            [ok(json!({"status": "done", "file": ["../files/a.mp4"]}))],
        )
}

fn urls(rig: &Rig, method: &str) -> Vec<String> {
    rig.http_calls(method)
        .iter()
        .map(|call| call.url.clone())
        .collect()
}

fn body_text(rig: &Rig) -> String {
    let text = |part| match part {
        BodyPart::Bytes(bytes) => String::from_utf8(bytes).unwrap(),
        other => format!("<{other:?}>"),
    };
    rig.http_calls("POST")[0]
        .body()
        .into_iter()
        .map(text)
        .collect()
}

fn with_flags(steps: Value, argv: &[&str]) -> Rig {
    let flags = json!({"a": {}, "list": {"type": "json"}, "key": {"secret": true}});
    Rig::with_flags(json!({"flags": flags, "pipeline": steps}), argv)
        .on("HTTP GET", [ok(json!({"fields": {"policy": "p"}}))])
        .on("HTTP POST", [ok(json!({}))])
}

#[test]
fn a_job_is_submitted_polled_and_downloaded() {
    let mut rig = render(0, json!({}));
    assert_eq!(rig.run().result["downloads"][0]["jobId"], "J1");
    let submit = rig.http_calls("POST")[0];
    assert_eq!(
        (submit.full_url("https://api.test/v1/"), submit.repeatable),
        ("https://api.test/v1/jobs".into(), false)
    );
    let names = [
        ("Accept", "application/json"),
        ("Content-Type", "application/json"),
    ];
    assert_eq!(
        submit.headers,
        names.map(|(name, value)| (name.to_owned(), value.to_owned()))
    );
    assert_eq!(
        (body_text(&rig), urls(&rig, "GET")),
        (r#"{"n":1}"#.into(), vec!["/jobs/J1".into()])
    );
    assert_eq!(rig.downloads()[0].url, "https://api.test/v1/files/a.mp4");
    assert!(!rig.downloads()[0].sends_credentials);
}

#[test]
fn values_stay_in_their_place_in_a_url() {
    let step = json!({"url": "/p/${flag.a}/${flag.a|raw}x", "query": {"q": "$flag.a", "r": "$flag.list", "s": null}});
    let mut rig = with_flags(json!([step]), &["--a", "a/b c&d", "--list", "[1, \"#\"]"]);
    rig.run();
    assert_eq!(
        urls(&rig, "GET"),
        ["/p/a%2Fb%20c%26d/a/b c&dx?q=a%2Fb%20c%26d&r=1&r=%23"]
    );

    for id in ["..", ".", ""] {
        let mut rig = render(0, json!({})).on("HTTP POST", [ok(json!({"id": id}))]);
        assert_fails(&rig.run(), 1, "would change the URL's path");
        assert_eq!(rig.count("HTTP GET"), 0);
    }
    let refused = with_flags(json!([{"url": "/p/${flag.a}"}]), &["--a", ".."]).machine();
    assert_eq!(refused.unwrap_err().kind.exit_code(), 2);
}

#[test]
fn a_url_from_a_server_is_used_as_it_is_and_may_move() {
    let url = json!({"$first": ["$reply.raw.headers.location", "$step.0.raw.headers.location"]});
    let until = json!({"value": "$reply.raw.status", "equals": 200});
    let mut rig = Rig::steps(json!([{"method": "POST", "url": "/jobs"}, {"url": url, "until": until, "pollTimeoutSec": 3}]))
        .on("HTTP POST", [response(202, &[("Location", "J%201?a=b")], "")])
        .on("HTTP GET", [response(202, &[("LOCATION", "https://other.test/a/../b")], "")]);
    assert_eq!(job_of(&rig.run()), Some("J%201?a=b"));
    assert_eq!(
        urls(&rig, "GET")[..2],
        [
            "https://api.test/v1/jobs/J%201?a=b",
            "https://other.test/a/../b"
        ]
    );

    let mut rig = render(1, json!({"url": "$step.0.id"}))
        .on("HTTP POST", [ok(json!({"id": "file:///etc/hosts"}))]);
    assert_fails(&rig.run(), 1, "not an http or https URL");
}

#[test]
fn a_value_has_the_body_and_the_headers_without_cookies() {
    let headers = [("X-A", "1"), ("x-a", "2"), ("Set-Cookie", "sid=1")];
    let mut rig = Rig::new(json!({"pipeline": [{"url": "/a"}], "result": "$step.0"}))
        .on("HTTP GET", [response(200, &headers, "plain")]);
    let raw =
        json!({"status": 200, "headers": {"x-a": "1, 2"}, "url": "https://api.test/v1/jobs/"});
    assert_eq!(
        rig.run().result,
        json!({"content": "plain", "text": "plain", "raw": raw})
    );
}

#[test]
fn a_refusal_shows_the_servers_words_and_any_other_error_leaves_a_doubt() {
    let body = json!({"error": {"message": "no such model"}});
    for (status, exit, submits) in [
        (400, 1, 2),
        (401, 4, 2),
        (403, 4, 2),
        (429, 1, 6),
        (408, 6, 1),
        (500, 6, 1),
        (304, 6, 1),
    ] {
        let mut rig = render(0, json!({})).on("HTTP POST", [response(status, &[], &body)]);
        assert_fails(&rig.run(), exit, &format!("HTTP {status}: no such model"));
        rig.resume(|_| ());
        assert_eq!(rig.count("HTTP POST"), submits, "{status}");
    }
    let mut redirected = HttpResponse::new(404, "https://api.test/jobs/1");
    redirected.redirected = true;
    let mut rig = render(0, json!({})).on("HTTP POST", [Answer::of(Some(Ok(redirected.into())))]);
    assert_fails(&rig.run(), 6, "redirected");
}

#[test]
fn an_accepted_status_is_judged() {
    let done = ok(json!({"status": "done", "file": "https://f.test/a"}));
    let answers = std::iter::repeat_n(response(404, &[], "{}"), 20).chain([done]);
    assert_succeeds(
        &render(1, json!({"acceptStatus": [404]}))
            .on("HTTP GET", answers)
            .run(),
    );
}

#[test]
fn a_poll_obeys_retry_after_and_is_stored_once() {
    let date = ("Date", "Sat, 26 Dec 2026 08:00:00 GMT");
    let working = r#"{"status": "working"}"#;
    let answers = [
        response(200, &[("Retry-After", "7")], working),
        response(200, &[("Retry-After", "1")], working),
        response(
            503,
            &[("Retry-After", "Sat, 26 Dec 2026 08:00:30 GMT"), date],
            "",
        ),
        response(429, &[("retry-after-ms", "4000")], ""),
        ok(json!({"status": "done", "file": "https://f.test/a"})),
    ];
    let mut rig = render(0, json!({})).on("HTTP GET", answers);
    assert_succeeds(&rig.run());
    assert_eq!(rig.times("HTTP GET"), [0.0, 7.0, 9.0, 39.0, 43.0]);
    let journal = String::from_utf8(rig.journal).unwrap();
    assert_eq!(
        (
            journal.matches("working").count(),
            journal.matches("/jobs/J1").count()
        ),
        (1, 1)
    );
}

#[test]
fn pages_go_by_a_body_key_a_query_or_a_url() {
    let pages = |next: &str| [ok(json!({"rows": [1], "next": next})), ok(json!({}))];
    let paginate = json!({"arg": "at", "next": "$reply.next", "items": "$reply.rows"});
    let mut rig = Rig::steps(json!([{"url": "/rows?at=0&n=5", "paginate": paginate}]))
        .on("HTTP GET", pages("a b"));
    assert_eq!(rig.run().result["response"]["content"], json!([1]));
    assert_eq!(urls(&rig, "GET")[1], "/rows?n=5&at=a%20b");

    let mut rig =
        Rig::steps(json!([{"method": "POST", "url": "/", "json": {}, "paginate": paginate}]))
            .on("HTTP POST", pages("c"));
    rig.run();
    assert_eq!(
        rig.http_calls("POST")[1].to_json()["json"],
        json!({"at": "c"})
    );

    for (next, url, headers) in [
        ("?p=2", "https://api.test/v1/jobs/?p=2", 2),
        ("https://b.test/", "https://b.test/", 1),
    ] {
        let by_url = json!({"next": "$reply.next", "items": "$reply.rows"});
        let step = json!({"method": "POST", "url": "/", "query": {"n": 5}, "headers": {"X-Key": "k"}, "paginate": by_url});
        let [first, last] = pages(next);
        let mut rig = Rig::steps(json!([step]))
            .on("HTTP POST", [first])
            .on("HTTP GET", [fault(Cause::Lost), last]);
        assert_succeeds(&rig.run());
        let page = rig.http_calls("GET")[1];
        assert_eq!((&*page.url, page.headers.len()), (url, headers));
    }
}

#[test]
fn pages_go_by_a_link_header() {
    let page = |links: &str, row: u8| response(200, &[("Link", links)], json!([row]));
    let paginate = json!({"next": "$reply.raw.headers.link", "items": "$reply.content"});
    let pages = [
        page(r#"<?p=9>; rel="last", <?p=2&f=a,b>; rel="next""#, 1),
        page(r#"<?p=1>; rel="prev"; title="next""#, 2),
    ];
    let mut rig = Rig::steps(json!([{"url": "/rows", "paginate": paginate}])).on("HTTP GET", pages);
    assert_eq!(rig.run().result["response"]["content"], json!([1, 2]));
    assert_eq!(urls(&rig, "GET")[1], "https://api.test/v1/jobs/?p=2&f=a,b");
}

#[test]
fn a_misspelt_list_is_no_empty_page() {
    let paginate = json!({"next": "$reply.next", "items": "$reply.rwos"});
    let mut rig = Rig::steps(json!([{"url": "/rows", "paginate": paginate}]))
        .on("HTTP GET", [ok(json!({"rows": [{"a": 1}]}))]);
    assert_fails(&rig.run(), 1, "no `rwos`");
}

#[test]
fn a_multipart_body_keeps_its_order_and_its_names_stay_text() {
    let multipart = json!(["$step.0.fields", {"a\"\r\n": {"$file": "$flag.a"}}]);
    let steps = json!([{"url": "/form"}, {"method": "POST", "url": "/up", "multipart": multipart}]);
    let mut rig = with_flags(steps, &["--a", "in/x\".png"]);
    assert_eq!(rig.machine().unwrap().uploads(), ["in/x\".png"]);
    rig.run();
    let (_, boundary) = rig.http_calls("POST")[0].headers[1]
        .1
        .split_once("boundary=")
        .unwrap();
    let expected = "--B\r\nContent-Disposition: form-data; name=\"policy\"\r\n\r\np\r\n\
        --B\r\nContent-Disposition: form-data; name=\"a%22%0D%0A\"; filename=\"x%22.png\"\r\n\
        Content-Type: image/png\r\n\r\n<File(\"in/x\\\".png\")>\r\n--B--\r\n";
    assert_eq!(body_text(&rig).replace(boundary, "B"), expected);
}

#[test]
fn the_files_of_a_for_each_are_known_beforehand() {
    let step = json!({"forEach": "$flag.list", "method": "POST", "url": "/up", "body": {"$file": "in/${item}"}});
    let rig = with_flags(json!([step]), &["--list", r#"["a", "b"]"#]);
    assert_eq!(rig.machine().unwrap().uploads(), ["in/a", "in/b"]);
}

#[test]
fn a_repeat_carries_the_files_validator_unless_the_call_was_refused() {
    let step = json!({"method": "POST", "url": "/up", "idempotent": true, "retry": {"attempts": 1}, "body": {"$file": "a"}});
    for (answer, expected) in [
        (fault(Cause::Lost), Some("v1")),
        (response(400, &[], ""), None),
    ] {
        let answer = answer.reporting(Update::Validator(Some("v1".into())));
        let mut rig = Rig::steps(json!([step])).on("HTTP POST", [answer]);
        rig.run();
        rig.resume(|_| ());
        assert_eq!(rig.http_calls("POST")[1].validator.as_deref(), expected);
    }
}

#[test]
fn secrets_and_headers_reach_the_transport_alone() {
    let step = json!({
        "method": "POST", "url": "/p/${flag.key}", "query": {"k": "$flag.key"}, "form": {"k": "$flag.key"},
        "headers": {"X-Key": "literal-token ${flag.key}"},
    });
    let mut rig =
        with_flags(json!([step]), &["--key", "hunter/2"]).on("HTTP POST", [ok(json!("hunter/2"))]);
    let report = rig.run();
    let call = rig.http_calls("POST")[0];
    assert_eq!(
        (&*call.url, &*call.headers[0].1),
        ("/p/hunter%2F2?k=hunter%2F2", "literal-token hunter/2")
    );
    assert_eq!(body_text(&rig), "k=hunter%2F2");
    let shown = format!(
        "{:?}{report:?}{}",
        rig.notices,
        String::from_utf8_lossy(&rig.journal)
    );
    assert!(
        !shown.contains("hunter") && !shown.contains("literal-token"),
        "{shown}"
    );
}

#[test]
fn a_download_may_name_its_api_and_its_digest() {
    for digest in [
        "\"000102030405060708090A0B0C0D0E0F\"",
        "md5=AAECAwQFBgcICQoLDA0ODw==",
    ] {
        let mut rig = render(
            2,
            json!({"url": "/files/${step.0.id}", "server": "s", "md5": digest}),
        );
        rig.run();
        let download = rig.downloads()[0];
        assert_eq!(
            (
                download.full_url("https://a.test?v=1"),
                download.sends_credentials
            ),
            ("https://a.test/files/J1?v=1".into(), true)
        );
        assert_eq!(
            download.checksum,
            Some(Checksum::Md5(std::array::from_fn(|at| at as u8)))
        );
    }
    assert_fails(
        &render(2, json!({"sha256": "abc"})).run(),
        1,
        "not such a digest",
    );
}

#[test]
fn a_graph_and_a_preview_show_the_request_without_credentials() {
    let step = json!({"method": "PUT", "url": "https://a.test/p/${flag.output}?key=k", "json": {"n": 1}, "headers": {"X-Key": "k"}});
    let invocation = invoke(&json!({"pipeline": [step]}), &[]);
    let plan = Plan::compile(&invocation.command);
    assert!(
        plan.to_dot()
            .contains("PUT https://a.test/p/${flag.output}\""),
        "{}",
        plan.to_dot()
    );
    let shown = &plan.preview(&invocation.inputs).unwrap()["steps"][0];
    assert_eq!(
        [&shown["method"], &shown["json"], &shown["headers"]],
        [&json!("PUT"), &json!({"n": 1}), &json!(["X-Key"])]
    );
}

#[test]
fn a_steps_headers_reach_no_page_of_another_origin() {
    let page = |at: &str, next: &str| {
        let mut page = HttpResponse::new(200, at);
        page.body = json!({"rows": [1], "next": next}).to_string();
        Answer::of(Some(Ok(page.into())))
    };
    let paginate = json!({"next": "$reply.next", "items": "$reply.rows"});
    let pages = [
        page("https://a.test/1", "https://b.test/2"),
        page("https://b.test/2", "3"),
        page("https://b.test/3", ""),
    ];
    let mut rig =
        Rig::steps(json!([{"url": "/1", "headers": {"X-Key": "k"}, "paginate": paginate}]))
            .on("HTTP GET", pages);
    assert_succeeds(&rig.run());
    let counts: Vec<_> = rig
        .http_calls("GET")
        .iter()
        .map(|call| call.headers.len())
        .collect();
    assert_eq!(counts, [2, 1, 1]);
}

#[test]
fn an_error_under_status_200_is_no_last_page() {
    let paginate = json!({"arg": "at", "next": "$reply.next", "items": "$reply.rows"});
    let pages = [
        json!({"rows": [1], "next": "c"}),
        json!({"ok": false, "error": "ratelimited"}),
    ];
    let mut rig =
        Rig::steps(json!([{"url": "/rows", "paginate": paginate}])).on("HTTP GET", pages.map(ok));
    assert_fails(&rig.run(), 1, "$reply.rows is missing");
}

#[test]
fn a_header_that_is_matched_out_of_a_text_replays() {
    let headers = json!({"X-A": {"$match": "id=(\\w+)", "in": "id=${step.0.id}"}});
    let mut rig = render(1, json!({"headers": headers}));
    assert_succeeds(&rig.run());
    assert_eq!(rig.http_calls("GET")[0].headers[0].1, "J1");
}

#[test]
fn a_list_of_one_object_gives_its_fields() {
    let mut rig = Rig::steps(json!([
        {"url": "/forms"},
        {"method": "POST", "url": "/upload", "form": "$step.0.forms[?@.name == 'b'].fields"},
    ]))
    .on(
        "HTTP GET",
        [ok(
            json!({"forms": [{"name": "a"}, {"name": "b", "fields": {"k": "v"}}]}),
        )],
    )
    .on("HTTP POST", [ok(json!({}))]);
    assert_succeeds(&rig.run());
    assert_eq!(
        rig.http_calls("POST")[0].to_json()["form"],
        json!({"k": "v"})
    );
}

#[test]
fn a_list_that_lies_deeper_than_its_path_is_no_empty_page() {
    let step = json!({"url": "https://api.example/rows",
        "paginate": {"items": "$reply.Rows", "next": "$reply.Next", "arg": "next"}});
    let run = |page| Rig::steps(json!([step])).on("HTTP GET", [ok(page)]).run();
    assert_fails(&run(json!({"ResultSet": {"Rows": [1]}})), 1, "no `Rows`");
    assert_succeeds(&run(json!({"Meta": {"Columns": [{"name": "a"}]}})));
}
