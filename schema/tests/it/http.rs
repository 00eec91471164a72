use serde_json::{Value, json};
use stepgraph_schema::{Command, Endpoint, Envelope};

use crate::support::*;

fn with_apis(apis: Value, steps: Value) -> Envelope {
    let command = json!({"pipeline": steps});
    parse(json!({"mcpServers": {"mcp": {"command": "x"}}, "apis": apis, "toolOverrides": {"go": command}})).unwrap()
}

fn servers(command: &Command) -> Vec<Option<&str>> {
    let steps = command.pipeline().steps.iter();
    steps
        .map(|step| call(step).server().map(|name| &**name))
        .collect()
}

#[test]
fn each_kind_of_call_has_its_own_default_also_in_a_journal() {
    let api = json!({"url": "https://a.test"});
    let one = json!([{"tool": "t"}, {"url": "/x"}, {"url": "$step.1.next"}]);
    let several = json!([{"url": "/x", "server": "b"}, {"url": "https://c.test/"}]);
    for (envelope, expected) in [
        (
            with_apis(json!({"a": api}), one),
            vec![Some("mcp"), Some("a"), Some("a")],
        ),
        (
            with_apis(json!({"a": api, "b": api}), several),
            vec![Some("b"), None],
        ),
        (with_steps(json!([{"url": "/x"}])), vec![Some("default")]),
        (with_steps(json!([{"url": "https://c.test/"}])), vec![None]),
    ] {
        let command = only_command(&envelope);
        assert_eq!(servers(&command), expected);
        assert_eq!(
            servers(&Command::from_definition(&command.definition()).unwrap()),
            expected
        );
    }
}

#[test]
fn a_call_must_fit_its_server() {
    let apis = || json!({"a": {"url": "https://a.test"}, "b": {"url": "https://b.test"}});
    for (step, wanted) in [
        (json!({"url": "/x"}), "belongs to no API"),
        (json!({"url": "/x", "server": "mcp"}), "is an MCP server"),
        (json!({"tool": "t", "server": "a"}), "has no tools"),
    ] {
        assert_has(
            with_apis(apis(), json!([step])).command(&[]).unwrap_err(),
            wanted,
        );
    }
}

#[test]
fn an_api_expands_its_variables_and_hides_its_credentials() {
    let api = json!({
        "url": "${BASE}/v1", "headers": {"X-Key": "${KEY}"}, "query": {"key": "hunter2", "v": 2},
        "origins": ["https://files.test/"], "headersHelper": "print-token",
    });
    let envelope = with_apis(json!({"a": api}), json!([{"url": "/x"}]));
    let server = envelope
        .server("a", &FakeHost(&[("BASE", "https://a.test"), ("KEY", "k")]))
        .unwrap();
    let Endpoint::Api(api) = &server.endpoint else {
        panic!("{server:?}");
    };
    assert_eq!(
        (&*api.url, &*api.headers[0].1, &*api.query[1].1),
        ("https://a.test/v1", "k", "2")
    );
    assert_eq!(
        (&*api.origins[0], server.headers_helper.as_deref()),
        ("https://files.test", Some("print-token"))
    );
    let error = envelope.server("a", &()).unwrap_err().to_string();
    assert!(
        error.contains("BASE") && !format!("{error}{server:?}").contains("hunter2"),
        "{error}"
    );
}

#[test]
fn only_get_and_head_are_idempotent_by_default() {
    let read = steps(json!([
        {"url": "/a"}, {"url": "/a", "method": "head"}, {"url": "/a", "idempotent": false},
        {"url": "/a", "method": "PUT"}, {"url": "/a", "method": "PUT", "idempotent": true},
    ]));
    let idempotent: Vec<_> = read.iter().map(|step| call(step).idempotent).collect();
    assert_eq!(idempotent, [true, true, false, false, true]);
}

#[test]
fn mistakes_in_a_request_are_named() {
    for (step, wanted) in [
        (
            json!({"url": "/a", "json": {"n": 1}}),
            "must name its `method`",
        ),
        (
            json!({"url": "/a", "method": "POST", "json": {}, "body": "x"}),
            "one body",
        ),
        (
            json!({"url": "/a", "method": "POST", "body": {"n": 1}}),
            "use `json`",
        ),
        (
            json!({"url": "/a", "method": "POST", "json": {"f": {"$file": "a"}}}),
            "file_base64",
        ),
        (
            json!({"url": "/a", "method": "POST", "multipart": {"$file": "a"}}),
            "no field name",
        ),
        (
            json!({"url": "/a", "method": "GET /"}),
            "not an HTTP method",
        ),
        (
            json!({"url": "/a", "args": {"n": 1}}),
            "does not apply to an HTTP call",
        ),
        (json!({"tool": "t", "url": "/a"}), "in place of `tool`"),
        (json!({"url": "ftp://a/b"}), "not an http or https URL"),
        (
            json!({"url": "/a", "acceptStatus": [4040]}),
            "not an HTTP status",
        ),
        (
            json!({"tool": "t", "args": {"a": "${flag.node|raw}"}}),
            "unknown filter",
        ),
        (
            json!({"type": "download", "url": "/a", "downloadURLField": "https://a/"}),
            "not both",
        ),
    ] {
        assert_refused(json!([step]), wanted);
    }
}

