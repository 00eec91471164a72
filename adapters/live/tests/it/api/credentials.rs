//! Where an API's credentials go, and what becomes of those that come back.

use serde_json::json;
use stepgraph_engine::{Cause, Request};

use super::{Api, KEY, TOKEN, accepting, download, merged, submit};
use crate::loopback::{Loopback, ReceivedRequest};
use crate::mcp::rig::assert_fault;

const SENT_KEY: &str = "key=k3y%2Fof%2Bthe-api";

/// Whether `seen` has the token and the key. It must have both or neither.
fn is_authorized(seen: &ReceivedRequest) -> bool {
    let text = format!("{seen:?}");
    assert_eq!(text.contains(TOKEN), text.contains("k3y"), "{text}");
    text.contains(TOKEN)
}

#[test]
fn a_call_has_the_apis_path_headers_and_query() {
    let server = accepting();
    let api = Api::with(&server, json!({"url": server.url("/v1/?v=2")}));
    api.response(merged(submit(), &json!({"query": {"a": "b c"}})));
    api.response(json!({"method": "POST", "url": "/x?key=own"}));
    api.response(json!({"method": "PURGE", "url": "/x"}));
    let seen = server.seen();
    assert_eq!(seen[0].target, format!("/v1/jobs?a=b%20c&v=2&{SENT_KEY}"));
    assert_eq!(
        seen[0].header("authorization"),
        Some("Bearer t0ken-of-the-api")
    );
    assert_eq!(seen[0].body, br#"{"n":1}"#);
    assert_eq!(seen[1].target, "/v1/x?key=own&v=2");
    assert_eq!(seen[1].header("content-length"), Some("0"));
    assert_eq!(seen[2].method, "PURGE");
}

#[test]
fn a_steps_header_beats_the_apis_which_beats_the_default() {
    let server = accepting();
    let headers = json!({"Accept": "a/api", "Content-Type": "b/api", "X-A": "api"});
    let api = Api::with(&server, json!({"headers": headers}));
    api.response(submit());
    api.response(json!({
        "method": "POST", "url": "/", "form": {"a": 1},
        "headers": {"accept": "application/json", "x-a": "step"},
    }));
    let headers = |seen: &ReceivedRequest| {
        ["accept", "content-type", "x-a"].map(|name| seen.header(name).unwrap().to_owned())
    };
    assert_eq!(headers(&server.seen()[0]), ["a/api", "b/api", "api"]);
    assert_eq!(
        headers(&server.seen()[1]),
        [
            "application/json",
            "application/x-www-form-urlencoded",
            "step"
        ]
    );
}

#[test]
fn credentials_go_to_the_apis_origins_alone_also_across_redirects() {
    let (listed, home) = (accepting(), accepting());
    let (to_listed, to_home) = (listed.url("/"), home.url("/"));
    let foreign = Loopback::start(move |seen, wire| match seen.target.as_str() {
        "/listed" => wire.reply(302, &[("Location", &to_listed)], ""),
        "/home" => wire.reply(307, &[("Location", &to_home)], ""),
        _ => wire.reply(200, &[], ""),
    });
    let api = Api::with(&home, json!({"origins": [listed.url("")]}));
    for url in ["/", "/listed", "/home"].map(|path| foreign.url(path)) {
        api.response(json!({"url": url}));
        api.send(download(&url, json!({"server": "api"}))).unwrap();
    }
    let authorized =
        |server: &Loopback| server.seen().iter().map(is_authorized).collect::<Vec<_>>();
    assert_eq!(authorized(&foreign), [false; 6]);
    assert_eq!(authorized(&listed), [true; 2]);
    assert_eq!(authorized(&home), [true; 2]);
}

#[test]
fn a_redirect_that_keeps_the_query_does_not_carry_the_key_away() {
    let foreign = accepting();
    let origin = foreign.url("");
    let home = Loopback::start(move |seen, wire| {
        wire.reply(
            302,
            &[("Location", &format!("{origin}{}", seen.target))],
            "",
        );
    });
    let api = Api::at(&home);
    api.response(json!({"url": "/a", "headers": {"X-Step": "1"}}));
    let seen = &foreign.seen()[0];
    assert!(!is_authorized(seen) && seen.header("x-step").is_none());
    assert_eq!(seen.header("accept"), Some("application/json"));
    assert!(api.client.warnings()[0].contains("add it to `origins`"));
}

#[test]
fn a_download_gets_credentials_only_if_it_names_the_api() {
    let server = accepting();
    let url = server.url("/v1").replace("//", "//me:passw0rd-1@") + "?v=2";
    let api = Api::with(&server, json!({"url": url, "headers": {}}));
    api.send(download("/f", json!({}))).unwrap();
    api.send(download("/f", json!({"server": "api"}))).unwrap();
    let seen = server.seen();
    assert_eq!(
        (&*seen[0].target, seen[0].header("authorization")),
        ("/v1/f", None)
    );
    assert_eq!(seen[1].target, format!("/v1/f?v=2&{SENT_KEY}"));
    assert_eq!(
        seen[1].header("authorization"),
        Some("Basic bWU6cGFzc3cwcmQtMQ==")
    );
}

#[test]
fn an_echoed_credential_is_hidden_and_its_link_works_in_a_new_transport() {
    let server = Loopback::start(|seen, wire| {
        let origin = format!("http://{}", seen.header("host").unwrap());
        let link = format!("{origin}/f/{TOKEN}?{SENT_KEY}");
        let body = json!({"link": link, "key": KEY, "version": "2024-01-01"});
        wire.reply(200, &[("Link", &link)], body.to_string());
    });
    let fields = json!({"query": {"key": KEY, "api-version": "2024-01-01"}});
    let response = Api::with(&server, fields.clone()).response(json!({"url": "/a"}));
    let shown = response.to_string();
    assert!(!shown.contains("k3y") && !shown.contains(TOKEN), "{shown}");
    assert!(shown.contains("2024-01-01"), "{shown}");
    assert_eq!(response["url"], server.url("/v1/a"));

    let (api, link) = (
        Api::with(&server, fields),
        response["headers"]["link"].as_str().unwrap(),
    );
    api.send(download(link, json!({}))).unwrap();
    let followed = api.response(json!({"url": link}));
    assert_eq!(followed["url"], link);
    let (seen, target) = (server.seen(), format!("/f/{TOKEN}?{SENT_KEY}"));
    assert_eq!(
        (&seen[1].target, seen[1].header("authorization")),
        (&target, None)
    );
    assert_eq!(seen[2].target, target + "&api-version=2024-01-01");
}

#[test]
fn a_value_cannot_ask_for_a_credential_by_its_placeholder() {
    let (server, placeholder) = (accepting(), "***header.authorization***");
    let api = Api::at(&server);
    api.response(
        json!({"method": "POST", "url": "/", "query": {"q": placeholder}, "json": [placeholder]}),
    );
    let seen = &server.seen()[0];
    assert!(!seen.target.contains(TOKEN));
    assert_eq!(seen.body, json!([placeholder]).to_string().as_bytes());
    assert!(api.client.warnings()[0].contains("only in URLs"));
}

#[test]
fn errors_and_file_names_hold_no_credential() {
    let server = Loopback::start(|seen, wire| {
        let name = format!("attachment; filename={TOKEN}.txt");
        match seen.target.starts_with("/v1/named") {
            true => wire.reply(200, &[("Content-Disposition", &name)], "x"),
            false => wire.reply(403, &[], format!("{} {TOKEN} pin9", "x".repeat(590))),
        }
    });
    let headers = json!({"Authorization": format!("Bearer {TOKEN}"), "X-Key": "pin9"});
    let api = Api::with(&server, json!({"headers": headers}));
    let body = api.response(submit())["body"].to_string();
    assert!(body.ends_with("x *** ***\""), "{body}");
    let refused = api.send(download("/f", json!({"server": "api"})));
    assert_fault(refused, Cause::Http(403), "x *** ***");
    std::fs::create_dir(api.folder.path().join("out")).unwrap();
    let saved = api.send(download("/named", json!({"server": "api"})));
    assert!(!format!("{:?}", saved.unwrap()).contains(TOKEN));
}

#[test]
fn a_header_with_a_line_break_is_not_sent() {
    let server = accepting();
    let api = Api::at(&server);
    let mut request = api.request(&submit());
    if let Request::Http(call) = &mut request {
        let headers = &mut std::sync::Arc::make_mut(call).headers;
        headers.push(("X-A".into(), "1\r\nX-B: 2".into()));
    }
    assert_fault(api.client.send(request), Cause::Unusable, "line break");
    assert!(server.seen().is_empty());
}

#[test]
fn an_api_takes_no_mcp_request() {
    let server = accepting();
    let outcome = Api::at(&server)
        .client
        .send(Request::call("api", "tool", json!({})));
    assert_fault(outcome, Cause::Unusable, "is an HTTP API");
    assert!(server.seen().is_empty());
}