#[test]
fn a_credential_is_refused_where_it_would_leak() {
    assert_refused(
        json!([{"url": "https://me:pw@a.test/"}]),
        "cannot hold a password",
    );
    assert_refused(
        json!([{"url": "/a", "headers": {"$parse": "$flag.node"}}]),
        "an operator",
    );
    for url in ["$flag.link", "${flag.link}/a"] {
        let envelope =
            with_command(json!({"flags": {"link": {"secret": true}}, "pipeline": [{"url": url}]}));
        assert_has(envelope.command(&[]).unwrap_err(), "a whole URL");
    }
}

fn upload(path: Value, for_each: Value) -> Value {
    json!([
        {"url": "/list"},
        {"type": "download", "url": "$step.0.url", "outputFlag": "out"},
        {"forEach": "$step.0.urls", "type": "download", "url": "$item", "outputFlag": "out"},
        {"url": "/a", "method": "PUT", "body": {"$file": path}, "forEach": for_each},
    ])
}

#[test]
fn no_reply_chooses_a_file_to_upload() {
    for (path, for_each) in [
        (json!("$step.0.path"), json!(null)),
        (json!("in/${step.0.name}"), json!(null)),
        (
            json!({"$first": ["$flag.node", "$step.0.path"]}),
            json!(null),
        ),
        (json!("$step.1.jobId"), json!(null)),
        (json!("$step.1.jobId.output"), json!(null)),
        (json!("$step.1..output"), json!(null)),
        (json!("$step.1[*].output"), json!(null)),
        (json!("$item[*].output"), json!("$step.2")),
        (
            json!({"$match": "[^/]*$", "in": "$step.1.output"}),
            json!(null),
        ),
        (json!("$item"), json!("$step.0.paths")),
        (json!("$item.jobId"), json!("$step.2")),
    ] {
        assert_refused(upload(path, for_each), "cannot choose a file");
    }
    for (path, for_each) in [
        (json!("in/${flag.node}"), json!(null)),
        (
            json!({"$first": ["$flag.node", "$step.1.output"]}),
            json!(null),
        ),
        (json!("$item.output"), json!("$step.2")),
        (json!("$item"), json!("$step.2[*].output")),
    ] {
        assert_eq!(steps(upload(path, for_each)).len(), 4);
    }
}

#[test]
fn a_flag_that_reaches_a_file_by_any_route_is_known_to_read_it() {
    let flags = json!({
        "direct": {}, "list": {"type": "json"}, "other": {"mapsTo": "direct"}, "text": {},
        "inline": {"transform": "file_base64"},
    });
    let form = json!({"a": {"$file": "$flag.direct", "filename": "$flag.text"}, "b": {"$file": "$item.path"}});
    let step = json!({"forEach": "$flag.list", "url": "/a", "method": "POST", "multipart": form});
    let command = only_command(&with_command(json!({"flags": flags, "pipeline": [step]})));
    let harmless = command.flags().iter().filter(|flag| !flag.reads_file());
    assert_eq!(
        harmless.map(|flag| &flag.name).collect::<Vec<_>>(),
        ["text"]
    );
}

#[test]
fn file_base64_encodes_the_file() {
    let envelope = with_command(json!({"flags": {"image": {"transform": "file_base64"}}}));
    let invocation = envelope.invoke(["--image", "a.png"], &FakeHost(&[("a.png", "pixels")]));
    assert_eq!(invocation.unwrap().inputs.arguments["image"], "cGl4ZWxz");
}

#[test]
fn a_rate_limit_is_read_without_the_credentials_and_a_bad_one_is_an_error() {
    let with_rate = |rate: &str| {
        let api =
            json!({"url": "https://a.test", "headers": {"X-Key": "${KEY}"}, "rateLimit": rate});
        with_apis(json!({"a": api}), json!([{"url": "/x"}]))
    };
    let (envelope, host) = (with_rate("${RATE:-10/s}"), FakeHost(&[("KEY", "k")]));
    let rate = envelope.rate_limit("a", &());
    assert_eq!(rate.map(|rate| rate.per_second()), Some(10.0));
    assert_eq!(envelope.server("a", &host).unwrap().rate_limit, rate);
    let error = with_rate("10").server("a", &host).unwrap_err().to_string();
    assert!(error.contains("this is not a rate"), "{error}");
}
